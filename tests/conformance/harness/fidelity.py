"""A session with all that an operation could lose, and a description to compare it by."""

import ast
import functools
import re
import subprocess
from pathlib import Path

from . import images, programs

PYTHON = "/usr/bin/python3"
FILES = "kept deleted renamed rewritten chmodded chowned relinked file-to-folder file-to-link"
FOLDERS = "deleted-folder emptied-folder folder-to-file renamed-folder moved-folder"
OPTIONS = "--memory 200M --cpus 1.5 --processes 99 --label k=v -e A=b -w /home -u 7:8"


def _python():
    """As little of the host's Python as the two programs need: a template that travels quickly."""
    listing = "print(*(getattr(module, '__file__', '') for module in sys.modules.values()))"
    script = f"import os, struct, sys, zlib; {listing}"
    modules = subprocess.check_output([PYTHON, "-IS", "-Xutf8", "-c", script], text=True)
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", PYTHON], text=True))
    for path in sorted({PYTHON, *modules.split(), *libraries}):
        yield images.file(path.lstrip("/"), Path(path).read_bytes(), 0o755)


@functools.cache
def template():
    return images.busybox(
        *_python(),
        *(images.file(f"stock/{name}", b"stock") for name in FILES.split()),
        *(images.file(f"stock/{name}/inner/file", b"stock") for name in FOLDERS.split()),
        images.file("stock/untagged", pax_headers={"SCHILY.xattr.user.stock": "yes"}),
    )


def create(space):
    space("template", "import", "stocked", "-", stdin=template()).text()
    session = space.create(
        "--template", "stocked", *OPTIONS.split(), *space.node.disk_limit("300M")
    )
    _run(session, "make_tree", space.node.backend)
    return session


def _run(session, program, *args):
    return session.exec(*programs.argv(program, *args), options=["-u", "0:0"]).text()


def _as_an_engine_keeps_it(found, kind):
    """docs/docker.md lists what its snapshots lose."""
    for path in [b"/.dockerenv", b"/etc/mtab"]:
        found.pop(path, None)
    if kind == "podman":
        found.pop(b"/made/tagged", None)
        found[b"/run"]["mtime"] = 0
    for path in [b"/", b"/etc", b"/etc/hostname", b"/etc/hosts", b"/etc/resolv.conf"]:
        found[path]["mtime"] = 0
    for facts in found.values():
        facts["mtime"] = max(facts["mtime"] // 10**9, 0)
        facts["xattrs"] = facts["xattrs"].get("security.capability")
        facts.pop("sparse", None)
    return found


def files(session):
    found = ast.literal_eval(_run(session, "describe_tree"))
    node = session.space.node
    return _as_an_engine_keeps_it(found, node.engine.kind) if node.backend == "docker" else found


def settings(session):
    """Both as the node reports them, and as a command meets them."""
    described = session.inspect()
    met = session.sh("echo $A $PWD $(id -u) $(id -g)").text()
    return {"met": met, **{key: described[key] for key in ["limits", "defaults", "labels"]}}


def describe(session):
    return {**files(session), **settings(session)}


def assert_same(found, expected):
    """Names only what differs."""
    pairs = {key: (found.get(key), expected.get(key)) for key in {*found, *expected}}
    wrong = [f"{key!r:.80}: {now} != {then}" for key, (now, then) in pairs.items() if now != then]
    assert not wrong, "\n".join(wrong)
