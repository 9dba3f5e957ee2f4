"""What each operation should do, as a pure function, and random operations to try it with."""

import copy
from dataclasses import dataclass, field

FILES = "abcd"
STOCK = {"a": "stock", "b": "stock"}  # The template's own files.
MAX_SESSIONS = 5
WEIGHTS = {
    # Commands come first. They are not atomic, so they never race with another operation.
    **{"write": 8, "delete": 3, "read": 8, "spawn": 1},
    **{"pause": 2, "resume": 3, "suspend": 3, "snapshot": 4, "rollback": 4, "branch": 2},
    **{"branch-snapshot": 2, "rm": 2, "rm-snapshot": 1, "diff": 3},
}
COMMANDS = list(WEIGHTS)[:4]
WITHOUT_SESSION = ["create", "branch-snapshot", "rm-snapshot"]
WITH_SNAPSHOT = ["rollback", "branch-snapshot", "rm-snapshot", "diff"]
WITH_FLAG = ["suspend", "snapshot", "rollback", "branch"]


@dataclass
class Operation:
    kind: str
    session: str = ""
    snapshot: str = ""
    files_only: bool = False
    file: str = ""
    text: str = ""

    def arguments(self):
        scripts = {
            "write": f"echo {self.text} >/work/{self.file}",
            "delete": f"rm -f /work/{self.file}",
            "read": "cd /work; grep -sH . *; pidof sleep >/dev/null && echo busy; true",
            "spawn": "sleep 601 >/dev/null 2>&1 & until pidof sleep >/dev/null; do :; done",
        }
        if self.kind in scripts:
            return ["exec", self.session, "--", "sh", "-c", scripts[self.kind]]
        words = [self.kind.removesuffix("-snapshot"), self.session, self.snapshot]
        return [*filter(None, words), *["--files-only"] * self.files_only]


@dataclass
class Session:
    files: dict
    busy: bool = False
    state: str = "running"


@dataclass
class Snapshot:
    files: dict
    busy: bool = False
    goes_with: str = ""


@dataclass
class World:
    saves_processes: bool
    sessions: dict = field(default_factory=dict)
    snapshots: dict = field(default_factory=dict)

    def states(self):
        return {name: session.state for name, session in self.sessions.items()}

    def choose(self, chance, session=None, commands=True):
        """An operation that has what it needs, but may well be refused."""
        if not self.sessions:
            return Operation("create")
        kinds = [
            kind
            for kind in WEIGHTS
            if (commands or kind not in COMMANDS)
            and (self.snapshots or kind not in WITH_SNAPSHOT)
            and (len(self.sessions) < MAX_SESSIONS or "branch" not in kind)
        ]
        (kind,) = chance.choices(kinds, [WEIGHTS[kind] for kind in kinds])
        return Operation(
            kind,
            "" if kind in WITHOUT_SESSION else session or chance.choice(list(self.sessions)),
            chance.choice(list(self.snapshots)[-4:]) if kind in WITH_SNAPSHOT else "",
            kind in WITH_FLAG and chance.random() < 0.4,
            chance.choice(FILES),
            str(chance.randrange(10**6)),
        )

    def after(self, operation, result):
        """The world that follows, or None if this one could not have given that result."""
        if reasons := self._reasons_to_refuse(operation):
            is_named = any(reason.encode() in result.err for reason in reasons)
            return self if result.status == 125 and is_named else None
        if result.status != 0 or self._output(operation) not in (None, result.text().splitlines()):
            return None
        following = copy.deepcopy(self)
        following._apply(operation, result.text())
        return following

    def _reasons_to_refuse(self, operation):
        kind, session = operation.kind, self.sessions.get(operation.session)
        reasons = {
            operation.session: operation.session and not session,
            operation.snapshot: operation.snapshot and operation.snapshot not in self.snapshots,
        }
        if session:
            reasons["resume"] = kind in COMMANDS and session.state == "paused"
            reasons["suspended"] = kind == "pause" and session.state == "suspended"
            would_lose = session.busy and not self.saves_processes and not operation.files_only
            reasons["--files-only"] = kind in WITH_FLAG and would_lose
        return [reason for reason, holds in reasons.items() if holds]

    def _output(self, operation):
        """None if it cannot be foretold."""
        if operation.kind not in ("read", "diff"):
            return None
        session = self.sessions[operation.session]
        new = session.files
        if operation.kind == "read":
            return [*(f"{name}:{new[name]}" for name in sorted(new)), *["busy"] * session.busy]
        old = self.snapshots[operation.snapshot].files
        return [
            f"{'A' if name not in old else 'D' if name not in new else 'M'} /work/{name}"
            for name in FILES
            if old.get(name) != new.get(name)
        ]

    def _apply(self, operation, printed):
        session = self.sessions.get(operation.session)
        snapshot = self.snapshots.get(operation.snapshot)

        def saved(source):
            return dict(source.files), source.busy and not operation.files_only

        if operation.kind in [*COMMANDS, "resume", "rollback"]:
            session.state = "running"
        match operation.kind:
            case "create":
                self.sessions[printed] = Session(dict(STOCK))
            case "write":
                session.files[operation.file] = operation.text
            case "delete":
                session.files.pop(operation.file, None)
            case "spawn":
                session.busy = True
            case "pause":
                session.state = "paused"
            case "suspend" if session.state != "suspended":
                session.state = "suspended"
                session.files, session.busy = saved(session)
            case "snapshot":
                self.snapshots[printed] = Snapshot(*saved(session))
            case "rollback":
                self.snapshots[printed] = Snapshot(*saved(session), goes_with=operation.session)
                session.files, session.busy = saved(snapshot)
            case "branch" | "branch-snapshot":
                self.sessions[printed] = Session(*saved(session or snapshot))
            case "rm":
                del self.sessions[operation.session]
                self.snapshots = {
                    name: kept
                    for name, kept in self.snapshots.items()
                    if kept.goes_with != operation.session
                }
            case "rm-snapshot":
                del self.snapshots[operation.snapshot]
