"""The exceptions: one for each code of `pb.Error`, and one for a command that failed."""

from typing import TYPE_CHECKING

from . import pb

if TYPE_CHECKING:
    from .results import Result


def printable(text: str | bytes) -> str:
    """A sandbox chooses some of a message's words, and they may end up on a terminal."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


class SpaceError(Exception):
    """The base of all the others, and itself a fault within the node."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InvalidError(SpaceError, ValueError):
    """The input is wrong. The message says how."""


class NotFoundError(SpaceError, LookupError):
    """There is no such thing, or it is another tenant's."""


class ExistsError(SpaceError):
    """The name or the place is taken."""


class DeniedError(SpaceError):
    """A key, a certificate or a rule is against it."""


class LimitError(SpaceError):
    """A stated limit, or the node's capacity."""


class WrongStateError(SpaceError):
    """Not in the present state of the session or the client."""


class InterruptionError(SpaceError, ConnectionError):
    """The node cannot be reached, or went away and did not come back in time."""


class SandboxLostError(SpaceError):
    """The sandbox ended beneath the command."""


class ProtocolError(SpaceError):
    """The other side sent nonsense."""


class UnsupportedError(SpaceError):
    """The host or the backend lacks something."""


class CommandError(SpaceError):
    """A command did not exit with 0."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return printable(self.result.explain())


_BY_CODE: dict[int, type[SpaceError]] = {
    pb.Error.INVALID: InvalidError,
    pb.Error.NOT_FOUND: NotFoundError,
    pb.Error.EXISTS: ExistsError,
    pb.Error.DENIED: DeniedError,
    pb.Error.LIMIT: LimitError,
    pb.Error.WRONG_STATE: WrongStateError,
    pb.Error.INTERRUPTED: InterruptionError,
    pb.Error.SANDBOX_LOST: SandboxLostError,
    pb.Error.PROTOCOL: ProtocolError,
    pb.Error.UNSUPPORTED: UnsupportedError,
}


def from_wire(error: pb.Error) -> SpaceError:
    return _BY_CODE.get(error.code, SpaceError)(printable(error.message))
