"""`space audit`. What traffic leaves in it is tested with the network."""

import contextlib
import json
import signal
import sqlite3

import pytest

from harness import wire
from harness.cli import finish
from harness.waiting import eventually

ALICE, BOB = 61001, 61002


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node({"access.users": [ALICE, BOB]}) as node:
        yield node


def story(records):
    """Each event, each command's last word, and each exit status."""
    told = []
    for record in records:
        if record["kind"] == "lifecycle":
            told.append(record["event"])
        elif record["kind"] == "command" and record["exit"]:
            told.append(record["exit"]["status"])
        elif record["kind"] == "command":
            told.append(record["argv"][-1] if record["argv"] else record["transfer"]["direction"])
    return told


def verify(space, *session):
    result = space("audit", "verify", "--json", *session)
    report = json.loads(result.out)
    assert result.status == (1 if report["faults"] else 0)
    return report


def add_bulk(session, commands):
    """About 30 KB each."""
    for number in range(commands):
        session.exec("true", *["x" * 1000] * 15, str(number)).text()


def test_a_log_tells_a_sessions_life_and_outlives_it(space, tmp_path):
    session = space.create("--name", "Worker", "--label", "team=a", "-e", "KEY=not-for-the-log")
    session.sh("exit 3")
    space("cp", f"{session.id}:/etc/passwd", tmp_path).text()
    for command in ["pause", "resume", "snapshot"]:
        session.do(command).text()
    session.remove()
    records = space.json("audit", " worker\n")
    assert records == space.json("audit", session.id)
    assert story(records) == [
        *["created", "exit 3", 3, "download", 0],
        *["paused", "resumed", "snapshot_taken", "removed"],
    ]
    assert [record["sequence"] for record in records] == list(range(1, len(records) + 1))
    settings = records[0]["settings"]
    assert (settings["name"], settings["template"]) == ("Worker", "default")
    assert settings["labels"] == {"team": "a"}
    assert "not-for-the-log" not in str(records)
    assert verify(space, "worker")["records"] == len(records)

    space.create("--name", "worker").remove()
    assert story(space.json("audit", "worker")) == ["created", "removed"]


def test_a_kill_and_an_export_are_recorded(space, session, tmp_path):
    process = session.background("exec sleep 601")
    session.do("kill", process).text()
    snapshot = session.snapshot("--files-only")
    space("export", snapshot, tmp_path / "file").text()
    commands = [record for record in space.json("audit", session.id) if record["kind"] == "command"]
    assert commands[1]["argv"] == ["(kill)", "-9", process]
    assert commands[-1]["transfer"] == {"direction": "download", "arguments": [snapshot, "layer"]}


def test_a_commands_text_stays_text_and_is_cut_when_long(space, session):
    session.exec("true", b"\x1b[2J\nforged\xff").text()
    session.exec("true", "x" * 100_000, "last").text()
    lines = session.do("audit").text().splitlines()
    records = space.json("audit", session.id)
    assert len(lines) == len(records)
    assert "\x1b" not in "".join(lines)
    assert records[-1]["argv"][-1] == "last"
    assert len(records[-1]["argv"][1]) + records[-1]["cut_bytes"] == pytest.approx(100_000, abs=8)


def test_following_goes_on_until_the_session_is_removed(node, space, session):
    follower = space.start("audit", "-f", "--json", session.id, bufsize=0)
    assert json.loads(follower.stdout.readline())["event"] == "created"
    session.sh("true").text()
    assert story(json.loads(follower.stdout.readline()) for _ in range(2)) == ["true", 0]
    assert len(node.actors("audit-feed")) == 1
    session.remove()
    assert story(map(json.loads, finish(follower).text().splitlines())) == ["removed"]
    assert story(space.json("audit", "-f", session.id)) == ["created", "true", 0, "removed"]


def test_a_reader_that_stalls_gets_one_window_and_its_feed_goes_with_it(node, session, connect):
    add_bulk(session, 50)
    stalled = connect()
    stream = stalled.open(read_audit={"session": session.id.encode()})
    assert story(node.space.json("audit", session.id))[-2:] == ["49", 0]
    (feed,) = eventually(lambda: node.actors("audit-feed"), "the feed")
    assert int(feed["state"].split()[-1]) < 80
    stalled.send(wire.frame(stream, wire.CREDIT, wire.WINDOW.to_bytes(4, "little")))
    data, reply = stalled.collect(stream)
    assert reply.HasField("done")
    assert len(data) > 1_500_000

    stalled.open(read_audit={"session": session.id.encode()})
    eventually(lambda: node.actors("audit-feed"), "the second feed")
    stalled.close()
    eventually(lambda: not node.actors("audit-feed"), "the feed to go")


