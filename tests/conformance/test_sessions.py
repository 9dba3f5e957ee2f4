"""Making, finding and removing sessions."""

import pytest

from harness.cli import Session, finish
from harness.waiting import eventually


def test_inspect_describes_a_session(node, space):
    session = space.create("--label", "team=red")
    found = session.inspect()
    assert (found["id"], found["state"], found["backend"]) == (session.id, "running", node.backend)
    assert (found["template"], found["labels"]) == ("default", {"team": "red"})
    assert found["node"]


def test_a_name_serves_as_an_id_and_is_free_again_after_rm(space):
    first = space.create("--name", "work")
    assert Session(space, "work").inspect()["id"] == first.id
    space("create", "--name", "work").refused("work")
    space("rm", "work").text()
    assert space.create("--name", "work").id != first.id


def test_labels_select_for_ls_and_rm(space):
    red, blue = space.create("--label", "team=red"), space.create("--label", "team=blue")
    assert space.session_ids("--label", "team=red") == {red.id}
    space("rm", "--label", "team=red").text()
    assert space.session_ids() == {blue.id}


@pytest.mark.smoke
def test_rm_ends_a_running_command_and_tells_its_client(space, session):
    client = session.start_ready("echo ready; sleep 601")
    session.remove()
    result = finish(client)
    assert result.status in (125, 137)
    assert result.err != b""
    space("inspect", session.id).refused(session.id)


def test_rm_goes_on_after_a_session_that_is_not_there(space, session):
    space("rm", "missing", session.id).refused("missing")
    assert space.session_ids() == set()


def test_a_session_goes_when_its_ttl_is_over(space):
    lasting = space.create("--ttl", "2h")
    space.create("--ttl", "300ms")
    eventually(lambda: space.session_ids() == {lasting.id}, "the session to expire")


def test_a_run_leaves_no_session_unless_kept(space):
    space.sh("sleep 601 &").text()
    eventually(lambda: not space.session_ids(), "the run's session to go")
    assert space.sh("echo kept >/file; exit 3", "--keep").status == 3
    (kept,) = space.session_ids()
    assert Session(space, kept).exec("cat", "/file").text() == "kept"


def vanishing_run(space, *options):
    client = space.start("run", *options, "--", "sh", "-c", "echo ready; exec sleep 601")
    assert client.stdout.readline().strip() == b"ready"
    client.kill()
    client.wait()


@pytest.mark.parametrize("options", [["-t"], ["--copy-out", "/tmp:out"]], ids=lambda o: o[0])
def test_a_run_goes_with_its_client_unless_there_is_work_to_lose(space, options):
    vanishing_run(space, *options)
    (spared,) = space.session_ids()
    vanishing_run(space)
    eventually(lambda: space.session_ids() == {spared}, "only the plain run to go")
    assert Session(space, spared).answers()
