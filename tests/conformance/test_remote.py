"""Remote clients: TLS, API keys, tenants and quotas."""

import contextlib
import os
import re
import select
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from harness import images, wire
from harness.cli import finish
from harness.node import free_port
from harness.remote import Remote, port_of
from harness.waiting import PATIENCE, eventually

LOCAL_USER = 61001
CONFIG = {
    "remote.listen": "[::]:0",
    "remote.names": [" Node.Test "],
    "access.users": [LOCAL_USER],
    "warm_pool.max": 2,
    "tenants.inside.private_networks": ["10.1.0.0/16", "127.0.0.0/8"],
    "tenants.Small.sessions": 2,
    "tenants.Small.snapshots": 1,
    "tenants.Small.templates": 1,
    "tenants.Small.cpus": 1,
    "tenants.Small.memory": "64M",
    "tenants.Small.disk": "100M",
    "tenants.tiny.sessions": 1,
    "tenants.tiny.disk": "32M",
    f'tenants."uid:{LOCAL_USER}".sessions': 1,
}
needs_disk_limits = pytest.mark.not_on("docker", reason="the tests' engine cannot limit disks")


class Raw(wire.Connection):
    """Frames over TLS."""

    def __init__(self, node, pb, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=node.state / "remote-ca.pem")
        context.maximum_version = version
        self.pb = pb
        self.last_stream = 0
        self.socket = context.wrap_socket(dial(node), server_hostname="node.test")
        self.reader = self.socket.makefile("rb")

    def hello(self, key):
        greeting = self.pb.Hello(oldest_version=1, newest_version=1, api_key=key.encode())
        return wire.frame(0, wire.HELLO, greeting.SerializeToString())


def dial(node, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port_of(node)), PATIENCE, (source, 0))


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            pass
    return True


def listening_on(node):
    """(address as the kernel prints it, port) of each TCP listener of the daemon."""
    own = {os.readlink(link) for link in Path(f"/proc/{node.daemon.pid}/fd").iterdir()}
    rows = (
        line.split()
        for name in ["tcp", "tcp6"]
        for line in Path("/proc/net", name).read_text().splitlines()[1:]
    )
    places = (row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own)
    return {(address, int(port, 16)) for address, port in places}


@pytest.fixture(scope="module")
def shared_node(running_node):
    with running_node(CONFIG) as node:
        yield node


@pytest.fixture
def remote(node):
    """Makes a key. All that its tenant has is removed when the test ends."""
    tenants = set()

    def make(*args):
        made = Remote(node, *args)
        tenants.add(made.tenant)
        return made

    yield make
    for tenant in tenants:
        owner = Remote(node, tenant)
        for listing in ["ls", "history"]:
            while ids := [entry["id"] for entry in owner.json(listing)]:
                owner("rm", *ids)


@pytest.fixture
def raw(node, pb):
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Raw(node, pb, *args)))


def test_commands_and_copies_are_exact_over_tls(remote, tmp_path):
    alice = remote()
    data = os.urandom(5 << 20)
    ran = alice.sh("cat; echo note >&2; exit 3", stdin=data)
    assert (ran.status, ran.out == data, ran.err) == (3, True, b"note\n")
    session = alice.create()
    (tmp_path / "in").write_bytes(data)
    alice("cp", tmp_path / "in", f"{session.id}:/file").text()
    alice("cp", f"{session.id}:/file", tmp_path / "out").text()
    assert (tmp_path / "out").read_bytes() == data
    for host in ["[::1]", "localhost"]:
        there = {"SPACE_ADDR": f"tls://{host}:{port_of(alice.node)}"}
        assert session.exec("echo", host, env=there).text() == host


def test_a_key_is_shown_once_and_stored_only_as_a_hash(node, space, remote):
    alice = remote(" Alice ")
    assert re.fullmatch("space_key_[0-9a-f]{64}", alice.key)
    alice("ls", env={"SPACE_API_KEY": f" {alice.key.upper()}\r\n"}).text()
    (listed,) = (key for key in space.json("key", "ls") if key["name"] == alice.name)
    assert listed["tenant"] == "alice"
    stored = b"".join(path.read_bytes() for path in (node.state / "daemon").glob("state.db*"))
    assert alice.name.encode() in stored
    shown = stored + node.log.read_bytes() + space("key", "ls", "--json").out
    assert alice.key[-32:].encode() not in shown
    assert bytes.fromhex(alice.key[-32:]) not in shown


