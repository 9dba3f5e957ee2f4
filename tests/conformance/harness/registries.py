"""Debian's docker-registry, the tools that fill it, and a registry of the test's own."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from . import images
from .network import require
from .node import free_port
from .waiting import PATIENCE, eventually

USER, PASSWORD = "reader", "open: sesame"
BCRYPT_OF_PASSWORD = "$2y$04$abcdefghijklmnopqrstuuLI5ZYefvaTAWJ5swj72N0TQyxmUyIh."
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

# Whatever their options say, these tools keep locks and caches in the host's folders.
APART = """#!/bin/sh
exec unshare --mount sh -ec '
  for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
  exec "$@"' - {} "$@"
"""


class Tools:
    """Docker, Podman, Buildah and Skopeo with stores of their own, for the front of PATH."""

    def __init__(self, folder, docker_socket):
        self.folder = folder / "bin"
        store = f"--root={folder}/store --runroot=/run/store --storage-driver=vfs"
        podman = "--cgroup-manager=cgroupfs --events-backend=none"
        commands = {
            "docker": f"--config={folder}/docker --host=unix://{docker_socket}",
            "podman": f"{store} {podman}",
            "buildah": store,
            "skopeo": "--insecure-policy",
        }
        for name, options in commands.items():
            require(f"/usr/bin/{name}")
            write_script(self.folder / name, APART.format(f"/usr/bin/{name} {options}"))
        self.environment = {
            "PATH": f"{self.folder}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "BUILDAH_ISOLATION": "chroot",
        }

    def __call__(self, *argv, stdin=b""):
        done = subprocess.run(
            argv,
            input=stdin,
            env=self.environment,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()


def write_script(path, text):
    images.write_folder(path.parent, {path.name: text.encode()})
    path.chmod(0o755)


@contextlib.contextmanager
def docker_registry(storage, certificate=None, auth=None):
    """Yields its address on loopback. Several can serve one `storage`."""
    require("docker-registry")
    port = free_port()
    http = {"addr": f"127.0.0.1:{port}"}
    if certificate:
        http["tls"] = {"certificate": str(certificate), "key": str(certificate)}
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(storage)}}}
    config = storage / f"{port}.yml"
    config.write_text(json.dumps(settings | {"http": http} | ({"auth": auth} if auth else {})))
    with (storage / f"{port}.log").open("w") as log:
        server = subprocess.Popen(
            ["docker-registry", "serve", config],
            stdout=log,
            stderr=log,
            env={"PATH": os.getenv("PATH")},
        )

    def listens():
        assert server.poll() is None, (storage / f"{port}.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens, "docker-registry to listen")
        yield f"localhost:{port}"
    finally:
        server.kill()
        server.wait()


def signed_token(signer, service, scope):
    """A JWT that docker-registry takes. `signer` is a file with a certificate and its key."""
    pem = signer.read_bytes()
    certificate = x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.DER)
    kind, name, actions = scope.split(":")
    now = int(time.time())
    header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(certificate).decode()]}
    claims = {"iss": "fixture", "aud": service, "nbf": now - 60, "exp": now + 600}
    claims["access"] = [{"type": kind, "name": name, "actions": actions.split(",")}]

    def encoded(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
    key = serialization.load_pem_private_key(pem, None)
    numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
    return (signed + b"." + encoded(b"".join(n.to_bytes(32, "big") for n in numbers))).decode()


class Served:
    """One image under every name. `answer` suits `net.web`, and knows no ranges."""

    def __init__(self, layers, defaults=None):
        files = images.oci_layout(layers, defaults or {})
        self.blobs = {images.digest(content): content for content in files.values()}
        self.digest = json.loads(files["index.json"])["manifests"][0]["digest"]
        self.manifest = json.loads(self.blobs[self.digest])
        self.layer = self.manifest["layers"][0]["digest"]

    def content_for(self, request):
        last = request.target.partition("?")[0].rpartition("/")[2]
        return self.blobs[last if last.startswith("sha256:") else self.digest]

    def answer(self, request, peer):
        peer.reply(self.content_for(request))
