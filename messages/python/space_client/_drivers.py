"""The two ways to wait. All else is written once, as coroutines that wait only through a driver.

Under the blocking driver they never suspend, so a plain call can run one to its end.
"""

import asyncio
import contextlib
import select
import socket
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Watched(Protocol):
    fd: int

    def wants_to_write(self) -> bool: ...
    def pump(self) -> None: ...


class Driver(Protocol):
    def watch(self, link: Watched | None) -> None:
        """From now on it pumps this link when its socket is ready."""

    def watch_writing(self, is_wanted: bool) -> None:
        """The link's `wants_to_write` has changed."""

    async def wait(self, topic: object, seconds: float | None = None) -> None:
        """Until `topic` is woken. It may return sooner."""

    def wake(self, topics: Iterable[object] | None) -> None:
        """None is all of them."""

    async def offload(self, work: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
        """Runs blocking work without holding up the others. If the caller is cancelled, `abort`
        must make it end soon; without that it is left to itself."""

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """For offloaded work: blocks until the coroutine has ended."""


class BlockingDriver:
    """Coroutines run under one lock. Of the threads that wait, one polls for all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._link: Watched | None = None
        self._is_polling = False
        self._bell: tuple[socket.socket, socket.socket] | None = None  # Interrupts the poll.

    def watch(self, link: Watched | None) -> None:
        self._link = link
        self.wake(None)

    def watch_writing(self, is_wanted: bool) -> None:
        if is_wanted:
            self.wake(None)

    async def wait(self, topic: object, seconds: float | None = None) -> None:
        if self._is_polling:
            self._changed.wait(seconds)
            return
        link, bell = self._link, self._listen_for_bell()
        poller = select.poll()
        poller.register(bell, select.POLLIN)
        if link:
            poller.register(link.fd, select.POLLIN | select.POLLOUT * link.wants_to_write())
        self._is_polling = True
        try:
            self._lock.release()
            ready = poller.poll(None if seconds is None else seconds * 1000)
        finally:
            try:
                self._lock.acquire()
            finally:  # Ctrl-C can come here too.
                self._is_polling = False
            self._changed.notify_all()
        for fd, _ in ready:
            if link and fd == link.fd:
                link.pump()
            else:
                bell.recv(4096)

    def wake(self, topics: Iterable[object] | None) -> None:
        self._changed.notify_all()
        if self._is_polling and self._bell:
            with contextlib.suppress(BlockingIOError):
                self._bell[1].send(b"!")

    async def offload(self, work: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
        try:
            self._lock.release()
            return work()
        finally:
            self._lock.acquire()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            try:
                coroutine.send(None)
            except StopIteration as end:
                value: T = end.value
                return value
        raise RuntimeError("a coroutine waited without its driver")

    def __del__(self) -> None:
        for end in self._bell or ():
            end.close()

    def _listen_for_bell(self) -> socket.socket:
        if not self._bell:
            self._bell = socket.socketpair()
            self._bell[1].setblocking(False)
        return self._bell[0]


class AsyncioDriver:
    """It belongs to the event loop that first uses it."""

    def __init__(self) -> None:
        self._bound: asyncio.AbstractEventLoop | None = None
        self._link: Watched | None = None
        self._waiters: dict[object, set[asyncio.Future[None]]] = {}

    def watch(self, link: Watched | None) -> None:
        if self._link and self._bound:
            self._bound.remove_reader(self._link.fd)
            self._bound.remove_writer(self._link.fd)
        self._link = link
        if link:
            self._loop().add_reader(link.fd, link.pump)

    def watch_writing(self, is_wanted: bool) -> None:
        if self._link and is_wanted:
            self._loop().add_writer(self._link.fd, self._link.pump)
        elif self._link:
            self._loop().remove_writer(self._link.fd)

    async def wait(self, topic: object, seconds: float | None = None) -> None:
        loop = self._loop()
        woken = loop.create_future()
        waiters = self._waiters.setdefault(topic, set())
        waiters.add(woken)
        timer = None if seconds is None else loop.call_later(seconds, self.wake, [topic])
        try:
            await woken
        finally:
            waiters.remove(woken)
            if not waiters:
                del self._waiters[topic]
            if timer:
                timer.cancel()

    def wake(self, topics: Iterable[object] | None) -> None:
        for topic in self._waiters if topics is None else topics:
            for woken in self._waiters.get(topic, ()):
                if not woken.done():
                    woken.set_result(None)

    async def offload(self, work: Callable[[], T], abort: Callable[[], None] | None = None) -> T:
        outcome: Future[T] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        # Not the loop's executor: copies could fill it, and wait for a dial queued behind them.
        finished = asyncio.wrap_future(outcome, loop=self._loop())
        threading.Thread(target=perform, daemon=True).start()
        try:
            return await asyncio.shield(finished)
        except asyncio.CancelledError:
            if abort:
                abort()
                await asyncio.gather(finished, return_exceptions=True)
            raise

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        assert self._bound
        return asyncio.run_coroutine_threadsafe(coroutine, self._bound).result()

    def _loop(self) -> asyncio.AbstractEventLoop:
        running = asyncio.get_running_loop()
        self._bound = self._bound or running
        if running is not self._bound:
            raise RuntimeError("an AsyncClient works in only one event loop")
        return running
