"""PostgreSQL and SeaweedFS. Each cluster has a database and a bucket of its own in them."""

import contextlib
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import psycopg2

from harness.network import run_tool
from harness.waiting import PATIENCE, eventually

from . import lan

SERVE = Path(__file__).parents[1] / "serve"
USER, PASSWORD = "space", "only-for-tests"
DATABASE_PORT, BUCKET_PORT = 5432, 8333


class Server:
    def __init__(self, parent):
        """It starts without being waited for."""
        self.folder = parent / self.kind
        self.log = parent / f"{self.kind}.log"
        self._spawn()

    def _spawn(self):
        with self.log.open("ab") as log:
            argv = [SERVE, self.kind, self.folder, self.address]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start(self):
        """Unless it runs. Returns once it answers."""
        if not self.process:
            self._spawn()

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return self._answers()

        eventually(answers, f"{self.kind} to answer")

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stopping_signal)
            self.process.wait(PATIENCE)
        self.process = None

    close = stop


class Postgresql(Server):
    kind, address, stopping_signal = "postgresql", lan.DATABASE, signal.SIGINT

    def url(self, name):
        return (
            f"postgresql://{USER}:{PASSWORD}@{self.address}:{DATABASE_PORT}/{name}?sslmode=disable"
        )

    @contextlib.contextmanager
    def offering_tls(self, identity):
        """`identity` is a file with a certificate and its key."""

        def reload(tls):
            self.query("postgres", f"ALTER SYSTEM SET ssl = {tls}")
            self.query("postgres", "SELECT pg_reload_conf()")
            eventually(lambda: self.query("postgres", "SHOW ssl") == [(tls,)], f"TLS to be {tls}")

        for name in ["server.crt", "server.key"]:
            run_tool("install", "-m600", "-onobody", identity, self.folder / "data" / name)
        reload("on")
        try:
            yield
        finally:
            reload("off")

    def query(self, name, sql, *values):
        with contextlib.closing(psycopg2.connect(self.url(name))) as link:
            link.autocommit = True
            cursor = link.cursor()
            cursor.execute(sql, values)
            rows = cursor.fetchall() if cursor.description else []
        return [tuple(bytes(c) if isinstance(c, memoryview) else c for c in row) for row in rows]

    def _answers(self):
        with contextlib.suppress(psycopg2.OperationalError):
            return self.query("postgres", "SELECT 1")


class S3(Server):
    kind, address, stopping_signal = "s3", lan.BUCKET, signal.SIGKILL
    url = f"http://{address}:{BUCKET_PORT}"

    def take_away(self):
        """Until `start`. A SeaweedFS that was really restarted takes no writes for some time."""
        rules = f"""table ip bucket {{
            chain away {{
                type filter hook input priority 0
                ip daddr {self.address} tcp dport {BUCKET_PORT} reject with tcp reset
            }}
        }}"""
        run_tool("nft", "-f", "-", stdin=rules)

    def start(self):
        run_tool("nft", "add table ip bucket; delete table ip bucket")
        super().start()

    def request(self, method, path, body=b""):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{USER}:{PASSWORD}"]
        headers = ["-Hx-amz-content-sha256: UNSIGNED-PAYLOAD", "-HContent-Type: text/plain"]
        sending = ["--data-binary", "@-"] if body else []
        argv = ["curl", "-sSf", "--noproxy", "*", "-X", method, *signing, *headers, *sending]
        return subprocess.run(
            [*argv, f"{self.url}/{path}"], input=body, capture_output=True, check=True
        ).stdout

    def _answers(self):
        with contextlib.suppress(subprocess.CalledProcessError):
            return self.request("GET", "")


class Bucket:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"{server.url}/{name}"
        server.request("PUT", name)

    def sizes(self):
        """By key."""
        page = ElementTree.fromstring(self.server.request("GET", f"{self.name}?list-type=2"))
        assert page.findtext("{*}IsTruncated") == "false"
        objects = page.findall("{*}Contents")
        return {each.findtext("{*}Key"): int(each.findtext("{*}Size")) for each in objects}

    def get(self, key):
        return self.server.request("GET", f"{self.name}/{key}")

    def put(self, key, content):
        self.server.request("PUT", f"{self.name}/{key}", content)

    def delete(self, key):
        self.server.request("DELETE", f"{self.name}/{key}")
