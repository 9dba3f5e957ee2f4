"""Actors, the daemon and guests die, and no session's work is lost."""

import os
import signal
import time

import pytest

from harness import host, images
from harness.cli import finish
from harness.waiting import eventually

NO_POOL = {"warm_pool.max": 0}
LINES = [b"%d" % number for number in range(1, 200_001)]


class Work:
    """A session with a file, a background process and a client in the middle of a command."""

    def __init__(self, space):
        self.session = space.create("--name", "work")
        self.session.sh("echo saved >/file; cat >/lines", stdin=b"\n".join([*LINES, b""])).text()
        self.process = self.session.background("echo logged; exec sleep 601")
        # Nobody reads this output yet, so some of it is in every buffer on the way.
        self.client = self.session.start_ready(
            "echo once >>/runs; echo ready; cat /lines; read -r line; echo $line; exit 6"
        )

    def assert_intact(self):
        result = finish(self.client, b"typed\n")
        assert result.status == 6, result.err
        assert result.out.split() == [*LINES, b"typed"]
        assert self.session.exec("cat", "/file", "/runs").text() == "saved\nonce"
        assert self.session.logs(self.process).text() == "logged"
        assert self.session.count("sleep 601") == 1
        assert self.session.space.sh("echo new").text() == "new"


def start_import(node):
    client = node.space.start("template", "import", "partial", "-", bufsize=0)
    client.stdin.write(images.busybox(images.file("big", bytes(8 << 20)))[: 4 << 20])
    return client


def test_the_tree_has_every_kind_of_actor_under_its_supervisor(node, session):
    eventually(lambda: node.actors("pool-slot"), "a pool slot")
    tree = {actor["id"]: actor for actor in node.actors()}
    parents = {a["kind"]: tree[a["parent"]]["kind"] for a in tree.values() if a["kind"] != "daemon"}
    assert {"scheduler", "node", "session", "sandbox", "pool-slot"} <= parents.keys()
    assert parents["session"] == parents["pool-slot"] == "node"
    assert session.id in node.space.admin("tree").text()


@pytest.mark.parametrize(
    "kind", ["connection", "scheduler", "node", "session", "sandbox", "pool-slot", "import-job"]
)
def test_killing_an_actor_loses_no_work(start_node, kind):
    node = start_node()
    work = Work(node.space)
    if kind == "import-job":
        start_import(node)
    victims = {actor["id"] for actor in eventually(lambda: node.actors(kind), f"a {kind} actor")}
    # The connection that asked for the tree is in it, and has gone by now.
    stopped = [node.space.admin("stop", str(victim)).status for victim in victims]
    assert 0 in stopped
    eventually(lambda: not victims & {actor["id"] for actor in node.actors()}, "the actors to die")
    work.assert_intact()
    assert node.space.template_names() == {"default"}


@pytest.mark.parametrize(
    "how",
    [pytest.param(signal.SIGKILL, marks=pytest.mark.smoke), signal.SIGTERM],
    ids=["kill", "term"],
)
def test_the_next_daemon_adopts_sessions_and_clients_carry_on(start_node, how):
    node = start_node()
    work = Work(node.space)
    node.restart(how)
    assert work.session.inspect()["state"] == "running"
    work.assert_intact()


def test_input_crosses_a_restart_exactly_once(start_node):
    node = start_node()
    client = node.space.create().start_ready("echo ready; cat >/typed; cat /typed")
    half = len(LINES) // 2
    client.stdin.write(b"\n".join([*LINES[:half], b""]))
    node.restart(signal.SIGKILL)
    assert finish(client, b"\n".join(LINES[half:])).out.split() == LINES


def test_a_run_carries_on_across_a_restart_and_then_goes(start_node):
    node = start_node()
    client = node.space.start("run", "--", "sh", "-c", "echo ready; cat", bufsize=0)
    assert client.stdout.readline() == b"ready\n"
    node.restart(signal.SIGKILL)
    assert finish(client, b"typed").text() == "typed"
    eventually(lambda: not node.space.session_ids(), "the run's session to go")


def test_timeouts_and_limits_outlive_the_daemon(start_node):
    node = start_node()
    session = node.space.create("--memory", "32M")
    client = session.start_ready("echo ready; sleep 601", "--timeout", "2s")
    node.restart(signal.SIGKILL)
    assert finish(client).status == 124
    assert b"out of memory" in session.sh("dd if=/dev/zero of=/dev/null bs=64M count=1").err