def test_bad_keys_are_not_made(space, remote):
    for tenant in ["root", " ROOT", "uid:0", f"uid:{LOCAL_USER}"]:
        space("key", "create", "bad", "--tenant", tenant).refused("a user of the node")
    space("key", "create", "root").refused("a user of the node")
    space("key", "create", "bad", "--tenant", "a/b").refused("tenant name", "a/b")
    space("key", "create", remote().name.upper()).refused("already exists")
    space("key", "rm", "bad").refused("'bad' not found")


def test_only_a_good_key_gets_in(node, remote):
    alice = remote()
    before = node.metric("space_remote_refusals_total", cause="key")
    altered = alice.key[:-1] + ("1" if alice.key.endswith("0") else "0")
    alice("ls", env={"SPACE_API_KEY": altered}).refused("not one of this node's")
    alice("ls", env={"SPACE_API_KEY": alice.key[:-1]}).refused("not an API key")
    assert node.metric("space_remote_refusals_total", cause="key") == before + 2
    assert altered not in node.log.read_text()
    assert alice("ls").status == 0


@pytest.mark.parametrize("grant", [("--allow", "a.test"), ("--policy", "a"), ("--secret", "A")])
def test_a_key_with_a_network_of_its_own_is_only_for_e2b(remote, grant):
    remote("bound", *grant)("ls").refused("only for E2B's API")
    assert remote("bound")("ls").status == 0


@pytest.mark.trust(10)
def test_a_key_gives_no_say_over_the_node(node, space, remote, raw, pb):
    alice = remote()
    for user in [alice, space.as_user(LOCAL_USER)]:
        for args in [("create", "more"), ("ls",), ("rm", alice.name)]:
            user("key", *args).refused("only root")
    connection = raw()
    connection.send(connection.hello(alice.key))
    assert connection.call(admin_access={}).error.code == pb.Error.DENIED
    told = connection.call(diagnose={}).diagnosis
    assert {check.name for check in told.checks} >= {"sandbox", "storage"}
    for detail in ["cgroup", "reserved", str(node.metrics_port), str(port_of(node))]:
        assert detail not in str(told)
    assert f":{port_of(node)}" in space("doctor").out.decode()


@pytest.mark.trust(12)
def test_all_that_another_tenant_has_is_not_found(space, remote, tmp_path):
    alice, bob = remote(), remote()
    alice("secret", "set", "HERS", "--host", "api.test", stdin=b"a-long-secret-value").text()
    alice("template", "import", "hers", "-", stdin=images.busybox()).text()
    session = alice.create("--secret", "HERS", "--name", "work")
    snapshot = session.snapshot()
    process = session.background("sleep 601")
    (tmp_path / "file").write_text("his")
    operations = f"""inspect ID
        exec ID -- true
        ps ID
        logs ID {process}
        attach ID {process}
        kill ID {process}
        cp ID:/etc/passwd {tmp_path}/out
        cp {tmp_path}/file ID:/in
        port ID 80:{free_port()}
        pause ID
        resume ID
        suspend ID
        snapshot ID
        history ID
        rollback ID {snapshot}
        rollback OWN {snapshot}
        branch ID
        branch {snapshot}
        diff ID
        diff OWN {snapshot}
        export ID {tmp_path}/out
        export {snapshot} {tmp_path}/out
        template save saved {snapshot}
        allow ID api.test
        revoke ID --secret HERS
        audit ID
        audit work
        rm ID
        rm work
        rm {snapshot}
        create --secret HERS
        allow OWN --secret HERS
        secret rm HERS
        create --template hers
        template rm hers"""
    for intruder in [bob, space]:
        own = intruder.create()
        for line in operations.splitlines():
            words = line.replace("ID", session.id).replace("OWN", own.id).split()
            intruder(*words).refused("not found")
        assert intruder.session_ids() == {own.id}
        assert intruder.snapshot_ids().isdisjoint({snapshot})
        assert intruder.json("secret", "ls") == []
    bob("audit", "verify", session.id).refused("not found")

    # A second key of her tenant finds all of it, untouched.
    again = remote(alice.tenant)
    assert again.session_ids() == {session.id}
    assert snapshot in again.snapshot_ids()
    assert [secret["name"] for secret in again.json("secret", "ls")] == ["HERS"]
    assert "sleep 601" in again("ps", "work").text()
    assert "sleep 601" in again("audit", "work").text()


