"""A malformed option, config or frame gets an error that names the cause, and harms nothing."""

import contextlib
import random

import pytest

from harness import wire
from harness.wire import CREDIT, DATA, OPEN, frame, hello


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--memory", "lots"),
        ("--memory", "99999999999999999999G"),
        ("--cpus", "many"),
        ("--disk", "10X"),
        ("--ttl", "soon"),
        ("--timeout", "1parsec"),
        ("--label", "no-value"),
        ("--copy", "no-colon"),
        ("--template", "absent"),
        ("--backend", "abacus"),
        ("-e", "=nameless"),
    ],
)
def test_a_bad_value_is_named(space, option, value):
    space("run", option, value, "--", "true").refused(value)
    assert space.session_ids() == set()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["frobnicate"], "frobnicate"),
        (["run", "--frobnicate", "--", "true"], "--frobnicate"),
        (["run"], "command"),
        (["create", "--name", "../a b"], "name"),
        (["create", "--name", "n" * 5000], "name"),
        (["create", "--memory", "1k"], "memory"),
        (["exec", "absent", "--", "true"], "absent"),
        (["template", "import", "new", "/no/such/source"], "/no/such/source"),
        (["template", "rm", "absent"], "absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_bad_command_line_is_explained(space, args, cause):
    space(*args).refused(cause)


@pytest.mark.parametrize("size", ["512m", "512MiB", "0.5G", "auto"])
def test_sizes_are_read_as_people_type_them(space, size):
    assert space.sh("true", "--memory", size, "--timeout", "90s", "--ttl", "2h").status == 0


def test_an_absent_daemon_is_named(space, tmp_path):
    space("ls", env={"SPACE_ADDR": f"unix:{tmp_path}/absent"}).refused(f"{tmp_path}/absent")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[limits", "spaced.toml"),
        ("[limits]\nmemroy = '1G'", "memroy"),
        ("[limitz]\nmemory = '1G'", "limitz"),
        ("[limits]\ndisk = 'plenty'", "plenty"),
        ("[limits]\nprocesses = 'many'", "processes"),
        ("[limits]\nprocesses = -1", "processes"),
        ("[warm_pool]\nmax = 9999999", "warm_pool.max"),
        ("[log]\nlevel = 'loud'", "level"),
        ("[metrics]\nlisten = 'nowhere'", "nowhere"),
        (None, "spaced.toml"),
    ],
)
def test_a_bad_config_is_explained(node, tmp_path, config, cause):
    path = tmp_path / "spaced.toml"
    if config:
        path.write_text(config)
    result = node.try_another_daemon("--state-dir", tmp_path / "state", "--config", path)
    assert result.status > 0
    assert cause.encode() in result.err
    assert not (tmp_path / "state/pool.img").exists()


def test_a_second_daemon_on_one_folder_is_refused(node, session):
    result = node.try_another_daemon("--state-dir", node.state, "--config", node.config)
    assert result.status > 0
    assert bytes(node.state) in result.err
    assert session.answers()


BAD_BYTES = {
    "protocol": b"GET / HTTP/1.1\r\nHost: space\r\n\r\n",
    "no hello": frame(1, OPEN),
    "versions 98 to 99": hello(98, 99),
    "second hello": hello() + hello(),
    "unknown kind": hello() + frame(1, 200),
    "unknown channel": hello() + frame(1, DATA, channel=9),
    "the limit": hello() + frame(1, OPEN, length=0xFFFFFFFF),
    "never opened": hello() + frame(7, DATA, b"x"),
    "credit": hello() + frame(1, CREDIT, b"x"),
    "used again": hello() + frame(1, OPEN) + frame(1, OPEN),
}


@pytest.mark.parametrize("cause", BAD_BYTES)
def test_a_bad_frame_costs_only_its_connection(connect, pb, cause):
    bystander = connect()
    error = connect(BAD_BYTES[cause]).collect(0)[1].error
    assert error.code == pb.Error.PROTOCOL
    assert cause.encode() in error.message
    assert bystander.call(list_sessions={}).HasField("sessions")


@pytest.mark.parametrize("payload", [b"", b"\xff\xff\xff", b"\xfa\x07\x00"], ids=repr)
def test_a_request_that_means_nothing_gets_an_error(connect, payload):
    assert connect(hello() + frame(1, OPEN, payload)).collect(1)[1].error.message


def test_a_command_with_no_program_or_a_nul_is_refused(session, connect):
    connection = connect()
    for argv in [[], [b"echo", b"a\0b"]]:
        _, reply = connection.collect(connection.open_in(session, exec={"argv": argv}))
        assert reply.error.message or reply.exit.message
    assert session.answers()


def test_input_beyond_the_credit_is_refused(session, connect):
    connection = connect()
    stream = connection.open_in(session, exec={"argv": [b"sleep", b"601"]})
    with contextlib.suppress(ConnectionError):
        for _ in range(16 * wire.WINDOW >> 16):
            connection.send(frame(stream, DATA, bytes(1 << 16)))
    assert b"credit" in connection.collect(0)[1].error.message
    assert session.answers()


def test_a_stream_without_credit_does_not_hold_up_its_connection(session, connect):
    connection = connect()
    connection.open_in(session, exec={"argv": [b"yes"]})
    session.await_count("yes", 1)
    data, _ = connection.collect(connection.open_in(session, exec={"argv": [b"echo", b"past"]}))
    assert data == b"past\n"


def test_idle_and_half_spoken_connections_hold_nobody_up(session, connect):
    for length in range(1, 200):
        connect((hello() + frame(1, OPEN, bytes(200)))[:length])
    assert session.answers()


def test_mangled_requests_harm_nothing(session, connect, pb):
    attach = {"session": session.id.encode(), "request": {"attach": {"process": 1, "offset": 9}}}
    valid = frame(1, OPEN, pb.Request(session_call=attach).SerializeToString())
    noise = random.Random(5)
    for _ in range(300):
        mangled = bytearray(valid)
        mangled[noise.randrange(len(mangled))] = noise.randrange(256)
        connect(hello() + mangled).close()
    assert session.answers()
