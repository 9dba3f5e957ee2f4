"""For the row `work`: does the job that its argument names, and prints the seconds that it took.

It runs inside each contender, so that entering one is not timed. `inputs` comes first, and makes
the same bytes everywhere.
"""

import io
import json
import os
import random
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

INPUTS = Path("/work/inputs")
UNITS = 3
TREE_FILES = 6000
STATUS_RUNS = 15
PACKAGES = 4
MODULES = 30
COMMITS = 400
ROWS = 20

seeded = random.Random(1)


def run(*argv: str | Path, feed: bytes = b"") -> str:
    environment = {"PATH": "/usr/bin:/bin", "HOME": os.getcwd(), "LANG": "C.UTF-8"}
    done = subprocess.run(argv, input=feed, stdout=subprocess.PIPE, env=environment, check=True)
    return done.stdout.decode()


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"the job gave {found!r}, not {wanted!r}")


@contextmanager
def timed() -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(time.perf_counter() - start)


def source(line: str) -> str:
    """About 2 KiB, from a pattern of a name and a number."""
    count = seeded.randrange(10, 90)
    return "".join(line.format(f"f{n}", seeded.getrandbits(30)) + "\n" for n in range(count))


def make_project() -> None:
    names = [f"unit{n}" for n in range(UNITS)]
    for name in names:
        body = source("  all.push_back({1} % 7);  // {0}")
        Path(f"{name}.cpp").write_text(
            f"#include <vector>\nbool {name}() {{\n  std::vector<int> all;\n{body}"
            "  return !all.empty();\n}\n"
        )
    declared = "".join(f"bool {name}();\n" for name in names)
    called = " && ".join(f"{name}()" for name in names)
    Path("main.cpp").write_text(f"{declared}int main() {{ return !({called}); }}\n")
    objects = " ".join(f"{name}.o" for name in [*names, "main"])
    Path("Makefile").write_text(f"CXXFLAGS = -O1 -g\nprogram: {objects}\n\t$(CXX) -o $@ $^\n")


def make_repository() -> None:
    stream = ["commit refs/heads/main\ncommitter bench <> 0 +0000\ndata 0\n"]
    texts = [source("int {0}(void) {{ return {1}; }}") for _ in range(100)]
    for n in range(TREE_FILES):
        text = f"// {n}\n{seeded.choice(texts)}"
        stream.append(f"M 644 inline {n // 400}/{n // 20}/{n}.c\ndata {len(text)}\n{text}")
    run("git", "init", "--quiet", "--bare", "--initial-branch=main", "origin")
    run("git", "-C", "origin", "fast-import", "--quiet", feed="".join(stream).encode())
    run("git", "clone", "--quiet", "origin", "tree")
    Path("tree/0/0/0.c").write_text("changed\n")


def make_wheel(name: str) -> None:
    files = {f"{name}/m{n}.py": source("def {0}(x): return x + {1}") for n in range(MODULES)}
    about = f"{name}-1.0.dist-info"
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
    with zipfile.ZipFile(f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path), text, zipfile.ZIP_DEFLATED)


def make_tarball(name: str) -> None:
    files = {f"m{n}.js": source("exports.{0} = (x) => x + {1};") for n in range(MODULES)}
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    with tarfile.open(f"{name}.tgz", "w:gz") as tarball:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            tarball.addfile(entry, io.BytesIO(text.encode()))


def inputs() -> None:
    INPUTS.mkdir()
    os.chdir(INPUTS)
    make_project()
    make_repository()
    for n in range(PACKAGES):
        make_wheel(f"package{n}")
        make_tarball(f"package{n}")


def build() -> None:
    with timed():
        run("make", "--file", INPUTS / "Makefile", f"VPATH={INPUTS}")
    run("./program")


def clone() -> None:
    with timed():
        run("git", "clone", "--quiet", f"file://{INPUTS}/origin", "tree")
    expect(sum(len(names) for _, _, names in os.walk("tree/0")), 400)


def status() -> None:
    with timed():
        for _ in range(STATUS_RUNS):
            expect(run("git", "-C", INPUTS / "tree", "status", "--porcelain"), " M 0/0/0.c\n")


def pip() -> None:
    quietly = ["--quiet", "--root-user-action=ignore", "--disable-pip-version-check"]
    with timed():
        run("pip", "install", *quietly, "--no-index", "--target=site", *INPUTS.glob("*.whl"))
    expect(len(list(Path("site").glob("*/__pycache__/*.pyc"))), PACKAGES * MODULES)


def npm() -> None:
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier"]
    with timed():
        run("npm", "install", *quietly, "--offline", "--prefix=.", *INPUTS.glob("*.tgz"))
    expect(len(list(Path("node_modules").glob("*/*.js"))), PACKAGES * MODULES)


def sqlite() -> None:
    with timed(), closing(sqlite3.connect("database")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE item (key INTEGER, value BLOB); CREATE INDEX by_key ON item (key)"
        )
        for _ in range(COMMITS):
            rows = [(seeded.getrandbits(30), seeded.randbytes(100)) for _ in range(ROWS)]
            with database:
                database.executemany("INSERT INTO item VALUES (?, ?)", rows)
        expect(database.execute("SELECT count(*) FROM item").fetchone(), (COMMITS * ROWS,))


JOBS: list[Callable[[], None]] = [inputs, build, clone, status, pip, npm, sqlite]

INPUTS.parent.mkdir(exist_ok=True)
os.chdir(tempfile.mkdtemp(dir=INPUTS.parent))
{job.__name__: job for job in JOBS}[sys.argv[1]]()
run("sync", "--file-system", ".")  # Or its write-back would run beside the next sample.
