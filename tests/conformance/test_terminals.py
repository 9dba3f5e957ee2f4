"""Commands with a terminal."""

import errno
import fcntl
import signal
import struct
import termios

import pytest

from harness.waiting import PATIENCE


def exec_on(terminal, session, *argv):
    return terminal.start(session.space, "exec", "-t", session.id, "--", *argv)


def test_without_t_there_is_no_terminal(session, terminal):
    script = "test -t 0 || test -t 1 || test -t 2 || (: </dev/tty) 2>/dev/null || echo none"
    client = terminal.start(session.space, "exec", session.id, "--", "sh", "-c", script)
    terminal.expect(b"none")
    assert client.wait(PATIENCE) == 0


@pytest.mark.smoke
@pytest.mark.parametrize("user", ["root", "nobody"])
def test_t_gives_a_controlling_terminal_that_the_user_may_open(session, user):
    result = session.sh("test -t 0 && test -t 2 && echo a >/dev/tty && echo b >$(tty)", "-tu", user)
    assert (result.status, result.out) == (0, b"a\r\nb\r\n")


def test_the_size_follows_the_clients_terminal(session, terminal):
    terminal.resize(31, 101)
    script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.05; done"
    client = exec_on(terminal, session, "sh", "-c", script)
    terminal.expect(b"31 101")
    terminal.resize(50, 132)
    terminal.expect(b"50 132")
    assert client.wait(PATIENCE) == 0


def test_control_c_interrupts_the_command_and_the_modes_come_back(session, terminal):
    before = terminal.modes()
    client = exec_on(terminal, session, "sh", "-c", "echo ready; exec sleep 601")
    terminal.expect(b"ready")
    assert terminal.modes() != before
    terminal.type(b"\x03")
    assert client.wait(PATIENCE) == 128 + signal.SIGINT
    assert terminal.modes() == before


def test_output_just_before_the_end_is_not_lost(session):
    lines = session.exec("seq", "50000", options=["-t"]).out.split()
    assert lines == [b"%d" % number for number in range(1, 50001)]


def test_the_end_of_piped_input_reaches_a_terminal(session):
    assert session.exec("wc", "-l", options=["-t"], stdin=b"a\nb\n").text().split()[-1] == "2"


def test_shell_is_interactive_with_job_control(session, terminal):
    client = terminal.start(session.space, "shell", session.id)
    terminal.type(b"echo $((6 * 7))$TERM; sleep 601\n")
    terminal.expect(b"42xterm")
    session.await_count("sleep 601", 1)
    terminal.type(b"\x1a")
    terminal.expect(b"Stopped")
    terminal.type(b"kill -9 %1; wait; exec sh -c 'exit 4'\n")
    assert client.wait(PATIENCE) == 4


def test_attach_joins_a_background_terminal(session, terminal):
    process = session.background("echo ready; read -r line; echo got $line", "-t")
    client = terminal.start(session.space, "attach", session.id, process)
    terminal.expect(b"ready")
    terminal.type(b"it\r")
    terminal.expect(b"got it")
    assert client.wait(PATIENCE) == 0


@pytest.mark.trust(6)
@pytest.mark.parametrize("high_bits", [0, 1 << 32])
def test_a_command_cannot_type_into_a_terminal(debian, terminal, high_bits):
    program = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
def ioctl(request, argument):
    return libc.ioctl(0, ctypes.c_ulong(request), argument) and ctypes.get_errno()
size = ioctl({termios.TIOCGWINSZ}, ctypes.create_string_buffer(8))
print("errors", size, ioctl({termios.TIOCSTI | high_bits}, b"\\n"), "end")
"""
    client = exec_on(terminal, debian, "python3", "-c", program)
    assert terminal.expect(b" end").split() == [b"errors", b"0", b"%d" % errno.EPERM]
    assert client.wait(PATIENCE) == 0
    assert struct.unpack("i", fcntl.ioctl(terminal.slave, termios.FIONREAD, bytes(4))) == (0,)
