"""Copying a failed test's trees to the disk, for --rcufs-keep."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from .commands import RcufsError, run

NAME_BYTES = 200


def new_directory(parent: Path, test: str) -> Path:
    """Named after the test. What an earlier run has kept is never overwritten."""
    parent.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"[^\w.-]+", "-", test, flags=re.ASCII)[-NAME_BYTES:].strip("-.")
    for number in itertools.count(1):
        path = parent / (name if number == 1 else f"{name}.{number}")
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path


def keep(trees: list[Path], parent: Path, test: str) -> str:
    """Returns a line for each tree, for the test's report."""
    lines = []
    for tree in trees:
        try:
            copy = new_directory(parent, test)
            lines.append(f"{tree} is kept in {copy}")
            run("cp", "-aT", tree, copy)
        except (OSError, RcufsError) as error:
            lines.append(f"not all of {tree} could be kept: {error}")
    return "\n".join(lines)
