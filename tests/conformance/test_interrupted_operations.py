"""spaced is killed in the middle of each operation, which then has happened whole or not at all."""

import os
import random
import signal
import time

import pytest

from harness.cli import Session, finish

MOMENTS = int(os.environ.get("SPACE_TEST_MOMENTS", "10"))
BUSY = "exec -d {session} -- sleep 601"

# What is done first, and the operation.
CASES = {
    "pause": (BUSY, "pause {session}"),
    "resume": ("pause {session}", "resume {session}"),
    "suspend": ("", "suspend {session}"),
    "wake": ("suspend {session}", "resume {session}"),
    "snapshot": (BUSY, "snapshot --files-only {session}"),
    "rollback": ("", "rollback {session} {snapshot}"),
    "branch": (BUSY, "branch -n 3 --files-only {session}"),
    "rm": ("suspend {session}", "rm {session}"),
    "rm snapshot": ("branch {snapshot}", "rm {snapshot}"),
    "import": ("export {session} {file}", "import {file}"),
    "template save": ("", "template save saved {session}"),
}


def contents(session):
    session.do("resume").text()
    return session.sh("cat /file; pidof sleep | wc -w").text()


def observe(space):
    """All that a user was promised, without the ids, which differ from one try to the next."""
    found = [(state, contents(Session(space, name))) for name, state in space.states().items()]
    for snapshot in space.json("history"):
        if snapshot["kind"] in ("user", "replaced"):
            found.append((snapshot["kind"], contents(space.branch(snapshot["id"]))))
    for name in space.template_names() - {"default"}:
        found.append((name, space.sh("cat /file", "--template", name).text()))
        space("template", "rm", name).text()
    space.node.remove_sessions()
    return sorted(found)


@pytest.mark.trust(21)
@pytest.mark.trust(23)
@pytest.mark.parametrize("case", CASES)
def test_a_crash_leaves_all_or_nothing_of(start_node, tmp_path, case):
    node = start_node({"snapshots.interval": "0", "warm_pool.min": 1, "warm_pool.max": 1})
    space = node.space

    def prepare():
        session = space.create()
        session.write("old")
        names = {"session": session.id, "snapshot": session.snapshot(), "file": tmp_path / "file"}
        session.write("new")
        first, operation = (line.format(**names).split() for line in CASES[case])
        if first:
            space(*first).text()
        return operation

    prepare()
    nothing = observe(space)
    operation, start = prepare(), time.monotonic()
    space(*operation).text()
    duration = time.monotonic() - start
    whole = observe(space)
    # A rollback first takes its snapshot, and a whole one may stay though nothing was replaced.
    only_snapshot = sorted(nothing + [found for found in whole if found[0] == "replaced"])
    assert whole not in (nothing, only_snapshot)

    chance = random.Random(case)
    for moment in range(MOMENTS):
        client = space.start(*prepare())
        time.sleep(duration * (moment + chance.random()) / MOMENTS)
        node.restart(signal.SIGKILL)
        result = finish(client)
        assert result.status in (0, 125)
        possible = [whole] if result.status == 0 else [whole, nothing, only_snapshot]
        assert observe(space) in possible, result
    node.assert_pool_empties()
