"""Birth times, chattr's flags, file handles and the ".." of a moved directory."""

import ctypes
import errno
import fcntl
import os
import struct
import time

import pytest

from files import EXCHANGE, fails, opened, rename, write
from harness import KERNEL, OTHER, checked, libc, need_root, wait_until

GETFLAGS, SETFLAGS = 0x80086601, 0x40086602
IMMUTABLE, APPEND, NODUMP, NOATIME = 0x10, 0x20, 0x40, 0x80
STATX_BTIME = 0x800


def birth(path):
    """In nanoseconds, or None."""
    found = ctypes.create_string_buffer(256)
    checked(libc.statx(-100, os.fsencode(path), 0, STATX_BTIME, found))
    seconds, nanoseconds = struct.unpack_from("qI", found, 80)
    known = struct.unpack_from("I", found)[0] & STATX_BTIME
    return seconds * 10**9 + nanoseconds if known else None


@pytest.mark.write_through
def test_a_file_keeps_its_birth_time_and_a_clone_gets_its_own(mount):
    fs = mount()
    before = time.time_ns()
    write(fs.path / "f", b"one")
    born = birth(fs.path / "f")
    if KERNEL < (6, 6):  # which never asks
        assert born is None
        return
    assert before <= born <= time.time_ns()
    status = os.stat(fs.path / "f")
    assert (status.st_size, status.st_nlink, status.st_mode) == (3, 1, 0o100644)
    fs.rcufs("snapshot", fs.path, "s")
    write(fs.path / "f", b"two")
    os.utime(fs.path / "f", (1, 1))
    assert birth(fs.path / "f") == born
    fs.rcufs("rollback", fs.path, "s")
    assert birth(fs.path / "f") == born
    fs.rcufs("clone", fs.path / "f", fs.path / "g")
    assert birth(fs.path / "g") > born


def flags(path, new=None):
    with opened(path, os.O_RDONLY) as fd:
        if new is not None:
            fcntl.ioctl(fd, SETFLAGS, struct.pack("i", new))
        return struct.unpack("i", fcntl.ioctl(fd, GETFLAGS, bytes(4)))[0]


@pytest.mark.write_through
def test_flags_are_kept_inherited_and_rolled_back(mount):
    fs = mount()
    os.mkdir(fs.path / "d")
    ctime = os.stat(fs.path / "d").st_ctime_ns
    assert flags(fs.path / "d") == 0
    assert flags(fs.path / "d", NODUMP | NOATIME) == NODUMP | NOATIME
    assert os.stat(fs.path / "d").st_ctime_ns > ctime
    write(fs.path / "d/f")
    assert flags(fs.path / "d/f") == NODUMP | NOATIME
    fs.rcufs("snapshot", fs.path, "s")
    assert flags(fs.path / "d", 0) == flags(fs.path / "d/f", 0) == 0
    fs.rcufs("rollback", fs.path, "s")
    assert flags(fs.path / "d") == flags(fs.path / "d/f") == NODUMP | NOATIME


def test_flags_that_would_not_be_enforced_are_refused(mount):
    need_root("to ask for these flags")
    fs = mount()
    write(fs.path / "f")
    for flag in IMMUTABLE, APPEND, 0x8:
        with fails(errno.EOPNOTSUPP):
            flags(fs.path / "f", flag | NODUMP)
    with fails(errno.EPERM):
        OTHER.call(flags, fs.path / "f", NODUMP)
    assert flags(fs.path / "f") == 0


def handle_of(path):
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    checked(libc.name_to_handle_at(-100, bytes(path), handle, ctypes.byref(ctypes.c_int()), 0))
    return handle.raw


def place_of(fs, handle):
    with opened(fs.path, os.O_RDONLY) as top:
        fd = checked(libc.open_by_handle_at(top, handle, os.O_RDONLY))
    try:
        return os.fstat(fd).st_ino, os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def test_a_handle_lasts_exactly_as_long_as_its_file(mount):
    need_root("to open handles")
    fs = mount()
    os.makedirs(fs.path / "a/b")
    files = [fs.path / f"a/b/{number}" for number in range(300)]
    for path in files:
        write(path)
    handles = {path: (handle_of(path), os.stat(path).st_ino) for path in [*files, fs.path / "a/b"]}
    for path in files[::2]:
        os.unlink(path)
    wait_until(lambda: fs.stats()["inodes"] == 153, "the removed files to go")
    for number in range(150):  # which may take the same addresses
        write(fs.path / f"new{number}")
    fs.drop_caches()
    for path, (handle, ino) in handles.items():
        if path in files[::2]:
            with fails(errno.ESTALE):
                place_of(fs, handle)
        else:
            assert place_of(fs, handle)[0] == ino
    fs.drop_caches()
    assert place_of(fs, handles[fs.path / "a/b"][0])[1] == str(fs.path / "a/b")


def test_a_made_up_handle_is_stale(mount):
    need_root("to open handles")
    fs = mount()
    write(fs.path / "f")
    size, kind, high, low, generation = struct.unpack_from("IiIII", handle_of(fs.path / "f"))
    for fields in ((0, 2, 0), (0, 8, 0), (high, low + 8, generation), (high, low, generation + 1),
                   (2**32 - 1, 2**32 - 1, 1)):
        fs.drop_caches()
        with fails(errno.ESTALE):
            place_of(fs, struct.pack("IiIII", size, kind, *fields))


def listed_parent(path):
    entries = ctypes.create_string_buffer(4096)
    libc.getdents64.restype = ctypes.c_ssize_t
    with opened(path, os.O_RDONLY) as fd:
        assert libc.getdents64(fd, entries, len(entries)) > 0
        second = struct.unpack_from("QqH", entries)[2]
        ino, name = struct.unpack_from("Q11x3s", entries, second)
        assert name == b"..\0" and libc.getdents64(fd, entries, len(entries)) == 0
    return ino


@pytest.mark.parametrize("exchange", [False, True], ids=["rename", "exchange"])
def test_a_moved_directory_lists_its_new_parent(inside, exchange):
    for path in "a/x", "b/y":
        os.makedirs(path)
        assert listed_parent(path) == os.stat(path[0]).st_ino
    rename("a/x", "b/y", EXCHANGE if exchange else 0)
    assert listed_parent("b/y") == os.stat("b").st_ino
    assert not exchange or listed_parent("a/x") == os.stat("a").st_ino
