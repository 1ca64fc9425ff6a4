"""The kernel's caches never keep what the daemon does not have."""

import contextlib
import ctypes
import errno
import mmap
import os
import time

import pytest

import harness
from files import (ACCESS_ACL, AT_FDCWD, BLOCK, PAGE, PUNCH_HOLE, acl, assert_holds, fails,
                   fallocate, fill, opened, read, write)
from harness import Child, as_root, checked, libc
from overlays import copied_up

AT_STATX_FORCE_SYNC, STATX_BASIC_STATS = 0x2000, 0x7ff


def attributes(path, flags=0):
    """statx(2)'s answer from the link count on, less the times of access and birth."""
    buffer = ctypes.create_string_buffer(256)
    checked(libc.statx(AT_FDCWD, os.fsencode(path), flags, STATX_BASIC_STATS, buffer))
    return buffer.raw[16:56] + buffer.raw[96:128]


@contextlib.contextmanager
def slow_reader(path):
    """It shares this process's CPU and gives way to it, so its replies are applied late."""
    def watch():
        while True:
            attributes(path, AT_STATX_FORCE_SYNC)
            count[0] = 1
    count = mmap.mmap(-1, 1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    reader = Child(watch)
    try:
        while not count[0]:
            time.sleep(0.0005)
        os.setpriority(os.PRIO_PROCESS, reader.pid, 19)
        yield
    finally:
        reader.kill()


def store(_):
    with opened("d/f") as fd, mmap.mmap(fd, 0) as mapping:
        mapping[0] ^= 1


def punch(_):
    with opened("d/f") as fd:
        fallocate(fd, PUNCH_HOLE, PAGE, PAGE)


def swap_names(_):
    harness.checked(libc.renameat2(AT_FDCWD, b"d/f", AT_FDCWD, b"g", 2))


CHANGES = {
    "acl": ("d/f", lambda n: os.setxattr("d/f", ACCESS_ACL, acl(6, n % 8, n % 8))),
    "xattr": ("d/f", lambda n: (os.removexattr("d/f", "user.a") if n % 2
                                else os.setxattr("d/f", "user.a", b""))),
    "mapping": ("d/f", store),
    "punch": ("d/f", punch),
    "renamed file": ("link", swap_names),
    "rename": ("d", swap_names),
    "mkdir": ("d", lambda n: os.rmdir("d/x") if n % 2 else os.mkdir("d/x")),
    "create": ("d", lambda n: os.unlink("d/x") if n % 2 else os.mknod("d/x")),
    "link": ("d", lambda n: os.unlink("d/x") if n % 2 else os.link("g", "d/x")),
}


@as_root
@pytest.mark.parametrize("kind", CHANGES)
def test_a_stat_that_races_a_change_leaves_nothing_stale(inside, kind):
    path, change = CHANGES[kind]
    os.mkdir("d")
    write("d/f", bytes(3 * PAGE))
    write("g")
    os.link("d/f", "link")
    for number in range(60):
        with slow_reader(path):
            change(number)
        assert attributes(path) == attributes(path, AT_STATX_FORCE_SYNC), f"round {number}"


OLD = bytes(range(256)) * (4 * BLOCK // 256)


@pytest.mark.options("size=1m")
@pytest.mark.parametrize("cached", [True, False], ids=["cached", "uncached"])
@pytest.mark.parametrize("offset, length", [(0, PAGE), (10, 10), (100, 3 * PAGE), (PAGE, 2 * BLOCK),
                                            (len(OLD) - 10, 20)])
def test_the_bytes_of_a_refused_write_are_gone_when_it_returns(inside, cached, offset, length):
    write("f", OLD)
    inside.rcufs("snapshot", inside.path, "before")
    fill("rest")
    with opened("f") as fd:
        if not cached:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        with fails(errno.ENOSPC):
            os.pwrite(fd, b"n" * length, offset)
        assert os.pread(fd, 2 * len(OLD), 0) == OLD


@pytest.mark.options("size=1m")
@pytest.mark.write_through
def test_only_the_stored_part_of_a_short_write_can_be_read(inside):
    with opened("f") as fd:
        os.ftruncate(fd, 2 * harness.MIB)
        read("f")
        count = os.pwrite(fd, b"n" * 2 * harness.MIB, 100)
        assert 0 < count <= harness.MIB
        assert_holds("f", (bytes(100) + b"n" * count).ljust(2 * harness.MIB, b"\0"))


@pytest.mark.write_through
def test_a_mapping_does_not_show_a_write_that_a_rule_refused(inside):
    write("f", OLD)
    with opened("f") as fd, mmap.mmap(fd, 0) as mapping:
        assert mapping[:] == OLD
        inside.rcufs("fault", inside.path, "--op", "write", "--errno", "EIO")
        with fails(errno.EIO):
            os.pwrite(fd, b"n" * 5000, 10)
        assert mapping[:] == OLD


def test_a_file_that_an_overlay_has_copied_up_outlasts_eviction(mount, tmpfs):
    with copied_up(mount().path, tmpfs().path) as check:
        check()
        check()


def test_a_file_that_an_overlay_has_copied_up_outlasts_eviction_beside_rollbacks(mount, tmpfs):
    def roll_back():
        while True:
            fs.rcufs("rollback", fs.path, "kept")
    fs = mount()
    with copied_up(fs.path, tmpfs().path) as check:
        fs.rcufs("snapshot", fs.path, "kept")
        roller = Child(roll_back)
        try:
            for _ in range(50):
                check()
        finally:
            roller.kill()
