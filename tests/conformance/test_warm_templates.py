"""A template's start command already runs, and is ready, in each of its sandboxes."""

import signal

import pytest

from harness import images
from harness.node import WITHOUT_CRIU

# It takes a while to get ready, and what it then serves is in its memory only. A reader may
# leave while the next line is being written.
SERVER = """token=$(cat /proc/sys/kernel/random/uuid); sleep 0.3; mkfifo /tmp/token; echo started
    trap '' PIPE; while :; do echo $token 2>/dev/null >/tmp/token; done"""
READY = "test -p /tmp/token"
ASK = "head -n 1 /tmp/token"


def import_warm(space, start=SERVER, ready=READY):
    options = ["--start", start, *(["--ready", ready] if ready else [])]
    return space("template", "import", *options, "warm", "-", stdin=images.busybox())


def tokens_of_three(space):
    sessions = [space.create("--template", "warm"), space.create("--template", "warm")]
    tokens = [session.sh(ASK).text() for session in sessions]
    return [*tokens, space.sh(ASK, "--template", "warm").text()]


@pytest.mark.processes
def test_it_is_started_once_and_each_sandbox_goes_on_from_there(space):
    import_warm(space).text()
    assert len(set(tokens_of_three(space))) == 1


@pytest.mark.only_on("native", "docker")
def test_where_processes_cannot_be_saved_it_is_started_in_each(start_node):
    space = start_node(WITHOUT_CRIU).space
    import_warm(space).text()
    assert len(set(tokens_of_three(space))) == 3


def test_it_is_an_ordinary_background_process_within_the_sessions_limits(space):
    import_warm(space).text()
    session = space.create("--template", "warm", "--processes", "20")
    (process,) = (str(each["id"]) for each in space.json("ps", session.id))
    assert session.logs(process).text() == "started"
    assert session.sh("for n in $(seq 30); do sleep 601 & done", "--timeout", "30s").status != 0
    session.do("kill", process).text()
    assert space.json("ps", session.id)[0]["state"] != "running"


def test_a_saved_session_can_have_one_that_uses_its_files_and_defaults(space):
    session = space.create("-e", "WORD=saved", "-w", "/app")
    session.write("echo $WORD in $PWD >/tmp/said; exec sleep 601", "/app/serve")
    startup = ["--start", "sh serve", "--ready", "test -s /tmp/said"]
    space("template", "save", *startup, "warm", session.id).text()
    warm = space.create("--template", "warm")
    assert warm.read("/tmp/said") == "saved in /app"
    warm.await_count("sleep 601", 1)


def test_one_that_fails_says_why_and_leaves_no_session(space):
    import_warm(space, "echo no such database >&2; exit 3", "false").text()
    space("create", "--template", "warm").refused("start command", "status 3", "no such database")
    assert not space.session_ids()


def test_a_check_needs_a_command(space):
    space("template", "import", "--ready", "true", "warm", "-").refused("--start")
    import_warm(space, " ", None).refused("--start")


@pytest.mark.processes
def test_it_outlasts_a_restart_and_goes_with_its_template(start_node):
    node = start_node()
    import_warm(node.space).text()
    session = node.space.create("--template", "warm")
    token = session.sh(ASK).text()
    node.restart(signal.SIGKILL)
    assert node.space.branch(session.id).sh(ASK).text() == token
    assert len(set(tokens_of_three(node.space))) == 1
    node.assert_pool_empties()
