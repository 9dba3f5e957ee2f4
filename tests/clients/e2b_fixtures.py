"""A node that serves E2B's API, and a tenant of it for each test."""

import contextlib
import http.client
import itertools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.remote import logged
from harness.waiting import PATIENCE

LISTEN = {"e2b.listen": "127.0.0.1:0"}
PAGE = Path(__file__).parents[2] / "docs/e2b.md"
tenants = (f"tenant{number}" for number in itertools.count())


def pytest_addoption(parser):
    parser.addoption("--npm", type=Path, help="a folder with the node_modules of package.json")
    parser.addoption("--e2b-rootfs", type=Path, help="a tarball from `make-template e2b`")


def blocks_of_page(kind):
    return re.findall(rf"^```{kind}\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Tenant:
    def __init__(self, node, *options, tls=None):
        self.node = node
        self.name = next(tenants)
        self.tls = tls
        self.key = self.new_key(self.name, *options)

    @property
    def port(self):
        return int(logged(self.node, "url").rpartition(":")[2])

    @property
    def environment(self):
        url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": self.key}

    @property
    def options(self):
        """For the SDK's calls."""
        return {name[4:].lower(): value for name, value in self.environment.items()}

    def new_key(self, name, *options):
        create = ["key", "create", name, "--tenant", self.name, "--share-kernel"]
        return self.node.space(*create, *options).text()

    def connection(self):
        if self.tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=PATIENCE, context=self.tls
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.connection()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def api(self, method, path, body=None):
        text = None if body is None else json.dumps(body)
        return self.request(method, path, text, {"X-API-Key": self.key})

    def close(self):
        self.key = self.new_key(f"{self.name}-sweeper")
        for sandbox in self.api("GET", "/v2/sandboxes").json():
            self.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
        for snapshot in self.api("GET", "/snapshots").json():
            assert self.api("DELETE", f"/templates/{snapshot['snapshotID']}").status == 204


@pytest.fixture(scope="session")
def e2b_node(running_node, rootfs):
    with running_node(LISTEN, rootfs) as node:
        yield node


@pytest.fixture
def new_tenant(request, monkeypatch):
    """The SDKs act for the one that was made last. Ask for `start_node` before this."""
    for name in [name for name in os.environ if re.search("^E2B_|_proxy$", name, re.IGNORECASE)]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:

        def made(*options, node=None, tls=None):
            tenant = Tenant(node or request.getfixturevalue("e2b_node"), *options, tls=tls)
            for name, value in tenant.environment.items():
                monkeypatch.setenv(name, value)
            return stack.enter_context(contextlib.closing(tenant))

        yield made


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()
