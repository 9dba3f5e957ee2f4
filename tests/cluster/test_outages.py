"""PostgreSQL or S3 goes away. Commands may stall, and never end."""

import signal

import pytest

from cluster_harness import work
from harness.cli import finish
from harness.waiting import eventually


def test_commands_outlast_a_crash_of_postgresql_that_costs_every_lease(cluster):
    a, b, _ = cluster
    sessions = [work.on(a), work.on(b, through=a)]
    sessions[1].write("uploaded")
    snapshot = sessions[1].snapshot()
    sessions[1].write("in no snapshot")
    commands = [work.start_waiting(session) for session in sessions]
    cluster.postgresql.stop(signal.SIGQUIT)
    creation = b.space.start("create")
    eventually(lambda: not any(node.has_lease() for node in cluster), "the leases to lapse")
    cluster.postgresql.start()
    for session, command in zip(sessions, commands, strict=True):
        work.release(session, command)
    assert sessions[1].read() == "in no snapshot"
    assert a.space.session_ids() == {finish(creation).text(), *(each.id for each in sessions)}
    assert a.space.branch(snapshot, "--node", "c").read() == "uploaded"
    assert a.space.json("audit", "verify")[0]["intact"]


@pytest.mark.slow
def test_a_request_fails_in_time_while_postgresql_is_away(cluster):
    session = cluster.space.create()
    command = work.start_waiting(session)
    cluster.postgresql.stop()
    clients = [cluster.space.start(*words) for words in [["ls"], ["create"], ["history"]]]
    for client in clients:
        finish(client).refused()
    cluster.postgresql.start()
    work.release(session, command)
    assert len(cluster.space.session_ids()) <= 2  # The creation may have gone through, once.


@pytest.mark.slow
def test_without_s3_commands_go_on_and_no_snapshot_is_acknowledged(cluster):
    a, b, _ = cluster
    session, other = work.on(a), work.on(a)
    session.write("uploaded")
    snapshot = session.snapshot()
    session.write("later")
    other.write("awake")
    command = work.start_waiting(session)
    cluster.s3.take_away()
    taking = a.space.start("snapshot", "--files-only", session.id)
    suspending = a.space.start("suspend", other.id)
    fetching = b.space.start("branch", "--node", "b", snapshot)
    assert work.on(a).answers()
    finish(taking).refused("cannot upload")
    finish(suspending).refused("cannot upload")
    finish(fetching).refused("bucket")
    work.release(session, command)
    assert other.read() == "awake"
    assert [each["id"] for each in session.history("user")] == [snapshot]
    assert a.metric("space_bucket_failures_total") > 0
    assert b'"bucket"' in next(
        line for line in a.space("doctor", "--json").out.splitlines() if b'"failed"' in line
    )
    cluster.s3.start()
    assert b.space.branch(snapshot, "--node", "b").read() == "uploaded"
    assert b.space.branch(session.snapshot(), "--node", "b").read() == "later"
