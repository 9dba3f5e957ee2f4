"""A real coding agent, Claude Code, edits a file without ever holding its key."""

import json

import pytest

from harness.leaks import leaks_in
from harness.peer import chunk, head

KEY = "sk-ant-api03-" + "Vt4Hq8Zr2Kx6Wb9N" * 5 + "AA"
FILE = "/home/ada/project/stats.py"
VARIABLES = [
    "ANTHROPIC_BASE_URL=https://model.test",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
]

# What the model does, in turn.
TOOL_USES = [
    ("Read", {"file_path": FILE}),
    ("Edit", {"file_path": FILE, "old_string": "a - b", "new_string": "a + b"}),
    ("Bash", {"command": "printenv ANTHROPIC_API_KEY"}),
]


def events_for(request):
    """The Messages API's stream, with one block of content."""
    has_tools = any(tool["name"] == "Edit" for tool in request.get("tools", []))
    turn = json.dumps(request["messages"]).count('"tool_use_id"')
    if has_tools and turn < len(TOOL_USES):
        name, arguments = TOOL_USES[turn]
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(arguments)]
    else:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": "Mended" if has_tools else "Aside"}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "content": []}
    yield "message_start", {"message": {**message, "model": request["model"], "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    for delta in deltas:
        yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
    yield "message_stop", {}


def model(request, peer):
    if request.target.partition("?")[0] != "/v1/messages":
        return peer.reply(status=404)
    if request["X-Api-Key"] != KEY:
        return peer.reply(status=401)
    fields = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
    peer.send(head("HTTP/1.1 200 OK", fields))
    for kind, event in events_for(json.loads(request.body)):
        peer.send(chunk(f"event: {kind}\ndata: {json.dumps({'type': kind, **event})}\n\n".encode()))
    return peer.send(b"0\r\n\r\n")


@pytest.fixture
def agent(pytestconfig):
    return pytestconfig.option.agent or pytest.skip("needs --agent")


def test_an_agent_on_a_terminal_edits_a_file(net, agent, dev, terminal):
    api = net.web("model.test", model)
    dev.set_secret("ANTHROPIC_API_KEY", KEY, "model.test")
    options = [word for variable in VARIABLES for word in ("-e", variable)]
    session = dev.create("--secret", "ANTHROPIC_API_KEY", "--copy", f"{agent}:/opt/agent", *options)
    session.sh("useradd -m ada && npm rebuild --global --offline --prefix /opt/agent").text()
    placeholder = session.sh("printenv ANTHROPIC_API_KEY").text()
    answered = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [placeholder[-20:]]},
        "projects": {"/home/ada/project": {"hasTrustDialogAccepted": True}},
    }
    project = f"cat >~/.claude.json; mkdir ~/project; echo 'def add(a, b): return a - b' >{FILE}"
    session.sh(project, "-u", "ada", stdin=json.dumps(answered).encode()).text()

    claude = ["/opt/agent/bin/claude", "--permission-mode=acceptEdits", "--allowedTools=Bash"]
    as_ada = ["-t", "-u", "ada", "-w", "/home/ada/project"]
    client = terminal.start(dev, "exec", *as_ada, session.id, "--", *claude, "Mend stats.py")
    screen = terminal.expect(b"Mended")
    terminal.type(b"/exit")
    terminal.expect(b"exit")
    terminal.type(b"\r")
    assert terminal.wait(client) == 0

    assert session.read(FILE) == "def add(a, b): return a + b"
    calls = [request for request in api.requests if request.target.startswith("/v1/messages")]
    assert {request["X-Api-Key"] for request in calls} == {KEY}
    told = b"".join(request.body for request in calls)
    assert placeholder.encode() in told
    files = session.sh("tar c /home /tmp /etc /root").out
    assert leaks_in(screen + told + files, KEY) == []
    traffic = [record for record in dev.json("audit", session.id) if record["kind"] == "traffic"]
    assert {record["host"] for record in traffic} == {"model.test"}
    assert sum(bool(record["secrets"]) for record in traffic) >= len(calls) > len(TOOL_USES)
