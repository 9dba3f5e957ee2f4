"""The `space` command, as one user runs it against one node."""

import json
import subprocess
from dataclasses import dataclass
from subprocess import PIPE

from .waiting import PATIENCE, eventually

OWN_ERROR = 125


@dataclass
class Result:
    status: int
    out: bytes
    err: bytes

    def text(self):
        """The output of a command that must have succeeded."""
        assert self.status == 0, self.err.decode(errors="replace")
        return self.out.decode().rstrip("\n")

    def refused(self, *words):
        """Asserts that SPACE itself refused, and that its message has all these words."""
        message = self.err.decode(errors="replace").lower()
        assert self.status == OWN_ERROR, message
        for word in words:
            assert word.lower() in message


def finish(process, stdin=None):
    out, err = process.communicate(stdin, timeout=PATIENCE)
    return Result(process.returncode, out, err)


class Cli:
    def __init__(self, node, **identity):
        self.node = node
        self.identity = identity

    def as_user(self, uid, groups=()):
        self.node.tenants.add(uid)
        return Cli(self.node, user=uid, group=uid, extra_groups=groups)

    def start(self, *args, program="space", env=None, **popen):
        """Starts a client with pipes. It ends with the test at the latest."""
        if args[:1] in (("run",), ("create",), ("import",)) and "--backend" not in args:
            args = (args[0], "--backend", self.node.backend, *args[1:])
        process = subprocess.Popen(
            [self.node.bin / program, *args],
            env={"PATH": "/usr/bin:/bin", "SPACE_ADDR": f"unix:{self.node.socket}", **(env or {})},
            **{"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "cwd": "/", **self.identity, **popen},
        )
        self.node.clients.append(process)
        return process

    def __call__(self, *args, stdin=b"", **popen):
        return finish(self.start(*args, **popen), stdin)

    def admin(self, *args):
        return self(*args, program="space-admin")

    def json(self, *args, **popen):
        return [json.loads(line) for line in self(*args, "--json", **popen).text().splitlines()]

    def sh(self, script, *options, **popen):
        """`space run` of a shell script."""
        return self("run", *options, "--", "sh", "-c", script, **popen)

    def create(self, *options):
        return Session(self, self("create", *options).text())

    def set_secret(self, name, value, *hosts):
        """On the shared node, it is removed when the test ends."""
        self.node.secret_owners.add(self)
        options = (word for host in hosts for word in ("--host", host))
        self("secret", "set", name, *options, stdin=value.encode()).text()

    def session_ids(self, *options):
        return {session["id"] for session in self.json("ls", *options)}

    def template_names(self):
        return {template["name"] for template in self.json("template", "ls")}

    def states(self):
        return {session["id"]: session["state"] for session in self.json("ls")}

    def snapshot_ids(self):
        return {snapshot["id"] for snapshot in self.json("history")}

    def branches(self, source, count, *options):
        ids = self("branch", "-n", str(count), *options, source).text().splitlines()
        assert len(set(ids)) == count
        return [Session(self, session_id) for session_id in ids]

    def branch(self, source, *options):
        return self.branches(source, 1, *options)[0]

    def import_file(self, path):
        return Session(self, self("import", path).text())


@dataclass
class Session:
    space: Cli
    id: str

    def exec(self, *argv, options=(), **popen):
        return self.space("exec", *options, self.id, "--", *argv, **popen)

    def sh(self, script, *options, **popen):
        return self.exec("sh", "-c", script, options=options, **popen)

    def start(self, script, *options, **popen):
        return self.space.start("exec", *options, self.id, "--", "sh", "-c", script, **popen)

    def start_ready(self, script, *options):
        """Starts a script and waits for it to print the line `ready`."""
        process = self.start(script, *options, bufsize=0)
        assert process.stdout.readline() == b"ready\n"
        return process

    def background(self, script, *options):
        """Returns the process's id."""
        return self.sh(script, "-d", *options).text()

    def logs(self, process, *options):
        return self.space("logs", *options, self.id, process)

    def inspect(self):
        (description,) = self.space.json("inspect", self.id)
        return description

    def remove(self):
        self.space("rm", self.id).text()

    def do(self, command, *args):
        """`space COMMAND ID ARGS`, for the commands of that shape."""
        return self.space(command, self.id, *args)

    def state(self):
        return self.space.states()[self.id]

    def snapshot(self, *options):
        return self.do("snapshot", *options).text()

    def history(self, kind=None):
        return [s for s in self.space.json("history", self.id) if kind in (None, s["kind"])]

    def write(self, text, path="/file"):
        self.sh(f"cat >{path}", stdin=text.encode()).text()

    def read(self, path="/file"):
        return self.exec("cat", path).text()

    def answers(self):
        return self.exec("echo", "here").text() == "here"

    def count(self, command_line):
        """How many processes in the sandbox have exactly this command line."""
        script = 'for p in /proc/[0-9]*; do tr "\\0\\n" "  " <$p/cmdline; echo; done 2>/dev/null'
        return [line.strip() for line in self.sh(script).text().splitlines()].count(command_line)

    def await_count(self, command_line, count):
        eventually(lambda: self.count(command_line) == count, f"{count} of `{command_line}`")
