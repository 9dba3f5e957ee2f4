"""Joins the core, which has no I/O, to a socket and a driver."""

import contextlib
import socket
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Self

from . import pb
from ._dialing import Dialer
from ._drivers import Driver
from ._exchange import Exchange
from ._multiplexer import Multiplexer
from .errors import InterruptionError, SpaceError, WrongStateError
from .results import Output

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Link:
    """One socket to a node. As a topic, it is woken when all that was queued has been sent."""

    def __init__(self, wire: socket.socket, frames: Multiplexer, driver: Driver) -> None:
        self.fd = wire.fileno()
        self.frames = frames
        self._wire = wire
        self._driver = driver
        self._is_stalled = False
        driver.watch(self)

    def wants_to_write(self) -> bool:
        return self._is_stalled

    def pump(self) -> None:
        self.receive()
        self.flush()

    def receive(self) -> None:
        news: set[object] = set()
        try:
            while not self.frames.failure:
                if not (count := self._wire.recv_into(self.frames.room())):
                    raise InterruptionError("the connection to spaced was closed")
                self.frames.received(count, news)
        except _NOT_READY:
            if news:
                self._driver.wake(news)
        except SpaceError as error:
            self.close(error)
        except OSError as error:
            self.close(InterruptionError(f"the connection to spaced failed: {error}"))
        except BaseException:
            self._abandon()
            raise

    def flush(self) -> None:
        queued = self.frames.outgoing
        try:
            while queued and not self.frames.failure:
                count = self._wire.send(queued[0])
                if count == len(queued[0]):
                    queued.popleft()
                else:
                    queued[0] = memoryview(queued[0])[count:]
        except _NOT_READY:
            pass
        except OSError as error:
            self.receive()  # The node may have said why.
            self.close(InterruptionError(f"the connection to spaced failed: {error}"))
        except BaseException:
            self._abandon()
            raise
        if self._is_stalled != bool(queued) and not self.frames.failure:
            self._is_stalled = bool(queued)
            self._driver.watch_writing(self._is_stalled)
            self._driver.wake([self])

    def close(self, cause: SpaceError) -> None:
        if not self.frames.failure:
            self.frames.failure = cause
            self._is_stalled = False
            self._driver.watch(None)
            if isinstance(self._wire, ssl.SSLSocket) and not isinstance(cause, InterruptionError):
                with contextlib.suppress(OSError):
                    self._wire.unwrap()  # Or the node would wait for us to come back.
            self._wire.close()
            self._driver.wake(None)

    def _abandon(self) -> None:
        """After Ctrl-C within a read or a write, nobody knows how far that got."""
        self.close(InterruptionError("the connection to spaced was interrupted"))


class Connection:
    """A client's way to its nodes, over as many sockets as it takes."""

    def __init__(self, dialer: Dialer, driver: Driver) -> None:
        self.driver = driver
        self.link: Link | None = None  # The latest, which may have failed.
        self.held: set[str] = set()  # Sessions that end with us. A new link must claim them again.
        self._dialer = dialer
        self._is_dialing = False
        self._is_closed = False

    async def working_link(self) -> Link:
        while self._is_dialing:
            await self.driver.wait(self)
        if self.link and not self.link.frames.streams:
            self.link.receive()  # The node may have restarted while we were idle.
        if not self._is_closed and (not self.link or self.link.frames.failure):
            self._is_dialing = True
            try:
                self.link = Link(*await self.driver.offload(self._dialer.dial), self.driver)
            finally:
                self._is_dialing = False
                self.driver.wake([self])
        if self._is_closed or not self.link:
            raise self.close()
        return self.link

    def close(self) -> SpaceError:
        self._is_closed = True
        cause = WrongStateError("the client is closed")
        if self.link:
            self.link.close(cause)
        return cause

    def flush(self) -> None:
        if self.link and self.link.frames.outgoing:
            self.link.flush()

    async def open(self, request: pb.Request) -> "Call":
        """Returns once the node has begun to answer."""
        call = Call(self, request)
        exchange = call.exchange
        try:
            await call.until(lambda: exchange.started is not None or bool(exchange.unread))
        except BaseException:
            call.close()
            raise
        return call

    async def ask(self, request: pb.Request) -> pb.Reply:
        with Call(self, request) as call:
            return await call.reply()


class Call:
    """An exchange that can be waited for. Several threads or tasks may wait for one."""

    def __init__(self, connection: Connection, request: pb.Request) -> None:
        self.connection = connection
        self.exchange = Exchange(request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.exchange.is_over:
            topic = self.exchange.channel or self
            self.exchange.fail(WrongStateError("the stream is closed"))
            self.connection.flush()
            self.connection.driver.wake([topic])

    async def until(self, is_so: Callable[[], bool]) -> None:
        """Or until the reply. Raises the exchange's failure if that comes first."""
        exchange, driver = self.exchange, self.connection.driver
        while True:
            exchange.advance(monotonic())
            self.connection.flush()
            if is_so() or exchange.reply is not None:
                return
            if exchange.failure:
                raise exchange.failure
            if channel := exchange.channel:
                if not channel.link.failure:  # Which the flush may have found.
                    await driver.wait(channel)
            elif (pause := exchange.retry_at - monotonic()) > 0:
                await driver.wait(self, pause)
            else:
                await self._open()

    async def reply(self) -> pb.Reply:
        await self.until(lambda: False)
        assert self.exchange.reply is not None
        return self.exchange.reply

    async def read(self) -> Output | None:
        """Nothing at the end."""
        exchange = self.exchange
        await self.until(lambda: bool(exchange.unread))
        if not exchange.unread:
            return None
        output = exchange.take()
        self.connection.flush()
        return output

    async def write(self, data: bytes) -> bool:
        """False if the other end has ended, and takes no more."""
        rest = memoryview(bytes(data))
        while rest:
            await self.until(self.exchange.has_input_room)
            if self.exchange.is_over:
                return False
            rest = self.exchange.send_input(rest)
        await self.drain()
        return True

    async def drain(self) -> None:
        """Until what was queued has left, since a blocking client sends nothing between calls."""
        self.connection.flush()
        while (link := self.connection.link) and link.wants_to_write():
            await self.connection.driver.wait(link)

    async def _open(self) -> None:
        exchange, connection = self.exchange, self.connection
        try:
            link = await connection.working_link()
            if exchange.channel or exchange.is_over:
                return  # Another waiter was quicker.
            if connection.held and exchange.kind == "session_call":
                call = exchange.request.session_call
                call.hold = call.session.decode(errors="replace") in connection.held
            exchange.open(link.frames)
        except SpaceError as error:
            if not connection.link:
                exchange.fail(error)  # A node that has never answered is not waited for.
            elif not exchange.channel and not exchange.is_over:
                exchange.interrupt(error, monotonic())
