# shellcheck shell=bash
# What the project's scripts share. Source it.

set -euo pipefail

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

need_root() { ((EUID == 0)) || die "needs root: run it with sudo"; }

systemd_is_running() { [[ -d /run/systemd/system ]]; }

# Runs a command as the user behind sudo, so that what it writes in their checkout stays theirs.
as_user() {
  if ((EUID == 0)) && [[ ${SUDO_USER:-root} != root ]] &&
    runuser -u "$SUDO_USER" -- test -w "$repository"; then
    runuser -u "$SUDO_USER" -- "$@"
  else
    "$@"
  fi
}

build_dir=${SPACE_BUILD_DIR:-$repository/build}

# configure [CMAKE-OPTION...]
# shellcheck disable=SC2120 # Only tests/run has any.
configure() { as_user cmake -S "$repository" -B "$build_dir" -G Ninja --log-level=WARNING "$@"; }

# build [TARGET...]
build() {
  local memory_kib jobs
  # A compiler that reads CAF and Asio takes over a gigabyte.
  memory_kib=$(awk '$1 == "MemTotal:" { print $2 }' /proc/meminfo)
  jobs=$((memory_kib / 1500000))
  jobs=$((jobs < 1 ? 1 : jobs > $(nproc) ? $(nproc) : jobs))
  configure
  # With relative paths, ccache serves every checkout from one cache.
  as_user env CCACHE_BASEDIR="$repository" \
    cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" ${1:+--target} "$@"
}

# install_build OPTION...: those of `cmake --install`, which leaves its list in the build folder.
install_build() {
  cmake --install "$build_dir" "$@" >/dev/null
  chown --reference="$build_dir" "$build_dir"/install_manifest*.txt
}

# await_spaced COMMAND...: fails once that command, which says whether it still runs, does.
await_spaced() {
  local tries
  for ((tries = 0; tries < 1500; tries++)); do
    sleep 0.2
    "$@" || break
    ! space ls &>/dev/null || return 0
  done
  return 1
}

has_default_template() { [[ $(space template ls) == *$'\ndefault '* ]]; }

# packages_in GROUP: one a line.
packages_in() {
  awk -v group="$1" '$1 == group { for (i = 2; i <= NF; i++) print $i }' "$repository/config/packages"
}

# A new machine has no package lists, and an old one's name versions that are gone.
update_package_lists() {
  apt-get -qq update || say "some apt sources failed; going on with the others"
}

host_mirror() {
  # shellcheck disable=SC2016 # apt expands it.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' |
    grep -m 1 -E '/debian/?$'
}

# Unpacking a package, unlike installing it, starts no service and changes no boot loader.
unpack_package() {
  local package=$1 folder=$2
  update_package_lists
  # Such as linux-image-cloud-amd64, which only points at the current kernel.
  if [[ $package == linux-image-* ]]; then
    package=$(apt-cache depends "$package" | awk '$1 == "Depends:" && !seen++ { print $2 }')
  fi
  mkdir "$folder"
  (cd "$folder" && apt-get -qq -o APT::Sandbox::User=root download "$package")
  dpkg-deb --extract "$folder"/*.deb "$folder"
  rm "$folder"/*.deb
}

# Debian 12's own is 6.1, but it carries 6.12 too.
unpack_guest_kernel() {
  local package=linux-image-6.12-cloud-amd64
  update_package_lists
  apt-cache show "$package" &>/dev/null || package=linux-image-cloud-amd64
  unpack_package "$package" "$1"
}
