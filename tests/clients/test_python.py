"""The Python client, as pip installs it."""

import asyncio
import hashlib
import inspect
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import space_client as space
from harness import images, wire
from harness.remote import port_of
from space_client import AsyncClient, Client, Output, pb

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()


@pytest.fixture
def client(node):
    with Client(f"unix:{node.socket}") as connected:
        yield connected


@pytest.fixture
def box(client):
    return client.create()


def test_the_manuals_examples(node, client):
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", MANUAL, re.DOTALL)
    assert len(examples) == MANUAL.count("```python")
    env = {**os.environ, "SPACE_ADDR": f"unix:{node.socket}"}
    for code, shown in examples:
        argv = [sys.executable, "-X", "dev", "-c", code]
        ran = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
        assert (ran.stdout, ran.stderr) == (shown, "")
    assert client.sessions() == client.snapshots() == []


@pytest.mark.parametrize("name", ["Client", "Session", "Command", "PortConnection", "Stream"])
def test_each_method_has_a_blocking_twin(name):
    def methods(kind):
        return {name for name, _ in inspect.getmembers(kind, callable) if name[0] != "_"}

    assert methods(getattr(space, name)) == methods(getattr(space, f"Async{name}"))


def test_commands(box):
    ran = box.run(
        "echo $A $PWD $USER; cat >&2; exit 3", input=b"\xff", env={"A": "é"}, user="nobody"
    )
    assert (ran.status, ran.text, ran.stderr) == (3, "é / nobody\n", b"\xff")
    assert box.run(["pwd"], workdir=Path("/etc")).stdout == b"/etc\n"
    data = os.urandom(5 << 20)
    assert box.run(["cat"], input=data).stdout == data
    assert box.run(["true"], input=data).status == 0
    assert box.run("sleep 600", timeout=0.05).exit.reason == pb.Exit.TIMED_OUT
    with pytest.raises(space.CommandError, match=r"status 1\n\\x1b\[2Jbad") as failed:
        box.run(r"printf '\033[2Jbad' >&2; false", check=True)
    assert failed.value.result.stderr == b"\x1b[2Jbad"
    with pytest.raises(space.CommandError, match="command not found"):
        box.spawn(["nothing"])
    with pytest.raises(space.LimitError, match="max_output"):
        box.run(["yes"], max_output=1 << 20)
    assert all(process.HasField("exit") for process in box.processes())


