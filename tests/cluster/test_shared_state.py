"""Secrets, keys, logins, the audit and events belong to the cluster."""

import contextlib
import json
import re
import socket
import ssl
import threading

import pytest
from werkzeug.serving import make_server

from cluster_harness import lan, servers, work
from cluster_harness.nodes import CAF_PORT, METRICS_PORT, TLS_PORT
from harness import leaks, oauth
from harness import servers as fixtures
from harness.cli import finish
from harness.dialing import Dialed, echoes, fetch
from harness.waiting import PATIENCE, eventually

VALUE = "sk_7Gd2Lq9Xw4Rt8Zp1Vn6M"


def test_a_secret_is_set_replaced_and_removed_everywhere_at_once(cluster, net):
    a, b, c = cluster
    api = net.web("api.test")
    a.space.set_secret("KEY", VALUE, "api.test")
    session = work.on(b, "--secret", "KEY")
    headers = {"X-Key": session.sh("echo $KEY").text()}
    assert fetch(session, "https://api.test", headers=headers).text == "hello"
    c.space.set_secret("KEY", VALUE + "2")
    fetch(session, "https://api.test", headers=headers)
    # The branch has the certificates that its template got on another node.
    fetch(c.space.branch(session.id, "--node", "c"), "https://api.test", headers=headers)
    assert [request["X-Key"] for request in api.requests] == [VALUE, VALUE + "2", VALUE + "2"]
    for (record,) in cluster.query("SELECT record FROM records"):
        assert not leaks.leaks_in(record, VALUE)
    c.space("secret", "rm", "KEY").text()
    assert b.space.json("secret", "ls") == []
    assert b"denied" in session.sh("wget -qO- http://api.test").err
    assert len(api.requests) == 3


def test_a_key_works_and_is_revoked_everywhere_at_once(cluster):
    a, b, c = cluster
    key = a.space("key", "create", "roaming", "--share-kernel").text()
    b.space("key", "create", "roaming").refused("exists")
    assert len({(node.state / "remote-ca.pem").read_text() for node in cluster}) == 1
    remote = cluster.remote(key, [b])
    run = remote.start("run", "--node", "c", "--", "sh", "-c", "echo ready; sleep 601")
    assert run.stdout.readline() == b"ready\n"
    c.space("key", "rm", "roaming").text()
    for node in cluster:
        cluster.remote(key, [node])("ls").refused("key")
    finish(run).refused("key")
    eventually(lambda: not cluster.query("SELECT id FROM sessions"), "its run to go")


def test_one_audit_log_is_read_and_verified_through_any_node(cluster):
    a, b, c = cluster
    session = work.on(b, "--name", "audited", through=a)
    follower = c.space.start("audit", "-f", "--json", session.id)
    first = json.loads(follower.stdout.readline())
    session.exec("echo", "one").text()
    assert ["echo", "one"] in [record.get("argv") for record in a.space.json("audit", "audited")]
    session.remove()
    followed = [first, *map(json.loads, follower.stdout)]
    assert (followed[0]["event"], followed[-1]["event"]) == ("created", "removed")
    for node in cluster:
        assert node.space.json("audit", "audited") == followed
        assert node.space.json("audit", "verify")[0]["intact"]


def test_a_subscriber_hears_of_every_node(cluster):
    a, b, c = cluster
    feed = a.space.start("events", "--json")
    assert b"listening" in feed.stderr.readline()
    for node in [b, c, a]:
        session = work.on(node)
        session.do("pause").text()
        session.remove()
        heard = [json.loads(feed.stdout.readline()) for _ in range(3)]
        assert [(event["event"], event["session"]) for event in heard] == [
            (kind, session.id) for kind in ["created", "paused", "removed"]
        ]


