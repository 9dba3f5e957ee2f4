"""A client that does seeded operations on sessions of its own, and checks each against a model."""

import asyncio
import hashlib
import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from harness.waiting import PATIENCE
from space_client import NotFoundError, WrongStateError

MAX_SESSIONS, MAX_SNAPSHOTS = 2, 3
NAMES = [f"/root/{letter}" for letter in "abcde"]
SIZES = [0, 10, 1000, 70_000, 1_500_000]  # The last is more than a stream's window.
WEIGHTS = {
    "append": 30,
    "read": 15,
    "write": 12,
    "pipe": 8,
    "compare": 8,
    "delete": 4,
    "background": 4,
    "list_own": 3,
    "pause": 3,
    "snapshot": 2,
    "rollback": 2,
    "suspend": 2,
    "branch": 1,
    "create": 1,
    "remove": 1,
}


@dataclass
class Box:
    session: object
    files: dict = field(default_factory=dict)


class Worker:
    def __init__(self, client, name):
        """The name is also the seed."""
        self.client = client
        self.name = name
        self.random = random.Random(name)
        self.boxes = []
        self.snapshots = []  # Each with its session's id and its files.
        self.done = Counter()
        self.marks = itertools.count()

    async def work(self, is_over):
        await self.create(None)
        while not is_over():
            (operation,) = self.random.choices(list(WEIGHTS), WEIGHTS.values())
            await self.do(operation, self.random.choice(self.boxes))
        for box in self.boxes:
            await self.do("compare", box)
            await box.session.remove()
        for snapshot, _, _ in self.snapshots:
            await self.client.remove_snapshot(snapshot)

    async def do(self, operation, box):
        try:
            async with asyncio.timeout(PATIENCE):
                await getattr(self, operation)(box)
        except Exception as error:
            error.add_note(f"{self.name}, step {self.done.total()}: {operation} {box.session.id}")
            raise
        self.done[operation] += 1

    def data(self):
        return self.random.randbytes(self.random.choices(SIZES, [2, 10, 10, 4, 1])[0])

    async def append(self, box):
        """It shows if a command runs twice, or not at all."""
        name, line = self.random.choice(NAMES), f"{next(self.marks)}\n"
        status = self.random.randrange(4)
        ran = await box.session.run(f"echo {line[:-1]} | tee -a {name}; exit {status}")
        assert (ran.status, ran.text, ran.stderr) == (status, line, b"")
        box.files[name] = box.files.get(name, b"") + line.encode()

    async def write(self, box):
        name, data = self.random.choice(NAMES), self.data()
        await box.session.write_file(name, data)
        box.files[name] = data

    async def read(self, box):
        name = self.random.choice(NAMES)
        if name in box.files:
            assert digest(await box.session.read_file(name)) == digest(box.files[name])
        else:
            assert (await box.session.run(["test", "-e", name])).status == 1

    async def delete(self, box):
        name = self.random.choice(NAMES)
        ran = await box.session.run(["rm", name])
        assert (ran.status == 0) == (box.files.pop(name, None) is not None)

    async def pipe(self, box):
        data = self.data()
        assert digest((await box.session.run(["cat"], input=data)).stdout) == digest(data)

    async def compare(self, box):
        listing = await box.session.run("find /root -type f -exec md5sum {} +", check=True)
        found = {name: sum_ for sum_, name in map(str.split, listing.text.splitlines())}
        assert found == {name: digest(data) for name, data in box.files.items()}

    async def background(self, box):
        process = await box.session.spawn(["sleep", "601"])
        running = [each.id for each in await box.session.processes() if not each.HasField("exit")]
        assert running == [process.id]
        await box.session.kill(process.id)

    async def list_own(self, _):
        listed = await self.client.sessions({"owner": self.name})
        assert sorted(each.id for each in listed) == sorted(box.session.id for box in self.boxes)

    async def pause(self, box):
        await box.session.resume()
        await box.session.pause()
        with pytest.raises(WrongStateError):
            await box.session.run(f"echo paused >{NAMES[0]}")
        await box.session.resume()

    async def suspend(self, box):
        await box.session.suspend(files_only=self.random.random() < 0.5)

    async def snapshot(self, box):
        if len(self.snapshots) == MAX_SNAPSHOTS:
            await self.client.remove_snapshot(self.snapshots.pop(0)[0])
        self.snapshots.append((await box.session.snapshot(), box.session.id, dict(box.files)))

    async def rollback(self, box):
        if own := [entry for entry in self.snapshots if entry[1] == box.session.id]:
            snapshot, _, files = self.random.choice(own)
            await box.session.rollback(snapshot)
            box.files = dict(files)
            await self.compare(box)

    async def branch(self, box):
        source, _, files = self.random.choice([(box.session.id, "", box.files), *self.snapshots])
        (session,) = await self.client.branch(source)
        await self.add(Box(session, dict(files)))

    async def create(self, _):
        await self.add(Box(await self.client.create(labels={"owner": self.name})))

    async def add(self, box):
        self.boxes.append(box)
        await self.compare(box)
        if len(self.boxes) > MAX_SESSIONS:
            await self.remove(self.boxes[0])

    async def remove(self, box):
        if len(self.boxes) > 1:
            self.boxes.remove(box)
            await box.session.remove()
            with pytest.raises(NotFoundError):
                await box.session.inspect()


def digest(data):
    return hashlib.md5(data).hexdigest()
