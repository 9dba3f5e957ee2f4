"""A command behaves as it would locally."""

import hashlib
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host
from harness.cli import Result, finish
from harness.waiting import PATIENCE, eventually

MIB = 1 << 20


@pytest.mark.smoke
def test_run_gives_output_errors_and_status(space):
    assert space.sh("echo out; echo err >&2; exit 7") == Result(7, b"out\n", b"err\n")


@pytest.mark.parametrize("status", [0, 1, 124, 125, 126, 127, 137, 255])
def test_a_commands_own_status_comes_with_no_comment(session, status):
    assert session.sh(f"exit {status}") == Result(status, b"", b"")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV])
def test_death_by_signal_is_128_plus_its_number(session, number):
    assert session.sh(f"kill -{number:d} $$").status == 128 + number


@pytest.mark.parametrize(
    ("program", "status"),
    [("no-such-program", 127), ("/no/such/path", 127), ("/etc/passwd", 126), ("/etc", 126)],
)
def test_a_program_that_cannot_start_is_named(session, program, status):
    result = session.exec(program)
    assert (result.status, result.out) == (status, b"")
    assert program.encode() in result.err


def test_a_script_without_a_shebang_runs_as_in_a_shell(session):
    session.sh("echo 'echo plain $1' >/tmp/script; chmod +x /tmp/script").text()
    assert session.exec("/tmp/script", "script").text() == "plain script"


def test_arguments_arrive_exactly(session):
    arguments = [b"", b"a b", b"--help", b"--", b"-t", b"\xff\xfe", b"\n", b"$HOME", b"x" * 100_000]
    result = session.exec("sh", "-c", r'printf "%s\0" "$@"', "sh", *arguments)
    assert result.out.split(b"\0")[:-1] == arguments


@pytest.mark.smoke
def test_bytes_are_exact_on_both_channels(session):
    data = bytes(range(256)) + b"\r\n\x04" + random.Random(1).randbytes(3 * MIB)
    result = session.sh("tee /tmp/copy; cat /tmp/copy >&2", stdin=data)
    assert (result.status, result.out == data, result.err == data) == (0, True, True)


def test_output_far_larger_than_any_buffer_is_complete(session):
    process = session.start("seq 12000000 | tee /dev/stderr | md5sum")
    received = hashlib.file_digest(process.stderr, "md5").hexdigest()
    assert finish(process).text().split()[0] == received


def test_input_far_larger_than_any_buffer_is_complete(session):
    data = random.Random(2).randbytes(64 * MIB)
    assert session.exec("md5sum", stdin=data).text().split()[0] == hashlib.md5(data).hexdigest()


def test_a_slow_reader_stalls_only_its_own_command_and_loses_nothing(node, session):
    before = host.resident_bytes(node.daemon.pid)
    process = session.start(f"head -c {256 * MIB} /dev/zero; touch /tmp/done", bufsize=0)
    total = len(process.stdout.read(1))
    assert session.sh("sleep 1; test -e /tmp/done").status == 1
    assert host.resident_bytes(node.daemon.pid) - before < 64 * MIB
    while chunk := process.stdout.read(MIB):
        total += len(chunk)
    assert (total, process.wait(PATIENCE)) == (256 * MIB, 0)


def test_output_comes_before_the_command_ends(session):
    process = session.start_ready("echo ready; read -r line; echo got $line")
    assert finish(process, b"it\n").text() == "got it"


def test_a_command_may_ignore_its_input(session):
    assert session.exec("head", "-c", "2", stdin=b"y\n" * (8 * MIB)).text() == "y"


def test_a_command_ends_while_its_input_is_still_open(session):
    assert session.start("exit 3").wait(PATIENCE) == 3


def test_input_and_output_may_be_files(session, tmp_path):
    (tmp_path / "in").write_text("from a file")
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("a") as sink:
        assert session.start("cat", stdin=source, stdout=sink).wait(PATIENCE) == 0
    assert (tmp_path / "out").read_text() == "from a file"


def test_a_closed_stdin_is_empty_input(session):
    process = session.start("cat; echo done", preexec_fn=lambda: os.close(0))
    assert finish(process).text() == "done"


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_the_standard_streams_can_be_opened_by_name(session, user):
    result = session.sh("cat /dev/stdin >/dev/stdout; echo e >/dev/stderr", "-u", user, stdin=b"o")
    assert result == Result(0, b"o", b"e\n")


def test_a_writer_gets_sigpipe_when_the_reader_leaves(session):
    process = session.start("exec yes")
    process.stdout.read(1)
    process.stdout.close()
    assert process.wait(PATIENCE) in (128 + signal.SIGPIPE, -signal.SIGPIPE)
    session.await_count("yes", 0)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_reach_the_command(session, name):
    trap = f"trap 'echo caught; exit 9' {name}"
    process = session.start_ready(f"{trap}; echo ready; while :; do sleep 0.05; done")
    process.send_signal(signal.Signals["SIG" + name])
    result = finish(process)
    assert (result.status, result.out) == (9, b"caught\n")


def test_a_signal_overtakes_input_that_the_command_does_not_read(session):
    with open("/dev/zero", "rb") as endless:
        process = session.start("exec sleep 600", stdin=endless)
    session.await_count("sleep 600", 1)
    process.terminate()
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_a_command_starts_with_no_signal_blocked_or_ignored(session):
    masks = session.exec("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").text()
    assert [int(line.split()[1], 16) for line in masks.splitlines()] == [0, 0]


def test_concurrent_commands_keep_their_own_streams(session):
    def echo(number):
        return session.exec("cat", stdin=b"%d" % number * 1000).out

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, range(64))) == [b"%d" % number * 1000 for number in range(64)]


def test_an_exec_goes_on_when_its_client_vanishes(session):
    session.start_ready("echo ready; cat; seq 1000000; touch /tmp/finished").kill()
    eventually(lambda: session.sh("test -e /tmp/finished").status == 0, "the command to finish")
