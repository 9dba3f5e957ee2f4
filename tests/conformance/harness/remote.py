"""A client on another host."""

import itertools
import json

from . import machines
from .cli import Cli

numbers = itertools.count()


def logged(node, field):
    lines = (json.loads(line) for line in node.log.read_text().splitlines())
    return [line[field] for line in lines if field in line][-1]


def port_of(node):
    return int(logged(node, "address").rpartition(":")[2])


class Remote(Cli):
    """The `space` command, over TLS with a new key."""

    def __init__(self, node, tenant=None, *options, shares_kernel=None):
        super().__init__(node)
        if shares_kernel or (shares_kernel is None and node.backend not in machines.NAMES):
            options += ("--share-kernel",)
        self.name = f"key{next(numbers)}"
        self.tenant = tenant or self.name
        self.key = node.space("key", "create", self.name, "--tenant", self.tenant, *options).text()
        self.env = {
            "SPACE_ADDR": f"tls://127.0.0.1:{port_of(node)}",
            "SPACE_API_KEY": self.key,
            "SPACE_CA_FILE": str(node.state / "remote-ca.pem"),
        }

    def start(self, *args, env=None, **popen):
        return super().start(*args, env={**self.env, **(env or {})}, **popen)
