"""Snapshots that the node takes by itself."""

import pytest

from harness.waiting import eventually

CHANGES = [
    "echo one >/file",
    "echo two | dd of=/file conv=notrunc",
    "chmod 600 /file",
    "touch -t 200102030405 /file",
    "mv /file /moved",
    "rm /etc/group",
]
LOOK = "stat -c '%n %a %Y' /file /moved /etc/group 2>&1; cat /file 2>&1; true"


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"snapshots.interval": "100ms"}) as node:
        yield node


def newest(session):
    return [None, *(snapshot["id"] for snapshot in session.history("rolling"))][-1]


def roll(session, times):
    """Changes a file until that many rolling snapshots were taken."""
    for number in range(times):
        before = newest(session)
        session.write(str(number))
        eventually(lambda before=before: newest(session) != before, "a rolling snapshot")


def test_every_kind_of_change_is_taken(space, session):
    def taken():
        return newest(session) and space.branch(newest(session)).sh(LOOK) == session.sh(LOOK)

    for change in CHANGES:
        session.sh(change).text()
        eventually(taken, f"a snapshot after `{change}`")


@pytest.mark.not_on("docker", reason="an engine cannot tell whether files have changed")
def test_none_is_taken_while_nothing_changes(space, session):
    clock, untouched = space.create(), space.create()
    roll(session, 1)
    roll(clock, 2)
    settled = newest(session)
    for reader in [session, untouched]:
        reader.sh("cat /file /etc/passwd; ls -lR /etc; echo x >/dev/shm/x").text()
    roll(clock, 3)
    assert (newest(session), untouched.history()) == (settled, [])


def test_a_running_writer_is_taken_and_not_disturbed(space, session):
    session.background("exec 3>/file; echo unflushed >&3; exec sleep 601")

    def taken():
        found = newest(session) and space.branch(newest(session)).exec("cat", "/file")
        return found and found.out == b"unflushed\n"

    eventually(taken, "a snapshot of the open file")
    session.await_count("sleep 601", 1)


def test_a_plain_run_has_none(space, session):
    client = space.start("run", "--", "sh", "-c", "echo x >/file; echo ready; sleep 601")
    assert client.stdout.readline() == b"ready\n"
    roll(session, 3)
    assert {snapshot["session"] for snapshot in space.json("history")} == {session.id}


@pytest.mark.not_on("docker", reason="they are spaced out, so this many would take minutes")
def test_they_thin_out_but_not_those_that_are_needed(node, space, session):
    roll(session, 2)
    child, taken_by_user = space.branch(newest(session)), session.snapshot()
    start = child.read()
    session.background("while :; do echo $((i += 1)) >/file; sleep 0.02; done")
    seen = set()

    def thinned():
        now = {snapshot["id"] for snapshot in session.history("rolling")}
        seen.update(now)
        return len(seen - now) >= 5 and seen - now

    gone = {each.removeprefix("snap-") for each in eventually(thinned, "some to be thinned out")}
    eventually(lambda: not gone & set(node.in_pool("snapshots")), "their files to go")
    child.write("changed")
    assert child.do("diff").text() == "M /file"
    assert space.branch(taken_by_user).read() == start
