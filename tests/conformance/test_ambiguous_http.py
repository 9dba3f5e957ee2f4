"""The node and a server never differ on where a request ends, or on whom it is for."""

import pytest

from harness.dialing import Dialed
from harness.peer import head
from harness.waiting import eventually

pytestmark = pytest.mark.trust(16)

START = b"POST /open HTTP/1.1\r\nHost: api.test\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"
BODY = b"\r\n2\r\nhi\r\n0\r\n\r\n"
HIDDEN = b"GET /open?hidden HTTP/1.1\r\nHost: api.test\r\n\r\n"

BAD_HEADS = {
    "length and chunked": START + b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n" + BODY,
    "chunked and length": START + b"Transfer-Encoding: chunked\r\nContent-Length: 4\r\n" + BODY,
    "two lengths": START + b"Content-Length: 0\r\nContent-Length: 2\r\n\r\nhi",
    "a list of lengths": START + b"Content-Length: 2, 0\r\n\r\nhi",
    "a signed length": START + b"Content-Length: +2\r\n\r\nhi",
    "a hexadecimal length": START + b"Content-Length: 0x2\r\n\r\nhi",
    "an empty length": START + b"Content-Length:\r\n\r\n",
    "a length that overflows": START + b"Content-Length: 18446744073709551618\r\n\r\nhi",
    "chunked twice": START + b"Transfer-Encoding: chunked\r\n" * 2 + BODY,
    "chunked not last": START + b"Transfer-Encoding: chunked, identity\r\n" + BODY,
    "an unknown coding": START + b"Transfer-Encoding: xchunked\r\n" + BODY,
    "chunked in 1.0": START.replace(b"1.1", b"1.0") + b"Transfer-Encoding: chunked\r\n" + BODY,
    "two hosts": START + b"Host: api.test\r\n\r\n",
    "no host": b"GET /open HTTP/1.1\r\n\r\n",
    "a folded header": START + b"X-A: b\r\n Content-Length: 2\r\n\r\n",
    "a space before the colon": START + b"Transfer-Encoding : chunked\r\n" + BODY,
    "a bare CR": START + b"X-A: b\rContent-Length: 2\r\n\r\n",
    "a bare LF": START + b"X-A: b\nContent-Length: 2\r\n\r\nhi",
    "a NUL": START + b"X-A: b\0c\r\n\r\n",
    "no colon": START + b"X-A\r\n\r\n",
    "a space in the target": b"GET /open /shut HTTP/1.1\r\nHost: api.test\r\n\r\n",
}
BAD_CHUNKS = {
    "not a number": b"zz\r\nhi\r\n0\r\n\r\n",
    "a prefix": b"0x2\r\nhi\r\n0\r\n\r\n",
    "negative": b"-2\r\nhi\r\n0\r\n\r\n",
    "overflowing": b"10000000000000002\r\nhi\r\n0\r\n\r\n",
    "longer than its size": b"2\r\nhiXX0\r\n\r\n",
    "a bare LF": b"2\nhi\r\n0\r\n\r\n",
    "an LF in an extension": b"2;a\nb\r\nhi\r\n0\r\n\r\n",
    "a folded trailer": b"2\r\nhi\r\n0\r\nX-A: b\r\n c\r\n\r\n",
    "a long one": b"2\r\nhi\r\n0\r\nX-A: b\r\n %s\r\n\r\n" % (b"c" * 5000),
}


@pytest.fixture
def api(net):
    return net.web("api.test")


@pytest.fixture
def session(space):
    return space.create("--allow", "api.test/open")


def test_an_ambiguous_head_is_refused_and_ends_the_connection(api, session):
    for number, (name, request) in enumerate(BAD_HEADS.items()):
        client = Dialed(session, "api.test", tls=number % 2 == 0)
        assert client.ask("/open").text == "hello"
        client.send(request + HIDDEN)
        assert client.read_message().status == 400, name
        assert client.read_to_end() == b"", name
    assert api.received() == head("GET /open HTTP/1.1", {"Host": "api.test"}) * len(BAD_HEADS)


@pytest.mark.parametrize("fault", BAD_CHUNKS)
def test_a_malformed_chunk_never_completes_a_request(api, session, fault):
    client = Dialed(session, "api.test")
    client.send(CHUNKED + BAD_CHUNKS[fault] + HIDDEN)
    assert client.read_message().status == 400
    assert client.read_to_end() == b""
    eventually(lambda: all(peer.is_closed for peer in api.peers), "the server to finish")
    assert not any(request.is_complete for request in api.requests)
    assert b"hidden" not in api.received()


def test_their_plain_twins_pass(api, session):
    client = Dialed(session, "api.test")
    for request in [
        b"\r\n" + START + b"content-length:\t002 \r\n\r\nhi",
        START + b"transfer-encoding: Chunked\r\n" + BODY,
        CHUNKED + b'02;a="b;c"\r\nhi\r\n000\r\nX-A: b\r\n\r\n',
        b"POST https://api.test/open HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\n\r\nhi",
    ]:
        client.send(request)
        assert client.read_message().text == "hello"
    assert [request.body for request in api.requests] == [b"hi"] * 4


def test_the_body_of_a_denied_request_is_not_taken_for_a_request(api, session):
    client = Dialed(session, "api.test")
    assert client.ask("/shut", "POST", body=HIDDEN).is_denial
    client.finish_sending()
    assert client.read_to_end() == b""
    assert api.requests == []


@pytest.mark.parametrize("protocol", ["websocket", "h2c"])
def test_an_upgrade_that_is_declined_opens_no_tunnel(api, session, protocol):
    client = Dialed(session, "api.test")
    client.send_request("/open", headers={"Connection": "Upgrade", "Upgrade": protocol})
    client.send_request("/shut")
    assert client.read_message().text == "hello"
    assert client.read_message().is_denial
    assert b"/shut" not in api.received()


def test_a_rule_with_a_method_allows_no_upgrade(api, space):
    session = space.create("--allow", "GET api.test/*", "--allow", "api.test/socket")

    def offer(path, protocol):
        headers = {"Connection": "Upgrade", "Upgrade": protocol}
        return Dialed(session, "api.test").ask(path, headers=headers)

    assert offer("/other", "websocket").is_denial
    assert offer("/other", "SPDY/3.1").is_denial
    assert offer("/other", "h2c").text == offer("/socket", "websocket").text == "hello"
    assert [request["Upgrade"] for request in api.requests] == [None, "websocket"]


def test_h2c_is_no_way_around_a_rules_path(net, session):
    def upgrade_if_offered(request, peer):
        if request["Upgrade"]:
            peer.send(head("HTTP/1.1 101 Switching", {"Connection": "Upgrade", "Upgrade": "h2c"}))
        else:
            peer.reply(b"plain")

    net.web("api.test", upgrade_if_offered)
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert Dialed(session, "api.test", tls=False).ask("/open", headers=offer).text == "plain"


def test_connect_opens_no_tunnel(api, space):
    client = Dialed(space.create("--allow", "api.test"), "api.test")
    assert client.ask("other.test:443", "CONNECT").status in (400, 403, 405)
    assert api.requests == []


@pytest.mark.parametrize(
    "fields",
    [
        [("Content-Length", 2), ("Content-Length", 3)],
        [("Content-Length", 2), ("Transfer-Encoding", "chunked")],
        [("Content-Length", "-2")],
    ],
)
def test_an_ambiguous_response_is_not_passed_on(net, session, fields):
    net.web("api.test", lambda request, peer: peer.send(head("HTTP/1.1 200 OK", fields) + BODY[2:]))
    assert Dialed(session, "api.test").ask("/open").status == 502
