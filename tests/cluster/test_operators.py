"""What an operator uses from another host: space-admin, a CAF program and Prometheus."""

import contextlib
import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from cluster_harness.nodes import CAF_PORT, METRICS_PORT
from harness import images, network
from harness.cli import Cli, finish
from harness.node import free_port
from harness.waiting import PATIENCE, eventually

REPOSITORY = Path(__file__).parents[2]
RULES = REPOSITORY / "config/prometheus/alerts.yml"
DASHBOARD = REPOSITORY / "config/grafana/dashboard.json"
SELECTOR = re.compile(r"\b(?:space_\w+|up\b(?=\{))(?:\{[^}]*\})?")
PROMPT = b"space> "


def address_of(node):
    return f"{node.host.address}:{CAF_PORT}"


class Operator(Cli):
    """space-admin on a host with no node, and with no use of any node's socket."""

    def __init__(self, cluster, host):
        super().__init__(cluster.nodes[0])
        self.host = host
        self.folder = cluster.issue("operator", "carol")
        self.addresses = ",".join(map(address_of, cluster))

    def start(self, *args, env=None, **popen):
        options = ["--identity", self.folder, "--connect", self.addresses]
        env = {**(env or {}), "SPACE_ADDR": "unix:/nowhere"}
        return self.host.call(
            super().start, *options, *args, program="space-admin", env=env, **popen
        )

    def states(self):
        return {node["name"]: node["state"] for node in self.json("nodes")}


@pytest.fixture
def operator(cluster, lan):
    with contextlib.closing(lan.add_host()) as host:
        yield Operator(cluster, host)


def test_the_example_runs_on_another_host(cluster, operator, pytestconfig):
    tail = operator.start("tail", "--json", bufsize=0)
    assert b"listening" in tail.stderr.readline()
    argv = [
        pytestconfig.option.bin / "space-example",
        operator.folder,
        address_of(cluster.nodes[1]),
    ]
    printed = operator.host.call(subprocess.check_output, argv, text=True, timeout=PATIENCE)
    story = r"started (\w+) on \w\npaused \1\ntook snap-\w+\nbranched (\w+) on \w\n"
    first, branch = re.fullmatch(story + r"destroyed \2\ndestroyed \1\n", printed).groups()
    missing = {(first, kind) for kind in ["created", "paused", "snapshot_taken", "removed"]}
    missing |= {(branch, "created"), (branch, "removed")}
    while missing:
        event = json.loads(tail.stdout.readline())
        missing.discard((event["session"], event["event"]))
    assert cluster.space.session_ids() == cluster.space.snapshot_ids() == set()


def test_actors_of_every_node_are_seen_and_stopped(cluster, operator):
    session = cluster.space.create("--node", "c")
    session.write("kept")
    tree = operator.json("tree")
    assert sorted(actor["node"] for actor in tree if not actor["parent"]) == ["a", "b", "c"]
    assert {actor["node"] for actor in operator.json("tree", "B")} == {"b"}
    assert b"could mean 3 actors" in operator("actor", tree[0]["name"]).err

    (before,) = operator.json("actor", session.id)
    assert (before["node"], before["kind"], before["state"]) == ("c", "session", "running")
    operator("stop", f"c/{before['id']}").text()
    assert session.read() == "kept"
    assert operator.json("actor", session.id)[0]["id"] != before["id"]


def test_pools_keys_and_tenants_span_the_nodes(cluster, operator):
    for node in cluster:
        cluster.space.create("--node", node.name)
    try:
        operator("resize", "1", "3", "b").text()
        sizes = {(pool["node"], pool["max"]) for pool in operator.json("pools")}
        assert sizes == {("a", 2), ("b", 3), ("c", 2)}
    finally:
        operator("resize", *(str(cluster.config[f"warm_pool.{k}"]) for k in ["min", "max"])).text()
    remote = cluster.remote(operator("key", "create", "dave", "--share-kernel").text())
    remote.create()
    tenants = {each["name"]: (each["sessions"], each["keys"]) for each in operator.json("tenants")}
    assert (tenants["root"], tenants["dave"]) == ((3, 0), (1, 1))
    remote("rm", *remote.session_ids()).text()
    operator("key", "rm", "dave").text()
    remote("ls").refused("key")


