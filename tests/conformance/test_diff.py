"""What changed in a session, as a list and as a patch."""

import os
import random
import subprocess

import pytest

from harness import images
from harness.git import commit_all, git

PROJECT = {
    ".gitignore": b"*.log\n/build/\n!wanted.log\n",
    "edited": b"".join(b"line %d\n" % number for number in range(100)),
    "deleted": b"deleted\n",
    "renamed": b"renamed\n",
    "script": b"#!/bin/sh\n",
    "emptied": b"emptied\n",
    "to-link": b"a file\n",
    "to-folder": b"a file\n",
    "crlf": b"one\r\ntwo\r\n",
    "binary": random.Random(1).randbytes(20_000),
    "folder/.gitignore": b"local\n",
    "folder/inner": b"inner\n",
    "old-folder/inner": b"inner\n",
}
EDITS = r"""
sed -i -e 's/line 5$/five/' -e '/line 90/d' edited
rm -r deleted old-folder to-folder
mv renamed folder/arrived
chmod +x script
: >emptied
ln -sf edited to-link
mkdir -p to-folder/deep build
printf 'no newline' >to-folder/deep/added
printf 'three\r\n' >>crlf
printf '\0\1\2' >>binary
printf '\0new' >new-binary
touch empty
for name in 'with space' 'quo"te' "$(printf 'tab\t\377')" é wanted.log; do echo x >"$name"; done
"""
UNWANTED = "for name in debug.log build/out folder/local .git/note /outside; do echo x >$name; done"


def changes(space, *args):
    return space("diff", *args).text().splitlines()


def tree_hash(folder):
    git(folder, "add", "--all", "--force")
    return git(folder, "write-tree")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    images.write_folder(folder, PROJECT)
    commit_all(folder)
    return folder


@pytest.fixture
def copied(space, project):
    return space.create("--copy", f"{project}:/src", "-w", "/src")


def test_a_new_session_has_no_changes(space, session, copied):
    for fresh in [session, copied, space.branch(copied.id)]:
        fresh.sh("cat /etc/passwd; ls -R /etc").text()
        assert changes(space, fresh.id) == []
        assert space("diff", "--patch", f"{fresh.id}:/etc").text() == ""


def test_added_changed_and_removed_files_are_listed(space, session):
    session.sh("echo x >/tmp/new; echo >>/etc/passwd; rm /etc/group; touch /gone; rm /gone").text()
    assert changes(space, session.id) == ["D /etc/group", "M /etc/passwd", "A /tmp/new"]


def test_a_change_cannot_hide_behind_its_old_size_and_time(space, copied):
    script = "touch -r deleted /dev/shm/t; echo DELETED >deleted; touch -r /dev/shm/t deleted"
    copied.sh(f"{script}; chmod 700 script; chown 5 crlf").text()
    assert changes(space, copied.id) == ["M /src/crlf", "M /src/deleted", "M /src/script"]


def test_a_renamed_folder_counts_with_all_that_is_in_it(space, copied):
    copied.sh("mv old-folder new-folder; mv /etc /elsewhere").text()
    moved = {"D /src/old-folder/inner", "A /src/new-folder/inner", "A /elsewhere/passwd"}
    assert moved | {"D /etc/passwd"} <= set(changes(space, copied.id))


def test_a_path_and_a_snapshot_narrow_it(space, copied):
    copied.sh("echo x >early").text()
    snapshot = copied.snapshot()
    copied.sh("echo x | tee folder/late folder-late /late").text()
    assert changes(space, f"{copied.id}:/src/folder") == ["A /src/folder/late"]
    assert changes(space, f"{copied.id}:folder") == ["A /src/folder/late"]
    assert "A /src/early" in changes(space, copied.id)
    late = {"A /late", "A /src/folder/late", "A /src/folder-late"}
    assert set(changes(space, copied.id, snapshot)) == late


def test_it_compares_across_rollbacks_and_branches(space, copied):
    start = copied.snapshot()
    left, right = space.branches(start, 2)
    left.write("left", "edited")
    right.write("right", "added")
    assert changes(space, right.id, left.snapshot()) == ["A /src/added", "M /src/edited"]
    copied.do("rollback", left.snapshot()).text()
    assert changes(space, copied.id) == ["M /src/edited"]
    copied.do("rollback", start).text()
    assert changes(space, copied.id) == []


def test_it_needs_no_flag_beside_a_running_process(space, session):
    session.start_ready("exec 3>/file; echo x >&3; echo ready; exec sleep 601")
    assert changes(space, session.id) == ["A /file"]
    session.await_count("sleep 601", 1)


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(space, session):
    session.exec("touch", "/a\nD forged\x1b[2J").text()
    (line,) = changes(space, session.id)
    assert line.isprintable()


@pytest.mark.trust(4)
def test_a_link_leads_to_no_file_of_the_host(space, session, canary):
    session.sh(f"mkdir /src; ln -s {canary} /src/file; ln -s {canary.parent} /src/folder").text()
    assert "120000" in space("diff", "--patch", f"{session.id}:/src").text()
    for path in ["/src", "/src/file", "/src/folder/", f"/../../..{canary.parent}"]:
        assert b"untouched" not in space("diff", "--patch", f"{session.id}:{path}").out


def test_git_applies_the_patch_and_gets_the_same_tree(space, project, copied, tmp_path):
    expected = tmp_path / "expected"
    git(tmp_path, "clone", project, expected)
    subprocess.run(["sh", "-ec", EDITS], cwd=expected, check=True)
    copied.sh(f"set -e; {EDITS}{UNWANTED}").text()
    patch = space("diff", "--patch", f"{copied.id}:/src")
    assert patch.status == 0, patch.err
    before = tree_hash(project)
    git(project, "apply", stdin=patch.out)
    assert tree_hash(project) == tree_hash(expected) != before
    assert not os.path.exists(project / ".git/note")
    git(project, "apply", "--reverse", stdin=patch.out)
    assert tree_hash(project) == before
