"""E2B's unmodified SDKs."""

import asyncio
import io
import os
import shutil
import signal
import subprocess
import sys
import tomllib
import urllib.parse
from datetime import timedelta
from pathlib import Path

import e2b
import e2b_code_interpreter
import pytest
from e2b import FilesystemEventType as Change
from e2b import Sandbox, SandboxQuery, SandboxState

from e2b_fixtures import LISTEN, blocks_of_page
from harness import images
from harness.node import WITHOUT_CRIU, free_port
from harness.waiting import PATIENCE, eventually

BUSYBOX_SHELL = ["/bin/sh", "-c"]


@pytest.fixture
def sandbox(tenant):
    return Sandbox.create()


def output(sandbox, script, **options):
    return sandbox.commands.run(script, **options).stdout


def listed(**query):
    return [each.sandbox_id for each in Sandbox.list(SandboxQuery(**query)).next_items()]


def test_the_example_in_the_docs(tenant):
    assert tomllib.loads(blocks_of_page("toml")[0]) == {"e2b": {"listen": "127.0.0.1:7480"}}
    setup = blocks_of_page("sh")[0].replace("7480", str(tenant.port))
    script = f'sudo() {{ "$@"; }}\n{setup}{sys.executable} -'
    code = blocks_of_page("python")[0].encode()
    environment = {"PATH": f"{tenant.node.bin}:/usr/bin:/bin"}
    ran = tenant.node.space("-ec", script, program="/bin/bash", env=environment, stdin=code)
    assert ran.text() + "\n" == blocks_of_page("text")[0]


def test_the_javascript_sdks(tenant, tmp_path, pytestconfig):
    packages = pytestconfig.option.npm or pytest.skip("needs --npm")
    if int(subprocess.check_output(["node", "--version"])[1:].split(b".")[0]) < 20:
        pytest.skip("the SDKs need Node 20")
    (tmp_path / "node_modules").symlink_to(packages / "node_modules")
    script = shutil.copy(Path(__file__).with_name("e2b_sdk.mjs"), tmp_path)
    ran = subprocess.run(["node", script], capture_output=True, timeout=PATIENCE, check=False)
    assert (ran.returncode, ran.stdout) == (0, b"done\n"), ran.stderr.decode()


# ---- Sandboxes ----


def test_a_sandbox_from_its_creation_to_its_end(tenant):
    metadata = {"job & more": "50% é+/="}
    made = Sandbox.create(metadata=metadata, envs={"A": "b=c"}, timeout=100, memory_mb=200)
    info = made.get_info()
    assert (info.metadata, info.template_id, info.memory_mb) == (metadata, "default", 200)
    assert info.end_at - info.started_at == timedelta(seconds=100)

    again = Sandbox.connect(made.sandbox_id, timeout=1)
    assert again.get_info().end_at == info.end_at
    assert output(again, "echo $A") == "b=c\n"
    again.set_timeout(1000)
    assert made.get_info().end_at >= info.started_at + timedelta(seconds=1000)

    assert made.kill()
    assert not made.kill()
    assert not made.is_running()
    with pytest.raises(e2b.SandboxNotFoundException):
        made.get_info()
    with pytest.raises(e2b.TimeoutException, match="was not found"):
        made.files.exists("/")


def test_lists_are_filtered_and_paged(tenant):
    ids = [Sandbox.create(metadata={"a b": f"{n % 2} &%"}).sandbox_id for n in range(3)]
    Sandbox.pause(ids[1])
    assert set(listed(metadata={"a b": "0 &%"})) == {ids[0], ids[2]}
    assert listed(state=[SandboxState.PAUSED]) == [ids[1]]
    assert listed(template="other") == []
    last = Sandbox.get_info(ids[2]).started_at
    assert ids[2] in listed(started_after=last)
    assert listed(started_after=last + timedelta(milliseconds=1)) == []
    pages = Sandbox.list(limit=2, order="asc")
    found = [*pages.next_items(), *pages.next_items()]
    assert not pages.has_next
    assert sorted(each.sandbox_id for each in found) == sorted(ids)
    assert [each.started_at for each in found] == sorted(each.started_at for each in found)


def test_a_timeout_kills_it(sandbox):
    sandbox.set_timeout(0)
    eventually(lambda: not listed(), "the sandbox to go")