@pytest.mark.trust(19)
@pytest.mark.slow
def test_requests_on_three_nodes_cause_one_refresh(start_cluster, net):
    with contextlib.closing(oauth.Provider()) as provider, contextlib.ExitStack() as stack:
        cluster = start_cluster(provider.config("corp", hosts=["http://api.test"]))
        for node in cluster:
            place = ("127.0.0.1", provider.http.server_port, provider.http.app)
            local = node.host.call(make_server, *place, threaded=True)
            threading.Thread(target=local.serve_forever, daemon=True).start()
            stack.callback(local.server_close)
            stack.callback(local.shutdown)
        api = net.web("api.test")
        provider.lifetime = 0.05
        login = cluster.space.start("login", "corp", env={"PATH": "/nowhere"}, bufsize=0)
        url = next(u for line in login.stderr if (u := re.search(r"http://\S+", line.decode())))
        oauth.visit(oauth.visit(url[0])[1])
        finish(login).text()
        sessions = [work.on(node, "--secret", "CORP_TOKEN") for node in cluster]
        provider.await_expiry()
        provider.may_answer.clear()
        call = 'wget -qO- --header "Authorization: Bearer $CORP_TOKEN" http://api.test/'
        clients = [session.start(call) for session in sessions]
        eventually(
            lambda: all(n.metric("space_egress_connections") for n in cluster), "all to wait"
        )
        provider.may_answer.set()
        assert [finish(client).text() for client in clients] == ["hello"] * 3
        assert provider.refreshes() == 1
        sent = {request["Authorization"] for request in api.requests}
        assert sent == {f"Bearer {provider.tokens[1].access_token}"}


@pytest.mark.trust(10)
def test_no_rule_opens_the_clusters_own_ports(cluster, net):
    a, b, _ = cluster
    session = work.on(a)
    own = [(node.host.address, p) for node in [a, b] for p in [CAF_PORT, TLS_PORT, METRICS_PORT]]
    own += [(lan.DATABASE, servers.DATABASE_PORT), (lan.BUCKET, servers.BUCKET_PORT)]
    for number, (address, port) in enumerate(own):
        socket.create_connection((address, port), PATIENCE).close()
        net.name(f"n{number}.test", address=address)
        for target in [address, f"n{number}.test"]:
            if session.do("allow", f"tcp://{target}:{port}").status == 0:
                client = Dialed(session, target, port)
                client.send(b"\0\r\n\r\n")
                assert b"denied" in client.outcome().err
                assert client.received == b""
    neighbour = net.keep(fixtures.Server("neighbour", b.host.address, fixtures.echo))
    neighbour.listen(b.host.call(socket.create_server, (b.host.address, 0)))
    session.do("allow", f"tcp://{b.host.address}:{neighbour.port}").text()
    assert echoes(Dialed(session, b.host.address, neighbour.port))


def is_admitted(node, *identity):
    """A node greets a peer that it has admitted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        context.load_cert_chain(*identity)
    with (
        socket.create_connection((node.host.address, CAF_PORT), PATIENCE) as plain,
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) as peer,
    ):
        return bool(peer.recv(1))
    return False


@pytest.mark.trust(10)
def test_only_the_clusters_certificates_reach_its_actors(cluster, authority):
    a, _, _ = cluster
    operator = cluster.issue("operator", "ada")
    logged = a.log.stat().st_size
    assert is_admitted(a, operator / "certificate.pem", operator / "key.pem")
    assert not is_admitted(a)
    assert not is_admitted(a, authority.issue("b"))
    assert a.space.create("--node", "b").answers()
    assert b"cannot reach" not in a.log.read_bytes()[logged:], "a stranger has cost it its peers"


def test_the_doctor_checks_the_cluster_and_the_bucket(cluster):
    shown = cluster.space("doctor", "--json").out.splitlines()
    outcomes = {check["name"]: check["outcome"] for check in map(json.loads, shown)}
    assert (outcomes["cluster"], outcomes["bucket"]) == ("passed", "passed")


@pytest.mark.slow
def test_allowed_requests_push_no_command_out_of_a_shared_log(start_cluster, net):
    space = start_cluster({"audit.session_size": "64K"}, names="a").space
    net.web("api.test")
    session = space.create("--allow", "api.test")
    flood = "for n in $(seq 25); do wget -qO- http://api.test/$(printf %03000d 0); done; true"
    for number in range(3):
        session.sh(f"{flood} {number}").text()
    records = space.json("audit", session.id)
    assert "".join(each["argv"][-1][-1] for each in records if each.get("argv")) == "001122"
    assert sum(each["kind"] == "gap" for each in records) > 1
    assert space.json("audit", "verify")[0]["intact"]
