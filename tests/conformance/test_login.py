"""`space login`, and the tokens that the node then keeps fresh."""

import contextlib
import json
import os
import re
import signal
import sqlite3
from urllib.parse import parse_qsl, urlencode

import pytest

from harness import oauth, wire
from harness.authority import Authority
from harness.cli import finish
from harness.node import free_port
from harness.oauth import query_of, visit
from harness.waiting import eventually

ALICE = 61001
BRIEF = 0.05
HOSTS = ["http://api.test"]
CALLBACK = "http://127.0.0.1:8085/callback"
CALL = 'wget -qO- --header "Authorization: Bearer $CORP_TOKEN" http://api.test/'

pytestmark = pytest.mark.trust(19)


@pytest.fixture(scope="module")
def running_provider():
    with contextlib.closing(oauth.Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def shared_node(running_node, running_provider, internet):
    def config(name, *client_id, **more):
        return running_provider.config(name, *client_id, hosts=HOSTS, **more)

    settings = {
        "access.users": [ALICE],
        "log.level": "debug",
        **config("corp"),
        **config("post", "client_secret_post"),
        **config("basic", "client_secret_basic"),
        **config("wrong", "client_secret_post", client_secret="not-the-secret"),
        **config("fixed", redirect_uri=f"http://127.0.0.1:{free_port()}/registered"),
        **config("nameless", issuer=""),
        "oauth.google.client_id": "id",
        "oauth.google.client_secret": "google-client-secret",
    }
    with running_node(settings) as node:
        yield node


@pytest.fixture
def provider(running_provider, node):
    running_provider.reset()
    node.secret_owners.add(node.space)
    yield running_provider
    running_provider.may_answer.set()


@pytest.fixture
def api(net, provider):
    """Repeats a token that is valid."""

    def answer(request, peer):
        token = provider.live_token(request["Authorization"].removeprefix("Bearer "))
        peer.reply(*((f"you are {token.access_token};".encode(), 200) if token else (b"", 401)))

    return net.web("api.test", answer)


@pytest.fixture
def call(connect):
    return connect().call


def start_login(space, *args):
    """Returns the client, and the address that it asks the user to open."""
    client = space.start("login", *args, env={"PATH": "/nowhere"}, bufsize=0)
    for line in client.stderr:
        if url := re.search(r"https?://\S+", line.decode()):
            return client, url[0]
    raise AssertionError("no address was shown")


def log_in(space, *args):
    client, url = start_login(space, *args)
    visit(visit(url)[1])
    return finish(client)


def begin(call, provider=b"corp", redirect_uri=CALLBACK, **more):
    reply = call(begin_login={"provider": provider, "redirect_uri": redirect_uri.encode(), **more})
    assert reply.login.id, reply
    return reply.login


def consent(login):
    return query_of(visit(login.url.decode())[1])


def complete(call, login, fields=()):
    return call(finish_login={"login": login.id, "redirect_query": urlencode(fields).encode()})


def stale_session(space, provider, next_lifetime=3600):
    provider.lifetime = BRIEF
    log_in(space, "corp").text()
    session = space.create("--secret", "CORP_TOKEN")
    provider.await_expiry(next_lifetime)
    return session


def problem(space):
    (secret,) = space.json("secret", "ls")
    return secret.get("problem") or ""


def test_a_token_is_injected_and_never_seen(node, space, provider, api):
    shown = log_in(space, "Corp", "--scope", "read", "--scope", "write")
    shown.text()
    (secret,) = space.json("secret", "ls")
    assert (secret["name"], secret["scopes"]) == ("CORP_TOKEN", ["read", "write"])
    session = space.create("--secret", "CORP_TOKEN")
    inside = session.sh(f"env; {CALL}").text()
    (token,) = provider.tokens
    assert api.requests[0]["Authorization"] == f"Bearer {token.access_token}"
    assert f"you are {'*' * len(token.access_token)};" in inside
    assert provider.refreshes() == 0

    files = [node.log, *(path for path in (node.state / "daemon").rglob("*") if path.is_file())]
    texts = [inside, node.metrics_text(), session.do("audit").text(), json.dumps(secret)]
    everything = b"".join([shown.out, shown.err, *map(str.encode, texts)])
    everything += b"".join(path.read_bytes() for path in files)
    for text in (token.access_token, token.refresh_token):
        assert text.encode() not in everything

    space("secret", "rm", "CORP_TOKEN").text()
    eventually(lambda: token.revoked, "the revocation")


@pytest.mark.parametrize("name", ["post", "basic", "fixed"])
def test_each_kind_of_client_logs_in_both_ways(space, provider, name):
    log_in(space, name, "--name", "BY_BROWSER").text()
    client, url = start_login(space, name, "--device", "--host", "other.test")
    eventually(lambda: "device_code" in provider.asked[-1], "a poll")
    provider.decide(url)
    finish(client).text()
    hosts = {secret["name"]: secret["hosts"] for secret in space.json("secret", "ls")}
    assert hosts == {"BY_BROWSER": HOSTS, f"{name.upper()}_TOKEN": ["other.test"]}
    assert provider.asked[0]["redirect_uri"].endswith("/registered") == (name == "fixed")


def test_a_login_that_fails_says_why_and_keeps_nothing(space, provider):
    space("login", "nobody").refused("nobody", "corp")
    space("login", "google").refused("--scope")
    space("login", "corp", "--device", "--scope", "admin").refused("invalid_scope")
    log_in(space, "wrong").refused("invalid_client")
    provider.consents = False
    log_in(space, "corp").refused("access_denied")
    client, url = start_login(space, "corp", "--device")
    provider.decide(url)
    finish(client).refused("access_denied")
    provider.device_lifetime = BRIEF
    space("login", "corp", "--device").refused("expired")
    assert space.json("secret", "ls") == []


def test_a_stray_visit_does_not_end_a_login(space, provider):
    client, url = start_login(space, "corp")
    redirect = visit(url)[1]
    assert visit(redirect.replace("state=", "state=0"))[0] == 404
    assert provider.asked == []
    assert visit(redirect)[0] == 200
    finish(client).text()


def test_state_and_code_work_once_and_only_for_their_own_login(call, pb, provider):
    first, second = begin(call), begin(call)
    assert query_of(first.url.decode())["code_challenge_method"] == "S256"
    answer = consent(first)
    assert b"state" in complete(call, second, answer).error.message
    assert b"twice" in complete(call, first, [*answer.items(), ("code", "x")]).error.message
    assert provider.asked == []

    stolen = {**consent(second), "code": answer["code"]}
    assert b"Code challenge failed" in complete(call, second, stolen).error.message
    assert complete(call, first, answer).login.secret.name == "CORP_TOKEN"
    assert complete(call, first, answer).error.code == pb.Error.NOT_FOUND
    third = begin(call)
    spent = {**consent(third), "code": answer["code"]}
    assert b"invalid_grant" in complete(call, third, spent).error.message
    assert len(provider.tokens) == 1


@pytest.mark.parametrize("iss", [{}, {"iss": "https://other.test"}])
def test_a_code_from_another_issuer_is_not_redeemed(call, provider, iss):
    login = begin(call)
    answer = consent(login)
    del answer["iss"]
    assert b"issuer" in complete(call, login, {**answer, **iss}).error.message
    assert provider.asked == []


def test_a_provider_without_an_issuer_has_a_redirect_of_its_own(space, call, provider):
    client, url = start_login(space, "nameless")
    redirect = visit(url)[1]
    assert visit(redirect.replace("/callback/nameless?", "/callback?"))[0] == 404
    login = begin(call, b"nameless")
    from_another = {**consent(login), "iss": "https://other.test"}
    assert b"issuer" in complete(call, login, from_another).error.message
    assert provider.asked == []
    assert visit(redirect)[0] == 200
    finish(client).text()


def test_providers_that_could_be_mixed_up_are_refused(start_node, provider):
    node = start_node(provider.config("one", issuer="", redirect_uri=CALLBACK))
    node.stop()
    other = provider.config("two", token_url="https://other.test/token")
    both = node.folder / "both.toml"
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in other.items())
    both.write_text(node.config.read_text() + "".join(lines))
    refusal = node.try_another_daemon("--state-dir", node.state, "--config", both)
    assert b"oauth.one: its redirects cannot be told from those of two" in refusal.err
    node.start()


