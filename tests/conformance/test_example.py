"""The examples in docs/ work as they are written."""

import re
from pathlib import Path

from harness import git, packages

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(sh|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WITH_BACKEND = """space() {
  if [ "$1" = create ]; then shift; set -- create --backend "$BACKEND" "$@"; fi
  command space "$@"
}
"""


def assert_prints_what_it_shows(page, node, folder, variables):
    blocks = BLOCK.findall((DOCS / page).read_text())
    script, shown = ("".join(text for kind, text in blocks if kind == k) for k in ["sh", "text"])
    environment = {"PATH": f"{node.bin}:/usr/bin:/bin", "BACKEND": node.backend, **variables}
    bash = ["-euo", "pipefail", "-c", WITH_BACKEND + script]
    result = node.space(*bash, program="/bin/bash", env=environment, cwd=folder)
    assert result.text() == shown.rstrip("\n")


def test_the_example_of_snapshots(node, space, debian, tmp_path):
    assert_prints_what_it_shows("example.md", node, tmp_path, git.ENVIRONMENT)
    assert space.session_ids() == {debian.id}
    assert git.git(tmp_path / "stats", "status", "--porcelain") == "M stats.py"


def test_the_example_of_the_network(net, rootfs, node, space, tmp_path):
    key = "wk_5Hq8Zr2Kx6Wb9Nc4T"
    api = f"""if ($http_x_key != {key}) {{ return 401; }}
        return 200 '{{"sky": "clear", "key": "$http_x_key"}}\\n';"""
    index = packages.python_index(net.folder / "index")
    net.nginx({"index.example.com": f"root {index};", "api.example.com": api})
    paste = net.web("paste.example.org", public=True)
    assert_prints_what_it_shows("network-example.md", node, tmp_path, {"WEATHER_KEY": key})
    assert paste.connections == 0
    assert space.session_ids() == set()
