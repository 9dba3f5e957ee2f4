"""What a node needs for the microVM backends."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

NAMES = ["qemu", "firecracker"]
REPOSITORY = Path(__file__).resolve().parents[3]


def make_image(binaries, kernel, folder):
    subprocess.run([REPOSITORY / "config/make-guest-image", binaries, folder, kernel], check=True)
    return folder


def settings(backend, image, options):
    config = {"microvm.image": str(image), "microvm.emulate": not options.kvm}
    if backend == "firecracker":
        for name in ["firecracker", "jailer"]:
            found = shutil.which(name) or pytest.skip(f"needs {name} on PATH")
            config[f"microvm.{name}"] = found
    else:
        config["microvm.firecracker"] = "/nowhere"
    if options.kvm:
        config["microvm.patience"] = "3m"  # The rig's KVM is itself emulated.
    # A machine's kernel keeps a record for each page, and each warm one takes the emulator's time.
    return config | {"limits.memory": "1G", "warm_pool.min": 1, "warm_pool.max": 1}


def hanging_node(start_node, patience):
    """A node on which QEMU hangs, from its next start."""
    if not os.path.exists("/dev/kvm"):
        pytest.skip("needs a /dev/kvm, whether or not it works")
    node = start_node()
    image = node.folder / "image"
    image.mkdir()
    for name in ["vmlinux", "initrd"]:
        os.mkfifo(image / name)  # So that the VMM hangs.
    kept = [line for line in node.config.read_text().splitlines() if "microvm" not in line]
    broken = [
        f"microvm.image = '{image}'",
        f"microvm.patience = '{patience}'",
        "microvm.jailer = '/nowhere'",
    ]
    node.config.write_text("\n".join(kept + broken))
    return node
