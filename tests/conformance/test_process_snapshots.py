"""Snapshots, branches, rollbacks and suspensions carry running processes."""

import errno
import fcntl
import os
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import host, keeper, network, outages, servers
from harness.cli import finish
from harness.waiting import eventually

pytestmark = [pytest.mark.processes, pytest.mark.timeout(900)]


def python(session, program):
    """Starts a background program, and waits for its first output."""
    process = session.exec("python3", "-uc", program, options=["-d"]).text()
    await_log(session, process, b"ready\n")
    return process


def await_log(session, process, text):
    def logged():
        log = session.logs(process)
        assert not log.err, log.err.decode()
        return text in log.out and log.text()

    return eventually(logged, f"{text} in the log")


def go_on(session, process):
    """Lets a program past `PAUSE`, and returns what it prints before "done"."""
    session.write("", "/tmp/go")
    return await_log(session, process, b"done").splitlines()[1:-1]


PAUSE = """
import os, time
print("ready")
while not os.path.exists("/tmp/go"): time.sleep(0.02)
"""


def attach(terminal, session, process, logged):
    """Returns the client once it has shown `logged`, and so takes what is typed."""
    terminal.forget()
    client = terminal.start(session.space, "attach", session.id, process)
    terminal.expect(logged)
    return client


def woken(session):
    session.do("suspend").text()
    session.do("resume").text()
    return session


# ---- The operations ----


@pytest.mark.smoke
def test_each_branch_goes_on_from_the_same_memory_and_then_its_own_way(space, session):
    keeper.start(session, "parent")
    children = space.branches(session.id, 2)
    assert [keeper.kept(each) for each in children] == ["parent"] * 2
    for number, child in enumerate(children):
        keeper.keep(child, number)
    assert [keeper.kept(each) for each in [session, *children]] == ["parent", "0", "1"]


def test_ten_generations_each_have_their_own_identity_and_outlive_their_parents(space, session):
    session.write("the template's\n", "/etc/machine-id")
    keeper.start(session, "0")
    identities, mounts = set(), set()
    for generation in range(1, 11):
        child = space.branch(session.id)
        session.remove()
        session = child
        keeper.keep(session, f"${{kept}}.{generation}")
        identities.add(keeper.ask(session, "cat /etc/machine-id"))
        mounts.add(session.sh("wc -l </proc/self/mountinfo").text())
    assert keeper.kept(session) == ".".join(map(str, range(11)))
    assert (len(identities), {len(each) for each in identities}, len(mounts)) == (10, {32}, 1)


def test_a_rollback_brings_memory_back_with_the_files_and_can_be_undone(session):
    keeper.start(session, "old")
    session.write("old")
    old = session.snapshot()
    keeper.keep(session, "new")
    session.write("new")
    undo = session.do("rollback", old).text()
    assert (keeper.kept(session), session.read()) == ("old", "old")
    session.do("rollback", undo).text()
    assert (keeper.kept(session), session.read()) == ("new", "new")


def test_ps_logs_and_kill_know_the_restored_processes(space, session):
    ended = session.background("echo over; exit 3")
    process = session.background("echo before; setsid sleep 602 & exec sleep 601")
    session.await_count("sleep 601", 1)
    session.await_count("sleep 602", 1)
    await_log(session, ended, b"over")
    child = space.branch(session.id)
    assert space.json("ps", child.id)[:2] == space.json("ps", session.id)[:2]
    assert (child.logs(process).text(), child.logs(ended).text()) == ("before", "over")
    child.do("kill", process).text()
    assert (child.count("sleep 601"), child.count("sleep 602")) == (0, 0)
    assert (session.count("sleep 601"), session.count("sleep 602")) == (1, 1)


def test_what_commands_left_behind_keeps_its_id_and_its_group(space, session):
    session.sh("sleep 601 >/dev/null 2>&1 &").text()
    session.sh("setsid sh -c 'sleep 602 &' >/dev/null 2>&1").text()
    process = session.background("(sleep 603 &); exec sleep 604")
    for number in range(601, 605):
        session.await_count(f"sleep {number}", 1)
    listing = "cat /proc/[0-9]*/stat 2>/dev/null | grep '(sleep)' | cut -d' ' -f1,5"
    child = space.branch(space.branch(session.id).id)
    assert child.sh(listing).text() == session.sh(listing).text()
    child.do("kill", process).text()
    assert [child.count(f"sleep {number}") for number in range(601, 605)] == [1, 1, 0, 0]


