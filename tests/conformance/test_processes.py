"""Background processes, their logs, and how commands end."""

import signal

import pytest

from harness import images, wire
from harness.cli import Result, finish
from harness.waiting import eventually

# Descendants that leave the process group, the session and their parent, and ignore SIGTERM.
DETACHING_TREE = """
    trap '' TERM
    sleep 601 &
    setsid sleep 601 &
    (setsid sh -c 'sleep 601 & exit' &) </dev/null >/dev/null 2>&1
    echo ready
    sleep 601
"""


@pytest.mark.smoke
def test_a_timeout_keeps_the_output_and_ends_the_whole_tree(session):
    session.background("exec sleep 602")
    result = session.sh(DETACHING_TREE, "--timeout", "3s")
    assert (result.status, result.out) == (124, b"ready\n")
    assert b"time" in result.err
    assert (session.count("sleep 601"), session.count("sleep 602")) == (0, 1)


def test_a_command_within_its_timeout_is_left_alone(session):
    assert session.sh("sleep 0.2; echo done", "--timeout", "2h") == Result(0, b"done\n", b"")


def test_a_timeout_ends_a_stopped_command(session):
    assert session.sh("kill -STOP $$", "--timeout", "500ms").status == 124


def test_a_timeout_ends_a_tree_that_keeps_forking(session):
    script = "for i in $(seq 500); do setsid sleep 601 & sleep 0.002; done; wait"
    assert session.sh(script, "--timeout", "500ms").status == 124
    assert session.count("sleep 601") == 0


def test_kill_ends_the_whole_tree_and_no_other(space, session):
    session.background("exec sleep 602")
    process = session.background(DETACHING_TREE)
    session.await_count("sleep 601", 4)
    space("kill", session.id, process).text()
    assert (session.count("sleep 601"), session.count("sleep 602")) == (0, 1)


def test_the_client_of_a_killed_command_is_told(space, session):
    client = session.start_ready(DETACHING_TREE)
    (process,) = space.json("ps", session.id)
    space("kill", session.id, str(process["id"])).text()
    result = finish(client)
    assert result.status == 128 + signal.SIGKILL
    assert b"killed" in result.err


def test_exec_returns_while_a_child_holds_its_output(session):
    assert session.sh("sleep 601 & echo started").text() == "started"
    session.await_count("sleep 601", 1)


def test_what_a_command_left_behind_may_go_on_writing(session):
    wait = "until test -e /tmp/go; do sleep 0.05; done"
    session.sh(f"({wait}; seq 1000000 && touch /tmp/wrote) &").text()
    session.exec("touch", "/tmp/go").text()
    eventually(lambda: session.sh("test -e /tmp/wrote").status == 0, "the child to write")


def test_ps_lists_background_processes(space, session):
    started = {session.background("exec sleep 601"), session.background("exit 3")}
    assert {str(process["id"]) for process in space.json("ps", session.id)} == started
    assert "sleep 601" in space("ps", session.id).text()


def test_logs_keep_the_channels_apart_and_can_be_read_again(session):
    process = session.background("echo out; echo err >&2")
    assert session.logs(process, "-f") == Result(0, b"out\n", b"err\n")
    assert session.logs(process) == Result(0, b"out\n", b"err\n")


def test_logs_follow_a_running_process(space, session):
    process = session.background("echo one; until test -e /tmp/go; do sleep 0.05; done; echo two")
    eventually(lambda: session.logs(process).out == b"one\n", "the first line")
    follower = space.start("logs", "-f", session.id, process, bufsize=0)
    assert follower.stdout.readline() == b"one\n"
    session.exec("touch", "/tmp/go").text()
    assert finish(follower).out == b"two\n"


@pytest.mark.parametrize("offset", [0, 4, 10])
def test_a_log_is_read_from_an_offset(session, connect, offset):
    process = session.background("printf 0123456789")
    session.logs(process, "-f").text()
    connection = connect()
    stream = connection.open_in(session, attach={"process": int(process), "offset": offset})
    data, reply = connection.collect(stream)
    assert (data, reply.WhichOneof("kind")) == (b"0123456789"[offset:], "done")


