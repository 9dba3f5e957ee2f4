"""Tests wait for a condition, never for a time."""

import os
import time

# Only a failing test waits this long, so it can suit a busy or emulated machine.
PATIENCE = int(os.environ.get("SPACE_TEST_PATIENCE", "60"))


def eventually(condition, what):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return value