def test_ctrl_c_kills_the_command(client, session):
    def interrupt():
        session.await_count("sleep 600", 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        client.session(session.id).run(["sleep", "600"])
    assert session.count("sleep 600") == 0


def test_streaming_terminals_and_background_processes(box):
    with box.start(
        "trap 'echo caught >&2; exit 5' USR1; cat; echo end; sleep 600 & wait"
    ) as command:
        assert command.write("ping")
        assert next(command) == Output(b"ping")
        command.end_input()
        assert next(command) == Output(b"end\n")
        command.signal(signal.SIGUSR1)
        assert next(command) == Output(b"caught\n", is_stderr=True)
        assert command.wait().status == 5
    with box.start("read line; stty size", terminal=(24, 80)) as command:
        command.resize(30, 100)
        assert "30 100" in command.wait("\n").text

    process = box.spawn("echo one; read line; echo $line; sleep 600")
    with box.logs(process.id, follow=True) as logs:
        assert next(logs).data == b"one\n"
    with box.attach(process.id, offset=4) as command:
        command.write(b"two\n")
        assert next(command).data == b"two\n"
    assert [p.HasField("exit") for p in box.processes() if p.id == process.id] == [False]
    box.kill(process.id)
    assert b"".join(output.data for output in box.logs(process.id)) == b"one\ntwo\n"


def test_ports(box):
    serve = """import socket; server = socket.create_server(("", 80)); print(flush=True)
peer = server.accept()[0]; peer.sendall(peer.makefile("rb").read().upper())"""
    with box.connect(80) as refused, pytest.raises(space.InterruptionError, match="80"):
        refused.read()
    with box.start(["python3", "-c", serve]) as server:
        next(server)
        with box.connect(80) as connection:
            connection.write(b"hello")
            connection.end_input()
            assert b"".join(iter(connection.read, b"")) == b"HELLO"


def test_threads_share_a_client(client, box):
    def echo(number):
        data = os.urandom(number << 16)
        return box.run(["cat"], input=data).stdout == data

    with ThreadPoolExecutor(9) as pool, client.events() as events:
        listening = pool.submit(list, events)
        assert all(pool.map(echo, range(32)))
        events.close()
        assert isinstance(listening.exception(), space.WrongStateError)


def test_tasks_share_a_client_and_cancelling_one_kills_its_command(node, tmp_path):
    async def work():
        async with AsyncClient(f"unix:{node.socket}") as client, await client.create() as box:
            inputs = [os.urandom(number << 16) for number in range(32)]
            results = await asyncio.gather(*(box.run(["cat"], input=data) for data in inputs))
            assert [result.stdout for result in results] == inputs

            sleeping = asyncio.create_task(box.run("sleep 600"))
            while not await box.processes():
                await asyncio.sleep(0.01)
            sleeping.cancel()
            await asyncio.wait([sleeping])
            assert all(process.HasField("exit") for process in await box.processes())

            (tmp_path / "in").write_bytes(inputs[-1])
            await box.upload(tmp_path / "in", "/file")
            await box.download("/file", tmp_path / "out")
            assert await box.read_file("/file") == (tmp_path / "out").read_bytes() == inputs[-1]

            await box.run("head -c 50M /dev/zero >/large")
            copying = asyncio.create_task(box.download("/large", tmp_path / "large"))
            while not list(tmp_path.glob(".space-*")) and not copying.done():
                await asyncio.sleep(0)
            copying.cancel()
            await asyncio.wait([copying])
            assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]

    asyncio.run(work())


def test_sessions_snapshots_events_and_the_audit(client):
    with client.events() as events:
        box = client.create(name="box", labels={"a": "b"}, cpus=0.5, ttl=3600, workdir="/src")
        assert box.inspect().limits.millicpus == 500
        assert [found.id for found in client.sessions({"a": "b"})] == [client.session("box").id]
        box.write_file("old", "1\n")
        box.mark_start()
        box.write_file("new", "2\n")
        assert [(c.kind, c.path) for c in box.diff(path=".")] == [(pb.Change.ADDED, b"/src/new")]
        assert b"+2\n" in box.patch()
        snapshot = box.snapshot()
        assert snapshot.id in [known.id for known in box.history()]
        with tarfile.open(fileobj=io.BytesIO(b"".join(client.read_snapshot(snapshot)))) as layer:
            assert "src/new" in layer.getnames()
        assert box.pause().state == pb.PAUSED
        with pytest.raises(space.WrongStateError):
            box.run("true")
        assert (box.resume().state, box.suspend().state) == (pb.RUNNING, pb.SUSPENDED)
        (branch,) = client.branch(snapshot)
        assert branch.read_file("new") == b"2\n"
        box.remove()
        first = next(events)
        assert (first.kind, first.session) == (pb.Lifecycle.CREATED, box.id)
        assert any(event.kind == pb.Lifecycle.REMOVED for event in events)
    records = list(client.audit(box.id, follow=True))
    assert [record.sequence for record in records] == list(range(1, len(records) + 1))
    assert pb.Lifecycle.REMOVED in [record.lifecycle.kind for record in records]
    assert client.verify_audit(box.id).records >= len(records)


