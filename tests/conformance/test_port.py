"""`space port`: local connections reach a server on the sandbox's loopback."""

import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cli import finish
from harness.waiting import PATIENCE, eventually

# A connection's first line names what the server does with it.
SERVER = r"""
import os, socket, struct, sys, threading

def echo(peer):
    while data := peer.recv(1 << 16):
        peer.sendall(data)
    peer.sendall(b"end")

def speak_first(peer):
    peer.sendall(b"hello")
    peer.shutdown(socket.SHUT_WR)
    print("heard", peer.makefile().read(), flush=True)

def flood(peer):
    for _ in range(64):
        peer.sendall(bytes(1 << 20))
    print("flooded", flush=True)

def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

def serve(peer):
    with peer:
        try:
            globals()[peer.makefile("rb", 0).readline().decode().strip()](peer)
        except ConnectionResetError:
            print("was reset", flush=True)

family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
listener = socket.create_server((sys.argv[1], 8000), family=family, backlog=1024)
print("ready", flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


def start_server(session, address="127.0.0.1"):
    server = session.space.start("exec", session.id, "--", "python3", "-c", SERVER, address)
    assert server.stdout.readline() == b"ready\n"
    return server


class Forward:
    def __init__(self, session, ports="8000:0"):
        self.process = session.space.start("port", session.id, ports)
        host, _, port = self.process.stdout.readline().decode().partition(":")
        assert host == "127.0.0.1", self.process.stderr.read()
        self.port = int(port)

    def connect(self, first_line=None):
        peer = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        if first_line:
            peer.sendall(f"{first_line}\n".encode())
        return peer

    def echoes(self, data=b"ping"):
        with self.connect("echo") as peer, ThreadPoolExecutor(1) as reader:
            answer = reader.submit(read_all, peer)
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            return answer.result() == data + b"end"


def read_all(peer):
    with peer.makefile("rb") as stream:
        return stream.read()


@pytest.fixture
def server(debian):
    return start_server(debian)


@pytest.fixture
def forward(debian, server):
    return Forward(debian)


def test_bytes_are_exact_both_ways_and_each_direction_ends_by_itself(forward, server):
    assert forward.echoes(os.urandom(8 << 20))
    with forward.connect("speak_first") as peer:
        assert read_all(peer) == b"hello"
        peer.sendall(b"late")
    assert server.stdout.readline() == b"heard late\n"


def test_connections_beyond_the_limit_wait_their_turn(forward):
    peers = [forward.connect("echo") for _ in range(260)]
    for number, peer in enumerate(peers):
        peer.sendall(b"%03d" % number)
    assert all(peer.recv(1, socket.MSG_PEEK) for peer in peers[:256])
    peers[256].settimeout(0.2)
    with pytest.raises(TimeoutError):
        peers[256].recv(1)
    peers[256].settimeout(PATIENCE)
    for number, peer in enumerate(peers):
        with peer:
            peer.shutdown(socket.SHUT_WR)
            assert read_all(peer) == b"%03dend" % number


def test_a_stalled_reader_holds_back_only_its_own_connection(forward, debian):
    with forward.connect("flood") as stalled:
        assert stalled.recv(1) == b"\0"
        assert forward.echoes(os.urandom(16 << 20))
        server = debian.space.json("ps", debian.id)[0]
        assert server["output_bytes"] == len(b"ready\n")
        assert len(read_all(stalled)) == (64 << 20) - 1


def test_a_reset_is_passed_on_in_either_direction(forward, server):
    with forward.connect("reset") as peer, pytest.raises(ConnectionResetError):
        peer.recv(1)
    with forward.connect("echo\nx") as peer:
        assert peer.recv(1) == b"x"
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert server.stdout.readline() == b"was reset\n"


def test_a_refused_connection_is_explained_and_the_next_one_works(debian):
    forward = Forward(debian)
    with pytest.raises(ConnectionResetError), forward.connect() as peer:
        peer.recv(1)
    line = forward.process.stderr.readline()
    assert line == b"space: in the sandbox: connect to port 8000: Connection refused\n"
    start_server(debian, "::1")
    assert forward.echoes()


def test_a_killed_forwarder_leaves_no_process_behind(forward, debian):
    relay = "/dev/.space/space-guest connect port 8000"
    with forward.connect("echo"):
        debian.await_count(relay, 1)
        forward.process.kill()
        debian.await_count(relay, 0)


def test_a_paused_session_resets_connections_and_says_why(session):
    forward = Forward(session)
    session.do("pause").text()
    with pytest.raises(ConnectionResetError), forward.connect() as peer:
        peer.recv(1)
    assert b"resume" in forward.process.stderr.readline()


def test_it_outlives_a_restart_of_the_node_and_ends_with_its_session(start_node):
    node = start_node()
    session = node.space.create()
    session.background("nc -ll -p 8000 -e cat")
    eventually(lambda: session.sh("echo | nc 127.0.0.1 8000").status == 0, "nc to listen")
    forward = Forward(session)
    with forward.connect("before") as peer, peer.makefile("rb") as lines:
        assert lines.readline() == b"before\n"
        node.stop(signal.SIGKILL)
        peer.sendall(b"during\n")
        node.start()
        assert lines.readline() == b"during\n"
    session.remove()
    ended = finish(forward.process)
    assert ended.status == 0
    assert b"was removed" in ended.err


def test_the_local_port_is_the_same_unless_given_and_bad_ones_are_refused(space, session):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        session.do("port", str(port)).refused("already in use", f"{port}:0")
    assert Forward(session, str(port)).port == port
    session.do("port", "70000").refused("PORT:LOCAL")
    space("port", "nobody", "8000:0").refused("nobody")
