"""Runs the Python programs of ../programs in a sandbox."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "programs"


def argv(name, *args):
    return ["python3", "-ISB", "-Xutf8", "-c", (FOLDER / f"{name}.py").read_text(), *args]
