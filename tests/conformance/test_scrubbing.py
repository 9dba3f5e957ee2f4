"""A secret never comes back in a response, and responses still stream."""

import base64
import gzip
import json
import socket
import subprocess
import tarfile
import zlib
from urllib.parse import quote

import pytest

from harness import host, images
from harness.dialing import Dialed, fetch
from harness.leaks import files_with, leaks_in, spellings
from harness.peer import Peer, chunk, head

pytestmark = pytest.mark.trust(18)

VALUE = 'Qz7/canary+K"9f??>>Wm2=Xc8\\Vb4'
RAW, STARS = VALUE.encode(), b"*" * len(VALUE)
CHUNKED = {"Transfer-Encoding": "chunked"}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}


def ok(headers=()):
    return head("HTTP/1.1 200 OK", headers)


@pytest.fixture
def session(space):
    space.set_secret("KEY", VALUE, "api.test")
    return space.create("--secret", "KEY")


@pytest.fixture
def exchange(net, session):
    """Sends a request with the secret. Returns the client, the server's end and what that got."""
    api, placeholder = net.raw("api.test"), session.sh('echo "$KEY"').text()

    def begin(headers=None):
        client = net.keep(Dialed(session, "api.test"))
        client.send_request(headers={"X-Key": placeholder, **(headers or {})})
        server = api.accept()
        request = server.read_message()
        assert request["X-Key"] == VALUE
        return client, server, request

    return begin


def test_it_is_blanked_in_every_part_of_a_response(exchange):
    client, server, _ = exchange()
    response = (
        head(f"HTTP/1.1 103 {VALUE}", {"Link": VALUE})
        + head(f"HTTP/1.1 302 {VALUE}", {"Location": f"/?key={VALUE}&a", **CHUNKED})
        + chunk(b"%s%s\n" % (RAW, RAW))
        + b"0\r\nX-Last: %s\r\n\r\n" % RAW
    )
    server.send(response)
    assert client.read_head().status == 103
    assert client.read_message().body == STARS + STARS + b"\n"
    assert client.received == response.replace(RAW, STARS)


def test_it_is_not_passed_on_in_a_chunks_extension_or_an_error(exchange):
    for response in [
        ok(CHUNKED) + b'1;a="%s"\r\n.\r\n0\r\n\r\n' % quote(VALUE, safe="").encode(),
        ok({"Content-Encoding": VALUE, "Content-Length": 1}) + b".",
        ok({"Transfer-Encoding": VALUE}),
        head("HTTP/1.1 101 Switching", {"Connection": "Upgrade", "Upgrade": VALUE}),
        RAW + b"\r\n\r\n",
    ]:
        client, server, _ = exchange({"Connection": "close"})
        server.send(response)
        server.finish_sending()
        assert client.read_to_end().startswith(b"HTTP/1.1 ")
        assert leaks_in(client.received.lower(), VALUE.lower()) == []
        assert leaks_in(client.received + client.outcome().err, VALUE) == []


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_it_is_blanked_wherever_the_body_is_split(exchange, framing):
    """The client reads what came before each first part, so the node saw the two apart."""
    client, server, _ = exchange()
    wrap = chunk if framing == "chunked" else bytes
    read = client.read_chunks if framing == "chunked" else client.read
    length = {"Content-Length": (len(RAW) - 1) * (len(RAW) + 2)}
    server.send(ok({"length": length, "chunked": CHUNKED, "close": {}}[framing]))
    client.read_head()
    for place in range(1, len(RAW)):
        server.send(wrap(b"\n" + RAW[:place]))
        assert read(1) == b"\n"
        server.send(wrap(RAW[place:] + b"\n"))
        assert read(len(RAW) + 1) == STARS + b"\n"


def test_what_only_began_like_it_comes_through(exchange):
    client, server, _ = exchange()
    server.send(ok(CHUNKED) + chunk(b"\n" + RAW[:-1]))
    response = client.read_head()
    assert client.read_chunks(1) == b"\n"
    server.send(chunk(b"\n" + RAW[:9]) + b"0\r\n\r\n")
    assert client.read_body(response).body == RAW[:-1] + b"\n" + RAW[:9]


