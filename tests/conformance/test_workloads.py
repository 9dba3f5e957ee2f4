"""Programs that are particular about their files work across a branch."""

import random

import pytest

from harness import images, programs
from harness.cli import finish
from harness.git import ENVIRONMENT, commit_all, git

pytestmark = pytest.mark.trust(21)


def start_transfers(session, count):
    return session.space.start("exec", session.id, "--", *programs.argv("transfer_money", count))


def audited_transfers(session):
    integrity, balance, count = (
        session.exec(*programs.argv("transfer_money", "audit")).text().split()
    )
    assert (integrity, balance) == ("ok", "0")
    return int(count)


def test_sqlite_is_sound_in_branches_taken_amid_concurrent_writers(space, debian):
    debian.exec(*programs.argv("transfer_money", "create")).text()
    writers = [start_transfers(debian, "5000") for _ in range(3)]
    branches = []
    for writer in writers:
        assert writer.stdout.read(10) == b"\n" * 10
        branches.append(space.branch(debian.id, "--files-only"))
    debian.do("suspend", "--files-only").text()
    for number, child in enumerate(branches, 1):
        before = audited_transfers(child)
        assert before >= 10 * number
        for writer in [start_transfers(child, "15") for _ in range(2)]:
            finish(writer).text()
        assert audited_transfers(child) == before + 30
    assert audited_transfers(debian) >= 30


def test_git_repacks_and_agrees_with_the_host_on_both_sides_of_a_branch(space, debian, tmp_path):
    chance = random.Random(1)
    for _ in range(5):
        names = (f"{chance.randrange(9)}/{chance.randrange(30)}" for _ in range(40))
        images.write_folder(tmp_path, {name: chance.randbytes(3000) for name in names})
        commit_all(tmp_path)
    space("cp", tmp_path, f"{debian.id}:/origin").text()
    debian.exec("git", "clone", "--quiet", "/origin", "/clone").text()
    options = ["-w", "/clone", *(f"-e{name}={value}" for name, value in ENVIRONMENT.items())]
    for session in [space.branch(debian.id), debian]:
        script = f"""set -e
            git status --porcelain
            echo {session.id} >own; git add own; git commit --quiet --message Own
            git repack -adfq; git prune; git fsck --strict --no-progress
            git rev-parse HEAD^{{tree}}"""
        (tmp_path / "own").write_text(f"{session.id}\n")
        git(tmp_path, "add", "own")
        assert session.sh(script, *options).text() == git(tmp_path, "write-tree")