def test_the_network_and_secrets(net, client):
    api = net.web("api.test")
    fetch = """import os, urllib.request as u
u.urlopen(u.Request("http://api.test", headers={"X-Key": os.environ.get("KEY", "")}))"""
    client.set_secret("KEY", "sk-0123456789abcdef", "http://api.test")
    assert [secret.name for secret in client.secrets()] == ["KEY"]
    box = client.create(secrets="KEY")
    box.run(["python3", "-c", fetch], check=True)
    assert api.requests[0]["X-Key"] == "sk-0123456789abcdef"
    box.revoke(secrets=["KEY"])
    with pytest.raises(space.CommandError, match=r"denied api\.test:80"):
        box.run(["python3", "-c", fetch], check=True)
    assert box.allow("api.test").network.rules == [b"api.test"]
    client.remove_secret("KEY")
    assert client.secrets() == []


def test_templates(client, tmp_path):
    (tmp_path / "base").write_bytes(images.busybox(images.file("gone")))
    (tmp_path / "top").write_bytes(images.tar(images.file(".wh.gone"), images.file("a", b"1")))
    client.import_template("small", tmp_path / "base", tmp_path / "top", env={"B": "2"})
    box = client.create(template="small")
    box.write_file("/c", "3")
    client.save_template("saved", box.snapshot())
    assert client.create(template="saved").run("cat /a /c /gone; echo $B").text == "132\n"
    client.remove_template("small")
    assert {template.name for template in client.templates()} == {"default", "saved"}
    (tmp_path / "empty").touch()
    with pytest.raises(space.InvalidError):
        client.import_template("empty", tmp_path / "empty")


def test_errors_name_their_cause(client, box, tmp_path):
    client.create(name="taken")
    for kind, words, attempt in [
        (space.NotFoundError, "nothing", lambda: client.session("nothing")),
        (space.NotFoundError, "snap-", lambda: client.remove_snapshot("snap-0123456789ab")),
        (space.ExistsError, "taken", lambda: client.create(name="taken")),
        (space.InvalidError, "memory", lambda: client.create(memory="1G")),
        (space.InvalidError, "timeout", lambda: box.run("true", timeout=0)),
        (space.InvalidError, "'='", lambda: box.run("true", env={"A=B": ""})),
        (space.InvalidError, "command", lambda: box.run([])),
        (space.LimitError, "larger", lambda: box.run(["x" * (5 << 20)])),
        (space.InvalidError, "unix:PATH", lambda: Client("http://localhost")),
        (space.InvalidError, "API key", lambda: Client("tls://localhost:1")),
        (space.InterruptionError, "cannot reach", lambda: Client(f"unix:{tmp_path}/no").sessions()),
    ]:
        with pytest.raises(kind, match=words):
            attempt()
    assert box.run("true").status == 0
    client.close()
    with pytest.raises(space.WrongStateError, match="closed"):
        box.run("true")


def test_tls_logins_and_a_restart_of_spaced(net, start_node, authority):
    answers = [{"device_code": "d", "user_code": "AB-CD", "verification_uri": "https://id.test/go"}]
    net.web("id.test", lambda _, peer: peer.reply(json.dumps(answers[0]).encode()))
    provider = {
        "client_id": "c",
        "token_url": "https://id.test/t",
        "device_url": "https://id.test/d",
    }
    config = {f"oauth.corp.{key}": value for key, value in provider.items()}
    node = start_node({"remote.listen": "127.0.0.1:743", **config})
    with Client(f"unix:{node.socket}") as local:
        key = local.create_key("alice", may_share_kernel=True).key.decode()
        assert local.admin_access().certificate
        assert local.diagnose().checks
        login = local.begin_login("corp", hosts="id.test")
        assert login.user_code == b"AB-CD"
        with pytest.raises(space.SpaceError, match="login"):
            local.finish_login(pb.Login(id=b"another"))

        address = f"unix:/nowhere, tls://127.0.0.1:{port_of(node)}"
        trust = {"ca_file": node.state / "remote-ca.pem"}
        with pytest.raises(space.DeniedError, match="not trusted"):
            Client(address.split()[1], api_key=key, ca_file=authority.file).sessions()
        with pytest.raises(space.DeniedError, match="key"):
            Client(address.split()[1], api_key="wrong", **trust).sessions()

        with Client(address, api_key=key, **trust) as remote, ThreadPoolExecutor() as pool:
            box = remote.create(lifetime=pb.A_DAY_AFTER_CLIENT)
            data = os.urandom(8 << 20)
            with box.start(["cat"]) as command:
                pool.submit(lambda: (command.write(data), command.end_input()))
                digest = hashlib.sha256(next(command).data)
                node.restart(signal.SIGKILL)
                for output in command:
                    digest.update(output.data)
            assert digest.digest() == hashlib.sha256(data).digest()
            box.keep()
            box.remove()
            assert [known.name for known in local.api_keys()] == ["alice"]
            local.remove_key("alice")
            assert local.api_keys() == []


