"""A node dies, freezes or is cut off."""

import json

import pytest

from cluster_harness import lan, work
from harness import keeper
from harness.cli import finish
from harness.waiting import eventually


def snapshot_of(session, text):
    session.write(text)
    return session.snapshot("--files-only")


def test_the_leaders_sessions_resume_elsewhere_and_say_so_once(cluster):
    lost, survivor, _ = cluster.by_rank()
    saved, unsaved, asleep, waiting = (work.on(lost, through=survivor) for _ in range(4))
    snapshot = snapshot_of(saved, "uploaded")
    saved.write("not uploaded")
    unsaved.write("not uploaded")
    asleep.write("suspended")
    asleep.do("suspend").text()
    command = work.start_waiting(waiting)
    lost.die()

    assert survivor.space.create().answers()
    saved.exec("touch", "/ran").refused(f"node {lost.name} was lost", snapshot, "taken at")
    assert saved.sh("cat /file; test ! -e /ran").text() == "uploaded"
    unsaved.exec("true").refused("was lost", "its start")
    assert unsaved.sh("test ! -e /file").status == 0
    assert asleep.read() == "suspended"
    finish(command).refused("was lost")
    assert cluster.leader() is not lost
    assert "moved" in [record.get("event") for record in survivor.space.json("audit", saved.id)]

    saved.write("after the move")
    lost.come_back()
    cluster.settle()
    assert lost.reach(saved).read() == "after the move"
    assert cluster.node_of(saved) is not lost
    eventually(lambda: not lost.in_pool("snapshots"), "its stale snapshots to go")
    assert lost.metric("space_sandboxes", state="suspended") == 0
    assert survivor.space.json("audit", "verify")[0]["intact"]


def freeze(node):
    node.freeze()


def cut_off(node):
    node.host.cut()


@pytest.mark.trust(22)
@pytest.mark.parametrize("fault", [cut_off, pytest.param(freeze, marks=pytest.mark.slow)])
def test_a_stale_owner_neither_commits_nor_reaches_the_network(cluster, net, fault):
    survivor, _, stale = cluster.by_rank()
    taken, spared = work.on(stale), work.on(stale)
    snapshot = snapshot_of(taken, "uploaded")
    taken.write("stale")
    spared.write("in no snapshot")
    sandbox, epoch = work.Sandbox(taken), cluster.epoch_of(stale)
    ticker = work.Ticker(net, taken, "stale")
    clock = work.Ticker(net, work.on(survivor), "clock")
    command = work.start_waiting(spared)

    fault(stale)
    moved = survivor.reach(taken)
    cluster.await_loss(stale)
    seen = ticker.seen()
    moved.exec("true").refused("was lost", snapshot)
    moved.write("new")
    # These wait in the stale owner, and are the first things that it does when it is back.
    late = [taken.space.start("snapshot", "--files-only", taken.id), taken.start("cat /file")]
    clock.await_ticks(5)

    stale.come_back()
    late_snapshot, late_read = (finish(client).text() for client in late)
    assert late_read == "new"
    assert survivor.space.branch(late_snapshot).read() == "new"
    eventually(sandbox.is_gone, "the stale sandbox to go")
    assert ticker.seen() == seen
    assert cluster.epoch_of(stale) > epoch
    assert cluster.node_of(taken) is not stale

    work.release(spared, command)
    assert (spared.read(), cluster.node_of(spared)) == ("in no snapshot", stale)


@pytest.mark.slow
def test_a_node_without_a_lease_runs_nothing_until_it_is_back(cluster):
    leader, _, node = cluster.by_rank()
    session = work.on(node)
    count = work.Sandbox(session).guest.folder / "root/dev/shm/count"
    session.background("while sleep 0.01; do echo >>/dev/shm/count; done")
    eventually(count.exists, "the counter")
    node.freeze()
    cluster.await_loss(node)
    before = count.stat().st_size
    assert leader.space.sh("sleep 0.5").status == 0
    assert count.stat().st_size == before
    node.come_back()
    eventually(lambda: count.stat().st_size > before, "the counter to go on")


@pytest.mark.slow
@pytest.mark.processes
def test_a_lost_session_resumes_with_its_snapshots_processes(cluster):
    survivor, _, lost = cluster.by_rank()
    session = work.on(lost, through=survivor)
    keeper.start(session, "saved")
    snapshot = session.snapshot()
    keeper.keep(session, "later")
    removed = work.on(lost, through=survivor)
    lost.die()
    removed.remove()
    session.exec("true").refused(snapshot)
    assert keeper.kept(session) == "saved"
    lost.come_back()
    cluster.settle()
    assert lost.space.session_ids() == {session.id}


@pytest.mark.slow
def test_nodes_that_cannot_reach_each_other_keep_their_sessions(cluster):
    leader, other, apart = cluster.by_rank()
    session = work.on(apart)
    session.write("in no snapshot")
    epoch = cluster.epoch_of(apart)
    apart.host.cut(leader.host.address, other.host.address)
    assert session.read() == "in no snapshot"
    assert apart.space.create().answers()
    assert leader.space.create().answers()
    leader.reach(session).exec("true").refused(apart.name)
    apart.host.mend()
    cluster.settle()
    assert leader.reach(session).read() == "in no snapshot"
    assert cluster.epoch_of(apart) == epoch


@pytest.mark.slow
@pytest.mark.trust(22)
def test_a_node_that_has_lost_only_the_database_is_fenced(cluster):
    survivor, _, stale = cluster.by_rank()
    session = work.on(stale, through=survivor)
    snapshot = snapshot_of(session, "uploaded")
    session.write("stale")
    sandbox = work.Sandbox(session)
    stale.host.cut(lan.DATABASE)
    cluster.await_loss(stale)
    session.exec("true").refused(snapshot)
    assert session.read() == "uploaded"
    stale.host.mend()
    eventually(sandbox.is_gone, "the stale sandbox to go")
    assert stale.reach(session).read() == "uploaded"


@pytest.mark.slow
def test_rolling_snapshots_bound_the_loss_and_a_session_moves_unasked(start_cluster):
    cluster = start_cluster({"snapshots.interval": "200ms", "cluster.lease": "1s"}, "ab")
    a, b = cluster
    session = work.on(b, through=a)
    session.write("rolled")

    def is_uploaded():
        newest = session.history("rolling")[-1:]
        return newest and a.space("diff", newest[0]["id"]).text() and not changes(newest[0]["id"])

    def changes(since):
        return session.do("diff", since).text()

    eventually(is_uploaded, "a rolling snapshot of the file")
    feed = a.space.start("events", "--json")
    assert b"listening" in feed.stderr.readline()
    b.die()
    events = (json.loads(line) for line in feed.stdout)
    assert next(event for event in events if event["event"] == "moved")["session"] == session.id
    session.exec("true").refused("was lost", "snap-")
    assert session.read() == "rolled"
