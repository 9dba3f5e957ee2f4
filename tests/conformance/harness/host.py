"""What can be seen of SPACE from the host's side."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from . import sanitizers

CGROUPS = Path("/sys/fs/cgroup")


@dataclass
class Process:
    pid: int
    status: dict
    command_line: bytes

    @property
    def folder(self):
        return Path("/proc", str(self.pid))


def process(pid):
    folder = Path("/proc", str(pid))
    lines = (folder / "status").read_text(errors="replace").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return Process(pid, status, (folder / "cmdline").read_bytes())


def processes():
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has just ended.
            found.append(process(int(name)))
    return found


def resident_bytes(pid):
    if sanitizers.ARE_WATCHING:
        warnings.warn("skipped a bound on memory: the sanitizer's own would count", stacklevel=2)
        return 0
    return int(process(pid).status["VmRSS"].split()[0]) * 1024


def writable_memory(found):
    parts = []
    with (found.folder / "mem").open("rb", buffering=0) as memory:
        for line in (found.folder / "maps").read_text().splitlines():
            span, modes = line.split()[:2]
            if modes.startswith("rw"):
                start, end = (int(edge, 16) for edge in span.split("-"))
                parts.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(parts)


def listening_ports(pid):
    """Its TCP ports."""
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(link))
    tables = (Path(f"/proc/{pid}/net", name).read_text() for name in ["tcp", "tcp6"])
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    own = (row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return {int(row[1].partition(":")[2], 16) for row in own}


def guest_of(session):
    """The PID 1 of a native sandbox."""
    namespace = session.exec("readlink", "/proc/self/ns/pid").text()
    for candidate in processes():
        with contextlib.suppress(OSError):
            is_first = candidate.status["NSpid"].split()[-1] == "1"
            if is_first and os.readlink(candidate.folder / "ns/pid") == namespace:
                return candidate
    raise AssertionError(f"no process is the first of {namespace}")


def _own_cgroups():
    is_v2 = (CGROUPS / "cgroup.controllers").exists()
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if is_v2 and not controllers:
            # A daemon moves its neighbours, this process among them, into that leaf.
            yield CGROUPS / path.removesuffix("/space-host").lstrip("/")
        elif not is_v2 and controllers:
            yield CGROUPS / controllers / path.lstrip("/")


def daemon_cgroups():
    """The top cgroups of every daemon that this process started."""
    found = (folder for parent in _own_cgroups() for folder in parent.glob("space-*"))
    return {folder for folder in found if folder.name != "space-host"}


def loop_devices(folder):
    """The loop devices of files beneath `folder`."""
    found = []
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if f"/{folder.name}/" in backing.read_text():
                found.append(backing.parts[3])
    return found
