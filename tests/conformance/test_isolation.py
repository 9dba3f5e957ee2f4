"""Nothing of the host is visible, and nothing inside has power outside."""

import errno
import filecmp
import platform
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import host
from harness.node import PLANTED

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET, CLONE_FILES = 0x20000, 0x10000000, 0x40000000, 0x400
REFUSED = {errno.EPERM, errno.ENOSYS}

# Numbers and arguments on x86-64. A kernel that saw the first group would answer EFAULT, EINVAL,
# EBADF or success, so any of those shows that the filter let the call through.
FORBIDDEN_CALLS = {
    "mount": (165, 0, 0, 0, 0, 0),
    "bpf": (321, -1, 0, 0),
    "keyctl": (250, -1),
    "add_key": (248, 0, 0, 0, 0, 0),
    "io_uring_setup": (425, 0, 0),
    "perf_event_open": (298, 0, 0, 0, -1, 0),
    "setns": (308, -1, 0),
    "unshare user": (272, CLONE_NEWUSER),
    "unshare mount": (272, CLONE_NEWNS),
    "unshare network": (272, CLONE_NEWNET),
    "clone user": (56, CLONE_NEWUSER | 0x200, 0, 0, 0, 0),
}


def errno_of(session, call):
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64's system call numbers")
    program = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
