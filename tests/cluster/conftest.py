"""Fixtures beyond those of the conformance suite. docs/testing.md describes them."""

import contextlib
import shutil

import pytest

from cluster_harness import lan as lans
from cluster_harness import servers
from cluster_harness.nodes import Cluster
from harness import network
from harness.network import run_tool

pytest_plugins = ["conformance.conftest"]

CLUSTERS = pytest.StashKey[list]()
SHARED_CONFIG = {"access.users": [61001], "tenants.limited.sessions": 4}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for node in (node for each in item.stash.get(CLUSTERS, []) for node in each if node.daemon):
            report.sections.append((node.name, node.log.read_text(errors="replace")[-3000:]))


@pytest.fixture(scope="session")
def lan(internet):
    network.require("nft")
    return lans.Lan(internet)


@pytest.fixture(scope="session")
def backing(lan, public_folder):
    """PostgreSQL and S3. The first is in memory, so that a busy disk does not cost a lease."""
    network.require("initdb")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS: install micromamba, with which tests/run fetches it")
    memory = public_folder / "memory"
    memory.mkdir()
    with contextlib.ExitStack() as stack:
        run_tool("mount", "-t", "tmpfs", "-o", "mode=755", "none", memory)
        stack.callback(run_tool, "umount", "--lazy", memory)
        postgresql = stack.enter_context(contextlib.closing(servers.Postgresql(memory)))
        s3 = stack.enter_context(contextlib.closing(servers.S3(public_folder)))
        postgresql.start()
        s3.start()
        # In its first 15 seconds it stalls writes, though not the very first.
        first = servers.Bucket(s3, "first")
        for key in "abc":
            first.put(key, bytes(100_000))
        yield postgresql, s3


@pytest.fixture(scope="session")
def new_cluster(public_folder, binaries, authority, lan, backing, settings_for):
    def new(config, backend="native"):
        config = settings_for(backend) | config
        made = Cluster(public_folder, binaries, authority, lan, *backing, config, backend)
        return contextlib.closing(made)

    return new


@pytest.fixture(scope="session")
def shared_cluster(new_cluster):
    with new_cluster(SHARED_CONFIG) as made:
        made.start(["a", "b", "c"])
        yield made


@pytest.fixture
def cluster(shared_cluster, request):
    """The nodes a, b and c with a BusyBox template. Whatever a test does to them is undone."""
    request.node.stash.setdefault(CLUSTERS, []).append(shared_cluster)
    shared_cluster.settle()
    yield shared_cluster
    shared_cluster.restore()
    shared_cluster.empty()


@pytest.fixture
def start_cluster(new_cluster, request):
    """Starts a cluster for this test alone. With no names it has no node yet, and no template."""
    with contextlib.ExitStack() as stack:

        def start(config=None, names="abc", backend="native"):
            made = stack.enter_context(new_cluster(config or {}, backend))
            request.node.stash.setdefault(CLUSTERS, []).append(made)
            if names:
                made.start(names)
            return made

        yield start
