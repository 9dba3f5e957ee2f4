"""What stays open: a command, a connection to a port, and other requests that stream."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from . import pb
from ._connection import Call
from ._multiplexer import M, parse
from ._values import encoded, session_call
from .errors import (
    InterruptionError,
    LimitError,
    NotFoundError,
    ProtocolError,
    SpaceError,
    WrongStateError,
    printable,
)
from .results import Output, Result

T = TypeVar("T")

MAX_COLLECTED_BYTES = 1 << 30
_MAX_MESSAGE_BYTES = 16 << 20
_MAX_COMPLAINT_BYTES = 4096


class Closing:
    """A context manager that ends with `close`."""

    async def close(self) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Delimited(Generic[M]):
    """Decodes messages that each follow their length as a varint, and arrive cut at any byte."""

    def __init__(self, kind: type[M]) -> None:
        self._kind = kind
        self._pending = b""

    def __call__(self, output: Output | None) -> list[M]:
        pending = self._pending + (output.data if output else b"")
        messages = []
        used = size = shift = at = 0
        while at < len(pending):
            size |= (pending[at] & 0x7F) << shift
            shift += 7
            at += 1
            if size > _MAX_MESSAGE_BYTES or shift > 35:
                raise ProtocolError(f"the node sent a malformed {self._kind.__name__}")
            if pending[at - 1] & 0x80:
                continue
            if at + size > len(pending):
                break
            messages.append(parse(self._kind, pending[at : at + size]))
            used = at = at + size
            size = shift = 0
        self._pending = pending[used:]
        if self._pending and not output:
            raise ProtocolError(f"the stream ended within a {self._kind.__name__}")
        return messages


def outputs(output: Output | None) -> list[Output]:
    return [output] if output else []


class AsyncStream(Closing, Generic[T]):
    """An iterator over what the node sends. Close it if you stop before its end."""

    def __init__(self, call: Call, decode: Callable[[Output | None], list[T]]) -> None:
        self._call = call
        self._decode = decode
        self._decoded: deque[T] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._decoded:
            output = await self._call.read()
            self._decoded.extend(self._decode(output))
            if not output:
                raise StopAsyncIteration
        return self._decoded.popleft()

    async def close(self) -> None:
        self._call.close()


class AsyncCommand(AsyncStream[Output]):
    """A running command, and an iterator over its output.

    As with pipes, output that is not read stalls it. Closing kills it with all its descendants,
    unless it has ended or was attached to.
    """

    def __init__(self, call: Call) -> None:
        super().__init__(call, outputs)

    @property
    def id(self) -> int:
        """For `logs`, `attach` and `kill` of its session."""
        started = self._call.exchange.started
        return 0 if started is None else started.process

    async def write(self, data: str | bytes) -> bool:
        """Sends input. False if the command has ended, and takes no more."""
        if self._call.exchange.has_input_ended:
            raise WrongStateError("the command's input has been ended")
        return await self._call.write(encoded(data) if isinstance(data, str) else data)

    async def end_input(self) -> None:
        self._call.exchange.end_input()
        await self._call.drain()

    async def signal(self, number: int) -> None:
        """Signals its process group."""
        await self._send(pb.Event(signal=number))

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(pb.Event(resize=pb.Terminal(rows=rows, columns=columns)))

    async def kill(self) -> None:
        """Ends it and all its descendants."""
        exchange = self._call.exchange
        if exchange.started is None:
            await self._call.until(lambda: exchange.started is not None)
        request, inner = session_call(exchange.request.session_call.session.decode())
        inner.kill.process = self.id
        with contextlib.suppress(NotFoundError):  # It has ended, and is forgotten.
            await self._call.connection.ask(request)

    async def wait(
        self, input: str | bytes = b"", *, max_output: int = MAX_COLLECTED_BYTES
    ) -> Result:
        """Sends `input` and ends it, and collects the output that has not been read."""
        exchange = self._call.exchange
        rest = memoryview(encoded(input) if isinstance(input, str) else bytes(input))
        has_input = not exchange.request.session_call.request.exec.no_input
        collected: tuple[list[bytes], list[bytes]] = [], []

        def can_go_on() -> bool:
            return bool(exchange.unread or (rest and exchange.has_input_room()))

        while exchange.reply is None or exchange.unread:
            if has_input and not (rest := exchange.send_input(rest)):
                exchange.end_input()
            await self._call.until(can_go_on)
            while exchange.unread:
                data, is_stderr = exchange.take()
                collected[is_stderr].append(data)
                max_output -= len(data)
            if max_output < 0:
                raise LimitError("the command wrote more than max_output; stream it, or raise that")
        return Result(exchange.reply.exit, b"".join(collected[0]), b"".join(collected[1]))

    async def detach(self) -> None:
        """Leaves it running in the background. Unless it has a terminal, its input ends."""
        self._call.close()

    async def close(self) -> None:
        exchange = self._call.exchange
        try:
            is_ours = exchange.request.session_call.request.HasField("exec")
            if not exchange.is_over and is_ours and (exchange.channel or self.id):
                with contextlib.suppress(SpaceError):  # It may be gone with its session.
                    await self.kill()
        finally:
            self._call.close()

    async def _send(self, event: pb.Event) -> None:
        self._call.exchange.send_event(event)
        await self._call.drain()


class AsyncPortConnection(Closing):
    """A TCP connection to a port on a sandbox's loopback."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._received = 0
        self._remark = b""  # How much the server has sent in all, or else what went wrong.

    async def read(self) -> bytes:
        """The next bytes, or none once the server has sent all."""
        while self._remark != b"%d\n" % self._received:
            if not (output := await self._call.read()):
                complaint = self._remark.strip() or (await self._call.reply()).exit.message
                raise InterruptionError(printable(complaint) or "the connection was reset")
            if output.is_stderr:
                self._remark = (self._remark + output.data)[-_MAX_COMPLAINT_BYTES:]
            elif output.data:
                self._received += len(output.data)
                return output.data
        return b""

    async def write(self, data: bytes) -> None:
        if not await self._call.write(data):
            raise InterruptionError("the connection has ended")

    async def end_input(self) -> None:
        """Shuts the connection for writing."""
        self._call.exchange.end_input()
        await self._call.drain()

    async def close(self) -> None:
        self._call.close()
