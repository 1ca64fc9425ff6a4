"""A regular file's bytes: truncation, holes, fallocate, sharing, mappings and direct I/O."""

import errno
import mmap
import os
import shutil
import subprocess

import pytest

from files import (BLOCK, KEEP_SIZE, PAGE, PUNCH_HOLE, ZERO_RANGE, aligned, assert_holds,
                   available, copy_range, extents, fails, fallocate, noise, opened, read, uncache,
                   used, write)
from harness import GIB, MIB, Child, as_user, wait_until

pytestmark = pytest.mark.usefixtures("inside")

EDGES = [0, 1, 127, PAGE - 1, PAGE, PAGE + 1, BLOCK - 1, BLOCK, BLOCK + 1, MIB + 5]


def test_files_of_every_size_read_back():
    for size in [*EDGES, 9 * MIB + 3]:
        write(f"f{size}", noise(size, size))
        assert_holds(f"f{size}", noise(size, size))


def test_a_file_grown_by_small_appends_reads_back():
    data = noise(3 * BLOCK)
    with opened("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        for at in range(0, len(data), 331):
            os.write(fd, data[at:at + 331])
    assert_holds("log", data)


def test_concurrent_appends_all_land_whole():
    def append(letter):
        with opened("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            for _ in range(300):
                os.write(fd, letter * 99 + b"\n")
    letters = [b"a", b"b", b"c", b"d"]
    for child in [Child(lambda: append(letter)) for letter in letters]:
        child.result()
    assert sorted(read("log").split()) == sorted([letter * 99 for letter in letters] * 300)
    assert_holds("log", read("log"))


def test_a_truncating_open_empties_a_file_that_others_have_open():
    with opened("f") as earlier:
        os.write(earlier, noise(BLOCK + 9))
        with mmap.mmap(earlier, PAGE) as mapping:
            mapping[:5] = b"dirty"
            with opened("f", os.O_WRONLY | os.O_TRUNC) as later:
                assert os.fstat(earlier).st_size == 0
                os.write(later, b"new")
    assert_holds("f", b"new")


@pytest.mark.parametrize("regrow", ["truncate", "write", "fallocate"])
def test_truncated_bytes_never_come_back(regrow):
    data = noise(2 * MIB)
    for cut in EDGES:
        with opened(f"f{cut}") as fd:
            os.write(fd, data)
            os.ftruncate(fd, cut)
            if regrow == "truncate":
                os.ftruncate(fd, len(data))
            elif regrow == "write":
                os.pwrite(fd, b"\0", len(data) - 1)
            else:
                fallocate(fd, 0, 0, len(data))
        assert_holds(f"f{cut}", data[:cut].ljust(len(data), b"\0"))


def test_holes_are_found_at_page_grain_and_take_no_blocks():
    islands = [(PAGE, 2 * PAGE), (BLOCK - PAGE, BLOCK + PAGE), (5 * MIB, 5 * MIB + 3 * PAGE)]
    with opened("f") as fd:
        os.ftruncate(fd, 8 * MIB)
        assert (extents(fd), os.fstat(fd).st_blocks) == ([], 0)
        for start, end in islands:
            os.pwrite(fd, b"x" * (end - start), start)
        assert extents(fd) == islands
        assert os.fstat(fd).st_blocks * 512 == used() == 6 * PAGE
        for whence in (os.SEEK_DATA, os.SEEK_HOLE):
            with fails(errno.ENXIO):
                os.lseek(fd, 8 * MIB, whence)


def test_the_end_of_a_file_is_a_hole():
    with opened("f") as fd:
        os.write(fd, b"x" * 5000)
        assert extents(fd) == [(0, 5000)]
        assert os.lseek(fd, 17, os.SEEK_DATA) == 17


@pytest.mark.options("size=1m")
def test_a_50_pib_file_costs_what_is_written():
    size = 50 << 50
    with opened("f") as fd:
        os.ftruncate(fd, size)
        for offset in (0, size // 2, size - PAGE):
            os.pwrite(fd, noise(PAGE, offset), offset)
        assert extents(fd) == [(at, at + PAGE) for at in (0, size // 2, size - PAGE)]
        assert (os.fstat(fd).st_size, used()) == (size, 3 * PAGE)
        uncache(fd)
        assert os.pread(fd, 2 * PAGE, size - 2 * PAGE) == bytes(PAGE) + noise(PAGE, size - PAGE)
        fallocate(fd, PUNCH_HOLE, PAGE, size)
        assert used() == PAGE


@pytest.mark.options("size=8g")
@pytest.mark.write_through
def test_sizes_and_offsets_past_4_gib_keep_their_high_bits():
    far = 5 * GIB
    assert available() == 8 * GIB
    with opened("f") as fd:
        os.pwrite(fd, b"near", GIB)
        os.pwrite(fd, b"far", far)
        os.ftruncate(fd, far + 3)
        fallocate(fd, 0, far + BLOCK, 1)
        fallocate(fd, PUNCH_HOLE, far + PAGE, PAGE)
        copy_range(fd, fd, 3, far, 2 * far)
        assert used() == os.fstat(fd).st_blocks * 512 == 4 * PAGE
        uncache(fd)
        assert [os.pread(fd, 4, at) for at in (GIB, far, 2 * far)] == [b"near", b"far\0", b"far"]


def test_the_last_possible_byte_can_be_written():
    largest = 2**63 - 1
    with opened("f") as fd:
        os.pwrite(fd, b"z", largest - PAGE - 1)
        os.ftruncate(fd, largest)
        uncache(fd)
        assert os.pread(fd, 2, largest - PAGE - 1) == b"z\0"
        with fails(errno.EFBIG, errno.EINVAL):
            os.pwrite(fd, b"z", largest)


def test_fallocate_extends_unless_told_to_keep_the_size():
    with opened("f") as fd:
        os.write(fd, b"kept")
        fallocate(fd, KEEP_SIZE, 0, MIB)
        assert (os.fstat(fd).st_size, os.fstat(fd).st_blocks * 512) == (4, MIB)
        fallocate(fd, 0, MIB, MIB)
        assert (os.fstat(fd).st_size, used()) == (2 * MIB, 2 * MIB)
        assert_holds("f", b"kept".ljust(2 * MIB, b"\0"))
        os.ftruncate(fd, 0)
        assert used() == 0


def test_a_punched_hole_reads_as_zeros_and_frees_its_whole_pages():
    data = bytearray(noise(4 * BLOCK))
    start, end = PAGE + 10, 3 * BLOCK + PAGE + 20
    with opened("f") as fd:
        os.write(fd, data)
        fallocate(fd, PUNCH_HOLE, start, end - start)
        assert extents(fd) == [(0, 2 * PAGE), (3 * BLOCK + PAGE, 4 * BLOCK)]
        assert used() == os.fstat(fd).st_blocks * 512 == BLOCK + PAGE
    data[start:end] = bytes(end - start)
    assert_holds("f", data)


@pytest.mark.parametrize("keep_size", [0, KEEP_SIZE])
def test_zero_range_zeroes_and_reserves(keep_size):
    data = noise(BLOCK + 100)
    with opened("f") as fd:
        os.write(fd, data)
        fallocate(fd, ZERO_RANGE | keep_size, 77, 3 * BLOCK - 77)
    assert used() == 3 * BLOCK
    assert_holds("f", data[:77].ljust(len(data) if keep_size else 3 * BLOCK, b"\0"))


@pytest.mark.write_through
def test_copy_file_range_shares_blocks_until_one_side_changes():
    data = noise(4 * MIB)
    write("a", data)
    with opened("a") as a, opened("b") as b:
        assert copy_range(a, b, 8 * MIB) == len(data)
        assert used() == len(data)
        os.pwrite(a, b"A", 5)
        os.pwrite(b, b"B", MIB)
        assert used() == len(data) + 2 * BLOCK
        os.ftruncate(a, 2 * MIB + 1)
    assert_holds("a", data[:5] + b"A" + data[6:2 * MIB + 1])
    os.unlink("a")
    assert_holds("b", data[:MIB] + b"B" + data[MIB + 1:])
    wait_until(lambda: used() == len(data), "the first file's own blocks to be freed")


def test_copy_file_range_is_exact_at_any_offsets():
    source = noise(2 * BLOCK) + bytes(2 * BLOCK) + noise(BLOCK + 7, 1)
    with opened("a") as a:
        os.pwrite(a, source[:2 * BLOCK], 0)
        os.pwrite(a, source[4 * BLOCK:], 4 * BLOCK)
        for start in (0, 9, PAGE, BLOCK):
            for to in (0, 9, BLOCK, BLOCK + 9, 7 * BLOCK):
                target = bytearray(noise(6 * BLOCK, 2))
                write("b", target)
                with opened("b") as b:
                    assert copy_range(a, b, MIB, start, to) == len(source) - start
                target = target.ljust(to, b"\0")
                target[to:to + len(source) - start] = source[start:]
                assert_holds("b", target)


def test_copy_file_range_works_within_one_file():
    data = noise(2 * BLOCK)
    with opened("f") as fd:
        os.write(fd, data)
        copy_range(fd, fd, len(data), 0, len(data))
        os.pwrite(fd, b"!", 0)
    assert_holds("f", b"!" + data[1:] + data)


def test_direct_and_buffered_io_see_each_other():
    data = noise(2 * MIB)
    with opened("f") as buffered, opened("f", os.O_RDWR | os.O_DIRECT) as direct:
        os.write(buffered, bytes(len(data)))
        assert os.pwrite(direct, aligned(data), 0) == len(data)
        assert_holds("f", data)
        os.pwrite(buffered, b"buffered", PAGE)
        buffer = aligned(bytes(PAGE))
        assert os.preadv(direct, [buffer], PAGE) == PAGE
        assert buffer[:] == b"buffered" + data[PAGE + 8:2 * PAGE]


def test_a_shared_mapping_is_stored_and_a_private_one_is_not():
    data = noise(BLOCK + 100)
    with opened("f") as fd:
        os.ftruncate(fd, len(data))
        with mmap.mmap(fd, 0) as shared, mmap.mmap(fd, 0, mmap.MAP_PRIVATE) as private:
            shared[:] = data
            private[:4] = b"mine"
            os.pwrite(fd, b"seen", BLOCK)
            assert shared[BLOCK:BLOCK + 4] == b"seen"
    assert_holds("f", data[:BLOCK] + b"seen" + data[BLOCK + 4:])


@as_user
@pytest.mark.parametrize("before", ["nothing", "a read", "a read and a punch", "a write"])
@pytest.mark.parametrize("copier", ["cp --sparse=auto image copy",
                                    "tar -cSf - image | tar -xOf - > copy"], ids=["cp", "tar"])
def test_sparse_copies_keep_a_live_mappings_dirty_pages(copier, before):
    # Started first: a later fork would close a copy of the file, which writes its pages back.
    shell = subprocess.Popen(["sh", "-ec", f"read go; {copier}"], stdin=subprocess.PIPE)
    at = 3 * MIB
    with opened("image") as fd:
        os.ftruncate(fd, 6 * MIB)
        if before == "a write":  # whole pages stay cached, so no READ precedes the store
            os.pwrite(fd, bytes(PAGE), at)
        elif before != "nothing":
            os.pread(fd, PAGE, at)
        if before == "a read and a punch":
            fallocate(fd, PUNCH_HOLE, at + 1, MIB)
        with mmap.mmap(fd, 0) as mapping:
            mapping[at:at + 6] = b"mapped"
            assert os.fstat(fd).st_blocks > 0
            assert any(start <= at < end for start, end in extents(fd))
            shell.communicate(b"\n")
    assert shell.returncode == 0
    assert_holds("copy", (bytes(at) + b"mapped").ljust(6 * MIB, b"\0"))


def test_programs_run_from_the_mount():
    shutil.copy("/bin/sh", "sh")
    with opened("sh", os.O_RDONLY) as fd:
        uncache(fd)
    assert subprocess.run(["./sh", "-c", "exit 42"]).returncode == 42


def test_an_open_file_outlives_its_last_name():
    data = noise(3 * BLOCK)
    os.mkdir("d")
    for name in ("d/unlinked", "d/replaced", "d/new"):
        write(name, data)
    with opened("d/unlinked") as unlinked, opened("d/replaced") as replaced:
        os.unlink("d/unlinked")
        os.rename("d/new", "d/replaced")
        os.unlink("d/replaced")
        os.rmdir("d")
        assert os.listdir() == []
        write("reuses what was freed", bytes(9 * BLOCK))
        os.unlink("reuses what was freed")
        for fd in (unlinked, replaced):
            os.ftruncate(fd, BLOCK + 1)
            os.pwrite(fd, b"end", BLOCK + 1)
            os.fchmod(fd, 0o400)
            uncache(fd)
            assert (os.fstat(fd).st_nlink, os.fstat(fd).st_mode) == (0, 0o100400)
            assert os.pread(fd, MIB, 0) == data[:BLOCK + 1] + b"end"
    wait_until(lambda: used() == 0, "the last close to free the data")
