"""Images that real tools make: pulled from Debian's docker-registry, or built for a template."""

import json
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import images, registries
from harness.network import require
from harness.registries import LOGIN, PASSWORD, USER, docker_registry
from test_example import assert_prints_what_it_shows
from test_templates import digest_of

DOCKERFILE = """FROM scratch AS base
ADD root.tar /
FROM base AS app
ARG WORD=unset
RUN echo $WORD >/word && rm /gone
ENV FROM=image
WORKDIR /app
USER nobody
FROM app
ENV FROM=the-last-stage
"""
LOOK = "echo $FROM $(id -un) $PWD $(cat /word) $(ls /gone)"

ON_MUSL = r"""
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char** words) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  if (getaddrinfo(words[1], "80", &hints, &found)) return 2;
  int peer = socket(found->ai_family, SOCK_STREAM, 0);
  if (connect(peer, found->ai_addr, found->ai_addrlen)) return 3;
  dprintf(peer, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", words[1]);
  FILE *answer = fdopen(peer, "r"), *kept = fopen("/tmp/answer", "w");
  for (int letter; (letter = getc(answer)) != EOF;) putc(letter, kept);
  printf("%d\n", getuid());
}
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory, engine_of):
    engine = engine_of("docker")
    before = {image["Id"] for image in engine.images()}
    made = registries.Tools(tmp_path_factory.mktemp("tools"), engine.socket)
    yield made
    while left := [image for image in engine.images() if image["Id"] not in before]:
        tops = {image["Id"] for image in left} - {image["ParentId"] for image in left}
        engine.call("DELETE", f"/images/{tops.pop()}?force=true")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    root = images.busybox(images.file("gone"))
    images.write_folder(folder, {"Dockerfile": DOCKERFILE.encode(), "root.tar": root})
    return folder


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


@pytest.fixture(scope="module")
def registry(storage, tools, context):
    """With no TLS and no login. It has team/app:1, from Buildah."""
    with docker_registry(storage) as address:
        options = ["--layers", "--target=app", "--build-arg=WORD=pushed", "--tag=app"]
        tools("buildah", "build", *options, context)
        tools("buildah", "push", "--tls-verify=false", "app", f"docker://{address}/team/app:1")
        yield address


@pytest.fixture
def pull(space, tmp_path):
    def pulled(reference, **variables):
        own = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        return space("template", "import", "image", reference, env=own | variables)

    return pulled


def look(space):
    return space.sh(LOOK, "--template", "image").text()


def log_in(home, config):
    images.write_folder(home, {".docker/config.json": json.dumps(config).encode()})


def test_each_format_and_compression_gives_the_same_template(space, registry, tools, pull):
    first = pull(f"{registry}/team/app:1")
    digest = first.text()
    assert look(space) == "image nobody /app pushed"
    assert pull(first.err.decode().split()[-1]).text() == digest

    copy = ["skopeo", "copy", "--src-tls-verify=false", "--dest-tls-verify=false"]
    source = f"docker://{registry}/team/app:1"
    tools(*copy, "--format=v2s2", source, f"docker://{registry}/docker-format")
    tools(*copy, "--dest-compress-format=zstd", source, f"docker://{registry}/zstd")
    assert "+zstd" in tools(
        "skopeo", "inspect", "--raw", "--tls-verify=false", f"docker://{registry}/zstd"
    )
    assert pull(f"{registry}/docker-format").text() == digest
    assert pull(f" Docker://{registry.upper()}/ZSTD:latest\r\n").text() == digest
    pull(f"{registry}/team/app:2").refused("team/app:2", "not found", "manifest unknown")


def test_an_image_that_docker_pushed(space, registry, tools, pull):
    root = images.busybox(images.file("word", b"docker's"))
    tools("docker", "import", "--change=ENV FROM=docker", "-", f"{registry}/theirs", stdin=root)
    tools("docker", "push", f"{registry}/theirs")
    pull(f"{registry}/theirs").text()
    assert space.sh("echo $FROM $(cat /word)", "--template", "image").text() == "docker docker's"


def test_an_index_gives_this_architecture(space, registry, tools, pull):
    tools("buildah", "commit", tools("buildah", "from", "--arch=s390x", "scratch"), "foreign")
    for name, members in [("both", ["foreign", "app"]), ("neither", ["foreign"])]:
        tools("buildah", "manifest", "create", name, *members)
        push = ["manifest", "push", "--all", "--tls-verify=false"]
        tools("buildah", *push, name, f"docker://{registry}/{name}")
    pull(f"{registry}/both").text()
    assert look(space) == "image nobody /app pushed"
    pull(f"{registry}/neither").refused("linux/amd64", "only for linux/s390x")


def test_basic_logins_over_tls(registry, storage, authority, pull, tmp_path):
    (storage / "users").write_text(f"{USER}:{registries.BCRYPT_OF_PASSWORD}\n")
    auth = {"htpasswd": {"realm": "fixture", "path": str(storage / "users")}}
    with docker_registry(storage, authority.issue("localhost"), auth) as address:
        name = f"{address}/team/app:1"
        pull(name).refused("not trusted", "certs.d")
        images.write_folder(
            tmp_path / ".docker/certs.d" / address, {"ca.crt": authority.file.read_bytes()}
        )
        pull(name).refused("denied", f"docker login {address}")

        log_in(tmp_path, {"auths": {address: {"username": USER, "password": "mistaken"}}})
        refusal = pull(name)
        refusal.refused("denied", ".docker/config.json")
        assert b"mistaken" not in refusal.err
        log_in(tmp_path, {"auths": {f"https://{address}/v2/": {"auth": LOGIN}}})
        pull(name).text()

        log_in(
            tmp_path, {"auths": {f"{address}0": {"auth": LOGIN}, f"{address}/te": {"auth": LOGIN}}}
        )
        pull(name).refused("docker login")
        podmans = {"auths": {address: {"auth": "YTpi"}, f"{address}/team": {"auth": LOGIN}}}
        images.write_folder(tmp_path, {"containers/auth.json": json.dumps(podmans).encode()})
        pull(name).text()


def test_tokens_from_each_kind_of_login(net, registry, storage, authority, pull, tmp_path):
    signer = authority.issue("signer.test")

    def grant(request, peer):
        asked = parse_qs(request.text or urlsplit(request.target).query)
        if request["Authorization"] != f"Basic {LOGIN}" and asked.get("refresh_token") != ["a+b"]:
            return peer.reply(b'{"details": "who is this?"}', 401)
        token = registries.signed_token(signer, *asked["service"], *asked["scope"])
        return peer.reply(json.dumps({"access_token" if request.text else "token": token}).encode())

    tokens = net.web("auth.test", grant)
    settings = {"realm": "https://auth.test/token", "service": "the registry", "issuer": "fixture"}
    auth = {"token": settings | {"rootcertbundle": str(authority.file)}}
    with docker_registry(storage, auth=auth) as address:

        def attempt(config):
            log_in(tmp_path, config)
            own = {"SSL_CERT_FILE": str(authority.file), "PATH": f"{tmp_path}:/usr/bin"}
            return pull(f"{address}/team/app:1", **own)

        attempt({}).refused("who is this?", "docker login")
        tokens.requests.clear()
        attempt({"auths": {address: {"auth": LOGIN}}}).text()
        assert len(tokens.requests) == 1
        attempt({"auths": {address: {"identitytoken": "a+b"}}}).text()
        for helper, user, secret in [("password", USER, PASSWORD), ("token", "<token>", "a+b")]:
            answer = json.dumps({"Username": user, "Secret": secret})
            script = f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {address}' ] && echo '{answer}'\n"
            registries.write_script(tmp_path / f"docker-credential-{helper}", script)
        attempt({"credsStore": "password"}).text()
        attempt({"credsStore": "absent", "credHelpers": {address: "token"}}).text()
        attempt({"credsStore": "absent"}).refused("docker-credential-absent", "not on PATH")


def test_an_image_with_musl_and_no_shell(net, space, tmp_path):
    require("musl-gcc")
    subprocess.run(
        ["musl-gcc", "-xc", "-", "-o", tmp_path / "get"], input=ON_MUSL, text=True, check=True
    )
    with open("/lib/ld-musl-x86_64.so.1", "rb") as libc:
        layer = images.tar(
            images.file(libc.name[1:], libc.read(), 0o755),
            images.file("get", (tmp_path / "get").read_bytes(), 0o755),
        )
    net.web("registry.test", registries.Served([layer], {"User": "1234:1234"}).answer)
    net.web("api.test")
    space("template", "import", "bare", "http://registry.test/bare").text()
    session = space.create("--template", "bare", "--allow", "api.test")
    assert session.exec("/get", "api.test").text() == "1234"
    branch = space.branch(session.id)
    space("cp", f"{branch.id}:/tmp/answer", tmp_path).text()
    assert (tmp_path / "answer").read_text().endswith("hello")
    missing = session.sh("true")
    assert missing.status == 127
    assert b"sh" in missing.err


@pytest.mark.parametrize("builder", ["docker", "podman", "buildah"])
def test_a_build(space, tools, context, tmp_path, builder):
    options = ["--builder", builder, "--target", "app", "--build-arg", f"WORD=by {builder}"]
    environment = tools.environment | {"TMPDIR": str(tmp_path)}
    built = space(
        "template", "build", *options, "image", context, "--", "--label=a=b", env=environment
    )
    assert built.text() == digest_of(space, "image")
    assert b"RUN echo" in built.err
    assert look(space) == f"image nobody /app by {builder}"
    assert not list(tmp_path.iterdir())


def test_a_build_that_cannot_be_leaves_no_template(space, tools, tmp_path):
    def build(*words, path=tools.environment["PATH"]):
        return space("template", "build", "image", *words, env=tools.environment | {"PATH": path})

    build(tmp_path / "absent").refused("absent")
    build(tmp_path).refused("no Dockerfile")
    (tmp_path / "Containerfile").write_text("FROM scratch\nCOPY missing /\n")
    build(tmp_path, "--builder", "make").refused("docker, podman or buildah")
    registries.write_script(tmp_path / "docker", "#!/bin/sh\nexit 1\n")
    build(tmp_path, path=str(tmp_path)).refused("needs a working", "'docker version' fails")
    build(tmp_path).refused("missing", "'docker build' ended with status 1")
    assert space.template_names() == {"default"}


def test_the_examples(net, node, tools, authority, tmp_path):
    root = images.busybox()
    net.web("registry-1.docker.io", registries.Served([root]).answer)
    tools("docker", "import", "-", "busybox:1.37", stdin=root)
    variables = tools.environment | {"SSL_CERT_FILE": str(authority.file)}
    variables["PATH"] = f"{node.bin}:{variables['PATH']}"
    assert_prints_what_it_shows("templates.md", node, tmp_path, variables)
