"""What each rule and policy opens, and what happens when they change."""

import signal

import pytest

from harness import outages, servers
from harness.dialing import Dialed, allowing, echoes, fetch

# Each rule, with the requests that it allows and those that it does not.
FORMS = {
    "api.test": (
        ["http://api.test", "https://api.test/any/path?q", "DELETE https://api.test"],
        ["https://api.test:8443", "http://api.test:8080", "https://a.api.test", "http://xapi.test"],
    ),
    " API.Test.\r\n": (["https://api.test"], ["https://a.api.test"]),
    "api.test:8443": (["https://api.test:8443"], ["https://api.test", "http://api.test:8080"]),
    "api.test:8080": (["http://api.test:8080"], ["http://api.test"]),
    "https://api.test/": (["https://api.test/x"], ["http://api.test", "http://api.test:443"]),
    "http://api.test": (["http://api.test"], ["https://api.test", "https://api.test:80"]),
    "*.api.test": (
        ["https://a.api.test", "http://b.a.api.test"],
        ["https://api.test", "https://xapi.test", "https://a.api.test:8443"],
    ),
    "GET api.test/v1/*": (
        ["https://api.test/v1/", "http://api.test/v1/a/b?c=/../d"],
        [
            "POST https://api.test/v1/a",
            "https://api.test/v1",
            "https://api.test/v2/a?/v1/",
            "https://api.test/V1/a",
            "https://api.test/v1/../admin",
            "https://api.test/v1/%2e%2E/admin",
            "https://api.test/v1/..;/admin",
            "https://api.test/v1/..%2fadmin",
        ],
    ),
    "get, put api.test/repos/*/issues": (
        ["https://api.test/repos/a/issues?page=2", "PUT https://api.test/repos/a/b/issues"],
        ["https://api.test/repos/a/issues/1", "DELETE https://api.test/repos/a/issues"],
    ),
}


def ask(session, request):
    method, _, url = request.rpartition(" ")
    return fetch(session, url, method or "GET")


@pytest.mark.parametrize("rule", FORMS)
def test_a_rule_allows_what_it_names_and_no_more(net, space, rule):
    hosts = ["api.test", "xapi.test", "a.api.test", "b.a.api.test"]
    sites = [net.web(host, plain=[80, 8080], tls=[443, 8443], public=True) for host in hosts]
    session = space.create("--allow", rule)
    allowed, denied = FORMS[rule]
    assert [request for request in denied if not ask(session, request).is_denial] == []
    assert not any(site.requests for site in sites)
    assert [ask(session, request).text for request in allowed] == ["hello"] * len(allowed)


def test_each_request_of_a_connection_is_decided(net, space):
    api = net.web("api.test")
    client = Dialed(space.create("--allow", "GET api.test/open"), "api.test")
    assert client.ask("/open").text == "hello"
    assert client.ask("/shut").is_denial
    assert [request.target for request in api.requests] == ["/open"]


def test_an_address_is_opened_by_itself_and_not_by_its_name(net, space):
    api = net.web("api.test", plain=[8080], tls=[8443])
    by_name = space.create("--allow", "api.test:8080")
    assert fetch(by_name, f"http://{api.address}:8080").is_denial
    session = space.create(*allowing(f"{api.address}:8080", f"{api.address}:8443"))
    assert fetch(session, f"http://{api.address}:8080").text == "hello"
    assert fetch(session, f"https://{api.address}:8443").text == "hello"
    assert fetch(session, "http://api.test:8080").is_denial


def test_the_nodes_loopback_has_a_name(net, space):
    ports = net.web("host.space.internal", plain=[11434, 11435], tls=[], address="127.0.0.1")
    session = space.create(*allowing("host.space.internal:11434", "*.space.internal:11435"))
    assert fetch(session, "http://host.space.internal:11434").text == "hello"
    assert fetch(session, "http://host.space.internal:11435").is_denial
    assert ports.connections == 1
    assert net.resolver.asked == []


def test_tcp_is_opaque_whoever_speaks_first(net, rootfs, space):
    db = net.raw("db.test", plain=[5432, 5433], tls=[])
    session = space.create("--allow", "tcp://db.test:5432")
    client = Dialed(session, "db.test", 5432)
    server = db.accept()
    server.send(b"220 hello\r\n")
    assert client.read_through(b"\n") == b"220 hello\r\n"
    client.send(bytes(range(256)))
    client.finish_sending()
    assert server.read_to_end() == bytes(range(256))
    server.send(b"after the half-close")
    assert client.read(20) == b"after the half-close"
    server.reset()
    assert client.was_reset()
    assert Dialed(session, "db.test", 5433).was_reset()
    assert db.connections == 1


