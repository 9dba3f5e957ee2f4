"""Runs a context's code. Orders come on stdin, a socket, and events go back on it as JSON lines."""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import importlib.util
import inspect
import io
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any, BinaryIO

import space_results


class Events:
    def __init__(self, channel: BinaryIO) -> None:
        self.channel = channel
        self.lock = threading.RLock()
        self.pid = os.getpid()

    def write(self, line: bytes) -> None:
        if os.getpid() != self.pid:
            return
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        # An interrupt must not cut a line.
        held = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self.lock:
                self.channel.write(line + b"\n")
                self.channel.flush()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, held)

    def send(self, kind: str, **fields: Any) -> None:
        self.write(json.dumps({"type": kind, **space_results.plain(fields)}).encode())

    def show(self, bundle: dict[str, Any], is_main: bool = False) -> None:
        if bundle:
            self.send("result", is_main_result=is_main, **space_results.by_format(bundle))

    def fail(self, problem: BaseException) -> None:
        frames = problem.__traceback__
        while frames and not frames.tb_frame.f_code.co_filename.startswith(("<cell", "<ipython")):
            frames = frames.tb_next
        lines = traceback.format_exception(type(problem), problem, frames)
        self.send(
            "error", name=type(problem).__name__, value=str(problem), traceback="".join(lines)
        )


class PlainShell:
    """For a template without IPython."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.loop: Any = None
        sys.modules["__main__"] = self.module = types.ModuleType("__main__")
        vars(builtins)["display"] = self.display

    def display(self, *values: object) -> None:
        for value in values:
            self.events.show(space_results.bundle_of(value))

    def evaluate(self, tree: Any, name: str, mode: str) -> object:
        program = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(program, vars(self.module))
        if not program.co_flags & inspect.CO_COROUTINE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        return self.loop.run_until_complete(value)

    def run(self, code: str, count: int) -> None:
        name = f"<cell {count}>"
        code = without_indent(code)
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = ast.parse(code, name)
        last = tree.body[-1] if tree.body and not code.rstrip().endswith(";") else None
        if not isinstance(last, ast.Expr):
            self.evaluate(tree, name, "exec")
            return
        tree.body.pop()
        self.evaluate(tree, name, "exec")
        value = self.evaluate(ast.Expression(last.value), name, "eval")
        if value is not None:
            self.events.show(space_results.bundle_of(value), is_main=True)


def without_indent(code: str) -> str:
    """Takes the first line's indentation off each line that has it, as IPython does."""
    lines = code.splitlines(True)
    first = next((line for line in lines if line.strip()), "")
    indent = first[: len(first) - len(first.lstrip())]
    return "".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


class RichShell:
    """IPython, for its magics, `!command` and `display`."""

    def __init__(self, events: Events) -> None:
        settings = importlib.import_module("traitlets.config").Config()
        settings.HistoryManager.enabled = False
        settings.InteractiveShell.colors = "nocolor"
        module = importlib.import_module("IPython.core.interactiveshell")
        self.shell = shell = module.InteractiveShell.instance(config=settings)

        def format_value(value: object, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
            return space_results.bundle_of(value, usual_format(value)[0]), {}

        usual_format = shell.display_formatter.format
        shell.display_formatter.format = format_value
        shell.display_pub.publish = lambda data, *_, **__: events.show(data)
        shell.displayhook.write_output_prompt = lambda: None
        shell.displayhook.write_format_data = lambda data, *_: events.show(data, is_main=True)
        shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None
        shell.system = shell.system_raw
        shell.enable_matplotlib = lambda *_: ("inline", "inline")  # Figures are shown anyway.

    def run(self, code: str, _count: int) -> None:
        self.shell.run_cell(without_indent(code), store_history=True).raise_error()


@contextlib.contextmanager
def variables_set(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def ignore_interrupt(*_: object) -> None:
    """Unlike SIG_IGN, it does not pass to children."""


def main() -> None:
    line = sys.stdin.readline().encode()  # It may have read ahead.
    events = Events(open(os.dup(0), "wb"))  # noqa: SIM115
    orders = open(os.dup(0), "rb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", line_buffering=True, write_through=False)
    signal.signal(signal.SIGINT, ignore_interrupt)

    shell = RichShell(events) if importlib.util.find_spec("IPython") else PlainShell(events)
    figures = space_results.Figures(lambda value: events.show(space_results.bundle_of(value)))
    count = 0
    while line:
        order = json.loads(line)
        count += 1
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                events.send("number_of_executions", execution_count=count)
                with variables_set(order["variables"]):
                    shell.run(order["code"], count)
                figures.show_all()
            finally:
                signal.signal(signal.SIGINT, ignore_interrupt)
        except BaseException as problem:
            figures.close_all()
            events.fail(problem)
        if os.getpid() != events.pid:  # The code has forked.
            os._exit(0)
        events.write(b"")
        line = orders.readline()
