"""Seeded sequences of operations, checked against harness/model.py. SPACE_TEST_SEEDS tries more."""

import itertools
import os
import random
import signal

import pytest

from harness import images
from harness.cli import finish
from harness.model import STOCK, Operation, World
from harness.node import WITHOUT_CRIU

STEPS = 150
SEEDS = range(int(os.environ.get("SPACE_TEST_SEEDS", "2")))


class Trial:
    """Two operations at once may leave it open which came first, so it keeps every candidate."""

    def __init__(self, space, saves_processes):
        self.space = space
        self.worlds = [World(saves_processes)]

    def run(self, *operations):
        clients = [self.space.start(*operation.arguments()) for operation in operations]
        outcomes = list(zip(operations, map(finish, clients), strict=True))
        print(*(f"{each.arguments()} -> {result}" for each, result in outcomes), sep="\n  & ")
        states, possible = self.space.states(), []
        for start, order in itertools.product(self.worlds, itertools.permutations(outcomes)):
            world = start
            for operation, result in order:
                world = world and world.after(operation, result)
            if world and world.states() == states and world not in possible:
                possible.append(world)
        assert possible, f"no order explains the last step, and {states} after {self.worlds}"
        self.worlds = possible

    def read_everything(self):
        for snapshot in self.worlds[0].snapshots:
            self.run(Operation("branch-snapshot", snapshot=snapshot))
        for session in self.worlds[0].sessions:
            self.run(Operation("resume", session))
            self.run(Operation("read", session))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("clients", [1, 2], ids=["one client", "two clients"])
def test_each_operation_happens_or_is_refused_with_its_reason(
    start_node, pytestconfig, clients, seed
):
    has_criu = bool(pytestconfig.option.criu) and seed % 2 == 1
    node = start_node({"snapshots.interval": "200ms"} | ({} if has_criu else WITHOUT_CRIU))
    saves_processes = {"native": has_criu, "docker": False}.get(node.backend, True)
    stock = (images.file(f"work/{name}", f"{text}\n".encode()) for name, text in STOCK.items())
    node.space("template", "import", "default", "-", stdin=images.busybox(*stock)).text()
    chance, trial = random.Random(f"{clients} {seed}"), Trial(node.space, saves_processes)
    for _ in range(STEPS):
        world = trial.worlds[0]
        if chance.random() < 0.02:
            node.restart(chance.choice([signal.SIGKILL, signal.SIGTERM]))
        elif clients == 2 and chance.random() < 0.5:
            first = world.choose(chance, commands=False)
            trial.run(first, world.choose(chance, first.session, commands=False))
        else:
            trial.run(world.choose(chance))
    trial.read_everything()
    node.assert_pool_empties()
