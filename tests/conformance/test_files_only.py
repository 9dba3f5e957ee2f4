"""Running processes are never left out or ended unless `--files-only` says so."""

import pytest

from harness.cli import finish
from harness.node import WITHOUT_CRIU

OPERATIONS = ["snapshot", "branch", "suspend", "rollback"]


def attempt(session, operation, snapshot, *options):
    return session.do(operation, *([snapshot] if operation == "rollback" else []), *options)


def start_command(session):
    session.start_ready("echo ready; exec sleep 601")


def start_detached(session):
    session.background("exec sleep 601")


def leave_behind(session):
    session.sh("setsid sleep 601 >/dev/null 2>&1 &").text()


def start_and_pause(session):
    start_detached(session)
    session.do("pause").text()


@pytest.mark.only_on("native", "docker")
def test_a_process_that_cannot_be_saved_makes_each_operation_name_the_flag(start_node):
    space = start_node(WITHOUT_CRIU).space
    for start in [start_command, start_detached, leave_behind, start_and_pause]:
        session = space.create()
        snapshot = session.snapshot()
        session.write("newer")
        start(session)
        states = space.states()
        for operation in OPERATIONS:
            attempt(session, operation, snapshot).refused("--files-only")
        assert space.states() == states
        assert [s["id"] for s in session.history() if s["kind"] != "rolling"] == [snapshot]
        session.do("resume").text()
        session.await_count("sleep 601", 1)
        assert session.read() == "newer"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_process_that_has_ended_needs_no_flag(space, session, operation):
    snapshot = session.snapshot()
    session.do("kill", session.background("exec sleep 601")).text()
    assert attempt(session, operation, snapshot).status == 0


def test_snapshot_and_branch_take_the_files_and_leave_the_processes(space, session):
    client = session.start_ready("echo saved >/file; sleep 601 & echo ready; read -r x; echo $x")
    for child in [
        space.branch(session.snapshot("--files-only")),
        space.branch(session.id, "--files-only"),
    ]:
        assert (child.read(), child.count("sleep 601")) == ("saved", 0)
    assert finish(client, b"alive\n").text() == "alive"


@pytest.mark.parametrize(("operation", "text"), [("suspend", "new"), ("rollback", "old")])
def test_suspend_and_rollback_end_the_processes_and_tell_their_clients(session, operation, text):
    session.write("old")
    snapshot = session.snapshot()
    client = session.start_ready("echo new >/file; echo ready; exec sleep 601")
    attempt(session, operation, snapshot, "--files-only").text()
    result = finish(client)
    assert result.status in (125, 137)
    assert result.err != b""
    assert (session.read(), session.count("sleep 601")) == (text, 0)
