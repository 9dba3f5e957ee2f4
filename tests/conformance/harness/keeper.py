"""A background shell whose variable is in no file, so it shows whether memory was carried over."""

SCRIPT = "mkfifo /tmp/ask /tmp/answer; exec sh <>/tmp/ask"


def start(session, value):
    """Returns the process's id."""
    process = session.background(SCRIPT)
    keep(session, value)
    return process


def ask(session, line):
    """The output of a line that the keeper runs."""
    script = "until test -p /tmp/answer; do sleep 0.01; done; cat >/tmp/ask; cat /tmp/answer"
    return session.sh(script, stdin=f"{{ {line}; }} >/tmp/answer\n".encode()).text()


def keep(session, value):
    ask(session, f"kept={value}")


def kept(session):
    return ask(session, "echo $kept")
