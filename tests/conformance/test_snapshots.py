"""Snapshots, their history, rollback, and what is kept."""

import itertools
import signal
import time

import pytest

from harness import images, outages
from harness.cli import Session, finish
from harness.waiting import eventually

MISSING = "snap-0123456789ab"


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"snapshots.interval": "0"}) as node:
        yield node


def snapshot_of(session, text):
    session.write(text)
    return session.snapshot()


def parents(session):
    return {snapshot["id"]: snapshot["parent"] for snapshot in session.history()}


@pytest.mark.smoke
def test_a_rollback_restores_the_files_and_can_be_undone(session):
    old = snapshot_of(session, "old")
    session.sh("echo new >/file; touch /added; rm /etc/group").text()
    undo = session.do("rollback", old).text()
    look = "cat /file; ls /added /etc/group 2>/dev/null; true"
    assert session.sh(look).text() == "old/etc/group"
    session.do("rollback", undo).text()
    assert session.sh(look).text() == "new\n/added"


@pytest.mark.parametrize("command", ["pause", "suspend"])
def test_a_rollback_leaves_the_session_running_after(session, command):
    old = snapshot_of(session, "old")
    session.write("new")
    session.do(command).text()
    undo = session.do("rollback", old).text()
    assert (session.state(), session.read()) == ("running", "old")
    assert session.space.branch(undo).read() == "new"


def test_a_rollback_keeps_the_name_and_the_ttl(space):
    session = space.create("--name", "work", "--ttl", "2h")
    before = session.inspect()
    space("rollback", "work", snapshot_of(space.create(), "another's")).text()
    after = Session(space, "work").inspect()
    assert (after["id"], after["expires_unix_ms"]) == (session.id, before["expires_unix_ms"])
    assert session.read() == "another's"


def test_a_rollback_to_a_wrong_snapshot_changes_nothing(space, session):
    space("template", "import", "other", "-", stdin=images.busybox(images.file("other"))).text()
    foreign = space.create("--template", "other").snapshot()
    session.write("kept")
    session.do("rollback", foreign).refused("template")
    for wrong in [MISSING, "snap-", "snap-../volumes", session.id]:
        session.do("rollback", wrong).refused()
    assert (session.read(), session.history()) == ("kept", [])


def test_history_is_a_tree(space, session):
    root = snapshot_of(session, "root")
    left = snapshot_of(session, "left")
    session.write("replaced")
    undo = session.do("rollback", root).text()
    right = snapshot_of(session, "right")
    assert parents(session) == {root: None, left: root, undo: left, right: root}
    assert [s["kind"] for s in session.history()] == ["user", "user", "replaced", "user"]
    assert {snapshot["session"] for snapshot in session.history()} == {session.id}
    shown = session.do("history").text()
    assert all(snapshot in shown for snapshot in parents(session))

    child = space.branch(left)
    leaf = snapshot_of(child, "leaf")
    assert parents(child) == {root: None, left: root, leaf: left}
    space("rm", left).text()
    assert parents(session) == {root: None, undo: root, right: root}


def test_history_has_times_and_sizes(session):
    start = time.time_ns() // 10**6
    for kibibytes in [8192, 4]:
        session.sh(f"dd if=/dev/urandom of=/file{kibibytes} bs=1k count={kibibytes}").text()
        session.snapshot()
    large, small = session.history()
    assert start <= large["created_unix_ms"] <= small["created_unix_ms"] <= time.time() * 1000
    assert small["size_bytes"] < 1 << 20
    assert 7 << 20 < large["size_bytes"] < 10 << 20


def test_only_a_users_snapshots_outlive_their_session(node, space, session):
    kept = snapshot_of(session, "kept")
    session.write("replaced")
    session.do("rollback", kept).text()
    session.do("suspend").text()
    session.remove()
    eventually(lambda: space.snapshot_ids() == {kept}, "the other snapshots to go")
    assert [snapshot["id"] for snapshot in session.history()] == [kept]
    eventually(lambda: node.in_pool("snapshots") == [kept.removeprefix("snap-")], "their files")
    assert space.branch(kept).read() == "kept"


