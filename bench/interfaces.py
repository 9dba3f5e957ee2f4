"""For the row `interfaces`: does the operation that each line of stdin names through the interface
that it names, and prints the seconds that it took, or 0 if the interface lacks it."""

import http.client
import json
import os
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from space_client import Client

SPACE, HOST_FOLDER, GATEWAY = sys.argv[1:]
CONTENTS = {name: Path(HOST_FOLDER + name).read_bytes() for name in ("small", "large")}
SCRIPTS = {
    "shell": "echo a && echo b",
    "output": "head -c 16777216 /dev/zero",
    "list_folder": "ls -lA /many",
    "fill_folder": "mkdir /many && cd /many && seq 10000 | xargs touch",
}


class Interface:
    """Each has a session of its own. What it lacks raises NotImplementedError."""

    def shell(self, script: str) -> object:
        raise NotImplementedError

    def list_folder(self) -> object:
        return self.shell(SCRIPTS["list_folder"])

    def write(self, name: str) -> object:
        raise NotImplementedError

    def read(self, name: str) -> object:
        raise NotImplementedError

    def create(self) -> str:
        raise NotImplementedError

    def branch(self) -> str:
        raise NotImplementedError

    def remove(self, session: str) -> object:
        raise NotImplementedError

    def snapshot(self) -> str:
        raise NotImplementedError

    def rollback(self, snapshot: str) -> object:
        raise NotImplementedError

    def pause_and_resume(self) -> object:
        raise NotImplementedError

    def sessions(self) -> object:
        raise NotImplementedError


class Python(Interface):
    def __init__(self) -> None:
        self.client = Client()
        self.session = self.client.create()
        self.made = self.session

    def shell(self, script: str) -> object:
        return self.session.run(script, check=True)

    def write(self, name: str) -> None:
        self.session.write_file(f"/{name}", CONTENTS[name])

    def read(self, name: str) -> object:
        return self.session.read_file(f"/{name}")

    def create(self) -> str:
        self.made = self.client.create()
        return self.made.id

    def branch(self) -> str:
        (self.made,) = self.session.branch()
        return self.made.id

    def remove(self, session: str) -> None:
        assert session == self.made.id
        self.made.remove()

    def snapshot(self) -> str:
        return self.session.snapshot().id

    def rollback(self, snapshot: str) -> object:
        return self.session.rollback(snapshot)

    def pause_and_resume(self) -> object:
        return self.session.pause(), self.session.resume()

    def sessions(self) -> object:
        return self.client.sessions()


class Cli(Interface):
    def __init__(self) -> None:
        self.id = self.create()

    def space(self, *words: str) -> bytes:
        return subprocess.check_output([SPACE, *words], stdin=subprocess.DEVNULL, close_fds=False)

    def shell(self, script: str) -> object:
        return self.space("exec", self.id, "--", "/bin/sh", "-c", script)

    def write(self, name: str) -> object:
        return self.space("cp", HOST_FOLDER + name, f"{self.id}:/{name}")

    def read(self, name: str) -> object:
        return self.space("cp", f"{self.id}:/{name}", HOST_FOLDER + "copy")

    def create(self) -> str:
        return self.space("create").decode().strip()

    def branch(self) -> str:
        return self.space("branch", self.id).decode().strip()

    def remove(self, session: str) -> object:
        return self.space("rm", session)

    def snapshot(self) -> str:
        return self.space("snapshot", self.id).decode().strip()

    def rollback(self, snapshot: str) -> object:
        return self.space("rollback", self.id, snapshot)

    def pause_and_resume(self) -> object:
        return self.space("pause", self.id), self.space("resume", self.id)

    def sessions(self) -> object:
        return self.space("ls")


