"""docs/example.md works as it is written."""

import re
from pathlib import Path

from harness import git

PAGE = Path(__file__).parents[2] / "docs/example.md"
BLOCK = re.compile(r"^```(sh|text)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WITH_BACKEND = """space() {
  if [ "$1" = create ]; then shift; set -- create --backend "$BACKEND" "$@"; fi
  command space "$@"
}
"""


def blocks(language):
    return "".join(text for kind, text in BLOCK.findall(PAGE.read_text()) if kind == language)


def test_the_example_prints_what_it_shows(node, space, debian, tmp_path):
    environment = {"PATH": f"{node.bin}:/usr/bin:/bin", "BACKEND": node.backend, **git.ENVIRONMENT}
    script = WITH_BACKEND + blocks("sh")
    result = space(
        "-euo", "pipefail", "-c", script, program="/bin/bash", env=environment, cwd=tmp_path
    )
    assert result.text() == blocks("text").rstrip("\n")
    assert space.session_ids() == {debian.id}
    assert git.git(tmp_path / "stats", "status", "--porcelain") == "M stats.py"