def test_a_redirect_goes_only_to_loopback(call, provider):
    for uri in [b"https://a.test/", b"http://127.0.0.1.a.test/", b"http://127.0.0.1@a.test/"]:
        refusal = call(begin_login={"provider": b"corp", "redirect_uri": uri})
        assert b"loopback" in refusal.error.message


@pytest.mark.trust(12)
def test_a_login_belongs_to_the_tenant_that_began_it(node, call, pb, provider):
    os.seteuid(ALICE)
    try:
        alice = wire.Connection(node.socket, pb, wire.hello())
    finally:
        os.seteuid(0)
    with contextlib.closing(alice):
        login = begin(call)
        answer = consent(login)
        assert complete(alice.call, login, answer).error.code == pb.Error.NOT_FOUND
        for _ in range(20):
            begin(alice.call)
    assert complete(call, login, answer).login.secret.name == "CORP_TOKEN"


def test_the_oldest_of_too_many_logins_gives_way(call, pb, provider):
    oldest, second, *_ = (begin(call) for _ in range(17))
    assert complete(call, oldest, consent(oldest)).error.code == pb.Error.NOT_FOUND
    assert complete(call, second, consent(second)).login.secret.name == "CORP_TOKEN"


def test_polls_keep_the_pace_that_the_provider_sets(call, provider):
    provider.fault = ("", 503)
    login = begin(call, redirect_uri="")
    eventually(lambda: complete(call, login).login.wait_ms > 200, "an outage to slow the polls")
    provider.fault, provider.is_busy = None, True
    eventually(lambda: complete(call, login).login.wait_ms > 5000, "slow_down")
    assert complete(call, login).login.wait_ms > 0
    assert len(provider.asked) == 2


