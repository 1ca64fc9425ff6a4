"""Timestamps and extended attributes."""

import errno
import itertools
import mmap
import os
import time

import pytest

from files import (PAGE, PUNCH_HOLE, copy_range, fails, fallocate, noise, opened, stored, uncache,
                   write)
from harness import OTHER, as_root

pytestmark = pytest.mark.usefixtures("inside")

LONG_AGO = 987654321_123456789
TICK = 0.02  # longer than a step of the kernel's coarse clock


def stored_times(path):
    """(atime, mtime) as the daemon has them: its reply to chmod replaces the kernel's."""
    os.chmod(path, 0o644)
    return os.stat(path).st_atime_ns, os.stat(path).st_mtime_ns


def test_times_are_kept_to_the_nanosecond_over_their_whole_range():
    write("f")
    for moment in (0, 1, -1, -2**40 * 10**9 + 7, LONG_AGO, 2**40 * 10**9 + 999999999):
        os.utime("f", ns=(moment, moment + 1))
        assert stored_times("f") == (moment, moment + 1)


@pytest.mark.parametrize("mapped", [False, True], ids=["written", "mapped"])
def test_an_mtime_set_before_close_survives_it(mapped):
    with opened("f") as fd:
        os.write(fd, noise(3 * PAGE + 1))
        uncache(fd)  # the read that faults a page in is the daemon's only sign of a mapping
        with mmap.mmap(fd, 0) as mapping:
            if mapped:
                mapping[:4] = b"late"
            os.utime(fd, ns=(LONG_AGO, LONG_AGO))
    assert stored("f").startswith(b"late") == mapped
    assert stored_times("f")[1] == LONG_AGO


def test_a_store_through_a_mapping_moves_mtime():
    with opened("f") as fd:
        os.write(fd, bytes(PAGE))
        os.utime(fd, ns=(LONG_AGO, LONG_AGO))
        with mmap.mmap(fd, 0) as mapping:
            mapping[:3] = b"new"
            mapping.flush()
    assert stored_times("f")[1] > LONG_AGO


def test_a_later_change_never_has_an_earlier_time():
    def append(path):
        with opened(path, os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, b"+")

    def recreate(path):
        os.unlink(path)
        os.mknod(path)
    changes = [append, recreate, os.utime, write, lambda path: os.truncate(path, 9)]
    elsewhere = os.memfd_create("elsewhere")
    for first, second in list(itertools.product(changes, repeat=2)) * 5:
        # From Linux 6.13 this moves the kernel's stamps, on every filesystem, past its last tick.
        os.fstat(elsewhere)
        os.utime(elsewhere)
        write("input", b"i")
        write("output", b"o")
        first("input")
        second("output")
        assert os.stat("input").st_mtime_ns <= os.stat("output").st_mtime_ns
        assert os.stat("input").st_ctime_ns <= os.stat("output").st_ctime_ns


def test_each_change_moves_the_times_it_should():
    of_data = {"write": lambda fd: os.write(fd, b"x"), "truncate": lambda fd: os.ftruncate(fd, 9),
               "O_TRUNC": lambda fd: write("O_TRUNC"),
               "fallocate": lambda fd: fallocate(fd, 0, 0, 9 * PAGE),
               "punch": lambda fd: fallocate(fd, PUNCH_HOLE, 0, PAGE),
               "copy": lambda fd: copy_range(fd, fd, 9, 0, 99)}
    of_inode = {"chmod": lambda fd: os.chmod(fd, 0o600), "chown": lambda fd: os.chown(fd, -1, -1),
                "link": lambda fd: os.link("link", "linked"),
                "unlink": lambda fd: os.unlink("unlink"),
                "rename": lambda fd: os.rename("rename", "renamed"),
                "setxattr": lambda fd: os.setxattr(fd, "user.new", b""),
                "removexattr": lambda fd: os.removexattr(fd, "user.old")}
    changes = {**of_data, **of_inode}
    before = {}
    for name in changes:
        write(name, bytes(PAGE))
        os.setxattr(name, "user.old", b"")
        os.utime(name, ns=(LONG_AGO, LONG_AGO))
        before[name] = os.stat(name).st_ctime_ns
    time.sleep(TICK)
    for name, change in changes.items():
        with opened(name) as fd:
            change(fd)
            after = os.fstat(fd)
        assert after.st_ctime_ns > before[name], name
        assert (after.st_mtime_ns > before[name]) == (name in of_data), name


def test_reading_leaves_atime_alone():
    with opened("f") as fd:
        os.write(fd, b"data")
        os.utime(fd, ns=(LONG_AGO, LONG_AGO))
        uncache(fd)
        os.pread(fd, 4, 0)
    assert stored_times("f") == (LONG_AGO, LONG_AGO)


def test_xattrs_are_set_replaced_listed_and_removed():
    os.mkdir("d")
    write("f")
    values = {"user.empty": b"", "user.binary": b"\0\xff\0", "user.largest": noise(65536),
              "user." + "n" * 250: b"longest name"}
    for path in ("d", "f"):
        for name, value in values.items():
            os.setxattr(path, name, b"first", os.XATTR_CREATE)
            os.setxattr(path, name, value, os.XATTR_REPLACE)
        assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == values
        os.removexattr(path, "user.binary")
        assert set(os.listxattr(path)) == set(values) - {"user.binary"}


def test_xattr_mistakes_get_their_errno_and_change_nothing():
    write("f")
    os.setxattr("f", "user.a", b"kept")
    mistakes = [(errno.EEXIST, os.setxattr, "user.a", b"", os.XATTR_CREATE),
                (errno.ENODATA, os.setxattr, "user.b", b"", os.XATTR_REPLACE),
                (errno.ENODATA, os.getxattr, "user.b"), (errno.ENODATA, os.removexattr, "user.b"),
                (errno.E2BIG, os.setxattr, "user.a", bytes(65537)),
                (errno.EINVAL, os.setxattr, "user.", b""),
                (errno.EOPNOTSUPP, os.setxattr, "unknown.a", b""),
                (errno.EOPNOTSUPP, os.getxattr, "unknown.a"),
                (errno.EOPNOTSUPP, os.setxattr, "system.unknown", b"")]
    for number, call, *arguments in mistakes:
        with fails(number):
            call("f", *arguments)
    assert (os.listxattr("f"), os.getxattr("f", "user.a")) == (["user.a"], b"kept")


def test_a_file_holds_no_more_xattrs_than_can_be_listed():
    write("f")
    names = [f"user.{n:0250}" for n in range(256)]
    for name in names:
        os.setxattr("f", name, b"")
    with fails(errno.ENOSPC):
        os.setxattr("f", "user.more", b"")
    assert sorted(os.listxattr("f")) == names


@as_root
def test_trusted_xattrs_are_hidden_from_ordinary_users():
    write("f")
    os.setxattr("f", "trusted.a", b"")
    os.setxattr("f", "user.a", b"")
    assert sorted(os.listxattr("f")) == ["trusted.a", "user.a"]
    assert OTHER.call(os.listxattr, "f") == ["user.a"]
