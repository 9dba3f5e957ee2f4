"""Usage: tidy.py BUILD-DIR CACHE-DIR FILE...

Runs clang-tidy on C++ files. Nearly all of its time goes into libraries' headers, so the files of
a folder are checked as one translation unit, and a unit that has passed is not checked again.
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
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        yield unit.name


class Linter:
    def __init__(self, build: Path, cache: Path) -> None:
        self.flags = preprocessor_flags(build)
        self.cache = cache
        self.version = subprocess.check_output([TIDY, "--version"])

    def check(self, files: list[Path]) -> str:
        """Returns the findings."""
        passed = self.cache / self._digest(files)
        if passed.exists():
            return ""
        findings = "".join(self._tidy(batch) for batch in self._batches(files))
        if not findings:
            passed.touch()
        return findings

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


def main(build: str, cache: str, *names: str) -> int:
    Path(cache).mkdir(parents=True, exist_ok=True)
    folders = defaultdict(list)
    for file in sorted(Path(name).resolve() for name in names):
        folders[file.parent].append(file)
    linter = Linter(Path(build), Path(cache))
    # The largest start first, so that no core is left with one at the end.
    units = sorted(folders.values(), key=len, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(linter.check, units))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
