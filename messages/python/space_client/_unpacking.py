"""Copies a hostile archive out. docs/copying.md has the rules. It blocks.

All goes into a hidden folder, and moves into place only when it is whole and nothing is refused.
In there, each entry is new and is made in a folder that we made, so no path passes through a link.
"""

import contextlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ._archive_reader import ArchiveReader, damaged
from ._git_guard import GitGuard
from .errors import DeniedError, ExistsError, InvalidError, LimitError, ProtocolError

_MAX_LISTING_BYTES = 1 << 30
_ENTRY_BYTES = 256
_MAX_DEPTH = 512  # shutil.rmtree recurses.
_COMPARED_BYTES = 1 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(slots=True)
class _Entry:
    is_folder: bool
    is_link: bool
    mode: int
    modified: float


def top_of(archive: ArchiveReader) -> tarfile.TarInfo:
    top = archive.next_entry()
    if top is None or top.name.strip("./") or not (top.isreg() or top.isdir()):
        raise ProtocolError("the sandbox sent neither a file nor a folder")
    return top


def unpack(archive: ArchiveReader, source: str, destination: str, force: bool) -> None:
    top = top_of(archive)
    folder, name = _place(source, destination, top.isdir())
    with contextlib.ExitStack() as stack:
        root = os.open(folder, _FOLDER)
        stack.callback(os.close, root)
        hidden = f".space-{os.urandom(8).hex()}"
        os.mkdir(hidden, stat.S_IRWXU, dir_fd=root)
        stack.callback(shutil.rmtree, hidden, dir_fd=root)
        staging = _Staging(os.open(hidden, _FOLDER, dir_fd=root), root, name)
        stack.callback(os.close, staging.fd)

        if name:
            staging.add(name, top, archive)
        while entry := archive.next_entry():
            staging.add(staging.path_of(entry.name), entry, archive)
        changes = staging.changes()
        guard = GitGuard(folder / hidden, folder, name)
        for path, change in changes.items():
            if not force and guard.forbids(path, change.is_folder, change.is_link):
                raise DeniedError(
                    f"git would take {str(folder / path)!r} for a hook or for configuration, which "
                    "can run programs on this machine; nothing was copied. To copy it, use force"
                )
        staging.commit(changes)


def _place(source: str, destination: str, is_folder: bool) -> tuple[Path, str]:
    """The real path of a folder, and the name in it. That is empty for the folder itself."""
    if not destination:
        raise InvalidError("the destination is empty")
    if os.path.islink(destination):  # An earlier copy may have planted it.
        raise DeniedError(
            f"{destination!r} is a symbolic link, which a download does not follow; name its target"
        )
    folder, name = os.path.split(destination)
    if os.path.isdir(destination) or name in ("", ".", ".."):
        folder, name = destination, "" if is_folder else os.path.basename(source)
        if not is_folder and name in ("", ".", ".."):
            raise ProtocolError("the sandbox sent a file in place of a folder")
    os.makedirs(folder or ".", exist_ok=True)
    return Path(folder).resolve(), name


