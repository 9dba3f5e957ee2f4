"""The DNS server that the node's host uses."""

import ipaddress
import socketserver
import struct
import threading

TYPES = {4: 1, 6: 28}  # A and AAAA, by IP version.
ANSWER, NO_SUCH_NAME = 0x8180, 0x8183


class Resolver(socketserver.UDPServer):
    """`names` maps a name to its addresses, or to an iterator with those of each A query."""

    def __init__(self, address):
        super().__init__((address, 53), None)
        self.unanswered = []
        self.forget()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def forget(self):
        self.names = {}
        self.asked = []
        self.ignored = None  # The ending of names that get no answer until the next `forget`.
        while self.unanswered:  # Or they would be asked again during a later test.
            self.finish_request(*self.unanswered.pop())

    def finish_request(self, request, client_address):
        query, end, labels = request[0], 12, []
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode("latin-1"))
            end += 1 + query[end]
        name, (kind,) = ".".join(labels).lower(), struct.unpack_from("!H", query, end + 1)
        self.asked.append(name)
        if self.ignored and name.endswith(self.ignored):
            self.unanswered.append((request, client_address))
            return
        known = self.names.get(name, [])
        if not isinstance(known, list):
            known = next(known) if kind == TYPES[4] else []
        records = [
            struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
            for address in map(ipaddress.ip_address, known)
            if TYPES[address.version] == kind
        ]
        flags = ANSWER if name in self.names else NO_SUCH_NAME
        head = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        self.socket.sendto(head + query[12 : end + 5] + b"".join(records), client_address)

    def close(self):
        self.shutdown()
        self.server_close()
