"""A branch has its parent's files and settings, and a life of its own."""

import re
import time

import pytest


@pytest.mark.smoke
@pytest.mark.trust(21)
def test_a_write_in_one_branch_appears_nowhere_else(space, session):
    session.write("shared")
    snapshot = session.snapshot()
    family = [session, *space.branches(snapshot, 2)]
    for member in family:
        member.sh(f"printf ' {member.id}' >>/file; touch /tmp/{member.id}").text()
    for member in family:
        assert member.read() == f"shared {member.id}"
        assert member.exec("ls", "/tmp").text() == member.id
    assert space.branch(snapshot).sh("cat /file; ls /tmp").text() == "shared"


@pytest.mark.trust(20)
def test_branches_have_their_own_identity_entropy_and_the_present_time(space, session):
    session.write("0" * 32, "/etc/machine-id")
    siblings = space.branches(session.id, 3)
    family = [*siblings, space.branch(siblings[0].id)]
    identities = [member.read("/etc/machine-id") for member in family]
    assert all(re.fullmatch("[0-9a-f]{32}", identity) for identity in identities)
    assert len({*identities, session.read("/etc/machine-id")}) == len(family) + 1
    noise = {member.exec("head", "-c", "16", "/dev/urandom").out for member in family}
    assert len(noise) == len(family)
    for member in family:
        before = int(time.time())
        assert before - 1 <= int(member.exec("date", "+%s").text()) <= time.time() + 1


@pytest.mark.trust(20)
def test_a_branch_keeps_its_identity_through_suspension_and_rollback(space, session):
    child, sibling = space.branches(session.id, 2)
    identity = child.read("/etc/machine-id")
    child.do("suspend").text()
    assert child.read("/etc/machine-id") == identity
    child.do("rollback", sibling.snapshot()).text()
    assert child.read("/etc/machine-id") == identity


@pytest.mark.trust(20)
@pytest.mark.parametrize(
    "change", ["rm /etc/machine-id", "ln -sf {canary} /etc/machine-id", "rm -r /etc"]
)
def test_a_parent_cannot_make_its_branches_share_an_identity(space, session, canary, change):
    session.sh(change.format(canary=canary)).text()
    seen = [child.exec("cat", "/etc/machine-id").out for child in space.branches(session.id, 2)]
    assert seen[0] != seen[1] or seen == [b"", b""]


def test_a_branch_has_the_labels_but_not_the_name_or_the_ttl(space):
    parent = space.create("--name", "work", "--ttl", "2h", "--label", "team=red")
    found = space.branch("work").inspect()
    assert (found["name"], found["expires_unix_ms"], found["state"]) == (None, None, "running")
    assert space.session_ids("--label", "team=red") == {parent.id, found["id"]}


@pytest.mark.limits
def test_limits_bind_a_branch_and_a_session_that_was_rolled_back_or_woken(space):
    def assert_bound(session):
        assert b"out of memory" in session.sh("dd if=/dev/zero of=/dev/null bs=99M count=1").err
        if disk_limit:
            result = session.sh("dd if=/dev/zero of=/big bs=1M count=24")
            assert b"quota" in result.err or b"No space" in result.err

    disk_limit = space.node.disk_limit("16M")
    parent = space.create("--memory", "64M", *disk_limit)
    snapshot = parent.snapshot()
    sleeper = space.branch(snapshot)
    sleeper.do("suspend").text()
    parent.do("rollback", snapshot).text()
    for session in [space.branch(snapshot), parent, sleeper]:
        assert_bound(session)


@pytest.mark.not_on("qemu", "firecracker", reason="too many for two emulating cores")
def test_a_hundred_branches_all_answer(space, session):
    session.write("shared")
    assert {child.read() for child in space.branches(session.id, 100)} == {"shared"}


def test_all_the_branches_are_made_or_none(start_node):
    space = start_node({"limits.sessions": 4}).space
    session = space.create()
    space("branch", "-n", "4", session.id).refused("4")
    for count in ["0", "-1", "1001", "many"]:
        space("branch", "-n", count, session.id).refused()
    assert space.session_ids() == {session.id}
    assert all(child.answers() for child in space.branches(session.id, 3))
