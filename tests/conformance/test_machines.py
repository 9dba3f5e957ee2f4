"""What is particular to a microVM: its jail, its own kernel, and the ways in which it can end."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import host, images, machines, outages
from harness.waiting import PATIENCE, eventually

pytestmark = [pytest.mark.only_on(*machines.NAMES), pytest.mark.timeout(900)]

MIB = 1 << 20
JAILED = {"disk", "second", "template", "memory", "shared", "state", "image", "dev"}


def sandbox_of(session):
    actors = session.space.node.actors()
    (place,) = (
        n for n, a in enumerate(actors) if a["kind"] == "session" and a["name"] == session.id
    )
    return actors[place + 1]["name"]


def vmm_of(session):
    sandbox = sandbox_of(session)
    for process in host.processes():
        with contextlib.suppress(OSError):
            if f"/work/{sandbox}" in (process.folder / "cgroup").read_text():
                return process
    raise AssertionError(f"no process is in the cgroup of {sandbox}")


def anonymous_bytes(vmm):
    return int(host.process(vmm.pid).status["RssAnon"].split()[0]) * 1024


def assert_ends_alone(space, session, end_it, *words):
    neighbour = space.create()
    session.write("snapshotted")
    session.snapshot()
    session.sh("echo flushed >/later && sync").text()
    client = session.start_ready("echo ready; sleep 601")
    end_it(vmm_of(session))
    _, said = client.communicate(timeout=2 * PATIENCE)
    assert client.returncode == 125
    for word in words:
        assert word in said.decode()
    assert neighbour.answers()
    eventually(lambda: session.state() == "suspended", "the session to be suspended")
    assert words[0] in session.inspect()["note"]
    assert session.exec("cat", "/file", "/later").text() == "snapshottedflushed"


def test_it_has_its_own_kernel_and_no_network_device(session):
    script = "cat /proc/sys/kernel/random/boot_id; tail -n +3 /proc/net/dev | cut -d: -f1"
    boot_id, *devices = session.sh(script).text().split()
    assert boot_id not in Path("/proc/sys/kernel/random/boot_id").read_text()
    assert devices == ["lo"]


@pytest.mark.smoke
@pytest.mark.trust(8)
def test_each_vmm_is_jailed(node, space):
    vmms = [vmm_of(space.create()) for _ in range(2)]
    users = {vmm.status["Uid"] for vmm in vmms} | {host.process(node.daemon.pid).status["Uid"]}
    assert len(users) == 3
    for kind in ["mnt", "net", "pid", "ipc"]:
        folders = [vmm.folder for vmm in vmms] + [host.process(os.getpid()).folder]
        assert len({os.readlink(folder / "ns" / kind) for folder in folders}) == 3
    vmm = vmms[0]
    assert "0" not in vmm.status["Uid"].split() + vmm.status["Gid"].split()
    assert int(vmm.status["CapPrm"], 16) == 0
    assert vmm.status["Seccomp"] == "2"
    assert b"PLANTED" not in (vmm.folder / "environ").read_bytes()
    devices = (vmm.folder / "net/dev").read_text().splitlines()[2:]
    assert [line.split(":")[0].strip() for line in devices] == ["lo"]
    root = vmm.folder / "root"
    programs = {"usr", "bin", "sbin", "lib", "lib64", "firecracker", "firecracker.pid", "run"}
    assert {name for name in os.listdir(root) if not name.endswith(".sock")} <= JAILED | programs
    for name in ["template", "shared", "image"]:
        assert os.statvfs(root / name).f_flag & os.ST_RDONLY
    opened = [os.readlink(link) for link in (vmm.folder / "fd").iterdir()]
    assert not [path for path in opened if "planted" in path or str(node.state) in path]


@pytest.mark.trust(8)
def test_a_link_planted_in_the_jail_is_not_followed(session, public_folder):
    session.background("sleep 601")
    vmm = vmm_of(session)
    with socket.socket(socket.AF_UNIX) as bait:
        bait.bind(str(public_folder / f"{session.id}.sock"))
        bait.listen()
        bait.setblocking(False)
        jail = os.open(vmm.folder / "root", os.O_PATH)
        user = int(vmm.status["Uid"].split()[0])
        plant = ["ln", "-sf", bait.getsockname(), "control.sock"]
        subprocess.run(
            plant, cwd=f"/proc/self/fd/{jail}", pass_fds=[jail], user=user, group=user, check=True
        )
        os.close(jail)
        session.do("snapshot").refused("control.sock")
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.smoke
def test_a_vmm_that_crashes_ends_only_its_sandbox(space, session):
    assert_ends_alone(
        space, session, lambda vmm: os.kill(vmm.pid, signal.SIGKILL), "machine has ended"
    )


def spoil_a_pointer_of_init(vmm):
    """Nothing in a sandbox can make its kernel fail, so this does what a bad bit of RAM might."""
    # Its credentials and name. The pointer after them is followed when it next opens a file.
    in_task = re.compile(rb"(.{6}\xff\xff)\1\0{8}init\0{12}", re.DOTALL)
    with (vmm.folder / "mem").open("r+b", buffering=0) as memory:
        for line in (vmm.folder / "maps").read_text().splitlines():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            for place in range(start, end if end - start > 256 * MIB and "rw" in line else 0, MIB):
                for found in in_task.finditer(os.pread(memory.fileno(), MIB, place)):
                    os.pwrite(memory.fileno(), b"\1", place + found.end())


def test_a_kernel_that_panics_ends_only_its_sandbox(space, session):
    def spoil(vmm):
        with contextlib.suppress(OSError):  # It may end before the search does.
            spoil_a_pointer_of_init(vmm)

    assert_ends_alone(space, session, spoil, "Kernel panic")


def test_a_vmm_that_hangs_ends_only_its_sandbox(start_node, pytestconfig):
    space = start_node({"microvm.patience": "90s" if pytestconfig.option.kvm else "20s"}).space
    assert_ends_alone(space, space.create(), lambda vmm: os.kill(vmm.pid, signal.SIGSTOP), "hangs")


def test_memory_that_is_freed_goes_back_to_the_host(session):
    vmm = vmm_of(session)
    session.sh("dd if=/dev/zero of=/dev/shm/held bs=1M count=200").text()
    full = anonymous_bytes(vmm)
    session.exec("rm", "/dev/shm/held").text()
    eventually(lambda: anonymous_bytes(vmm) < full - 120 * MIB, "the memory to go back")


@pytest.mark.trust(20)
def test_branches_come_of_one_snapshot_and_copy_neither_memory_nor_disk(node, space, session):
    session.sh("yes | head -c 100000000 | tee /dev/shm/held >/held").text()
    session.background("sleep 601")
    parent = anonymous_bytes(vmm_of(session))
    branches = space.branches(session.id, 3)
    assert len(session.history("branch")) == 1
    used = node.metric("space_storage_bytes", kind="used")
    for branch in [*branches, *space.branches(session.history("branch")[0]["id"], 3)]:
        assert anonymous_bytes(vmm_of(branch)) < parent - 80 * MIB
    assert node.metric("space_storage_bytes", kind="used") < used + 50 * MIB
    script = "head -c 16 /dev/urandom | od -An -tx1"
    assert len({branch.sh(script).text() for branch in branches}) == 3
    assert branches[0].sh("cmp /held /dev/shm/held && echo same").text() == "same"


def test_a_machine_outlives_the_daemon_awake_or_asleep(start_node):
    node = start_node()
    session = node.space.create()
    process = session.background("sleep 601")
    asleep = node.space.branch(session.id)
    asleep.do("suspend").text()
    node.restart(signal.SIGKILL)
    for each in [session, asleep]:
        assert each.count("sleep 601") == 1
        each.do("kill", process).text()


def test_a_shutdown_of_the_host_loses_no_write(node, session):
    session.write("only cached")
    outages.reboot(node)
    assert session.read() == "only cached"


def test_a_template_keeps_its_odd_names_and_large_folders(space):
    names = ["lost+found", "n" * 255, "!", "\u00e9", *(f"{n}{'x' * (n % 90)}" for n in range(400))]
    deep = "/".join(["d" * 250] * 20)
    files = [images.file(f"odd/{name}", name.encode()) for name in names]
    template = images.busybox(*files, images.file(f"{deep}/bottom", b"deep"))
    space("template", "import", "odd", "-", stdin=template).text()
    session = space.create("--template", "odd")
    assert session.sh("cd /odd && grep '' *").text().splitlines() == [
        f"{name}:{name}" for name in sorted(names)
    ]
    half = deep[: len(deep) // 2]
    assert session.sh(f"cd /{half} && cat {half}/bottom").text() == "deep"


def test_files_move_to_and_from_the_native_backend(space, session):
    session.write("from a machine")
    session.exec("rm", "/etc/passwd").text()
    session.background("sleep 601")
    space("branch", "--backend", "native", session.id).refused("--files-only")
    native = space.branch(session.id, "--backend", "native", "--files-only")
    native.write("from the host's kernel", "/other")
    assert native.do("diff").text() == "A /other"
    back = space.branch(native.id, "--backend", space.node.backend)
    assert [each.inspect()["backend"] for each in [native, back]] == ["native", space.node.backend]
    script = "cat /file /other; test ! -e /etc/passwd"
    assert back.sh(script, "-u", "0").text() == "from a machinefrom the host's kernel"
