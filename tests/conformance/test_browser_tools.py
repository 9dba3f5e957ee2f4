"""The page tools of `space mcp`."""

import base64
import struct

from harness.jsonrpc import McpServer

PAGE = b"""<title>Menu</title><style>p { color: red }</style><h1>Caf&eacute; &amp; bar</h1>
<ul><li><a href="/tea?a=1&amp;b=2" title="a > b">Tea</a><li>Coffee</ul><!-- <p>unseen -->
<table><tr><td>small<td>2</table><pre>a  b</pre><p id=late></p>
<script>setTimeout(() => late.textContent = 6 * 7, 200)</script>"""
TEXT = "Menu\n# Café & bar\n- Tea (/tea?a=1&b=2)\n- Coffee\nsmall | 2\na  b\n42\n"


def serve_page(request, peer):
    peer.send(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n")
    peer.send(b"Content-Length: %d\r\n\r\n%s" % (len(PAGE), PAGE))


def test_pages_load_beside_the_session_under_its_rules(net, browser):
    net.web("shop.test", serve_page)
    other = net.web("other.test", serve_page)
    server = McpServer(browser.space, "--allow", "shop.test")
    assert server.text("page_text", url="https://shop.test").startswith(TEXT)

    image = server.call("page_screenshot", url="https://shop.test", width=640, height=480)
    assert image["content"][0]["mimeType"] == "image/png"
    assert base64.b64decode(image["content"][0]["data"])[16:24] == struct.pack(">II", 640, 480)

    for tool in ["page_text", "page_screenshot"]:
        result = server.call(tool, url="https://other.test")
        assert "denied other.test:443" in result["content"][-1]["text"]
    assert other.requests == []
    assert "sandbox of its own" in server.error("page_text", url="http://localhost:8000")
    assert len(browser.space.session_ids()) == 1


def test_a_session_with_a_browser_sees_its_own_files(browser):
    server = McpServer(browser.space, "--template", "browser")
    server.text("write_file", path="/page.html", content=PAGE.decode())
    assert server.text("page_text", url="file:///page.html").startswith(TEXT)
