"""Python's values as parts of requests."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence

from . import pb
from .errors import InvalidError

Text = str | bytes | os.PathLike[str]
Argv = str | Sequence[Text]
Names = str | Iterable[str]
Environment = Mapping[str, str] | None


def encoded(text: Text | None) -> bytes:
    if text is None:
        return b""
    raw = os.fspath(text)
    return raw if isinstance(raw, bytes) else raw.encode(errors="surrogateescape")


def each_encoded(names: Names) -> list[bytes]:
    """A string is one name, and not its letters."""
    return [encoded(name) for name in ([names] if isinstance(names, str) else names)]


def new_token() -> bytes:
    return os.urandom(12).hex().encode()


def positive(name: str, value: float | None, scale: int = 1) -> int:
    """Zero for None, which the node takes for its default or for no limit."""
    if value is None:
        return 0
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InvalidError(f"{name} must be a number above zero, or None; it is {value!r}")
    return math.ceil(round(value * scale, 3)) or 1


def labels_of(labels: Mapping[str, str] | None) -> list[pb.Label]:
    return [pb.Label(key=encoded(k), value=encoded(v)) for k, v in (labels or {}).items()]


def defaults_of(env: Environment, workdir: Text | None, user: str | int | None) -> pb.Defaults:
    variables = []
    for name, value in (env or {}).items():
        if "=" in name:
            raise InvalidError(f"the variable's name {name!r} has '=' in it")
        variables.append(encoded(name) + b"=" + encoded(value))
    user_name = None if user is None else str(user)
    return pb.Defaults(env=variables, workdir=encoded(workdir), user=encoded(user_name))


def network_of(rules: Names, policies: Names, secrets: Names, purpose: str = "") -> pb.Network:
    return pb.Network(
        rules=each_encoded(rules),
        policies=each_encoded(policies),
        secrets=each_encoded(secrets),
        purpose=encoded(purpose),
    )


def startup_of(start: str, ready: str) -> pb.Startup | None:
    if ready and not start:
        raise InvalidError("ready needs start")
    return pb.Startup(command=encoded(start), ready=encoded(ready)) if start else None


def session_call(session: str) -> tuple[pb.Request, pb.GuestRequest]:
    """The second is within the first, to be filled."""
    request = pb.Request()
    request.session_call.session = encoded(session)
    return request, request.session_call.request


def exec_request(
    session: str,
    command: Argv,
    env: Environment,
    workdir: Text | None,
    user: str | int | None,
    timeout: float | None,
    terminal: tuple[int, int] | None = None,
) -> tuple[pb.Request, pb.Exec]:
    request, inner = session_call(session)
    asked = inner.exec
    asked.argv.extend(
        map(encoded, ["/bin/sh", "-c", command] if isinstance(command, str) else command)
    )
    asked.token = new_token()
    asked.timeout_ms = positive("timeout", timeout, 1000)
    if env or workdir is not None or user is not None:
        asked.settings.CopyFrom(defaults_of(env, workdir, user))
    if terminal:
        asked.terminal.CopyFrom(pb.Terminal(rows=terminal[0], columns=terminal[1]))
    return request, asked


def transfer_request(session: str, direction: pb.Transfer.Direction, *words: Text) -> pb.Request:
    request, inner = session_call(session)
    inner.exec.token = new_token()
    inner.exec.no_input = direction == pb.Transfer.DOWNLOAD
    inner.exec.transfer.CopyFrom(pb.Transfer(direction=direction, arguments=map(encoded, words)))
    return request
