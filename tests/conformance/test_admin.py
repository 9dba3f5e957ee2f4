"""space-admin on a single node. tests/cluster has what needs several."""

import json
import re
import signal
import stat

import pytest

from harness.waiting import eventually

PROMPT = b"space> "


def listed(space, *args):
    return space.json(*args, program="space-admin")


def assert_fails(result, *words):
    assert (result.status, result.out) == (1, b"")
    assert result.err.startswith(b"space-admin: ")
    assert all(word.encode() in result.err for word in words), result.err


class Admin:
    """What the terminal starts."""

    def __init__(self, space, home):
        self.space, self.home = space, home

    def start(self, *args, env, **popen):
        env = {**env, "HOME": str(self.home)}
        return self.space.start(*args, program="space-admin", env=env, **popen)


def enter(terminal, keys):
    """Returns what the command prints."""
    terminal.type(keys + b"\r")
    terminal.expect(b"\n")
    return terminal.expect(PROMPT)


def test_an_actor_is_found_by_its_number_or_its_name(node, space, session):
    (actor,) = (each for each in node.actors("session") if each["name"] == session.id)
    name, number = actor["node"], actor["id"]
    assert name == session.inspect()["node"]
    for typed in [str(number), f" #{number} ", f"{name}/{number}", session.id.upper()]:
        (shown,) = listed(space, "actor", typed)
        assert shown | {"age_ms": 0} == actor | {"age_ms": 0}
    assert shown["age_ms"] > actor["age_ms"]
    text = space.admin("ACTOR", session.id).text()
    assert re.search(rf"^state: +running\nage: +\d.*\nsupervisor: +{name}/\d+$", text, re.M)
    assert_fails(space.admin("actor", f"elsewhere/{number}"), "not found")
    assert_fails(space.admin("stop", str(node.actors("daemon")[0]["id"])), "no supervisor")


def test_a_single_node_lists_itself_and_cannot_be_drained(space, session):
    name = session.inspect()["node"]
    (only,) = listed(space, "nodes")
    assert (only["name"], only["state"], only["sessions"]) == (name, "up", 1)
    assert space.admin("nodes").text().splitlines()[1].startswith(name)
    assert_fails(space.admin("drain", name), "cluster")
    assert session.answers()


def test_a_resized_pool_fills_and_empties(start_node):
    space = start_node().space
    space.create()

    def ready():
        return {pool["ready"] for pool in listed(space, "pools")}

    assert {(pool["min"], pool["max"]) for pool in listed(space, "resize", "3", "3")} == {(3, 3)}
    eventually(lambda: ready() == {3}, "three warm sandboxes")
    space.admin("resize", "0", "0").text()
    eventually(lambda: ready() <= {0}, "none")
    assert not space.create().inspect()["from_warm_pool"]
    assert_fails(space.admin("pools", "elsewhere"), "elsewhere")


def test_keys_and_their_tenants(space, session):
    (made,) = listed(space, "key", "create", "laptop", "--tenant", "carol", "--ttl", "1h")
    try:
        assert made.pop("key").startswith("space_key_")
        assert listed(space, "key", "ls") == space.json("key", "ls") == [made]
        tenants = {each.pop("name"): each for each in listed(space, "tenants")}
        assert tenants["carol"] == {"sessions": 0, "max_sessions": 100, "keys": 1}
        assert tenants["root"] == {"sessions": 1, "max_sessions": None, "keys": 0}
    finally:
        removal = space.admin("key", "rm", "unknown", "laptop")
    assert_fails(removal, "unknown")
    assert space.json("key", "ls") == []


def test_tail_follows_sessions_until_spaced_goes(start_node):
    node = start_node()
    tail = node.space.start("tail", "--json", program="space-admin", bufsize=0)
    assert b"listening" in tail.stderr.readline()
    session = node.space.create()
    session.do("pause").text()
    events = (json.loads(line) for line in tail.stdout)
    paused = next(event for event in events if event["event"] == "paused")
    assert (paused["session"], paused["node"]) == (session.id, session.inspect()["node"])
    node.restart(signal.SIGKILL)
    assert tail.stderr.readline().startswith(b"space-admin: ")
    assert tail.wait() == 1