def test_a_foreground_command_lives_through_snapshots(session):
    client = session.start_ready("echo ready; exec cat")
    for number in range(3):
        client.stdin.write(b"%d\n" % number)
        session.snapshot()
    assert finish(client, b"last\n").text().split() == ["0", "1", "2", "last"]


def test_a_workload_that_keeps_starting_programs_can_be_saved(space, debian):
    loop = "import subprocess\nprint('ready')\nwhile True: subprocess.run('true', check=True)"
    process = python(debian, loop + "; print(end='.')")
    for _ in range(5):
        snapshot = debian.snapshot()
    debian.remove()
    child = space.branch(snapshot)
    before = len(child.logs(process).out)
    eventually(lambda: len(child.logs(process).out) > before + 3, "it to go on")


def test_a_paused_session_stays_paused_and_its_branch_runs(space, session):
    keeper.start(session, "paused")
    session.background("while :; do echo >>/ticks; sleep 0.01; done")
    eventually(lambda: session.sh("test -s /ticks").status == 0, "the first tick")
    session.do("pause").text()
    first = session.snapshot()
    assert keeper.kept(space.branch(session.id)) == "paused"
    assert (session.state(), session.do("diff", first).text()) == ("paused", "")
    session.do("resume").text()
    assert keeper.kept(session) == "paused"


def test_a_suspended_session_can_be_branched_and_woken_with_or_without_processes(space, session):
    keeper.start(session, "asleep")
    session.write("in memory", "/dev/shm/file")
    session.do("suspend").text()
    child = space.branch(session.id)
    assert (keeper.kept(child), session.state()) == ("asleep", "suspended")
    assert (keeper.kept(session), session.read("/dev/shm/file")) == ("asleep", "in memory")
    child.do("suspend").text()
    child.do("resume", "--files-only").text()
    assert (child.count("sh"), session.count("sh")) == (0, 1)


def test_processes_sleep_through_a_restart_and_leave_nothing_in_the_end(start_node):
    node = start_node()
    session = node.space.create()
    keeper.start(session, "asleep")
    snapshot = session.snapshot()
    session.do("suspend").text()
    node.restart(signal.SIGKILL)
    assert keeper.kept(session) == keeper.kept(node.space.branch(snapshot)) == "asleep"
    node.restart(signal.SIGKILL)
    assert keeper.kept(session) == "asleep"
    node.assert_pool_empties()


def test_an_idle_session_is_suspended_with_its_processes_logs_and_shared_memory(start_node):
    session = start_node({"snapshots.interval": "100ms", "snapshots.idle": "400ms"}).space.create()
    process = session.background("echo logged")
    keeper.start(session, "idle")
    session.write("in memory", "/dev/shm/file")
    eventually(lambda: session.state() == "suspended", "the session to be suspended")
    assert (keeper.kept(session), session.read("/dev/shm/file")) == ("idle", "in memory")
    assert session.logs(process).text() == "logged"


def test_suspending_keeps_logs_and_shared_memory_even_with_no_process(space):
    logged, shared = space.create(), space.create()
    process = logged.background("echo logged")
    logged.logs(process, "-f").text()
    shared.write("in memory", "/dev/shm/file")
    for session in [logged, shared]:
        session.do("suspend").text()
    assert (logged.logs(process).text(), shared.read("/dev/shm/file")) == ("logged", "in memory")


def test_an_export_carries_the_files_only(space, session, tmp_path):
    session.background("echo saved >/file; exec sleep 601")
    session.await_count("sleep 601", 1)
    space("export", session.snapshot(), tmp_path / "file").text()
    imported = space.import_file(tmp_path / "file")
    assert (imported.read(), imported.count("sleep 601")) == ("saved", 0)


# ---- Real programs ----


def test_a_python_repl_keeps_500_mib(rootfs, space, terminal):
    session = space.create("--memory", "1G")
    process = session.exec("python3", "-q", options=["-dt"]).text()

    def evaluate(target, line):
        client = attach(terminal, target, process, b">>> ")
        marker = os.urandom(4).hex()
        terminal.type(f"{line}; print('<' + {marker!r}, answer, {marker!r} + '>')\r".encode())
        terminal.expect(f"<{marker} ".encode())
        answer = terminal.expect(f" {marker}>".encode())
        client.kill()
        client.wait()
        return answer

    check = "answer = len(data), zlib.crc32(data)"
    fill = "import os, zlib; data = bytearray(os.urandom(1 << 20)) * 500"
    before = evaluate(session, f"{fill}; {check}")
    assert before.startswith(b"(%d, " % (500 << 20))
    child = space.branch(session.id)
    assert evaluate(child, check) == before
    assert evaluate(child, f"data[-1] ^= 1; {check}") != before
    assert evaluate(session, check) == before


