"""Serves the code interpreter's HTTP API inside a sandbox: space_kernel.py PORT

It returns once it listens, and goes on in the background. The kernel runs on whatever Python the
template has, from 3.8 on, and needs only the standard library.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import socketserver
import sys
import uuid
from http.server import BaseHTTPRequestHandler
from typing import Any

from space_context import Context

MAX_CONTEXTS = 128

contexts = {"default": Context("default", os.getcwd())}


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def text_in(request: dict[str, Any], name: str) -> str:
    value = request.get(name) or ""
    if not isinstance(value, str):
        raise RefusalError(400, f"{name} must be a string")
    return value


def check_language(request: dict[str, Any]) -> None:
    language = text_in(request, "language").strip().lower()
    if language not in ("", "python"):
        raise RefusalError(501, f"SPACE runs only Python code, not {language!r}; use a command")


def find_context(name: str) -> Context:
    if name not in contexts:
        raise RefusalError(404, f"context {name!r} not found")
    return contexts[name]


def create_context(request: dict[str, Any]) -> Context:
    check_language(request)
    folder = os.path.abspath(text_in(request, "cwd"))
    if not os.path.isdir(folder):
        raise RefusalError(400, f"{folder!r} is no folder")
    if len(contexts) >= MAX_CONTEXTS:
        raise RefusalError(429, f"the sandbox already has {MAX_CONTEXTS} contexts")
    context = Context(str(uuid.uuid4()), folder)
    contexts[context.name] = context
    return context


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        self.close_connection = True
        try:
            self.route(self.path.strip("/").split("/"))
        except RefusalError as refusal:
            self.reply(str(refusal).encode(errors="replace"), refusal.status, "text/plain")

    do_GET = do_POST = do_DELETE = serve

    def route(self, parts: list[str]) -> None:
        request = self.read_request()
        shape = (self.command, parts[0], len(parts[1:2]), *parts[2:])
        answer: object = None
        if shape == ("POST", "execute", 0):
            self.execute(request)
            return
        if shape == ("GET", "contexts", 0):
            answer = [context.describe() for context in list(contexts.values())]
        elif shape == ("POST", "contexts", 0):
            answer = create_context(request).describe()
        elif shape == ("POST", "contexts", 1, "restart"):
            find_context(parts[1]).stop()
        elif shape == ("DELETE", "contexts", 1):
            find_context(parts[1]).stop()
            if parts[1] != "default":
                contexts.pop(parts[1], None)
        elif shape != ("GET", "health", 0):
            raise RefusalError(404, "the kernel has no such route")
        self.reply(json.dumps(answer).encode())

    def read_request(self) -> dict[str, Any]:
        if self.headers["Transfer-Encoding"]:
            raise RefusalError(411, "the request needs a Content-Length")
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            raise RefusalError(400, "the request is not a JSON object")
        return request

    def reply(self, body: bytes, status: int = 200, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def execute(self, request: dict[str, Any]) -> None:
        check_language(request)
        context = find_context(text_in(request, "context_id") or "default")
        code = text_in(request, "code")
        variables = request.get("env_vars") or {}
        if not isinstance(variables, dict) or not all(
            name and "=" not in name and isinstance(value, str) and "\0" not in name + value
            for name, value in variables.items()
        ):
            raise RefusalError(400, "env_vars must be an object of strings")
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        context.execute(code, variables, self.connection, self.send_chunk)
        self.send_chunk(b"")

    def send_chunk(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_: Any) -> None:
        pass


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


def main() -> None:
    try:
        server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    except OSError as problem:
        if problem.errno != errno.EADDRINUSE:
            raise
        shutil.rmtree(os.path.dirname(__file__))  # Another has just started.
        return
    if os.fork() != 0:
        os._exit(0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    server.serve_forever(poll_interval=3600)


if __name__ == "__main__":
    main()
