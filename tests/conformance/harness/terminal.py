"""A client on a terminal of the test's."""

import fcntl
import os
import select
import struct
import termios

from .waiting import PATIENCE, eventually


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.unread = b""
        self.resize(24, 80)

    def close(self):
        os.close(self.master)
        os.close(self.slave)

    def start(self, space, *args):
        return space.start(
            *args,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env={"TERM": "xterm"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def type(self, keys):
        os.write(self.master, keys)

    def forget(self):
        """Drops what has been shown so far."""
        while select.select([self.master], [], [], 0)[0]:
            os.read(self.master, 65536)
        self.unread = b""

    def expect(self, text):
        """Reads through `text`, and returns what came before it."""
        while text not in self.unread:
            ready, _, _ = select.select([self.master], [], [], PATIENCE)
            assert ready, f"the terminal shows {self.unread!r}, not {text!r}"
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text)
        return before

    def wait(self, client):
        """Reads on, so that the client can finish, and returns its status."""

        def has_ended():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 65536)
            return client.poll() is not None

        eventually(has_ended, "the client to end")
        return client.returncode