print(ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, {call})) < 0 else 0)
"""
    return int(session.exec("python3", "-c", program).text())


@pytest.mark.native
@pytest.mark.trust(1)
def test_the_launcher_keeps_one_thread_through_concurrent_creations(node, space):
    launcher = node.launcher().pid
    threads = set()
    with ThreadPoolExecutor(50) as pool:
        runs = [pool.submit(space, "run", "--", "echo", str(number)) for number in range(300)]
        while not threads or wait(runs, timeout=0.01).not_done:
            threads.add(host.process(launcher).status["Threads"])
    assert [run.result().text() for run in runs] == [str(number) for number in range(300)]
    assert threads == {"1"}


@pytest.mark.native
def test_only_the_launcher_keeps_root(node, session):
    for pid in [node.daemon.pid, host.guest_of(session).pid]:
        assert "0" not in host.process(pid).status["Uid"].split()
    assert int(host.process(node.daemon.pid).status["CapPrm"], 16) == 0
    assert node.launcher().status["Uid"].split()[0] == "0"


@pytest.mark.smoke
@pytest.mark.trust(2)
def test_a_command_inherits_only_its_three_streams(session, canary):
    with canary.open() as planted:
        # The fourth is the folder that ls is reading.
        listing = session.exec("ls", "/proc/self/fd", pass_fds=[planted.fileno()])
    assert listing.text().split() == ["0", "1", "2", "3"]


@pytest.mark.only_on("native", "docker")
@pytest.mark.trust(2)
def test_the_guest_inherits_nothing_of_the_daemons(node, session):
    guest = host.guest_of(session)
    assert PLANTED.encode() not in (guest.folder / "environ").read_bytes()
    assert (guest.folder / "cwd").samefile(guest.folder / "root")
    for descriptor in (guest.folder / "fd").iterdir():
        if descriptor.exists():
            assert not descriptor.is_dir()
            assert str(node.folder) not in str(descriptor.resolve())


@pytest.mark.trust(2)
def test_a_workdir_among_the_descriptors_is_refused(session):
    for number in range(12):
        session.sh("true", "-w", f"/proc/self/fd/{number}").refused("/proc/self/fd")
    assert session.sh("pwd", "-w", "/proc/sys").text() == "/proc/sys"


@pytest.mark.trust(3)
@pytest.mark.parametrize("path", ["/proc/1/exe", "/proc/$PPID/exe", "/dev/.space/space-guest"])
def test_the_guests_binary_cannot_be_changed(node, session, pytestconfig, path):
    change = "echo x >>{0} || chmod 777 {0} || touch -c -t 200001010000 {0}"
    assert session.sh(change.format(path)).status != 0
    assert session.sh(change.format("/tmp/ordinary")).status == 0
    assert filecmp.cmp(node.bin / "space-guest", pytestconfig.option.bin / "space-guest", False)


@pytest.mark.trust(5)
@pytest.mark.parametrize("path", ["/dev/null", "/dev/ptmx", "/dev/pts", "/dev", "/proc"])
def test_devices_and_mounts_cannot_be_swapped_for_links(session, canary, path):
    swap = f"mv {{0}} {{0}}.old && ln -s {canary} {{0}}"
    assert session.sh(swap.format(path)).status != 0
    assert session.sh(swap.format("/etc/group")).status == 0
    assert session.sh("echo changed >/dev/null", "-t").status == 0


@pytest.mark.only_on("native", "docker")
@pytest.mark.trust(7)
@pytest.mark.parametrize("name", FORBIDDEN_CALLS)
def test_a_forbidden_system_call_fails(debian, name):
    assert errno_of(debian, FORBIDDEN_CALLS[name]) in REFUSED


@pytest.mark.only_on("native", "docker")
@pytest.mark.trust(7)
def test_clone3_is_absent_and_harmless_calls_work(debian):
    assert errno_of(debian, (435, 0, 0)) == errno.ENOSYS
    assert errno_of(debian, (272, CLONE_FILES)) == 0
    program = "import threading; threading.Thread(target=print, args=['thread']).start()"
    assert debian.exec("python3", "-c", program).text() == "thread"


@pytest.mark.native
@pytest.mark.smoke
@pytest.mark.trust(7)
def test_root_inside_is_nobody_outside_and_has_few_capabilities(session):
    dockers_default_less_mknod = 0xA00425FB
    inside, outside, count = map(int, session.exec("cat", "/proc/self/uid_map").text().split())
    assert (inside, outside >= 65536, count) == (0, True, 65536)
    status = session.exec("grep", "-E", "^(CapBnd|Seccomp):", "/proc/self/status").text().split()
    assert int(status[1], 16) & ~dockers_default_less_mknod == 0
    assert status[3] == "2"


def test_a_debugger_can_trace_a_command_but_not_the_guest(debian):
    seize = 0x4206
    pid = int(debian.sh("sleep 601 & echo $!").text())
    assert errno_of(debian, (101, seize, pid, 0, 0)) == 0
    assert errno_of(debian, (101, seize, 1, 0, 0)) == errno.EPERM


def test_the_hosts_files_processes_and_name_are_absent(node, space, session, canary):
    space.create().background("exec sleep 601")
    assert session.sh(f"test -e {canary} || test -e {node.state}").status == 1
    mounts = "" if node.backend == "docker" else "/proc/self/mountinfo"  # As docs/docker.md says.
    seen = session.sh(f"cat /proc/[0-9]*/cmdline {mounts} /proc/self/cgroup; true")
    assert str(node.folder) not in seen.text()
    assert session.count("sleep 601") == 0
    assert session.sh("hostname; find /dev -type b").text() == "space"


@pytest.mark.only_on("native", "docker")
def test_kernel_settings_and_limits_are_not_writable(session):
    script = """
        touch /tmp/ordinary
        for f in /proc/sysrq-trigger /proc/sys/kernel/core_pattern /tmp/ordinary \\
                 $(find /sys -type f 2>/dev/null); do
            if test -w $f; then echo $f; fi
        done
    """
    assert session.sh(script).text() == "/tmp/ordinary"


def test_loopback_is_the_only_network_and_is_private(space, debian):
    def connect(session, port):
        program = f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})))"
        return int(session.exec("python3", "-c", program).text())

    with socket.create_server(("127.0.0.1", 0)) as on_the_host:
        port = on_the_host.getsockname()[1]
        assert connect(debian, port) == errno.ECONNREFUSED
    listen = f"import socket; s = socket.create_server(('', {port})); print('ready'); input()"
    debian.start_ready(f'python3 -uc "{listen}"')
    assert (connect(debian, port), connect(space.create(), port)) == (0, errno.ECONNREFUSED)
    assert debian.sh("tail -n +3 /proc/net/dev | cut -d: -f1").text().split() == ["lo"]
