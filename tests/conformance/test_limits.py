"""Bounded hogs meet their limits while a neighbour keeps answering."""

import os
import signal
import time

import pytest

from harness.cli import finish
from harness.remote import Remote
from harness.waiting import eventually

pytestmark = [pytest.mark.limits, pytest.mark.trust(9)]

KILLED = 128 + signal.SIGKILL


def use_memory(size):
    return f"exec dd if=/dev/zero of=/dev/null bs={size} count=1 2>/dev/null"


def hold_memory(size):
    """dd keeps its buffer while it waits to write the rest."""
    return f"dd if=/dev/zero bs={size} count=1 | (head -c 1 >/dev/null; echo ready; sleep 601)"


@pytest.fixture(scope="module")
def shared_node(running_node):
    config = {"limits.memory": "128M", "limits.processes": 64, "limits.sessions": 4}
    with running_node(config) as node:
        yield node


@pytest.fixture
def neighbour(space):
    session = space.create()
    yield session
    assert session.answers()


def test_an_explicit_memory_limit_kills_the_offender_and_says_so(node, space, neighbour):
    kills = node.metric("space_kills_total", reason="out_of_memory")
    session = space.create("--memory", "64M")
    session.background("exec sleep 601")
    assert session.sh(use_memory("32M")).status == 0
    result = session.sh(use_memory("100M"))
    assert result.status == KILLED
    for word in [b"out of memory", b"64", b"peak"]:
        assert word in result.err
    assert session.count("sleep 601") == 1
    eventually(lambda: node.metric("space_kills_total", reason="out_of_memory") > kills, "a count")


def test_a_later_kill_is_not_blamed_on_memory(space):
    session = space.create("--memory", "32M")
    assert session.sh(use_memory("64M")).status == KILLED
    assert b"memory" not in session.sh("kill -9 $$").err


def test_shared_memory_counts_and_the_guest_outlives_it(space, neighbour):
    session = space.create("--memory", "32M")
    assert session.sh("exec dd if=/dev/zero of=/dev/shm/file bs=1M count=60").status != 0
    assert space("ps", session.id).status == 0
    assert session.inspect()["state"] == "running"


def test_auto_memory_outgrows_its_guess_up_to_the_ceiling(space, neighbour):
    for _ in range(3):
        space.sh(use_memory("1M")).text()
    assert space.sh(use_memory("100M")).status == 0
    result = space.sh(use_memory("200M"))
    assert (result.status, b"out of memory" in result.err) == (KILLED, True)


def test_a_limit_that_the_node_cannot_give_fails_creation(space):
    space("create", "--memory", "1000T").refused("memory")
    assert space.session_ids() == set()


@pytest.mark.not_on("qemu", "firecracker", reason="three machines alone would fill this node")
def test_a_node_short_of_memory_freezes_and_refuses_but_kills_nothing(start_node):
    space = start_node({"node.memory": "400M", "limits.memory": "350M"}).space
    holder, grower, neighbour = space.create(), space.create(), space.create()
    holder.start_ready(hold_memory("150M"))
    client = grower.start(f"{hold_memory('300M')} & read -r line; echo $line", bufsize=0)
    assert b"memory" in client.stderr.readline()
    space("create").refused("memory")
    assert neighbour.answers()
    holder.remove()
    assert client.stdout.readline() == b"ready\n"
    assert finish(client, b"survived\n").text() == "survived"
    eventually(lambda: space("create").status == 0, "the node to admit again")


def test_a_cpu_limit_slows_a_hog(space, neighbour):
    session = space.create("--cpus", "0.25")
    start = time.monotonic()
    # It dies after one second of CPU time, which a busy machine can only make longer.
    hog = session.start_ready("ulimit -t 1; echo ready; while :; do :; done")
    assert neighbour.answers()
    assert finish(hog).status in (KILLED, 128 + signal.SIGXCPU)
    assert time.monotonic() - start > 3


@pytest.mark.native
def test_a_tenant_gets_no_more_cpu_for_having_more_sandboxes(start_node):
    node = start_node({"remote.listen": "127.0.0.1:0"})
    lone = Remote(node).create()
    sessions = [lone, *(node.space.create() for _ in range(7))]
    mask = 1 << min(os.sched_getaffinity(0))
    for session in sessions:
        session.background(f"exec taskset {mask:x} timeout 120 sh -c 'while :; do :; done'")

    def used():
        return [session.inspect()["usage"]["cpu_us"] for session in sessions]

    def share_of_lone():
        start, before = time.monotonic(), used()
        time.sleep(max(0.5, 5 * (time.monotonic() - start)))
        gains = [now - then for now, then in zip(used(), before, strict=True)]
        return gains[0] / sum(gains)

    eventually(lambda: 0.4 < share_of_lone() < 0.6, "half of the core, not an eighth")
    for session in sessions:
        session.remove()


def test_the_process_limit_stops_a_hog_that_can_still_be_killed(space, session, neighbour):
    spawn = "i=0; while [ $i -lt {} ]; do sleep 601 & i=$((i + 1)); echo $i; done"
    process = session.background(f"(trap 'echo stopped' EXIT; {spawn.format(200)}); read -r line")
    eventually(lambda: b"stopped" in session.logs(process).out, "the hog to stop")
    assert 40 < int(session.logs(process).out.split()[-2]) < 64
    assert neighbour.sh(spawn.format(40)).status == 0
    space("kill", session.id, process).text()
    assert session.count("sleep 601") == 0


@pytest.mark.parametrize("folder", ["/root", "/tmp"])
@pytest.mark.not_on("docker", reason="the tests' engine cannot limit disks")
def test_the_disk_limit_stops_a_hog_that_can_then_clean_up(space, neighbour, folder):
    def write(session, mebibytes):
        return session.sh(f"dd if=/dev/urandom of={folder}/file bs=1M count={mebibytes}")

    session = space.create("--disk", "16M")
    assert write(session, 4).status == 0
    result = write(session, 24)
    assert result.status == 1
    assert b"quota" in result.err or b"No space" in result.err
    assert write(neighbour, 24).status == 0
    session.exec("rm", f"{folder}/file").text()
    eventually(lambda: write(session, 4).status == 0, "the space to come back")


@pytest.mark.native
def test_a_session_that_was_suspended_at_its_disk_limit_can_still_clean_up(space):
    session = space.create("--disk", "16M")
    hog = "dd if=/dev/zero of=/file$n bs=4k; sync"
    assert b"quota" in session.sh(f"for n in 1 2 3; do {hog}; done").err
    session.do("suspend").text()
    assert b"quota" in session.sh("dd if=/dev/zero of=/more bs=1M count=24").err
    session.exec("rm", "/file1").text()


def test_the_number_of_sessions_is_limited(space):
    sessions = [space.create() for _ in range(4)]
    space("create").refused("4")
    sessions[0].remove()
    assert space.create().answers()
