"""Whatever works directly works through the node.

Each test plays the client and the server in turn. A step that the node held back would never come.
"""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from subprocess import PIPE, STDOUT

import pytest

from harness.dialing import Dialed, trusting
from harness.peer import Peer, chunk, head

CHUNKED = {"Transfer-Encoding": "chunked"}
LAST_CHUNK = b"0\r\n\r\n"


@dataclass
class Route:
    client: Peer
    site: object

    def begin(self, target="/", method="GET", headers=None, body=None):
        """Returns the server's end, and the head that it got."""
        self.client.send_request(target, method, headers, body)
        server = self.site.accept()
        return server, server.read_head()

    def assert_reusable(self, server):
        self.client.send_request("/again")
        assert server.read_message().target == "/again"
        server.reply(b"again")
        assert self.client.read_message().body == b"again"


@pytest.fixture(params=["direct http", "direct https", "http", "https", "https with a secret"])
def route(request, net):
    site, tls = net.raw("site.test"), "https" in request.param
    if "direct" in request.param:
        connected = socket.create_connection((site.address, 443 if tls else 80))
        if tls:
            connected = trusting(net.authority.file.read_text()).wrap_socket(
                connected, server_hostname=site.host, suppress_ragged_eofs=False
            )
        return Route(net.keep(Peer(connected, site.host)), site)
    request.getfixturevalue("rootfs")
    space, options = request.getfixturevalue("space"), ["--allow", site.host]
    if "secret" in request.param:
        space.set_secret("KEY", "Zq7-a-value-that-is-not-sent", site.host)
        options = ["--secret", "KEY"]
    return Route(net.keep(Dialed(space.create(*options), site.host, tls=tls)), site)


def ok(headers=()):
    return head("HTTP/1.1 200 OK", headers)


def by_name(headers):
    """Only the order of those with one name has a meaning."""
    return sorted(headers, key=lambda header: header[0].lower())


def test_heads_arrive_as_they_were_sent(route):
    fields = [
        ("hOsT", "site.test"),
        ("X-Twice", "1"),
        ("x-empty", ""),
        ("X-Twice", "2"),
        ("X-Latin", "caf\xe9\tcr\xe8me"),
        ("under_score", "a  b"),
        ("Cookie", "; ".join(f"c{n}={'v' * 4000}" for n in range(8))),
        *((f"X-{n}", "many") for n in range(200)),
    ]
    line = "PROPFIND //a/%2F/%7e;x=1?q=[a|b]&r={%20} HTTP/1.1"
    route.client.send(head(line, fields))
    server = route.site.accept()
    request = server.read_message()
    assert (request.line, request.headers) == (line, fields)
    fields[:1] = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("content-length", "0")]
    server.send(head("HTTP/1.1 299 Odd  reason", fields))
    response = route.client.read_message()
    assert response.line == "HTTP/1.1 299 Odd  reason"
    assert by_name(response.headers) == by_name(fields)
    route.assert_reusable(server)


def test_pipelined_requests_are_answered_in_order(route):
    requests = [
        head(f"POST /{n} HTTP/1.1", {"Host": "site.test", "Content-Length": n}) + b"x" * n
        for n in range(20)
    ]
    route.client.send(b"".join(requests))
    server = route.site.accept()
    for _ in requests:
        request = server.read_message()
        server.reply(request.target.encode() + request.body)
    bodies = [route.client.read_message().body for _ in requests]
    assert bodies == [b"/%d%s" % (n, b"x" * n) for n in range(20)]
    assert route.site.connections == 1


def test_responses_without_a_body_keep_their_headers(route):
    server, _ = route.begin(method="OPTIONS", target="*")
    server.send(b"HTTP/1.1 204 \r\n\r\n")
    assert route.client.read_head().status == 204
    for method, status, fields in [
        ("HEAD", 200, [("Content-Length", "1234")]),
        ("HEAD", 200, [("Transfer-Encoding", "chunked")]),
        ("GET", 304, [("Content-Length", "1234"), ("ETag", '"a"')]),
    ]:
        route.client.send_request("/", method)
        server.read_head()
        server.send(head(f"HTTP/1.1 {status} None", fields))
        response = route.client.read_head()
        assert (response.status, by_name(response.headers)) == (status, fields)
    route.assert_reusable(server)


def test_interim_responses_come_before_the_body_is_sent(route):
    server, request = route.begin("/", "PUT", {"Expect": "100-continue", "Content-Length": 4})
    assert request["Expect"] == "100-continue"
    server.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert route.client.read_head().status == 100
    route.client.send(b"data")
    assert server.read_body(request).body == b"data"
    server.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
    assert route.client.read_head()["Link"] == "</a.css>"
    server.reply(b"done")
    assert route.client.read_message().body == b"done"
    route.assert_reusable(server)


