"""What a command gives back."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from . import pb
from .errors import CommandError, printable

_EXPLAINED_STDERR_BYTES = 2000


class Output(NamedTuple):
    data: bytes
    is_stderr: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    exit: pb.Exit
    stdout: bytes
    stderr: bytes

    @property
    def status(self) -> int:
        """As a shell would give it: 124 after a timeout, and 125 to 127 if it could not start."""
        return self.exit.status

    @property
    def text(self) -> str:
        """`stdout` as UTF-8."""
        return self.stdout.decode(errors="replace")

    def check(self) -> Self:
        if self.status != 0:
            raise CommandError(self)
        return self

    def explain(self) -> str:
        """How it ended, what it was denied, and the end of `stderr`."""
        end = self.exit
        how = "timed out" if end.reason == pb.Exit.TIMED_OUT else "ended"
        lines = [f"the command {how} with status {end.status}", printable(end.message)]
        if end.HasField("out_of_memory"):
            lines.append(f"out of memory: the limit is {end.out_of_memory.limit_bytes} bytes")
        for denial in end.denials:
            remedy = f"; the rule {printable(denial.rule)!r} would allow it" if denial.rule else ""
            lines.append(
                f"denied {printable(denial.destination)}: {printable(denial.reason)}{remedy}"
            )
        lines.append(printable(self.stderr[-_EXPLAINED_STDERR_BYTES:].strip()))
        return "\n".join(filter(None, lines))
