"""Turns a file or a tree into the pax stream of an upload, whose top is called ".". It blocks."""

import fnmatch
import os
import stat
import tarfile
import time
from collections.abc import Iterator

from ._exchange import log
from ._secret_finder import SecretFinder
from .errors import InvalidError

BLOCK_BYTES = 1 << 20
_END = bytes(2 * tarfile.BLOCKSIZE)
_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
_READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


def _encoded(entry: tarfile.TarInfo) -> bytes:
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def pack_bytes(data: bytes, mode: int) -> bytes:
    entry = tarfile.TarInfo(".")
    entry.size, entry.mode, entry.mtime = len(data), mode, time.time()
    return b"".join([_encoded(entry), data, _padding(len(data)), _END])


def pack(path: str, leave_out: list[str], with_secrets: bool) -> Iterator[bytes]:
    """Follows `path` if it is a link, but none beneath it."""
    top = os.open(path, _READING)
    try:
        status = os.fstat(top)
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise InvalidError(f"{path!r} is neither a regular file nor a folder")
        batch: list[bytes] = []
        size = 0
        for piece in _Packer(path, leave_out, with_secrets).pieces(".", top, status):
            batch.append(piece)
            size += len(piece)
            if size >= BLOCK_BYTES:
                yield b"".join(batch)
                batch, size = [], 0
        yield b"".join([*batch, _END])
    finally:
        os.close(top)


class _Packer:
    def __init__(self, shown_root: str, leave_out: list[str], with_secrets: bool) -> None:
        self._shown_root = shown_root
        self._leave_out = leave_out
        self._secrets = None if with_secrets else SecretFinder(shown_root)
        self._first_names: dict[tuple[int, int], str] = {}

    def pieces(self, path: str, fd: int, status: os.stat_result) -> Iterator[bytes]:
        entry = self._describe(path, status)
        yield _encoded(entry)
        if entry.isdir():
            for name in sorted(os.listdir(fd)):
                yield from self._child(name if path == "." else f"{path}/{name}", fd, name)
        left = entry.size
        while left > 0:
            if not (data := os.read(fd, min(left, BLOCK_BYTES))):
                raise InvalidError(f"{self._shown(path)!r} shrank while it was read")
            left -= len(data)
            yield data
        yield _padding(entry.size)

    def _child(self, path: str, parent: int, name: str) -> Iterator[bytes]:
        if any(
            fnmatch.fnmatchcase(word, glob) for glob in self._leave_out for word in (name, path)
        ):
            return
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            fd = os.open(name, _READING | os.O_NOFOLLOW, dir_fd=parent)
            try:
                status = os.fstat(fd)
                if kind := self._kind_of_secret(path, fd, status):
                    log.warning("left out %r: %s that git does not track", self._shown(path), kind)
                else:
                    yield from self.pieces(path, fd, status)
            finally:
                os.close(fd)
        elif stat.S_IFMT(status.st_mode) in _KINDS:
            entry = self._describe(path, status)
            if entry.issym():
                entry.linkname = os.readlink(name, dir_fd=parent)
            yield _encoded(entry)
        else:
            log.warning("left out %r: a socket or a device", self._shown(path))

    def _kind_of_secret(self, path: str, fd: int, status: os.stat_result) -> str | None:
        if self._secrets and stat.S_ISREG(status.st_mode):
            return self._secrets.untracked_secret(path, fd)
        return None

    def _describe(self, path: str, status: os.stat_result) -> tarfile.TarInfo:
        entry = tarfile.TarInfo(path)
        entry.type = _KINDS[stat.S_IFMT(status.st_mode)]
        entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
        if entry.isreg() and status.st_nlink > 1:
            first = self._first_names.setdefault((status.st_dev, status.st_ino), path)
            if first != path:
                entry.type, entry.linkname = tarfile.LNKTYPE, first
        entry.size = status.st_size if entry.isreg() else 0
        return entry

    def _shown(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._shown_root, path))
