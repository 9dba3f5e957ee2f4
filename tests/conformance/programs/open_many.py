"""Usage: open_many COUNT HOST PORT SIZE

Opens that many connections, sends the first SIZE bytes of its input on each, and reads nothing.
Holds them until its input ends.
"""

import contextlib
import resource
import socket
import sys

count, host, port, size = sys.argv[1:]
data = sys.stdin.buffer.read(int(size))
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
address = (socket.gethostbyname(host), int(port))
held = []
for _ in range(int(count)):
    with contextlib.suppress(ConnectionError):
        held.append(socket.create_connection(address))
        held[-1].sendall(data)
print("ready", flush=True)
sys.stdin.read()
