"""From an address to a socket on which a node has said hello. It blocks."""

import functools
import os
import re
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from ._multiplexer import Multiplexer
from .errors import DeniedError, InterruptionError, InvalidError, ProtocolError, SpaceError

DEFAULT_ADDRESS = "unix:/var/lib/space/space.sock"

_PATIENCE_SECONDS = 15
_SEPARATOR = re.compile(r",(?=\s*(?:unix:|tls://|,|$))", re.IGNORECASE)  # A path may have commas.
# A node that has vanished counts as lost after 40 s. Not every system has all of these.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 40_000,
}


@dataclass(frozen=True)
class Address:
    text: str
    path: str = ""
    host: str = ""
    port: int = 0


def parse_address(text: str) -> Address:
    text = text.strip()
    if text.lower().startswith("unix:") and (path := text[len("unix:") :]):
        return Address(text, path=path)
    if "@" in text:
        raise InvalidError("an address takes no user or key: put the key in SPACE_API_KEY")
    try:
        url = urlsplit(text)
        if url.scheme == "tls" and url.hostname and url.port and url.path in ("", "/"):
            return Address(text, host=url.hostname, port=url.port)
    except ValueError:
        pass
    raise InvalidError(f"the address {text!r} should be unix:PATH or tls://HOST:PORT")


def _setting(given: str | os.PathLike[str] | None, variable: str) -> str:
    return (os.environ.get(variable, "") if given is None else os.fspath(given)).strip()


class Dialer:
    def __init__(
        self, address: str | None, api_key: str | None, ca_file: str | os.PathLike[str] | None
    ) -> None:
        parts = _SEPARATOR.split(_setting(address, "SPACE_ADDR"))
        listed = [part for part in parts if part.strip()]
        self._addresses = [parse_address(part) for part in listed or [DEFAULT_ADDRESS]]
        self._api_key = _setting(api_key, "SPACE_API_KEY").encode()
        self._ca_file = _setting(ca_file, "SPACE_CA_FILE")
        if not self._api_key and any(address.host for address in self._addresses):
            raise InvalidError(
                "a remote node needs an API key, in api_key or SPACE_API_KEY: its operator makes "
                "one with 'space key create'"
            )

    def dial(self) -> tuple[socket.socket, Multiplexer]:
        """Tries each address in turn, and next time starts with the one that answered."""
        failures: list[SpaceError] = []
        for index, address in enumerate(self._addresses):
            try:
                link = self._dial(address)
            except (OSError, SpaceError) as error:
                failures.append(_explained(error, address))
            else:
                self._addresses = self._addresses[index:] + self._addresses[:index]
                return link
        # While one of them may come back, another's refusal is not the last word.
        may_return = any(isinstance(failure, InterruptionError) for failure in failures)
        kind = InterruptionError if may_return else type(failures[0])
        raise kind("; ".join(map(str, failures)))

    def _dial(self, address: Address) -> tuple[socket.socket, Multiplexer]:
        wire = self._connect_remote(address) if address.host else socket.socket(socket.AF_UNIX)
        try:
            wire.settimeout(_PATIENCE_SECONDS)
            if address.path:
                wire.connect(address.path)
            return wire, _greet(wire, self._api_key if address.host else b"")
        except BaseException:
            wire.close()
            raise

    def _connect_remote(self, address: Address) -> socket.socket:
        context = self._trust
        with socket.create_connection((address.host, address.port), _PATIENCE_SECONDS) as plain:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    plain.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            return context.wrap_socket(plain, server_hostname=address.host.removesuffix("."))

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        # Unlike the default context, it takes the same certificates as the C++ client.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self._ca_file:
            context.load_default_certs()
            return context
        try:
            context.load_verify_locations(self._ca_file)
        except OSError as error:
            raise InvalidError(f"the CA file {self._ca_file!r}: {error}") from None
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _greet(wire: socket.socket, api_key: bytes) -> Multiplexer:
    frames = Multiplexer(api_key)
    try:
        wire.sendall(frames.outgoing.popleft())
    except BrokenPipeError:
        wire.setblocking(False)  # A node that has hung up may have said why.
    while not frames.is_greeted:
        if not (count := wire.recv_into(frames.room())):
            raise InterruptionError("the connection was closed")
        frames.received(count, set())
    wire.setblocking(False)
    return frames


def _explained(error: OSError | SpaceError, address: Address) -> SpaceError:
    node = f"spaced at {address.text}"
    if isinstance(error, SpaceError):
        return type(error)(f"{node}: {error}")
    if isinstance(error, ssl.SSLCertVerificationError):
        return DeniedError(
            f"{node}: its certificate is not trusted ({error.verify_message}); ca_file or "
            "SPACE_CA_FILE names the certificate of the authority that signed it"
        )
    if isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL:
        return ProtocolError(f"{node}: the TLS handshake failed: {error.reason}")
    if isinstance(error, PermissionError):
        return DeniedError(f"{node}: {error.strerror}")
    return InterruptionError(
        f"cannot reach {node} ({error.strerror or error}): start it, or set SPACE_ADDR"
    )