@pytest.mark.parametrize("rule", ["@web", "tcp://site.test:443"])
def test_opaque_tls_has_the_servers_own_certificate(net, space, rule):
    net.web("site.test", public=True)
    session = space.create("--allow", rule)
    client = Dialed(session, "site.test", context=net.authority.client_context())
    assert client.ask().text == "hello"


def test_web_opens_two_ports_and_yields_to_named_rules(net, space):
    site = net.web("site.test", plain=[80, 8080], public=True)
    api = net.web("api.test", public=True)
    session = space.create(*allowing("@web", "GET api.test/open"))
    assert fetch(session, "http://site.test", "POST").text == "hello"
    assert fetch(session, "http://site.test:8080").is_denial
    assert fetch(session, "https://api.test/open").text == "hello"
    assert fetch(session, "https://api.test/shut").is_denial
    assert len(site.requests) == len(api.requests) == 1


BAD_RULES = {
    "": "empty",
    "*": "@web",
    "@all": "@web",
    "a.*.test": "first label",
    "api.test:0": "port",
    "api.test:65536": "port",
    "tcp://db.test": "port",
    "tcp://db.test:1/path": "path",
    "ftp://files.test": "tcp://",
    "FETCH api.test": "method",
    "a.test,b.test": "of its own",
    "api.test/search?q=*": "query",
    "api.test/a/../b": "..",
    "10.1.0.0/16": "network",
    "0x0a.1": "address",
    "localhost:8080": "host.space.internal:8080",
    "bücher.test": "xn--",
}


def test_a_bad_rule_is_refused_with_its_text_and_the_cause(space, session):
    for rule, cause in BAD_RULES.items():
        space("create", *allowing("good.test", rule)).refused(rule.replace("bü", ""), cause)
        session.do("allow", "good.test", rule).refused(cause)
    assert space.session_ids() == {session.id}
    assert "good.test" not in session.do("inspect").text()


def test_a_password_in_a_rule_is_not_repeated(space):
    result = space("create", "--allow", "https://ada:hunter2@api.test")
    result.refused("password")
    assert b"hunter2" not in result.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('allow = ["tcp://db.test"]', "needs a port"),
        ('allow = "db.test"', "list"),
        ('labels = ["team"]', "KEY=VALUE"),
        ('purpose = ["build"]', "purposes"),
    ],
)
def test_a_bad_policy_stops_the_daemon_with_its_line(node, tmp_path, line, cause):
    config = tmp_path / "bad.toml"
    config.write_text(f"[policies.build]\n\n{line}\n")
    result = node.try_another_daemon("--state-dir", tmp_path / "state", "--config", config)
    assert result.status != 0
    for word in ["bad.toml:3", "policies.build", cause]:
        assert word in result.err.decode()


def test_a_policy_is_for_sessions_that_meet_all_its_conditions(net, start_node):
    net.web("api.test")
    conditions = {
        "allow": ["GET api.test"],
        "tenants": ["root"],
        "templates": ["default"],
        "labels": ["team=search"],
        "purposes": ["build", "test"],
    }
    config = {f"policies.ci.{key}": value for key, value in conditions.items()}
    node = start_node({**config, "access.users": ["nobody"]})
    space = node.space
    space("template", "save", "other", space.create().id).text()
    label, purpose = ["--label", "team=search"], ["--purpose", "test"]
    asking = ["create", "--policy", "ci"]
    space(*asking, *label).refused("ci", "purpose")
    space(*asking, *label, "--purpose", "deploy").refused("ci", "purpose")
    space(*asking, "--label", "team=ads", *purpose).refused("ci", "label")
    space(*asking, *label, *purpose, "--template", "other").refused("ci", "template")
    space.as_user(65534)(*asking, *label, *purpose).refused("ci", "tenant")
    space("create", "--policy", "cd").refused("cd")
    space.create().do("allow", "--policy", "ci").refused("ci")

    session = space.create("--policy", "ci", *label, *purpose)
    assert fetch(session, "https://api.test").text == "hello"
    assert fetch(session, "https://api.test", "POST").is_denial
    session.do("revoke", "--policy", "ci").text()
    assert fetch(session, "https://api.test").is_denial
    session.do("allow", "--policy", "ci").text()
    assert fetch(session, "https://api.test").text == "hello"

    node.config.write_text(node.config.read_text().replace('"test"', '"lint"'))
    node.restart(signal.SIGTERM)
    assert fetch(session, "https://api.test").is_denial


