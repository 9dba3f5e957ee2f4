"""Where sessions go, and the rules that hold across nodes."""

import collections
import os
import time

import pytest

from harness import images
from harness.cli import finish
from harness.waiting import eventually


def at_once(clients):
    """Of their results, those that succeeded and those that did not."""
    results = [finish(client) for client in clients]
    return [r for r in results if r.status == 0], [r for r in results if r.status != 0]


def test_sessions_are_spread_and_a_branch_stays_with_its_snapshot(cluster):
    a, _, _ = cluster
    for node in cluster:
        assert node.space.sh("true", "--node", node.name).status == 0  # It has the template now.
    sessions = [a.space.create() for _ in range(9 + 3 * os.cpu_count())]
    counts = collections.Counter(each["node"] for each in a.space.json("ls"))
    assert set(counts) == {"a", "b", "c"}, counts
    source = next(each for each in sessions if each.inspect()["node"] == "c")
    assert a.space.branch(source.snapshot()).inspect()["node"] == "c"
    assert cluster.leader().metric("space_cluster_placements_total") >= 9


def test_a_wish_that_no_node_meets_says_why(cluster):
    cluster.space("create", "--node", "nowhere").refused("nowhere")
    cluster.space("create", "--backend", "firecracker").refused("firecracker")
    cluster.space("create", "--template", "absent").refused("absent")
    assert cluster.space.create("--node", " B ").inspect()["node"] == "b"


def test_a_name_is_given_once(cluster):
    clients = [node.space.start("create", "--node", node.name, "--name", "one") for node in cluster]
    made, refused = at_once(clients)
    assert cluster.space.session_ids() == {made[0].text()}
    assert len(refused) == 2
    for result in refused:
        result.refused("one", "exists")


def test_a_quota_counts_all_nodes(cluster):
    key = cluster.space("key", "create", "limited", "--share-kernel").text()
    spaces = [cluster.remote(key, [node]) for node in cluster]
    made, refused = at_once([space.start("create") for space in spaces * 3])
    ids = [result.text() for result in made]
    try:
        assert len(ids) == 4
        for result in [*refused, spaces[0]("branch", ids[0])]:
            result.refused("tenants.limited.sessions")
        spaces[1]("rm", ids.pop()).text()
        ids.append(spaces[2].create().id)
    finally:
        spaces[0]("rm", *ids).text()


def test_a_template_is_everywhere_at_once(cluster):
    a, b, c = cluster
    for version in ["one", "two"]:
        tarball = images.busybox(images.file("version", version.encode()))
        a.space("template", "import", "own", "-", stdin=tarball).text()
        for node in [b, c]:
            options = ["--template", "own", "--node", node.name]
            assert node.space.sh("cat /version", *options).text() == version
    kept = b.space.create("--template", "own", "--node", "b")
    c.space("template", "rm", "own").text()
    for node in cluster:
        assert node.space.template_names() == {"default"}
        node.space("create", "--template", "own").refused("own")
    assert a.space.branch(kept.id, "--node", "c").read("/version") == "two"


@pytest.mark.slow
def test_a_full_node_is_passed_over(start_cluster):
    cluster = start_cluster({"limits.sessions": 2}, "ab")
    first, _ = (cluster.space.create("--node", "a") for _ in range(2))
    snapshot = first.snapshot()
    eventually(lambda: b"room" in cluster.space("create", "--node", "a").err, "the leader to know")
    assert {each.inspect()["node"] for each in cluster.space.branches(snapshot, 2)} == {"b"}
    cluster.space("create").refused("sessions")


@pytest.mark.slow
def test_what_one_node_refuses_for_lack_of_room_goes_to_another(start_cluster):
    cluster = start_cluster({"tenants.root.sessions": 3, "warm_pool.min": 0}, "")
    leader = cluster.add("a")
    small = cluster.add("b", {"limits.memory": "256M", "tenants.root.sessions": 1})
    for node in cluster:
        node.start()
    cluster.settle()
    small.space("template", "import", "default", "-", stdin=images.busybox()).text()
    source = small.space.create("--node", small.name)
    source.write("kept")
    time.sleep(3)  # One lease, in which the leader learns who has the template.

    def on_second_try(make):
        before = leader.metric("space_cluster_placements_total")
        made = make()
        assert leader.metric("space_cluster_placements_total") == before + 2
        assert made.inspect()["node"] == leader.name
        return made

    # Only the small one has the template, and then the snapshot.
    on_second_try(lambda: small.space.create("--memory", "512M"))
    assert on_second_try(lambda: small.space.branch(source.id)).read() == "kept"