class Mcp(Interface):
    def __init__(self) -> None:
        self.server = subprocess.Popen(
            [SPACE, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.ask(self.request("initialize", protocolVersion="2025-11-25"))
        self.shell("true")
        self.writes = {
            name: self.request(
                "tools/call",
                name="write_file",
                arguments={"path": f"/{name}", "content": data.hex()[: len(data)]},
            )
            for name, data in CONTENTS.items()
        }

    def request(self, method: str, **params: object) -> bytes:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.dumps(message).encode() + b"\n"

    def ask(self, line: bytes) -> Any:
        assert self.server.stdin
        assert self.server.stdout
        self.server.stdin.write(line)
        self.server.stdin.flush()
        result = json.loads(self.server.stdout.readline())["result"]
        assert not result.get("isError"), result
        return result

    def call(self, tool: str, **arguments: object) -> str:
        result = self.ask(self.request("tools/call", name=tool, arguments=arguments))
        return str(result["content"][0]["text"])

    def shell(self, script: str) -> object:
        return self.call("run", command=script)

    def write(self, name: str) -> object:
        return self.ask(self.writes[name])

    def read(self, name: str) -> object:
        if name == "large":
            raise NotImplementedError
        return self.call("read_file", path=f"/{name}")

    def branch(self) -> str:
        return self.call("branch")

    def remove(self, session: str) -> object:
        return self.call("remove_branch", session=session)

    def snapshot(self) -> str:
        return self.call("snapshot")

    def rollback(self, snapshot: str) -> object:
        return self.call("rollback", snapshot=snapshot)


class E2b(Interface):
    """Plain HTTP, since an SDK's own time would hide the server's."""

    def __init__(self) -> None:
        self.connection = http.client.HTTPConnection(GATEWAY)
        self.id = self.create()
        self.token = self.api("GET", f"/sandboxes/{self.id}")["envdAccessToken"]

    def ask(self, method: str, path: str, body: bytes, headers: dict[str, str]) -> bytes:
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer
        return answer

    def api(self, method: str, path: str, **fields: object) -> Any:
        body = json.dumps(fields).encode() if method == "POST" else b""
        answer = self.ask(method, path, body, {"X-API-Key": os.environ["E2B_API_KEY"]})
        return json.loads(answer or b"{}")

    def inside(self, method: str, path: str, kind: str, body: bytes = b"") -> bytes:
        headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.token}
        return self.ask(method, path, body, headers | {"Content-Type": f"application/{kind}"})

    def shell(self, script: str) -> None:
        order = json.dumps({"process": {"cmd": "/bin/sh", "args": ["-c", script]}, "stdin": False})
        body = struct.pack(">BI", 0, len(order)) + order.encode()
        events = self.inside("POST", "/process.Process/Start", "connect+json", body)
        assert b'"exit status 0"' in events[-200:], events[-200:]

    def list_folder(self) -> object:
        return self.inside("POST", "/filesystem.Filesystem/ListDir", "json", b'{"path": "/many"}')

    def write(self, name: str) -> object:
        return self.inside("POST", f"/files?path=/{name}", "octet-stream", CONTENTS[name])

    def read(self, name: str) -> object:
        return self.inside("GET", f"/files?path=/{name}", "octet-stream")

    def create(self) -> str:
        return str(self.api("POST", "/v2/sandboxes", templateID="base")["sandboxID"])

    def branch(self) -> str:
        return str(self.api("POST", f"/sandboxes/{self.id}/fork")[0]["sandbox"]["sandboxID"])

    def remove(self, session: str) -> object:
        return self.api("DELETE", f"/sandboxes/{session}")

    def snapshot(self) -> str:
        return str(self.api("POST", f"/sandboxes/{self.id}/snapshots")["snapshotID"])

    def pause_and_resume(self) -> object:
        return [self.api("POST", f"/sandboxes/{self.id}/{step}") for step in ("pause", "connect")]

    def sessions(self) -> object:
        return self.api("GET", "/v2/sandboxes")


def seconds_of(work: Callable[..., Any], *arguments: str) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = work(*arguments)
    return time.perf_counter() - start, outcome


def measure(through: Interface, operation: str) -> float:
    match operation.split("_"):
        case ["create" | "branch"]:
            taken, made = seconds_of(through.create if operation == "create" else through.branch)
            through.remove(made)
        case ["remove"]:
            taken, _ = seconds_of(through.remove, through.branch())
        case ["snapshot"]:
            taken, _ = seconds_of(through.snapshot)
        case ["rollback"]:
            taken, _ = seconds_of(through.rollback, through.snapshot())
        case ["pause"]:
            taken, _ = seconds_of(through.pause_and_resume)
        case ["list"]:
            taken, _ = seconds_of(through.sessions)
        case ["list", "folder"]:
            taken, _ = seconds_of(through.list_folder)
        case ["write", name]:
            taken, _ = seconds_of(through.write, name)
        case ["read", name]:
            Path(HOST_FOLDER + "copy").unlink(missing_ok=True)
            taken, _ = seconds_of(through.read, name)
        case _:
            taken, _ = seconds_of(through.shell, SCRIPTS[operation])
    return taken


def main() -> None:
    mcp = Mcp()
    interfaces = {"Python": Python(), "CLI": Cli(), "MCP": mcp, "E2B": E2b()}
    for line in sys.stdin:
        name, operation = line.split()
        try:
            print(measure(interfaces[name], operation), flush=True)
        except NotImplementedError:
            print(0, flush=True)
    mcp.server.communicate()


main()
