"""Who may use the socket, and what each tenant can reach."""

import grp
import os

import pytest

from harness import images
from harness.cli import Session

ALICE, BOB, STRANGER = 61001, 61002, 61003
GROUP = "users"

pytestmark = pytest.mark.trust(12)


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"access.users": [ALICE, BOB], "access.group": GROUP}) as node:
        yield node


@pytest.fixture
def alice(space):
    return space.as_user(ALICE)


@pytest.fixture
def bob(space):
    return space.as_user(BOB)


@pytest.fixture
def home(node, tmp_path):
    """A folder that every user can write to."""
    path = node.folder / tmp_path.name
    images.write_folder(path, {"file": b"public"})
    path.chmod(0o777)
    return path


def test_the_socket_admits_named_users_and_the_group(space, alice):
    assert alice.sh("id -u").text() == "0"
    space.as_user(STRANGER)("ls").refused(GROUP)
    member = space.as_user(STRANGER + 1, [grp.getgrnam(GROUP).gr_gid])
    assert member.sh("id -u").text() == "0"


@pytest.mark.parametrize("intruder", [BOB, 0])
@pytest.mark.parametrize(
    "operation",
    [
        "inspect {id}",
        "exec {id} -- true",
        "exec -d {id} -- true",
        "ps {id}",
        "logs {id} {process}",
        "attach {id} {process}",
        "kill {id} {process}",
        "cp {id}:/etc/passwd {home}/out",
        "cp {home}/file {id}:/in",
        "rm {id}",
    ],
)
def test_another_tenants_session_is_not_found(space, alice, home, operation, intruder):
    session = alice.create()
    process = session.background("read -r line")

    def attempt(user, session_id):
        args = operation.format(id=session_id, process=process, home=home).split()
        return user(*args, stdin=b"line\n")

    other = space.as_user(intruder)
    refusal = attempt(other, session.id)
    refusal.refused(session.id)
    assert attempt(alice, session.id).status == 0
    if alice.session_ids():
        session.remove()
    assert attempt(other, session.id) == refusal


def test_names_and_labels_belong_to_their_tenant(alice, bob):
    hers = alice.create("--name", "work", "--label", "k=v")
    his = bob.create("--name", "work", "--label", "k=v")
    assert Session(bob, "work").inspect()["id"] == his.id
    assert bob.session_ids() == {his.id}
    bob("rm", "--label", "k=v").text()
    assert alice.session_ids() == {hers.id}


def test_a_tenants_template_is_private(alice, bob):
    content = images.busybox(images.file("note", b"hers"))
    alice("template", "import", "private", "-", stdin=content).text()
    (digest,) = (t["digest"] for t in alice.json("template", "ls") if t["name"] == "private")
    assert bob.template_names() == {"default"}
    for name in ["private", digest]:
        bob("create", "--template", name).refused(name)
        bob("template", "rm", name).refused(name)
        assert alice.sh("cat /note", "--template", name).text() == "hers"


def test_a_tenant_cannot_change_the_operators_template(alice, bob):
    alice("template", "rm", "default").refused("default")
    alice("template", "import", "default", "-", stdin=images.busybox(images.file("hers"))).text()
    assert (alice.sh("test -e /hers").status, bob.sh("test -e /hers").status) == (0, 1)
    alice("template", "rm", "default").text()


def test_host_files_are_read_and_written_as_the_user(alice, home):
    session = alice.create()
    alice("cp", home / "file", f"{session.id}:/file").text()
    alice("cp", f"{session.id}:/file", home / "out").text()
    assert (home / "out").stat().st_uid == ALICE
    (home / "file").chmod(0o600)
    home.chmod(0o755)
    alice("cp", home / "file", f"{session.id}:/file").refused("permission denied")
    alice("cp", f"{session.id}:/file", home / "other").refused("permission denied")


def test_only_root_may_administer(space, alice):
    refused = alice.admin("tree")
    assert (refused.status != 0, b"root" in refused.err) == (True, True)
    assert "scheduler" in space.admin("tree").text()


def test_the_state_is_closed_to_other_users(node):
    entries = [entry for entry in os.scandir(node.state) if entry.name != node.socket.name]
    assert entries
    assert [entry.name for entry in entries if entry.stat().st_mode & 0o077] == []
