"""`space-admin drain` moves sessions and loses nothing."""

import pytest

from cluster_harness import work
from harness import keeper
from harness.cli import finish


@pytest.mark.processes
def test_sessions_in_every_state_move_with_their_processes(cluster):
    a, b, _ = cluster
    running, paused, suspended = sessions = [work.on(b, through=a) for _ in range(3)]
    for session in sessions:
        keeper.start(session, session.id)
        session.write("in no snapshot")
    paused.do("pause").text()
    suspended.do("suspend").text()
    suspended.snapshot("--files-only")  # Newer than the one that has its processes.
    counting = "echo ready; until test -e /tmp/go; do echo $((i += 1)); sleep 0.005; done; echo $i"
    commands = [running.start_ready(counting), work.start_waiting(b.reach(running))]
    run = a.space.start("run", "--node", "b", "--", "sh", "-c", "echo ready; cat", bufsize=0)
    assert run.stdout.readline() == b"ready\n"

    a.space.admin("drain", "b").text()
    assert "b" not in {session["node"] for session in a.space.json("ls")}
    assert [session.state() for session in sessions] == ["running", "paused", "suspended"]
    a.space("create", "--node", "b").refused("b")
    work.release(running, commands[1])
    *counted, last = finish(commands[0]).text().split()
    assert counted == [str(number + 1) for number in range(int(last))]
    assert finish(run, b"still here").text() == "still here"

    b.stop()
    paused.do("resume").text()
    for session in sessions:
        assert (keeper.kept(session), session.read()) == (session.id, "in no snapshot")
    b.start()
    a.space("create", "--node", "b").refused("b")
    a.space.admin("undrain", "b").text()
    cluster.settle()
    assert work.on(b).answers()


@pytest.mark.slow
@pytest.mark.processes
def test_a_session_that_cannot_be_uploaded_stays_and_runs(cluster):
    a, b, _ = cluster
    session = work.on(b, through=a)
    keeper.start(session, "kept")
    cluster.s3.take_away()
    failed = a.space.admin("drain", "b")
    assert failed.status != 0
    assert b"cannot upload" in failed.out + failed.err
    assert (keeper.kept(session), cluster.node_of(session)) == ("kept", b)


@pytest.mark.slow
def test_a_machine_moves_with_its_memory(start_cluster):
    cluster = start_cluster({"cluster.lease": "10s", "warm_pool.min": 0}, "ab", "qemu")
    a, b = cluster
    session = work.on(b, "--memory", "128M", through=a)
    keeper.start(session, "only-in-memory")
    session.write("in no snapshot")
    a.space.admin("drain", "b").text()
    assert cluster.node_of(session) is a
    assert (keeper.kept(session), session.read()) == ("only-in-memory", "in no snapshot")
