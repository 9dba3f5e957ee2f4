"""Reads what a program prints for --help, and likewise for each of its commands."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADING = re.compile(r"([A-Z][a-z]+):")
ROW = re.compile(r" +(\S.*?)(?: {2,}(.*))?")
CONTINUED = " " * 8  # Deeper than an option that has no letter.


@dataclass
class Row:
    term: str  # "-e, --env NAME[=VALUE]"
    meaning: str


@dataclass
class Help:
    words: list[str]  # ["space", "template", "import"]
    usage: str = ""  # What follows the words.
    prose: list[str] = field(default_factory=list)
    rows: dict[str, list[Row]] = field(default_factory=dict)  # By heading.
    examples: list[str] = field(default_factory=list)
    has_command_pages: bool = False

    @property
    def summary(self) -> str:
        return re.split(r"\.(?: |$)", self.prose[0])[0]


def parse(words: list[str], text: str) -> Help:
    page = Help(words)
    heading = ""
    row: Row | None = None
    for line in text.splitlines():
        if not line:
            heading, row = "", None
        elif line.startswith("Usage: "):
            page.usage = line.removeprefix(f"Usage: {' '.join(words)}").strip()
        elif match := HEADING.fullmatch(line):
            heading = match[1]
            page.has_command_pages |= heading == "Commands"
        elif heading == "Examples":
            page.examples.append(line.removeprefix("  "))
        elif row and line.startswith(CONTINUED):
            row.meaning = f"{row.meaning} {line.strip()}".lstrip()
        elif match := ROW.fullmatch(line):
            implied = "Options" if match[1].startswith("-") else "Commands"
            row = Row(match[1], match[2] or "")
            page.rows.setdefault(heading or implied, []).append(row)
        else:
            page.prose.append(line)
    if not page.prose:
        raise ValueError(f"'{' '.join(words)} --help' does not say what it does")
    return page


def read_all(program: Path, *command: str) -> Iterator[Help]:
    text = subprocess.check_output(
        [program, *command, "--help"], stdin=subprocess.DEVNULL, encoding="utf-8"
    )
    page = parse([program.name, *command], text)
    yield page
    if page.has_command_pages:
        for row in page.rows["Commands"]:
            yield from read_all(program, *command, row.term.split()[0])