def test_a_shell_keeps_its_terminal_and_its_jobs(space, debian, terminal):
    process = debian.exec("bash", "--norc", options=["-dt"]).text()
    first = attach(terminal, debian, process, b"# ")
    terminal.type(b"cd /var; x=4; (sleep 603 &); sleep 602\r")
    debian.await_count("sleep 602", 1)
    terminal.type(b"\x1a")
    terminal.expect(b"Stopped")
    terminal.type(b"sleep 601\r")
    debian.await_count("sleep 601", 1)
    child = space.branch(debian.id)
    first.kill()
    first.wait()

    client = attach(terminal, child, process, b"sleep 601")
    terminal.type(b"\x03")
    child.await_count("sleep 601", 0)
    terminal.resize(50, 132)
    terminal.type(b"echo $PWD-$((x + 1)); jobs\r")
    terminal.expect(b"/var-5")
    assert b"Stopped" in terminal.expect(b"sleep 602")
    terminal.type(b"stty size; kill -9 %1; exec sh -c 'exit 7'\r")
    terminal.expect(b"50 132")
    assert terminal.wait(client) == 7
    assert debian.count("sleep 601") == 1


WATCHER = """
const fs = require("fs"), seen = new Set();
for (const path of ["/app/src", "/app/config", "/etc/passwd", "/usr/share/misc"])
  fs.watch(path, (event, name) => seen.add(name));
require("http").createServer((request, response) => response.end([...seen].sort().join(" ")))
  .listen(3000, () => console.log("ready"));
"""


def test_a_node_server_goes_on_listening_and_watching_files(dev):
    def await_seen(target, names):
        page = ("curl", "-sS", "localhost:3000")
        eventually(lambda: target.exec(*page).text() == names, f"it to have seen {names}")

    session = dev.create()
    session.sh("mkdir -p /app/src; touch /app/config").text()
    process = session.exec("node", "-e", WATCHER, options=["-d", "-w", "/app"]).text()
    await_log(session, process, b"ready")
    session.write("", "/app/src/a")
    await_seen(session, "a")
    child = dev.branch(session.id)
    child.sh("touch /app/src/b /app/config /etc/passwd /usr/share/misc/z").text()
    await_seen(child, "a b config passwd z")
    woken(session).write("", "/app/src/c")
    await_seen(session, "a c")


def install_postgresql(session, folder):
    """The host's own, with a database that the host makes, since that is slow under emulation."""
    network.require("initdb")
    programs = Path(shutil.which("initdb")).resolve().parent
    prefix, data = programs.parents[3], folder / "data"
    data.mkdir()
    shutil.chown(data, "nobody")
    options = ["--no-sync", "--no-locale", "--auth=trust", "--username=postgres", "--wal-segsize=1"]
    initdb = [programs / "initdb", *options, data]
    subprocess.check_output(initdb, cwd=data, user="nobody", env={"TZ": "GMT"})
    shutil.copytree(prefix / "share/postgresql", folder / "share/postgresql")
    for name in ["postgres", "pgbench"]:
        target = folder / programs.relative_to(prefix)
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(programs / name, target)
    (target.parent / "lib").mkdir()
    for line in subprocess.check_output(["ldd", programs / "postgres"], text=True).splitlines():
        if "libxml2" in line:  # The template has the others.
            shutil.copy(line.split()[2], folder)
    session.space("cp", folder, f"{session.id}:/pg").text()
    session.sh("chown -R nobody /pg/data; chmod 700 /pg/data").text()
    return f"/pg/{programs.relative_to(prefix)}"


