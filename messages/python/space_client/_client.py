"""A client: all that concerns no single session."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Self

from . import pb
from ._connection import Call, Connection
from ._dialing import Dialer
from ._drivers import AsyncioDriver, Driver
from ._multiplexer import parse
from ._packing import BLOCK_BYTES
from ._session import AsyncSession, SnapshotOrId, id_of, make_branches
from ._streams import AsyncStream, Closing, Delimited
from ._transfer import send_blocks
from ._values import (
    Environment,
    Names,
    Text,
    defaults_of,
    each_encoded,
    encoded,
    labels_of,
    network_of,
    new_token,
    positive,
    startup_of,
)


def _blocks_of(path: Text) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(functools.partial(file.read, BLOCK_BYTES), b"")


class AsyncClient(Closing):
    """A connection to a node, for any number of tasks of one event loop.

    `address` is unix:PATH or tls://HOST:PORT, or several with commas between. The defaults are
    $SPACE_ADDR, $SPACE_API_KEY and $SPACE_CA_FILE. It connects on entry or on first use.
    """

    _make_driver: ClassVar[Callable[[], Driver]] = AsyncioDriver

    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._connection = Connection(Dialer(address, api_key, ca_file), type(self)._make_driver())

    async def __aenter__(self) -> Self:
        await self._connection.working_link()
        return self

    async def close(self) -> None:
        self._connection.close()

    async def request(self, request: pb.Request) -> pb.Reply:
        """Sends any request that has no stream."""
        return await self._connection.ask(request)

    # ---- Sessions ----

    async def create(
        self,
        *,
        name: str = "",
        template: str = "",
        backend: str = "",
        node: str = "",
        memory: int | None = None,
        cpus: float | None = None,
        disk: int | None = None,
        processes: int | None = None,
        env: Environment = None,
        workdir: Text | None = None,
        user: str | int | None = None,
        labels: Mapping[str, str] | None = None,
        allow: Names = (),
        policies: Names = (),
        secrets: Names = (),
        purpose: str = "",
        ttl: float | None = None,
        suspends_at_expiry: bool = False,
        lifetime: pb.Lifetime = pb.UNTIL_REMOVED,
    ) -> AsyncSession:
        """Takes the options of `space create`, with sizes in bytes and times in seconds."""
        request = pb.CreateSession(
            name=encoded(name),
            template_name=encoded(template),
            backend=encoded(backend),
            node=encoded(node),
            limits=pb.Limits(
                memory_bytes=positive("memory", memory),
                millicpus=positive("cpus", cpus, 1000),
                disk_bytes=positive("disk", disk),
                processes=positive("processes", processes),
            ),
            defaults=defaults_of(env, workdir, user),
            labels=labels_of(labels),
            network=network_of(allow, policies, secrets, purpose),
            ttl_ms=positive("ttl", ttl, 1000),
            suspends_at_expiry=suspends_at_expiry,
            lifetime=lifetime,
            token=new_token(),
        )
        info = (await self.request(pb.Request(create_session=request))).session
        if lifetime != pb.UNTIL_REMOVED:
            self._connection.held.add(info.id)
        return AsyncSession(self._connection, info)

    async def session(self, id_or_name: str) -> AsyncSession:
        request = pb.Request(inspect_session=pb.InspectSession(session=encoded(id_or_name)))
        return AsyncSession(self._connection, (await self.request(request)).session)

    async def sessions(self, labels: Mapping[str, str] | None = None) -> list[AsyncSession]:
        """Those that have all these labels."""
        reply = await self.request(
            pb.Request(list_sessions=pb.ListSessions(labels=labels_of(labels)))
        )
        return [AsyncSession(self._connection, info) for info in reply.sessions.sessions]

    async def events(self) -> AsyncStream[pb.Lifecycle]:
        """What happens to sessions and snapshots from now on. It fails rather than miss any."""
        call = await self._connection.open(pb.Request(subscribe=pb.Subscribe()))
        return AsyncStream(call, lambda event: [parse(pb.Lifecycle, event.data)] if event else [])

    # ---- Snapshots ----

    async def snapshots(self) -> list[pb.Snapshot]:
        reply = await self.request(pb.Request(list_snapshots=pb.ListSnapshots()))
        return list(reply.snapshots.snapshots)

    async def branch(
        self,
        source: SnapshotOrId,
        count: int = 1,
        *,
        files_only: bool = False,
        backend: str = "",
        node: str = "",
    ) -> list[AsyncSession]:
        """New sessions from a snapshot, or from the session with that id or name."""
        return await make_branches(self._connection, source, count, files_only, backend, node)

    async def read_snapshot(
        self,
        source: SnapshotOrId,
        form: pb.ReadSnapshot.Form = pb.ReadSnapshot.LAYER,
        *,
        since: SnapshotOrId | None = None,
        path: Text = "",
    ) -> AsyncStream[bytes]:
        """The files of a snapshot or a session: by default, as a tar of what its template lacks."""
        request = pb.ReadSnapshot(
            source=id_of(source), form=form, since=id_of(since), path=encoded(path)
        )
        call = await self._connection.open(pb.Request(read_snapshot=request))
        return AsyncStream(call, lambda piece: [piece.data] if piece else [])

    async def remove_snapshot(self, snapshot: SnapshotOrId) -> None:
        await self.request(pb.Request(remove_snapshot=pb.RemoveSnapshot(snapshot=id_of(snapshot))))

    # ---- Templates ----

    async def templates(self) -> list[pb.Template]:
        reply = await self.request(pb.Request(list_templates=pb.ListTemplates()))
        return list(reply.templates.templates)

    async def import_template(
        self,
        name: str,
        tarball: Text,
        *layers: Text,
        env: Environment = None,
        workdir: Text | None = None,
        user: str | int | None = None,
        start: str = "",
        ready: str = "",
    ) -> pb.Template:
        """From a root filesystem, plain or compressed, and any OCI layers that go over it."""
        request = pb.ImportTemplate(
            name=encoded(name),
            defaults=defaults_of(env, workdir, user),
            layers=[
                pb.Layer(size=os.path.getsize(path), whiteouts=index > 0)
                for index, path in enumerate([tarball, *layers])
            ],
            startup=startup_of(start, ready),
        )
        with Call(self._connection, pb.Request(import_template=request)) as call:
            for path in [tarball, *layers]:
                await send_blocks(call, _blocks_of(path))
            call.exchange.end_input()
            return (await call.reply()).template_info

    async def save_template(
        self, name: str, source: SnapshotOrId, *, start: str = "", ready: str = ""
    ) -> pb.Template:
        """From the files of a snapshot, or of the session with that id or name."""
        request = pb.ImportTemplate(
            name=encoded(name),
            defaults=(await self._settings_of(id_of(source))).defaults,
            layers=[pb.Layer()],
            startup=startup_of(start, ready),
        )
        async with await self.read_snapshot(source, pb.ReadSnapshot.WHOLE) as pieces:
            with Call(self._connection, pb.Request(import_template=request)) as call:
                async for piece in pieces:
                    if not await call.write(piece):
                        break
                call.exchange.end_input()
                return (await call.reply()).template_info

    async def remove_template(self, name: str) -> None:
        await self.request(pb.Request(remove_template=pb.RemoveTemplate(name=encoded(name))))

    # ---- Secrets ----

    async def set_secret(
        self, name: str, value: str | bytes, hosts: Names = (), *, prefix: str = ""
    ) -> pb.Secret:
        """Makes or replaces one. When replacing, no `hosts` keeps those that it has."""
        request = pb.SetSecret(
            name=encoded(name),
            value=encoded(value),
            hosts=each_encoded(hosts),
            prefix=encoded(prefix),
        )
        return (await self.request(pb.Request(set_secret=request))).secret

    async def secrets(self) -> list[pb.Secret]:
        return list((await self.request(pb.Request(list_secrets=pb.ListSecrets()))).secrets.secrets)

    async def remove_secret(self, name: str) -> None:
        await self.request(pb.Request(remove_secret=pb.RemoveSecret(name=encoded(name))))

    async def begin_login(
        self,
        provider: str,
        *,
        name: str = "",
        scopes: Names = (),
        hosts: Names = (),
        redirect_uri: str = "",
    ) -> pb.Login:
        """Begins an OAuth login: without `redirect_uri`, the device flow. Show the user its URL."""
        request = pb.BeginLogin(
            provider=encoded(provider),
            name=encoded(name),
            scopes=each_encoded(scopes),
            hosts=each_encoded(hosts),
            redirect_uri=encoded(redirect_uri),
        )
        return (await self.request(pb.Request(begin_login=request))).login

    async def finish_login(self, login: pb.Login, redirect_query: str = "") -> pb.Login:
        """In the device flow, ask again after the reply's `wait_ms` until it has a `secret`."""
        request = pb.FinishLogin(login=login.id, redirect_query=encoded(redirect_query))
        return (await self.request(pb.Request(finish_login=request))).login

    # ---- The audit ----

    async def audit(
        self, session: str, *, follow: bool = False, after: int = 0
    ) -> AsyncStream[pb.AuditRecord]:
        """A session's records after that sequence number: so far, or until it is removed."""
        request = pb.ReadAudit(session=encoded(session), follow=follow, after_sequence=after)
        call = Call(self._connection, pb.Request(read_audit=request))
        return AsyncStream(call, Delimited(pb.AuditRecord))

    async def verify_audit(self, session: str = "") -> pb.AuditReport:
        request = pb.Request(verify_audit=pb.VerifyAudit(session=encoded(session)))
        return (await self.request(request)).audit_report

    # ---- The node. Keys and admin access are for root. ----

    async def create_key(
        self,
        name: str,
        *,
        tenant: str = "",
        ttl: float | None = None,
        may_share_kernel: bool = False,
        allow: Names = (),
        policies: Names = (),
        secrets: Names = (),
    ) -> pb.ApiKey:
        """Only this reply has the key itself."""
        request = pb.CreateKey(
            name=encoded(name),
            tenant=encoded(tenant),
            ttl_ms=positive("ttl", ttl, 1000),
            may_share_kernel=may_share_kernel,
            network=network_of(allow, policies, secrets),
        )
        return (await self.request(pb.Request(create_key=request))).key

    async def api_keys(self) -> list[pb.ApiKey]:
        return list((await self.request(pb.Request(list_keys=pb.ListKeys()))).keys.keys)

    async def remove_key(self, id_or_name: str) -> None:
        await self.request(pb.Request(remove_key=pb.RemoveKey(key=encoded(id_or_name))))

    async def diagnose(self) -> pb.Diagnosis:
        return (await self.request(pb.Request(diagnose=pb.Diagnose()))).diagnosis

    async def admin_access(self) -> pb.AdminAccess:
        return (await self.request(pb.Request(admin_access=pb.GetAdminAccess()))).admin_access

    async def _settings_of(self, source: bytes) -> pb.Session:
        if not source.strip().lower().startswith(b"snap-"):
            return (await self.session(source.decode())).info
        # They come at the end of a read, and the shortest compares the snapshot with itself.
        request = pb.ReadSnapshot(source=source, since=source)
        return (await self.request(pb.Request(read_snapshot=request))).snapshot.settings
