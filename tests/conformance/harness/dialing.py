"""Connections that start in a sandbox, and that the test reads and writes."""

import contextlib
import errno
import socket
import ssl
from urllib.parse import urlsplit

from . import programs
from .cli import finish
from .peer import Peer
from .waiting import PATIENCE

_trust_stores = {}


def sandbox_context(session):
    """Trusts what the sandbox trusts."""
    node = session.space.node
    if node not in _trust_stores:
        _trust_stores[node] = trusting(session.sh('cat "$SSL_CERT_FILE"').text())
    return _trust_stores[node]


def trusting(certificates):
    context = ssl.create_default_context(cadata=certificates)
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return context


class Dialed(Peer):
    """TLS is the default on port 443 only. `context` and `sni` change what its client does."""

    def __init__(self, session, host, port=None, tls=None, context=None, sni=None):
        tls = port in (None, 443) if tls is None else tls
        port = port or (443 if tls else 80)
        self.result = None
        ours, theirs = socket.socketpair()
        with theirs:
            relay = programs.argv("relay") if session.space.node.has_python else ["nc"]
            argv = ["exec", session.id, "--", *relay, host, str(port)]
            self.process = session.space.start(*argv, stdin=theirs, stdout=theirs)
        if tls:
            ours.settimeout(PATIENCE)
            context = context or sandbox_context(session)
            ours = context.wrap_socket(
                ours, server_hostname=sni or host, suppress_ragged_eofs=False
            )
        super().__init__(ours, host if port == (443 if tls else 80) else f"{host}:{port}")

    def outcome(self):
        """Waits for the other end to close, and returns the result of the `space exec`."""
        self.read_to_end()
        self.result = self.result or finish(self.process)
        return self.result

    def was_reset(self):
        """Needs Python in the sandbox."""
        return self.outcome().status == errno.ECONNRESET


def fetch(session, url, method="GET", headers=None, body=None):
    """One request on a connection of its own, which has ended when this returns."""
    parts = urlsplit(url)
    host = parts.netloc.partition(":")[0]
    with contextlib.closing(Dialed(session, host, parts.port, parts.scheme == "https")) as client:
        response = client.ask(url.partition(parts.netloc)[2] or "/", method, headers, body)
        client.finish_sending()
        client.outcome()
    return response


def echoes(client):
    """Whether an opaque connection to `servers.echo` works."""
    try:
        client.send(b"\0ping\n")
        return client.read(6) == b"\0ping\n"
    except (EOFError, ConnectionError):
        return False


def allowing(*rules):
    return [word for rule in rules for word in ("--allow", rule)]