def test_pausing_keeps_processes_and_outlasts_the_timeout(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert sandbox.pause()
    assert not sandbox.pause()
    with pytest.raises(e2b.TimeoutException, match="paused"):
        sandbox.commands.run("true")
    assert not sandbox.is_running()

    sandbox.connect()
    joined = sandbox.commands.connect(cat.pid)
    joined.send_stdin("still here")
    joined.close_stdin()
    assert joined.wait().stdout == "still here"

    sandbox.commands.run("touch /kept; sleep 999", background=True, timeout=0)
    eventually(lambda: sandbox.files.exists("/kept"), "the file")
    sandbox.pause(mode="filesystem")
    assert sandbox.connect().commands.list() == []
    assert sandbox.files.exists("/kept")


def test_a_timeout_pauses_it_and_a_request_resumes_it(tenant):
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sleeper = sandbox.commands.run("sleep 999", background=True, timeout=0)
    sandbox.set_timeout(0)
    eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED, "the pause")
    assert [process.pid for process in sandbox.commands.list()] == [sleeper.pid]
    info = sandbox.get_info()
    assert info.state == SandboxState.RUNNING
    assert info.end_at >= info.started_at + timedelta(seconds=300)


def test_without_criu_it_is_frozen_and_all_outlasts_a_restart(start_node, new_tenant):
    node = start_node({"e2b.listen": f"127.0.0.1:{free_port()}", **WITHOUT_CRIU})
    new_tenant(node=node)
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause"})
    cat = sandbox.commands.run("cat", shell=BUSYBOX_SHELL, background=True, stdin=True, timeout=0)
    watch = sandbox.files.watch_dir("/etc")
    sandbox.set_timeout(0)
    eventually(lambda: not sandbox.is_running(), "the pause")
    assert sandbox.connect().pause()
    node.restart(signal.SIGTERM)
    assert sandbox.get_info().state == SandboxState.PAUSED

    joined = sandbox.connect().commands.connect(cat.pid)
    joined.send_stdin("after")
    joined.close_stdin()
    assert joined.wait().stdout == "after"
    sandbox.files.remove("/etc/group")
    assert (Change.REMOVE, "group") in [(e.type, e.name) for e in watch.get_new_events()]
    with pytest.raises(e2b.SandboxException, match="needs Python"):
        e2b_code_interpreter.Sandbox.create().run_code("1")


def test_an_idle_session_that_was_suspended_counts_as_running(start_node, new_tenant):
    node = start_node({**LISTEN, "snapshots.idle": "100ms"})
    new_tenant(node=node)
    sandbox = Sandbox.create()
    eventually(lambda: node.metric("space_sandboxes", state="suspended") == 1, "the suspension")
    assert sandbox.is_running()
    assert sandbox.files.exists("/bin/sh")


def test_snapshots_and_forks(sandbox):
    sandbox.files.write("/file", "before")
    snapshot = sandbox.create_snapshot().snapshot_id
    sandbox.files.write("/file", "after")
    assert [fork.files.read("/file") for fork in sandbox.fork(count=2)] == ["after", "after"]
    restored = Sandbox.create(snapshot, timeout=50)
    assert restored.files.read("/file") == "before"
    info = restored.get_info()
    assert timedelta(seconds=50) <= info.end_at - info.started_at < timedelta(seconds=300)
    assert [each.snapshot_id for each in sandbox.list_snapshots().next_items()] == [snapshot]
    with pytest.raises(e2b.SandboxException, match="allow_internet_access"):
        Sandbox.create(snapshot, allow_internet_access=False)
    assert Sandbox.delete_snapshot(snapshot)
    assert not Sandbox.delete_snapshot(snapshot)


