"""A sandbox that floods or stalls its connections hurts only itself."""

import contextlib
import os
import shlex
from subprocess import DEVNULL

import pytest

from harness import host, programs, servers
from harness.cli import finish
from harness.dialing import Dialed, allowing, echoes, fetch
from harness.peer import head
from harness.waiting import eventually

pytestmark = pytest.mark.trust(11)

MEBIBYTE = 1 << 20
REQUEST = head("GET / HTTP/1.1", {"Host": "api.test"})


def hold(session, count, name, port, data=b""):
    argv = programs.argv("open_many", str(count), name, str(port), str(len(data)))
    client = session.start(shlex.join(argv), bufsize=0)
    os.write(client.stdin.fileno(), data)
    assert client.stdout.readline() == b"ready\n"
    return client


def await_connections(node, count):
    eventually(lambda: node.metric("space_egress_connections") == count, f"{count} connections")


@pytest.fixture
def neighbour(net, rootfs, space):
    """Returns a check that a session on the same node is still served."""
    net.web("calm.test")
    session = space.create("--allow", "calm.test")

    def is_served():
        return fetch(session, "https://calm.test").text == "hello"

    assert is_served()
    return is_served


def test_each_sandbox_has_its_own_limit_of_connections(net, start_node):
    net.raw("db.test", servers.echo, plain=[1], tls=[])
    node = start_node({"egress.connections": 4})
    greedy, other = (node.space.create("--allow", "tcp://db.test:1") for _ in range(2))
    held = [Dialed(greedy, "db.test", 1) for _ in range(4)]
    assert all(map(echoes, held))
    refused = Dialed(greedy, "db.test", 1)
    assert not echoes(refused)
    assert b"egress.connections" in refused.outcome().err
    assert echoes(Dialed(other, "db.test", 1))
    held.pop().close()
    eventually(lambda: echoes(Dialed(greedy, "db.test", 1)), "room for another")
    assert all(map(echoes, held))


@pytest.mark.parametrize(
    ("name", "port", "data"),
    [
        ("api.test", 80, b""),
        ("api.test", 80, REQUEST[:-3]),
        ("api.test", 443, b"\x16\x03\x01\x3f\xff\x01\x00\x3f\xfb"),
        ("api.test", 80, REQUEST),
        ("denied.test", 80, REQUEST),
    ],
    ids=["silent", "half a head", "half a hello", "unanswered", "denied"],
)
def test_a_flood_leaves_a_neighbour_served(net, node, space, neighbour, name, port, data):
    net.bind(net.name("api.test"), 80)  # Nothing accepts.
    session = space.create("--allow", "api.test")
    hold(session, 500, name, port, data)
    assert neighbour()
    assert session.answers()
    session.remove()
    await_connections(node, 0)


def test_lookups_that_get_no_answer_leave_a_neighbour_served(net, space, neighbour):
    net.resolver.ignored = ".slow.test"
    session = space.create("--allow", "*.slow.test")
    session.background(
        "curl -s --parallel --parallel-immediate --parallel-max 200 n[1-200].slow.test"
    )
    eventually(lambda: any("slow" in name for name in net.resolver.asked), "the lookups")
    eventually(lambda: space.node.metric("space_egress_connections") >= 200, "the connections")
    net.web("new.test")
    assert fetch(space.create("--allow", "new.test"), "https://new.test").text == "hello"
    # Had it waited for any of them, that would have timed out, and been asked for again.
    slow = [name for name in net.resolver.asked if "slow" in name]
    assert max(map(slow.count, slow)) <= 2  # A and AAAA.


def sent_until_stalled(peer, most=256 * MEBIBYTE):
    peer.socket.settimeout(0.5)
    sent = 0
    with contextlib.suppress(TimeoutError):
        while sent < most:
            sent += peer.socket.send(bytes(MEBIBYTE))
    assert sent < most
    return sent


