"""tests/bench: each technique beside its naive form, and the library."""

import json
from pathlib import Path

from .process import TIMEOUT, Skipped, run
from .results import Results

NAME = "techniques"
SUMMARY = "each technique beside its naive form, and librcufs, from 1 thread to all cores"
SECONDS, ROUNDS = 0.25, 3


def row_name(group: str, threads: int) -> str:
    return f"{NAME}/{group}/{threads}"


def measure(build: Path, tmpfs: Path, seconds: float, results: Results) -> None:
    program = build / "tests/bench/techniques"
    if not program.exists():
        raise Skipped(f"{program} is not built")
    output = run(program, "--seconds", seconds, "--tmpfs", tmpfs, timeout=TIMEOUT + 500 * seconds)
    for line in map(json.loads, output.splitlines()):
        results.add(row_name(line["group"], line["threads"]), "ops/s", line["variant"],
                    line["ops_per_second"])


def by_group(results: Results) -> dict[str, dict[str, dict[int, list[float]]]]:
    """The samples by group, variant and number of threads."""
    groups: dict[str, dict[str, dict[int, list[float]]]] = {}
    for name, row in results.rows.items():
        if name.startswith(f"{NAME}/"):
            _, group, threads = name.split("/")
            for variant, samples in row.samples.items():
                groups.setdefault(group, {}).setdefault(variant, {})[int(threads)] = samples
    return groups