def test_postgresql_and_its_clients_go_on_writing(dev, net):
    session = dev.create("-e", "PGUSER=postgres", "-e", "PGHOST=/tmp", "-e", "LD_LIBRARY_PATH=/pg")
    programs = install_postgresql(session, net.folder)
    server = session.background(f"exec {programs}/postgres -D /pg/data -k /tmp", "-u", "nobody")

    def is_ready():
        assert dev.json("ps", session.id)[0]["state"] == "running", session.logs(server).err
        return session.exec("pg_isready").status == 0

    eventually(is_ready, "PostgreSQL to start")
    session.sh(f"{programs}/pgbench -iq").text()
    for place in ["127.0.0.1", "/tmp"]:
        session.background(f"exec {programs}/pgbench -n -h {place} -c 2 -T 900")

    def audit(target):
        query = """select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts),
            (select array_agg(pid order by pid) from pg_stat_activity
             where application_name = 'pgbench') from pgbench_history"""
        count, balances, clients = target.exec("psql", "-Atc", query).text().split("|")
        assert balances != "f"
        return int(count), clients

    eventually(lambda: audit(session)[1].count(",") == 3, "the clients to connect")
    _, clients = audit(session)
    for target in [dev.branch(session.id), woken(session)]:
        before, _ = audit(target)
        eventually(lambda t=target, n=before: audit(t)[0] > n + 50, "more transactions")
        assert audit(target)[1] == clients
        assert b"recovery" not in target.logs(server).err
        target.remove()


# ---- What a process has open ----

OPEN_FILES = f"""
import fcntl, mmap, os
def opened(path, text):
    file = open(path, "w+"); file.write(text); file.flush(); file.seek(0)
    return file
deleted, linked, locked = (opened("/" + name, name) for name in ["deleted", "linked", "locked"])
of_template = open("/etc/debian_version")
os.link("/linked", "/other-name")
for path in ["/deleted", "/linked", "/etc/debian_version"]: os.unlink(path)
fcntl.flock(locked, fcntl.LOCK_EX)
mapped = mmap.mmap(locked.fileno(), 0); mapped[:1] = b"L"
reader, writer = os.pipe(); os.write(writer, b"piped")
{PAUSE}
linked.write("LINK"); linked.flush(); mapped[1:2] = b"O"
print(deleted.read(), open("/other-name").read(), open("/locked").read(), end=" ")
print(os.read(reader, 9).decode())
print(bool(of_template.read()), os.system("flock -n /locked true") != 0)
print([name for name in os.listdir("/") if name in ("deleted", "linked") or "remap" in name])
print("done")
"""


def test_deleted_linked_locked_and_mapped_files_stay_open(space, debian):
    process = python(debian, OPEN_FILES)
    running = space.branch(debian.id)
    debian.do("suspend").text()
    for target in [running, space.branch(debian.id), debian]:
        assert go_on(target, process) == ["deleted LINKed LOcked piped", "True True", "[]"]


FULL_CONNECTION = f"""
import socket
server = socket.create_server(("127.0.0.1", 0))
near = socket.create_connection(server.getsockname()); far = server.accept()[0]
near.setblocking(False); sent = bytearray(); block = bytes(range(251)) * 100
try:
    while True: sent += block[:near.send(block)]
except BlockingIOError: pass
{PAUSE}
near.shutdown(socket.SHUT_WR)
print(far.makefile("rb").read() == sent); print("done")
"""


def test_a_loopback_connection_keeps_all_that_was_on_its_way(space, debian):
    process = python(debian, FULL_CONNECTION)
    for target in [space.branch(debian.id), debian]:
        assert go_on(target, process) == ["True"]


OUTWARD = f"""
import socket
def connect():
    made = socket.create_connection(("echo.test", 7)); made.sendall(b"x"); assert made.recv(1)
    return made
old = connect()
{PAUSE}
try: print(old.recv(1))
except OSError as error: print(error.errno)
connect(); print("done")
"""


def test_a_connection_that_left_is_reset_and_new_ones_work(rootfs, net, space):
    net.raw("echo.test", servers.echo, plain=(7,), tls=())
    session = space.create("--allow", "tcp://echo.test:7")
    process = python(session, OUTWARD)
    for target in [space.branch(session.id), session]:
        assert go_on(target, process) == [str(errno.ECONNRESET)]


# ---- CRIU ----

UNSAVEABLE = {
    "message queue": "import ctypes; assert ctypes.CDLL(None).mq_open(b'/q', 66, 0o600, None) > 0",
    "traced": """import ctypes, subprocess
child = subprocess.Popen(['python3', '-c', 'import time; time.sleep(601)'])
assert ctypes.CDLL(None).ptrace(0x4206, child.pid, 0, 0) == 0""",
}