def test_identities_are_made_without_a_node(space, tmp_path):
    def cluster(*args):
        return space("cluster", *args, program="space-admin", cwd=tmp_path, env={"SPACE_ADDR": "-"})

    (tmp_path / "old.key").write_text("AB" * 32 + "\r\n")
    cluster("init", "ca", "--key-file", "old.key").text()
    cluster("issue", "ca", "node", "east", "east").text()
    cluster("issue", "ca", "Operator", "carol", "carol").text()
    assert (tmp_path / "east/master.key").read_text() == "ab" * 32 + "\n"
    assert {file.name for file in (tmp_path / "carol").iterdir()} == {
        "ca.pem",
        "certificate.pem",
        "key.pem",
    }
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*/*")} == {0o600}
    before = (tmp_path / "ca/ca.key").read_bytes()
    assert_fails(cluster("init", "ca"), "not empty")
    assert_fails(cluster("issue", "ca", "node", "west", "ca"), "not empty")
    assert (tmp_path / "ca/ca.key").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nodez", "unknown command 'nodez'"),
        ("\x1b[2J", r"\x1b[2J"),
        ("key", "create|ls|rm"),
        ("stop", "ID is required"),
        ("nodes all", "unexpected argument 'all'"),
        ("tree elsewhere", "no node 'elsewhere'"),
        ("resize 4 2", "MIN is more than MAX"),
        ("resize few 2", "'few' is not a number"),
        ("nodes --identity", "--identity needs a value"),
        ("nodes --identity=/nowhere", "needs --connect"),
        ("nodes --connect 127.0.0.1:1", "needs --identity"),
        ("nodes --identity /nowhere --connect 127.0.0.1", "not HOST:PORT"),
        ("nodes --identity /nowhere --connect 127.0.0.1:1", "/nowhere"),
        ("cluster issue ca guest east out", "node or operator"),
    ],
)
def test_a_mistake_is_named(space, line, message):
    assert_fails(space.admin(*line.split()), message)


def test_a_script_stops_at_its_first_failure(space):
    script = b"# Comment\r\n\r\n  Nodes \r\nactor 'no such'\r\ntree\r\n"
    result = space("--json", program="space-admin", stdin=script)
    assert (result.status, json.loads(result.out)["state"]) == (1, "up")
    assert b"'no such' not found" in result.err


def test_the_shell_edits_completes_and_remembers(space, session, terminal, tmp_path):
    modes = terminal.modes()
    shell = terminal.start(Admin(space, tmp_path))
    terminal.expect(PROMPT)
    assert b"SESSIONS" in enter(terminal, b"odes\x01n")  # Ctrl-A
    assert b"QUOTA" in enter(terminal, b"te\t")
    assert session.id.encode() in enter(terminal, b"act\t" + session.id[:8].encode() + b"\t")
    assert b"--files-only" in enter(terminal, b"help drain")
    assert b"not closed" in enter(terminal, b"actor 'open")

    terminal.type(b"key \t")
    terminal.expect(b"create  ls  rm")
    terminal.type(b"\x03")
    terminal.expect(b"^C")
    terminal.expect(PROMPT)
    terminal.type(b"tail\r")
    terminal.expect(b"listening")
    session.do("pause").text()
    terminal.expect(b"paused")
    terminal.type(b"\x03")
    terminal.expect(PROMPT)
    assert b"QUOTA" in enter(terminal, b"tenants")
    terminal.type(b"\x04")
    assert terminal.wait(shell) == 0
    assert terminal.modes() == modes

    terminal.forget()
    shell = terminal.start(Admin(space, tmp_path))
    terminal.expect(PROMPT)
    assert b"QUOTA" in enter(terminal, b"\x1b[A")
    terminal.type(b"exit\r")
    assert terminal.wait(shell) == 0
