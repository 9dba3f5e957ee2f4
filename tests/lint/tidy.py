"""Usage: tidy.py BUILD-DIR CACHE-DIR FILE...

Runs clang-tidy on C++ files. Nearly all of its time goes into libraries' headers, so several
folders are checked as one translation unit, and a folder that has passed is not checked again.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CONFIG = REPOSITORY / ".clang-tidy"
TIDY = "clang-tidy-19"
ONLY_PARSE = "--checks=-*,readability-duplicate-include"  # It refuses to run with no check.
FILES_IN_A_UNIT = 150  # Enough to share the headers' cost, and few enough to share the cores.


def preprocessor_flags(build: Path) -> list[str]:
    """The definitions and include paths of all targets together."""
    flags: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = iter(shlex.split(entry["command"]))
        for word in words:
            if word == "-isystem":
                flags[word + next(words)] = None
            elif word.startswith(("-D", "-I", "-std=")):
                flags[word] = None
    return list(flags)


@contextmanager
def unit_of(files: list[Path]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        for index, file in enumerate(files):
            # Several programs may meet here, and each has a main.
            unit.write(f'#define main main_{index} // NOLINT\n#include "{file}"\n#undef main\n')
        unit.flush()
        yield unit.name


class Linter:
    def __init__(self, build: Path, cache: Path) -> None:
        self.flags = preprocessor_flags(build)
        self.cache = cache
        self.version = subprocess.check_output([TIDY, "--version"])

    def check(self, folders: dict[Path, list[Path]]) -> str:
        """Takes each folder's files by its mark, and returns the findings."""
        files = [file for folder in folders.values() for file in folder]
        findings = self._tidy(files)
        if "[clang-diagnostic-error]" in findings:
            findings = "".join(self._tidy(batch) for batch in self._batches(files))
        if not findings:
            for mark in folders:
                mark.touch()
        return findings

    def mark_of(self, files: list[Path]) -> Path:
        """A file that exists once they have passed."""
        return self.cache / self._digest(files)

    def _digest(self, files: list[Path]) -> str:
        """Of all that decides the findings, but not of where the checkout is."""
        with unit_of(files) as unit:
            rule = subprocess.check_output(["g++", "-M", "-MG", *self.flags, unit], text=True)
        inputs = shlex.split(rule.replace("\\\n", ""))[2:]
        definitions = " ".join(flag for flag in self.flags if not flag.startswith(("-I", "-i")))
        digest = hashlib.sha256(self.version + definitions.encode())
        for path in [CONFIG, Path(__file__), *map(Path, inputs)]:
            digest.update(path.read_bytes() if path.exists() else b"")
        return digest.hexdigest()

    def _batches(self, files: list[Path]) -> Iterator[list[Path]]:
        """Parts files whose private names collide, which the compiler never sees together."""
        if len(files) == 1 or not (errors := self._tidy(files, ONLY_PARSE)):
            yield files
            return
        blamed = set(re.findall(r"^(.+?):\d+:\d+: .*\[clang-diagnostic-error\]", errors, re.M))
        later = [file for file in files if str(file) in blamed]
        if len(later) in (0, len(files)):
            later = files[len(files) // 2 :]
        yield from self._batches([file for file in files if file not in later])
        yield from self._batches(later)

    def _tidy(self, files: list[Path], *options: str) -> str:
        with unit_of(files) as unit:
            command = [TIDY, "--quiet", f"--config-file={CONFIG}", *options, unit, "--"]
            done = subprocess.run(
                [*command, "-ferror-limit=0", *self.flags],
                capture_output=True,
                text=True,
                check=False,
            )
        return "" if done.returncode == 0 else done.stdout or done.stderr or f"{TIDY} crashed\n"


def units_of(folders: dict[Path, list[Path]]) -> Iterator[dict[Path, list[Path]]]:
    unit: dict[Path, list[Path]] = {}
    for mark, files in folders.items():
        unit[mark] = files
        if sum(map(len, unit.values())) >= FILES_IN_A_UNIT:
            yield unit
            unit = {}
    if unit:
        yield unit


def main(build: str, cache: str, *names: str) -> int:
    Path(cache).mkdir(parents=True, exist_ok=True)
    folders = defaultdict(list)
    for file in sorted(Path(name).resolve() for name in names):
        folders[file.parent].append(file)
    linter = Linter(Path(build), Path(cache))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        marks = zip(pool.map(linter.mark_of, folders.values()), folders.values(), strict=True)
        unchecked = {mark: files for mark, files in marks if not mark.exists()}
        findings = "".join(pool.map(linter.check, units_of(unchecked)))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
