"""What a node holds, as the host sees it."""

import os
import subprocess
from pathlib import Path

from harness import host

MEBIBYTE = 1 << 20


def counts(node):
    tops = set((node.state / "cgroups").read_text().splitlines())
    launcher = node.launcher().folder
    # Each worker thread may keep a lane, and so a socket.
    lanes = sum(each.status["Name"] == "space-lane" for each in node.own_processes())
    return {
        "descriptors": len(os.listdir(f"/proc/{node.daemon.pid}/fd")) - lanes,
        "mounts": len(Path("/proc/self/mountinfo").read_text().splitlines()),
        "the launcher's mounts": len((launcher / "mountinfo").read_text().splitlines()),
        "cgroups": sum(1 for top in tops for _ in os.walk(top)),
        "guests": sum(each.status["NSpid"].split()[1:] == ["1"] for each in host.processes()),
        "loop devices": len(host.loop_devices(node.folder)),
        "volumes": len(node.in_pool("volumes")),
        "snapshots": len(node.in_pool("snapshots")),
        "saved processes": len(node.saved_processes()),
    }


def mebibytes(node):
    path = node.launcher().folder / "root/pool"
    subprocess.run(["sync", "--file-system", path], check=True)  # Space comes back with a commit.
    pool = os.statvfs(path)
    return {
        "memory": host.resident_bytes(node.daemon.pid) // MEBIBYTE,
        "disk": (pool.f_blocks - pool.f_bfree) * pool.f_frsize // MEBIBYTE,
    }