def test_a_devices_page_may_have_a_fragment(call, provider, monkeypatch):
    page = "https://login.test/start/#/device"
    monkeypatch.setattr(oauth.DeviceEndpoint, "get_verification_uri", lambda _: page)
    assert begin(call, redirect_uri="").url.endswith(b"#/device")


def test_a_token_may_come_as_a_form_and_never_expire(space, provider, api):
    provider.answers_with_forms, provider.lifetime = True, None
    client, url = start_login(space, "corp", "--device")
    eventually(lambda: provider.asked, "a pending answer with status 200")
    provider.decide(url)
    finish(client).text()
    assert "you are" in space.sh(CALL, "--secret", "CORP_TOKEN").text()
    assert provider.refreshes() == 0


def test_concurrent_requests_cause_one_refresh(node, space, provider, api):
    sessions = [stale_session(space, provider), space.create("--secret", "CORP_TOKEN")]
    placeholder = sessions[0].sh("echo $CORP_TOKEN").text()
    before = node.metric("space_token_refreshes_total", outcome="refreshed")
    provider.may_answer.clear()
    clients = [each.start(f"for i in $(seq 8); do {CALL} & done; wait") for each in sessions]
    eventually(lambda: node.metric("space_egress_connections") == 16, "all to wait")
    space.set_secret("OTHER", "nothing waits for the provider", "other.test")
    provider.may_answer.set()
    assert [finish(client).text().count("you are *") for client in clients] == [8, 8]
    assert provider.refreshes() == 1
    assert node.metric("space_token_refreshes_total", outcome="refreshed") == before + 1
    assert sessions[0].sh("echo $CORP_TOKEN").text() == placeholder


def test_a_rotated_token_is_stored_before_its_use(node, space, provider, net):
    def crash(request, peer):
        if len(server.requests) == 1:
            node.daemon.kill()
        peer.reply(b"served")

    server = net.web("api.test", crash)
    session = stale_session(space, provider, BRIEF)
    session.background(f"sleep 0.1; {CALL}")
    eventually(lambda: not node.is_running(), "the crash")
    provider.await_expiry()
    node.start()
    assert space.sh(CALL, "--secret", "CORP_TOKEN").text() == "served"
    assert provider.asked[-1]["refresh_token"] == provider.tokens[1].refresh_token
    assert server.requests[-1]["Authorization"] == f"Bearer {provider.tokens[2].access_token}"


