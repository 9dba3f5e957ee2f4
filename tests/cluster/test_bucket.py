"""Snapshots reach other nodes through S3."""

import os
import subprocess

import pytest

from cluster_harness import work
from harness import fidelity, keeper, leaks
from harness.waiting import eventually


def added_by(cluster, action):
    """Returns what it returned, and the sizes of the objects that it added."""
    before = cluster.bucket.sizes()
    outcome = action()
    return outcome, {k: size for k, size in cluster.bucket.sizes().items() if k not in before}


def files_snapshot(session):
    return session.snapshot("--files-only")


def test_every_file_is_exact_on_another_node(cluster, tmp_path):
    _, b, c = cluster
    made = fidelity.create(cluster.space)
    rich = cluster.space.branch(made.id, "--node", "a")
    expected = fidelity.describe(made)
    whole = files_snapshot(rich)
    fidelity.assert_same(fidelity.describe(b.space.branch(whole, "--node", "b")), expected)

    changes = """cd /made; rm -r closed moved /stock/emptied-folder; echo more >>linked
        mv tagged sticky; ln islands /islands; mkdir /stock/emptied-folder; chmod 600 capable
        dd if=/dev/urandom of=islands bs=4k seek=999 count=1 conv=notrunc; truncate -s 5 large"""
    rich.sh(changes, "-u", "0").text()
    changed, increment = fidelity.describe(rich), files_snapshot(rich)
    far = c.space.branch(increment, "--node", "c")
    fidelity.assert_same(fidelity.describe(far), changed)
    far.do("rollback", whole).text()
    fidelity.assert_same(fidelity.describe(far), expected)

    c.space("export", increment, tmp_path / "file").text()
    fidelity.assert_same(fidelity.describe(b.space.import_file(tmp_path / "file")), changed)


def test_a_diff_is_the_same_on_a_node_that_fetched_both_sides(cluster):
    a, b, _ = cluster
    session = work.on(a)
    session.sh("echo 1 >/kept; echo 1 >/edited; echo 1 >/deleted").text()
    first = files_snapshot(session)
    session.sh("echo 2 >/edited; rm /deleted /etc/group; echo 2 >/added").text()
    expected = session.do("diff", first).text()
    assert expected.splitlines() == ["A /added", "D /deleted", "M /edited", "D /etc/group"]
    child = b.space.branch(files_snapshot(session), "--node", "b")
    assert child.do("diff").text() == ""
    assert child.do("diff", first).text() == expected
    child.write("3", "/kept")
    assert child.do("diff").text() == "M /kept"
    assert first in {snapshot["id"] for snapshot in child.history()}


@pytest.mark.processes
def test_processes_carry_on_in_a_branch_and_a_rollback_elsewhere(cluster):
    a, b, c = cluster
    session = work.on(a)
    keeper.start(session, "only-in-memory")
    snapshot = session.snapshot()
    assert keeper.kept(b.space.branch(snapshot, "--node", "b")) == "only-in-memory"
    other = work.on(c)
    other.do("rollback", snapshot).text()
    assert keeper.kept(other) == "only-in-memory"


def test_only_changes_are_uploaded_also_by_a_node_that_fetched_the_rest(cluster):
    a, b, c = cluster
    session = work.on(a)
    session.sh("dd if=/dev/urandom of=/large bs=1M count=20").text()
    _, whole = added_by(cluster, lambda: files_snapshot(session))
    assert sum(whole.values()) > 20 << 20
    for node in [b, c]:
        session.sh("dd if=/dev/urandom of=/large bs=1M seek=9 count=1 conv=notrunc").text()
        snapshot, added = added_by(cluster, lambda session=session: files_snapshot(session))
        assert 1 << 20 < sum(added.values()) < 2 << 20
        digest = session.exec("md5sum", "/large").text()
        session = node.space.branch(snapshot, "--node", node.name)
        assert session.exec("md5sum", "/large").text() == digest