@pytest.mark.native
def test_a_killed_guest_leaves_a_suspended_session_that_wakes_with_its_files(session):
    client = session.start_ready("echo saved >/file; echo ready; sleep 601")
    os.kill(host.guest_of(session).pid, signal.SIGKILL)
    finish(client).refused("sandbox")
    eventually(lambda: session.inspect()["state"] == "suspended", "the session to be suspended")
    assert session.exec("cat", "/file").text() == "saved"
    assert session.inspect()["state"] == "running"


@pytest.mark.native
def test_files_survive_the_loss_of_every_process(start_node):
    node = start_node(NO_POOL)
    session = node.space.create()
    session.sh("echo saved >/file").text()
    guest = host.guest_of(session)
    node.stop(signal.SIGKILL)
    os.kill(guest.pid, signal.SIGKILL)
    eventually(lambda: not host.loop_devices(node.folder), "the pool to be unmounted")
    node.start()
    assert session.exec("cat", "/file").text() == "saved"


@pytest.mark.native
@pytest.mark.trust(11)
def test_a_stalled_guest_holds_up_only_its_own_session(space, session):
    neighbour = space.create()
    os.kill(host.guest_of(session).pid, signal.SIGSTOP)
    client = session.start("true")
    assert neighbour.answers()
    assert space.session_ids() == {session.id, neighbour.id}
    session.remove()
    finish(client).refused()


@pytest.mark.trust(11)
def test_a_flood_of_output_holds_up_nobody(node, space, session):
    before = host.resident_bytes(node.daemon.pid)
    floods = [session.background("head -c 200000000 /dev/zero") for _ in range(3)]
    for process in floods:
        space.start("logs", "-f", session.id, process)
    assert space.create().answers()
    session.await_count("head -c 200000000 /dev/zero", 0)
    assert host.resident_bytes(node.daemon.pid) - before < 64 << 20


@pytest.mark.native
@pytest.mark.trust(11)
def test_a_command_cannot_pass_for_the_node(node, debian):
    program = """
import socket
(name,) = {line.split()[-1] for line in open("/proc/net/unix") if " @" in line}
guest = socket.socket(socket.AF_UNIX)
guest.connect(chr(0) + name[1:])
print("ready")
print(guest.recv(100))
"""
    client = debian.start_ready(f"python3 -uc '{program}'")
    # The guest now looks for a new node, and this command is the first in line.
    node.restart(signal.SIGKILL)
    assert finish(client).text() == "b''"


def while_importing(node):
    start_import(node)
    eventually(lambda: node.actors("import-job"), "the import to start")


def while_creating(node):
    clients = [node.space.start("create") for _ in range(30)]
    clients[0].wait()


def while_running(node):
    Work(node.space)


def while_removing(node):
    sessions = [node.space.create() for _ in range(30)]
    clients = [node.space.start("rm", session.id) for session in sessions]
    clients[0].wait()


def while_churning(node):
    for milliseconds in [0, 2, 5, 10, 20, 40]:
        for _ in range(10):
            node.space.start("run", "--", "sh", "-c", "echo x >/file; sleep 601 &")
        time.sleep(milliseconds / 1000)
        node.restart(signal.SIGKILL)


@pytest.mark.native
@pytest.mark.trust(23)
@pytest.mark.parametrize("config", [{}, NO_POOL], ids=["pool", "no pool"])
@pytest.mark.parametrize(
    "step", [while_importing, while_creating, while_running, while_removing, while_churning]
)
def test_nothing_remains_after_a_crash_at_any_step(start_node, config, step):
    """Closing the node then checks for processes, cgroups and loop devices."""
    node = start_node(config)
    step(node)
    node.restart(signal.SIGKILL)
    node.remove_sessions()
    node.space("template", "rm", "default").text()
    eventually(lambda: not node.in_pool("volumes"), "the sandboxes' subvolumes to go")
    eventually(lambda: not node.in_pool("templates"), "the templates' subvolumes to go")


def test_a_create_that_was_answered_survives_a_crash(start_node):
    node = start_node()
    created = set()
    for _ in range(5):
        created.add(node.space.create().id)
        node.restart(signal.SIGKILL)
    assert node.space.session_ids() == created
