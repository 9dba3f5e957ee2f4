"""A session: its commands, files, snapshots and network."""

import contextlib
import io
import os
import signal
from typing import Self

from . import pb
from ._archive_reader import ArchiveReader
from ._connection import Call, Connection
from ._packing import pack, pack_bytes
from ._streams import (
    MAX_COLLECTED_BYTES,
    AsyncCommand,
    AsyncPortConnection,
    AsyncStream,
    Delimited,
    outputs,
)
from ._transfer import Transfer, send_blocks
from ._unpacking import top_of, unpack
from ._values import (
    Argv,
    Environment,
    Names,
    Text,
    each_encoded,
    encoded,
    exec_request,
    network_of,
    new_token,
    positive,
    session_call,
    transfer_request,
)
from .errors import InvalidError, LimitError, NotFoundError
from .results import Output, Result

SnapshotOrId = pb.Snapshot | str


def id_of(snapshot: SnapshotOrId | None) -> bytes:
    return encoded(snapshot.id if isinstance(snapshot, pb.Snapshot) else snapshot)


async def make_branches(
    connection: Connection,
    source: SnapshotOrId,
    count: int,
    files_only: bool,
    backend: str,
    node: str,
) -> list["AsyncSession"]:
    request = pb.Branch(
        source=id_of(source),
        count=positive("count", count),
        files_only=files_only,
        backend=encoded(backend),
        node=encoded(node),
        token=new_token(),
    )
    made = (await connection.ask(pb.Request(branch=request))).sessions.sessions
    return [AsyncSession(connection, info) for info in made]