@pytest.mark.native
@pytest.mark.parametrize("cause", UNSAVEABLE)
def test_a_failed_checkpoint_names_the_process_and_harms_nothing(node, space, debian, cause):
    snapshot = debian.snapshot()
    keeper.start(debian, "unharmed")
    process = python(debian, f"{UNSAVEABLE[cause]}\n{PAUSE}\nprint('done')")
    (pid,) = (each["pid"] for each in space.json("ps", debian.id) if str(each["id"]) == process)
    client = debian.start_ready("echo ready; exec cat")
    for operation in [["snapshot"], ["branch"], ["suspend"], ["rollback", snapshot]]:
        debian.do(*operation).refused(f"process {pid} (python3)", cause, "--files-only")
    assert space.states() == {debian.id: "running"}
    assert [s["id"] for s in debian.history() if s["kind"] != "rolling"] == [snapshot]
    eventually(lambda: not node.saved_processes(), "the images to go")
    assert (keeper.kept(debian), finish(client, b"typed").text()) == ("unharmed", "typed")
    assert go_on(debian, process) == []


CLONES = f"""
import fcntl, os, tempfile
original = open("/original", "wb+", 0); original.write(os.urandom(8 << 20))
clones = [tempfile.TemporaryFile(dir="/") for _ in range(100)]
for clone in clones: fcntl.ioctl(clone, 0x40049409, original.fileno())  # FICLONE
{PAUSE}
print("done")
"""


@pytest.mark.native
@pytest.mark.limits
def test_deleted_files_are_not_copied_far_beyond_the_disk_limit(rootfs, node, space):
    session = space.create("--disk", "32M")
    process = python(session, CLONES)
    session.do("snapshot").refused("deleted files", "disk limit", "--files-only")
    assert "ghost-file" in node.log.read_text()  # CRIU was stopped while it copied them.
    eventually(lambda: not node.saved_processes(), "the images to go")
    assert go_on(session, process) == []


@pytest.mark.native
@pytest.mark.limits
def test_logs_take_no_memory_from_a_woken_session(rootfs, space):
    session = space.create("--memory", "48M")
    for _ in range(2):
        await_log(session, session.background("head -c 15000000 /dev/zero; echo over"), b"over")
    process = python(session, f"data = b'x' * (30 << 20)\n{PAUSE}\nprint('done')")
    assert go_on(woken(session), process) == []
    assert session.history("suspend")[0]["size_bytes"] > 30 << 20


@pytest.mark.native
@pytest.mark.trust(7)
def test_a_signal_that_has_lost_its_sender_does_not_open_the_guest(debian):
    program = """import ctypes, os, signal, time
queue = ctypes.CDLL(None).sigqueue
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
assert any(queue(os.getpid(), signal.SIGRTMIN, None) for _ in range(1 << 21)), "the queue has room"
assert queue(1, signal.SIGUSR1, None) == 0
time.sleep(0.1)
open("/proc/1/environ")"""
    assert b"PermissionError" in debian.exec("python3", "-c", program).err


@pytest.mark.native
def test_a_process_that_holds_dev_tty_is_named(session):
    session.background("exec sleep 601 </dev/tty", "-t")
    session.await_count("sleep 601", 1)
    session.do("snapshot").refused("(sleep)", "/dev/tty")


CONFINEMENT = r"""
    grep -E '^(Cap|Seccomp|NoNewPrivs|Uid|Gid|Groups)' /proc/1/status /proc/$$/status -h
    cat /proc/$$/limits /proc/$$/cgroup /proc/net/route; hostname
    cut -d' ' -f5,6 /proc/$$/mountinfo | grep -v machine-id | sort
    for f in /proc/cmdline /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes \
             /dev/.space/space-guest /proc/1/environ; do head -c 20 $f 2>&1; done
    ls -ln /dev/.space | cut -c-30; ls /proc/1/fd 2>&1; unshare -U true 2>&1
"""


def namespace_owner(process):
    get_owner_uid = 0xB704
    with (process.folder / "ns/user").open() as namespace:
        return struct.unpack("I", fcntl.ioctl(namespace, get_owner_uid, bytes(4)))[0]


@pytest.mark.native
@pytest.mark.trust(7)
def test_restored_processes_are_confined_as_before(space):
    session = space.create("--memory", "200M")
    keeper.start(session, "")
    before = keeper.ask(session, CONFINEMENT + "true")
    child = space.branch(session.id)
    assert keeper.ask(child, CONFINEMENT + "true") == before
    assert child.sh(CONFINEMENT + "true").text() == session.sh(CONFINEMENT + "true").text()

    parent, guest = host.guest_of(session), host.guest_of(child)
    root = int(guest.status["Uid"].split()[0])
    assert root not in (0, int(parent.status["Uid"].split()[0]))
    assert namespace_owner(guest) == root
    for name in ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]:
        folders = [guest.folder, parent.folder, Path("/proc/self")]
        assert len({os.readlink(folder / "ns" / name) for folder in folders}) == 3
    assert "/work/" not in (guest.folder / "cgroup").read_text()


