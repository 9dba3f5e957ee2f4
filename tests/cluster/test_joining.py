"""A single node moves into a cluster, and a state folder stays with the one that it is in."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from cluster_harness import lan, servers, work
from harness import images
from harness.dialing import fetch

VALUE = "sk_7Gd2Lq9Xw4Rt8Zp1Vn6M"


def try_to_start(node, settings, *options):
    node.configure(settings)
    arguments = ["--state-dir", node.state, "--config", node.config, *options]
    return node.host.call(node.try_another_daemon, *arguments)


def assert_refused(result, word):
    assert result.status != 0
    assert word in result.err.decode()


def test_a_single_node_moves_in_with_all_that_it_has(start_cluster, net):
    cluster, api = start_cluster(names=""), net.web("api.test")
    old = cluster.add("old", is_member=False)
    alone = old.settings
    old.start()
    space = old.space
    space("template", "import", "default", "-", stdin=images.busybox()).text()
    space.set_secret("KEY", VALUE, "api.test")
    key = space("key", "create", "ada", "--share-kernel").text()
    session = space.create("--name", "work", "--secret", "KEY")
    session.write("saved")
    snapshot = session.snapshot()
    session.write("in no snapshot")
    session.background("exec sleep 601")
    audited = space.json("audit", "work")
    old.stop()

    cluster.make_authority("--key-file", old.state / "daemon/secrets.key")
    joined = cluster.settings_of("old", old.host)
    assert_refused(try_to_start(old, joined), "--move-into-cluster")
    try_to_start(old, joined, "--move-into-cluster").text()
    assert_refused(try_to_start(old, alone), "cluster")
    old.configure(joined)
    old.start()
    new = cluster.add("new")
    new.start()
    cluster.settle()

    moved = work.named(new, "work")
    assert (moved.read(), moved.inspect()["node"]) == ("in no snapshot", "old")
    assert moved.count("sleep 601") == 1
    branch = new.space.branch(snapshot, "--node", "new")
    assert branch.read() == "saved"
    fetch(branch, "https://api.test", headers={"X-Key": branch.sh("echo $KEY").text()})
    assert api.requests[0]["X-Key"] == VALUE
    assert cluster.remote(key, [new]).sh("echo in", "--node", "new").text() == "in"
    assert new.space.json("audit", "work")[: len(audited)] == audited
    assert new.space.json("audit", "verify")[0]["intact"]


@pytest.mark.slow
def test_a_node_refuses_a_wrong_database_key_or_twin(start_cluster):
    cluster, other = start_cluster(names="a"), start_cluster(names="b")
    (node,) = cluster
    own = node.settings
    twin = cluster.add("a")
    assert_refused(try_to_start(twin, twin.settings), "'a'")
    stranger = cluster.add("c", {"cluster.identity": str(other.issue("node", "c"))})
    assert_refused(try_to_start(stranger, stranger.settings), "key")
    for unstarted in [twin, stranger]:
        cluster.remove(unstarted)

    node.stop()
    assert_refused(try_to_start(node, own | other.membership), "another cluster")
    absent = {"cluster.database": cluster.postgresql.url("absent")}
    refusal = try_to_start(node, own | absent)
    assert_refused(refusal, "cluster.database")
    assert b"only-for-tests" not in refusal.err
    node.configure(own)
    node.start()
    assert node.space.create().answers()


def test_the_database_must_prove_its_name(net, start_cluster, authority, tmp_path):
    cluster = start_cluster({"cluster.control_only": True}, names="")
    database, node = cluster.postgresql, cluster.add("a")
    by_address = database.url(cluster.name).partition("?")[0]
    by_name = by_address.replace(net.name("db.test", address=lan.DATABASE), "db.test")
    node.environment["HOME"] = str(tmp_path)  # As closed to it as root's.

    def assert_url_refused(url, word):
        assert_refused(try_to_start(node, node.settings | {"cluster.database": url}), word)

    assert_url_refused(by_name, "SSL was required")
    with database.offering_tls(authority.issue("db.test")):
        assert_url_refused(by_name, "certificate")  # That spaced has no SSL_CERT_FILE.
        assert_url_refused(f"{by_address}?sslrootcert={authority.file}", "does not match")
        node.configure(node.settings | {"cluster.database": by_name})
        node.start()
        assert node.space("ls").status == 0


@pytest.mark.slow
def test_the_manuals_set_up_works(net, start_cluster, authority, binaries, tmp_path):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    subprocess.run(
        ["/bin/sh", "-ec", blocks["sh"]], env={"PATH": binaries}, cwd=tmp_path, check=True
    )
    cluster = start_cluster(names="")
    text = (
        blocks["toml"]
        .replace("PASSWORD", servers.PASSWORD)
        .replace('/space"', f'/{cluster.name}"')
        .replace("/etc/space/identity", str(tmp_path / "identity-of-one"))
    )
    node = cluster.add(
        "one", {f"cluster.{k}": v for k, v in tomllib.loads(text)["cluster"].items()}
    )
    for name, address in [("db", lan.DATABASE), ("s3", lan.BUCKET), ("one", node.host.address)]:
        net.name(f"{name}.example.com", address=address)
    with cluster.postgresql.offering_tls(authority.issue("db.example.com")):
        node.start()
        node.space("template", "import", "default", "-", stdin=images.busybox()).text()
        assert node.space.branch(node.space.create().snapshot()).inspect()["node"] == "one"
