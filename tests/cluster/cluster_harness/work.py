"""What the tests do in sessions."""

from harness import host
from harness.cli import Session
from harness.waiting import eventually

AWAIT_GO = "until test -e /tmp/go; do sleep 0.02; done"


def on(node, *options, through=None):
    """A new session on that node, which is reached through another or through itself."""
    return (through or node).space.create("--node", node.name, *options)


def named(node, session_id):
    return Session(node.space, session_id)


def start_waiting(session):
    """A foreground command that has begun, and ends after `release`."""
    return session.start_ready(f"echo ready; {AWAIT_GO}; echo done; exit 7")


def release(session, command):
    """Asserts that it ends as if nothing had happened."""
    session.exec("touch", "/tmp/go").text()
    assert (command.stdout.readall(), command.wait()) == (b"done\n", 7), command.stderr.read()


class Sandbox:
    """A native sandbox as its host sees it, whatever its spaced does."""

    def __init__(self, session):
        self.guest = host.guest_of(session)

    def is_gone(self):
        return not self.guest.folder.exists()


class Ticker:
    """A session's background process that keeps making requests, and one long connection."""

    def __init__(self, net, session, name):
        self.web = net.web(f"{name}-web.test")
        self.raw = net.raw(f"{name}-raw.test", lambda peer: peer.read_to_end(), tls=[])
        session.do("allow", self.web.host, f"tcp://{self.raw.host}:80").text()
        session.background(f"while sleep 0.05; do wget -qO- http://{self.web.host}; done")
        session.background(f"while sleep 0.05; do echo; done | nc {self.raw.host} 80")
        self.await_ticks(1)

    def seen(self):
        return len(self.web.requests), len(self.raw.received())

    def await_ticks(self, count):
        before = self.seen()
        eventually(
            lambda: all(now >= then + count for now, then in zip(self.seen(), before, strict=True)),
            "the ticker to go on",
        )
