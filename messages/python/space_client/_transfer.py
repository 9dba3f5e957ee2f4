"""The client's end of a transfer: a stream of bytes one way, and the other side's verdict."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from . import pb
from ._archive_reader import ArchiveReader
from ._connection import Call
from ._exchange import log
from .errors import InterruptionError, InvalidError, LimitError, printable

T = TypeVar("T")

_MAX_REMARK_BYTES = 64 << 10


async def send_blocks(call: Call, blocks: Iterable[bytes]) -> None:
    """Takes them on a worker, since they come from files. Stops if the other side has ended."""
    driver = call.connection.driver

    def send() -> None:
        for block in blocks:
            if not driver.run(call.write(block)):
                break

    await driver.offload(send, call.close)


class Transfer(Call):
    _remarks = b""  # The guest's lines: each file that it left out, and last why it failed.

    async def finish_upload(self) -> None:
        self.exchange.end_input()
        while await self._next_blocks():
            pass

    async def receive(self, consume: Callable[[ArchiveReader], T]) -> T:
        """`consume` runs on a worker. The guest's failure comes to it in place of the end."""
        driver = self.connection.driver

        def blocks() -> Iterator[bytes]:
            while batch := driver.run(self._next_blocks()):
                yield from batch

        return await driver.offload(lambda: consume(ArchiveReader(blocks())), self.close)

    async def _next_blocks(self) -> list[bytes]:
        blocks: list[bytes] = []
        while (not blocks or self.exchange.unread) and (output := await self.read()):
            if output.is_stderr:
                self._remarks = (self._remarks + output.data)[-_MAX_REMARK_BYTES:]
            else:
                blocks.append(output.data)
        if not blocks:
            self._judge((await self.reply()).exit)
        return blocks

    def _judge(self, end: pb.Exit) -> None:
        lines = printable(self._remarks).splitlines()
        if end.reason == pb.Exit.EXITED and end.status == 0:
            for line in lines:
                log.warning("%s", line)
        elif end.reason == pb.Exit.EXITED and lines:
            raise InvalidError(f"in the sandbox: {lines[-1]}")
        elif end.HasField("out_of_memory"):
            raise LimitError("the sandbox ran out of memory")
        elif end.message:
            raise InvalidError(f"in the sandbox: {printable(end.message)}")
        else:
            raise InterruptionError(
                f"the sandbox's end of the copy stopped with status {end.status}"
            )
