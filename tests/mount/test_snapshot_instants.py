"""A copy holds all of a change or none of it, and waits for no change elsewhere."""

import errno
import mmap
import os
import struct
import tarfile

import pytest

from files import (BLOCK, KEEP_SIZE, PAGE, PUNCH_HOLE, ZERO_RANGE, copy_range, fails, fallocate,
                   noise, opened, read, write)
from harness import KIB, MIB, wait_until

RECORD, RECORDS = 512 * KIB, 8


def record(version):
    data = bytearray(noise(RECORD))
    for at in range(0, RECORD, PAGE):
        struct.pack_into("Q", data, at, version)
    return data


def by_write(fd, version):
    os.pwrite(fd, record(version), version % RECORDS * RECORD)


def by_copy(fd, version):
    """At an odd offset, so that bytes are copied and no block is shared."""
    with opened("source") as source:
        os.pwrite(source, record(version), 1)
        copy_range(source, fd, RECORD, 1, version % RECORDS * RECORD)


@pytest.mark.parametrize("change", [by_write, by_copy])
@pytest.mark.parametrize("budget", ["mem=1m,spill={}", "threads=4"], ids=["spilling", "hot"])
@pytest.mark.write_through
def test_no_copy_holds_half_of_a_change(mount, scratch, budget, change):
    fs = mount("size=1g," + budget.format(scratch))
    write(fs.path / "file", record(0) * RECORDS)
    shared = mmap.mmap(-1, PAGE)

    def overwrite():
        with opened("file") as fd:
            version = 0
            while not shared[0]:
                change(fd, version := version + 1)
                shared[1] = 1

    writer = fs.start(overwrite)
    copies = []
    try:
        wait_until(lambda: shared[1], "the first change")
        for number in range(6):
            fs.rcufs("clone", fs.path / "file", fs.path / f"copy{number}")
            fs.rcufs("snapshot", fs.path, f"s{number}")
        fs.rcufs("save", fs.path, scratch / "saved.tar")
    finally:
        shared[0] = 1
        writer.result()
    with tarfile.open(scratch / "saved.tar") as tar:
        copies.append(tar.extractfile("./file").read())
    for number in range(6):
        fs.rcufs("rollback", fs.path, f"s{number}")
        copies += read(fs.path / "file"), read(fs.path / f"copy{number}")
    for data in copies:
        for start in range(0, RECORD * RECORDS, RECORD):
            assert len({data[at:at + 8] for at in range(start, start + RECORD, PAGE)}) == 1


def test_under_a_budget_fallocate_promises_nothing_and_still_punches(mount):
    fs = mount("size=64m,mem=16m")
    with opened(fs.path / "f") as fd:
        os.write(fd, b"x" * BLOCK)
        for mode in 0, KEEP_SIZE, ZERO_RANGE:
            with fails(errno.EOPNOTSUPP):
                fallocate(fd, mode, 0, MIB)
        fallocate(fd, PUNCH_HOLE, 0, PAGE)
    assert read(fs.path / "f") == bytes(PAGE) + b"x" * (BLOCK - PAGE)


def test_copies_refused_for_space_are_counted(mount):
    fs = mount("nr_inodes=2")
    write(fs.path / "f")
    assert fs.rcufs("clone", fs.path / "f", fs.path / "g", check=False).returncode == 1
    assert fs.stats()["refusals"] == 1
    assert fs.rcufs("snapshot", fs.path, "s", check=False).returncode == 1
    assert fs.stats()["refusals"] == 2
