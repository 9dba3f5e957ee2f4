"""One end of a connection, which reads HTTP/1.1 strictly and sends whatever it is told."""

import contextlib
import socket
import ssl
import struct
from dataclasses import dataclass, field

from .waiting import PATIENCE


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def head(first_line, headers=()):
    """`headers` is a dict, or a list of pairs."""
    pairs = headers.items() if isinstance(headers, dict) else headers
    lines = [first_line, *(f"{name}: {value}" for name, value in pairs), "", ""]
    return "\r\n".join(lines).encode("latin-1")


@dataclass
class Message:
    """A request or a response. `message["name"]` is a header's value, or None."""

    line: str
    headers: list
    body: bytes = b""
    trailers: list = field(default_factory=list)
    is_complete: bool = False

    def __getitem__(self, name):
        values = [value for key, value in self.headers if key.lower() == name.lower()]
        return ", ".join(values) if values else None

    @property
    def method(self):
        return self.line.split(" ")[0]

    @property
    def target(self):
        return self.line.split(" ")[1]

    @property
    def status(self):
        return int(self.target)

    @property
    def is_denial(self):
        return (self.status, self["Space-Denied"]) == (403, "1")

    @property
    def text(self):
        return self.body.decode(errors="replace")


class Peer:
    """Reading past the end raises EOFError. `received` is all that has come."""

    def __init__(self, connected, host=None):
        connected.settimeout(PATIENCE)
        self.socket = connected
        self.host = host
        self.received = bytearray()
        self.offset = 0
        self.was_cut = False

    @property
    def is_closed(self):
        return self.socket.fileno() < 0

    def close(self):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # Wakes a thread that reads.
        self.socket.close()

    def finish_sending(self):
        """A half-close: in TLS a close_notify, after which this end can still read."""
        if isinstance(self.socket, ssl.SSLSocket):
            self.socket.setblocking(False)
            with contextlib.suppress(OSError):
                self.socket._sslobj.shutdown()  # `unwrap` would stop decrypting.
            self.socket.settimeout(PATIENCE)
        with contextlib.suppress(OSError):  # The other end may have gone.
            socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def _fill(self):
        try:
            data = self.socket.recv(1 << 18)
        except ssl.SSLZeroReturnError:
            data = b""
        except (ConnectionError, ssl.SSLError):
            data, self.was_cut = b"", True
        if not data:
            raise EOFError(f"the connection ended after {bytes(self.received[-500:])}")
        self.received += data

    def read(self, count):
        while len(self.received) < self.offset + count:
            self._fill()
        self.offset += count
        return bytes(self.received[self.offset - count : self.offset])

    def read_through(self, mark):
        while (found := self.received.find(mark, self.offset)) < 0:
            self._fill()
        return self.read(found + len(mark) - self.offset)

    def read_to_end(self):
        with contextlib.suppress(EOFError):
            while True:
                self._fill()
        return self.read(len(self.received) - self.offset)

    def _line(self):
        return self.read_through(b"\r\n")[:-2].decode("latin-1")

    def _fields(self):
        pairs = (line.partition(":") for line in iter(self._line, ""))
        return [(name, value.strip()) for name, _, value in pairs]

    def read_head(self):
        return Message(self._line(), self._fields())

    def read_chunk(self):
        """The last is empty, and the trailers follow it."""
        data = self.read(int(self._line().partition(";")[0], 16))
        if data and self.read(2) != b"\r\n":
            raise ValueError("a chunk is longer than its size")
        return data

    def read_chunks(self, count):
        """Reads that many bytes of a chunked body, however they were divided."""
        data = b""
        while len(data) < count:
            more = self.read_chunk()
            assert more, f"the body ended after {data}"
            data += more
        return data

    def read_body(self, message):
        if "chunked" in (message["Transfer-Encoding"] or "").lower():
            message.body = b"".join(iter(self.read_chunk, b""))
            message.trailers = self._fields()
        elif message["Content-Length"]:
            message.body = self.read(int(message["Content-Length"]))
        elif message.line.startswith("HTTP/") and message.status not in (*range(200), 204, 304):
            message.body = self.read_to_end()
        message.is_complete = True
        return message

    def read_message(self):
        return self.read_body(self.read_head())

    def send_request(self, target="/", method="GET", headers=None, body=None):
        length = {} if body is None else {"Content-Length": len(body)}
        fields = {"Host": self.host, **length, **(headers or {})}
        self.send(head(f"{method} {target} HTTP/1.1", fields) + (body or b""))

    def ask(self, target="/", method="GET", headers=None, body=None):
        # A refusal may come first, and the relay ends with it. The answer is still to be read.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            self.send_request(target, method, headers, body)
        return self.read_head() if method == "HEAD" else self.read_message()

    def reply(self, body=b"", status=200, headers=None):
        fields = {"Content-Length": len(body), **(headers or {})}
        self.send(head(f"HTTP/1.1 {status} Fixture", fields) + body)
