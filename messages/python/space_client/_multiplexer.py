"""The rules of a link, without I/O: frames, the handshake, streams and credit."""

import struct
from collections import deque
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from . import pb
from .errors import LimitError, ProtocolError, SpaceError, from_wire

VERSION = 1
HELLO, OPEN, EVENT, DATA, CREDIT, CLOSE = range(6)
ERRORS_CHANNEL = 2

MAX_DATA_BYTES = 256 << 10
WINDOW = 1 << 20
FRAME_COST = 64

_MAX_REQUEST_BYTES = 4 << 20
_MAX_REPLY_BYTES = 256 << 20
_MAX_IN_FLIGHT = WINDOW + 2 * MAX_DATA_BYTES
_BUFFER_BYTES = 4 * MAX_DATA_BYTES
_HEADER = struct.Struct("<IIBB2s")
_MAGIC = b"SP"
_DONE = pb.Reply(done=pb.Done()).SerializeToString()

M = TypeVar("M", bound=Message)


def parse(kind: type[M], payload: bytes) -> M:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise ProtocolError(f"the node sent a malformed {kind.__name__}") from None


class Channel:
    """One stream of a link."""

    def __init__(self, link: "Multiplexer", number: int) -> None:
        self.link = link
        self.inbox: deque[tuple[int, int, bytes]] = deque()  # Kind, channel byte, payload.
        self.number = number
        self.sent = 0  # And not yet credited by the node.
        self.received = 0  # And not yet credited by us.
        self._consumed = 0

    def send(self, kind: int, payload: bytes | memoryview) -> None:
        if self.number in self.link.streams:
            self.sent += len(payload) + FRAME_COST
            self.link.queue(self.number, kind, payload)

    def consume(self, cost: int) -> None:
        self._consumed += cost
        if self._consumed >= WINDOW // 4 and self.number in self.link.streams:
            self.link.queue(self.number, CREDIT, self._consumed.to_bytes(4, "little"))
            self.received -= self._consumed
            self._consumed = 0

    def close(self) -> None:
        if self.link.streams.pop(self.number, None):
            self.link.queue(self.number, CLOSE, _DONE)


class Multiplexer:
    """The client's end. Bytes go into `room`, and come out of `outgoing`."""

    def __init__(self, api_key: bytes = b"") -> None:
        self.outgoing: deque[bytes | memoryview] = deque()
        self.streams: dict[int, Channel] = {}
        self.is_greeted = False
        self.failure: SpaceError | None = None  # For its owner to set.
        self._last_stream = 0
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0
        hello = pb.Hello(oldest_version=VERSION, newest_version=VERSION, api_key=api_key)
        self.queue(0, HELLO, hello.SerializeToString())

    def queue(self, stream: int, kind: int, payload: bytes | memoryview) -> None:
        self.outgoing.append(_HEADER.pack(len(payload), stream, kind, 0, _MAGIC) + payload)

    def open(self, request: pb.Request) -> Channel:
        payload = request.SerializeToString()
        if len(payload) > _MAX_REQUEST_BYTES:
            raise LimitError(f"the request is larger than {_MAX_REQUEST_BYTES} bytes")
        self._last_stream += 1
        channel = self.streams[self._last_stream] = Channel(self, self._last_stream)
        self.queue(channel.number, OPEN, payload)
        return channel

    def room(self) -> memoryview:
        return self._buffer[self._end :]

    def received(self, count: int, news: set[object]) -> None:
        """Takes `count` bytes of `room`, and adds the channels that they were for to `news`."""
        self._end += count
        needed = _HEADER.size
        while self._end - self._start >= _HEADER.size:
            length, stream, kind, which, magic = _HEADER.unpack_from(self._buffer, self._start)
            if magic != _MAGIC or kind > CLOSE or kind == OPEN:
                raise ProtocolError("this is not SPACE's protocol")
            if length > (_MAX_REPLY_BYTES if kind == CLOSE else MAX_DATA_BYTES):
                raise ProtocolError(f"the node sent a frame of {length} bytes")
            end = self._start + _HEADER.size + length
            if end > self._end:
                needed += length
                break
            payload = bytes(self._buffer[end - length : end])
            self._start = end
            if channel := self._deliver(stream, kind, which, payload):
                news.add(channel)
        self._make_room(needed)

    def _make_room(self, needed: int) -> None:
        if self._start < self._end and self._start + needed <= len(self._buffer):
            return
        rest = self._buffer[self._start : self._end]
        if (size := max(needed, _BUFFER_BYTES)) != len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        self._buffer[: len(rest)] = rest
        self._start, self._end = 0, len(rest)

    def _deliver(self, stream: int, kind: int, which: int, payload: bytes) -> Channel | None:
        if (kind == HELLO) == self.is_greeted:
            raise ProtocolError("the first frame, and no other, must be a hello")
        if kind == HELLO:
            self._accept(parse(pb.Hello, payload))
        elif stream == 0 and kind == CLOSE:
            raise from_wire(parse(pb.Reply, payload).error)
        if not (channel := self.streams.get(stream)):
            return None  # It crossed our close.
        if kind == CREDIT:
            channel.sent -= int.from_bytes(payload[:4], "little")
            return channel
        if kind == CLOSE:
            del self.streams[stream]
        else:
            channel.received += len(payload) + FRAME_COST
            if channel.received > _MAX_IN_FLIGHT:
                raise ProtocolError("the node sent data beyond its credit")
        channel.inbox.append((kind, which, payload))
        return channel

    def _accept(self, hello: pb.Hello) -> None:
        if not hello.oldest_version <= VERSION <= hello.newest_version:
            raise ProtocolError(
                f"the node speaks protocol versions {hello.oldest_version} to "
                f"{hello.newest_version}, and this is version {VERSION}: upgrade the older one"
            )
        self.is_greeted = True