def test_a_token_that_cannot_be_stored_waits_unused(start_node, provider, api):
    node = start_node(provider.config("corp", hosts=HOSTS))
    node.stop()
    with contextlib.closing(sqlite3.connect(node.state / "daemon/state.db")) as store:
        store.executescript("""CREATE TRIGGER fault BEFORE INSERT ON records
            WHEN (SELECT count(*) FROM sessions) > 1 BEGIN SELECT RAISE(ABORT, 'broken'); END""")
    node.start()
    session, breaker = stale_session(node.space, provider), node.space.create()
    assert session.sh(CALL).status != 0
    assert "store the new token" in problem(node.space)
    assert api.requests == []
    breaker.remove()
    eventually(lambda: session.sh(CALL).status == 0, "the next attempt")
    assert provider.refreshes() == 1


def test_an_outage_is_waited_out(space, provider, api):
    session = stale_session(space, provider)
    echo = {"error": "server_error", "error_description": provider.tokens[0].refresh_token}
    provider.fault = (echo, 500)
    assert session.sh(f"for i in $(seq 20); do {CALL}; done").err.count(b" 502 ") == 20
    assert provider.refreshes() <= 3
    assert "server_error: ***" in problem(space)
    provider.fault = None
    eventually(lambda: session.sh(CALL).status == 0, "the next attempt")
    assert problem(space) == ""


def test_a_rotated_token_is_kept_from_an_answer_that_is_refused(space, provider, api):
    session = stale_session(space, provider)
    provider.tokens[0].refresh_token = "the-next-one"
    provider.fault = ({"access_token": "", "refresh_token": "the-next-one"}, 200)
    assert session.sh(CALL).status != 0
    provider.fault = None
    eventually(lambda: session.sh(CALL).status == 0, "the next attempt")


def test_a_revoked_login_asks_for_a_new_one(node, space, provider, api):
    session = stale_session(space, provider)
    provider.tokens[0].revoked = True
    request = "GET / HTTP/1.0\r\nHost: api.test\r\nAuthorization: %s\r\n\r\n"
    assert (
        "space login corp" in session.sh(f"printf '{request}' $CORP_TOKEN | nc api.test 80").text()
    )
    node.restart(signal.SIGTERM)
    assert "space login corp" in problem(space)
    assert session.sh(CALL).status != 0
    assert (provider.refreshes(), api.requests) == (1, [])
    log_in(space, "corp").text()
    assert "you are" in session.sh(CALL).text()


@pytest.mark.parametrize("change", ["removal", "replacement"])
def test_a_change_during_a_refresh_wins(space, provider, api, change):
    session = stale_session(space, provider)
    provider.may_answer.clear()
    client = session.start(CALL)
    eventually(provider.refreshes, "the refresh")
    if change == "removal":
        space("secret", "rm", "CORP_TOKEN").text()
    else:
        space.set_secret("CORP_TOKEN", "set-by-hand")
    provider.may_answer.set()
    assert finish(client).status != 0
    if change == "removal":
        eventually(lambda: provider.tokens[1].revoked, "the late token's revocation")
        assert space.json("secret", "ls") == []
    else:
        session.sh(CALL)
        assert api.requests[-1]["Authorization"] == "Bearer set-by-hand"
    assert provider.tokens[1].access_token.encode() not in api.received()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (("", 307, {"Location": "/token"}), b"status 307"),
        (("x" * 300_000, 200), b"over 256 KiB"),
        (('{"a":' * 40_000, 200), b"no usable access_token"),
        (({"access_token": "a\r\nInjected: 1"}, 200), b"control character"),
        (({"error": "\x1b[2J"}, 400), b"\\x1b[2J"),
        (({"access_token": "bound-to-a-key", "token_type": "DPoP"}, 200), b"not Bearer"),
    ],
    ids=["redirect", "large", "deep", "line break", "escape", "type"],
)
def test_a_bad_answer_is_refused(call, provider, fault, words):
    login = begin(call)
    provider.fault = fault
    assert words in complete(call, login, consent(login)).error.message
    assert len(provider.asked) == 1


