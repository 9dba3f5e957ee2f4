"""A client that had no answer sends its command again, which must never run twice."""

import contextlib
import signal
import time

import pytest

from harness import wire


def send(node, pb, session, token, first_sent=None):
    ms_ago = 1 + int(1000 * (time.monotonic() - first_sent)) if first_sent else 0
    request = {"exec": {"argv": [b"true"], "token": token, "no_input": True}}
    call = {"session": session.id.encode(), "request": request, "first_sent_ms_ago": ms_ago}
    with contextlib.closing(wire.Connection(node.socket, pb, wire.hello())) as connection:
        return connection.call(session_call=call)


@pytest.mark.parametrize("replacement", ["suspend", "rollback"])
def test_a_sandbox_starts_no_command_that_an_earlier_one_may_have_run(start_node, pb, replacement):
    node = start_node()
    session = node.space.create()
    arguments = [session.snapshot()] if replacement == "rollback" else []
    before = time.monotonic() - 5  # The node cannot know how long a request was under way.
    assert send(node, pb, session, b"early").HasField("exit")
    session.do(replacement, *arguments).text()
    time.sleep(0.002)
    after = time.monotonic()
    node.restart(signal.SIGKILL)
    assert b"lost" in send(node, pb, session, b"early", before).error.message
    assert send(node, pb, session, b"late", after).HasField("exit")
