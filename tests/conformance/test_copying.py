"""Files in both directions."""

import filecmp
import os
import random
import stat
import subprocess

import pytest

from harness import images
from harness.cli import Session, finish
from harness.git import commit_all, git


def describe(root):
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        if path.is_symlink():
            detail = os.readlink(path)
        else:
            detail = (int(status.st_mtime), path.is_file() and path.read_bytes())
        found[path.relative_to(root)] = (stat.filemode(status.st_mode), detail)
    return found


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    odd_names = ["a b\n-c", "é", os.fsdecode(b"\xff"), "/".join(["long" * 30] * 4)]
    images.write_folder(root, {"empty": b"", "sub/tool": b"1", **dict.fromkeys(odd_names, b"odd")})
    (root / "hollow").mkdir(0o700)
    (root / "sub/tool").chmod(0o750)
    os.utime(root / "sub/tool", (1_000_000, 1_000_000))
    (root / "relative").symlink_to("sub/tool")
    (root / "dangling").symlink_to("/no/such/file")
    return root


@pytest.mark.smoke
def test_a_tree_survives_a_round_trip(space, session, tree, tmp_path):
    space("cp", tree, f"{session.id}:/copy").text()
    assert session.sh("stat -c '%a %u' /copy/sub/tool; cat /copy/relative").text() == "750 0\n1"
    space("cp", f"{session.id}:/copy", tmp_path / "back").text()
    assert describe(tmp_path / "back") == describe(tree)


def test_a_big_file_survives_a_round_trip(space, session, tmp_path):
    (tmp_path / "big").write_bytes(random.Random(3).randbytes(100 << 20))
    space("cp", tmp_path / "big", f"{session.id}:/big").text()
    space("cp", f"{session.id}:/big", tmp_path / "back").text()
    assert filecmp.cmp(tmp_path / "big", tmp_path / "back", shallow=False)


def test_cp_into_an_existing_folder_keeps_the_name(space, session, tree, tmp_path):
    space("cp", tree / "sub", f"{session.id}:/tmp").text()
    space("cp", f"{session.id}:/tmp/sub/tool", tmp_path).text()
    assert (tmp_path / "tool").read_bytes() == b"1"


def test_a_missing_source_is_named(space, session, tmp_path):
    space("cp", tmp_path / "absent", f"{session.id}:/x").refused("absent")
    space("cp", f"{session.id}:/absent", tmp_path / "x").refused("absent")
    assert list(tmp_path.iterdir()) == []


def test_a_projects_tests_run_from_a_copy(debian, tmp_path):
    test = b"import unittest\nclass T(unittest.TestCase):\n def test(self): open('made', 'w')\n"
    images.write_folder(tmp_path, {"test_it.py": test})
    command = ["--copy", ".:/src", "-w", "/src", "--", "python3", "-m", "unittest"]
    result = debian.space("run", *command, cwd=tmp_path)
    assert (result.status, b"Ran 1 test" in result.err) == (0, True)
    assert os.listdir(tmp_path) == ["test_it.py"]


def test_a_copy_belongs_to_the_sessions_user(space, tree):
    session = space.create("-u", "nobody", "--copy", f"{tree}:/tmp/src")
    assert session.sh("echo 2 >>/tmp/src/sub/tool && touch /tmp/src/new").status == 0


def test_copy_leaves_out_and_names_untracked_secrets(space, tmp_path):
    key = b"-----BEGIN OPENSSH PRIVATE KEY-----\nnot one\n-----END OPENSSH PRIVATE KEY-----\n"
    files = {".env": b"A=1", "id_ed25519": key, "tracked/.env": b"B=2", "main.py": b""}
    images.write_folder(tmp_path, files)
    subprocess.run("git init -q && git add tracked", shell=True, cwd=tmp_path, check=True)
    result = space.sh("cd /src; ls -A . tracked", "--copy", f"{tmp_path}:/src")
    assert result.text().split() == [".:", ".git", "main.py", "tracked", "tracked:", ".env"]
    assert b".env" in result.err
    assert b"id_ed25519" in result.err


def test_cp_sends_a_folders_secrets_only_when_asked(space, session, tmp_path):
    images.write_folder(tmp_path, {".env": b"A=1", "main.py": b""})
    assert b".env" in space("cp", tmp_path, f"{session.id}:/plain").err
    space("cp", "--with-secrets", tmp_path, f"{session.id}:/all").text()
    space("cp", tmp_path / ".env", f"{session.id}:/named").text()
    found = session.sh("ls -A /plain; cat /all/.env /named").text()
    assert found == "main.py\nA=1A=1"


