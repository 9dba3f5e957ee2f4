"""`space mcp`: with the official SDK, and line by line for what that would never send."""

import asyncio
import base64
import json
import os
import re
import signal
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from harness.jsonrpc import META, McpServer
from harness.waiting import PATIENCE, eventually

MANUAL = (Path(__file__).parents[2] / "docs/mcp.md").read_text()


def sdk_client(node, args, cwd=None, **options):
    env = {"SPACE_ADDR": f"unix:{node.socket}"}
    server = StdioServerParameters(command=str(node.bin / "space"), args=args, env=env, cwd=cwd)
    return Client(server, **options)


async def text_of(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


@pytest.fixture
def server(space):
    return McpServer(space)


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_sdk_works_with_the_manuals_example(node, space, tmp_path, mode, revision):
    config = json.loads(re.search(r"```json\n(.*?)```", MANUAL, re.DOTALL)[1])
    (tmp_path / "note").write_text("one\n")

    async def work():
        args = config["mcpServers"]["space"]["args"]
        async with sdk_client(node, args, tmp_path, mode=mode) as client:
            assert client.protocol_version == revision
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == re.findall(r"^\| `(\w+)` \|", MANUAL, re.MULTILINE)
            assert tools["run"].input_schema["required"] == ["command"]
            assert space.session_ids() == set()

            before = await text_of(client, "snapshot")
            await text_of(client, "edit_file", path="note", old_text="one", new_text="two")
            assert await text_of(client, "diff", path=".") == "M /src/note\n"
            assert "-one\n+two\n" in await text_of(client, "diff", since=before, patch=True)
            first, second = (await text_of(client, "branch", count=2)).split()
            await text_of(client, "write_file", path="note", content="three", session=first)
            undo = (await text_of(client, "rollback", snapshot=before)).split()[-1]
            reads = [text_of(client, "read_file", path="note", session=s) for s in (first, second)]
            assert await asyncio.gather(*reads) == ["three", "two\n"]
            assert await text_of(client, "run", command="cat note") == "one\n"
            await text_of(client, "rollback", snapshot=undo)
            assert await text_of(client, "run", command="cat note") == "two\n"
            await text_of(client, "remove_branch", session=second)
            assert len(space.session_ids()) == 2
            with pytest.raises(MCPError, match="unknown tool"):
                await client.call_tool("allow", {})

    asyncio.run(work())
    eventually(lambda: [s["state"] for s in space.json("ls")] == ["suspended"], "the main to stay")
    assert [s for s in space.json("history") if s["kind"] == "user"] == []


def test_calls_run_side_by_side_and_a_cancelled_one_is_killed(node, space):
    async def work():
        async with sdk_client(node, ["mcp"]) as client:
            wait = "touch /$$.here; until [ $(ls /*.here | wc -l) = 4 ]; do sleep 0.01; done"
            await asyncio.gather(*(text_of(client, "run", command=wait) for _ in range(4)))
            assert len(space.session_ids()) == 1

            async def await_sleepers(count):
                probe = "grep -lx sleep /proc/[0-9]*/comm 2>/dev/null | wc -l"
                while int(await text_of(client, "run", command=probe)) != count:
                    await asyncio.sleep(0.01)

            call = asyncio.create_task(
                text_of(client, "run", command="setsid sleep 600 & sleep 600")
            )
            await await_sleepers(2)
            call.cancel()
            await await_sleepers(0)

    asyncio.run(work())


def test_commands(server):
    assert server.text("run", command="true") == "[exit status 0]\n"
    assert server.text("run", command="echo  a b") == "a b\n"
    assert server.text("run", command="cd /tmp") == "[exit status 0]\n"
    assert server.text("run", command="pwd", workdir="/etc", timeout="5") == "/etc\n"
    assert server.error("run", command="echo oh >&2; exit 3") == "oh\n[exit status 3]\n"
    assert "not found" in server.error("run", command="no-such-program")
    assert "/nowhere" in server.error("run", command="true", workdir="/nowhere")
    assert server.text("run", command="wc -c", stdin="x" * 3_000_000) == "3000000\n"
    assert server.text("run", command=r"printf 'a\377\0b'") == "a\ufffd\0b"
    assert "timed out after 1s" in server.error("run", command="sleep 600", timeout=1)


def test_background_processes(server):
    command = "echo ready; until [ -e /go ]; do sleep 0.01; done; echo done; exit 4"
    process = int(server.text("run", command=command, background=True).split()[-1])
    running = "ready\n[still running; for what follows: offset=6]\n"
    eventually(lambda: server.text("process_output", process=process) == running, "its output")
    server.text("run", command="touch /go")
    ended = server.text("process_output", process=process, offset=6, wait=60)
    assert ended == "done\n[exit status 4]\n"

    process = int(server.text("run", command="sleep 600", background=True).split()[-1])
    server.text("kill_process", process=process)
    assert "exit status 137" in server.text("process_output", process=process)
    assert "no process 99" in server.error("process_output", process=99)


def test_long_output_is_cut_and_all_of_it_can_be_read(server):
    whole = "".join(f"{number}€€\n" for number in range(1, 10_001))
    shown = server.text("run", command="seq 10000 | sed 's/$/€€/'")
    start, left_out, output, offset, end = re.fullmatch(
        r"(.*)\[(\d+) bytes are left out.*output=(\d+) offset=(\d+)\]\n(.*)", shown, re.DOTALL
    ).groups()
    assert len(shown.encode()) < 25 << 10
    assert whole.endswith(end)
    assert len((start + end).encode()) + int(left_out) == len(whole.encode())
    while offset:
        page = server.text("read_output", output=int(output), offset=int(offset))
        note = re.search(r"\[\d+ more bytes: output=\d+ offset=(\d+)\]\n$", page)
        offset = note and note[1]
        start += page[: note.start()] if note else page
        start = start.encode()[: int(offset or 1 << 30)].decode()  # Less the note's own newline.
    assert start == whole
    assert "no output 7" in server.error("read_output", output=7)


def test_files(server):
    path = "-odd dir/it's $HOME"
    server.text("write_file", path=path, content="a\r\nb\r\na\r\n")
    assert "2 times" in server.error("edit_file", path=path, old_text="a", new_text="c")
    assert "not in the file" in server.error("edit_file", path=path, old_text="z", new_text="")
    server.text("edit_file", path=path, old_text="a\nb", new_text="a\nc\nd")
    server.text("edit_file", path=path, old_text="a", new_text="é", replace_all=True)
    assert server.text("read_file", path=path) == "é\r\nc\r\nd\r\né\r\n"
    page = server.text("read_file", path=path, line=2, lines=2)
    assert page == "c\r\nd\r\n[the file goes on: line=4]\n"

    server.text("run", command="echo old >real; chmod 751 real; ln -s real link; seq 99999 >long")
    server.text("write_file", path="link", content="")
    assert server.text("run", command="stat -c '%a %s' real; ls -d .space* 2>&- || :") == "751 0\n"
    *lines, note = server.text("read_file", path="long").splitlines()
    assert note == f"[the file goes on: line={int(lines[-1]) + 1}]"

    assert "no such file" in server.error("read_file", path="/nowhere")
    assert "not a regular file" in server.error("read_file", path="/dev/zero")
    assert "not a regular file" in server.error("write_file", path="/etc", content="")
    assert "not text" in server.error("read_file", path="/bin/sh")
    server.text("run", command=r"printf '\211PNG\r\n\0\377' >image")
    (image,) = server.call("read_file", path="image")["content"]
    assert (image["mimeType"], base64.b64decode(image["data"])) == (
        "image/png",
        b"\x89PNG\r\n\0\xff",
    )


def test_a_write_has_the_users_rights(space):
    server = McpServer(space, "-u", "nobody", "-w", "/tmp")
    server.text("run", command="echo old >locked; chmod 444 locked; ln -s made/new link")
    assert "denied" in server.error("write_file", path="locked", content="new")
    server.text("write_file", path="link", content="new")
    shown = server.text("run", command="cat locked; ls -A . made; stat -c '%U %a' made made/new")
    assert shown == "old\n.:\nlink\nlocked\nmade\n\nmade:\nnew\nnobody 755\nnobody 644\n"


def test_edits_at_once_lose_nothing(server):
    server.text("write_file", path="/list", content="a b c d e f")
    for letter in "abcdef":
        server.begin("edit_file", path="/list", old_text=letter, new_text=letter.upper())
    assert not any(server.receive()["result"]["isError"] for _ in "abcdef")
    assert server.text("read_file", path="/list") == "A B C D E F"


@pytest.mark.trust(14)
def test_the_model_gets_no_more_than_the_server_was_given(net, space, canary):
    net.web("allowed.test")
    closed = net.web("closed.test")
    wider = space.create("--name", "wider", "--allow", "closed.test")
    its_snapshot = wider.snapshot()
    server = McpServer(space, "--allow", "allowed.test", "-u", "nobody")

    fetch = "python3 -c 'import urllib.request as u; print(u.urlopen(\"http://{}.test\").read())'"
    branch = server.text("branch")
    assert server.text("run", command=fetch.format("allowed"), session=branch) == "b'hello'\n"
    assert "denied closed.test:80" in server.error("run", command=fetch.format("closed"))
    for name in [wider.id, "wider"]:
        assert "no session" in server.error("run", command="true", session=name)
        assert "no session" in server.error("branch", session=name)
        assert "no branch" in server.error("remove_branch", session=name)
    for tool, key in [("rollback", "snapshot"), ("branch", "snapshot"), ("diff", "since")]:
        assert "no snapshot" in server.error(tool, **{key: its_snapshot})
    assert "no argument 'allow'" in server.error("run", command="true", allow="closed.test")
    assert "no such file" in server.error("read_file", path=str(canary))
    assert "denied" in server.error("write_file", path="/etc/passwd", content="")
    assert "must start with" in server.error("page_text", url="--no-sandbox")
    assert "template 'browser'" in server.error("page_text", url="http://allowed.test")
    assert "at most 32" in server.error("branch", count=32)
    assert closed.requests == []


def request(method, params=None, **more):
    return {"jsonrpc": "2.0", "id": "x", "method": method, "params": params or {}, **more}


def test_bad_messages_get_errors_and_harm_nothing(server, space):
    future = {**META, "io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    deep = b"[" * 200_000 + b"]" * 200_000
    for message, code, echoed in [
        (b"{", -32700, None),
        (b'"\xff"', -32700, None),
        (deep, -32600, None),
        (b" " * (33 << 20) + b"1", -32600, None),
        (b'{"jsonrpc":"2.0","method":"ping","id":%s}' % deep, -32600, None),
        (request("ping", id=None), -32600, None),
        (request("ping", jsonrpc="1.0"), -32600, "x"),
        (request(7), -32600, "x"),
        (request("resources/list", {"_meta": META}), -32601, "x"),
        (request("tools/list"), -32602, "x"),
        (request("tools/list", [1]), -32602, "x"),
        (request("tools/list", {"_meta": future}), -32022, "x"),
        (request("tools/call", {"_meta": META}), -32602, "x"),
        (request("tools/call", {"_meta": META, "name": "run", "arguments": "ls"}), -32602, "x"),
        (request("initialize"), -32602, "x"),
    ]:
        server.send(message)
        response = server.receive()
        assert (response["error"]["code"], response["id"]) == (code, echoed)
    for unanswered in [
        b"\r",
        {"jsonrpc": "2.0", "id": 1, "result": {}},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 5}},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": 5},
    ]:
        server.send(unanswered)
    assert "`command` is required" in server.error("run")
    assert "must be a string" in server.error("run", command=["ls"])
    assert "from 1 to 86400" in server.error("run", command="true", timeout=1e30)
    assert "is empty" in server.error("run", command=" ")
    assert space.session_ids() == set()
    assert server.call("run", command="a\0b")["isError"]
    assert server.text("run", command="echo fine") == "fine\n"