@pytest.mark.trust(14)
def test_the_network_is_the_keys_and_can_only_be_narrowed(net, new_tenant):
    net.web("one.test", public=True)
    net.web("two.test", public=True)

    def reached(sandbox):
        script = "for h in one two; do curl -fso /dev/null $h.test && echo $h; done; true"
        return output(sandbox, script).split()

    new_tenant()
    closed = Sandbox.create(allow_internet_access=True)
    with pytest.raises(e2b.CommandExitException) as failed:
        closed.commands.run("curl -fs one.test")
    assert "denied one.test:80" in failed.value.error

    tenant = new_tenant("--allow", "One.test", "--allow", "two.test")
    (key,) = (key for key in tenant.node.space.json("key", "ls") if key["name"] == tenant.name)
    assert key["network"]["rules"] == ["one.test", "two.test"]
    tenant.node.space("key", "create", "--allow", "ftp://one.test").refused("ftp")
    sandbox = Sandbox.create(allow_internet_access=False)
    assert reached(sandbox) == []
    sandbox.update_network({"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["two.test"]})
    assert reached(sandbox) == ["two"]
    with pytest.raises(e2b.SandboxException, match="not among the rules"):
        sandbox.update_network({"allow_out": ["three.test"]})
    assert reached(Sandbox.create()) == ["one", "two"]


def test_what_is_unsupported_says_so(sandbox):
    for word, call in [
        ("metrics", sandbox.get_metrics),
        ("names for snapshots", lambda: sandbox.create_snapshot("name")),
        ("volumeMounts", lambda: Sandbox.create(volume_mounts={"/data": "volume"})),
        ("dnsServers", lambda: Sandbox.create(network={"dns_servers": ["dns.test"]})),
    ]:
        with pytest.raises(e2b.SandboxException, match=f"501: SPACE does not support .*{word}"):
            call()
    with pytest.raises(e2b.SandboxException, match="missing"):
        Sandbox.create("missing")
    assert listed() == [sandbox.sandbox_id]


# ---- Commands ----


def test_a_commands_output_and_status(sandbox):
    with pytest.raises(e2b.CommandExitException) as failed:
        sandbox.commands.run("echo $X; pwd >&2; cat; exit 3", envs={"X": "é"}, cwd="/usr")
    assert (failed.value.stdout, failed.value.stderr, failed.value.exit_code) == (
        "é\n",
        "/usr\n",
        3,
    )
    assert output(sandbox, "pwd") == "/root\n"
    assert output(sandbox, "id -un; pwd", user="nobody") == "nobody\n/\n"
    assert output(sandbox, "seq 1000000") == "".join(f"{n}\n" for n in range(1, 1_000_001))
    for wrong in [{"cwd": "/missing"}, {"user": "missing"}, {"shell": ["/missing"]}]:
        with pytest.raises(e2b.InvalidArgumentException, match="missing"):
            sandbox.commands.run("true", background=True, **wrong)


def test_background_commands(sandbox):
    script = "sleep 999 & echo $$ $!; wait"
    command = sandbox.commands.run(script, background=True, envs={"A": "b"}, cwd="/usr")
    pid, child = next(iter(command))[0].split()
    assert int(pid) == command.pid
    command.disconnect()
    (shown,) = sandbox.commands.list()
    assert (shown.pid, shown.args[-1], shown.envs) == (command.pid, script, {"A": "b"})
    assert shown.cwd == "/usr"
    with pytest.raises(e2b.InvalidArgumentException, match="stdin"):
        sandbox.commands.send_stdin(command.pid, "unheard")
    assert sandbox.commands.kill(command.pid)
    assert not sandbox.files.exists(f"/proc/{child}")
    assert not sandbox.commands.kill(command.pid)


def test_a_timeout_kills_the_command(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 999", timeout=0.2)
    eventually(lambda: not sandbox.commands.list(), "the command to end")


def test_input_arrives_whole_and_in_order(sandbox):
    command = sandbox.commands.run("cat >/input", background=True, stdin=True)
    pieces = [os.urandom(size) for size in [1, 3_000_000, 10, 1000, 300_000]]
    for piece in pieces[:3]:
        command.send_stdin(piece)
    sandbox.commands.stream_input(command.pid, pieces[3:])
    command.close_stdin()
    command.wait()
    assert sandbox.files.read("/input", format="bytes") == b"".join(pieces)


def test_input_stays_open_when_its_client_has_gone(sandbox):
    command = sandbox.commands.run("cat", background=True, stdin=True)
    command.disconnect()
    joined = sandbox.commands.connect(command.pid)
    sandbox.commands.send_stdin(command.pid, "heard")
    sandbox.commands.close_stdin(command.pid)
    assert joined.wait().stdout == "heard"


def test_a_slow_reader_misses_nothing_after_input(sandbox):
    size = 30_000_000
    script = f"until [ -e /go ]; do sleep 0.01; done; head -c {size} /dev/zero"
    command = sandbox.commands.run(script, background=True, stdin=True)
    command.send_stdin("takes control, and gives it back")
    sandbox.files.write("/go", "")
    result = command.wait()
    assert (len(result.stdout), result.stderr) == (size, "")


def test_a_terminal(sandbox):
    terminal = sandbox.pty.create(e2b.PtySize(rows=24, cols=80))
    terminal.disconnect()
    joined = sandbox.pty.connect(terminal.pid)
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=111))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = bytearray()
    assert joined.wait(on_pty=screen.extend).exit_code == 0
    assert b"30 111\r\n" in screen


def test_a_command_ends_with_its_sandbox(sandbox):
    command = sandbox.commands.run("sleep 999", background=True)
    sandbox.kill()
    with pytest.raises(e2b.TimeoutException, match="killed"):
        command.wait()


# ---- Files ----


def test_the_contents_of_files(sandbox):
    large = os.urandom(3_000_000) + b"\r\n--" * 1000
    for options in [{}, {"use_octet_stream": True}, {"gzip": True}]:
        for data in [large, b""]:
            assert sandbox.files.write("new/file", data, **options).path == "/root/new/file"
            assert sandbox.files.read("~/new/file", format="bytes") == data
    sandbox.files.write("streamed", io.BytesIO(large))
    assert b"".join(sandbox.files.read("streamed", format="stream")) == large
    names = ['/a "b" \\ é%41;\nname=x', "/-rf"]
    sandbox.files.write_files([{"path": name, "data": name} for name in names])
    assert [sandbox.files.read(name) for name in names] == names

    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.read("missing")
    for wrong in ["/usr", "/dev/zero"]:
        with pytest.raises(e2b.InvalidArgumentException, match=wrong):
            sandbox.files.read(wrong)
        with pytest.raises(e2b.InvalidArgumentException, match=wrong):
            sandbox.files.write(wrong, "text")


def test_files_need_nothing_of_the_template(tenant):
    tarball = images.tar(images.folder("etc"), images.file("etc/passwd", b"app:x:7:8::/app:\n"))
    tenant.node.space("template", "import", "-u", "app", "bare", "-", stdin=tarball).text()
    files = Sandbox.create("bare").files
    assert files.make_dir("/top/inner")
    assert not files.make_dir("/top/inner")
    files.write("/top/inner/file", "text", metadata={"Kind": "a=b"})
    moved = files.rename("/top/inner/file", "/top/other/moved")
    assert (moved.owner, moved.group, moved.size, moved.mode) == ("app", "8", 4, 0o644)
    assert (moved.permissions, moved.metadata) == ("-rw-r--r--", {"kind": "a=b"})
    assert [(each.path, each.type.value) for each in files.list("/top", depth=2)] == [
        ("/top/inner", "dir"),
        ("/top/other", "dir"),
        ("/top/other/moved", "file"),
    ]
    assert len(files.list("/top")) == 2
    assert files.write("/top/other/moved", "").metadata is None
    with pytest.raises(e2b.InvalidArgumentException):
        files.remove("")
    files.remove("/top")
    assert not files.exists("/top")


def test_links(sandbox):
    sandbox.commands.run("mkdir real; touch real/file; ln -s real link; ln -s nowhere broken")
    link, broken = sandbox.files.get_info("link"), sandbox.files.get_info("broken")
    assert (link.symlink_target, link.symlink_target_type) == ("/root/real", e2b.FileType.DIR)
    assert (broken.type, broken.symlink_target) == (e2b.FileType.SYMLINK, "nowhere")
    sandbox.files.remove("link/")
    assert sandbox.files.exists("real/file")


def test_watching_by_polling(sandbox):
    watch = sandbox.files.watch_dir("/srv", recursive=True, include_entry=True)
    sandbox.files.write("/srv/a/b/file", "text")
    created = {e.name: e.entry for e in watch.get_new_events() if e.type == Change.CREATE}
    assert {name: entry.path for name, entry in created.items()} == {
        name: f"/srv/{name}" for name in ["a", "a/b", "a/b/file"]
    }
    assert watch.get_new_events() == []
    sandbox.files.rename("/srv/a", "/srv/c")
    assert [(e.type, e.name) for e in watch.get_new_events()] == [
        (Change.RENAME, "a"),
        (Change.CREATE, "c"),
    ]
    sandbox.pause()
    sandbox.connect().files.remove("/srv/c/b/file")
    assert (Change.REMOVE, "c/b/file") in [(e.type, e.name) for e in watch.get_new_events()]
    watch.stop()
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.watch_dir("/missing")


def test_watching_as_a_stream_with_asyncio(sandbox):
    async def first_event():
        joined = await e2b.AsyncSandbox.connect(sandbox.sandbox_id)
        events = asyncio.Queue()
        watch = await joined.files.watch_dir("/srv", events.put_nowait)
        await joined.commands.run("mkdir /srv/new")
        event = await asyncio.wait_for(events.get(), PATIENCE)
        await watch.stop()
        return event.type, event.name

    assert asyncio.run(first_event()) == (Change.CREATE, "new")
    eventually(lambda: output(sandbox, "pgrep -cf 'guest [f]iles'; true") == "0\n", "its end")


def test_signed_links(tenant, sandbox):
    def use(method, url, body=None):
        target = urllib.parse.urlsplit(url)._replace(scheme="", netloc="").geturl()
        return tenant.request(method, target, body, {"Content-Type": "application/octet-stream"})

    assert use("POST", sandbox.upload_url("a b"), b"text").status == 200
    link = sandbox.download_url("a b", use_signature_expiration=1000)
    assert use("GET", link).body == b"text"
    assert use("POST", link, b"other").status == 401
    assert use("GET", link.replace("a%20b", ".profile")).status == 401
    assert use("GET", sandbox.download_url("a b", use_signature_expiration=-10)).status == 401
