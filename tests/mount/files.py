"""File operations that the tests share, and system calls that Python lacks."""

import contextlib
import ctypes
import errno
import mmap
import os
import random
import struct

import pytest

from harness import KIB, checked, libc

PAGE = 4 * KIB  # the grain of size and of holes
BLOCK = 64 * KIB  # the grain of sharing and of eviction

AT_FDCWD = -100
AT_STATX_DONT_SYNC = 0x4000
NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 2 | 1, 16  # a hole is only ever punched with KEEP_SIZE

# What a killed daemon's clients get. EIO is for a request that the kernel was copying just then.
KILLED = (errno.ENOTCONN, errno.ECONNABORTED, errno.EIO)

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


@contextlib.contextmanager
def fails(*numbers):
    """The block must raise one of these errnos."""
    __tracebackhide__ = True
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in numbers, f"wanted {[errno.errorcode[n] for n in numbers]}"


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def noise(length, seed=0):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(length)


def prose(length, seed=0):
    """Bytes that compress to about a quarter, and differ from place to place."""
    return noise(length, seed).translate(b"ab \n" * 64)


def write(path, data=b""):
    with open(path, "wb") as file:
        file.write(data)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def uncache(fd):
    os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def stored(path):
    """A file's bytes as the daemon has them, not the page cache."""
    with open(path, "rb") as file:
        uncache(file.fileno())
        return file.read()


def assert_holds(path, expected):
    """Both the cached and the stored bytes are these."""
    __tracebackhide__ = True
    for reader in (read, stored):
        found = reader(path)
        if found != expected:
            pytest.fail(f"{reader.__name__}({path!r}): {first_difference(found, expected)}")


def first_difference(found, expected):
    at = len(os.path.commonprefix([bytes(found), bytes(expected)]))
    return (f"{len(found)} bytes for {len(expected)}; at {at}, "
            f"{bytes(found[at:at + 8])!r} for {bytes(expected[at:at + 8])!r}")


def fill(path, chunk=bytes(range(256)) * 512):
    """Appends until a write gets ENOSPC. Returns how many bytes were accepted."""
    total = 0
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd, fails(errno.ENOSPC):
        while True:
            total += os.write(fd, chunk)
    return total


def aligned(data):
    """A copy of data that O_DIRECT accepts."""
    buffer = mmap.mmap(-1, len(data))
    buffer.write(data)
    return buffer


def used(path="."):
    status = os.statvfs(path)
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def available(path="."):
    status = os.statvfs(path)
    return status.f_bavail * status.f_frsize


def extents(fd):
    """The (start, end) of each run of data, by SEEK_DATA and SEEK_HOLE."""
    found, end = [], 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            return found
        end = os.lseek(fd, start, os.SEEK_HOLE)
        assert end > start
        found.append((start, end))


def permissions(path):
    return os.stat(path).st_mode & 0o7777


def cached_permissions(path, flags=0):
    """The mode that exec would use. Asking for nothing else lets the kernel use its cache."""
    statx_mode, offset_of_mode = 2, 28
    buffer = ctypes.create_string_buffer(256)
    checked(libc.statx(AT_FDCWD, os.fsencode(path), flags, statx_mode, buffer))
    return struct.unpack_from("H", buffer, offset_of_mode)[0] & 0o7777


def refresh(path):
    """Makes the kernel ask the daemon for the attributes, whatever it has cached."""
    force_sync, no_follow, basic_stats = 0x2000, 0x100, 0x7FF
    checked(libc.statx(AT_FDCWD, os.fsencode(path), force_sync | no_follow, basic_stats,
                       ctypes.create_string_buffer(256)))


def rename(old, new, flags):
    checked(libc.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    checked(libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def link_fd(fd, path):
    follow = 0x400
    checked(libc.linkat(AT_FDCWD, b"/proc/self/fd/%d" % fd, AT_FDCWD, os.fsencode(path), follow))


def copy_range(source, target, length, source_offset=0, target_offset=0):
    """copy_file_range until length bytes are copied or the source ends. Returns how many."""
    done = 0
    while step := os.copy_file_range(source, target, length - done,
                                     source_offset + done, target_offset + done):
        done += step
    return done


def acl(owner, group, other, mask=None, users=(), groups=()):
    """An ACL in the kernel's form. users and groups are sorted (id, permission) pairs."""
    nobody = 0xFFFFFFFF
    entries = [(0x01, owner, nobody), *((0x02, bits, uid) for uid, bits in users),
               (0x04, group, nobody), *((0x08, bits, gid) for gid, bits in groups),
               *([] if mask is None else [(0x10, mask, nobody)]), (0x20, other, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def make_twin(path, tmpfs):
    """Returns a file in that new tmpfs which has the inode number of path."""
    number = os.stat(path).st_ino
    for name in range(number):
        write(tmpfs / str(name))
    [twin] = [each for each in tmpfs.iterdir() if each.stat().st_ino == number]
    return twin
