"""The framing, written apart from the product's so that tests can also say what it never would."""

import importlib.util
import socket
import struct
import subprocess
from pathlib import Path

from .waiting import PATIENCE

HELLO, OPEN, EVENT, DATA, CREDIT, CLOSE = range(6)
INPUT, OUTPUT, ERRORS = range(3)
HEADER = struct.Struct("<IIBB2s")
WINDOW = 1 << 20


def compile_schema(folder):
    messages = Path(__file__).resolve().parents[3] / "messages"
    subprocess.run(["protoc", f"-I{messages}", f"--python_out={folder}", "api.proto"], check=True)
    spec = importlib.util.spec_from_file_location("api_pb2", folder / "api_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def frame(stream, kind, payload=b"", *, channel=INPUT, length=None):
    length = len(payload) if length is None else length
    return HEADER.pack(length, stream, kind, channel, b"SP") + payload


def hello(oldest=1, newest=1):
    return frame(0, HELLO, bytes([0x08, oldest, 0x10, newest]))


class Connection:
    def __init__(self, path, pb, first_bytes):
        self.pb = pb
        self.last_stream = 0
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.reader = self.socket.makefile("rb")
        self.send(first_bytes)

    def close(self):
        self.reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def open(self, **request):
        self.last_stream += 1
        self.send(frame(self.last_stream, OPEN, self.pb.Request(**request).SerializeToString()))
        return self.last_stream

    def open_in(self, session, **request):
        return self.open(session_call={"session": session.id.encode(), "request": request})

    def collect(self, stream):
        """Reads to the close of a stream, giving no credit. Returns its data and its reply."""
        data = b""
        while header := self.reader.read(HEADER.size):
            length, arrived, kind, _, _ = HEADER.unpack(header)
            payload = self.reader.read(length)
            if arrived == stream and kind == DATA:
                data += payload
            elif arrived == stream and kind == CLOSE:
                return data, self.pb.Reply.FromString(payload)
        raise AssertionError(f"the node hung up without closing stream {stream}")

    def call(self, **request):
        return self.collect(self.open(**request))[1]
