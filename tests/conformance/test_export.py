"""Sessions that travel as one file, or become templates."""

import random

import pytest

from harness import images
from harness.cli import Session


@pytest.fixture(scope="module")
def shared_node(running_node):
    """A BusyBox template keeps the files small."""
    with running_node({}) as node:
        yield node


@pytest.fixture
def exported(session, tmp_path):
    session.write("exported")
    session.do("export", tmp_path / "exported").text()
    return tmp_path / "exported"


def test_an_import_is_a_new_session_each_time(space, session, exported):
    first, second = space.import_file(exported), space.import_file(exported)
    assert len({session.id, first.id, second.id}) == 3
    first.write("changed")
    assert (session.read(), second.read()) == ("exported", "exported")


def test_a_snapshot_is_exported_as_it_was(space, session, tmp_path):
    session.write("then")
    snapshot = session.snapshot()
    session.write("now")
    session.remove()
    space("export", snapshot, tmp_path / "exported").text()
    assert space.import_file(tmp_path / "exported").read() == "then"


def test_an_import_does_not_take_the_name_of_a_different_template(exported, start_node):
    space = start_node().space
    space("template", "import", "default", "-", stdin=images.busybox(images.file("own"))).text()
    session = space.import_file(exported)
    assert (session.read(), session.sh("test -e /own").status) == ("exported", 1)
    assert space.sh("test -e /own").status == 0


def flip(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def damaged_copies(content):
    chance = random.Random(1)
    yield from [b"", chance.randbytes(5000), images.busybox()]
    for _ in range(6):
        yield content[: chance.randrange(len(content.rstrip(b"\0")))]
        yield flip(content, chance.randrange(len(content.rstrip(b"\0"))))


def test_a_damaged_file_is_refused_and_leaves_nothing(exported, start_node, tmp_path):
    node = start_node()
    node.space("template", "import", "default", "-", stdin=images.busybox(images.file("x"))).text()
    for content in damaged_copies(exported.read_bytes()):
        (tmp_path / "damaged").write_bytes(content)
        node.space("import", tmp_path / "damaged").refused()
        assert (node.space.session_ids(), node.space.template_names()) == (set(), {"default"})
    assert node.space.import_file(exported).read() == "exported"
    node.assert_pool_empties()


def test_a_wrong_source_or_file_is_named(space, session, tmp_path):
    space("export", "missing", tmp_path / "out").refused("missing")
    session.do("export", tmp_path / "absent/out").refused("absent")
    space("import", tmp_path / "absent").refused("absent")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.not_on("docker", reason="the engine itself takes that name for a deletion")
def test_a_name_that_would_delete_its_neighbour_in_a_layer_is_refused(space, session, tmp_path):
    session.write("kept", "/etc/.wh.passwd")
    session.do("export", tmp_path / "out").refused("etc/.wh.passwd")
    assert list(tmp_path.iterdir()) == []
    space("template", "save", "saved", session.id).text()
    assert space.sh("test -e /etc/passwd && cat /etc/.wh.*", "--template", "saved").text() == "kept"


def test_a_saved_template_has_the_files_and_defaults_and_needs_no_source(space):
    session = space.create("--name", "work", "-e", "A=b", "-w", "/app")
    session.sh("echo first >file; rm /etc/group").text()
    snapshot = session.snapshot()
    session.write("second", "file")
    space("template", "save", "first", snapshot).text()
    space("template", "save", "second", "work").text()
    Session(space, "work").remove()
    space("rm", snapshot).text()
    for name in ["first", "second"]:
        found = space.sh("test ! -e /etc/group && echo $A $PWD $(cat file)", "--template", name)
        assert found.text() == f"b /app {name}"
    assert space.create("--template", "first").do("diff").text() == ""