@pytest.mark.native
@pytest.mark.limits
def test_old_and_new_processes_of_a_branch_count_against_its_own_limit(space):
    session = space.create("--memory", "64M")
    keeper.start(session, "")
    child = space.branch(session.id)
    hog = "dd if=/dev/zero of=/dev/null bs=100M count=1 2>/dev/null"
    assert keeper.ask(child, f"{hog}; echo $?") == "137"
    for _ in range(5):  # More than there are shepherds, so the restored guest must make new ones.
        child.background("exec sleep 601")
    assert b"out of memory" in child.sh(hog).err
    assert [each.inspect()["usage"].get("oom_kills", 0) for each in [session, child]] == [0, 2]


@pytest.mark.native
def test_a_wake_that_fails_can_be_tried_again_or_do_without(node, space, session):
    keeper.start(session, "asleep")
    other = space.branch(session.id)
    for each in [session, other]:
        each.do("suspend").text()
    images = [folder / "files.img" for folder in node.saved_processes()]
    for image in images:
        image.rename(image.with_name("hidden"))
    for each in [session, other]:
        each.do("resume").refused("restore", "--files-only")
    other.do("resume", "--files-only").text()
    assert other.count("sh") == 0
    for image in images:
        if image.parent.exists():
            image.with_name("hidden").rename(image)
    assert keeper.kept(session) == "asleep"


@pytest.mark.native
def test_a_wake_that_is_repeated_goes_back_to_the_snapshots_files(node, session):
    keeper.start(session, "asleep")
    session.write("saved")
    session.do("suspend").text()
    (image,) = (folder / "files.img" for folder in node.saved_processes())
    image.rename(image.with_name("hidden"))
    session.do("resume").refused("restore")
    pool = image.parents[2]
    (written,) = pool.glob("volumes/*/upper/file")
    written.write_text("by the first attempt")
    image.with_name("hidden").rename(image)
    assert (keeper.kept(session), session.read()) == ("asleep", "saved")


@pytest.mark.native
def test_saved_processes_keep_their_own_guest_through_an_upgrade(start_node, tmp_path):
    def size_of_guest(target):
        return int(target.sh("stat -c %s /dev/.space/space-guest").text())

    node = start_node()
    session = node.space.create()
    keeper.start(session, "old")
    size = size_of_guest(session)
    session.do("suspend").text()
    node.bin = Path(shutil.copytree(node.bin, node.folder / "newer"))
    with (node.bin / "space-guest").open("ab") as program:
        program.write(b"newer")
    node.restart(signal.SIGTERM)
    assert size_of_guest(node.space.create()) == size + len("newer")
    for target in [session, node.space.branch(session.id)]:
        assert (keeper.kept(target), size_of_guest(target)) == ("old", size)
    node.space("cp", f"{session.id}:/etc/hostname", tmp_path).text()


@pytest.mark.native
@pytest.mark.trust(21)
def test_no_crash_of_the_daemon_or_the_host_loses_saved_processes(disk, start_node):
    quiet = {"storage.headroom": "256M", "snapshots.interval": "0", "warm_pool.max": 0}
    node = start_node(quiet, disk)
    session = node.space.create()
    keeper.start(session, "kept")
    for operation in ["snapshot", "suspend", "branch"]:
        start = time.monotonic()
        session.do(operation).text()
        duration = time.monotonic() - start
        for share in [0.3, 0.7]:
            assert keeper.kept(session) == "kept"
            client = node.space.start(operation, session.id)
            time.sleep(duration * share)
            node.restart(signal.SIGKILL)
            finish(client)
    assert keeper.kept(session) == "kept"
    snapshot = session.snapshot()
    session.do("suspend").text()
    outages.cut_power(node, disk)
    assert keeper.kept(session) == keeper.kept(node.space.branch(snapshot)) == "kept"
    node.assert_pool_empties()


@pytest.mark.native
def test_the_doctor_proves_criu_and_names_one_that_fails(start_node, space):
    def finding(cli):
        lines = cli("doctor").out.decode().splitlines()
        return next(line for line in lines if "process snapshots" in line)

    assert "dumped and restored" in finding(space)
    broken = start_node({"native.criu": "/bin/false"}).space
    assert "get-criu" in finding(broken)
    session = broken.create()
    session.background("exec sleep 601")
    session.do("snapshot").refused("get-criu", "--files-only")
