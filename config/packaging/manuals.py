"""Usage: manuals.py VERSION OUT SECTION=PROGRAM...

Turns the programs' own help into man pages, in OUT/man, and into the table from which shells
complete, OUT/words.tsv.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from help_text import Help, read_all

# Left alone, these would become typographic characters, which no shell takes.
ROFF_ESCAPES = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}


def roff(text: str) -> str:
    escaped = (ROFF_ESCAPES.get(c, c if c.isascii() else rf"\[u{ord(c):04X}]") for c in text)
    return r"\&" + "".join(escaped)


def name_of(page: Help) -> str:
    return "-".join(page.words)


def is_related(page: Help, other: Help) -> bool:
    both_programs = len(page.words) == len(other.words) == 1 and page is not other
    return both_programs or page.words[:-1] == other.words or other.words[:-1] == page.words


def man_page(page: Help, section: str, version: str, related: list[str]) -> Iterator[str]:
    yield f'.TH {name_of(page).upper()} {section} "" "SPACE {version}" "SPACE Manual"'
    yield from [".nh", ".ad l", ".SH NAME", rf"{name_of(page)} \- {roff(page.summary)}"]
    yield from [".SH SYNOPSIS", rf"\fB{roff(' '.join(page.words))}\fR {roff(page.usage)}"]
    yield ".SH DESCRIPTION"
    for line in page.prose:
        yield from [roff(line), ".br"] if line.endswith(".") else [roff(line)]
    for heading, rows in page.rows.items():
        yield f".SH {heading.upper()}"
        for row in rows:
            yield from [".TP", rf"\fB{roff(row.term)}\fR", roff(row.meaning)]
    if page.examples:
        yield from [".SH EXAMPLES", ".nf", *map(roff, page.examples), ".fi"]
    yield from [".SH SEE ALSO", ", ".join(map(roff, related))]


def arguments_in(usage: str) -> Iterator[str]:
    """What each word after the command stands for, such as "ID|SNAPSHOT..."."""
    without_options = re.sub(r"\[(OPTIONS|-[^]]*)\]", "", usage.partition(" | ")[0])
    return (word.strip("[]") for word in without_options.split())


def completions(page: Help) -> Iterator[tuple[str, str, str, str]]:
    """Kind, word, the name of its value, and meaning."""
    for row in page.rows.get("Commands", []):
        yield "command", row.term.split()[0], "", row.meaning
    for row in page.rows.get("Options", []):
        words = row.term.replace(",", " ").split()
        value = "" if words[-1].startswith("-") else words[-1]
        yield from (("option", word, value, row.meaning) for word in words if word.startswith("-"))
    for position, value in enumerate(arguments_in(page.usage), 1):
        yield "argument", str(position), value, ""


def main(version: str, out: str, *programs: str) -> None:
    pages = [
        (page, section)
        for section, _, program in (each.partition("=") for each in programs)
        for page in read_all(Path(program))
    ]
    table: list[str] = []
    for page, section in pages:
        related = [f"{name_of(other)}({its})" for other, its in pages if is_related(page, other)]
        path = Path(out, f"man/man{section}/{name_of(page)}.{section}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(man_page(page, section, version, related)) + "\n")
        table += ("\t".join([" ".join(page.words), *row]) + "\n" for row in completions(page))
    Path(out, "words.tsv").write_text("".join(table), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
