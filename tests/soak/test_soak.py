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
from space_client import AsyncClient, LimitError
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
        # On a machine of its own it would not wait for a core. Its sandbox gets no such help.
        os.setpriority(os.PRIO_PROCESS, tenant.pid, -20)
        yield spans
    assert tenant.returncode == 0


def percentile_ms(spans, which):
    times = [end - start for start, end in spans]
    return 1000 * statistics.quantiles(times, n=100, method="inclusive")[which - 1]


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
        last = began
        while True:
            due = last + chance.uniform(0.3, 1.7) * options.kill_every
            while time.monotonic() < due:
                if progress() >= 0.7:  # The last spaced lives long enough for its leaks to show.
                    return
                await asyncio.sleep(0.05)
            start = time.monotonic()
            await asyncio.to_thread(node.restart, signal.SIGKILL)
            last = time.monotonic()
            outages.append((start, last))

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
    for name, samples in {"idle": idle, "under load, where it met no crash": loaded}.items():
        median, p99 = (percentile_ms(samples, which) for which in (50, 99))
        print(f"the quiet tenant, {name}: median {median:.1f}, p99 {p99:.1f} ms, of {len(samples)}")
    slowdown = percentile_ms(loaded, 99) / percentile_ms(idle, 99)
    print(f"its p99 grew {slowdown:.1f} times")

    assert node.space.json("ls") == node.space.json("history") == []
    assert node.space.json("audit", "verify")[0]["intact"]
    assert_resources_return(node, *before)
    print(f"before: {before}\nafter:  {at_rest(node)}")
    if options.most_slowdown:
        assert slowdown <= options.most_slowdown


def test_overload_is_refused_by_name_and_the_rest_is_served(start_node):
    room, asked = 20, 400
    node = start_node({"limits.sessions": room})
    refusals = []

    async def attempt(client):
        start = time.monotonic()
        try:
            session = await client.create()
        except LimitError as refusal:
            refusals.append((str(refusal), time.monotonic() - start))
        else:
            assert (await session.run(["echo", "here"])).text == "here\n"

    async def burst():
        async with AsyncClient(f"unix:{node.socket}") as client:
            await asyncio.gather(*(attempt(client) for _ in range(asked)))

    asyncio.run(burst())
    assert len(refusals) == asked - room
    assert all("limits.sessions" in message for message, _ in refusals)
    print(f"\nthe slowest of {len(refusals)} refusals: {1000 * max(t for _, t in refusals):.0f} ms")