def test_revoking_a_key_ends_its_connections_and_no_others(node, space, remote):
    alice = remote()
    twin = remote(alice.tenant)
    session = twin.create()
    staying = session.start_ready("echo ready; cat")
    ending = alice.start("run", "--", "sh", "-c", "echo ready; sleep 601", bufsize=0)
    assert ending.stdout.readline() == b"ready\n"
    eventually(lambda: node.metric("space_remote_connections") == 2, "two connections")
    space("key", "rm", alice.name.upper()).text()
    finish(ending).refused("revoked")
    alice("ls").refused("revoked")
    assert finish(staying, b"still here").text() == "still here"
    eventually(lambda: twin.session_ids() == {session.id}, "the revoked key's run to go")
    eventually(lambda: node.metric("space_remote_connections") == 0, "no connection")


def test_a_run_outlasts_a_dropped_link_but_not_its_client(node, remote):
    alice = remote()

    def carry(near):
        far = dial(node)
        with near, far:
            while ready := select.select([near, far, cue], [], [], PATIENCE)[0]:
                if cue in ready:
                    return cue.recv(1)
                if not (data := ready[0].recv(1 << 16)):
                    break
                (far if ready[0] is near else near).sendall(data)
        return b""

    def proxy():
        while carry(listener.accept()[0]):
            pass

    cue, cutter = socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as listener, cue, cutter:
        threading.Thread(target=proxy, daemon=True).start()
        env = {"SPACE_ADDR": f"tls://127.0.0.1:{listener.getsockname()[1]}"}
        client = alice.start("run", "--", "sh", "-c", "echo ready; cat", env=env, bufsize=0)
        assert client.stdout.readline() == b"ready\n"
        accepted = node.metric("space_remote_accepted_total")
        cutter.send(b"!")
        eventually(lambda: node.metric("space_remote_accepted_total") > accepted, "its return")
        assert finish(client, b"still here").text() == "still here"
    eventually(lambda: not alice.session_ids(), "the run's session to go")


def test_a_key_that_expires_ends_its_connections(remote, raw):
    connection = raw()
    brief = remote(None, "--ttl", "2s")
    connection.send(connection.hello(brief.key))
    assert connection.call(list_sessions={}).HasField("sessions")
    assert is_closed(connection.socket)
    brief("ls").refused("expired")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_hello_may_come_in_pieces_or_with_a_request(remote, raw, pb, version):
    key = remote().key
    slow, hasty = raw(version), raw(version)
    for byte in slow.hello(key):
        slow.send(bytes([byte]))
    assert slow.call(list_sessions={}).HasField("sessions")
    request = pb.Request(list_sessions={}).SerializeToString()
    hasty.send(hasty.hello(key) + wire.frame(1, wire.OPEN, request))
    assert hasty.collect(1)[1].HasField("sessions")


@pytest.mark.trust(10)
def test_nothing_is_served_before_a_key(node, space, raw, pb):
    request = wire.frame(1, wire.OPEN, pb.Request(create_key={"name": b"in"}).SerializeToString())
    for first_bytes, words in [
        (wire.hello() + request, b"needs an API key"),
        (request, b"not SPACE's protocol"),
        (b"GET / HTTP/1.1\r\n\r\n", b"not SPACE's protocol"),
        (wire.frame(0, wire.HELLO, length=1025), b"too long"),
        (wire.frame(0, wire.HELLO, b"\xff\xff"), b"malformed"),
    ]:
        connection = raw()
        connection.send(first_bytes)
        assert words in connection.collect(0)[1].error.message
        assert connection.reader.read() == b""
    before = node.metric("space_remote_refusals_total", cause="handshake")
    with dial(node) as plain:
        plain.sendall(wire.hello() + request)
        assert is_closed(plain)
    assert node.metric("space_remote_refusals_total", cause="handshake") == before + 1
    assert "in" not in {key["name"] for key in space.json("key", "ls")}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_tls_is_refused(node):
    context = ssl.create_default_context(cafile=node.state / "remote-ca.pem")
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with dial(node) as plain, pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        context.wrap_socket(plain, server_hostname="localhost")