def test_a_server_can_refuse_a_body_that_was_not_sent(route):
    server, _ = route.begin("/", "PUT", {"Expect": "100-continue", "Content-Length": 4})
    server.reply(b"no", 417, {"Connection": "close"})
    server.finish_sending()
    assert route.client.read_message().status == 417
    assert route.client.read_to_end() == b""


def test_chunks_flow_both_ways_at_once_and_keep_their_trailers(route):
    server, request = route.begin("/", "POST", {**CHUNKED, "Trailer": "X-Sum", "TE": "trailers"})
    server.send(ok({**CHUNKED, "Content-Type": "text/event-stream"}))
    response = route.client.read_head()
    for number in range(20):
        event = b"data: %d\n\n" % number
        route.client.send(b"%X;name=value\r\n%s\r\n" % (len(event), event))
        assert server.read_chunks(len(event)) == event
        server.send(chunk(event))
        assert route.client.read_chunks(len(event)) == event
    route.client.send(b"0\r\nX-Sum: up\r\n\r\n")
    assert server.read_body(request).trailers == [("X-Sum", "up")]
    server.send(b"0\r\nX-Sum: down\r\n\r\n")
    assert route.client.read_body(response).trailers == [("X-Sum", "down")]
    route.assert_reusable(server)


def test_a_body_of_known_length_streams_too(route):
    server, _ = route.begin("/", "POST", {"Content-Length": 3})
    server.send(ok({"Content-Length": 3}))
    route.client.read_head()
    for _ in range(3):
        route.client.send(b"!")
        server.send(server.read(1))
        assert route.client.read(1) == b"!"
    route.assert_reusable(server)


def test_a_message_may_come_a_byte_at_a_time(route):
    for byte in (
        head("POST / HTTP/1.1", {"Host": "site.test", **CHUNKED}) + chunk(b"up") + LAST_CHUNK
    ):
        route.client.send(bytes([byte]))
    server = route.site.accept()
    assert server.read_message().body == b"up"
    for byte in ok(CHUNKED) + chunk(b"down") + LAST_CHUNK:
        server.send(bytes([byte]))
    assert route.client.read_message().body == b"down"


def test_an_early_response_arrives_while_the_upload_is_open(route):
    server, _ = route.begin("/", "PUT", {"Content-Length": 1 << 30}, b"the start")
    assert server.read(9) == b"the start"
    server.reply(b"too large", 413, {"Connection": "close"})
    server.finish_sending()
    assert route.client.read_message().body == b"too large"


def test_a_client_that_half_closes_gets_its_response(route):
    route.client.send_request()
    route.client.finish_sending()
    server = route.site.accept()
    server.read_message()
    server.reply(b"all of it")
    assert route.client.read_message().body == b"all of it"
    assert server.read_to_end() == b""


def test_http_1_0_and_a_body_that_ends_with_the_connection(route):
    route.client.send(b"GET /old HTTP/1.0\r\n\r\n")
    server = route.site.accept()
    assert server.read_message().line == "GET /old HTTP/1.0"
    server.send(b"HTTP/1.0 200 OK\r\n\r\nfirst\n")
    assert route.client.read_head().line == "HTTP/1.0 200 OK"
    assert route.client.read(6) == b"first\n"
    server.send(b"last")
    server.finish_sending()
    assert route.client.read_to_end() == b"last"
    assert not looks_cut(route.client)


def test_http_1_0_can_keep_its_connection(route):
    route.client.send(head("GET / HTTP/1.0", {"Host": "site.test", "Connection": "keep-alive"}))
    server = route.site.accept()
    assert server.read_message()["Connection"] == "keep-alive"
    server.send(head("HTTP/1.0 200 OK", {"Connection": "keep-alive", "Content-Length": 0}))
    assert route.client.read_message().status == 200
    route.assert_reusable(server)


def looks_cut(client):
    client.read_to_end()
    is_relayed = isinstance(client, Dialed) and not isinstance(client.socket, ssl.SSLSocket)
    return client.was_reset() if is_relayed else client.was_cut


@pytest.mark.parametrize(
    "start",
    [ok({"Content-Length": 100}) + b"part\n", ok(CHUNKED) + chunk(b"part\n")],
    ids=["length", "chunked"],
)
def test_a_response_that_is_cut_off_stays_incomplete(route, start):
    server, _ = route.begin()
    server.send(start)
    server.finish_sending()
    with pytest.raises(EOFError):
        route.client.read_message()
    assert b"part\n" in route.client.received


def test_a_reset_does_not_become_the_end_of_a_body(route):
    server, _ = route.begin()
    server.send(ok() + b"part\n")
    route.client.read_through(b"part\n")
    server.reset()
    assert looks_cut(route.client)


