"""Usage: relay HOST PORT. Joins a TCP connection to standard input and output.

Exits with 0 when the other end has closed it, or else with the number of the error.
"""

import _socket
import _thread
import os
import sys

connection = _socket.socket()
connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)


def send_all():
    try:
        while data := os.read(0, 1 << 18):
            connection.sendall(data)
        connection.shutdown(_socket.SHUT_WR)
    except OSError:
        pass  # What the other end sent first is still to be read.


try:
    connection.connect((sys.argv[1].encode(), int(sys.argv[2])))
    _thread.start_new_thread(send_all, ())
    while data := connection.recv(1 << 18):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
except OSError as error:
    os._exit(error.errno)
os._exit(0)