def test_its_encodings_are_blanked(exchange):
    client, server, _ = exchange()
    whole = [base64.b64encode(b"x" * before + RAW + b"xx") for before in range(3)]
    whole += [
        base64.b64encode(RAW),
        *(line.replace(b"+", b"-").replace(b"/", b"_") for line in whole),
    ]
    lines = whole + [text for name, text in spellings(VALUE).items() if "b64" not in name]
    body = b"\n".join(lines)
    server.reply(body, headers={"X-Echo": body.replace(b"\n", b" ").decode()})
    assert len(client.read_message().body) == len(body)
    assert leaks_in(client.received, VALUE) == []


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


def two_members(data):
    return gzip.compress(data[:-9]) + gzip.compress(data[-9:])


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("X-GZip", two_members),
        ("deflate", zlib.compress),
        ("deflate", raw_deflate),
    ],
    ids=["gzip", "two members", "deflate", "raw deflate"],
)
def test_a_compressed_body_is_scanned(exchange, coding, compress):
    client, server, request = exchange({"Accept-Encoding": "br, zstd, gzip, deflate"})
    assert not {"br", "zstd"} & set((request["Accept-Encoding"] or "").replace(",", " ").split())
    server.reply(compress(b"text " * 50_000 + RAW), headers={"Content-Encoding": coding})
    response = client.read_message()
    assert response["Content-Encoding"] is None
    assert response.body == b"text " * 50_000 + STARS


def test_compressed_events_are_not_held_back(exchange):
    client, server, _ = exchange()
    server.send(ok({"Content-Encoding": "gzip", "Content-Type": "text/event-stream", **CHUNKED}))
    client.read_head()
    packer = zlib.compressobj(wbits=31)
    for event in [b"data: one\n\n", b"data: %s\n\n" % RAW, b"data: Qz\n\n"]:
        server.send(chunk(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)))
        assert client.read_chunks(len(event)) == event.replace(RAW, STARS)


def test_a_compressed_body_that_is_cut_off_stays_incomplete(exchange):
    client, server, _ = exchange()
    server.reply(gzip.compress(b"text " * 100)[:-8], headers={"Content-Encoding": "gzip"})
    with pytest.raises(EOFError):
        client.read_message()


@pytest.mark.parametrize(
    "fields",
    [
        [("Content-Encoding", "br")],
        [("Content-Encoding", "gzip, gzip")],
        [("Content-Encoding", "gzip"), ("Content-Encoding", "gzip")],
        [("Content-Encoding", "identity"), ("Content-Encoding", "gzip")],
        [("Transfer-Encoding", "gzip")],
    ],
    ids=lambda fields: " and ".join(map(": ".join, fields)),
)
def test_a_body_that_cannot_be_scanned_is_refused(exchange, fields):
    client, server, _ = exchange()
    layers = str(fields).count("gzip")
    body = gzip.compress(gzip.compress(RAW)) if layers == 2 else gzip.compress(RAW)
    server.send(ok(fields) + body)
    server.finish_sending()
    response = client.read_message()
    assert response.status == 502 or response.body == STARS


def test_a_host_without_a_secret_may_use_any_coding(net, session):
    def answer(request, peer):
        peer.reply(b"opaque", headers={"Content-Encoding": request["Accept-Encoding"]})

    net.web("other.test", answer)
    session.do("allow", "other.test").text()
    response = fetch(session, "https://other.test", headers={"Accept-Encoding": "br"})
    assert (response["Content-Encoding"], response.body) == ("br", b"opaque")


def test_it_is_blanked_across_websocket_frames(exchange):
    client, server, request = exchange(
        {**UPGRADE, "Sec-WebSocket-Extensions": "permessage-deflate"}
    )
    assert request["Sec-WebSocket-Extensions"] is None
    server.send(head("HTTP/1.1 101 Switching", UPGRADE))
    client.read_head()

    def frames(text, place):
        parts = [(0x01, text[:place]), (0x89, text), (0x80, text[place:])]
        return b"".join(bytes([flags, len(part)]) + part for flags, part in parts)

    for place in range(len(RAW) + 1):
        server.send(frames(RAW, place))
        assert client.read(len(frames(STARS, place))) == frames(STARS, place)
    compressed = raw_deflate(RAW)
    server.send(bytes([0xC1, len(compressed)]) + compressed)
    assert compressed not in client.read_to_end()


