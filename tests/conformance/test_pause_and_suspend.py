"""Sessions that are frozen, or have no sandbox, and how they come back."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host
from harness.cli import finish
from harness.node import WITHOUT_CRIU
from harness.waiting import eventually

IDLE = {"snapshots.interval": "100ms", "snapshots.idle": "400ms"}


def cpu_us(session):
    return session.inspect()["usage"]["cpu_us"]


def assert_uses_no_cpu(session):
    before = cpu_us(session)
    time.sleep(0.3)
    assert cpu_us(session) == before


def await_suspension(session):
    eventually(lambda: session.state() == "suspended", "the session to be suspended")


@pytest.mark.smoke
def test_a_paused_session_uses_no_cpu_and_then_carries_on(space, session):
    client = session.start_ready("(while :; do :; done) & echo ready; read -r line; echo $line")
    session.do("pause").text()
    assert session.state() == "paused"
    assert_uses_no_cpu(session)
    session.exec("true").refused("resume")
    before = cpu_us(session)
    session.do("resume").text()
    assert finish(client, b"typed\n").text() == "typed"
    eventually(lambda: cpu_us(session) > before + 50_000, "the loop to run again")


def test_a_paused_session_can_be_looked_at_copied_and_removed(space, session, tmp_path):
    process = session.background("echo saved >/file; echo logged; exec sleep 601")
    eventually(lambda: session.logs(process).out, "the process to start")
    session.do("pause").text()
    if space.node.backend == "docker":  # Its guest is frozen too.
        session.do("ps").refused("resume")
        session.logs(process).refused("resume")
    else:
        assert "sleep 601" in session.do("ps").text()
        assert session.logs(process).text() == "logged"
    assert "A /file" in session.do("diff").text()
    assert space.branch(session.snapshot("--files-only")).read() == "saved"
    assert space.branch(session.id, "--files-only").read() == "saved"
    space("cp", f"{session.id}:/file", tmp_path).refused("resume")
    assert session.state() == "paused"
    session.remove()
    assert session.id not in space.session_ids()


def test_a_pause_outlasts_a_snapshot_and_the_daemon(start_node):
    node = start_node()
    session = node.space.create()
    session.background("while :; do :; done")
    session.do("pause").text()
    session.snapshot("--files-only")
    assert_uses_no_cpu(session)
    node.restart(signal.SIGKILL)
    session.exec("true").refused("resume")
    assert_uses_no_cpu(session)
    session.do("resume").text()
    assert session.count("sh -c while :; do :; done") == 1


def test_asking_for_the_present_state_succeeds(session):
    for command, state in [("resume", "running"), ("pause", "paused"), ("suspend", "suspended")]:
        for _ in range(2):
            session.do(command).text()
            assert session.state() == state
    session.do("pause").refused("suspended")
    session.do("resume").text()
    assert session.state() == "running"


@pytest.mark.native
def test_suspension_ends_the_sandbox(session):
    guest = host.guest_of(session)
    session.do("suspend").text()
    eventually(lambda: not guest.folder.exists(), "the guest to end")
    assert len(session.history("suspend")) == 1


def test_a_command_or_a_copy_wakes_a_suspended_session(space, session, tmp_path):
    session.write("saved")
    session.do("suspend").text()
    assert (session.read(), session.state()) == ("saved", "running")
    session.do("suspend").text()
    space("cp", f"{session.id}:/file", tmp_path).text()
    assert (tmp_path / "file").read_text() == "saved"


def test_reading_a_suspended_session_leaves_it_asleep(space, session):
    session.write("saved")
    session.do("suspend").text()
    assert "A /file" in session.do("diff").text()
    assert space.branch(session.snapshot()).read() == space.branch(session.id).read() == "saved"
    assert session.state() == "suspended"


def test_commands_that_race_with_suspensions_each_run_once(session):
    def append(number):
        if (result := session.sh(f"echo {number} >>/file")).status != 0:
            result.refused("was suspended")  # With the command in it, which goes on when it wakes.

    def suspend(_):
        if (result := session.do("suspend")).status != 0:
            result.refused("--files-only")

    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(job, n) for n in range(40) for job in [append, suspend]]:
            future.result()
    eventually(lambda: len(session.read().split()) >= 40, "the suspended commands to end")
    assert sorted(map(int, session.read().split())) == list(range(40))


@pytest.mark.parametrize("command", ["pause", "suspend"])
def test_the_ttl_runs_on_after(space, command):
    session = space.create("--ttl", "1s")
    if (result := session.do(command)).status != 0:
        result.refused(session.id)  # A busy machine can take longer than the ttl.
    eventually(lambda: not space.session_ids(), "the session to expire")


def test_an_idle_session_is_suspended_and_wakes_unharmed(start_node):
    session = start_node(IDLE).space.create()
    for text in ["first", "second"]:
        session.write(text)
        await_suspension(session)
        result = session.exec("cat", "/file")
        assert (result.text(), result.err) == (text, b"")


@pytest.mark.only_on("native", "docker")
def test_an_idle_session_is_not_suspended_if_that_would_lose_something(start_node):
    space = start_node(IDLE | WITHOUT_CRIU).space
    commanded, inhabited, logged, shared = sessions = [space.create() for _ in range(4)]
    client = commanded.start_ready("echo ready; read -r line")
    inhabited.sh("sleep 601 >/dev/null 2>&1 &").text()
    process = logged.background("echo logged")
    shared.write("in memory", "/dev/shm/file")
    for _ in range(2):  # The others have by then been idle for twice as long as it takes.
        await_suspension(space.create())
    assert [session.state() for session in sessions] == ["running"] * 4
    assert logged.logs(process).text() == "logged"
    assert shared.read("/dev/shm/file") == "in memory"

    finish(client, b"\n").text()
    inhabited.sh("killall sleep").text()
    shared.exec("rm", "/dev/shm/file").text()
    for session in [commanded, inhabited, shared]:
        await_suspension(session)
