"""What an operator sees of egress, and a node that must itself use a proxy."""

import signal

import pytest

from harness import servers
from harness.dialing import Dialed, allowing, echoes, fetch
from harness.waiting import eventually

PROXY = """Listen {address}
Port 3128
BasicAuth ada s3cret
LogFile "{log}"
LogLevel Connect
"""


@pytest.fixture
def db(net):
    return net.raw("db.test", servers.echo, plain=[1], tls=[])


def test_each_connection_is_an_actor_that_can_be_killed_alone(db, node, space):
    session = space.create("--allow", "tcp://db.test:1")
    first = Dialed(session, "db.test", 1)
    assert echoes(first)
    (actor,) = node.actors("egress")
    assert actor["parent"] in [sandbox["id"] for sandbox in node.actors("sandbox")]
    assert "db.test:1" in space.admin("tree").text()
    second = Dialed(session, "db.test", 1)
    assert echoes(second)
    space.admin("stop", str(actor["id"])).text()
    assert first.read_to_end() == b""
    eventually(lambda: db.peers[0].is_closed, "the server's end to close")
    assert echoes(second)
    second.close()
    eventually(lambda: not node.actors("egress"), "the actors to end")


@pytest.mark.parametrize("kind", ["sandbox", "session", "node", "daemon"])
def test_the_network_returns_after_a_crash_of(db, start_node, kind):
    node = start_node({"warm_pool.max": 0})
    session = node.space.create("--allow", "tcp://db.test:1")
    client = Dialed(session, "db.test", 1)
    assert echoes(client)
    if kind == "daemon":
        node.restart(signal.SIGKILL)
    else:
        node.space.admin("stop", str(node.actors(kind)[0]["id"])).text()
    assert client.read_to_end() == b""
    assert echoes(Dialed(session, "db.test", 1))
    assert not echoes(Dialed(session, "db.test", 2))


def test_a_connection_outlasts_a_pause_but_not_its_session(db, space):
    session = space.create("--allow", "tcp://db.test:1")
    client = Dialed(session, "db.test", 1)
    assert echoes(client)
    session.do("pause").text()
    session.do("resume").text()
    assert echoes(client)
    session.remove()
    eventually(lambda: db.peers[0].is_closed, "the server's end to close")


def test_metrics_count_connections_verdicts_bytes_and_secrets(net, node, space):
    net.web("api.test", lambda request, peer: peer.reply(bytes(50_000)))
    space.set_secret("KEY", "a-long-enough-value", "api.test")
    session = space.create("--secret", "KEY", "--allow", "unknown.test")
    headers = {"X-Key": session.sh('echo "$KEY"').text()}

    def read():
        verdicts = ["allowed", "denied", "failed"]
        return [
            *(node.metric("space_egress_total", verdict=verdict) for verdict in verdicts),
            node.metric("space_secret_uses_total"),
            node.metric("space_egress_bytes_total", direction="sent") / 10_000,
            node.metric("space_egress_bytes_total", direction="received") / 10_000,
        ]

    eventually(lambda: node.metric("space_egress_connections") == 0, "earlier tests' to close")
    before = read()
    client = Dialed(session, "api.test")
    client.ask(headers=headers)
    client.ask("/", "PUT", body=bytes(30_000))
    assert node.metric("space_egress_connections") == 1
    client.close()
    assert fetch(session, "https://other.test").is_denial
    assert fetch(session, "https://unknown.test").status == 502
    eventually(lambda: node.metric("space_egress_connections") == 0, "the connections to close")
    assert [round(now - then) for now, then in zip(read(), before, strict=True)] == [
        2,
        1,
        1,
        1,
        3,
        10,
    ]
    assert ".test" not in node.metrics_text()


