"""A Docker or Podman of the test's own, which shares nothing with any that the host runs."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import ClassVar

from .waiting import PATIENCE, eventually

PROGRAMS = {"docker": Path("/usr/sbin/dockerd"), "podman": Path("/usr/bin/podman")}
GROUP = 4242  # Its members may use the socket.
OWN_CGROUPS = Path(__file__).parents[2] / "own-cgroups"

# Whatever their options say, engines keep sockets, locks and caches in these folders.
HIDE_THE_HOST = """for folder in /run /opt /var/lib /dev/shm; do mount -t tmpfs none $folder; done
echo $$ >pid && exec "$@" """


class Engine:
    by_socket: ClassVar = {}  # For a node, which is given only a config.

    def __init__(self, kind, parent):
        self.kind = kind
        self.folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=parent))
        self.folder.chmod(0o755)
        self.socket = self.folder / "socket"
        self.log = self.folder / "log"
        self.by_socket[str(self.socket)] = self
        self.start()

    def settings(self):
        return {"docker.socket": str(self.socket), "warm_pool.max": 4}

    def _docker_options(self):
        settings = self.folder / "daemon.json"
        settings.write_text(json.dumps({"deprecated-key-path": f"{self.folder}/key.json"}))
        return [
            *["--iptables=false", "--ip-forward=false", "--bridge=none"],
            *["--storage-driver=overlay2", "--exec-opt=native.cgroupdriver=cgroupfs"],
            *[f"--config-file={settings}", f"--data-root={self.folder}/data"],
            f"--host=unix://{self.socket}",
        ]

    def _podman_options(self):
        return [
            *["--storage-driver=overlay", "--cgroup-manager=cgroupfs", "--events-backend=none"],
            *["--network-config-dir=/run/networks", f"--root={self.folder}/data"],
            *["system", "service", "--time=0", f"unix://{self.socket}"],
        ]

    def start(self):
        options = self._docker_options() if self.kind == "docker" else self._podman_options()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [OWN_CGROUPS, "sh", "-ec", HIDE_THE_HOST, "-", PROGRAMS[self.kind], *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR": str(self.folder)},
                start_new_session=True,
            )
        eventually(self._answers, f"{self.kind} to answer")
        os.chown(self.socket, 0, GROUP)
        self.socket.chmod(0o660)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError):
            return self.call("GET", "/version")

    def stop(self):
        os.kill(int((self.folder / "pid").read_text()), signal.SIGTERM)
        self.process.wait(PATIENCE)

    def call(self, method, path, body=None, parse=json.loads):
        with contextlib.closing(http.client.HTTPConnection("engine")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(str(self.socket))
            connection.request(method, path, body)
            answer = connection.getresponse()
            said = answer.read()
        assert answer.status < 400, said
        return parse(said) if said else None

    def _list(self, what):
        def attempt():
            with contextlib.suppress(AssertionError):  # Podman trips over what is being removed.
                return [self.call("GET", f"/{what}/json?all=true")]

        return eventually(attempt, f"a list of the {what}")[0]

    def containers(self):
        return self._list("containers")

    def images(self):
        return self._list("images")

    def holdings(self, node_name):
        """What it has of a node's, under the names of the pool's folders."""
        names = (name for image in self.images() for name in image["RepoTags"] or [])
        tags = [name.partition(":")[2] for name in names if f"/space-{node_name}:" in name]
        labels = (container["Labels"] for container in self.containers())
        return {
            "volumes": [
                each["space.sandbox"] for each in labels if each["space.node"] == node_name
            ],
            "snapshots": [tag[5:] for tag in tags if tag.startswith(("snap-", "gone-"))],
            "templates": [tag[2:] for tag in tags if tag.startswith("t-")],
        }

    def kill(self, sandboxes):
        for container in self.containers():
            is_chosen = container["Labels"]["space.sandbox"] in sandboxes
            if is_chosen and container["State"] in ["running", "paused"]:
                with contextlib.suppress(AssertionError):  # It may have been on its way out.
                    self.call("POST", f"/containers/{container['Id']}/kill")

    def remove_container(self, container):
        self.call("DELETE", f"/containers/{container['Id']}?force=true")

    def close(self):
        try:
            left = self.containers()
            for container in left:
                self.remove_container(container)
        finally:
            self.stop()
        shutil.rmtree(self.folder)
        assert not left