class AsyncSession:
    """As a context manager, it removes the session at the end."""

    def __init__(self, connection: Connection, info: pb.Session) -> None:
        self._connection = connection
        self._id = encoded(info.id)
        self.id = info.id
        self.info = info  # As it was last seen. `inspect` looks again.

    def __repr__(self) -> str:
        return f"<session {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with contextlib.suppress(NotFoundError):
            await self.remove()

    async def inspect(self) -> pb.Session:
        """Its settings, state and use of resources."""
        return await self._update(pb.Request(inspect_session=pb.InspectSession(session=self._id)))

    async def remove(self) -> None:
        self._connection.held.discard(self.id)
        await self._connection.ask(pb.Request(remove_session=pb.RemoveSession(session=self._id)))

    async def keep(self, ttl: float | None = None) -> None:
        """Lets it outlast this client. With `ttl`, it goes that many seconds from now."""
        request = pb.KeepSession(session=self._id, ttl_ms=positive("ttl", ttl, 1000))
        await self._connection.ask(pb.Request(keep_session=request))
        self._connection.held.discard(self.id)

    # ---- Commands ----

    async def run(
        self,
        command: Argv,
        *,
        input: str | bytes = b"",
        env: Environment = None,
        workdir: Text | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
        check: bool = False,
        max_output: int = MAX_COLLECTED_BYTES,
    ) -> Result:
        """Runs a list of words, or a string in /bin/sh. If this is interrupted, it is killed."""
        request, asked = exec_request(self.id, command, env, workdir, user, timeout)
        asked.no_input = not input
        async with AsyncCommand(Call(self._connection, request)) as running:
            result = await running.wait(input, max_output=max_output)
        return result.check() if check else result

    async def start(
        self,
        command: Argv,
        *,
        env: Environment = None,
        workdir: Text | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> AsyncCommand:
        """Starts a command whose input and output stream. `terminal` is rows and columns."""
        request, _ = exec_request(self.id, command, env, workdir, user, timeout, terminal)
        return AsyncCommand(await self._connection.open(request))

    async def spawn(
        self,
        command: Argv,
        *,
        env: Environment = None,
        workdir: Text | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        tag: str = "",
    ) -> pb.Process:
        """Starts a background process. Raises CommandError if it could not start."""
        request, asked = exec_request(self.id, command, env, workdir, user, timeout, terminal)
        asked.detach, asked.tag = True, encoded(tag)
        process = (await self._connection.ask(request)).process
        if process.exit.reason in (pb.Exit.NOT_FOUND, pb.Exit.NOT_EXECUTABLE, pb.Exit.NOT_STARTED):
            Result(process.exit, b"", b"").check()
        return process

    async def processes(self) -> list[pb.Process]:
        """Running commands, and finished background ones."""
        request, inner = session_call(self.id)
        inner.list_processes.SetInParent()
        return list((await self._connection.ask(request)).processes.processes)

    async def logs(
        self, process: int, *, follow: bool = False, offset: int = 0
    ) -> AsyncStream[Output]:
        """A process's output after its first `offset` bytes: so far, or to its end."""
        mode = pb.Attach.FOLLOW if follow else pb.Attach.LOGS
        return AsyncStream(await self._attach(process, mode, offset), outputs)

    async def attach(self, process: int, *, offset: int = 0) -> AsyncCommand:
        """Takes over a process's input and output."""
        return AsyncCommand(await self._attach(process, pb.Attach.CONTROL, offset))

    async def kill(self, process: int, signal: int = signal.SIGKILL) -> None:
        """Signals a process and all its descendants."""
        request, inner = session_call(self.id)
        inner.kill.CopyFrom(pb.Kill(process=process, signal=signal))
        await self._connection.ask(request)

    async def connect(self, port: int) -> AsyncPortConnection:
        """Connects to a server in the sandbox. If there is none, the first read says so."""
        if not 0 < port < 1 << 16:
            raise InvalidError(f"there is no port {port}")
        request = transfer_request(self.id, pb.Transfer.CONNECT, "port", str(port))
        return AsyncPortConnection(await self._connection.open(request))

    # ---- Files ----

    async def write_file(self, path: Text, data: str | bytes, *, mode: int = 0o644) -> None:
        """Creates or replaces a file, once all of it has arrived. Missing folders are made."""
        if os.path.basename(encoded(path)) in (b"", b".", b".."):
            raise InvalidError(f"{path!r} names no file")
        with self._transfer(pb.Transfer.UPLOAD, "", path, "exact") as transfer:
            await transfer.write(pack_bytes(encoded(data) if isinstance(data, str) else data, mode))
            await transfer.finish_upload()

    async def read_file(self, path: Text, *, max_size: int = MAX_COLLECTED_BYTES) -> bytes:
        def read(archive: ArchiveReader) -> bytes:
            top = top_of(archive)
            if top.isdir():
                raise InvalidError(f"{path!r} is a folder")
            if top.size > max_size:
                raise LimitError(f"{path!r} has {top.size} bytes; download it, or raise max_size")
            content = io.BytesIO()

            def write(offset: int, data: memoryview) -> None:
                content.seek(offset)
                content.write(data)

            archive.read_data(top, write)
            archive.next_entry()
            return content.getvalue().ljust(top.size, b"\0")

        with self._transfer(pb.Transfer.DOWNLOAD, path) as transfer:
            return await transfer.receive(read)

    async def upload(
        self, source: Text, destination: Text, *, leave_out: Names = (), with_secrets: bool = False
    ) -> None:
        """Copies in a file, or a folder's contents less the names or paths that match a pattern.

        A folder's .env files, keys and passwords stay behind, unless git tracks them or
        `with_secrets` is set.
        """
        patterns = [os.fsdecode(pattern) for pattern in each_encoded(leave_out)]
        with self._transfer(pb.Transfer.UPLOAD, source, destination, "exact") as transfer:
            await send_blocks(transfer, pack(os.fsdecode(source), patterns, with_secrets))
            await transfer.finish_upload()

    async def download(self, source: Text, destination: Text, *, force: bool = False) -> None:
        """Copies out a file or a folder's contents. `force` lets it write what git would run."""
        paths = os.fsdecode(source), os.fsdecode(destination)
        with self._transfer(pb.Transfer.DOWNLOAD, source) as transfer:
            await transfer.receive(lambda archive: unpack(archive, *paths, force))

    # ---- Snapshots ----

    async def pause(self) -> pb.Session:
        return await self._change_state(pb.PAUSED, False)

    async def resume(self, *, files_only: bool = False) -> pb.Session:
        return await self._change_state(pb.RUNNING, files_only)

    async def suspend(self, *, files_only: bool = False) -> pb.Session:
        return await self._change_state(pb.SUSPENDED, files_only)

    async def snapshot(self, *, files_only: bool = False) -> pb.Snapshot:
        """It is kept until it is removed, also after the session."""
        return await self._take_snapshot(pb.Snapshot.USER, files_only)

    async def mark_start(self) -> pb.Snapshot:
        """From now on `diff` compares with the files as they are, such as after an upload."""
        return await self._take_snapshot(pb.Snapshot.START, True)

    async def history(self) -> list[pb.Snapshot]:
        """Its snapshots and their ancestors, oldest first."""
        request = pb.Request(list_snapshots=pb.ListSnapshots(session=self._id))
        return list((await self._connection.ask(request)).snapshots.snapshots)

    async def rollback(self, snapshot: SnapshotOrId, *, files_only: bool = False) -> pb.Snapshot:
        """Returns the snapshot that undoes it."""
        request = pb.Rollback(
            session=self._id, snapshot=id_of(snapshot), files_only=files_only, token=new_token()
        )
        return (await self._connection.ask(pb.Request(rollback=request))).snapshot

    async def branch(
        self, count: int = 1, *, files_only: bool = False, backend: str = "", node: str = ""
    ) -> list["AsyncSession"]:
        """New sessions that go on from here: all of them, or none."""
        return await make_branches(self._connection, self.id, count, files_only, backend, node)

    async def diff(self, since: SnapshotOrId | None = None, *, path: Text = "/") -> list[pb.Change]:
        """What has changed beneath `path` since a snapshot, or since the start."""
        call = self._read(pb.ReadSnapshot.CHANGES, since, path)
        async with AsyncStream(call, Delimited(pb.Change)) as changes:
            return [change async for change in changes]

    async def patch(self, since: SnapshotOrId | None = None, *, path: Text = ".") -> bytes:
        """The same for `git apply`, with paths relative to `path`."""
        async with AsyncStream(self._read(pb.ReadSnapshot.PATCH, since, path), outputs) as pieces:
            return b"".join([piece.data async for piece in pieces])

    # ---- The network ----

    async def allow(self, *rules: str, policies: Names = (), secrets: Names = ()) -> pb.Session:
        request = pb.ChangeNetwork(session=self._id, allow=network_of(rules, policies, secrets))
        return await self._update(pb.Request(change_network=request))

    async def revoke(self, *rules: str, policies: Names = (), secrets: Names = ()) -> pb.Session:
        """Connections that are no longer allowed end."""
        request = pb.ChangeNetwork(session=self._id, revoke=network_of(rules, policies, secrets))
        return await self._update(pb.Request(change_network=request))

    async def _update(self, request: pb.Request) -> pb.Session:
        self.info = (await self._connection.ask(request)).session
        return self.info

    async def _change_state(self, state: pb.State, files_only: bool) -> pb.Session:
        request = pb.ChangeState(session=self._id, state=state, files_only=files_only)
        return await self._update(pb.Request(change_state=request))

    async def _take_snapshot(self, kind: pb.Snapshot.Kind, files_only: bool) -> pb.Snapshot:
        request = pb.TakeSnapshot(
            session=self._id, kind=kind, files_only=files_only, token=new_token()
        )
        return (await self._connection.ask(pb.Request(take_snapshot=request))).snapshot

    async def _attach(self, process: int, mode: pb.Attach.Mode, offset: int) -> Call:
        request, inner = session_call(self.id)
        inner.attach.CopyFrom(pb.Attach(process=process, mode=mode, offset=offset))
        return await self._connection.open(request)

    def _transfer(self, direction: pb.Transfer.Direction, *words: Text) -> Transfer:
        return Transfer(self._connection, transfer_request(self.id, direction, *words))

    def _read(self, form: pb.ReadSnapshot.Form, since: SnapshotOrId | None, path: Text) -> Call:
        request = pb.ReadSnapshot(
            source=self._id, form=form, since=id_of(since), path=encoded(path)
        )
        return Call(self._connection, pb.Request(read_snapshot=request))
