"""Usage: compare.py CHROOT.xml SANDBOX.xml EXPECTED-DIFFERENCES

Compares two JUnit reports of CPython's test runner, test by test.
"""

import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


ABSENT = Outcome("absent")


def outcome_of(case: ElementTree.Element) -> Outcome:
    for kind in ["error", "failure", "skipped"]:
        if (found := case.find(kind)) is not None:
            return Outcome(kind, (found.get("message") or found.text or "").strip())
    return Outcome("passed")


def read_report(path: str) -> dict[str, Outcome]:
    cases = ElementTree.parse(path).iter("testcase")
    return {case.attrib["name"]: outcome_of(case) for case in cases if "name" in case.attrib}


def read_patterns(path: str) -> list[str]:
    return [line for line in Path(path).read_text().splitlines() if line and line[0] != "#"]


def main(chroot_report: str, sandbox_report: str, expected_differences: str) -> int:
    chroot, sandbox = read_report(chroot_report), read_report(sandbox_report)
    patterns = read_patterns(expected_differences)
    print("chroot: ", dict(Counter(outcome.kind for outcome in chroot.values())))
    print("sandbox:", dict(Counter(outcome.kind for outcome in sandbox.values())))
    tally: Counter[str] = Counter()
    for name in sorted(chroot.keys() | sandbox.keys()):
        outside, inside = chroot.get(name, ABSENT), sandbox.get(name, ABSENT)
        if outside.kind == inside.kind:
            tally["same"] += 1
        elif any(fnmatchcase(name, pattern) for pattern in patterns):
            tally["expected"] += 1
        else:
            tally["unexpected"] += 1
            print(name)
            print("  chroot: ", *outside)
            print("  sandbox:", *inside)
    print(", ".join(f"{tally[key]} {key}" for key in ["same", "expected", "unexpected"]))
    return 1 if tally["unexpected"] or not tally["same"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
