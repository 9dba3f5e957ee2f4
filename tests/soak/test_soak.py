"""Many clients, hostile neighbours and crashes, all at once. docs/testing.md describes it."""

import asyncio
import contextlib
import os
import random
import signal
import statistics
import sys
import time
from collections import Counter
from subprocess import PIPE, Popen

import neighbours
import resources
from harness.remote import Remote
from harness.waiting import eventually
from space_client import AsyncClient
from workers import Worker

CONFIG = {"remote.listen": "127.0.0.1:743", "warm_pool.min": 2, "warm_pool.max": 2}
WARM = 4  # Two for `run`, and two for `create`.
SLACK_MEBIBYTES = {"memory": 48, "disk": 64}  # An allocator's free lists, and btrfs's own records.
SLACK_DESCRIPTORS = 3 * os.cpu_count()  # Of each egress thread's loop, once it is used.

# It is a process of its own, so that it does not wait for the other clients' event loop.
QUIET_TENANT = """
import select, sys, time, space_client
with space_client.Client() as client, client.create() as session:
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        start = time.monotonic()
        assert session.run(["echo", "here"]).text == "here\\n"
        print(start, time.monotonic(), flush=True)
"""


@contextlib.contextmanager
def quiet_tenant(node, record):
    """Yields a function that gives the start and end of each of its commands so far."""

    def spans():
        return [tuple(map(float, line.split())) for line in record.read_text().split("\n")[:-1]]

    env = {**os.environ, **Remote(node).env}
    argv = [sys.executable, "-c", QUIET_TENANT]
    with record.open("w") as out, Popen(argv, env=env, stdin=PIPE, stdout=out) as tenant:
        yield spans
    assert tenant.returncode == 0


def p99_ms(spans):
    times = [end - start for start, end in spans]
    return 1000 * statistics.quantiles(times, n=100, method="inclusive")[-1]


async def soak(node, options, outages):
    """Returns how often each operation and each flood was done."""
    began = time.monotonic()
    address = f"unix:{node.socket}"
    workers = [Worker(AsyncClient(address), f"{options.seed}-{n}") for n in range(options.clients)]

    def progress():
        by_count = sum(worker.done.total() for worker in workers) / options.operations
        return min(by_count, (time.monotonic() - began) / options.seconds)

    def is_over():
        return progress() >= 1

    async def crash_now_and_then():
        chance = random.Random(options.seed)
        while True:
            await asyncio.sleep(chance.uniform(0.3, 1.7) * options.kill_every)
            # The last spaced lives long enough for its leaks to show.
            if progress() > 0.7:
                return
            start = time.monotonic()
            await asyncio.to_thread(node.restart, signal.SIGKILL)
            outages.append((start, time.monotonic()))

    async with contextlib.AsyncExitStack() as clients, asyncio.TaskGroup() as group:
        hostile = await clients.enter_async_context(AsyncClient(address))
        for worker in workers:
            await clients.enter_async_context(worker.client)
            group.create_task(worker.work(is_over))
        floods = {
            flood.__name__: group.create_task(neighbours.press(hostile, flood, is_over))
            for flood in neighbours.FLOODS
        }
        group.create_task(crash_now_and_then())
    done = sum((worker.done for worker in workers), Counter())
    return done, {name: task.result() for name, task in floods.items()}


def at_rest(node):
    """Once only the warm pool has sandboxes."""
    eventually(lambda: not node.actors("session"), "the sessions to go")
    eventually(lambda: resources.counts(node)["guests"] == WARM, "the warm pool to be full")
    return resources.counts(node), resources.mebibytes(node)


def assert_resources_return(node, counts, sizes):
    node.space.sh("true").text()  # A warm pool is for a template in use.
    limits = counts | {"descriptors": counts["descriptors"] + SLACK_DESCRIPTORS}
    limits |= {name: size + SLACK_MEBIBYTES[name] for name, size in sizes.items()}

    def excess():
        now = resources.counts(node) | resources.mebibytes(node)
        return {name: (now[name], most) for name, most in limits.items() if now[name] > most}

    with contextlib.suppress(AssertionError):
        eventually(lambda: not excess(), "the resources to return")
    assert excess() == {}


def test_soak(start_node, pytestconfig, tmp_path):
    options = pytestconfig.option
    node = start_node(CONFIG)
    node.space.sh("true").text()
    before = at_rest(node)
    outages = []
    with quiet_tenant(node, tmp_path / "spans") as spans:
        eventually(lambda: len(spans()) > min(10 * options.seconds, 2000), "the idle samples")
        idle = spans()[1:]
        done, floods = asyncio.run(soak(node, options, outages))
        loaded = [
            (start, end)
            for start, end in spans()[len(idle) + 1 :]
            if not any(start < back and end > down for down, back in outages)
        ]
    print(f"\nseed {options.seed}: {done.total()} operations, {len(outages)} crashes\n{dict(done)}")
    print(f"rounds of floods: {floods}")
    print(f"the quiet tenant's p99: {p99_ms(idle):.1f} ms idle, of {len(idle)} commands;", end=" ")
    print(f"{p99_ms(loaded):.1f} ms under load, of {len(loaded)} that met no crash")

    assert node.space.json("ls") == node.space.json("history") == []
    assert node.space.json("audit", "verify")[0]["intact"]
    assert_resources_return(node, *before)
    print(f"before: {before}\nafter:  {at_rest(node)}")
    if options.most_slowdown:
        assert p99_ms(loaded) <= options.most_slowdown * p99_ms(idle)
