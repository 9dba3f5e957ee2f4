"""A denial comes at once, and names the rule that lifts it."""

import re
import shlex
import ssl
import time

import pytest

from harness import servers
from harness.dialing import Dialed, allowing, echoes, fetch
from harness.waiting import eventually


def suggestion(text):
    """The one `--allow RULE` in it, as a shell would read it."""
    (found,) = re.findall(r"--allow ('[^']*'|\S+)", text)
    return ["--allow", *shlex.split(found)]


@pytest.mark.parametrize(
    ("rules", "method", "url"),
    [
        ([], "GET", "http://api.test/a"),
        ([], "POST", "https://api.test/a"),
        ([], "GET", "https://api.test:8443/a"),
        ([], "GET", "http://api.test:8080/a"),
        (["@web"], "GET", "https://api.test/a"),
        (["https://api.test"], "GET", "http://api.test/a"),
        (["GET api.test/v1/*"], "POST", "https://api.test/v1/a"),
    ],
)
def test_the_rule_in_the_body_and_on_stderr_works(net, rootfs, space, rules, method, url):
    api = net.web("api.test", plain=[80, 8080], tls=[443, 8443])
    curl = ["--", "curl", "-si", "-X", method, url]
    denied = space("run", *allowing(*rules), *curl)
    head, _, body = denied.text().partition("\r\n\r\n")
    assert head.startswith("HTTP/1.1 403")
    assert "text/plain" in head
    assert body.startswith(f"SPACE denied {method} {url}\nreason: ")
    (line,) = denied.err.decode().splitlines()
    assert "api.test" in line
    assert api.requests == []
    for text in [body, line]:
        assert space("run", *allowing(*rules), *suggestion(text), *curl).text().endswith("hello")


@pytest.mark.parametrize("first_bytes", [b"", b"\0\0\0\x08\x04\xd2\x16\x2f", b"SSH-2.0-x\r\n"])
@pytest.mark.parametrize("rules", [[], ["db.test:5432"]], ids=["no rule", "an HTTP rule"])
def test_another_protocol_is_reset_and_pointed_to_tcp(net, rootfs, space, rules, first_bytes):
    if rules and not first_bytes:
        first_bytes = b"\0"  # An HTTP client may connect long before it speaks.
    db = net.raw("db.test", servers.echo, plain=[5432], tls=[])
    session = space.create(*allowing(*rules))
    client = Dialed(session, "db.test", 5432)
    client.send(first_bytes)
    assert client.was_reset()
    assert client.received == db.received() == b""
    _, rule = suggestion(client.outcome().err.decode())
    assert rule == "tcp://db.test:5432"
    session.do("allow", rule).text()
    assert echoes(Dialed(session, "db.test", 5432))


def test_a_client_of_only_http2_is_pointed_to_tcp(net, rootfs, space):
    net.nginx({"grpc.test": "return 200 $server_protocol;"})
    session = space.create("--allow", "grpc.test")
    session.write(net.authority.file.read_text(), "/ca.pem")
    assert session.sh("curl -sS --http2 https://grpc.test").text() == "HTTP/1.1"
    only_h2 = """python3 -c 'import socket, ssl
context = ssl.create_default_context()
context.set_alpn_protocols(["h2"])
peer = socket.create_connection(("grpc.test", 443))
peer = context.wrap_socket(peer, server_hostname="grpc.test")
peer.send(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")
peer.recv(1)'"""
    plain = session.sh("curl -s --http2-prior-knowledge http://grpc.test")
    assert suggestion(plain.err.decode())[1] == "tcp://grpc.test:80"
    _, rule = suggestion(session.sh(only_h2).err.decode())
    session.do("allow", rule).text()
    assert session.sh("curl -sS --cacert /ca.pem https://grpc.test").text() == "HTTP/2.0"


def test_a_client_that_pins_certificates_is_pointed_to_tcp(net, rootfs, space):
    net.web("bank.test")
    session = space.create("--allow", "bank.test")
    session.write(net.authority.file.read_text(), "/ca.pem")
    pinned = "curl -s --cacert /ca.pem --capath /nowhere https://bank.test"
    refused = session.sh(pinned)
    assert refused.status != 0
    session.do("allow", suggestion(refused.err.decode())[1]).text()
    assert session.sh(pinned).text() == "hello"


def test_a_server_that_wants_a_clients_certificate_is_pointed_to_tcp(net, rootfs, space):
    context = net.authority.server_context("bank.test")
    context.load_verify_locations(net.authority.file)
    context.verify_mode = ssl.CERT_REQUIRED
    net.web("bank.test", context=context)
    session = space.create("--allow", "bank.test")
    refused = session.sh("curl -si https://bank.test")
    assert refused.text().startswith("HTTP/1.1 502")
    assert "certificate required" in refused.text()
    session.do("allow", suggestion(refused.err.decode())[1]).text()
    session.write(net.authority.file.read_text(), "/ca.pem")
    session.write(net.authority.issue("ada").read_text(), "/ada.pem")
    assert session.sh("curl -sS --cacert /ca.pem -E /ada.pem https://bank.test").text() == "hello"


def test_a_silent_client_is_pointed_to_tcp_only_if_it_never_speaks(net, space):
    net.web("api.test", plain=[9000], tls=[])
    sessions = [space.create("--allow", "api.test:9000") for _ in range(2)]
    late, silent = (Dialed(session, "api.test", 9000) for session in sessions)
    eventually(lambda: space.node.metric("space_egress_connections") == 2, "both to connect")
    time.sleep(1.5)  # The node wonders after a second, and shows nothing of it until the end.
    assert late.ask(headers={"Connection": "close"}).text == "hello"
    assert late.outcome().err == b""
    silent.finish_sending()
    assert suggestion(silent.outcome().err.decode())[1] == "tcp://api.test:9000"


def test_stderr_has_a_line_for_each_destination_of_this_command(net, rootfs, space):
    net.web("api.test")
    session = space.create("--allow", "api.test")
    result = session.sh("curl -s http://a.test http://b.test/[1-5] http://api.test; exit 7")
    lines = result.err.decode().splitlines()
    assert (result.status, len(lines)) == (7, 2)
    assert ("a.test" in lines[0], "b.test" in lines[1]) == (True, True)
    assert session.sh("curl -s http://api.test").err == b""
    many = session.sh("curl -s http://host[1-100].test").err.decode().splitlines()
    assert len(many) == 33
    assert "68" in many[-1]


def test_a_denied_upload_still_gets_its_answer(net, rootfs, session):
    upload = "head -c 8000000 /dev/zero | curl -s -H Expect: --data-binary @- https://api.test"
    assert session.sh(upload).text().startswith("SPACE denied POST")


def test_a_denied_head_request_gets_no_body(net, session):
    client = Dialed(session, "api.test")
    assert client.ask("/", "HEAD", {"Connection": "close"}).is_denial
    assert client.read_to_end() == b""


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://unknown.test", "resolve"),
        ("https://shut.test", "refused"),
        ("https://plain.test", "TLS"),
        ("http://babbling.test", "HTTP"),
    ],
)
def test_a_destination_that_fails_is_a_502_with_the_cause(net, space, url, cause):
    net.name("shut.test")
    net.raw("plain.test", lambda peer: peer.reply(), plain=[443], tls=[])
    net.web("babbling.test", lambda request, peer: peer.send(b"220 ready\r\n\r\n"))
    response = fetch(space.create("--allow", url), url)
    assert response.status == 502
    assert cause.lower() in response.text.lower()
    assert url.partition("//")[2] in response.text
