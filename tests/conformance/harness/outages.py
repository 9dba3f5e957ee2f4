"""What can befall a node's host. Only that node's own processes and cgroups are touched."""

import contextlib
import errno
import os
import re
import signal
from pathlib import Path

from . import host, machines
from .waiting import eventually


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def stopped(pids):
    _signal(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pids, signal.SIGCONT)


def _cgroups(node):
    """Children come before their parents."""
    tops = set((node.state / "cgroups").read_text().splitlines()) if node.has_pool else []
    return [Path(folder) for top in tops for folder, _, _ in os.walk(top, topdown=False)]


def _pids(node):
    pids = {process.pid for process in node.own_processes()}
    for cgroup in _cgroups(node):
        with contextlib.suppress(OSError):  # It has just been removed.
            pids.update(map(int, (cgroup / "cgroup.procs").read_text().split()))
    return pids - {0}  # How cgroups v2 list a process of another namespace.


def _end_everything(node):
    """Returns whether no process and no cgroup is left."""
    _signal(_pids(node), signal.SIGKILL)
    for cgroup in _cgroups(node):
        try:
            if (freezer := cgroup / "freezer.state").exists():
                freezer.write_text("THAWED")  # On v1, a frozen process cannot even die.
            cgroup.rmdir()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
    return not _pids(node) and not _cgroups(node)


def halt(node):
    if node.engine:
        node.engine.kill(node.in_engine("volumes"))
    eventually(lambda: _end_everything(node), "the node's processes to end")
    eventually(lambda: not host.loop_devices(node.folder), "the pool to be unmounted")


def _stop_as_systemd_does(node):
    node.stop(signal.SIGTERM)
    unit = (machines.REPOSITORY / "config/systemd/space-sandboxes.service").read_text()
    options = re.search(r"^ExecStop=\S+/spaced (.*)", unit, re.MULTILINE)[1].split()
    node.try_another_daemon("--state-dir", node.state, "--config", node.config, *options).text()


def reboot(node):
    """Only a machine has a cache that the host's kernel does not write out by itself."""
    if node.backend in machines.NAMES:
        _stop_as_systemd_does(node)
    else:
        node.stop(signal.SIGKILL)
    halt(node)
    node.start()


def cut_power(node, disk):
    """A reboot after which `disk` has only what had really been written to it."""
    with stopped(_pids(node)):
        copy = disk.copy_what_is_written()
        node.stop(signal.SIGKILL)
        halt(node)
    disk.replace_with(copy)
    node.start()
