"""Every fault in a seeded order, under continuous load."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster_harness.nodes import Through
from harness.cli import OWN_ERROR
from harness.waiting import eventually

SEEDS = range(int(os.environ.get("SPACE_TEST_SEEDS", "1")))


class Worker:
    """Appends numbers to a file, takes snapshots, and checks each answer against what it was told.

    A request that outlasts the tests' patience fails the test.
    """

    def __init__(self, cluster, node, seed):
        self.random = random.Random(seed)
        self.space = Through(self.random.sample(cluster.nodes, len(cluster.nodes)))
        self.session = self.space.create("--node", node.name)
        self.lines = []  # What the file has, but for `unsure`.
        self.unsure = set()  # Numbers whose commands failed, and so may have run or not.
        self.snapshots = {}
        self.acknowledged = []  # What the latest snapshot has.
        self.may_have_lost = False
        self.number = self.successes = 0

    def run(self, stop):
        while not stop.wait(0.05):
            self.random.choice([self.append] * 4 + [self.snapshot, self.run_once])()

    def _failed(self, result):
        if result.status != 0:
            assert result.status == OWN_ERROR, result.err
            self.may_have_lost |= b"was lost" in result.err
        return result.status != 0

    def append(self):
        self.number += 1
        result = self.session.sh(f"echo {self.number} >>/file; cat /file")
        if self._failed(result):
            self.unsure.add(self.number)
            return
        *found, last = map(int, result.out.split())
        assert last == self.number
        assert found == sorted(set(found)), "a command ran twice"
        assert self.number not in found, "a command ran twice"
        sure = [number for number in found if number not in self.unsure]
        assert sure[: len(self.acknowledged)] == self.acknowledged, "a snapshot was lost"
        assert sure == self.lines or (self.may_have_lost and sure == self.lines[: len(sure)])
        self.lines, self.may_have_lost = [*sure, last], False
        self.successes += 1

    def snapshot(self):
        is_known = not self.may_have_lost
        result = self.session.do("snapshot", "--files-only")
        if not self._failed(result) and is_known:
            self.acknowledged = self.snapshots[result.text()] = list(self.lines)

    def run_once(self):
        result = self.space.sh("echo once")
        assert result.out == b"once\n" or result.status == OWN_ERROR, result

    def check_snapshots(self, node):
        assert set(self.snapshots) <= node.space.snapshot_ids()
        for snapshot, lines in self.snapshots.items():
            branch = node.space.branch(snapshot, "--node", node.name)
            found = map(int, branch.sh("cat /file || true").text().split())
            assert [number for number in found if number not in self.unsure] == lines
            branch.remove()


def kill_a_node(cluster, node):
    node.die()
    cluster.await_loss(node)


def kill_the_leader(cluster, _node):
    kill_a_node(cluster, cluster.leader())


def freeze_a_node(cluster, node):
    node.freeze()
    cluster.await_loss(node)


def partition(cluster, node):
    node.host.cut()
    cluster.await_loss(node)


def crash_a_spaced(_cluster, node):
    node.restart(signal.SIGKILL)


def restart_postgresql(cluster, _node):
    cluster.postgresql.stop(signal.SIGQUIT)
    cluster.postgresql.start()


def take_s3_away(cluster, _node):
    def failures():
        return sum(node.metric("space_bucket_failures_total") for node in cluster)

    before = failures()
    cluster.s3.take_away()
    eventually(lambda: failures() > before, "an upload to fail")


FAULTS = [
    kill_a_node,
    kill_the_leader,
    freeze_a_node,
    partition,
    crash_a_spaced,
    restart_postgresql,
    take_s3_away,
]


@pytest.mark.slow
@pytest.mark.trust(22)
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_acknowledged_is_lost_and_nothing_hangs(start_cluster, seed):
    cluster, chance = start_cluster({"snapshots.interval": "1s"}), random.Random(seed)
    workers = [Worker(cluster, node, chance.random()) for node in cluster]
    stop = threading.Event()

    def await_progress():
        before = [worker.successes for worker in workers]

        def all_have_gone_on():
            for job in filter(lambda job: job.done(), jobs):
                job.result()
            return all(w.successes >= count + 3 for w, count in zip(workers, before, strict=True))

        eventually(all_have_gone_on, "every worker to go on")

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(worker.run, stop) for worker in workers]
        try:
            for fault in chance.sample(FAULTS, len(FAULTS)):
                await_progress()
                node = cluster.node_of(chance.choice(workers).session)
                print(fault.__name__, node)
                fault(cluster, node)
                await_progress()
                cluster.restore()
            await_progress()
        finally:
            stop.set()
    for job, worker in zip(jobs, workers, strict=True):
        job.result()
        assert worker.snapshots
        worker.check_snapshots(chance.choice(cluster.nodes))
    assert cluster.space.json("audit", "verify")[0]["intact"]
