"""The Python client of SPACE. docs/python.md is its manual."""

from . import pb
from ._blocking import Client, Command, PortConnection, Session, Stream
from ._client import AsyncClient
from ._session import AsyncSession
from ._streams import AsyncCommand, AsyncPortConnection, AsyncStream
from .errors import (
    CommandError,
    DeniedError,
    ExistsError,
    InterruptionError,
    InvalidError,
    LimitError,
    NotFoundError,
    ProtocolError,
    SandboxLostError,
    SpaceError,
    UnsupportedError,
    WrongStateError,
)
from .results import Output, Result

__all__ = [
    "AsyncClient",
    "AsyncCommand",
    "AsyncPortConnection",
    "AsyncSession",
    "AsyncStream",
    "Client",
    "Command",
    "CommandError",
    "DeniedError",
    "ExistsError",
    "InterruptionError",
    "InvalidError",
    "LimitError",
    "NotFoundError",
    "Output",
    "PortConnection",
    "ProtocolError",
    "Result",
    "SandboxLostError",
    "Session",
    "SpaceError",
    "Stream",
    "UnsupportedError",
    "WrongStateError",
    "pb",
]
