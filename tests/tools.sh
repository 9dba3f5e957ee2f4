# shellcheck shell=bash
# Things that the checks fetch or make once, and keep outside the checkout. Each function prints a
# path, and needs the network only the first time.

# shellcheck source=config/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../config/common.sh"
shopt -s inherit_errexit

cache=${SPACE_TEST_CACHE:-/var/cache/space-tests}

# cached NAME COMMAND...: the command gets one more argument, the path to make.
cached() {
  local path=$cache/$1
  shift
  if [[ ! -e $path ]]; then
    mkdir -p "$cache"
    (
      flock 9 # One at a time, as apt wants. It may have been made meanwhile.
      [[ ! -e $path ]] || exit 0
      rm -rf "$path.new"
      "$@" "$path.new" >&2
      mv "$path.new" "$path"
    ) 9>"$cache/lock"
  fi
  echo "$path"
}

digest_of() { cat "$@" | sha256sum | cut -c 1-12; }

# template_tarball RECIPE
template_tarball() {
  local recipe=$1 key
  [[ $recipe == */* ]] || recipe=$repository/config/recipes/$recipe
  key=$(digest_of "$recipe" "$repository"/config/{make-template,recipes/*})
  cached "${1##*/}-$key.tar" "$repository/config/make-template" "$1"
}

# For PATH.
servers_path() {
  local nginx fcgiwrap postgresql
  nginx=$(cached nginx unpack_package nginx)
  fcgiwrap=$(cached fcgiwrap unpack_package fcgiwrap)
  postgresql=$(cached postgresql unpack_package postgresql-15)
  echo "$nginx/usr/sbin:$fcgiwrap/usr/sbin:$postgresql/usr/lib/postgresql/15/bin"
}

# For PATH.
registry_folder() {
  local folder
  folder=$(cached docker-registry unpack_package docker-registry)
  echo "$folder/usr/bin"
}

make_browser_environment() {
  make_environment "$1" "$3"
  "$3/bin/python" -m pip install --quiet --requirement "$2"
}

# As clients_environment, with Playwright.
browser_environment() {
  local lists=("$repository"/tests/{clients/requirements,conformance/browser-requirements}.txt)
  cached "playwright-$(digest_of "${lists[@]}")" make_browser_environment "${lists[@]}"
}

# For PATH. It comes from conda-forge, so without micromamba the folder does not exist.
seaweedfs_path() {
  ! command -v micromamba >/dev/null ||
    cached seaweedfs micromamba create --yes --channel conda-forge seaweedfs --prefix >/dev/null
  echo "$cache/seaweedfs/bin"
}

promtool_folder() {
  local folder
  folder=$(cached prometheus unpack_package prometheus)
  echo "$folder/usr/bin"
}

npm_install() {
  command -v npm >/dev/null || "$repository/config/install-packages" npm
  npm install --global --ignore-scripts --no-audit --no-fund --prefix "$2" "$1"
}

# An npm prefix. The package's own install script runs later, in a sandbox.
agent_folder() {
  local version=2.1.358
  cached "claude-code-$version" npm_install "@anthropic-ai/claude-code@$version"
}

# The program is `criu` in it.
criu_folder() { cached "criu-$(digest_of "$repository/config/get-criu")" "$repository/config/get-criu"; }

guest_kernel_folder() { cached guest-kernel unpack_guest_kernel; }

kernel_folder() { cached kernel unpack_package linux-image-cloud-amd64; }

pip_install() {
  /usr/bin/python3 -m venv "$2.venv"
  "$2.venv/bin/pip" install --quiet --target "$2" --requirement "$1"
  rm -r "$2.venv"
}

# Debian 12 has no ruff. The folder goes on PYTHONPATH.
python_linters() {
  local requirements=$repository/tests/lint/requirements.txt
  cached "linters-$(digest_of "$requirements")" pip_install "$requirements"
}

make_environment() {
  /usr/bin/python3 -m venv "$2"
  "$2/bin/python" -m pip install --quiet --requirement "$1"
}

# A virtual environment. It has been moved, so of its programs only bin/python works.
clients_environment() {
  local requirements=$repository/tests/clients/requirements.txt
  cached "clients-$(digest_of "$requirements")" make_environment "$requirements"
}

npm_install_listed() {
  command -v npm >/dev/null || "$repository/config/install-packages" npm
  install -D "$1" "$2/package.json"
  npm install --ignore-scripts --no-audit --no-fund --prefix "$2"
}

# It holds node_modules.
clients_packages() {
  local list=$repository/tests/clients/package.json
  cached "clients-npm-$(digest_of "$list")" npm_install_listed "$list"
}

# messages/python, as pip installs it. The folder goes on that environment's PYTHONPATH.
python_client_folder() {
  local python package=$repository/messages/python key
  python=$(clients_environment)/bin/python
  key=$(digest_of "$package"/../{api,audit}.proto "$package"/*.{py,toml} "$package"/*/*.py)
  cached "python-client-$key" "$python" -m pip install --quiet --no-deps "$package" --target
}