def test_those_who_stall_shut_out_no_one_and_are_dropped(node, remote, raw):
    alice = remote()
    known = raw()
    known.send(known.hello(alice.key))
    assert known.call(list_sessions={}).HasField("sessions")

    def refusals(cause):
        return node.metric("space_remote_refusals_total", cause=cause)

    with contextlib.ExitStack() as stack:

        def stall(source, count):
            return [stack.enter_context(dial(node, source)) for _ in range(count)]

        first, *_ = stall("127.0.0.2", 129)
        assert is_closed(first)
        assert refusals("crowded") == 1
        for source in ["127.0.0.3", "127.0.0.4", "127.0.0.5"]:
            *_, halfway = stall(source, 128)
        halfway.sendall(b"\x16\x03\x01\x02\x00\x01")
        silent = raw()
        assert refusals("crowded") == 2
        assert alice.sh("echo served").text() == "served"
        assert is_closed(halfway)
        assert is_closed(silent.socket)
        assert refusals("timeout") + refusals("crowded") == 129 + 3 * 128 + 1
    assert known.call(list_sessions={}).HasField("sessions")


@pytest.mark.trust(15)
def test_a_key_reaches_private_addresses_only_if_widened(remote, net):
    public, private = net.web("public.test", public=True), net.web("private.test")
    rules = ["--allow", "public.test", "--allow", "private.test"]
    outsider = remote().create(*rules)
    assert outsider.exec("wget", "-qO-", "http://public.test").text() == "hello"
    denied = outsider.exec("wget", "-qO-", "http://private.test")
    assert (denied.status, b"private_networks" in denied.err) == (1, True)
    assert (len(public.requests), private.connections) == (1, 0)
    insider = remote("inside").create(*rules)
    assert insider.exec("wget", "-qO-", "http://private.test").text() == "hello"


@pytest.mark.trust(10)
def test_no_sandbox_reaches_the_nodes_own_listeners(node, space, remote, net):
    ports = [port for _, port in listening_on(node)]
    assert len(ports) == 3
    other = net.web("other.test", address="127.0.0.1", plain=[0], tls=[])
    rules = [f"--allow=host.space.internal:{port}" for port in [*ports, other.port]]
    for user in [space, remote("inside")]:
        session = user.create(*rules)
        assert session.sh(f"wget -qO- http://host.space.internal:{other.port}").text() == "hello"
        for port in ports:
            assert b"403" in session.sh(f"wget -qO- http://host.space.internal:{port}").err


@needs_disk_limits
def test_a_quota_of_sessions_counts_branches_and_imports(node, remote, tmp_path):
    small = remote("small")
    before = node.metric("space_quota_refusals_total", quota="sessions")
    first = small.create()
    small("export", first.id, tmp_path / "file").text()
    small("branch", "-n", "2", first.id).refused("quota", "tenants.small.sessions")
    assert small.session_ids() == {first.id}
    second = small.branch(first.id)
    for args in [("create",), ("run", "--", "true"), ("import", tmp_path / "file")]:
        remote("small")(*args).refused("quota", "tenants.small.sessions")
    assert node.metric("space_quota_refusals_total", quota="sessions") == before + 4
    second.remove()
    assert small.import_file(tmp_path / "file").answers()


@needs_disk_limits
def test_quotas_of_snapshots_and_templates(remote):
    small = remote("small")
    session = small.create()
    kept = session.snapshot()
    session.do("snapshot").refused("quota", "tenants.small.snapshots")
    session.write("changed")
    session.do("rollback", kept).text()  # The snapshots that the node takes do not count.
    small("rm", kept).text()
    session.snapshot()
    for _ in range(2):
        small("template", "import", "one", "-", stdin=images.busybox()).text()
    small("template", "save", "two", session.id).refused("quota", "tenants.small.templates")