def test_a_long_log_keeps_its_end_and_says_so(session):
    process = session.background("head -c 40000000 /dev/zero; echo end; touch /tmp/done")
    eventually(lambda: session.sh("test -e /tmp/done").status == 0, "the process to end")
    result = session.logs(process)
    assert result.out[-4:] == b"end\n"
    assert 15 << 20 <= len(result.out) <= 17 << 20
    assert result.err != b""


def test_a_repeated_request_does_not_run_twice(session, connect):
    request = {"argv": [b"sh", b"-c", b"echo once >>/tmp/runs; sleep 601"], "token": b"same"}
    connect().open_in(session, exec=request)
    session.await_count("sleep 601", 1)
    connection = connect()
    stream = connection.open_in(session, exec=request)
    event = connection.pb.Event(signal=signal.SIGTERM).SerializeToString()
    connection.send(wire.frame(stream, wire.EVENT, event))
    assert connection.collect(stream)[1].exit.signal == signal.SIGTERM
    assert session.exec("cat", "/tmp/runs").text() == "once"


def test_a_request_does_not_run_twice_when_its_result_is_forgotten(session, connect, pb):
    connection = connect()

    def run(script, token):
        request = {"argv": [b"sh", b"-c", script], "token": token}
        return connection.collect(connection.open_in(session, exec=request))[1]

    assert run(b"echo once >>/tmp/runs", b"first").HasField("exit")
    for number in range(70):
        assert run(b"", b"%d" % number).HasField("exit")
    assert run(b"echo once >>/tmp/runs", b"first").error.code == pb.Error.WRONG_STATE
    assert session.exec("cat", "/tmp/runs").text() == "once"


def test_attach_gives_input_output_and_status(space, session):
    process = session.background("echo before; read -r line; echo got $line; exit 5")
    result = space("attach", session.id, process, stdin=b"it\n")
    assert (result.status, result.out) == (5, b"before\ngot it\n")


@pytest.mark.parametrize("operation", ["logs", "attach", "kill"])
def test_an_unknown_process_is_named(space, session, operation):
    space(operation, session.id, "4242").refused("4242")


def test_orphans_are_reaped(session):
    session.sh("for i in $(seq 50); do (sleep 0.01 &); done").text()
    zombies = "cat /proc/[0-9]*/status 2>/dev/null | grep -c '^State:.Z'"
    session.await_count("sleep 0.01", 0)
    eventually(lambda: session.sh(zombies).out == b"0\n", "the zombies to go")


@pytest.mark.parametrize("target", ["-1", "1", "$PPID", "0"])
@pytest.mark.parametrize("name", ["KILL", "TERM", "STOP"])
def test_no_signal_from_inside_takes_the_guest_down(space, session, name, target):
    neighbour = space.create()
    neighbour.background("exec sleep 601")
    session.sh("echo kept >/dev/shm/memory").text()
    result = session.sh(f"echo before; kill -{name} {target}; echo after", "--timeout", "1s")
    assert result.status in (0, 124, 128 + signal.Signals["SIG" + name])
    assert b"before\nafter\n".startswith(result.out)
    assert result.status != 0 or result.out == b"before\nafter\n"
    assert session.exec("cat", "/dev/shm/memory").text() == "kept"
    assert neighbour.count("sleep 601") == 1


def test_killing_its_parent_does_not_free_a_command_from_its_timeout(session):
    result = session.sh("setsid sleep 601 & kill -9 $PPID; sleep 601", "--timeout", "1s")
    assert result.status in (124, 128 + signal.SIGKILL)
    assert session.count("sleep 601") == 0


def test_a_command_that_deletes_everything_leaves_the_guest_working(space, session):
    session.sh("rm -rf /bin /usr/bin /etc /tmp 2>/dev/null")
    assert session.exec("true").status == 127
    space("cp", images.BUSYBOX, f"{session.id}:/busybox").text()
    assert session.exec("/busybox", "echo", "back").text() == "back"
