"""Reads a tar stream that may be hostile, forwards only and in bounded memory. It blocks."""

import tarfile
from collections.abc import Callable, Iterator
from typing import IO, cast

from .errors import ProtocolError

_MAX_HEADER_BYTES = 8 << 20  # Of one entry, with its map of holes.
_MAX_RECORD_BYTES = 64 << 10
_MAX_TRAILING_BYTES = 1 << 20
_END_BLOCK = bytes(tarfile.BLOCKSIZE)
_PARSING_ERRORS = (tarfile.TarError, ValueError, IndexError, RecursionError, MemoryError)


def damaged() -> ProtocolError:
    return ProtocolError("the archive from the sandbox is damaged or cut short")


class ArchiveReader:
    """`tarfile` parses the headers, and takes this for its file. The data passes it by."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = memoryview(b"")
        self._position = 0
        self._header_room = 0
        self._last_read = b""
        self._failure: Exception | None = None
        self._parser: tarfile.TarFile | None = None

    def next_entry(self) -> tarfile.TarInfo | None:
        """Nothing once the archive and `blocks` have both ended well."""
        self._header_room = _MAX_HEADER_BYTES
        try:
            if not self._parser:
                self._parser = tarfile.TarFile(fileobj=cast(IO[bytes], self), encoding="utf-8")
            entry = self._parser.next()
        except _PARSING_ERRORS:
            raise self._failure or damaged() from None
        vars(self._parser)["members"].clear()
        # tarfile takes a bad header for the end, and hoards global ones.
        if (entry is None and self._last_read != _END_BLOCK) or self._parser.pax_headers:
            raise damaged()
        if entry is None:
            self._drain()
        return entry

    def read_data(self, entry: tarfile.TarInfo, write: Callable[[int, memoryview], None]) -> None:
        """Gives each piece of a file with its offset. Holes are left out."""
        extents = cast(list[tuple[int, int]] | None, entry.sparse)
        end = 0
        for start, size in [(0, entry.size)] if extents is None else extents:
            if start < end or size < 0 or start + size > entry.size:
                raise damaged()
            end = start
            for piece in self._pieces(size):
                write(end, piece)
                end += len(piece)

    def read(self, size: int) -> bytes:
        self._header_room -= size
        if not 0 <= size <= _MAX_RECORD_BYTES or self._header_room < 0:
            raise damaged()
        self._last_read = b"".join(self._pieces(size))
        return self._last_read

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if not 0 <= position - self._position <= _MAX_RECORD_BYTES:
            raise damaged()
        for _ in self._pieces(position - self._position):
            pass

    def _next_block(self) -> bytes | None:
        try:
            return next(self._blocks, None)
        except Exception as error:
            self._failure = error  # It may be a ValueError, like tarfile's own.
            raise

    def _pieces(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            if not self._block:
                if (block := self._next_block()) is None:
                    raise damaged()
                self._block = memoryview(block)
            piece, self._block = self._block[:size], self._block[size:]
            self._position += len(piece)
            size -= len(piece)
            yield piece

    def _drain(self) -> None:
        trailing = 0
        for block in self._blocks:
            trailing += len(block)
            if trailing > _MAX_TRAILING_BYTES:
                raise ProtocolError("the sandbox sent data after the end of the archive")