class ScriptedNode:
    """Gives each request the next of `replies`. For None, it hangs up."""

    def __init__(self, path, replies):
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self.replies = replies
        self.requests = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with self.listener:
            while self.replies:
                with self.listener.accept()[0] as peer, peer.makefile("rb") as reader:
                    peer.sendall(wire.hello())
                    self.answer(peer, reader)

    def answer(self, peer, reader):
        while self.replies and (header := reader.read(wire.HEADER.size)):
            length, stream, kind, _, _ = wire.HEADER.unpack(header)
            payload = reader.read(length)
            if kind == wire.OPEN:
                self.requests.append(pb.Request.FromString(payload))
                if (reply := self.replies.pop(0)) is None:
                    return
                peer.sendall(wire.frame(stream, wire.CLOSE, reply.SerializeToString()))


def test_requests_are_repeated_on_the_next_node(tmp_path):
    def refusal(code):
        return pb.Reply(error=pb.Error(code=code))

    made = pb.Reply(session=pb.Session(id="abc"))
    interrupted, gone = refusal(pb.Error.INTERRUPTED), refusal(pb.Error.NOT_FOUND)
    first = ScriptedNode(tmp_path / "a", [interrupted, None])
    second = ScriptedNode(tmp_path / "b", [made, made, None, gone, gone, interrupted])
    with Client(f"unix:{tmp_path}/a,unix:{tmp_path}/b") as client:
        box = client.create(node="b")
        client.create()
        box.remove()
        with pytest.raises(space.NotFoundError):
            box.remove()
        with pytest.raises(space.InterruptionError):
            client.create_key("once")
    creations = [request.create_session for request in first.requests + second.requests[:2]]
    assert creations[0] == creations[1] == creations[2]
    assert creations[0].node == b"b"
    assert len(creations[0].token) == 24
    assert creations[0].token != creations[3].token


@pytest.mark.parametrize("language", ["Python", "C++"])
def test_a_command_that_had_no_answer_is_repeated_with_its_age(node, tmp_path, language):
    interrupted = pb.Reply(error=pb.Error(code=pb.Error.INTERRUPTED))
    scripted = ScriptedNode(tmp_path / "a,b", [None, interrupted, pb.Reply(exit=pb.Exit())])
    address = f"unix:{tmp_path}/a,b"
    if language == "Python":
        scripted.replies.insert(0, pb.Reply(session=pb.Session(id="abc")))
        with Client(address) as client:
            client.session("abc").run("true", check=True)
    else:
        argv = [node.bin / "space", "exec", "abc", "--", "true"]
        subprocess.run(argv, env={"SPACE_ADDR": address}, stdin=subprocess.DEVNULL, check=True)
    first, second, third = (each.session_call for each in scripted.requests[-3:])
    assert first.request.exec.token == third.request.exec.token != b""
    assert 0 == first.first_sent_ms_ago < second.first_sent_ms_ago < third.first_sent_ms_ago
