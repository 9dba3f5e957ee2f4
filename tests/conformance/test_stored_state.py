"""What a node has stored: newer formats and missing parts are refused, and nothing is damaged."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness.waiting import eventually

pytestmark = pytest.mark.native


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"warm_pool.max": 0, "storage.headroom": "256M"}) as node:
        yield node


def pool_of(node):
    return Path(node.launcher().folder, "root/pool")


def assert_does_not_start(node, *words):
    result = node.try_another_daemon("--state-dir", node.state, "--config", node.config)
    assert result.status == 1
    assert all(word.encode() in result.err for word in words), result.err


def raise_version(database, step):
    with contextlib.closing(sqlite3.connect(database)) as opened:
        (version,) = opened.execute("PRAGMA user_version").fetchone()
        opened.execute(f"PRAGMA user_version = {version + step}")


def test_a_newer_format_or_a_missing_part_stops_the_start_and_costs_nothing(node, space, session):
    session.write("kept")
    snapshot = session.snapshot()
    # The open file keeps the pool mounted.
    with (pool_of(node) / "format").open("r+b") as pool_format:
        node.stop()
        known = os.pread(pool_format.fileno(), 1, 0)
        os.pwrite(pool_format.fileno(), b"9", 0)
        assert_does_not_start(node, "pool.img", "newer spaced")
        os.pwrite(pool_format.fileno(), known, 0)
    for name in ["state.db", "audit.db"]:
        raise_version(node.state / "daemon" / name, 1)
        assert_does_not_start(node, name, "newer spaced")
        raise_version(node.state / "daemon" / name, -1)
    for name in ["pool.img", "daemon"]:
        aside = (node.state / name).rename(node.state / "aside")
        assert_does_not_start(node, name, "is missing")
        aside.rename(node.state / name)
    node.start()
    assert (session.read(), space.branch(snapshot).read()) == ("kept", "kept")


@pytest.mark.processes
def test_processes_of_a_newer_format_or_another_processor_are_refused_and_kept(node, session):
    session.background("exec sleep 601")
    session.await_count("sleep 601", 1)
    session.do("suspend").text()
    eventually(lambda: len(node.saved_processes()) == 1, "the probe's processes to go")
    (images,) = node.saved_processes()
    # The format's version, and the size of the processor's saved state.
    for name, place, cause in [("manifest", 1, "format 3"), ("cpuinfo.img", -1, "cpu")]:
        saved = (images / name).read_bytes()
        altered = bytearray(saved)
        altered[place] ^= 2
        (images / name).write_bytes(altered)
        session.do("resume").refused(cause)
        (images / name).write_bytes(saved)
    assert session.count("sleep 601") == 1


def btrfs(node, *words):
    command = ["btrfs", *words, "."]
    return subprocess.check_output(command, cwd=pool_of(node), stderr=subprocess.STDOUT, text=True)


def await_deletions(node):
    def are_done():
        btrfs(node, "filesystem", "sync")
        return not node.in_pool("trash") and not btrfs(node, "subvolume", "list", "-d")

    eventually(are_done, "btrfs to finish deleting")


def test_a_quota_group_goes_with_the_last_snapshot_of_its_data(node, space, session):
    def groups():
        return set(re.findall(r"^0/(\d+)", btrfs(node, "qgroup", "show", "--sync"), re.M))

    def subvolumes():
        return {"5", *re.findall(r"^ID (\d+)", btrfs(node, "subvolume", "list"), re.M)}

    session.write("x" * (1 << 20))
    for each, folder in [(session.id, "volumes"), (session.snapshot(), "snapshots")]:
        space("rm", each).text()
        eventually(lambda folder=folder: not node.in_pool(folder), f"the {folder} to go")
        await_deletions(node)
    before, living = groups(), subvolumes()
    node.restart(signal.SIGTERM)
    assert groups() & before == living


def test_full_quota_groups_that_have_lost_count_are_counted_anew(node, session):
    def has_lost_count():
        return "inconsistent" in btrfs(node, "qgroup", "show", "--sync")

    session.write("x" * (1 << 20))
    session.snapshot()
    eventually(lambda: len(node.in_pool("volumes")) == 1, "earlier volumes to go")
    (volume,) = node.in_pool("volumes")
    number = re.search(rf"^ID (\d+) .*/{volume}$", btrfs(node, "subvolume", "list"), re.M)[1]
    for command in ["quota disable", "quota enable", "quota rescan -w", "qgroup create 1/1"]:
        btrfs(node, *command.split())
    # As deleting a very large subvolume does, in a pool that was made before Linux 6.7.
    with contextlib.suppress(subprocess.CalledProcessError):
        btrfs(node, "qgroup", "assign", "--no-rescan", f"0/{number}", "1/1")
    assert has_lost_count()
    node.restart(signal.SIGTERM)
    eventually(lambda: not has_lost_count(), "the rescan")