class _Staging:
    def __init__(self, fd: int, destination: int, top: str) -> None:
        self.fd = fd
        self._destination = destination
        self._top = top
        self._entries: dict[str, _Entry] = {}  # A folder comes before what is in it.
        self._listing_bytes = 0

    def path_of(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts or not parts or "\0" in name:
            raise ProtocolError(f"the sandbox sent the path {name!r}, which leaves the copy")
        if len(parts) > _MAX_DEPTH:
            raise LimitError(f"the sandbox sent folders more than {_MAX_DEPTH} deep")
        return "/".join([self._top, *parts] if self._top else parts)

    def add(self, path: str, entry: tarfile.TarInfo, archive: ArchiveReader) -> None:
        parent = os.path.dirname(path)
        if parent and not (parent in self._entries and self._entries[parent].is_folder):
            raise ProtocolError(f"the sandbox sent {path!r}, which is in no folder of the copy")
        self._listing_bytes += _ENTRY_BYTES + len(path)
        if self._listing_bytes > _MAX_LISTING_BYTES:
            raise LimitError("the copy has too many entries")
        made = _Entry(entry.isdir(), entry.issym(), entry.mode & 0o777, entry.mtime)
        try:
            self._make(path, entry, made, archive)
        except FileExistsError:
            raise ProtocolError(f"the sandbox sent {path!r} twice") from None
        except (OverflowError, ValueError) as error:
            raise error if isinstance(error, InvalidError) else damaged() from None
        self._entries[path] = made

    def _make(
        self, path: str, entry: tarfile.TarInfo, made: _Entry, archive: ArchiveReader
    ) -> None:
        if entry.islnk():
            first = self._entries.get(target := self.path_of(entry.linkname))
            if not first or first.is_folder:
                raise ProtocolError(
                    f"the sandbox sent {path!r}, a hard link to no file of the copy"
                )
            made.is_link = first.is_link
            os.link(target, path, src_dir_fd=self.fd, dst_dir_fd=self.fd, follow_symlinks=False)
            return
        if entry.isdir():
            os.mkdir(path, stat.S_IRWXU, dir_fd=self.fd)
        elif entry.issym():
            os.symlink(entry.linkname, path, dir_fd=self.fd)
        elif entry.isfifo():
            os.mkfifo(path, made.mode, dir_fd=self.fd)
        elif entry.isreg():
            self._write(path, entry, made.mode, archive)
        else:
            raise ProtocolError(f"the sandbox sent {path!r}, which is a device or the like")
        os.utime(path, (made.modified,) * 2, dir_fd=self.fd, follow_symlinks=False)

    def _write(self, path: str, entry: tarfile.TarInfo, mode: int, archive: ArchiveReader) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.fd)

        def write(offset: int, data: memoryview) -> None:
            while data:
                count = os.pwrite(fd, data, offset)
                offset, data = offset + count, data[count:]

        try:
            archive.read_data(entry, write)
            if entry.sparse is not None:
                os.ftruncate(fd, entry.size)
            os.fchmod(fd, mode)
        finally:
            os.close(fd)

    def changes(self) -> dict[str, _Entry]:
        """What is not there already. Fails on anything that could not be moved."""
        changes = {}
        for path, entry in self._entries.items():
            if os.path.dirname(path) in changes or self._is_change(path, entry):
                changes[path] = entry
        return changes

    def commit(self, changes: dict[str, _Entry]) -> None:
        for path in changes:
            if os.path.dirname(path) not in changes:
                with self._target(os.path.dirname(path)) as parent:
                    name = os.path.basename(path)
                    os.rename(path, name, src_dir_fd=self.fd, dst_dir_fd=parent)
        # Only now, since their own modes might not have let them be filled or moved.
        for path, entry in reversed(changes.items()):
            if entry.is_folder:
                with self._target(path) as folder:
                    os.utime(folder, (entry.modified,) * 2)
                    os.fchmod(folder, entry.mode)

    @contextlib.contextmanager
    def _target(self, path: str) -> Iterator[int]:
        """Opens a folder within the destination, through no link."""
        fd = os.dup(self._destination)
        try:
            for name in filter(None, path.split("/")):
                fd, outer = os.open(name, _FOLDER, dir_fd=fd), fd
                os.close(outer)
            yield fd
        finally:
            os.close(fd)

    def _is_change(self, path: str, entry: _Entry) -> bool:
        name = os.path.basename(path)
        with self._target(os.path.dirname(path)) as parent:
            with contextlib.suppress(FileNotFoundError):
                existing = os.lstat(name, dir_fd=parent)
                _check_replaceable(path, existing.st_mode, entry.is_folder)
                if entry.is_folder or self._is_identical(path, parent, existing):
                    return False
            if os.fstat(parent).st_dev != os.fstat(self.fd).st_dev:
                raise InvalidError(f"{path!r} is on another filesystem; copy its folder by itself")
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=parent):
                raise DeniedError(f"cannot write to the folder of {path!r}")
        return True

    def _is_identical(self, path: str, parent: int, existing: os.stat_result) -> bool:
        name, staged = os.path.basename(path), os.lstat(path, dir_fd=self.fd)
        if (staged.st_mode, staged.st_size) != (existing.st_mode, existing.st_size):
            return False
        if stat.S_ISLNK(staged.st_mode):
            return os.readlink(path, dir_fd=self.fd) == os.readlink(name, dir_fd=parent)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            contextlib.suppress(PermissionError),
            open(os.open(path, flags, dir_fd=self.fd), "rb") as ours,
            open(os.open(name, flags, dir_fd=parent), "rb") as theirs,
        ):
            blocks = range(0, staged.st_size, _COMPARED_BYTES)
            return all(ours.read(_COMPARED_BYTES) == theirs.read(_COMPARED_BYTES) for _ in blocks)
        return False


def _check_replaceable(path: str, mode: int, by_folder: bool) -> None:
    if stat.S_ISDIR(mode) and not by_folder:
        raise ExistsError(f"{path!r} is a folder, which a file cannot replace")
    if by_folder and not stat.S_ISDIR(mode):
        what = "a symbolic link" if stat.S_ISLNK(mode) else "a file"
        raise ExistsError(f"{path!r} is {what}, which a folder cannot replace")
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) or stat.S_ISSOCK(mode):
        raise ExistsError(f"{path!r} is a device or a socket, which a copy does not replace")