def test_a_removed_snapshot_is_gone_but_what_came_of_it_is_whole(node, space, session):
    first = snapshot_of(session, "first")
    second = session.snapshot()
    child = space.branch(first)
    child.do("suspend").text()
    session.do("rollback", first).text()
    space("rm", first).text()
    for command in [["rm"], ["branch"], ["rollback", session.id], ["diff", session.id]]:
        space(*command, first).refused(first)
    outages.reboot(node)
    assert first not in space.snapshot_ids()
    assert {session.read(), child.read(), space.branch(second).read()} == {"first"}


def test_a_suspended_session_does_not_lose_its_files_with_its_snapshots(space, session):
    session.write("kept")
    session.do("suspend").text()
    space("rm", *space.snapshot_ids()).text()
    assert session.read() == "kept"


def test_what_a_branch_began_from_lasts_as_long_as_the_last_branch(node, space, session):
    session.write("shared")
    first, last = space.branches(session.id, 2)
    for gone in [session, first]:
        gone.remove()
    node.restart(signal.SIGKILL)
    last.write("changed")
    assert last.do("diff").text() == "M /file"
    last.do("rollback", last.inspect()["start_snapshot"]).text()
    assert last.read() == "shared"
    last.remove()
    eventually(lambda: not space.snapshot_ids(), "the snapshots to go")
    eventually(lambda: not node.in_pool("snapshots"), "their files to go")


def test_a_template_lasts_as_long_as_a_snapshot_of_it(start_node):
    node = start_node()
    session = node.space.create()
    snapshot = snapshot_of(session, "kept")
    session.remove()
    node.space("template", "rm", "default").text()
    outages.reboot(node)
    child = node.space.branch(snapshot)
    assert child.read() == "kept"
    child.remove()
    node.space("rm", snapshot).text()
    eventually(lambda: not node.in_pool("templates"), "the template's files to go")


@pytest.mark.trust(21)
def test_a_snapshot_is_of_one_instant(space, session):
    """The writer is never more than one step further in the first file than in the second."""
    session.sh("echo 0 | tee /first /second").text()
    session.background("while :; do echo $((i += 1)) >>/first; echo $i >>/second; done")
    for _ in range(8):
        child = space.branch(session.id, "--files-only")
        first, second = map(int, child.sh("tail -qn 1 /first /second").text().split())
        assert first - second in (0, 1)


def test_killing_a_snapshot_job_leaves_a_whole_snapshot_or_none(start_node):
    node = start_node({"snapshots.interval": "0", "warm_pool.max": 0})
    session = node.space.create()
    session.write("saved")
    session.background("exec sleep 601")
    # How soon the job begins and ends depends on the machine and the build.
    delays = itertools.cycle([0.005 * 1.5**n for n in range(10)])

    def kill_a_job():
        """Unwritten data keeps the job busy until the launcher is stopped, which then holds it."""
        # A new file, since btrfs writes out one that was truncated as soon as it is closed.
        session.sh("rm -f /unwritten; dd if=/dev/zero of=/unwritten bs=1M count=64").text()
        client = node.space.start("snapshot", "--files-only", session.id)
        time.sleep(next(delays))
        with outages.stopped({process.pid for process in node.own_processes()} - {node.daemon.pid}):
            jobs = node.actors("snapshot-job")
            killed = jobs and node.space.admin("stop", str(jobs[0]["id"])).status == 0
        result = finish(client)
        return killed and (jobs[0], result)

    job, result = eventually(kill_a_job, "a job to be caught at work")
    assert job["parent"] == node.actors("session")[0]["id"]
    result.refused("snapshot")
    session.await_count("sleep 601", 1)
    session.snapshot("--files-only")
    assert {node.space.branch(each).read() for each in node.space.snapshot_ids()} == {"saved"}
    node.assert_pool_empties()


def test_metrics_count_snapshots_and_operations(start_node):
    node = start_node({"snapshots.interval": "0"})
    session = node.space.create()
    session.do("rollback", session.snapshot()).text()
    commands = ["branch", "pause", "resume", "suspend"]
    for command in commands:
        session.do(command).text()
    for operation in ["snapshot", "rollback", *commands]:
        assert node.metric("space_operation_duration_seconds_count", operation=operation) >= 1
    eventually(lambda: node.metric("space_snapshots", kind="user") == 1, "the snapshot to count")
    eventually(lambda: node.metric("space_sandboxes", state="suspended") == 1, "the state to count")
