"""Where `space` turns to its user: a secret typed on a terminal, and a login's browser."""

import http.client
import signal
import socket
import urllib.parse

import pytest

from harness.cli import OWN_ERROR, finish
from harness.node import free_port
from harness.waiting import PATIENCE, eventually

PROMPT = b"(not shown): "


def test_a_typed_secret_is_not_shown_and_may_be_long(space, debian, net, terminal):
    api = net.web("api.test")
    space.set_secret("KEY", "the-earlier-value", "http://api.test")
    modes = terminal.modes()
    client = terminal.start(space, "secret", "set", "KEY")
    terminal.expect(PROMPT)
    terminal.type(b"wrong\x15" + b"v" * 5000 + b"x\x7f\r")
    assert terminal.wait(client) == 0
    assert terminal.unread == b"\r\n"
    assert terminal.modes() == modes
    debian.do("allow", "--secret", "KEY").text()
    debian.sh('curl -fsS -H "X-Key: $KEY" http://api.test').text()
    assert api.requests[0]["X-Key"] == "v" * 5000


@pytest.mark.parametrize("keys", [b"half-a-value\x03", b"the-first-line\rthe-second\r", None])
def test_a_prompt_that_fails_stores_nothing_and_restores_the_terminal(space, terminal, keys):
    modes = terminal.modes()
    client = terminal.start(space, "secret", "set", "KEY", "--host", "api.test")
    terminal.expect(PROMPT)
    if keys:
        terminal.type(keys)
    else:
        client.send_signal(signal.SIGTERM)
    assert terminal.wait(client) == OWN_ERROR
    assert terminal.modes() == modes
    assert space.json("secret", "ls") == []


def test_a_login_opens_the_browser_and_waits_at_the_configured_port(start_node, tmp_path):
    port = free_port()
    provider = {
        "client_id": "space",
        "authorization_url": "https://id.test/authorize",
        "token_url": "https://id.test/token",
        "redirect_uri": f"http://localhost:{port}/back",
        "scopes": ["read"],
        "hosts": ["api.test"],
    }
    node = start_node({f"oauth.corp.{key}": value for key, value in provider.items()})
    browser, opened = tmp_path / "xdg-open", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" >{opened}\n')
    browser.chmod(0o755)
    client = node.space.start("login", "corp", env={"DISPLAY": ":0", "PATH": str(tmp_path)})
    url = eventually(lambda: opened.exists() and opened.read_text().strip(), "the browser")
    (state,) = urllib.parse.parse_qs(urllib.parse.urlsplit(url).query)["state"]

    def visit(target):
        visitor = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        visitor.request("GET", target)
        with visitor.getresponse() as page:
            return page.status, page.headers.get_content_type()

    with socket.create_connection(("127.0.0.1", port)):  # Browsers keep one spare.
        assert visit("/favicon.ico") == visit("/back?state=other&code=c") == (404, "text/plain")
        assert visit(f"/back?state={state}&error=access_denied") == (400, "text/plain")
    finish(client).refused(url, "denied")