def test_an_upload_that_is_cut_off_stays_incomplete(route):
    server, request = route.begin("/", "POST", CHUNKED)
    route.client.send(chunk(b"part"))
    assert server.read_chunks(4) == b"part"
    route.client.close()
    with pytest.raises(EOFError):
        server.read_body(request)


def test_a_client_that_leaves_is_noticed_by_a_silent_server(route):
    server, _ = route.begin()
    server.send(ok(CHUNKED))
    route.client.read_head()
    route.client.close()
    assert server.read_to_end() == b""


def test_large_bodies_are_exact(route):
    data = os.urandom(12 << 20)
    server, request = route.begin("/", "PUT", {"Content-Length": len(data)})
    with ThreadPoolExecutor() as threads:
        threads.submit(route.client.send, data)
        is_same = server.read_body(request).body == data
        assert is_same
        parts = (data[at : at + 70_001] for at in range(0, len(data), 70_001))
        threads.submit(server.send, ok(CHUNKED) + b"".join(map(chunk, parts)) + LAST_CHUNK)
        is_same = route.client.read_message().body == data
        assert is_same
    route.assert_reusable(server)


@pytest.mark.parametrize("farewell", [b"", b"HTTP/1.1 408 Idle\r\n\r\n"], ids=["silent", "408"])
def test_a_server_that_closes_an_idle_connection_loses_no_request(route, farewell):
    server, _ = route.begin()
    server.reply(b"one")
    assert route.client.read_message().body == b"one"
    server.send(farewell)
    server.finish_sending()
    if not isinstance(route.client, Dialed):
        assert route.client.read_to_end() == farewell
        return
    # The node keeps the client's connection, and so must make a new one itself.
    server, request = route.begin("/", "POST", body=b"two")
    server.reply(server.read_body(request).body)
    assert route.client.read_message().body == b"two"


def test_a_server_that_closes_on_a_reused_connection_lets_the_client_retry(route):
    server, _ = route.begin()
    server.reply()
    route.client.read_message()
    route.client.send_request("/unlucky", "POST", body=b"once")
    server.read_message()
    server.close()
    assert route.client.read_to_end() == b""
    assert route.site.connections == 1


def test_websocket_frames_pass_both_ways(route):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    key = {"Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==", "Sec-WebSocket-Version": 13}
    server, request = route.begin("/chat", "GET", {**upgrade, **key})
    assert (request["Upgrade"], request["Connection"]) == ("websocket", "Upgrade")
    server.send(head("HTTP/1.1 101 Switching Protocols", upgrade) + b"\x81\x03hi\n")
    assert (route.client.read_head().status, route.client.read(5)) == (101, b"\x81\x03hi\n")
    masked = b"\x81\x82abcd\x09\x0b"
    large = b"\x82\x7f" + (70_000).to_bytes(8, "big") + bytes(70_000)
    for frame in [b"\x89\x00", b"\x01\x02a\n", b"\x80\x01\n", large, b"\x88\x02\x03\xe8"]:
        route.client.send(masked)
        assert server.read(len(masked)) == masked
        server.send(frame)
        assert route.client.read(len(frame)) == frame
    server.finish_sending()
    assert route.client.read_to_end() == b""


def test_an_offer_of_h2c_may_be_declined(route):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAMAAABk",
    }
    server, _ = route.begin("/", "POST", offer, b"body")
    assert server.read(4) == b"body"
    server.reply(b"plain")
    assert route.client.read_message().body == b"plain"
    route.assert_reusable(server)


def test_what_a_server_sends_unasked_is_not_another_requests_response(net, space):
    def answer_twice(request, peer):
        peer.send(b"".join(ok({"Content-Length": 4}) + body for body in [b"mine", b"junk"]))

    net.web("site.test", answer_twice)
    session = space.create("--allow", "site.test")
    for _ in range(5):
        client = Dialed(session, "site.test")
        assert client.ask(headers={"Connection": "close"}).body == b"mine"
        client.outcome()


def test_a_server_may_renegotiate_tls_1_2_before_it_answers(net, space):
    address = net.name("site.test")
    options = ["-tls1_2", "-state", "-accept", f"{address}:443", "-cert"]
    argv = ["openssl", "s_server", *options, net.authority.issue("site.test")]
    server = net.daemon(argv, address, 443, stdin=PIPE, stdout=PIPE, stderr=STDOUT, bufsize=0)

    def await_line(text):
        assert any(text in line for line in server.stdout)

    client = Dialed(space.create("--allow", "site.test"), "site.test")
    client.send_request()
    await_line(b"Host: site.test")
    server.stdin.write(b"r\n")
    await_line(b"write finished")
    server.stdin.write(ok({"Content-Length": 4}) + b"done")
    assert client.read_message().body == b"done"