def test_the_google_preset_speaks_as_google_documents(space, call, provider, net):
    access = "ya29." + "a" * 200
    device = {"device_code": "4/d", "user_code": "GQVQ-JKEC", "expires_in": 1800, "interval": BRIEF}
    script = [
        ({**device, "verification_url": "https://www.google.com/device"}, 200),
        ({"error": "authorization_pending", "error_description": "Precondition Required"}, 428),
        ({"access_token": access, "refresh_token": "1//r", "expires_in": 0.001}, 200),
        ({"access_token": access + "b", "expires_in": 0.001}, 200),
        ({"access_token": access + "c", "expires_in": 3599}, 200),
        ({"access_token": access + "d", "refresh_token": "1//s", "expires_in": 3599}, 200),
        ({}, 200),
    ]

    def answer(request, peer):
        fields, status = script.pop(0)
        peer.reply(json.dumps(fields).encode(), status)

    google, api = net.web("oauth2.googleapis.com", answer, plain=[]), net.web("api.test")
    options = ["--scope", "email", "--host", *HOSTS, "--name", "CORP_TOKEN"]
    shown = space("login", "google", "--device", *options)
    assert b"GQVQ-JKEC" in shown.err
    inside = space.sh(f"{CALL}; {CALL}; echo $CORP_TOKEN", "--secret", "CORP_TOKEN").text()
    assert inside.startswith("hellohelloya29.")
    assert api.requests[-1]["Authorization"] == f"Bearer {access}c"

    login = begin(call, b"google", scopes=[b"email"])
    assert login.url.startswith(b"https://accounts.google.com/o/oauth2/v2/auth?")
    query = query_of(login.url.decode())
    assert (query["access_type"], query["prompt"]) == ("offline", "consent")
    secret = complete(call, login, {"state": query["state"], "code": "4/c"}).login.secret
    assert (secret.name, secret.hosts) == ("GOOGLE_TOKEN", [b"https://*.googleapis.com"])

    # Revoking the first would end the second too.
    for name in ["CORP_TOKEN", "GOOGLE_TOKEN"]:
        space("secret", "rm", name).text()
    eventually(lambda: not script, "the revocation")
    assert [each.target for each in google.requests] == ["/device/code", *["/token"] * 5, "/revoke"]
    forms = [dict(parse_qsl(each.text)) for each in google.requests]
    assert forms[0] == {"client_id": "id", "scope": "email"}
    assert {form["client_secret"] for form in forms[1:6]} == {"google-client-secret"}
    assert forms[3]["refresh_token"] == forms[4]["refresh_token"] == "1//r"
    assert forms[6]["token"] == "1//s"


def test_providers_are_reached_by_the_nodes_own_proxy_and_trust_store(start_node, net):
    def refuse(request, peer):
        peer.reply(b'{"error": "reached"}', 403)

    proxy = net.web("proxy.test", refuse, plain=[3128], tls=[])
    bystander = net.web("environment.test")
    net.web("near.direct.test", refuse)
    forged = net.web(
        "forged.direct.test", context=Authority(net.folder).server_context("forged.direct.test")
    )
    config = {"egress.proxy": "http://me:pass@proxy.test:3128", "egress.no_proxy": ["direct.test"]}
    for host in ["far.test", "near.direct.test", "forged.direct.test"]:
        settings = {
            "client_id": "id",
            "token_url": f"https://{host}/",
            "device_url": f"https://{host}/",
        }
        config |= {f"oauth.{host.split('.')[0]}.{key}": value for key, value in settings.items()}
    node = start_node(config)
    node.environment |= {"https_proxy": "http://environment.test:80", "no_proxy": "far.test"}
    node.restart(signal.SIGTERM)

    node.space("login", "far", "--host", "api.test").refused("far.test", "403")
    node.space("login", "near", "--host", "api.test").refused("reached")
    node.space("login", "forged", "--host", "api.test").refused("certificate")
    (tunnel,) = proxy.requests
    assert (tunnel.target, tunnel["Proxy-Authorization"]) == ("far.test:443", "Basic bWU6cGFzcw==")
    assert (bystander.connections, forged.requests) == (0, [])