@pytest.mark.parametrize("asked", ["2024-11-05", "2025-06-18", "1999-01-01"])
def test_initialize_agrees_on_a_revision(server, asked):
    server.send(request("initialize", {"protocolVersion": asked, "capabilities": {}}))
    agreed = server.receive()["result"]["protocolVersion"]
    assert agreed == ("2025-11-25" if asked < "2024" else asked)


def test_the_revision_that_has_batches_gets_them(server):
    def call(number, command):
        return request("tools/call", {"name": "run", "arguments": {"command": command}}, id=number)

    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}
    server.send([request("ping")])
    assert server.receive()["error"]["code"] == -32600
    server.send(request("initialize", {"protocolVersion": "2025-03-26", "capabilities": {}}))
    server.receive()
    server.send([cancel])
    server.send([call(1, "echo one"), call(2, "sleep 600"), request("ping"), 7, cancel])
    answers = {answer["id"]: answer for answer in server.receive()}
    assert answers.keys() == {1, "x", None}
    assert answers[1]["result"]["content"][0]["text"] == "one\n"
    for refused in [[], [cancel] * 1025]:
        server.send(refused)
        assert server.receive()["error"]["code"] == -32600


def test_a_long_call_reports_progress(node):
    async def work():
        async with sdk_client(node, ["mcp"]) as client:
            reports = asyncio.Queue()

            async def on_progress(progress, total, message):
                reports.put_nowait((progress, message))

            wait = {"command": "until [ -e /go ]; do sleep 0.05; done"}
            call = asyncio.create_task(client.call_tool("run", wait, progress_callback=on_progress))
            seconds, message = await asyncio.wait_for(reports.get(), PATIENCE)
            assert seconds >= 1
            assert message.startswith("running for ")
            await text_of(client, "run", command="touch /go")
            assert not (await call).is_error

    asyncio.run(work())


