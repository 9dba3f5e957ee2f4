"""Every spaced answers for every session, and clients move between them."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster_harness import work
from cluster_harness.nodes import Through
from harness import outages, wire
from harness.cli import finish
from harness.waiting import PATIENCE, eventually

ALICE = 61001


@pytest.fixture
def dial(pb):
    opened = []

    def connect(node):
        opened.append(wire.Connection(node.socket, pb, wire.hello()))
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


def test_a_session_is_the_same_through_every_node(cluster):
    a, b, c = cluster
    session = work.on(b, "--name", "Work", "--label", "k=v", through=a)
    session.write("written through a")
    for node in cluster:
        by_name = work.named(node, "work")
        assert by_name.read() == "written through a"
        assert by_name.inspect()["node"] == "b"
        assert node.space.session_ids("--label", "k=v") == {session.id}
    for node, command, state in [
        (a, "pause", "paused"),
        (c, "resume", "running"),
        (c, "suspend", "suspended"),
    ]:
        node.reach(session).do(command).text()
        assert [each.reach(session).state() for each in cluster] == [state] * 3
    assert session.read() == "written through a"
    c.reach(session).remove()
    for node in cluster:
        node.reach(session).exec("true").refused(session.id)
        assert node.space.session_ids() == set()


def test_commands_are_exact_through_another_node(cluster, tmp_path):
    a, b, c = cluster
    session = work.on(b, through=a)
    content = os.urandom(6 << 20)
    ran = session.sh("cat; echo aside >&2; exit 3", stdin=content)
    assert (ran.status, ran.out == content, ran.err) == (3, True, b"aside\n")

    trapping = session.start_ready("trap 'exit 9' TERM; echo ready; while :; do sleep 0.02; done")
    trapping.terminate()
    assert finish(trapping).status == 9

    process = session.background("echo logged; exec sleep 601")
    elsewhere = c.reach(session)
    eventually(lambda: elsewhere.logs(process).text() == "logged", "the log")
    elsewhere.do("kill", process).text()
    session.await_count("sleep 601", 0)

    (tmp_path / "in").write_bytes(content)
    a.space("cp", tmp_path / "in", f"{session.id}:/copy").text()
    c.space("cp", f"{session.id}:/copy", tmp_path / "out").text()
    assert (tmp_path / "out").read_bytes() == content


def test_a_port_is_forwarded_through_another_node(cluster):
    a, b, _ = cluster
    session = work.on(b, through=a)
    session.background("nc -ll -p 8000 -e cat")
    eventually(lambda: session.sh("nc 127.0.0.1 8000").status == 0, "the server")
    address, _, port = a.space.start("port", session.id, "8000:0").stdout.readline().partition(b":")
    with socket.create_connection((address.decode(), int(port)), PATIENCE) as client:
        client.sendall(b"there and back\n")
        assert client.makefile("rb").readline() == b"there and back\n"


def test_a_reader_that_gives_no_credit_holds_back_only_its_command(cluster, dial):
    a, b, _ = cluster
    session = work.on(b, through=a)
    link = dial(a)
    flood = [b"sh", b"-c", b"head -c 67108864 /dev/zero; touch /done"]
    flooding = link.open_in(session, exec={"argv": flood})

    def bytes_that_come_before_another_answer():
        asked, count = link.open_in(session, exec={"argv": [b"test", b"-e", b"/done"]}), 0
        while True:
            length, stream, kind, _, _ = wire.HEADER.unpack(link.reader.read(wire.HEADER.size))
            payload = link.reader.read(length)
            count += length if (stream, kind) == (flooding, wire.DATA) else 0
            if (stream, kind) == (asked, wire.CLOSE):
                assert link.pb.Reply.FromString(payload).exit.status == 1
                return count

    received = 0
    while received < wire.WINDOW * 0.9:
        received += bytes_that_come_before_another_answer()
    received += sum(bytes_that_come_before_another_answer() for _ in range(20))
    assert received <= wire.WINDOW * 1.5


def test_a_runs_session_goes_with_a_client_of_another_node(cluster):
    a, b, _ = cluster
    assert a.space.sh("echo brief", "--node", "b").text() == "brief"
    client = a.space.start("run", "--node", "b", "--", "sh", "-c", "echo ready; sleep 601")
    assert client.stdout.readline() == b"ready\n"
    client.kill()
    eventually(lambda: not b.space.session_ids(), "both sessions to go")


@pytest.mark.trust(12)
def test_another_tenants_things_are_not_found_on_any_node(cluster):
    a, b, _ = cluster
    session = work.on(b, "--name", "mine", through=a)
    snapshot = session.snapshot()
    for node in cluster:
        alice = node.space.as_user(ALICE)
        assert alice.session_ids() | alice.snapshot_ids() == set()
        for words in [
            ["exec", session.id, "true"],
            ["inspect", "mine"],
            ["audit", session.id],
            ["branch", snapshot],
            ["diff", snapshot],
            ["rm", snapshot],
            ["rm", session.id],
        ]:
            alice(*words).refused("not found")
    own = a.space.as_user(ALICE).create("--name", "mine")
    own.do("rollback", snapshot).refused("not found")
    assert b.space.as_user(ALICE).session_ids() == {own.id}
    assert session.answers()


def test_a_repeated_request_acts_once_whichever_nodes_it_reaches(cluster, dial):
    links = [dial(node) for node in cluster]

    def everywhere(**request):
        with ThreadPoolExecutor() as threads:
            replies = list(threads.map(lambda link: link.call(**request), links))
        # One that met its twin on the way may be told to ask again.
        replies = [r for r in replies if r.error.code != r.error.INTERRUPTED]
        replies += [link.call(**request) for link in links]
        assert not any(reply.HasField("error") for reply in replies), replies
        return replies

    (session_id,) = {r.session.id for r in everywhere(create_session={"token": os.urandom(16)})}
    session, target = work.named(cluster.nodes[0], session_id), session_id.encode()
    session.write("old")
    taking = {"session": target, "files_only": True, "token": os.urandom(16)}
    (snapshot,) = {reply.snapshot.id for reply in everywhere(take_snapshot=taking)}
    assert [each["id"] for each in session.history("user")] == [snapshot]

    branching = {"source": snapshot.encode(), "count": 2, "token": os.urandom(16)}
    replies = everywhere(branch=branching)
    (branches,) = {frozenset(each.id for each in reply.sessions.sessions) for reply in replies}
    assert len(branches) == 2
    assert cluster.space.session_ids() == {session_id, *branches}

    session.write("new")
    rolling_back = {**taking, "snapshot": snapshot.encode(), "token": os.urandom(16)}
    (undo,) = {reply.snapshot.id for reply in everywhere(rollback=rolling_back)}
    assert session.read() == "old"
    session.write("newer")
    assert links[1].call(rollback=rolling_back).snapshot.id == undo
    assert session.read() == "newer"


def test_a_command_goes_on_through_the_next_address(cluster):
    a, b, c = cluster
    key = a.space("key", "create", "mover", "--share-kernel").text()
    clients = [Through([a, c]), cluster.remote(key, [a, c])]
    sessions = [space.create("--node", "b") for space in clients]
    commands = [work.start_waiting(session) for session in sessions]
    run = clients[0].start("run", "--node", "b", "--", "sh", "-c", "echo ready; cat", bufsize=0)
    assert run.stdout.readline() == b"ready\n"
    a.stop(signal.SIGKILL)
    for session, command in zip(sessions, commands, strict=True):
        work.release(session, command)
        session.remove()
    assert finish(run, b"still here").text() == "still here"
    eventually(lambda: not b.space.session_ids(), "the run's session to go")


def test_the_python_client_goes_on_through_the_next_address(cluster):
    space_client = pytest.importorskip("space_client", reason="needs messages/python installed")
    a, b, c = cluster
    with space_client.Client(f"unix:{a.socket},unix:{c.socket}") as client:
        session = client.create(node="b")
        with ThreadPoolExecutor() as threads:

            def kill_once_it_runs():
                seen = work.named(b, session.id)
                eventually(lambda: seen.sh("test -e /runs").status == 0, "the command")
                a.stop(signal.SIGKILL)
                seen.exec("touch", "/tmp/go").text()

            killing = threads.submit(kill_once_it_runs)
            ran = session.run(["sh", "-c", f"echo once >>/runs; {work.AWAIT_GO}; cat /runs"])
            killing.result()
        assert ran.stdout == b"once\n"
        (branch,) = client.branch(session.snapshot(), node="c")
        assert branch.read_file("/runs") == b"once\n"


def test_a_command_goes_on_when_its_owner_restarts(cluster):
    a, b, _ = cluster
    session = work.on(b, through=a)
    command = work.start_waiting(session)
    session.write("in no snapshot")
    with outages.stopped([command.pid]):  # Or a slow restart would let it move the session.
        b.restart(signal.SIGKILL)
    work.release(session, command)
    assert session.read() == "in no snapshot"


@pytest.mark.slow
def test_a_client_leaves_a_frozen_spaced(cluster):
    a, _, c = cluster
    session = Through([a, c]).create("--node", "b")
    command = work.start_waiting(session)
    a.freeze()
    work.release(c.reach(session), command)
    session.space.set_secret("KEY", "a request that is never sent twice", "api.test")


@pytest.mark.slow
def test_a_control_plane_answers_and_hosts_nothing(cluster):
    front = cluster.add("front", {"cluster.control_only": True})
    try:
        front.start()
        cluster.settle()
        assert [process.status["Name"] for process in front.own_processes()] == ["spaced"]
        session = front.space.create()
        session.write("through the front")
        snapshot = session.snapshot()
        assert front.space("diff", snapshot).text() == "A /file"
        front.space("template", "save", "saved", snapshot).text()
        assert front.space.sh("cat /file", "--template", "saved").text() == "through the front"
        assert front.space.branch(snapshot).inspect()["node"] in "abc"
        front.space("create", "--node", "front").refused("front")
    finally:
        cluster.remove(front)
    cluster.await_loss(front)
    cluster.space.admin("forget", "front").text()
