"""What the sanitizers have said, in a run under tests/sanitizers/watched."""

from pathlib import Path

REPORTS = Path("/dev/shm/sanitizer-reports")
ARE_WATCHING = REPORTS.exists()


def reports():
    if not ARE_WATCHING:
        return b""
    with REPORTS.open("rb") as file:
        return file.read(int.from_bytes(file.read(8), "little"))
