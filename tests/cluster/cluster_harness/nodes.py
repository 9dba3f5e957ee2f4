"""A cluster and its nodes."""

import contextlib
import functools
import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import images, outages
from harness.cli import Cli, Session
from harness.node import Node
from harness.waiting import eventually

from . import servers

CAF_PORT, TLS_PORT, METRICS_PORT = 7400, 7443, 9464
DEFAULTS = {
    "cluster.lease": "3s",
    "metrics.listen": f"0.0.0.0:{METRICS_PORT}",
    "microvm.image": "/nowhere",
    "snapshots.interval": "0",
    "storage.headroom": "256M",
    "warm_pool.min": 1,
    "warm_pool.max": 2,
}

numbers = itertools.count()


class Member(Node):
    """A node on a host of its own. The test reaches its Unix socket whatever is cut."""

    def __init__(self, name, host, *args):
        super().__init__(*args)
        self.name, self.host = name, host
        self.metrics_port = METRICS_PORT
        self.is_meant_to_run = False

    def __repr__(self):
        return self.name

    def start(self):
        self.host.call(super().start)
        self.space("template", "ls").text()  # Its socket listens before anything else does.
        self.is_meant_to_run = True

    def stop(self, how=signal.SIGTERM):
        self.is_meant_to_run = False
        super().stop(how)

    def metrics_text(self):
        return self.host.call(super().metrics_text)

    def has_lease(self):
        return self.metric("space_cluster_has_lease") == 1

    def die(self):
        """As its host would: every process ends, and no peer hears of it."""
        self.host.cut()
        self.stop(signal.SIGKILL)
        outages.halt(self)

    def freeze(self):
        """Only spaced."""
        self.daemon.send_signal(signal.SIGSTOP)

    def come_back(self):
        """From any of these, or a cut."""
        self.host.mend()
        if self.is_running():
            self.daemon.send_signal(signal.SIGCONT)
        else:
            self.start()

    def reach(self, session):
        """The same session, through this node."""
        return Session(self.space, session.id)


class Through(Cli):
    """The `space` command with several addresses."""

    def __init__(self, nodes, **env):
        super().__init__(nodes[0])
        self.env = {"SPACE_ADDR": ",".join(f"unix:{node.socket}" for node in nodes), **env}

    def start(self, *args, env=None, **popen):
        return super().start(*args, env={**self.env, **(env or {})}, **popen)


