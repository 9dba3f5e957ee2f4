"""Files and settings come through every operation and outage exactly as they were."""

import re
import signal

import pytest

from harness import fidelity, machines, outages

SPOIL = "rm -r /made/closed /made/moved /stock; echo x >>/made/linked; mkdir /stock /later"


def spoil(session):
    session.sh(SPOIL, "-u", "0").text()


def pause(session):
    session.do("pause").text()
    session.do("resume").text()
    return session


def suspend(session):
    session.do("suspend").text()
    return session


def roll_back(session):
    snapshot = session.snapshot()
    spoil(session)
    session.do("rollback", snapshot).text()
    return session


def undo_a_rollback(session):
    blank = session.space.create("--template", "stocked").snapshot()
    undo = session.do("rollback", blank).text()
    assert session.sh("test -e /made").status == 1
    session.do("rollback", undo).text()
    return session


def branch(session):
    child = session.space.branch(session.id)
    spoil(session)
    return child


def branch_from_an_orphaned_snapshot(session):
    snapshot = session.snapshot()
    session.remove()
    return session.space.branch(snapshot)


def export_and_import(session, destination=None):
    file = session.space.node.folder / "exported"
    session.do("export", file).text()
    return (destination or session.space).import_file(file)


def restart(session):
    session.space.node.restart(signal.SIGKILL)
    return session


def reboot(session):
    outages.reboot(session.space.node)
    return session


def reboot_while_paused(session):
    session.do("pause").text()
    reboot(session).do("resume").text()
    return session


OPERATIONS = [
    pause,
    suspend,
    roll_back,
    undo_a_rollback,
    branch,
    branch_from_an_orphaned_snapshot,
    export_and_import,
    restart,
    reboot_while_paused,
    reboot,
]


@pytest.fixture
def rich(space):
    return fidelity.create(space)


@pytest.mark.not_on("docker", reason="its snapshots keep less, so less is described")
def test_the_description_sees_what_the_fixture_made(rich):
    found = fidelity.describe(rich)
    assert found[b"/made/islands"]["sparse"]
    assert found[b"/tmp/linked"]["links"] == (4, b"/made/closed/linked")
    assert found[b"/made/tagged"]["xattrs"]["user.binary"] == bytes(range(256))
    assert found[b"/made/near"]["mtime"] == 10**18 + 1
    assert found[b"/made/mode-4755"]["mode"] == "-rwsr-xr-x"
    assert b"/stock/new-name/inner/file" in found
    assert b"/stock/deleted" not in found
    assert found["met"] == "b /home 7 8"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_nothing_is_altered_by(rich, operation):
    before = fidelity.describe(rich)
    fidelity.assert_same(fidelity.describe(operation(rich)), before)


def test_nothing_is_altered_by_one_operation_after_another(rich):
    before = fidelity.describe(rich)
    for operation in [*OPERATIONS, suspend, reboot, export_and_import, suspend, branch]:
        rich = operation(rich)
    fidelity.assert_same(fidelity.describe(rich), before)


def test_nothing_is_altered_on_a_node_without_the_template(rich, start_node):
    before = fidelity.describe(rich)
    after = fidelity.describe(export_and_import(rich, start_node().space))
    # A template has the authority of the node that it is on.
    own = re.compile(
        rb"/etc/(space/ca\.pem|ssl/certs/(ca-certificates\.crt|[0-9a-f]{8}\.0)|.*/space-sandbox\.json)"
    )
    for found in [before, after]:
        for path in [key for key in found if isinstance(key, bytes) and own.fullmatch(key)]:
            del found[path]
    fidelity.assert_same(after, before)


def test_a_saved_template_differs_only_as_every_import_does(space, rich):
    before = fidelity.files(rich)
    space("template", "save", "saved", rich.id).text()
    after = fidelity.files(space.create("--template", "saved"))
    for remade in [b"/", b"/etc", b"/etc/hostname", b"/etc/hosts", b"/etc/resolv.conf"]:
        del before[remade]["mtime"], after[remade]["mtime"]
    if space.node.backend in machines.NAMES:  # EROFS reports a file's holes as blocks.
        for holed in [b"/made/all-hole", b"/made/islands"]:
            del before[holed]["sparse"], after[holed]["sparse"]
    fidelity.assert_same(after, before)
