"""With no room left, errors are clear, nothing is damaged, and `rm` makes room."""

import random
import re
import signal
import socket

import pytest

from harness import host, images
from harness.cli import Session, finish
from harness.waiting import eventually

NO_ROOM = re.compile(rb"no space|full|no room", re.IGNORECASE)


def write(session, path, mebibytes):
    return session.sh(f"dd if=/dev/zero of={path} bs=1M count={mebibytes} conv=fsync")


def happened(result):
    if result.status != 0:
        assert NO_ROOM.search(result.err), result.err
    return result.status == 0


@pytest.fixture
def node(disk, start_node):
    return start_node({"storage.headroom": "256M"}, disk)


@pytest.fixture
def kept(space):
    session = space.create()
    session.write("kept")
    return session


def try_everything(space, session, snapshot):
    """Returns the snapshots that were acknowledged."""
    taken = [snapshot]
    for _ in range(3):
        if happened(result := session.do("snapshot")):
            taken.append(result.text())
        if happened(result := session.do("rollback", snapshot)):
            taken.append(result.text())
        before = space.session_ids()
        made = 2 * happened(space("branch", "-n", "2", snapshot))
        assert len(space.session_ids()) == len(before) + made
        for command in ["diff", "pause", "resume", "suspend", "resume"]:
            if command != "pause" or session.state() == "running":
                happened(session.do(command))
    return taken


# With 32 MiB left the pool cannot grow, but the store can.
@pytest.mark.parametrize("left", [32 << 20, 0], ids=["pool", "pool and host"])
def test_rm_makes_room_in_a_full(node, disk, space, kept, left):
    snapshot, hog = kept.snapshot(), space.create()
    disk.fill(leaving=left)
    assert not happened(write(hog, "/hog", 400))
    taken = try_everything(space, kept, snapshot)
    hog.remove()
    eventually(lambda: happened(write(kept, "/more", 64)), "the room to come back")
    assert kept.read() == "kept"
    disk.make_room()
    node.restart(signal.SIGKILL)
    assert {space.branch(each).read() for each in taken} == {"kept"}
    node.assert_pool_empties()


def test_rm_of_a_snapshot_frees_the_room_that_only_it_held(disk, space, kept):
    disk.fill(leaving=32 << 20)
    hog = space.create()
    write(hog, "/hog", 120).text()
    snapshot = hog.snapshot()
    hog.remove()
    assert not happened(write(kept, "/more", 120))
    space("rm", snapshot).text()
    eventually(lambda: happened(write(kept, "/more", 120)), "the room to come back")


def test_a_store_with_no_room_refuses_but_still_removes_and_restarts(node, disk, space, kept):
    snapshot = kept.snapshot()
    # Each snapshot's record holds its session's settings.
    bulky = space.create(*(f"-eV{number}={'v' * 100_000}" for number in range(5)))
    disk.fill()
    assert not all(happened(bulky.do("snapshot")) for _ in range(200))
    taken = try_everything(space, kept, snapshot)
    node.restart(signal.SIGKILL)
    space("rm", *space.session_ids() - {kept.id}).text()
    space("rm", snapshot).text()
    assert space.session_ids() == {kept.id}
    disk.make_room()
    assert {kept.read(), *(space.branch(each).read() for each in taken[1:])} == {"kept"}


def test_an_export_to_a_full_disk_leaves_the_old_file(disk, start_node):
    space = start_node().space
    noise = images.file("noise", random.Random(1).randbytes(4 << 20))
    space("template", "import", "noisy", "-", stdin=images.busybox(noise)).text()
    file = disk.path / "out" / "exported"
    images.write_folder(file.parent, {file.name: b"older"})
    disk.fill(leaving=1 << 20)
    assert not happened(space.create("--template", "noisy").do("export", file))
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], b"older")


def awaits_room():
    """Whether the one QEMU has stopped its machine for a write that failed."""
    (vmm,) = (p for p in host.processes() if p.status["Name"].startswith("qemu-system"))
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(f"{vmm.folder}/root/control.sock")
        monitor.sendall(b'{"execute": "qmp_capabilities"}{"execute": "query-status"}')
        return "io-error" in next(line for line in monitor.makefile() if '"status"' in line)


@pytest.mark.only_on("qemu")
@pytest.mark.timeout(900)
def test_a_machine_says_that_it_lacks_room_and_carries_on_once_there_is_some(disk, start_node):
    quiet = {"storage.headroom": "256M", "snapshots.interval": "0", "warm_pool.max": 0}
    space = start_node(quiet, disk).space
    hog = space.create("--backend", "native")

    def fill_pool(path):
        disk.fill(leaving=32 << 20)
        assert not happened(write(hog, path, 2000))

    fill_pool("/first")
    space("create").refused("full", "storage.headroom")
    disk.make_room()
    session = Session(space, eventually(lambda: space("create").out.decode().strip(), "room"))
    fill_pool("/second")
    writer = session.start("dd if=/dev/zero of=/file bs=1M count=32 conv=fsync")
    eventually(awaits_room, "the machine to stop")
    disk.make_room()
    assert finish(writer).status == 0
    assert session.exec("stat", "-c", "%s", "/file").text() == str(32 << 20)
