"""What was acknowledged or fsynced is there after the host's disk loses all that was not."""

import pytest

from harness import machines, outages

# Nothing but the operation under test may flush the disk.
QUIET = {"storage.headroom": "256M", "snapshots.interval": "0", "warm_pool.max": 0}


@pytest.fixture
def node(disk, start_node, pytestconfig):
    saves_memory = pytestconfig.option.backend in machines.NAMES
    return start_node(QUIET | ({"storage.headroom": "1G"} if saves_memory else {}), disk)


def test_every_acknowledged_snapshot_survives(node, disk, space, session):
    contents = {}
    for text in ["one", "two", "three"]:
        session.write(text)
        contents[session.snapshot()] = text
    outages.cut_power(node, disk)
    assert {snapshot: space.branch(snapshot).read() for snapshot in contents} == contents
    assert session.read() == "three"


def test_a_suspended_session_survives(node, disk, session):
    session.write("unsynced")
    session.do("suspend").text()
    outages.cut_power(node, disk)
    assert session.read() == "unsynced"


def test_a_rollback_and_its_undoing_survive(node, disk, session):
    session.write("old")
    old = session.snapshot()
    session.write("new")
    undo = session.do("rollback", old).text()
    outages.cut_power(node, disk)
    assert session.read() == "old"
    session.do("rollback", undo).text()
    assert session.read() == "new"


def new(space):
    return space.create()


def branched(space):
    return space.branch(space.create().id)


def rolled_back(space):
    session = space.create()
    session.do("rollback", session.snapshot()).text()
    return session


def woken(space):
    session = space.create()
    session.do("suspend").text()
    return session


@pytest.mark.parametrize("make", [new, branched, rolled_back, woken])
def test_a_file_survives_that_was_fsynced_in_a_session_just(node, disk, space, make):
    session = make(space)
    session.sh("echo synced | dd of=/file conv=fsync && sync /").text()
    outages.cut_power(node, disk)
    assert session.read() == "synced"
    node.assert_pool_empties()
