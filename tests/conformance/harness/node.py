"""A spaced with its own state folder."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

from . import host
from .cli import Cli, finish
from .engine import GROUP, Engine
from .waiting import PATIENCE, eventually

# Every daemon is started with this in its environment and in an open file: no sandbox may see it.
PLANTED = "planted-by-the-test"

# The config of a node whose native sandboxes' processes cannot be saved.
WITHOUT_CRIU = {"native.criu": "/nowhere"}
MODEL_DIGITS = 28  # Of the snapshots that a template's new sandboxes start from.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Node:
    def __init__(self, folder, binaries, backend, config, authority, disk=None, user=0):
        """`config` maps keys such as "warm_pool.max" to values. The state goes on `disk`."""
        self.folder = folder
        self.bin = binaries
        self.backend = backend
        self.state = disk.path / folder.name if disk else folder / "state"
        self.socket = self.state / "space.sock"
        self.config = folder / "spaced.toml"
        self.log = folder / "spaced.log"
        self.metrics_port = free_port()
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "PLANTED": PLANTED,
            "SSL_CERT_FILE": str(authority.file),
        }
        self.engine = Engine.by_socket.get(config.get("docker.socket"))
        self.has_pool = not user and not config.get("docker.only")
        assert self.has_pool or "docker.socket" in config, "it would look for the host's engine"
        self.identity = {"user": user, "group": user, "extra_groups": [GROUP]} if user else {}
        os.chown(folder, user, user)
        self.space = Cli(self)
        self.clients = []
        self.tenants = {0}
        self.secret_owners = set()
        self.has_python = False
        self.daemon = None
        self.other_cgroups = host.daemon_cgroups()
        usual = {"metrics.listen": f"127.0.0.1:{self.metrics_port}", "storage.headroom": "1G"}
        self.configure(usual | config)

    def configure(self, settings):
        """For its next start."""
        self.settings = settings
        self.config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))

    def start(self):
        planted = self.folder / PLANTED
        planted.write_text(PLANTED)
        with self.log.open("ab") as log, planted.open() as descriptor:
            self.daemon = subprocess.Popen(
                [self.bin / "spaced", "--state-dir", self.state, "--config", self.config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self.environment,
                pass_fds=[descriptor.fileno()],
                start_new_session=True,
                **self.identity,
            )
        eventually(self._listens, "spaced to listen")

    def _listens(self):
        assert self.is_running(), self.log.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def is_running(self):
        return self.daemon is not None and self.daemon.poll() is None

    def stop(self, how=signal.SIGTERM):
        self.daemon.send_signal(how)
        status = self.daemon.wait(PATIENCE)
        assert status == (-how if how == signal.SIGKILL else 0), self.log.read_text()

    def restart(self, how):
        self.stop(how)
        self.start()

    def try_another_daemon(self, *args):
        return finish(self.space.start(*args, program="spaced"))

    def own_processes(self):
        """spaced, and what it forked outside any sandbox."""
        return [p for p in host.processes() if bytes(self.state) in p.command_line]

    def launcher(self):
        children = (p for p in host.processes() if p.status["PPid"] == str(self.daemon.pid))
        (found,) = (p for p in children if p.status["Name"] == "space-launcher")
        return found

    def disk_limit(self, size):
        """The options that ask for it: none on Docker, since the tests' engine would refuse."""
        return [] if self.backend == "docker" else ["--disk", size]

    def in_engine(self, folder):
        return self.engine.holdings((self.state / "docker/node").read_text())[folder]

    def in_pool(self, folder, with_models=False):
        """With what stands in for that folder in its engine."""
        found = []
        if self.has_pool:
            found += os.listdir(Path(self.launcher().folder, "root/pool", folder))
        if folder == "snapshots" and not with_models:
            found = [name for name in found if len(name) != MODEL_DIGITS]
        if self.engine:
            found += self.in_engine(folder)
        return found

    def saved_processes(self):
        """The folders of CRIU's images."""
        if not self.has_pool:
            return []
        store = Path(self.launcher().folder, "root/pool/processes")
        return [folder for folder in store.iterdir() if folder.is_dir()]

    def metrics_text(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=PATIENCE) as page:
            return page.read().decode()

    def metric(self, name, **labels):
        """The sum of the series of that name that have these labels."""
        series = (line.rpartition(" ") for line in self.metrics_text().splitlines())
        return sum(
            float(value)
            for key, _, value in series
            if key.partition("{")[0] == name and all(f'{k}="{v}"' in key for k, v in labels.items())
        )

    def actors(self, kind=None):
        tree = self.space.json("tree", program="space-admin")
        return [actor for actor in tree if kind in (None, actor["kind"])]

    def remove_sessions(self):
        """Ends the test's clients and every tenant's sessions and snapshots."""
        for client in self.clients:
            with contextlib.suppress(BrokenPipeError), client:
                client.kill()
        for space in (self.space.as_user(uid) for uid in list(self.tenants)):
            eventually(lambda space=space: _remove_all(space, "ls"), "the sessions to go")
            eventually(lambda space=space: _remove_all(space, "history"), "the snapshots to go")
        self.clients.clear()

    def remove_secrets(self):
        while self.secret_owners:
            space = self.secret_owners.pop()
            for secret in space.json("secret", "ls"):
                space("secret", "rm", secret["name"]).text()

    def assert_pool_empties(self):
        """Removes all that a user can, after which nothing may keep a subvolume."""
        self.remove_sessions()
        self.space("template", "rm", *self.space.template_names()).text()
        for folder in ["volumes", "snapshots", "templates"]:
            eventually(lambda folder=folder: not self.in_pool(folder, True), f"the {folder} to go")
        eventually(lambda: not self.saved_processes(), "the saved processes to go")

    def _cgroups_of_later_nodes(self):
        records = set(self.folder.parent.glob("node-*/state/cgroups")) - {self.state / "cgroups"}
        return {Path(line) for record in records for line in record.read_text().splitlines()}

    def close(self):
        """Removes everything, and asserts that nothing of the node remains on the host."""
        crashed = not self.is_running()
        try:
            if crashed:
                self.start()
            self.remove_sessions()
            self.stop()
        finally:
            self.daemon.kill()
            self.daemon.wait()
        eventually(lambda: not self.own_processes(), "the launcher to end")
        assert host.daemon_cgroups() <= self.other_cgroups | self._cgroups_of_later_nodes()
        eventually(lambda: not host.loop_devices(self.folder), "the loop device to go")
        shutil.rmtree(self.state)
        assert not crashed, f"spaced was not running:\n{self.log.read_text()}"


def _remove_all(space, listing):
    listed = space(listing, "--json")
    if listed.status != 0:
        assert space.identity["user"] != 0, listed.err  # Others may never have been admitted.
        return True
    ids = [json.loads(line)["id"] for line in listed.out.splitlines()]
    if ids:
        space("rm", *ids)  # A `run`'s session may go by itself first.
    return not ids
