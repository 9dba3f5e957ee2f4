"""How a node keeps secrets: write-only, apart for each tenant, and sealed with its key file."""

import base64
import contextlib
import re
import secrets
import signal
import sqlite3
import stat
from pathlib import Path

import pytest

ALICE, BOB = 61001, 61002
PREFIX = "sk-ant-api03-"
CALL = 'wget -qO- --header "X-Key: $KEY" http://api.test/'


@pytest.fixture(scope="module")
def shared_node(running_node, internet):
    with running_node({"access.users": [ALICE, BOB], "log.level": "debug"}) as node:
        yield node


@pytest.fixture
def api(net):
    return net.web("api.test")


def value_sent(space, api):
    space.sh(CALL, "--secret", "KEY").text()
    return api.requests[-1]["X-Key"]


def refusal_to_start(node):
    refusal = node.try_another_daemon("--state-dir", node.state, "--config", node.config)
    assert refusal.status != 0
    return refusal.err.decode()


def test_a_secret_is_set_listed_replaced_and_removed(node, space, api):
    first, second = (PREFIX + secrets.token_urlsafe(71) for _ in range(2))
    space.set_secret("KEY", first + "\r\n", "HTTP://Api.Test/")
    (listed,) = space.json("secret", "ls")
    assert (listed["name"], listed["hosts"]) == ("KEY", ["http://api.test"])
    assert re.fullmatch(PREFIX + "[A-Za-z0-9]{95}", listed["placeholder"])
    assert value_sent(space, api) == first
    assert node.metric("space_secrets") == 1

    space.set_secret("key", second)
    assert space.sh("echo $KEY", "--secret", "Key").text() == listed["placeholder"]
    assert value_sent(space, api) == second

    space("secret", "rm", "kEY").text()
    space("secret", "rm", "KEY").refused("not found")
    space.sh("true", "--secret", "KEY").refused("not found")
    assert node.metric("space_secrets") == 0


@pytest.mark.parametrize(
    ("args", "value", "words"),
    [
        (["KEY"], b"hunter2", "--host"),
        (["PATH", "--host", "a.test"], b"hunter2", "environment variable"),
        (["KEY=hunter2", "--host", "a.test"], b"hunter2", ""),
        (["KEY", "--host", "a.test"], b"hunter2\nmore\n", "line break"),
        (["KEY", "--host", "a.test"], b"hunter2" * 3000, "16 KiB"),
        (["KEY", "--host", "tcp://a.test:22"], b"hunter2", "HTTP"),
    ],
    ids=["no host", "needed name", "value in name", "two lines", "long", "opaque host"],
)
def test_a_refusal_says_why_without_the_value(space, args, value, words):
    refusal = space("secret", "set", *args, stdin=value)
    refusal.refused(words)
    assert b"hunter2" not in refusal.err
    assert space.json("secret", "ls") == []


@pytest.mark.trust(12)
@pytest.mark.parametrize("intruder", [BOB, 0])
def test_another_tenants_secret_is_not_found(space, api, intruder):
    alice, other = space.as_user(ALICE), space.as_user(intruder)
    alice.set_secret("KEY", "of-alice", "http://api.test")
    assert other.json("secret", "ls") == []
    other("secret", "rm", "KEY").refused("not found")
    other.sh("true", "--secret", "KEY").refused("not found")
    other.create().do("allow", "--secret", "KEY").refused("not found")

    other.set_secret("KEY", "of-other", "http://api.test")
    placeholder = alice.json("secret", "ls")[0]["placeholder"]
    other.sh(f"KEY={placeholder}; {CALL}", "--secret", "KEY").text()
    assert api.requests[-1]["X-Key"] == placeholder
    assert (value_sent(alice, api), value_sent(other, api)) == ("of-alice", "of-other")


@pytest.mark.trust(18)
def test_a_secret_survives_a_crash_and_is_written_nowhere_in_the_clear(node, space, api):
    values = [secrets.token_urlsafe(30) for _ in range(2)]
    for value in values:
        space.set_secret("KEY", value, "http://api.test")
    space.set_secret("GONE", "removed", "api.test")
    space("secret", "rm", "GONE").text()
    listed = space.json("secret", "ls")
    node.restart(signal.SIGKILL)
    assert space.json("secret", "ls") == listed
    session = space.create("--secret", "KEY")
    session.sh(CALL).text()
    assert api.requests[-1]["X-Key"] == values[-1]

    files = [node.log, *(path for path in (node.state / "daemon").rglob("*") if path.is_file())]
    shown = [node.metrics_text(), space("secret", "ls").text(), str(listed), str(session.inspect())]
    everything = b"".join([*map(str.encode, shown), *(path.read_bytes() for path in files)])
    assert b"KEY" in everything
    for value in map(str.encode, values):
        for spelling in (value, value.hex().encode(), base64.b64encode(value)[:-4]):
            assert spelling not in everything


def test_a_missing_wrong_or_exposed_key_stops_the_start_and_loses_nothing(node, space, api):
    space.set_secret("KEY", "survivor", "http://api.test")
    key_file = node.state / "daemon/secrets.key"
    assert (stat.S_IMODE(key_file.stat().st_mode), key_file.stat().st_uid) == (0o600, 0)
    key = key_file.read_text()
    node.stop()
    key_file.unlink()
    assert f"{key_file} is missing" in refusal_to_start(node)
    assert not key_file.exists()
    key_file.touch(0o600)
    key_file.write_text(secrets.token_hex(32))
    assert "is not the one" in refusal_to_start(node)
    key_file.write_text(key.upper().strip() + "\r\n")
    key_file.chmod(0o644)
    assert "chmod 600" in refusal_to_start(node)
    key_file.chmod(0o600)
    node.start()
    assert value_sent(space, api) == "survivor"


def test_a_node_that_lost_its_supplied_key_starts_afresh_as_documented(start_node, tmp_path, api):
    key_file = tmp_path / "supplied.key"
    key_file.touch(0o400)
    key_file.write_text(secrets.token_hex(32))
    node = start_node({"secrets.key_file": str(key_file)})
    node.space.set_secret("KEY", "before", "http://api.test")
    session = node.space.create()
    session.write("kept")
    session.do("suspend").text()
    node.stop()
    key_file.unlink()
    assert "docs/secrets.md" in refusal_to_start(node)

    manual = (Path(__file__).parents[2] / "docs/secrets.md").read_text()
    with contextlib.closing(sqlite3.connect(node.state / "daemon/state.db")) as store:
        store.executescript(re.search(r'"(DELETE FROM .*)"', manual)[1])
    node.start()
    assert (node.space.json("secret", "ls"), session.read()) == ([], "kept")
    node.space.set_secret("KEY", "after", "http://api.test")
    assert value_sent(node.space, api) == "after"
