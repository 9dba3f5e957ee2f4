# shellcheck shell=bash
# What the tests of installing share. Source it.

# shellcheck source=tests/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tools.sh"

# shellcheck disable=SC2034  # For those that source this.
here=$repository/tests/install
export PYTHONDONTWRITEBYTECODE=1

# expect WANTED COMMAND...
expect() {
  local got
  got=$("${@:2}") || die "'${*:2}' failed"
  [[ $got == "$1" ]] || die "'${*:2}' printed '$got', not '$1'"
}

# says PART COMMAND...: whatever its status.
says() {
  local got
  got=$("${@:2}" 2>&1) || true
  [[ $got == *"$1"* ]] || die "'${*:2}' did not say '$1', but: $got"
}

eventually() {
  local deadline=$((SECONDS + ${SPACE_TEST_PATIENCE:-60}))
  until "$@"; do
    ((SECONDS < deadline)) || die "gave up waiting for '$*'"
    sleep 0.2
  done
}

# example PAGE HEADING [NUMBER]: prints that block of code beneath the heading.
example() {
  awk -v heading="## $2" -v number="${3:-1}" '
    /^## / { within = $0 == heading }
    within && /^```/ { is_code = !is_code; seen += is_code; next }
    within && is_code && seen == number { print; found = 1 }
    END { exit !found }' "$repository/docs/$1"
}

# run_example HEADING [NUMBER]: of install.md. The tests are root already.
run_example() {
  local code
  code=$(example install.md "$@") || die "install.md has no example '$*'"
  eval "${code//sudo /}"
}

with_harness() { PYTHONPATH=$repository/tests/conformance /usr/bin/python3 "$@"; }

busybox_template() {
  with_harness -c 'import sys, harness.images as i; sys.stdout.buffer.write(i.busybox())' >"$1"
}

# Sets $work, a folder that other users can enter and that goes when the test ends.
make_work_folder() {
  work=$(mktemp -d /var/tmp/install-XXXXXX)
  trap 'rm -rf --one-file-system "$work"' EXIT
  chmod 755 "$work"
}