def test_another_authoritys_identity_is_refused(cluster, operator, tmp_path):
    assert set(operator.states()) == {"a", "b", "c"}
    operator("cluster", "init", tmp_path / "ca").text()
    operator("cluster", "issue", tmp_path / "ca", "operator", "carol", tmp_path / "carol").text()
    refused = operator("nodes", "--identity", tmp_path / "carol")
    assert (refused.status, refused.out, refused.err.count(b"cannot join")) == (1, b"", 3)


def test_the_shell_drains_a_node_and_outlasts_it(cluster, operator, terminal):
    session = cluster.space.create("--node", "a")
    session.write("kept")
    shell = terminal.start(operator)
    terminal.expect(PROMPT)
    terminal.type(b"drain --files-only \t")
    terminal.expect(b"a  b  c")
    terminal.type(b"a\r")
    terminal.expect(f"{session.id}  moved to".encode())
    terminal.expect(PROMPT)
    assert operator.states()["a"] == "draining"
    terminal.type(b"undrain a\r")
    terminal.expect(PROMPT)
    cluster.nodes[0].stop()
    terminal.type(f"actor {session.id}\r".encode())
    terminal.expect(b"supervisor:")
    terminal.expect(PROMPT)
    terminal.type(b"exit\r")
    assert terminal.wait(shell) == 0
    assert session.read() == "kept"


@pytest.mark.slow
def test_a_frozen_node_is_passed_over_and_can_be_forgotten(cluster, operator):
    frozen = cluster.nodes[0]
    assert operator("forget", "a").status == 1
    tail = operator.start("tail", bufsize=0)
    assert b"listening" in tail.stderr.readline()
    frozen.freeze()
    cluster.await_loss(frozen)
    assert operator.states()["a"] == "lost"
    assert finish(tail).status == 1
    operator.addresses = address_of(cluster.nodes[1])
    operator("forget", "a").text()
    assert set(operator.states()) == {"b", "c"}


class Prometheus:
    def __init__(self, folder, cluster):
        targets = [f"{node.host.address}:{METRICS_PORT}" for node in cluster]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "space", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = f"127.0.0.1:{free_port()}"
        argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        self.process = subprocess.Popen(
            [*argv, f"--web.listen-address={self.address}", "--log.level=warn"], cwd=folder
        )

    def close(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, **query):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with opener.open(url, timeout=PATIENCE) as answer:
            return json.load(answer)["data"]

    def has_started(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError):
            return self.get("query", query="up")["result"]

    def has_numbers(self, query):
        return any(each["value"][1] != "NaN" for each in self.get("query", query=query)["result"])

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def alerts(self):
        return {rule["name"] for rule in self.rules() if self.has_numbers(rule["query"])}


def dashboard_queries():
    dashboard = json.loads(DASHBOARD.read_text())
    nodes = dashboard["templating"]["list"][1]
    yield re.sub(r"label_values\((\w+), (\w+)\)", r'\1{\2!=""}', nodes["query"])
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", nodes["allValue"])
            yield query.replace("$__rate_interval", "5m")


