"""The gateway for E2B's SDKs below them: ports, tokens, limits and bad requests."""

import contextlib
import gzip
import http.client
import json
import os
import socket
import ssl
import struct

import pytest

from e2b_fixtures import LISTEN
from harness.remote import port_of
from harness.waiting import PATIENCE, eventually
from space_client import Client

JSON = {"Content-Type": "application/json"}
STREAM = {"Content-Type": "application/connect+json"}
BYTES = {"Content-Type": "application/octet-stream"}

SERVER = r"""
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Go\r\nUpgrade: shout\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
        elif self.path == "/twice":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\none" * 2)
        elif self.path == "/nonsense":
            self.wfile.write(b"nonsense\r\n\r\n")
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.headers.as_bytes())
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 201 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def enveloped(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


class Box:
    def __init__(self, tenant, **options):
        self.tenant = tenant
        self.info = tenant.api("POST", "/v2/sandboxes", {"templateID": "base", **options}).json()
        self.id = self.info["sandboxID"]
        self.headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.info["envdAccessToken"]}

    def request(self, method, path, body=None, headers=None):
        return self.tenant.request(method, path, body, self.headers | (headers or {}))

    def start(self, *argv):
        """Returns the open response, once the command runs."""
        connection = self.tenant.connection()
        order = enveloped({"process": {"cmd": argv[0], "args": argv[1:]}})
        connection.request("POST", "/process.Process/Start", order, self.headers | STREAM)
        response = connection.getresponse()
        assert b'"start"' in response.read(struct.unpack(">BI", response.read(5))[1])
        return connection, response

    def host(self, port=8000):
        return {"Host": f"{port}-{self.id}.{self.info['domain']}"}

    def serve(self, headers=None):
        self.start("python3", "-c", SERVER)[0].close()
        headers = self.host() | (headers or {})
        eventually(lambda: self.tenant.request("GET", "/", None, headers).status == 200, "the port")


def dial(tenant):
    return socket.create_connection(("127.0.0.1", tenant.port), PATIENCE)


def test_ports(tenant):
    box = Box(tenant)
    closed = tenant.request("GET", "/", None, box.host())
    assert (closed.status, "port is not open" in closed.json()["message"]) == (502, True)
    box.serve()
    body = os.urandom(3_000_000)
    echoed = tenant.request("POST", "/", body, box.host())
    assert (echoed.status, echoed.body == body) == (201, True)
    assert tenant.request("GET", "/nonsense", None, box.host()).status == 502
    seen = box.request("GET", "/", None, {"E2b-Sandbox-Port": "8000", "X-Own": "kept"}).body
    assert b"X-Own: kept" in seen
    assert box.info["envdAccessToken"].encode() not in seen

    with contextlib.closing(tenant.connection()) as connection:  # The second answer is dropped.
        connection.request("GET", "/twice", None, box.host())
        assert connection.getresponse().read() == b"one"
        connection.request("GET", "/snapshots", None, {"X-API-Key": tenant.key})
        assert connection.getresponse().read() == b"[]"

    with dial(tenant) as raw, raw.makefile("rb") as answer:
        head = f"Host: {box.host()['Host']}\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n"
        raw.sendall(f"GET /upgrade HTTP/1.1\r\n{head}".encode())
        assert next(answer).startswith(b"HTTP/1.1 101")
        assert b"Upgrade: shout\r\n" in list(iter(answer.readline, b"\r\n"))
        raw.sendall(b"both ways\n")
        assert answer.read() == b"BOTH WAYS\n"


def test_private_ports_need_their_token_and_code_needs_the_other(tenant):
    box = Box(tenant, network={"allowPublicTraffic": False, "maskRequestHost": "app.test:${PORT}"})
    token = {"E2b-Traffic-Access-Token": box.info["trafficAccessToken"]}
    box.serve(token)
    assert tenant.request("GET", "/", None, box.host()).status == 403
    seen = tenant.request("GET", "/", None, box.host() | token).body
    assert b"Host: app.test:8000" in seen
    assert box.info["trafficAccessToken"].encode() not in seen

    kernel = Box(tenant).host(49999)
    assert tenant.request("GET", "/contexts", None, kernel).status == 401
    assert tenant.request("POST", "/execute", "{}", box.host(49999) | token).status == 401
    as_access = {"X-Access-Token": box.info["trafficAccessToken"]}
    assert box.request("GET", "/files?path=/etc/hosts", None, as_access).status == 401


@pytest.mark.trust(12)
def test_another_tenants_sandbox_is_not_found(new_tenant):
    owner, other = new_tenant(), new_tenant()
    box, others = Box(owner), Box(other)
    assert box.request("GET", "/files?path=/etc/hosts").status == 200
    assert [each["sandboxID"] for each in other.api("GET", "/v2/sandboxes").json()] == [others.id]
    for name in [box.id, box.id[:12], box.id[:12] + others.id[12:]]:
        for method, action in [("GET", ""), ("DELETE", ""), ("POST", "/connect")]:
            assert other.api(method, f"/sandboxes/{name}{action}").status == 404
        headers = {"E2b-Sandbox-Id": name}
        assert others.request("GET", "/files?path=/etc/hosts", None, headers).status == 401
    guessed = {"E2b-Sandbox-Id": box.id[:20] + others.id[20:]}
    assert other.request("GET", "/health", None, guessed).status == 502
    assert other.request("GET", "/health", None, {"E2b-Sandbox-Id": box.id}).status == 204


def test_keys(tenant):
    def status_with(key):
        return tenant.request("GET", "/sandboxes", None, {"X-API-Key": key}).status

    assert status_with(tenant.key.replace("space_key_", "e2b_")) == 200
    assert [status_with(key) for key in ["", "e2b_00", "space_key_" + "0" * 64]] == [401] * 3
    box = Box(tenant)
    connection, stream = box.start("sleep", "999")
    with contextlib.closing(connection):
        tenant.node.space("key", "rm", tenant.name).text()
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert status_with(tenant.key) == 401
    assert box.request("GET", "/files?path=/etc/hosts").status == 401
    assert tenant.request("GET", "/health", None, {"E2b-Sandbox-Id": box.id}).status == 502

    tenant.key = tenant.new_key(f"{tenant.name}-next")
    token = tenant.api("POST", f"/sandboxes/{box.id}/connect").json()["envdAccessToken"]
    assert box.request("GET", "/files?path=/etc/hosts", None, {"X-Access-Token": token}).body


def test_bad_requests_for_sandboxes(tenant):
    for body, status, word in [
        ("{", 400, "JSON"),
        ("[" * 100_000, 400, "values"),
        ("{}", 400, "templateID"),
        ('{"templateID": 1}', 400, "templateID"),
        ('{"templateID": "base", "timeout": -1}', 400, "timeout"),
        ('{"templateID": "base", "timeout": 1e99}', 400, "timeout"),
        ('{"templateID": "base", "metadata": {"a": 1}}', 400, "metadata"),
        ('{"templateID": "base", "metadata": {"space.e2b": ""}}', 400, "reserved"),
        ('{"templateID": "base", "envVars": {"A=B": ""}}', 400, "variable"),
        ('{"templateID": "base", "network": {"maskRequestHost": "a\\r\\nB: c"}}', 400, "host"),
    ]:
        response = tenant.request("POST", "/v2/sandboxes", body, {"X-API-Key": tenant.key})
        assert (response.status, word in response.json()["message"]) == (status, True), body
    too_long = {"X-API-Key": tenant.key, "Content-Length": str((8 << 20) + 1)}
    assert tenant.request("POST", "/v2/sandboxes", None, too_long).status == 413
    for query in ["limit=0", "state=gone", "order=up", "startedAfter=soon"]:
        assert tenant.api("GET", f"/v2/sandboxes?{query}").status == 400
    assert tenant.api("GET", "/v2/sandboxes").json() == []

    ambiguous = b"Host: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
    for text, status in [
        (b"\x16\x03\x01 nonsense\r\n\r\n", b"400"),
        (b"POST /sandboxes HTTP/1.1\r\n" + ambiguous, b"400"),
        (b"GET / HTTP/1.1\r\nLong: " + b"x" * (128 << 10), b"413"),
    ]:
        with dial(tenant) as raw, raw.makefile("rb") as answer:
            raw.sendall(text)
            assert answer.read().split()[1] == status


def test_bad_requests_into_a_sandbox(tenant):
    box = Box(tenant)
    for body, code in [
        (b"", "invalid_argument"),
        (b"\0\0", "invalid_argument"),
        (enveloped({})[:-1], "invalid_argument"),
        (enveloped({"process": {"cmd": "true", "args": "a"}}), "invalid_argument"),
        (enveloped({"process": {"cmd": "true", "args": ["\0"]}}), "invalid_argument"),
        (b"\0\xff\xff\xff\xff", "invalid_argument"),
        (b"\1\0\0\0\0", "unimplemented"),
    ]:
        answer = box.request("POST", "/process.Process/Start", body, STREAM).body
        assert (answer[0], json.loads(answer[5:])["error"]["code"]) == (2, code), body
    assert box.request("POST", "/process.Process/Other", "{}", JSON).status == 501
    assert box.request("POST", "/process.Process/List", "{}", BYTES).status == 400
    assert box.request("POST", "/process.Process/List", "{}", JSON).json() == {"processes": []}

    assert box.request("POST", "/files?path=/file", "kept", BYTES).status == 200
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    for body, headers in [
        (b"text", JSON),
        (b"text", {"Content-Type": "multipart/form-data"}),
        (b"no part in here", form),
        (b"--b\r\n" + b"x" * 20_000, form),
        (b"\x1f\x8b damaged", BYTES | {"Content-Encoding": "gzip"}),
        (gzip.compress(b"text"), BYTES | {"Content-Encoding": "br"}),
        (b"text", BYTES | {"X-Metadata-A": "x" * 5000}),
    ]:
        assert box.request("POST", "/files?path=/file", body, headers).status == 400, body
    assert box.request("GET", "/files?path=/file").body == b"kept"


def test_a_form_may_be_cut_anywhere(tenant):
    box = Box(tenant)
    texts = {"/one": b"\r\n--a\r\n-", "/two": b""}
    part = b'--ab\r\nContent-Disposition: form-data; name=file; filename="%s"\r\n\r\n%s\r\n'
    form = b"".join(part % (path.encode(), text) for path, text in texts.items()) + b"--ab--\r\n"
    kind = {"Content-Type": 'multipart/form-data; boundary="ab"'}
    assert box.request("POST", "/files", (bytes([each]) for each in form), kind).status == 200
    assert {path: box.request("GET", f"/files?path={path}").body for path in texts} == texts


@pytest.mark.parametrize("path", ["/old", "/new"])
def test_a_broken_upload_changes_nothing(tenant, path):
    def is_being_written():
        _, response = box.start("sh", "-c", "grep -qa 'files.[w]rite' /proc/[0-9]*/cmdline")
        return b"exit status 0" in response.read()

    box = Box(tenant)
    box.request("POST", "/files?path=/old", b"kept", BYTES)
    with contextlib.closing(tenant.connection()) as connection:
        headers = box.headers | BYTES | {"Content-Length": "1000"}
        connection.request("POST", f"/files?path={path}", b"a part", headers)
        eventually(is_being_written, "the upload to begin")
    eventually(lambda: not is_being_written(), "the upload to end")
    assert box.request("GET", "/files?path=/old").body == b"kept"
    assert box.request("GET", "/files?path=/new").status == 404


def test_an_overwrite_needs_room_for_the_new_contents_only_once(start_node, new_tenant):
    box = Box(new_tenant(node=start_node({**LISTEN, "limits.disk": "32M"})))
    large = os.urandom((20 << 20) + 1)
    for contents in [b"old", large]:
        assert box.request("POST", "/files?path=/file", contents, BYTES).status == 200
    assert box.request("POST", "/files?path=/file", large[::-1], BYTES).status != 200
    is_whole = box.request("GET", "/files?path=/file").body == large
    assert is_whole


def test_a_sandbox_of_a_newer_version_is_refused(start_node, new_tenant):
    node = start_node({**LISTEN, "remote.listen": "127.0.0.1:0"})
    tenant = new_tenant(node=node)
    address, authority = f"tls://127.0.0.1:{port_of(node)}", node.state / "remote-ca.pem"
    client = Client(address, api_key=tenant.key, ca_file=authority)
    with client, client.create(labels={"space.e2b": "version=2"}):
        (listed,) = tenant.api("GET", "/v2/sandboxes").json()
        refusal = tenant.api("GET", f"/sandboxes/{listed['sandboxID']}")
    assert (refusal.status, b"newer version" in refusal.body) == (501, True)


def test_strangers_who_stall_shut_out_no_one(tenant):
    with contextlib.ExitStack() as stack:
        known = stack.enter_context(contextlib.closing(tenant.connection()))

        def ask():
            known.request("GET", "/sandboxes", None, {"X-API-Key": tenant.key})
            return known.getresponse().read()

        assert ask() == b"[]"
        strangers = [stack.enter_context(dial(tenant)) for _ in range(300)]
        assert strangers[0].recv(1) == b""
        assert ask() == b"[]"
        assert tenant.api("GET", "/sandboxes").status == 200


def test_a_tenants_requests_are_bounded(new_tenant):
    busy, other = new_tenant(), new_tenant()
    head = f"Host: a\r\nX-API-Key: {busy.key}\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(512):
            raw = stack.enter_context(dial(busy))
            raw.sendall(f"POST /sandboxes HTTP/1.1\r\n{head}".encode())
            assert raw.recv(100).startswith(b"HTTP/1.1 100")
        assert busy.api("GET", "/sandboxes").status == 429
        assert other.api("GET", "/sandboxes").status == 200
    eventually(lambda: busy.api("GET", "/sandboxes").status == 200, "room")


def test_beyond_loopback_it_speaks_only_tls(internet, start_node, new_tenant):
    """The fixture `internet` sees to it that the test has a network of its own."""
    node = start_node({"e2b.listen": "0.0.0.0:0", "e2b.domain": "boxes.test:443"})
    trust = ssl.create_default_context(cafile=node.state / "remote-ca.pem")
    tenant = new_tenant(node=node, tls=trust)
    box = Box(tenant)
    body = os.urandom(3_000_000)
    assert box.request("POST", "/files?path=/file", body, BYTES).status == 200
    assert box.request("GET", "/files?path=/file").body == body
    with trust.wrap_socket(dial(tenant), server_hostname=f"80-{box.id}.boxes.test") as named:
        assert named.version() == "TLSv1.3"
    with dial(tenant) as plain, contextlib.suppress(ConnectionResetError):
        plain.sendall(b"GET /sandboxes HTTP/1.1\r\nHost: a\r\n\r\n")
        assert not plain.recv(100).startswith(b"HTTP")
