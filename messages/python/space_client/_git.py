"""Asks the host's git about a folder that a sandbox may have written."""

import os
import subprocess
from pathlib import Path

_PATIENCE_SECONDS = 10  # A configuration can include a FIFO.


def ask_git(folder: Path, *words: str) -> str:
    """Nothing if git is missing or fails. The repository's configuration runs no program."""
    passed_on = ("HOME", "PATH", "SUDO_UID", "XDG_CONFIG_HOME")
    variables = {name: os.environ[name] for name in passed_on if name in os.environ}
    variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        answer = subprocess.check_output(
            ["git", "--no-pager", "-c", "core.fsmonitor=", "-C", str(folder), *words],
            env=variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(answer).removesuffix("\n")