@pytest.mark.parametrize("rule", ["api.test", "tcp://api.test:80"])
def test_an_end_that_does_not_read_stalls_the_other(net, node, space, neighbour, rule):
    api = net.raw("api.test")
    client = Dialed(space.create(*allowing(rule)), "api.test", 80)
    client.send_request(method="PUT", headers={"Content-Length": 1 << 40})
    server = api.accept()
    server.read_head()
    server.send(head("HTTP/1.1 200 OK", {"Content-Length": 1 << 40}))
    before = host.resident_bytes(node.daemon.pid)
    assert sent_until_stalled(server) > 0
    assert sent_until_stalled(client) > 0
    assert host.resident_bytes(node.daemon.pid) < before + 32 * MEBIBYTE
    assert neighbour()


def test_rules_and_secrets_may_change_amid_traffic(net, node, space, neighbour):
    net.nginx({"api.test": 'return 200 "$http_x_key";'})
    space.set_secret("KEY", "value-number-0", "api.test")
    session = space.create("--secret", "KEY")
    curl = 'curl -s -Z -H "X-Key: $KEY" https://api.test/[1-4] http://api.test/[1-8]'
    busy = session.start_ready(f"echo ready; until test -e /stop; do {curl}; done >/out")

    def await_more(verdict):
        before = node.metric("space_egress_total", verdict=verdict)
        eventually(lambda: node.metric("space_egress_total", verdict=verdict) > before, verdict)

    for number in range(10):
        await_more("allowed")
        space.set_secret("KEY", f"value-number-{number}", "api.test")
        session.do("revoke", "--secret", "KEY").text()
        await_more("denied")
        session.do("allow", "--secret", "KEY").text()
    session.write("", "/stop")
    finish(busy)
    out = session.read("/out")
    assert "*" * len("value-number-0") in out
    assert "value-number" not in out
    assert neighbour()
    await_connections(node, 0)


def test_a_burst_of_connections_amid_heavy_output_does_no_harm(net, rootfs, space):
    net.bind(net.name("api.test"), 80)
    session = space.create("--allow", "api.test")
    loud = [session.start("exec cat /dev/zero", stdout=DEVNULL) for _ in range(16)]
    session.await_count("cat /dev/zero", len(loud))
    for _ in range(3):
        assert finish(hold(session, 1000, "api.test", 80)).status == 0
    assert [client.poll() for client in loud] == [None] * len(loud)


def test_unfinished_heads_hold_bounded_memory(node, space, neighbour):
    count, cores = 1200, len(os.sched_getaffinity(node.daemon.pid))
    before = host.resident_bytes(node.daemon.pid)
    session = space.create()
    hold(session, count, "denied.test", 80, REQUEST[:-2] + b"X: " + b"x" * 120_000)
    assert fetch(session, "http://denied.test").is_denial
    assert neighbour()
    bound = cores * 24 * MEBIBYTE + count * 32_000
    assert host.resident_bytes(node.daemon.pid) < before + bound


def test_a_head_has_a_limit(net, space):
    api = net.web("api.test")
    session = space.create("--allow", "api.test")
    assert fetch(session, "https://api.test", headers={"X": "x" * 127 * 1024}).text == "hello"
    for size in (128 * 1024, 8 * MEBIBYTE):
        refusal = fetch(session, "https://api.test", headers={"X": "x" * size})
        assert (refusal.status, len(api.requests)) == (400, 1)
        assert "128" in refusal.text


def test_junk_for_the_resolver_does_not_stop_it(net, rootfs, space):
    net.web("api.test")
    program = """
import random, socket
random.seed(1)
with socket.socket(type=socket.SOCK_DGRAM) as out:
    for size in range(3000):
        out.sendto(b"id\\1\\0\\0\\1" + bytes(6) + random.randbytes(size % 600), ("127.0.0.53", 53))
"""
    session = space.create("--allow", "api.test")
    session.exec("python3", "-c", program).text()
    assert fetch(session, "http://api.test").text == "hello"