class Cluster:
    """Iterating gives its nodes. It has none at first."""

    def __init__(self, parent, binaries, authority, lan, postgresql, s3, config, backend):
        self.name = f"cluster{next(numbers)}"
        self.parent, self.bin, self.authority, self.lan = parent, binaries, authority, lan
        self.postgresql, self.s3, self.backend = postgresql, s3, backend
        self.folder = parent / self.name
        self.folder.mkdir()
        self.nodes = []
        postgresql.query("postgres", f"CREATE DATABASE {self.name}")
        self.query = functools.partial(postgresql.query, self.name)
        self.bucket = servers.Bucket(s3, self.name)
        self.config = DEFAULTS | config
        self.membership = {
            "cluster.database": postgresql.url(self.name),
            "cluster.bucket": self.bucket.url,
            "cluster.access_key": servers.USER,
            "cluster.secret_key": servers.PASSWORD,
        }

    def __iter__(self):
        return iter(self.nodes)

    def _offline(self, *args):
        subprocess.run([self.bin / "space-admin", "cluster", *args], check=True)

    def make_authority(self, *options):
        self._offline("init", self.folder / "authority", *options)

    def issue(self, kind, name):
        """Returns the folder of a "node" or an "operator"."""
        if not (self.folder / "authority").exists():
            self.make_authority()
        if not (self.folder / name).exists():
            self._offline("issue", self.folder / "authority", kind, name, self.folder / name)
        return self.folder / name

    def settings_of(self, name, host):
        return (
            self.config
            | self.membership
            | {
                "cluster.identity": str(self.issue("node", name)),
                "cluster.address": f"{host.address}:{CAF_PORT}",
                "remote.listen": f"{host.address}:{TLS_PORT}",
            }
        )

    def add(self, name, config=None, is_member=True):
        """A node that has yet to start."""
        host = self.lan.add_host()
        alone = {k: v for k, v in self.config.items() if not k.startswith("cluster.")}
        settings = (self.settings_of(name, host) if is_member else alone) | (config or {})
        folder = Path(tempfile.mkdtemp(prefix="node-", dir=self.parent))
        folder.chmod(0o755)
        node = Member(name, host, folder, self.bin, self.backend, settings, self.authority)
        node.has_pool = not settings.get("cluster.control_only")
        self.nodes.append(node)
        return node

    def start(self, names):
        """The first becomes the leader."""
        for name in names:
            self.add(name).start()
        self.settle()
        self.space("template", "import", "default", "-", stdin=images.busybox()).text()

    @property
    def space(self):
        """The command line, with every node's address."""
        return Through(self.nodes)

    def remote(self, key, nodes=None):
        """Likewise over TLS."""
        nodes = nodes or self.nodes
        return Through(
            nodes,
            SPACE_ADDR=",".join(f"tls://{node.host.address}:{TLS_PORT}" for node in nodes),
            SPACE_API_KEY=key,
            SPACE_CA_FILE=str(nodes[0].state / "remote-ca.pem"),
        )

    def node_of(self, session):
        name = session.inspect()["node"]
        return next(node for node in self if node.name == name)

    def leader(self):
        (found,) = (n for n in self.running() if n.metric("space_cluster_is_leader"))
        return found

    def by_rank(self):
        """The leader comes first."""
        leader = self.leader()
        return sorted(self, key=lambda node: node is not leader)

    def running(self):
        return [node for node in self if node.is_meant_to_run]

    def epoch_of(self, node):
        """Zero once its lease has been revoked."""
        ((epoch,),) = self.query("SELECT epoch FROM nodes WHERE name = %s", node.name.encode())
        return int.from_bytes(epoch or b"")

    def await_loss(self, node):
        eventually(lambda: self.epoch_of(node) == 0, f"{node} to lose its lease")

    def settle(self):
        """Until all that run have leases, reach each other, and know one leader."""
        nodes = self.running()

        def is_settled():
            for node in nodes:
                assert node.is_running(), node.log.read_text()
            return sum(node.metric("space_cluster_is_leader") for node in nodes) == 1 and all(
                node.has_lease()
                and node.metric("space_cluster_peers") == len(nodes) - 1
                and node.metric("space_cluster_nodes", state="up") == len(nodes)
                for node in nodes
            )

        eventually(is_settled, "the cluster to settle")

    def restore(self):
        """Ends every fault, and asserts that no spaced has ended by itself."""
        crashed = [node for node in self.running() if not node.is_running()]
        logs = [node.log.read_text(errors="replace")[-3000:] for node in crashed]
        self.postgresql.start()
        self.s3.start()
        for node in self:
            node.come_back()
        for (name,) in self.query("SELECT name FROM nodes WHERE length(draining) > 0"):
            self.nodes[0].space.admin("undrain", name).text()
        self.settle()
        assert not crashed, logs

    def empty(self):
        for node in self:
            node.remove_sessions()
            node.remove_secrets()
        for key in self.space.json("key", "ls"):
            self.space("key", "rm", key["name"]).text()
        for name in self.space.template_names() - {"default"}:
            self.space("template", "rm", name).text()

    def remove(self, node):
        """It must leave nothing on its host."""
        self.nodes.remove(node)
        with contextlib.closing(node.host):
            if node.daemon:
                node.host.mend()
                node.close()

    def close(self):
        with contextlib.ExitStack() as stack:
            for node in self:
                stack.callback(self.remove, node)
            self.restore()
