"""A host disk of the test's own, which can fill up and lose power."""

import errno
import os
import subprocess
import tempfile
from pathlib import Path

from .waiting import eventually

SIZE = 1 << 30  # The least on which a node can make both of its images.


def _run(*argv):
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    return subprocess.check_output(argv, env=environment, text=True).strip()


class Disk:
    @staticmethod
    def is_private():
        return b"isolated\0--inside" in Path("/proc/1/cmdline").read_bytes()

    def __init__(self, parent, gibibytes=1):
        self.path = Path(tempfile.mkdtemp(prefix="disk-", dir=parent))
        self.image = self.path.with_suffix(".img")
        self.image.touch()
        os.truncate(self.image, gibibytes * SIZE)
        eager = "lazy_itable_init=0,lazy_journal_init=0"
        _run("mkfs.ext4", "-q", "-m", "0", "-E", eager, self.image)
        self._mount()

    def _mount(self):
        # A long commit interval leaves unwritten all that nobody flushed.
        _run("mount", "-o", "loop,commit=300", self.image, self.path)

    def close(self):
        _run("umount", "--lazy", self.path)
        self.image.unlink()

    def fill(self, leaving=0):
        with (self.path / "filler").open("ab") as filler:
            step = SIZE
            while step >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2
            filler.truncate(os.fstat(filler.fileno()).st_size - leaving)

    def make_room(self):
        (self.path / "filler").unlink()

    def copy_what_is_written(self):
        """The device at one instant, without what the kernel has yet to write to it."""
        copy = self.path.with_suffix(".copy")
        device = self.path.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")

        def copied_undisturbed():
            before = counters.read_text().split()
            _run("cp", "--sparse=always", self.image, copy)
            return counters.read_text().split() == before and before[8] == "0"  # None in flight.

        eventually(copied_undisturbed, "the disk to be still")
        return copy

    def replace_with(self, copy):
        _run("umount", "--lazy", self.path)
        copy.replace(self.image)
        self._mount()
