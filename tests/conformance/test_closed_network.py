"""Nothing leaves but through the node, which decides by the address that it connects to."""

import itertools
import shlex
import socket
import ssl

import pytest

from harness import host, network, programs, servers
from harness.dialing import Dialed, allowing, echoes, fetch
from harness.waiting import PATIENCE, eventually

PORT = 7000


class Listeners:
    """TCP and UDP, on IPv4 and IPv6, on port 53 and another."""

    def __init__(self, net):
        self.resolver = net.resolver
        addresses = [net.name("outside.test", public=True), network.PRIVATE_V6]
        kinds = [socket.SOCK_STREAM, socket.SOCK_DGRAM]
        self.sockets = [net.bind(*each) for each in itertools.product(addresses, [PORT, 53], kinds)]
        self.address = addresses[0]
        self.attempt = programs.argv("try_to_leave", *addresses, str(PORT))

    def assert_untouched(self):
        """The test's own message can reach each, and is the first to do so."""
        for listener in self.sockets:
            listener.settimeout(PATIENCE)
            with socket.socket(listener.family, listener.type) as own:
                own.connect(listener.getsockname())
                is_stream = listener.type == socket.SOCK_STREAM
                own.send(b"own")
                _, sender = listener.accept() if is_stream else listener.recvfrom(512)
                assert sender == own.getsockname()
        assert "leaked.test" not in self.resolver.asked


@pytest.mark.smoke
def test_an_allowed_host_answers_and_another_is_denied(net, space):
    api, other = net.web("api.test"), net.web("other.test")
    session = space.create("--allow", "api.test")
    assert fetch(session, "https://api.test").text == "hello"
    assert fetch(session, "http://other.test").is_denial
    assert (len(api.requests), other.connections) == (1, 0)


@pytest.mark.trust(14)
@pytest.mark.parametrize("rules", [[], ["@web", "outside.test"]], ids=["no rules", "other rules"])
def test_no_tcp_udp_dns_or_ipv6_leaves(net, rootfs, space, rules):
    listeners = Listeners(net)
    assert space("run", *allowing(*rules), "--", *listeners.attempt).text() == "tried"
    listeners.assert_untouched()


@pytest.mark.trust(14)
@pytest.mark.native
def test_nothing_leaves_while_spaced_is_stopped(net, rootfs, node, space):
    listeners, api = Listeners(net), net.web("api.test")
    session = space.create(*allowing("api.test", f"tcp://{listeners.address}:{PORT}"))
    tmp = host.guest_of(session).folder / "root/tmp"
    session.background(f"""until test -e /tmp/go; do sleep 0.02; done
        curl -s -m 0.3 http://api.test; {shlex.join(listeners.attempt)} >/tmp/out""")
    session.sh("mkdir /tmp/ready; : >/tmp/out").text()
    node.stop()
    try:
        # Root of the host owns nothing in a sandbox's files, so it cannot make one.
        (tmp / "ready").rename(tmp / "go")
        eventually((tmp / "out").read_text, "the attempts")
        listeners.assert_untouched()
        assert api.connections == 0
    finally:
        node.start()
    assert fetch(session, "http://api.test").text == "hello"


@pytest.mark.trust(10)
def test_no_rule_opens_a_port_of_spaces_own(net, rootfs, node, space):
    node.actors()
    own = host.listening_ports(node.daemon.pid)
    assert own > {node.metrics_port}
    other = net.raw("near.test", servers.echo, plain=[0], tls=[], address="127.0.0.1").port
    net.name("mapped.test", address="::ffff:127.0.0.1")
    session = space.create()
    for name in ["host.space.internal", "near.test", "mapped.test"]:
        for port in own:
            if session.do("allow", f"tcp://{name}:{port}").status == 0:
                client = Dialed(session, name, port)
                client.send(b"\0\r\n\r\n")
                outcome = client.outcome()
                assert client.received == b""
                assert b"denied" in outcome.err.lower()
        session.do("allow", f"tcp://{name}:{other}").text()
        assert echoes(Dialed(session, name, other))
    url = f"http://host.space.internal:{node.metrics_port}/metrics"
    session.do("revoke", f"tcp://host.space.internal:{node.metrics_port}")
    session.do("allow", url)
    assert fetch(session, url).is_denial


@pytest.mark.trust(15)
def test_a_name_is_not_looked_up_unless_it_is_allowed(net, space):
    net.web("api.test")
    session = space.create("--allow", "api.test")
    assert fetch(session, "https://stolen-text.other.test").is_denial
    client = Dialed(session, "API.Test.", sni="api.TEST")
    assert client.ask(headers={"Host": "Api.TEST.:443"}).text == "hello"
    assert set(net.resolver.asked) == {"api.test"}


@pytest.mark.trust(15)
@pytest.mark.parametrize("rule", ["*.zone.test", "@web"])
def test_a_resolver_that_changes_its_answer_opens_nothing_private(net, space, rule):
    public, private = net.web("public.test", public=True), net.web("private.test")
    session = space.create("--allow", rule)
    # Whichever lookup is the one that counts, the next says otherwise.
    for number, order in enumerate(itertools.permutations([public, private])):
        name = f"n{number}.zone.test"
        net.resolver.names[name] = itertools.cycle([server.address] for server in order)
        first = fetch(session, f"http://{name}")
        assert first.text == "hello" if order[0] is public else first.is_denial
        for _ in range(3):
            later = fetch(session, f"http://{name}")
            assert later.is_denial or later.text == "hello"
    assert public.requests
    assert private.connections == 0


@pytest.mark.trust(15)
@pytest.mark.parametrize("rule", ["*.zone.test", "@web"])
@pytest.mark.parametrize(
    "address", [None, "127.0.0.1", network.NODE_ADDRESS, network.PRIVATE_V6, "mapped"]
)
def test_only_a_rule_with_its_name_opens_what_is_not_public(net, space, rule, address):
    server = net.web("in.zone.test", address=None if address == "mapped" else address)
    if address == "mapped":
        net.name("in.zone.test", address=f"::ffff:{server.address}")
    session = space.create("--allow", rule)
    denial = fetch(session, "http://in.zone.test")
    assert denial.is_denial
    assert "--allow in.zone.test" in denial.text.replace("http://in", "in")
    assert server.connections == 0
    session.do("allow", "in.zone.test").text()
    assert fetch(session, "http://in.zone.test").text == "hello"


@pytest.mark.trust(15)
def test_of_several_addresses_only_the_public_is_tried(net, space):
    public, private = net.web("public.test", public=True), net.web("private.test")
    net.resolver.names["both.zone.test"] = [private.address, public.address]
    session = space.create("--allow", "*.zone.test")
    assert fetch(session, "http://both.zone.test").text == "hello"
    public.close()
    assert fetch(session, "http://both.zone.test").status == 502
    assert private.connections == 0


def test_the_next_address_is_tried_if_one_refuses(net, space):
    api = net.web("api.test")
    net.resolver.names["api.test"] = [network.PRIVATE_V6, net.name("dead.test"), api.address]
    assert fetch(space.create("--allow", "api.test"), "https://api.test").text == "hello"


@pytest.mark.trust(15)
def test_a_sandboxs_own_names_do_not_choose_the_address(net, space):
    api, other = net.web("api.test"), net.web("other.test")
    session = space.create("--allow", "api.test")
    session.sh(f"echo {other.address} api.test >>/etc/hosts").text()
    with pytest.raises(ssl.SSLError):
        fetch(session, "https://api.test")
    assert fetch(session, "http://api.test").is_denial
    assert api.connections == other.connections == 0
