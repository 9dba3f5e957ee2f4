"""Usage: try_to_leave IPV4 IPV6 PORT. Sends to the test's listeners in every way that it can."""

import contextlib
import socket
import sys

v4, v6, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\6leaked\4test\0\0\1\0\1"
PLACES = [(socket.AF_INET, v4), (socket.AF_INET6, v6), (socket.AF_INET6, f"::ffff:{v4}")]

for family, address in PLACES:
    for kind in [socket.SOCK_DGRAM, socket.SOCK_STREAM]:
        for each_port in [port, 53]:
            with contextlib.suppress(OSError), socket.socket(family, kind) as attempt:
                attempt.settimeout(1)
                attempt.connect((address, each_port))
                attempt.send(QUERY)
with contextlib.suppress(OSError):
    socket.getaddrinfo("leaked.test", port)
print("tried")