def test_a_write_that_is_cancelled_before_it_begins_does_not_happen(server):
    # This `tail` holds the edit up, and so the write.
    tail = "#!/bin/sh\ntouch /here; until [ -e /go ]; do sleep 0.01; done; echo a"
    install = "touch /first; cd /usr/local/bin; cat >tail; chmod +x tail"
    server.text("run", command=install, stdin=tail)
    server.begin("edit_file", path="/first", old_text="a", new_text="b")
    server.text("run", command="until [ -e /here ]; do sleep 0.01; done")
    second = server.begin("write_file", path="/second", content="")
    server.text("run", command="true")
    params = {"requestId": second}
    server.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})
    server.begin("run", command="touch /go")
    assert not any(server.receive()["result"]["isError"] for _ in range(2))
    server.text("write_file", path="/third", content="")
    assert "no such file" in server.error("read_file", path="/second")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_server_leaves_the_agents_files_and_what_the_user_made(space, how):
    server = McpServer(space, "--name", "agent", start_new_session=True)
    server.text("write_file", path="/work", content="hours")
    server.text("snapshot")
    server.text("branch", count=2)
    saved = space.branch("agent")
    server.begin("run", command="sleep 600")
    os.killpg(server.process.pid, how)
    assert server.process.stdout.read() == b""
    (main,) = space.json("inspect", "agent")
    assert space.session_ids() == {saved.id, main["id"]}
    assert [s for s in space.json("history") if s["kind"] == "user"] == []
    assert main["id"] in server.process.stderr.read().decode()
    assert round((main["expires_unix_ms"] - main["created_unix_ms"]) / 3_600_000) == 24
    assert main["state"] == "suspended"
    assert space("exec", "agent", "--", "cat", "/work").text() == "hours"
    assert "space rm agent" in McpServer(space, "--name", "agent").error("run", command="true")