class Proxy:
    """Tinyproxy, with a password."""

    def __init__(self, net):
        self.log = net.folder / "tinyproxy.log"
        address, config = net.name("proxy.test"), net.folder / "tinyproxy.conf"
        config.write_text(PROXY.format(address=address, log=self.log))
        net.daemon(["tinyproxy", "-d", "-c", config], address, 3128)

    def was_asked_for(self, text):
        return any(text in line for line in self.log.read_text().splitlines() if "Request" in line)


def test_a_node_goes_through_its_own_proxy(net, start_node):
    proxy = Proxy(net)
    api = net.web("api.test", public=True)
    net.web("site.test", public=True)
    net.web("wiki.corp.test")
    inside = net.web("in.zone.test")
    net.raw("db.test", lambda peer: peer.send(b"first"), plain=[1], tls=[])
    node = start_node(
        {"egress.proxy": "http://ada:s3cret@proxy.test:3128", "egress.no_proxy": ["corp.test"]}
    )
    node.space.set_secret("KEY", "a-long-enough-value", "api.test")
    rules = allowing("@web", "tcp://db.test:1", "wiki.corp.test", "*.zone.test")
    session = node.space.create("--secret", "KEY", *rules)
    headers = {"X-Key": session.sh('echo "$KEY"').text()}

    assert fetch(session, "https://api.test", headers=headers).text == "hello"
    assert api.requests[0].headers == [("Host", "api.test"), ("X-Key", "a-long-enough-value")]
    assert fetch(session, "http://api.test/plain").text == "hello"
    assert api.requests[1]["Proxy-Authorization"] is None
    assert Dialed(session, "site.test", context=net.authority.client_context()).ask().body
    assert Dialed(session, "db.test", 1).read_to_end() == b"first"
    assert fetch(session, "https://wiki.corp.test").text == "hello"
    assert fetch(session, "http://in.zone.test").is_denial
    assert inside.connections == 0
    for text in ["api.test:443", "site.test:443", "db.test:1"]:
        assert proxy.was_asked_for(text)
    assert not proxy.was_asked_for("corp.test")


def test_a_proxy_that_refuses_is_named_without_its_password(net, start_node):
    Proxy(net)
    api = net.web("api.test")
    node = start_node({"egress.proxy": "http://ada:mistaken@proxy.test:3128", "log.level": "debug"})
    session = node.space.create("--allow", "api.test")
    response = fetch(session, "https://api.test")
    assert (response.status, api.connections) == (502, 0)
    assert "proxy" in response.text
    assert "mistaken" not in response.text + node.log.read_text() + session.do("audit").text()


@pytest.fixture
def echoing_proxy(net):
    """Answers every request itself, with the credentials that came with it."""

    def answer(request, peer):
        peer.reply(request["Proxy-Authorization"].encode())

    return net.web("proxy.test", answer, plain=[3128], tls=[])


@pytest.mark.trust(18)
def test_the_proxys_password_does_not_come_back(echoing_proxy, start_node):
    space = start_node({"egress.proxy": "http://ada:s3cret-word@proxy.test:3128"}).space
    response = fetch(space.create("--allow", "api.test"), "http://api.test")
    assert echoing_proxy.requests[0]["Proxy-Authorization"] == "Basic YWRhOnMzY3JldC13b3Jk"
    assert response.text == "Basic " + "*" * 20


@pytest.mark.trust(15)
def test_slow_names_do_not_get_an_address_to_the_proxy_unchecked(net, echoing_proxy, start_node):
    private, public = net.name("private.test"), net.name("public.test", public=True)
    net.resolver.ignored = ".slow.test"
    space = start_node({"egress.proxy": "http://ada:s3cret-word@proxy.test:3128"}).space
    session = space.create(*allowing("@web", "*.slow.test"))
    session.background("for n in $(seq 12); do wget -q http://n$n.slow.test & done; wait")
    eventually(lambda: len(set(net.resolver.asked)) >= 4, "the lookups")
    assert fetch(session, f"http://{private}").is_denial
    Dialed(session, public, 80)
    eventually(lambda: public.encode() in echoing_proxy.received(), "the public address")
    assert private.encode() not in echoing_proxy.received()
