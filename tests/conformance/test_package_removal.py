"""The package's prerm, on a real node's cgroups. tests/install/with-systemd has a real systemd."""

import subprocess
from pathlib import Path

import pytest

from harness.waiting import eventually

PRERM = Path(__file__).parents[2] / "config/packaging/debian/prerm"

AS_INSTALLED = """
mount -t tmpfs - /run; mkdir -p /run/systemd/system
mount -t tmpfs - /var/lib; ln -s "$1" /var/lib/space
printf '#!/bin/sh\\necho "$2"\\n' >/run/deb-systemd-invoke; chmod +x /run/deb-systemd-invoke
PATH=/run:$PATH exec sh "$0" remove
"""


def remove(node, **variables):
    """Returns its status, the units that it would stop, and what it says."""
    command = ["unshare", "--mount", "sh", "-ec", AS_INSTALLED, PRERM, node.state]
    environment = {"PATH": "/usr/bin:/bin", **variables}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout.split(), ran.stderr


@pytest.mark.native
def test_removing_the_package_ends_no_command_unless_it_is_told_to(start_node):
    node = start_node({"warm_pool.max": 0, "storage.headroom": "256M"})
    session = node.space.create()
    removed = (0, ["spaced.service", "space-sandboxes.service"], "")
    process = session.background("exec sleep 601")
    session.await_count("sleep 601", 1)
    status, stopped, said = remove(node)
    assert (status, stopped) == (1, ["spaced.service"])
    assert "space suspend" in said
    assert remove(node, SPACE_END_COMMANDS="yes") == removed
    session.do("kill", process).text()
    eventually(lambda: remove(node) == removed, "an idle session to be no obstacle")