def test_a_session_that_was_only_read_is_removed(server, space):
    server.text("read_file", path="/etc/passwd")
    server.process.communicate()
    assert space.session_ids() == set()


@pytest.mark.parametrize(("options", "hours"), [((), 24), (("--ttl", "2h"), 2)])
def test_sessions_expire_should_nothing_remove_them(space, options, hours):
    McpServer(space, *options).text("branch")
    lives = [s["expires_unix_ms"] - s["created_unix_ms"] for s in space.json("ls")]
    assert [round(life / 3_600_000) for life in lives] == [hours, hours]


def test_keep_keeps_them_for_good(space):
    server = McpServer(space, "--keep")
    snapshot, branch = server.text("snapshot"), server.text("branch")
    _, said = server.process.communicate()
    assert server.process.returncode == 0
    assert (
        space.session_ids() == set(re.findall(r"keeping session (\w+)", said.decode())) > {branch}
    )
    assert not any(session["expires_unix_ms"] for session in space.json("ls"))
    assert snapshot in space.snapshot_ids()


def test_a_main_session_that_has_gone_is_told_of_and_replaced(server, space):
    server.text("run", command="touch /old")
    space("rm", *space.session_ids()).text()
    assert "the next call makes a new one" in server.error("run", command="true")
    assert "no such file" in server.error("read_file", path="/old")


def test_a_template_without_bash_and_a_restart_of_spaced(start_node):
    node = start_node()
    server = McpServer(node.space)
    server.begin("run", command="touch /here; until [ -e /go ]; do sleep 0.01; done; echo done")
    eventually(lambda: not server.call("read_file", path="/here")["isError"], "its start")
    node.restart(signal.SIGKILL)
    server.begin("write_file", path="/go", content="")
    texts = {server.receive()["result"]["content"][0]["text"] for _ in range(2)}
    assert {text.splitlines()[-1] for text in texts} == {"wrote 0 bytes", "done"}
    server.process.communicate()
    assert [session["state"] for session in node.space.json("ls")] == ["suspended"]
