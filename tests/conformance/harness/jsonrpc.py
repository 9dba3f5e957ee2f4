"""`space mcp`, spoken to line by line, so that tests can also say what no SDK would."""

import itertools
import json

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class McpServer:
    def __init__(self, space, *options, **popen):
        self.process = space.start("mcp", "--backend", space.node.backend, *options, **popen)
        self.ids = itertools.count(1)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def begin(self, tool, /, **arguments):
        """Returns the request's id."""
        params = {"name": tool, "arguments": arguments, "_meta": META}
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": "tools/call", "params": params}
        self.send(request)
        return request["id"]

    def call(self, tool, /, **arguments):
        asked = self.begin(tool, **arguments)
        response = self.receive()
        assert response["id"] == asked
        return response["result"]

    def text(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result["isError"], result
        return result["content"][0]["text"]

    def error(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"], result
        return result["content"][0]["text"]
