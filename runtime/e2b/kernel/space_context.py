"""A context: one Python process, which runs one piece of code at a time."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

PIECE_BYTES = 1 << 20  # No less than a pipe holds.

# Read now, since code may well clear /tmp before another context starts.
FOLDER = os.path.dirname(os.path.abspath(__file__))
SOURCES = {}
for module in ["space_charts", "space_results", "space_worker"]:
    with open(f"{FOLDER}/{module}.py", encoding="utf-8") as source:
        SOURCES[module] = source.read()

BOOTSTRAP = """
import json, sys, types
for name, text in json.loads(sys.stdin.readline()).items():
    sys.modules[name] = types.ModuleType(name)
    exec(compile(text, name, "exec"), vars(sys.modules[name]))
sys.modules["space_worker"].main()
"""


def line_of(**event: Any) -> bytes:
    return json.dumps(event).encode() + b"\n"


class Output:
    """A worker's stdout or stderr, which its children share."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.descriptor, self.their_end = os.pipe()
        os.set_blocking(self.descriptor, False)
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.has_ended = False

    def pass_on(self, send: Callable[[bytes], None]) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.descriptor, PIECE_BYTES)
            self.has_ended = not data
            if text := self.decoder.decode(data):
                send(line_of(type=self.name, text=text, timestamp=time.time_ns()))


class Worker:
    def __init__(self, folder: str) -> None:
        self.outputs = [Output("stdout"), Output("stderr")]
        self.channel, theirs = socket.socketpair()
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", BOOTSTRAP],
                stdin=theirs.fileno(),
                stdout=self.outputs[0].their_end,
                stderr=self.outputs[1].their_end,
                cwd=folder,
                start_new_session=True,
            )
        except OSError:
            self.close()
            raise
        finally:
            theirs.close()
            for output in self.outputs:
                os.close(output.their_end)
        self.tell(SOURCES)

    def tell(self, message: object) -> None:
        with contextlib.suppress(OSError):  # Its end shows when it is read.
            self.channel.sendall(json.dumps(message).encode() + b"\n")

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.channel.close()
        for output in self.outputs:
            os.close(output.descriptor)

    def relay(self, client: socket.socket, send: Callable[[bytes], None]) -> bool:
        """Until the empty line that ends an execution. False if the worker ends first."""
        unfinished = b""
        listeners = [client]
        has_begun = False  # An interrupt before that would be lost.
        while self.process.poll() is None:
            pipes = [output.descriptor for output in self.outputs if not output.has_ended]
            # Its children may keep the channel open, hence the timeout.
            watched: list[Any] = [self.channel, *pipes, *(listeners if has_begun else [])]
            ready = select.select(watched, [], [], 1)[0]
            if client in ready:
                listeners.clear()
                self.signal(signal.SIGINT)
            data = None
            if self.channel in ready:
                data = b""
                with contextlib.suppress(OSError):
                    data = self.channel.recv(PIECE_BYTES)
            for output in self.outputs:
                output.pass_on(send)
            if data == b"":
                break
            *lines, unfinished = (unfinished + (data or b"")).split(b"\n")
            for line in lines:
                if not line:
                    return True
                has_begun = True
                send(line + b"\n")
        for output in self.outputs:
            output.pass_on(send)
        return False


class Context:
    def __init__(self, name: str, folder: str) -> None:
        self.name = name
        self.folder = folder
        self.turn = threading.Lock()
        self.worker: Worker | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.name, "language": "python", "cwd": self.folder}

    def execute(
        self,
        code: str,
        variables: dict[str, str],
        client: socket.socket,
        send: Callable[[bytes], None],
    ) -> None:
        """The code is interrupted if the client hangs up."""
        with self.turn:
            if select.select([client], [], [], 0)[0]:
                return
            try:
                self.worker = self.worker or Worker(self.folder)
            except OSError as problem:
                why = f"cannot start the context: {problem}"
            else:
                self.worker.tell({"code": code, "variables": variables})
                if self.worker.relay(client, send):
                    return
                why = f"the context ended with status {self.discard()}, and its variables are gone"
            send(line_of(type="error", name="ContextError", value=why, traceback=""))

    def stop(self) -> None:
        """The next execution starts afresh."""
        while True:
            if worker := self.worker:
                worker.signal(signal.SIGKILL)
            if self.turn.acquire(timeout=0.1):
                break
        try:
            self.discard()
        finally:
            self.turn.release()

    def discard(self) -> int:
        worker, self.worker = self.worker, None
        if not worker:
            return 0
        worker.signal(signal.SIGKILL)
        worker.close()
        return worker.process.wait()