def test_every_query_finds_data_in_a_real_prometheus(cluster, tmp_path):
    network.require("prometheus")
    with contextlib.closing(Prometheus(tmp_path, cluster)) as prometheus:
        session = cluster.space.create()
        cluster.nodes[0].space.admin("stop", session.id).text()
        eventually(prometheus.has_started, "the first scrape")
        rules = prometheus.rules()
        selectors = {each for rule in rules for each in SELECTOR.findall(rule["query"])}
        assert all(SELECTOR.search(rule["query"]) for rule in rules)
        waiting = selectors | set(dashboard_queries())

        def all_have_data():
            session.snapshot()  # A rate or a quantile needs requests between two scrapes.
            waiting.difference_update([each for each in waiting if prometheus.has_numbers(each)])
            return not waiting

        try:
            eventually(all_have_data, "data")
        finally:
            print("without data:", waiting)
        eventually(lambda: {rule["health"] for rule in prometheus.rules()} == {"ok"}, "the rules")
        # The tests' pools are small.
        eventually(lambda: prometheus.alerts() <= {"SpaceDiskLow"}, "no other alert")
        next(node for node in cluster if node is not cluster.node_of(session)).stop()
        eventually(lambda: "SpaceNodeDown" in prometheus.alerts(), "an alert")


# The series of each alert: when all is well, and when it should fire.
ALERTS = {
    "SpaceNodeLost": ('space_cluster_nodes{state="lost"}', "0+0", "1+0"),
    "SpaceNodeHasNoLease": ("space_cluster_has_lease", "1+0", "0+0"),
    "SpaceNoLeader": ("space_cluster_is_leader", "1+0", "0+0"),
    "SpaceNodesCannotReachEachOther": ("space_cluster_peers", "3+0", "1+0"),
    "SpaceBucketFailing": ("space_bucket_failures_total", "7+0", "7+1"),
    "SpaceNodeLeftDraining": ('space_cluster_nodes{state="draining"}', "0+0", "1+0"),
    "SpaceNodeDown": ('up{job="space"}', "1+0", "0+0"),
    "SpaceDiskLow": ('space_storage_bytes{kind="free"}', f"{8 << 30}+0", f"{1 << 29}+0"),
    "SpaceActorsKeepDying": ('space_actor_restarts_total{kind="session"}', "9+0", "9+1"),
    "SpaceAuditRecordsLost": ('space_audit_dropped_total{cause="lost"}', "1+0", "1+1"),
}


def test_each_alert_fires_for_its_own_cause_alone(tmp_path):
    network.require("promtool")
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(ALERTS)

    def case(firing):
        values = {
            'space_cluster_nodes{state="up"}': "3+0",
            'space_storage_bytes{kind="used"}': "1+0",
        }
        values |= {
            key: bad if name == firing else good for name, (key, good, bad) in ALERTS.items()
        }
        minutes = 370 if firing == "SpaceNodeLeftDraining" else 15
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minutes}m",
            "exp_samples": [{"labels": f'{{alertname="{firing}"}}', "value": 1}],
        }
        series = [{"series": key, "values": f"{each}x{minutes}"} for key, each in values.items()]
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    cases = tmp_path / "cases.yml"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": list(map(case, ALERTS))}))
    subprocess.run(["promtool", "test", "rules", cases], check=True)


@pytest.mark.slow
def test_the_newcomers_cluster_works_as_its_page_says(public_folder, pytestconfig):
    network.require("weed")
    template = public_folder / "busybox.tar"
    template.write_bytes(images.busybox())
    (script,) = re.findall(
        r"^```sh\n(.*?)^```$", (REPOSITORY / "docs/local-cluster.md").read_text(), re.M | re.S
    )
    script = script.replace("sudo ", "").replace("local-cluster up", f"local-cluster up {template}")
    folder = public_folder / "local cluster"
    environment = os.environ | {
        "SPACE_CLUSTER_DIR": str(folder),
        "SPACE_BUILD_DIR": str(pytestconfig.option.bin.parent),
    }

    def bash(text):
        argv = ["bash", "-euc", text]
        return subprocess.check_output(argv, cwd=REPOSITORY, env=environment, text=True)

    try:
        printed = bash(script)
        assert not folder.exists()
    finally:
        bash("config/local-cluster down")
    assert "told of the loss\nkept\n" in printed
    assert re.search(r"^a +up.*\nb +draining.*\nc +up", printed, re.M)
