"""Servers that record what reaches them."""

import contextlib
import queue
import socket
import threading

from .peer import Peer
from .waiting import PATIENCE


class Server:
    """Each connection goes to `serve(peer)` on a thread of its own, or else waits for `accept`."""

    def __init__(self, host, address, serve=None):
        self.host = host
        self.address = address
        self.serve = serve
        self.listeners = []
        self.connections = 0  # Also those whose TLS handshake failed.
        self.peers = []
        self.waiting = queue.Queue()

    def listen(self, listener, context=None):
        self.listeners.append(listener)
        threading.Thread(target=self._accept_all, args=[listener, context], daemon=True).start()

    @property
    def port(self):
        return self.listeners[0].getsockname()[1]

    def accept(self):
        return self.waiting.get(timeout=PATIENCE)

    def received(self):
        return b"".join(peer.received for peer in self.peers)

    def _accept_all(self, listener, context):
        with contextlib.suppress(OSError):
            while True:
                connected, _ = listener.accept()
                self.connections += 1
                threading.Thread(target=self._greet, args=[connected, context], daemon=True).start()

    def _greet(self, connected, context):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, EOFError):
            if context:
                connected = context.wrap_socket(connected, True, suppress_ragged_eofs=False)
            peer = Peer(connected)
            self.peers.append(peer)
            if not self.serve:
                self.waiting.put(peer)
                return
            with contextlib.closing(peer):
                self.serve(peer)

    def close(self):
        while self.listeners:
            with self.listeners.pop() as listener:
                listener.shutdown(socket.SHUT_RDWR)
        for peer in self.peers:
            peer.close()


def echo(peer):
    while True:
        peer.send(peer.read(max(1, len(peer.received) - peer.offset)))


def hello(request, peer):
    peer.reply(b"" if request.method == "HEAD" else b"hello")


class WebServer(Server):
    """`answer(request, peer)` gets each whole request. `requests` has those cut short too."""

    def __init__(self, host, address, answer):
        super().__init__(host, address, self._answer_all)
        self.answer = answer
        self.requests = []

    def _answer_all(self, peer):
        while True:
            request = peer.read_head()
            self.requests.append(request)
            self.answer(peer.read_body(request), peer)
            if request.line.endswith("1.0") or (request["Connection"] or "").lower() == "close":
                peer.finish_sending()
                return
