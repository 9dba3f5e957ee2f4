"""Usage: seeds.py FOLDER. Writes each target's first inputs, in a folder of the target's name."""

import base64
import gzip
import struct
import sys
import zlib
from pathlib import Path


def sized(data: bytes, size_bytes: int = 2) -> bytes:
    return len(data).to_bytes(size_bytes, "big") + data


def frame(stream: int, kind: int, payload: bytes = b"") -> bytes:
    return struct.pack("<IIBB2s", len(payload), stream, kind, 0, b"SP") + payload


def query(name: bytes, kind: int) -> bytes:
    labels = b"".join(sized(label, 1) for label in name.split(b"."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def client_hello(name: bytes, protocols: list[bytes], versions: bytes) -> bytes:
    x25519, p256, ecdsa = b"\x00\x1d", b"\x00\x17", b"\x04\x03"
    extensions = {
        0: sized(b"\0" + sized(name)),
        10: sized(x25519 + p256),
        13: sized(ecdsa),
        16: sized(b"".join(sized(protocol, 1) for protocol in protocols)),
        43: sized(versions, 1),
        51: sized(x25519 + sized(bytes(range(32)))),
    }
    listed = b"".join(kind.to_bytes(2, "big") + sized(data) for kind, data in extensions.items())
    body = b"\3\3" + bytes(32) + b"\0" + sized(b"\x13\x01\xc0\x2b") + b"\1\0" + sized(listed)
    return b"\x16\3\1" + sized(b"\1" + sized(body, 3))


HELLO = frame(0, 0, b"\x08\x01\x10\x01")
ON_A_STREAM = frame(1, 3, b"data") + frame(1, 2) + frame(1, 4, b"\x08\0\0\0") + frame(1, 5)
CHUNKS = b'Transfer-Encoding: chunked\r\n\r\n2;a="b"\r\nhi\r\n1\r\n!\r\n0\r\nX-A: b\r\n\r\n'
SECRET, ODD = b"sk-absk-ab", b'k/+"? >>9~'  # As in scrubbing.cpp.

SEEDS = {
    "frames": [HELLO + ON_A_STREAM, HELLO + frame(1, 1) + ON_A_STREAM, HELLO + frame(0, 5)],
    "rules": [
        b"@web",
        b" API.example.com.:8443/\r\n",
        b"get,POST https://*.example.com:443/v1/*/a%2Fb/.c",
        b"tcp://10.1.2.3:5432",
        b"ws://host.space.internal:80",
        b"http://ada:s%40cret@proxy.test:3128/",
        b"fd00::/8",
    ],
    "dns": [query(b"Api.test", 1), query(b"a.localhost", 1), query(b"x" * 63 + b".ip6.arpa", 28)],
    "http": [
        b"POST /a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nX-HTTP-Method: PUT\r\n\r\nhiGET",
        b"\r\nPUT / HTTP/1.1\r\nHost: a\r\nConnection: upgrade, close\r\nUpgrade: a\r\n" + CHUNKS,
        b"HTTP/1.1 200 OK\r\n" + CHUNKS,
        b"HTTP/1.0 200\nX-A: b\n c\n\nto the end",
        b"bytes=200-300\nbytes 100-400/1000",
        gzip.compress(b"one" * 9, mtime=0) + gzip.compress(b"two", mtime=0),
        zlib.compress(b"one" * 9, wbits=-15),
    ],
    "scrubbing": [
        b"a sk-ab" + SECRET + b"-tail\n" + SECRET.hex().encode(),
        ODD + b"\nk%2F%2B%22%3F%20%3E%3E9~" + base64.b64encode(b"x" + ODD + SECRET),
    ],
    "websocket": [
        b"\x01" + sized(SECRET[:4], 1) + b"\x89" + sized(ODD, 1) + b"\x80" + sized(SECRET[4:], 1),
        b"\x02\x7e" + sized(ODD + SECRET) + b"\x00\x00\x80\x7f" + sized(b"-tail", 8),
    ],
    "tls_hello": [
        client_hello(name, protocols, versions)
        for name in [b"API.test.", b"other.test"]
        for protocols in [[b"h2", b"http/1.1"], [b"h2"]]
        for versions in [b"\3\4", b"\3\3"]
    ],
}

for target, inputs in SEEDS.items():
    Path(sys.argv[1], target).mkdir(parents=True)
    for number, data in enumerate(inputs):
        Path(sys.argv[1], target, str(number)).write_bytes(data)
