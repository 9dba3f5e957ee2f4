"""Sandboxes that press against their limits. Each round is bounded in count and in time."""

import asyncio

from space_client import pb

MEBIBYTE = 1 << 20
LIMITS = {"memory": 48 * MEBIBYTE, "disk": 32 * MEBIBYTE, "processes": 48, "cpus": 0.25}
ROUND_SECONDS = 45
REST_SECONDS = 0.5


async def forks(session):
    script = "(for n in $(seq 200); do sleep 1 & done); sleep 1"
    assert b"can't fork" in (await session.run(script, timeout=ROUND_SECONDS)).stderr


async def memory(session):
    ran = await session.run("exec dd if=/dev/zero of=/dev/null bs=96M count=1")
    assert (ran.exit.reason, ran.exit.signal) == (pb.Exit.SIGNALLED, 9)


async def disk(session):
    """Rolling snapshots may double its limit."""
    ran = await session.run("dd if=/dev/urandom of=/root/big bs=1M count=72; : >/root/big")
    assert b"quota" in ran.stderr, ran.stderr


async def output(session):
    """It is not read for a while."""
    size = 8 * MEBIBYTE
    async with await session.start(["head", "-c", str(size), "/dev/zero"]) as command:
        await asyncio.sleep(REST_SECONDS)
        assert (await command.wait()).stdout == bytes(size)


async def connections(session):
    """No rule allows them, so none leaves the node."""
    script = "for n in $(seq 30); do wget -qO- http://denied.test/$n & done; wait"
    assert (await session.run(script, timeout=ROUND_SECONDS)).stdout == b""


FLOODS = [forks, memory, disk, output, connections]


async def press(client, flood, is_over):
    """Returns how many rounds it did."""
    rounds = 0
    async with await client.create(**LIMITS) as session:
        while rounds == 0 or not is_over():
            async with asyncio.timeout(2 * ROUND_SECONDS):
                await flood(session)
            rounds += 1
            await asyncio.sleep(REST_SECONDS)
    return rounds