@pytest.mark.trust(12)
def test_a_log_is_its_tenants_alone_but_root_verifies_all(space):
    alice, bob = space.as_user(ALICE), space.as_user(BOB)
    before = verify(space)["sessions"]
    living, gone = alice.create("--name", "living"), alice.create("--name", "gone")
    gone.remove()
    for name in [living.id, gone.id, "living", "gone"]:
        assert alice.json("audit", name)
        for other in [bob, space]:
            other("audit", name).refused("not found")
            other("audit", "verify", name).refused("not found")
    assert [verify(each)["sessions"] for each in (alice, bob, space)] == [2, 0, before + 2]


def test_a_log_survives_restarts_and_verify_finds_what_was_done_meanwhile(start_node):
    node = start_node()
    space = node.space
    edited, deleted, intact = (space.create() for _ in range(3))
    edited.sh("rm -rf /root").text()
    assert verify(space)["intact"]
    node.restart(signal.SIGKILL)
    intact.sh("true").text()
    node.stop()
    (path,) = node.state.rglob("audit.db")
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        for row, block in file.execute("SELECT rowid, block FROM blocks").fetchall():
            harmless = block.replace(b"rm -rf", b"ls -la")
            file.execute("UPDATE blocks SET block = ? WHERE rowid = ?", [harmless, row])
        for table in ["logs", "blocks"]:
            file.execute(f"DELETE FROM {table} WHERE session = ?", [deleted.id.encode()])
    node.start()
    assert story(space.json("audit", intact.id)) == ["created", "true", 0]
    assert verify(space, intact.id)["intact"]
    changed, missing = verify(space)["faults"]
    assert edited.id in changed
    assert "should be 3 logs" in missing


def test_a_log_keeps_within_its_size_and_shows_what_it_dropped(start_node):
    node = start_node({"audit.session_size": "64K"})
    session = node.space.create()
    session.sh("true").text()
    add_bulk(session, 6)
    records = node.space.json("audit", session.id)
    (gap,) = (record for record in records if record["kind"] == "gap")
    assert story(records)[:3] == ["created", "true", 0]
    assert story(records)[-2:] == ["5", 0]
    report = verify(node.space)
    assert (report["faults"], report["dropped_records"]) == ([], gap["records"])
    assert node.metric("space_audit_dropped_total", cause="size") == gap["records"]
    assert node.metric("space_audit_records_total") == records[-1]["sequence"]
    assert 32 << 10 < node.metric("space_audit_bytes") <= 64 << 10


def test_a_flood_of_denials_pushes_out_no_command(start_node):
    node = start_node({"audit.session_size": "256K"})
    session = node.space.create()
    add_bulk(session, 3)  # The early part, which is kept anyway.
    session.sh("rm -rf /root").text()
    flood = f"for n in $(seq 150); do wget -q http://denied.test/{'x' * 3000}; done; true"
    assert session.sh(flood).status == 0
    records = node.space.json("audit", session.id)
    assert story(records)[-4:] == ["rm -rf /root", 0, flood, 0]
    shown = sum(record["kind"] == "traffic" for record in records)
    counted = sum(record["records"] for record in records if record["kind"] == "gap")
    assert shown > 0
    assert shown + counted == 150
    assert verify(node.space)["intact"]


def test_on_a_full_disk_commands_run_and_traffic_waits_for_the_log(disk, start_node, net):
    node = start_node({"storage.headroom": "256M"}, disk)
    api = net.web("api.test")
    session = node.space.create("--allow", "api.test")
    fetch = "wget -qO- http://api.test/"
    assert session.sh(fetch).text() == "hello"
    disk.fill()
    # The file has room reserved, which takes this many to use up.
    commands = 0
    while b"cannot write the audit log" not in node.log.read_bytes():
        add_bulk(session, 20)
        commands += 20
        assert commands < 2000
    assert session.sh(fetch).status != 0
    assert len(api.requests) == 1
    behind = session.do("audit")
    behind.refused("cannot be written yet", "full")
    assert b"api.test" in behind.out

    disk.make_room()
    eventually(lambda: session.sh(fetch).status == 0, "traffic to be allowed again")
    assert story(node.space.json("audit", session.id)).count("19") == commands / 20
    assert verify(node.space)["intact"]