def test_gits_login_stays_on_the_host_and_commits_still_come_back(rootfs, space, tmp_path):
    (tmp_path / "file").touch()
    commit_all(tmp_path)
    git(tmp_path, "remote", "add", "origin", "https://ci:not-a-token@git.test/a")
    commit = "git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m inside"
    both_ways = ["--copy", f"{tmp_path}:/src", "--copy-out", f"/src:{tmp_path}", "-w", "/src"]
    result = space.sh(f"! grep -r not-a-token . && {commit}", *both_ways)
    assert (result.status, b".git/config" in result.err) == (0, True), result.err
    assert "not-a-token" in (tmp_path / ".git/config").read_text()
    assert git(tmp_path, "log", "--format=%s").splitlines() == ["inside", "Commit all"]


@pytest.mark.parametrize("force", [[], ["--force"]], ids=["plain", "forced"])
def test_copy_out_does_not_undo_an_edit_on_the_host(space, tmp_path, force):
    images.write_folder(tmp_path, {"ours": b"old", "theirs": b"old"})
    both_ways = ["--copy", f"{tmp_path}:/src", "--copy-out", f"/src:{tmp_path}", *force]
    script = "echo started; read _; printf new >/src/theirs"
    run = space.start("run", *both_ways, "--", "sh", "-c", script)
    assert run.stdout.readline() == b"started\n"
    (tmp_path / "ours").write_text("edited")
    result = finish(run, b"\n")
    found = [(tmp_path / name).read_text() for name in ["ours", "theirs"]]
    if force:
        assert (result.status, found) == (0, ["old", "new"])
    else:
        (kept,) = space.session_ids()
        result.refused("ours", "changed on this machine", kept)
        assert found == ["edited", "old"]


@pytest.mark.parametrize(("ending", "status"), [("true", 0), ("exit 3", 3), ("sleep 601", 124)])
def test_copy_out_runs_however_the_command_ends(space, tmp_path, ending, status):
    options = ["--timeout", "2s", "--copy-out", f"/out:{tmp_path}/out"]
    assert space.sh(f"mkdir /out; echo result >/out/file; {ending}", *options).status == status
    assert (tmp_path / "out/file").read_text() == "result\n"


def test_a_failed_copy_out_keeps_the_session_and_names_it(space, tmp_path):
    result = space.sh("echo work >/file", "--copy-out", f"/absent:{tmp_path}/out")
    (kept,) = space.session_ids()
    result.refused("absent", kept)
    assert Session(space, kept).exec("cat", "/file").text() == "work"


def test_copying_out_drops_setuid(space, session, tmp_path):
    session.sh("touch /tool; chmod 6755 /tool").text()
    space("cp", f"{session.id}:/tool", tmp_path / "tool").text()
    assert stat.S_IMODE((tmp_path / "tool").stat().st_mode) == 0o755


@pytest.mark.parametrize("name", ["hooks/pre-commit", "config"])
def test_writing_git_hooks_or_config_needs_force(space, session, tmp_path, name):
    session.sh(f"mkdir -p /repo/.git/hooks; echo new >/repo/.git/{name}").text()
    written = tmp_path / "repo/.git" / name
    assert b"--force" in space("cp", f"{session.id}:/repo", tmp_path).err
    assert not written.exists()
    space("cp", "--force", f"{session.id}:/repo", tmp_path).text()
    assert written.read_text() == "new\n"


@pytest.mark.trust(4)
def test_a_path_in_a_sandbox_is_resolved_inside_it(space, session, canary, tmp_path):
    session.sh(f"mkdir -p {canary.parent}; ln -s {canary.parent} /link").text()
    for path in ["/link/canary", f"/../../..{canary}"]:
        space("cp", f"{session.id}:{path}", tmp_path / "read").refused("canary")
        (tmp_path / "new").write_text("inside")
        space("cp", tmp_path / "new", f"{session.id}:{path}").text()
        assert session.sh(f"cat {canary}; rm {canary}").text() == "inside"


@pytest.mark.trust(4)
def test_copying_out_follows_no_link_at_the_destination(space, session, canary, tmp_path):
    session.sh("mkdir -p /out/folder; echo new | tee /out/file /out/folder/canary").text()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").symlink_to(canary)
    (tmp_path / "out/folder").symlink_to(canary.parent)
    space("cp", f"{session.id}:/out", tmp_path)
    assert canary.read_text() == "untouched"
    space("cp", f"{session.id}:/out", tmp_path / "plain").text()
    assert (tmp_path / "plain/folder/canary").read_text() == "new\n"
