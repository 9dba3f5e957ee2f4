"""A secret goes to its own hosts and nowhere else, and the sandbox only has a placeholder."""

import base64
import ssl

import pytest

from harness.authority import Authority
from harness.dialing import Dialed, fetch, sandbox_context
from harness.peer import head

VALUE = "sk-live-Kq93hZt7Wm2Xc8Vb4Np6"


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


class Holder:
    """A session with the secret KEY."""

    def __init__(self, space, *hosts, options=()):
        space.set_secret("KEY", VALUE, *hosts)
        self.session = space.create("--secret", "KEY", *options)
        self.placeholder = self.session.sh('echo "$KEY"').text()
        self.headers = {"Authorization": f"Bearer {self.placeholder}"}

    def fetch(self, url, method="GET"):
        return fetch(self.session, url, method, self.headers)


def has_secret(server):
    return VALUE.encode() in server.received()


def test_the_placeholder_passes_for_a_key_but_tells_nothing(space):
    placeholder = Holder(space, "api.test").placeholder
    assert placeholder.startswith("sk-")
    assert not any(VALUE[at : at + 5] in placeholder for at in range(8, len(VALUE) - 4))


def test_it_is_swapped_in_however_the_header_is_written(net, space):
    api, holder = net.web("api.test"), Holder(space, "api.test")
    client = Dialed(holder.session, "api.test")
    for name, form in [
        ("Authorization", "Bearer {}".format),
        ("authorization", "token\t{}".format),
        ("X-Api-Key", "{}".format),
        ("Cookie", "a=1; key={0}; again={0}".format),
        ("Authorization", 'Digest realm="r", key="{}"'.format),
        ("Authorization", lambda key: basic(f"user:{key}")),
        ("Authorization", lambda key: basic(f"{key}:")),
        ("Authorization", lambda key: basic(f"someone else:v1.{key}")),
        ("Authorization", lambda key: basic("user:no secret")),
    ]:
        assert client.ask(headers={name: form(holder.placeholder)}).text == "hello"
        assert api.requests[-1].headers == [("Host", "api.test"), (name, form(VALUE))]
    sloppy = basic(f"user:{holder.placeholder}").replace("Basic ", "bASIC   ").rstrip("=")
    client.ask(headers={"Authorization": sloppy})
    assert api.requests[-1]["Authorization"].split()[1] == basic(f"user:{VALUE}").split()[1]


def test_it_is_not_put_where_a_server_would_keep_it(net, space):
    api, holder = net.web("api.test"), Holder(space, "api.test")
    key = holder.placeholder
    assert fetch(holder.session, f"https://api.test/{key}?k={key}", "PUT", body=key.encode()).body
    assert api.received().count(key.encode()) == 3
    kept = ["User-Agent", "referer", "X-Amz-Meta-Key", "X_Request_Id", "Content-Disposition"]
    assert fetch(holder.session, "https://api.test", headers=dict.fromkeys(kept, key)).body
    assert [api.requests[-1][name] for name in kept] == [key] * len(kept)
    assert not has_secret(api)


@pytest.mark.trust(17)
def test_it_goes_only_where_it_is_bound(net, space):
    api, other = net.web("api.test", tls=[443, 8443]), net.web("other.test")
    wider = ["--allow", "api.test", "--allow", "api.test:8443", "--allow", "other.test"]
    holder = Holder(space, "POST api.test/v1/*", options=wider)
    for method, url in [
        ("POST", "https://other.test/v1/a"),
        ("POST", "https://api.test:8443/v1/a"),
        ("POST", "http://api.test/v1/a"),
        ("GET", "https://api.test/v1/a"),
        ("POST", "https://api.test/v2/a"),
        ("POST", "https://api.test/v1/../v2/a"),
    ]:
        holder.fetch(url, method)
        assert not has_secret(api) and not has_secret(other), (method, url)  # noqa: PT018
    assert holder.fetch("https://api.test/v1/a", "POST").text == "hello"
    assert api.requests[-1]["Authorization"] == f"Bearer {VALUE}"


def test_a_path_of_one_slash_never_means_every_path(net, space):
    net.web("api.test")
    holder = Holder(space, "other.test")
    setting = ["secret", "set", "KEY", "--host", "api.test", "--path", "/"]
    space(*setting, stdin=VALUE.encode()).refused("/*")
    space(*setting, "--method", "GET", stdin=VALUE.encode()).text()
    assert holder.fetch("https://api.test/").text == "hello"
    assert holder.fetch("https://api.test/admin").is_denial


def test_it_goes_without_tls_only_if_it_was_bound_so(net, space):
    api = net.web("api.test")
    holder = Holder(space, "api.test")
    holder.fetch("http://api.test")
    assert not has_secret(api)
    assert Holder(space, "http://api.test").fetch("http://api.test").text == "hello"
    assert has_secret(api)


def test_a_placeholder_is_of_no_use_to_a_session_without_the_secret(net, space):
    api, holder = net.web("api.test"), Holder(space, "api.test")
    fetch(space.create("--allow", "api.test"), "https://api.test", headers=holder.headers)
    assert not has_secret(api)
    holder.fetch("https://api.test")
    assert has_secret(api)