def test_a_change_is_for_one_session_and_in_any_spelling(net, space, session):
    net.web("api.test")
    neighbour = space.create()
    session.do("allow", "HTTPS://Api.Test:443/").text()
    assert fetch(session, "https://api.test").text == "hello"
    assert fetch(neighbour, "https://api.test").is_denial
    session.do("revoke", "other.test").refused("other.test")
    session.do("revoke", "https://api.test").text()
    assert fetch(session, "https://api.test").is_denial


@pytest.mark.trust(12)
def test_another_tenant_cannot_change_a_sessions_rules(net, start_node):
    net.web("api.test")
    space = start_node({"access.users": ["nobody", "daemon"]}).space
    session, stranger = space.as_user(65534).create("--allow", "api.test"), space.as_user(1)
    stranger("allow", session.id, "other.test").refused("not found")
    stranger("revoke", session.id, "api.test").refused("not found")
    assert fetch(session, "https://api.test").text == "hello"
    assert fetch(session, "https://other.test").is_denial


def test_revoking_ends_the_connections_that_it_allowed_and_no_others(net, space):
    db = net.raw("db.test", servers.echo, plain=[1, 2], tls=[])
    api = net.raw("api.test")
    rules = ["tcp://db.test:1", "api.test/feed"]
    session = space.create(*allowing(*rules, "tcp://db.test:2", "api.test/other"))
    ended, kept = Dialed(session, "db.test", 1), Dialed(session, "db.test", 2)
    assert echoes(ended)
    assert echoes(kept)
    feeds = {}
    for path in ["/feed", "/other"]:
        client = Dialed(session, "api.test")
        client.send_request(path)
        server = api.accept()
        server.read_head()
        server.send(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab")
        assert (client.read_head().status, client.read(2)) == (200, b"ab")
        feeds[path] = client, server

    session.do("revoke", *rules).text()
    assert not echoes(ended)
    assert [end.read_to_end() for end in feeds["/feed"]] == [b"", b""]
    assert echoes(kept)
    client, server = feeds["/other"]
    server.send(b"cd")
    assert client.read(2) == b"cd"
    assert db.connections == 2


def test_an_idle_connection_does_not_outlive_its_rule(net, space):
    api = net.web("api.test")
    session = space.create("--allow", "api.test")
    client = Dialed(session, "api.test")
    assert client.ask().text == "hello"
    session.do("revoke", "api.test").text()
    assert client.read_to_end() == b""
    assert len(api.requests) == 1


def _suspend(session, snapshot):
    session.do("suspend").text()
    session.do("resume").text()


def _pause(session, snapshot):
    session.do("pause").text()
    session.do("resume").text()


# Each returns the session that goes on, if that is another.
EVENTS = {
    "pause": _pause,
    "suspend": _suspend,
    "rollback": lambda session, snapshot: session.do("rollback", snapshot).text() and None,
    "branch": lambda session, snapshot: session.space.branch(session.id),
    "branch of a snapshot": lambda session, snapshot: session.space.branch(snapshot),
    "restart": lambda session, snapshot: session.space.node.restart(signal.SIGKILL),
    "reboot": lambda session, snapshot: outages.reboot(session.space.node),
}


@pytest.mark.parametrize("event", EVENTS)
def test_the_present_rules_outlast(net, space, event):
    net.web("old.test")
    net.web("new.test")
    space.set_secret("KEY", "a-long-enough-value", "new.test")
    session = space.create("--allow", "old.test")
    assert fetch(session, "https://old.test").text == "hello"
    snapshot = session.snapshot()
    session.do("revoke", "old.test").text()
    session.do("allow", "--secret", "KEY").text()
    session = EVENTS[event](session, snapshot) or session
    if session.state() != "running":
        session.do("resume").text()
    assert fetch(session, "https://new.test").text == "hello"
    assert fetch(session, "https://old.test").is_denial
    assert session.sh('test "$KEY"').status == 0


def test_an_imported_session_has_no_network(net, start_node, tmp_path):
    net.web("api.test")
    space = start_node().space
    session = space.create("--allow", "api.test")
    session.do("export", tmp_path / "file").text()
    for node in [space.node, start_node()]:
        imported = node.space.import_file(tmp_path / "file")
        assert fetch(imported, "https://api.test").is_denial
        imported.do("allow", "api.test").text()
        assert fetch(imported, "https://api.test").text == "hello"


def test_sessions_never_share_a_connection_to_a_server(net, space):
    api = net.web("api.test")
    for _ in range(3):
        client = Dialed(space.create("--allow", "api.test"), "api.test")
        assert client.ask(headers={"Connection": "close"}).text == "hello"
        client.outcome()
    assert api.connections == 3
