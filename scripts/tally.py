"""tally.py FILE STATUS: sum up the steps that common.sh recorded, for a script that ended so."""

import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcomes(status: int, report: str) -> Counter[str]:
    """Count the tests in a step's JUnit report or, if it has none, the step itself."""
    if not report:
        return Counter(["failed" if status else "passed"])
    counts: Counter[str] = Counter()
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except ElementTree.ParseError:
        cases = []
    for case in cases:
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            counts["failed"] += 1
        elif "skipped" in marks:
            counts["failed" if os.environ.get("CI") == "true" else "skipped"] += 1
        else:
            counts["passed"] += 1
    # A runner that crashed, or found no test, has failed whatever its report says.
    if (status or not cases) and not counts["failed"]:
        counts["failed"] = 1
    return counts


def describe(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main(steps: str, script_status: str) -> int:
    total: Counter[str] = Counter()
    print()
    for line in Path(steps).read_text().splitlines():
        name, status, seconds, report = line.split("\t")
        counts = outcomes(int(status), report)
        total += counts
        print(f"{'FAIL' if counts['failed'] else 'ok':4} {seconds:>4} s  {name} ({counts.total()})")
    if int(script_status):
        print(f"FAIL the script stopped early, with status {script_status}")
        total["failed"] += 1
    print(describe(total))
    return int(total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