@pytest.mark.native
@pytest.mark.processes
def test_saved_memory_counts_against_a_quota(remote):
    tiny = remote("tiny")
    session = tiny.create()
    process = session.background("dd if=/dev/urandom bs=20M count=1 | (head -c 1; sleep 601)")
    eventually(lambda: session.logs(process).out, "its memory to be filled")
    kept = session.snapshot()
    for command in ["snapshot", "suspend"]:
        session.do(command).refused("saved memory", "32 MiB", "tenants.tiny.disk")
    assert session.count("sleep 601") == 1
    session.snapshot("--files-only")
    tiny("rm", kept).text()
    session.do("suspend").text()


@needs_disk_limits
def test_a_sessions_limits_stay_within_the_quota(remote):
    small = remote("small")
    for name, most, more in [
        ("cpus", "1", "1.5"),
        ("memory", "64M", "65M"),
        ("disk", "100M", "1G"),
    ]:
        small("create", f"--{name}", more).refused("quota", f"tenants.small.{name}")
        assert small.sh("echo fits", f"--{name}", most).text() == "fits"
    assert b"out of memory" in small.sh("dd if=/dev/zero of=/dev/null bs=100M count=1").err


@needs_disk_limits
def test_default_quotas_are_for_keys_and_tables_for_local_users_too(space, remote, raw):
    alice = remote()
    alice("create", "--disk", "11G").refused("quota", "10 GiB", f"tenants.{alice.tenant}.disk")
    alice("branch", "-n", "100", alice.create().id).refused("quota", "100")
    connection = raw()
    connection.send(connection.hello(alice.key))
    greedy = connection.call(create_session={"limits": {"processes": 4097}})
    assert b"limits.processes" in greedy.error.message
    local = space.as_user(LOCAL_USER)
    local.create("--disk", "11G")
    local("create").refused("quota", f'tenants."uid:{LOCAL_USER}".sessions')


@pytest.mark.trust(10)
def test_no_port_opens_beyond_loopback_by_default(start_node):
    node = start_node()
    assert {address for address, _ in listening_on(node)} == {"0100007F"}
    assert not (node.state / "remote-ca.pem").exists()


def test_keys_the_authority_and_a_run_outlast_restarts(start_node):
    node = start_node({"remote.listen": "127.0.0.1:743"})
    alice, revoked = Remote(node), Remote(node)
    node.space("key", "rm", revoked.name).text()
    client = alice.start("run", "--", "sh", "-c", "echo ready; cat", bufsize=0)
    assert client.stdout.readline() == b"ready\n"
    for how in [signal.SIGKILL, signal.SIGTERM]:
        node.restart(how)
        client.stdin.write(b"line\n")
        assert client.stdout.readline() == b"line\n"
    assert finish(client, b"end").text() == "end"
    revoked("ls").refused("revoked")
    eventually(lambda: not alice.session_ids(), "the run's session to go")


def test_the_operators_certificate_is_used_and_checked(start_node, authority, tmp_path):
    own, other = authority.issue("127.0.0.1"), authority.issue("127.0.0.1")
    own.chmod(0o600)
    settings = {"remote.listen": "127.0.0.1:0", "remote.certificate_file": str(own)}
    node = start_node(settings)
    alice = Remote(node)
    assert alice("ls", env={"SPACE_CA_FILE": str(authority.file)}).status == 0
    assert not (node.state / "remote-ca.pem").exists()

    node.stop()
    good = node.config.read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for text, words in [
            (f'{good}remote.key_file = "{other}"', "does not hold the certificate's key"),
            (f'{good}remote.key_file = "{tmp_path}/none"', "No such file"),
            (good.replace(str(own), str(node.log)), "PEM certificates"),
            (
                good.replace(':0"', f':{taken.getsockname()[1]}"'),
                "(remote.listen): Address already",
            ),
        ]:
            (tmp_path / "bad.toml").write_text(text)
            argv = [
                node.bin / "spaced",
                "--state-dir",
                node.state,
                "--config",
                tmp_path / "bad.toml",
            ]
            ended = subprocess.run(argv, capture_output=True, timeout=PATIENCE, check=False)
            assert (ended.returncode, words.encode() in ended.stderr) == (1, True), ended.stderr
    node.start()