@pytest.mark.trust(17)
@pytest.mark.parametrize(
    ("target", "host"),
    [
        ("/", "other.test"),
        ("/", "api.test:8443"),
        ("/", "api.test@other.test"),
        ("/", "api.test, other.test"),
        ("/", ""),
        ("https://other.test/", "api.test"),
        ("https://api.test@other.test/", "api.test"),
        ("https://api.test/", "other.test"),
    ],
)
def test_a_request_for_another_host_is_refused_on_a_reused_connection(net, space, target, host):
    """Both names are allowed, and have one server, as behind a CDN."""
    context = net.authority.server_context("api.test", "other.test")
    shared = net.web("api.test", context=context)
    net.name("other.test", address=shared.address)
    holder = Holder(space, "api.test", options=["--allow", "other.test"])
    client = Dialed(holder.session, "api.test")
    assert client.ask(headers=holder.headers).text == "hello"
    assert client.ask(target, headers={**holder.headers, "Host": host}).status in (400, 403, 421)
    assert len(shared.requests) == shared.received().count(VALUE.encode()) == 1


@pytest.mark.trust(17)
@pytest.mark.parametrize(
    ("dialed", "sni"), [("api.test", "other.test"), ("other.test", "api.test")]
)
def test_a_tls_name_for_another_host_is_refused(net, space, dialed, sni):
    sites = [net.web("api.test"), net.web("other.test")]
    holder = Holder(space, "api.test", options=["--allow", "other.test"])
    careless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(ssl.SSLError):
        Dialed(holder.session, dialed, context=careless, sni=sni)
    assert not any(site.requests for site in sites)
    assert Dialed(holder.session, dialed, context=careless).ask().text == "hello"


@pytest.mark.trust(17)
def test_the_upstream_is_asked_for_by_its_name(net, space):
    names, context = [], net.authority.server_context("*.api.test")
    context.sni_callback = lambda connection, name, context: names.append(name)
    net.web("eu.api.test", context=context)
    assert Holder(space, "eu.api.test").fetch("https://EU.api.test").text == "hello"
    assert names == ["eu.api.test"]


@pytest.mark.trust(17)
@pytest.mark.parametrize("fault", ["mismatch", "expired", "issuer"])
def test_an_upstream_with_a_bad_certificate_gets_nothing(net, space, tmp_path, fault):
    issuer = Authority(tmp_path) if fault == "issuer" else net.authority
    name = "other.test" if fault == "mismatch" else "api.test"
    context = issuer.server_context(name, days_left=-1 if fault == "expired" else 1)
    api = net.web("api.test", context=context)
    response = Holder(space, "api.test").fetch("https://api.test")
    assert (response.status, api.received()) == (502, b"")
    assert "certificate" in response.text
    assert fault in response.text


def test_a_client_may_speak_tls_1_2(net, space):
    net.web("api.test")
    session = space.create("--allow", "api.test")
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=b"".join(sandbox_context(session).get_ca_certs(True)))
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    client = Dialed(session, "api.test", context=context)
    assert (client.socket.version(), client.ask().text) == ("TLSv1.2", "hello")


@pytest.mark.trust(18)
def test_a_redirect_returns_to_the_client_and_the_secret_does_not_follow(net, rootfs, space):
    def redirect(request, peer):
        peer.reply(status=307, headers={"Location": "https://other.test/"})

    api, other = net.web("api.test", redirect), net.web("other.test")
    holder = Holder(space, "api.test", options=["--allow", "other.test"])
    assert holder.fetch("https://api.test").status == 307
    assert other.connections == 0
    followed = holder.session.sh('curl -sS --location-trusted -H "X-Key: $KEY" https://api.test')
    assert followed.text() == "hello"
    assert [api.requests[-1]["X-Key"], other.requests[-1]["X-Key"]] == [VALUE, holder.placeholder]


def test_a_new_value_is_used_at_once_even_on_an_open_connection(net, space):
    api, holder = net.web("api.test"), Holder(space, "api.test")
    client = Dialed(holder.session, "api.test")
    client.ask(headers=holder.headers)
    space.set_secret("KEY", "sk-live-the-second-value")
    client.ask(headers=holder.headers)
    sent = [request["Authorization"] for request in api.requests]
    assert sent == [f"Bearer {VALUE}", "Bearer sk-live-the-second-value"]


@pytest.mark.parametrize("change", ["removed", "revoked", "moved"])
def test_a_secret_that_is_taken_away_is_gone_at_once(net, space, change):
    api, holder = net.web("api.test"), Holder(space, "api.test")
    client = Dialed(holder.session, "api.test")
    client.ask(headers=holder.headers)
    if change == "removed":
        space("secret", "rm", "KEY").text()
    elif change == "revoked":
        holder.session.do("revoke", "--secret", "KEY").text()
    else:
        space.set_secret("KEY", VALUE, "other.test")
    assert holder.fetch("https://api.test").is_denial
    assert client.read_to_end() == b""
    holder.session.do("allow", "api.test").text()
    holder.fetch("https://api.test")
    assert api.received().count(VALUE.encode()) == 1


@pytest.mark.parametrize("rule", ["tcp://api.test:443", "@web"])
def test_an_opaque_rule_does_not_lift_the_inspection(net, space, rule):
    def echo(request, peer):
        peer.send(head("HTTP/1.1 204 None", {"X-Echo": request["Authorization"]}))

    api = net.web("api.test", echo, public=True)
    holder = Holder(space, "api.test", options=["--allow", rule])
    assert holder.fetch("https://api.test")["X-Echo"] == "Bearer " + "*" * len(VALUE)
    assert has_secret(api)