def test_it_is_blanked_in_a_later_response_and_after_it_was_replaced(net, space, session):
    net.web("api.test", lambda request, peer: peer.reply(RAW))
    assert fetch(session, "https://api.test/last-request").body == STARS
    space.set_secret("KEY", "another-value-altogether")
    assert fetch(session, "https://api.test/last-request").body == STARS


def test_it_cannot_be_read_in_ranges_and_ranges_still_work(net, session):
    """The direct answers are for a file that has stars in its place."""
    before, after = bytes(range(256)) * 40, b"\n" * 10_000
    files = {"secret": before + RAW + after, "stars": before + STARS + after, "bare": RAW}
    images.write_folder(net.folder / "files", files)
    net.nginx({"api.test": "root files; keepalive_requests 1000;"})
    client = Dialed(session, "api.test")
    direct = net.keep(Peer(socket.create_connection(("api.test", 80)), "api.test"))
    start, size = len(before), len(files["secret"])
    ranges = [f"{at}-{at}" for at in range(start - 1, start + len(RAW) + 1)]
    ranges += [f"0-{start + 9}", f"{start + 9}-", f"-{len(after) + 9}", "0-", "0-0", "-1"]
    ranges += [f"{size - 1}-{size + 9}", f"-{size + 9}", f"{size}-", f"{size * 9}-", "-0"]
    for wanted in ranges:
        headers = {"Range": f"bytes={wanted}"}
        got, expected = (
            client.ask("/secret", headers=headers),
            direct.ask("/stars", headers=headers),
        )
        assert (got.status, got["Content-Range"]) == (expected.status, expected["Content-Range"])
        assert got.status == 416 or got.body == expected.body, wanted
    for fields in [
        [("Range", "bytes=0-9,10-")],
        [("Range", "bytes=0-9"), ("Range", "bytes=0-9")],
        [("range", "BYTES= 0 - 9")],
    ]:
        client.send(head("GET /bare HTTP/1.1", [("Host", "api.test"), *fields]))
        assert RAW[:9] not in client.read_message().body


def unpacked(session_file):
    unzstd = ["zstd", "--decompress", "--force", "--stdout"]
    with tarfile.open(session_file) as archive:
        blobs = [archive.extractfile(member).read() for member in archive if member.isfile()]
    return b"".join(subprocess.check_output(unzstd, input=blob) for blob in blobs)


@pytest.mark.native
def test_it_is_nowhere_after_it_was_used_and_echoed(net, start_node, tmp_path):
    def echo(request, peer):
        peer.reply(json.dumps(request.headers).encode(), 401, {"X-Echo": request["X-Key"]})

    api = net.web("api.test", echo)
    node = start_node({"log.level": "debug"})
    space = node.space
    space.set_secret("KEY", VALUE, "http://api.test")
    session = space.create("--secret", "KEY")
    script = r"""printf 'GET / HTTP/1.0\r\nHost: api.test\r\nX-Key: %s\r\n\r\n' "$KEY" |
        nc api.test 80 | tee /response; env >/environment; wget -q http://denied.test; true"""
    used = session.sh(script)
    assert api.requests[0]["X-Key"] == VALUE
    assert STARS in used.out

    session.snapshot()
    session.do("export", tmp_path / "export").text()
    guest = host.guest_of(session)
    shown = {
        "the command": used.out + used.err,
        "the guest's memory": host.writable_memory(guest),
        "the export": unpacked(tmp_path / "export"),
        "the log": node.log.read_bytes(),
        "the metrics": node.metrics_text().encode(),
        "the tree": space.admin("tree").text().encode(),
    }
    for command in [["audit", session.id], ["inspect", session.id], ["secret", "ls"], ["history"]]:
        shown[command[0]] = space(*command, "--json").text().encode() + space(*command).out
    assert STARS in shown["the export"]
    assert b"KEY" in shown["audit"]
    assert {name: found for name in shown if (found := leaks_in(shown[name], VALUE))} == {}
    is_docker = node.backend == "docker"
    pool = node.engine.folder / "data" if is_docker else node.launcher().folder / "root/pool"
    assert files_with("denied.test", node.state, "--exclude=*.img")
    assert files_with(VALUE, node.state, "--exclude=*.img") == []
    assert files_with(STARS.decode(), pool)
    assert files_with(VALUE, pool) == []
