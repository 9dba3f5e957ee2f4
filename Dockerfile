# spaced in a container: see docs/install.md.
ARG BASE=debian:12

FROM $BASE AS package
# The path of a .deb that config/make-deb made for the same release, to use instead of compiling.
ARG DEB
COPY . /src
RUN if [ -n "$DEB" ]; then install -D "/src/$DEB" /out/space_given.deb; \
    else /src/config/make-deb /out; fi

# config/make-template needs privileges that a build lacks.
FROM $BASE AS template
COPY config/recipes/default /tmp/recipe
RUN apt-get -qq update && \
    grep -v '^#' /tmp/recipe | DEBIAN_FRONTEND=noninteractive xargs apt-get -qq install --no-install-recommends && \
    apt-get clean && rm -rf /tmp/recipe /var/lib/apt/lists/*

FROM $BASE
COPY --from=package /out/space_*.deb /tmp/
# space-setup would start a second spaced.
RUN apt-get -qq update && \
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends /tmp/space_*.deb && \
    { /usr/share/space/config/get-criu || echo "Snapshots will hold no running processes"; } && \
    apt-get clean && rm -rf /usr/bin/space-setup /tmp/*.deb /var/lib/apt/lists/*
COPY --from=template / /opt/default-template
COPY config/packaging/container/spaced.toml /etc/space/
RUN chmod 600 /etc/space/spaced.toml
COPY config/packaging/container/start /usr/local/sbin/start-space
VOLUME /var/lib/space
EXPOSE 7443
ENTRYPOINT ["start-space"]
CMD []
