"""The warm pool changes how fast a sandbox comes, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import machines
from harness.waiting import eventually


def claims(node):
    return [node.metric("space_pool_claims_total", result=result) for result in ["hit", "miss"]]


def warm_slots(node):
    """`min` and `max` hold for each stock. But for machines, `run` and `create` have one each."""
    return node.metric("space_sandboxes", state="warm")


@pytest.fixture
def in_machines(pytestconfig):
    """Settings with which all warm sandboxes are machines of the smallest size, if that applies."""
    applies = pytestconfig.option.backend in machines.NAMES
    return {"node.isolation": "microvm", "limits.memory": "512M"} if applies else {}


@pytest.mark.not_on("docker", reason="it keeps a stock for each set of limits")
def test_a_warm_slot_is_used_once_and_takes_its_limits_when_claimed(start_node, in_machines):
    node = start_node({"warm_pool.min": 1, "warm_pool.max": 1} | in_machines)
    if in_machines:
        node.space.sh("true").text()  # Only what `auto` chooses is stocked before it is asked for.
    for _ in range(3):
        eventually(lambda: warm_slots(node) == (1 if in_machines else 2), "the pool to fill")
        hits, misses = claims(node)
        script = "mkdir /tmp/used && dd if=/dev/zero of=/dev/null bs=64M count=1"
        assert b"out of memory" in node.space.sh(script, "--memory", "32M").err
        assert claims(node) == [hits + 1, misses]


@pytest.mark.native
def test_a_snapshot_in_steady_use_is_cloned_ahead_until_it_is_removed(start_node):
    node = start_node()
    session = node.space.create()
    session.sh("echo 0 >/etc/machine-id").text()
    session.write("saved")
    snapshot = session.snapshot()

    def clones():
        return [slot["state"] for slot in node.actors("pool-slot") if slot["name"] == snapshot]

    def use_until_one_is_ready():
        session.do("rollback", snapshot).text()
        eventually(lambda: "starting" not in clones(), "the clones to start")
        return clones()

    identities = set()
    for _ in range(2):
        eventually(use_until_one_is_ready, "a clone")
        branch = node.space.branch(snapshot)
        identities.add(branch.read("/etc/machine-id"))
        assert (branch.read(), session.read()) == ("saved", "saved")
        branch.write("changed")
        session.write("changed")
    assert len(identities - {session.read("/etc/machine-id")}) == 2
    node.space("rm", snapshot).text()
    assert clones() == []


def test_without_a_pool_every_create_is_a_miss(start_node):
    node = start_node({"warm_pool.max": 0})
    for _ in range(3):
        node.space.sh("true").text()
    assert claims(node) == [0, 3]
    assert node.actors("pool-slot") == []


def test_the_pool_grows_with_demand_but_not_past_its_maximum(start_node, in_machines):
    node = start_node({"warm_pool.min": 1, "warm_pool.max": 4} | in_machines)

    def slots_after_a_burst():
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda _: node.space.sh("true").status, range(16))) == {0}
        if in_machines:  # They take a while to follow.
            eventually(lambda: warm_slots(node) > 2, "the machines to start")
        slots = warm_slots(node)
        assert slots <= 4 + 1
        return slots

    eventually(lambda: slots_after_a_burst() > 2, "the pool to grow")
