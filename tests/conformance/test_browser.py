"""The browser template: Chromium from a command line, and under Playwright on the host."""

import struct
import sys
from pathlib import Path

import pytest

from harness.authority import Authority
from test_example import assert_prints_what_it_shows

PAGE = b"""<!doctype html><meta charset=utf-8><title>Example Domain</title>
<h1></h1><a href="/more">More</a>
<script>document.querySelector("h1").append(`${location.protocol} ${isSecureContext}`)</script>"""
SHOWN = "<h1>https: true</h1>"


def serve(net, host, **options):
    def answer(request, peer):
        page = b"<title>More</title>" if request.target == "/more" else PAGE
        peer.reply(page, headers={"Content-Type": "text/html"})

    return net.web(host, answer, **options)


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_an_allowed_page_loads_with_no_flag_and_no_warning(net, browser, user):
    serve(net, "site.test")
    options = ["--template", "browser", "--allow", "site.test", "-u", user, "-e", "HOME=/tmp"]
    loaded = browser.space.sh("chromium --dump-dom https://site.test", *options)
    assert SHOWN in loaded.text()
    assert b"space: denied" not in loaded.err


def test_other_pages_and_false_certificates_stay_shut(net, browser, tmp_path):
    closed = serve(net, "closed.test")
    forged = serve(net, "forged.test", context=Authority(tmp_path).server_context("forged.test"))
    session = browser.space.create("--template", "browser", "--allow", "forged.test")
    for site in (closed, forged):
        assert (
            SHOWN.encode() not in session.exec("chromium", "--dump-dom", f"https://{site.host}").out
        )
        assert not site.requests
    assert forged.connections > 0


def test_the_example(net, browser, tmp_path):
    pytest.importorskip("playwright", reason="needs Playwright, as `tests/run browser` has it")
    site = serve(net, "example.com")
    path = f"{browser.bin}:{Path(sys.executable).parent}:/usr/bin:/bin"
    assert_prints_what_it_shows("browser.md", browser, tmp_path, {"PATH": path})
    assert "/more" in [request.target for request in site.requests]
    picture = (tmp_path / "page.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert struct.unpack(">II", picture[16:24]) == (1280, 720)
    assert browser.space.session_ids() == set()
