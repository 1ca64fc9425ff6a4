"""Seeded random work against a model, with readers, mappings, commands and little room.

RCUFS_SOAK_SEED chooses the seed, and RCUFS_SOAK_SECONDS the length of the five runs together.
A seed repeats its operations until timing makes the full mount refuse a different one.
"""

import contextlib
import os

import pytest

from harness import ROOT, USER
from soak import Board, Writer, read_beside

SEED = int(os.environ.get("RCUFS_SOAK_SEED", 1))
RUNS = {"root": (ROOT, ""), "user": (USER, ""), "evicting": (USER, ",mem=4m,spill={}"),
        "logging": (USER, ",crash=journal"), "writeback": (USER, ",writeback")}
SECONDS = float(os.environ.get("RCUFS_SOAK_SECONDS", 60)) / len(RUNS)
WRITERS = 2


@pytest.mark.time_limit(SECONDS + 120)
@pytest.mark.parametrize("run", RUNS)
def test_the_mount_agrees_with_its_model(mount, scratch, run):
    user, options = RUNS[run]
    fs = mount("size=32m" + options.format(scratch), user)
    board = Board(WRITERS)
    print(f"RCUFS_SOAK_SEED={SEED}")

    def write(index):
        return Writer(fs, board, index, f"{SEED} {run} {index}", scratch).run(SECONDS)
    readers = [fs.start(read_beside, board, index, SEED) for index in range(WRITERS)]
    try:
        with contextlib.ExitStack() as writers:
            for index in range(WRITERS):
                writers.callback(lambda child: print(dict(child.result())), fs.start(write, index))
    finally:
        board.stopped.value = True
        looks = [reader.result() for reader in readers]
    assert all(looks)
    assert fs.stats()["lost"] == 0
