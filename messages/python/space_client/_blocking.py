"""The blocking classes. Each method is its asynchronous twin, run by the blocking driver."""

import functools
import os
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from . import pb
from ._client import AsyncClient
from ._drivers import BlockingDriver, Driver
from ._session import AsyncSession
from ._streams import AsyncCommand, AsyncPortConnection, AsyncStream
from .results import Output

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Twin = TypeVar("Twin", AsyncClient, AsyncSession, AsyncCommand, AsyncPortConnection, Any)


class _Facade(Generic[Twin]):
    def __init__(self, twin: Twin, driver: Driver) -> None:
        self._twin: Twin = twin
        self._driver = driver

    def __enter__(self) -> Self:
        self._driver.run(self._twin.__aenter__())
        return self

    def __exit__(self, *exception: object) -> None:
        self._driver.run(self._twin.__aexit__(*exception))


def _wrapping(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], wrap: Callable[[R, Driver], T]
) -> Callable[Concatenate[Any, P], T]:
    """For a method whose result needs a blocking class too."""

    @functools.wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wrap(self._driver.run(method(self._twin, *args, **kwargs)), self._driver)

    return blocking


def _plain(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    return _wrapping(method, lambda value, _: value)


class Stream(_Facade[Any], Generic[T]):
    """An iterator over what the node sends. Close it if you stop before its end."""

    def __init__(self, twin: AsyncStream[T], driver: Driver) -> None:
        super().__init__(twin, driver)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            item: T = self._driver.run(self._twin.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None
        return item

    def close(self) -> None:
        self._driver.run(self._twin.close())


class Command(Stream[Output]):
    __doc__ = AsyncCommand.__doc__

    @property
    def id(self) -> int:
        return int(self._twin.id)

    write = _plain(AsyncCommand.write)
    end_input = _plain(AsyncCommand.end_input)
    signal = _plain(AsyncCommand.signal)
    resize = _plain(AsyncCommand.resize)
    kill = _plain(AsyncCommand.kill)
    wait = _plain(AsyncCommand.wait)
    detach = _plain(AsyncCommand.detach)


class PortConnection(_Facade[AsyncPortConnection]):
    __doc__ = AsyncPortConnection.__doc__

    read = _plain(AsyncPortConnection.read)
    write = _plain(AsyncPortConnection.write)
    end_input = _plain(AsyncPortConnection.end_input)
    close = _plain(AsyncPortConnection.close)


def _sessions(twins: list[AsyncSession], driver: Driver) -> list["Session"]:
    return [Session(twin, driver) for twin in twins]


class Session(_Facade[AsyncSession]):
    __doc__ = AsyncSession.__doc__

    def __repr__(self) -> str:
        return repr(self._twin)

    @property
    def id(self) -> str:
        return self._twin.id

    @property
    def info(self) -> pb.Session:
        """As it was last seen. `inspect` looks again."""
        return self._twin.info

    inspect = _plain(AsyncSession.inspect)
    remove = _plain(AsyncSession.remove)
    keep = _plain(AsyncSession.keep)

    run = _plain(AsyncSession.run)
    start = _wrapping(AsyncSession.start, Command)
    spawn = _plain(AsyncSession.spawn)
    processes = _plain(AsyncSession.processes)
    logs = _wrapping(AsyncSession.logs, Stream[Output])
    attach = _wrapping(AsyncSession.attach, Command)
    kill = _plain(AsyncSession.kill)
    connect = _wrapping(AsyncSession.connect, PortConnection)

    write_file = _plain(AsyncSession.write_file)
    read_file = _plain(AsyncSession.read_file)
    upload = _plain(AsyncSession.upload)
    download = _plain(AsyncSession.download)

    pause = _plain(AsyncSession.pause)
    resume = _plain(AsyncSession.resume)
    suspend = _plain(AsyncSession.suspend)
    snapshot = _plain(AsyncSession.snapshot)
    mark_start = _plain(AsyncSession.mark_start)
    history = _plain(AsyncSession.history)
    rollback = _plain(AsyncSession.rollback)
    branch = _wrapping(AsyncSession.branch, _sessions)
    diff = _plain(AsyncSession.diff)
    patch = _plain(AsyncSession.patch)

    allow = _plain(AsyncSession.allow)
    revoke = _plain(AsyncSession.revoke)


class _ClientTwin(AsyncClient):
    _make_driver = BlockingDriver


class Client(_Facade[AsyncClient]):
    """A connection to a node, for any number of threads of one process.

    `address` is unix:PATH or tls://HOST:PORT, or several with commas between. The defaults are
    $SPACE_ADDR, $SPACE_API_KEY and $SPACE_CA_FILE. It connects on entry or on first use.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        twin = _ClientTwin(address, api_key=api_key, ca_file=ca_file)
        super().__init__(twin, twin._connection.driver)

    close = _plain(AsyncClient.close)
    request = _plain(AsyncClient.request)

    create = _wrapping(AsyncClient.create, Session)
    session = _wrapping(AsyncClient.session, Session)
    sessions = _wrapping(AsyncClient.sessions, _sessions)
    events = _wrapping(AsyncClient.events, Stream[pb.Lifecycle])

    snapshots = _plain(AsyncClient.snapshots)
    branch = _wrapping(AsyncClient.branch, _sessions)
    read_snapshot = _wrapping(AsyncClient.read_snapshot, Stream[bytes])
    remove_snapshot = _plain(AsyncClient.remove_snapshot)

    templates = _plain(AsyncClient.templates)
    import_template = _plain(AsyncClient.import_template)
    save_template = _plain(AsyncClient.save_template)
    remove_template = _plain(AsyncClient.remove_template)

    set_secret = _plain(AsyncClient.set_secret)
    secrets = _plain(AsyncClient.secrets)
    remove_secret = _plain(AsyncClient.remove_secret)
    begin_login = _plain(AsyncClient.begin_login)
    finish_login = _plain(AsyncClient.finish_login)

    audit = _wrapping(AsyncClient.audit, Stream[pb.AuditRecord])
    verify_audit = _plain(AsyncClient.verify_audit)

    create_key = _plain(AsyncClient.create_key)
    api_keys = _plain(AsyncClient.api_keys)
    remove_key = _plain(AsyncClient.remove_key)
    diagnose = _plain(AsyncClient.diagnose)
    admin_access = _plain(AsyncClient.admin_access)