def test_objects_are_compressed_and_show_nothing(cluster):
    session, canary = cluster.space.create(), os.urandom(12).hex()
    session.sh(f"yes {canary} | head -c 4000000 >/{canary}").text()
    _, added = added_by(cluster, lambda: files_snapshot(session))
    assert 0 < sum(added.values()) < 100_000
    for key in added:
        content = cluster.bucket.get(key)
        assert not leaks.leaks_in(content + key.encode(), canary)
        assert b"\x28\xb5\x2f\xfd" not in content[:64]  # How zstd's frames begin.
        assert len(subprocess.check_output(["gzip"], input=content)) > len(content)


def flipped(content, _other):
    return content[:40] + bytes([content[40] ^ 1]) + content[41:]


def cut_short(content, _other):
    return content[:-1]


def swapped(_content, other):
    return other


@pytest.mark.parametrize("damage", [flipped, cut_short, swapped])
def test_a_damaged_object_is_refused(cluster, damage):
    a, b, _ = cluster
    keys = []
    for text in ["other", "wanted"]:
        session = work.on(a)
        session.write(text)
        snapshot, added = added_by(cluster, lambda session=session: files_snapshot(session))
        keys += added
    other, content = map(cluster.bucket.get, keys)
    cluster.bucket.put(keys[1], damage(content, other))
    before = b.space.session_ids()
    b.space("branch", "--node", "b", snapshot).refused("damaged")
    assert b.space.session_ids() == before
    cluster.bucket.put(keys[1], content)
    assert b.space.branch(snapshot, "--node", "b").read() == "wanted"


def test_a_snapshot_outlasts_its_session_and_its_parent(cluster):
    a, b, c = cluster
    session = work.on(a)
    session.write("first", "/first")
    parent = files_snapshot(session)
    session.write("second")
    child = files_snapshot(session)
    b.space("rm", parent, session.id).text()
    for node in cluster:
        assert node.space.snapshot_ids() == {child}
        node.space("branch", parent).refused(parent)
    assert c.space.branch(child, "--node", "c").sh("cat /first /file").text() == "firstsecond"


@pytest.mark.slow
def test_a_long_line_of_snapshots_is_fetched(cluster):
    a, b, _ = cluster
    session = work.on(a)
    snapshots = []
    for number in range(55):
        session.sh(f"echo {number} >>/file").text()
        snapshots.append(files_snapshot(session))
    for count in [55, 47]:
        found = b.space.branch(snapshots[count - 1], "--node", "b").read()
        assert found.split() == [str(number) for number in range(count)]


@pytest.mark.slow
def test_what_is_removed_leaves_the_bucket_and_its_node(start_cluster):
    cluster = start_cluster({"cluster.lease": "1s"}, "ab")
    a, b = cluster
    base = set(cluster.bucket.sizes())
    staying = work.on(a)
    staying.write("beneath", "/beneath")
    parent = files_snapshot(staying)
    staying.write("on top")
    kept = files_snapshot(staying)
    needed = set(cluster.bucket.sizes())
    going = work.on(a)
    going.write("going")
    removed = files_snapshot(going)
    copy = b.space.branch(removed, "--node", "b")
    a.space("rm", copy.id, going.id, removed, parent, staying.id).text()
    eventually(lambda: set(cluster.bucket.sizes()) == needed, "what nothing needs to go")
    assert needed > base
    child = b.space.branch(kept, "--node", "b")
    assert child.sh("cat /beneath /file").text() == "beneathon top"
    a.space("rm", child.id, kept).text()
    a.space("template", "rm", "default").text()
    eventually(lambda: not cluster.bucket.sizes(), "the bucket to empty")
    for folder in ["volumes", "snapshots", "templates"]:
        eventually(lambda folder=folder: not a.in_pool(folder, True), f"the {folder} to go")
    eventually(lambda: not b.in_pool("volumes"), "the branches to go")  # Its copies stay a while.
