"""To another tenant, a session and its snapshots do not exist."""

import pytest

ALICE, BOB = 61001, 61002

pytestmark = pytest.mark.trust(12)


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"access.users": [ALICE, BOB]}) as node:
        node.folder.joinpath("public").mkdir()
        node.folder.joinpath("public").chmod(0o777)
        yield node


@pytest.mark.parametrize("intruder", [BOB, 0])
@pytest.mark.parametrize(
    "operation",
    [
        "pause {session}",
        "resume {session}",
        "suspend {session}",
        "snapshot {session}",
        "history {session}",
        "rollback {session} {own_snapshot}",
        "rollback {own_session} {snapshot}",
        "branch {session}",
        "branch {snapshot}",
        "diff {session}",
        "diff --patch {session}:/",
        "diff {own_session} {snapshot}",
        "export {session} {file}",
        "export {snapshot} {file}",
        "template save saved {session}",
        "template save saved {snapshot}",
        "rm {snapshot}",
    ],
)
def test_the_answer_is_the_same_as_if_it_were_gone(node, space, operation, intruder):
    alice, other = space.as_user(ALICE), space.as_user(intruder)
    session = alice.create()
    names = {
        "session": session.id,
        "snapshot": session.snapshot(),
        "file": node.folder / "public/f",
    }

    def arguments(user):
        own = user.create()
        return operation.format(**names, own_session=own.id, own_snapshot=own.snapshot()).split()

    intrusion = arguments(other)
    refusal = other(*intrusion)
    refusal.refused(names["session" if "{session}" in operation else "snapshot"])
    assert names["snapshot"] not in other.snapshot_ids()
    assert alice(*arguments(alice)).status == 0
    alice("rm", *alice.session_ids()).text()
    alice("rm", *alice.snapshot_ids())  # Some go by themselves, with their sessions.
    assert other(*intrusion) == refusal
