"""The control ioctls, as a client of another version or a faulty one would use them."""

import errno
import fcntl
import os
import random
import stat
import struct

import pytest

from files import acl, fails, noise, opened, write
from harness import MIB, need_root, wait_until
from trees import contents

HEADER, PACKET_BYTES = struct.Struct("QIi2QII"), 16320
HELLO = 2 << 30 | 64 << 16 | ord("R") << 8 | 0xC5
EXCHANGE = 3 << 30 | (HEADER.size + PACKET_BYTES) << 16 | ord("R") << 8 | 0xC6
SNAPSHOT, EMPTY, CLONE, LOAD, SAVE_TARGET = 3, 8, 9, 10, 12
POLL, INPUT, DONE, CANCEL = range(100, 104)
AGAIN, PROGRESS, GRAFT, PROVE, RESULT, FLUSH = 201, 204, 207, 208, 209, 210
RECORD = struct.Struct("IIQQQIIII4q")
DATA, ENTRY, XATTR, END = range(4)


def exchange(fd, kind, call=0, body=b"", length=None):
    """Returns the answer's call, type and code."""
    header = HEADER.pack(call, kind, 0, 0, 0, 0, len(body) if length is None else length)
    packet = bytearray(header + body.ljust(PACKET_BYTES, b"\0"))
    fcntl.ioctl(fd, EXCHANGE, packet)
    return HEADER.unpack_from(packet)[:3]


def finish(fd, call):
    """Claims to do all that the daemon asks for, and returns the result."""
    while (answer := exchange(fd, POLL, call))[1] != RESULT:
        if answer[1] in (GRAFT, FLUSH):
            exchange(fd, DONE, call)
    return answer[2]


def destination(name):
    return b"\0" + struct.pack("QII256s1024s", 1, 0, 0, name, b"archive")


def record(kind, ino, parent=1, body=b"", mode=stat.S_IFREG | 0o644, nanoseconds=0):
    return RECORD.pack(kind, len(body), ino, parent, 0, mode, 0, 0, 0, 0, 0, 0, nanoseconds) + body


def test_the_first_ioctl_tells_any_release_the_version(inside):
    with opened(".", os.O_RDONLY) as fd:
        assert struct.unpack_from("II", fcntl.ioctl(fd, HELLO, bytes(64))) == (0x72637566, 3)


def test_packets_that_make_no_sense_are_refused(inside):
    with opened(".", os.O_RDONLY) as fd:
        for kind, call, body, length, number in [
                (0, 0, b"\0", None, errno.EOPNOTSUPP), (99, 0, b"\0", None, errno.EOPNOTSUPP),
                (1, 0, b"", None, errno.EPROTO), (1, 0, b"n" * 300 + b"\0", None, errno.EPROTO),
                (1, 0, bytes(5000), None, errno.EPROTO), (1, 0, b"", 1 << 31, errno.EPROTO),
                (POLL, 12345, b"", None, errno.ENOTCONN)]:
            with fails(number):
                exchange(fd, kind, call, body, length)


def test_a_client_that_only_claims_its_part_changes_nothing(inside):
    os.makedirs("dir/sub")
    with opened("dir", os.O_RDONLY) as fd:
        call, kind, _ = exchange(fd, EMPTY, body=b"\0")
        assert kind == PROVE
        exchange(fd, DONE, call)
        assert finish(fd, call) == -errno.EROFS
        for body, number in [(destination(b"copy"), errno.ESTALE),
                             (destination(b".."), errno.EINVAL),
                             (destination(b"a/b"), errno.EINVAL),
                             (b".." + destination(b"copy"), errno.EINVAL)]:
            assert finish(fd, exchange(fd, CLONE, body=body)[0]) == -number
    assert contents() == {"dir": None, "dir/sub": None} and inside.stats()["inodes"] == 3


def test_a_faulty_transfer_leaves_nothing(inside):
    top = record(ENTRY, 1, body=b"\0\0", mode=stat.S_IFDIR | 0o755)
    faulty = [record(ENTRY, 2, body=b"..\0\0"), record(ENTRY, 2, body=b"a/b\0\0"),
              record(ENTRY, 2, 9, b"a\0\0"), record(ENTRY, 1, body=b"loop\0\0"),
              record(ENTRY, 2, body=b"a\0\0", nanoseconds=10**9), record(DATA, 1, 0, b"x"),
              record(ENTRY, 2, body=b"a\0\0", mode=0), record(DATA, 0), record(XATTR, 1, body=b"x"),
              record(ENTRY, 2, body=b"a\0\0", mode=stat.S_IFLNK), record(9, 2),
              record(DATA, 2, 2**63 - 1, b"xx"), RECORD.pack(DATA, 1 << 30, *[2] * 11)]
    draws = random.Random(1)
    shuffled = [b"".join(record(draws.randrange(3), draws.randrange(1, 5), draws.randrange(1, 5),
                                draws.choice([b"a\0b\0", b"user.b\0\0", b"\0\0"]),
                                draws.choice([stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK]))
                         for _ in range(6)) for _ in range(100)]
    with opened(".", os.O_RDONLY) as fd:
        for records in faulty + shuffled:
            call = exchange(fd, LOAD, body=destination(b"new"))[0]
            exchange(fd, INPUT, call, top + records + record(END, 0))
            code = finish(fd, call)
            assert code < 0 and (code != -errno.ESTALE or records in shuffled), records
    assert os.listdir() == [] and os.statvfs(".").f_files - os.statvfs(".").f_ffree == 1


def test_calls_that_are_left_hanging_end_with_their_client(fs):
    def abandon():
        fd = os.open(".", os.O_RDONLY)
        for _ in range(32):
            exchange(fd, DONE, exchange(fd, CLONE, body=destination(b"copy"))[0])
    fs.call(abandon)
    wait_until(lambda: fs.stats()["inodes"] == 1, "the copies to be dropped")


def transferred(*records):
    """Sends those after the top's, to be named new. Returns the result."""
    stream = record(ENTRY, 1, body=b"\0\0", mode=stat.S_IFDIR | 0o755) + b"".join(records)
    stream += record(END, 0)
    with opened(".", os.O_RDONLY) as fd:
        call = exchange(fd, LOAD, body=destination(b"new"))[0]
        for at in range(0, len(stream), PACKET_BYTES):
            while exchange(fd, INPUT, call, stream[at:at + PACKET_BYTES])[1] == AGAIN:
                pass
        return finish(fd, call)


@pytest.mark.options("nr_inodes=3")
def test_a_name_that_is_sent_twice_to_a_full_mount_leaves_nothing(inside):
    assert transferred(record(ENTRY, 2, body=b"a\0\0"),
                       record(ENTRY, 3, body=b"a\0\0", mode=stat.S_IFDIR)) == -errno.EPROTO
    assert os.listdir() == [] and inside.stats()["inodes"] == 1


@pytest.mark.options("size=1m")
def test_a_transfer_holds_no_more_memory_than_the_limits_allow(inside):
    for name in (b"", b"a"):
        assert transferred(*(record(ENTRY, ino, body=name + b"\0\0", mode=stat.S_IFDIR)
                             for ino in (2, 3))) == -errno.EPROTO
    large = b"system.posix_acl_default\0" + acl(7, 7, 7, 7, [(uid, 7) for uid in range(4000)])
    assert transferred(*(record(ENTRY, ino, body=b"%d\0\0" % ino, mode=stat.S_IFDIR)
                         + record(XATTR, ino, body=large) for ino in range(2, 40)),
                       record(9, 2)) == -errno.ENOSPC


def test_nothing_is_removed_from_a_read_only_filesystem(mount, user, scratch):
    def empty():
        with opened("dir", os.O_RDONLY) as fd:
            call = exchange(fd, EMPTY, body=b"\0")[0]
            exchange(fd, DONE, call)
            return finish(fd, call), contents()
    (scratch / "tree/dir/sub").mkdir(parents=True)
    assert mount(f"ro,load={scratch}/tree", user).call(empty) == (
        -errno.EROFS, {"dir": None, "dir/sub": None})


def test_callers_out_of_sight_do_not_take_each_others_proofs(mount):
    def interleave():
        with opened(".", os.O_RDONLY) as fd:
            results = []
            for call in [exchange(fd, SNAPSHOT, body=body)[0] for body in (b"\0a\0", b"\0b\0")]:
                os.fchown(fd, -1, -1)
                exchange(fd, DONE, call)
                results.append(finish(fd, call))
            return results
    need_root("to give the daemon a PID namespace")
    assert mount(prefix=["unshare", "--pid", "--kill-child"]).call(interleave) == [0, 0]


def test_progress_does_not_pile_up_until_a_stopped_client_holds_up_the_save(mount, scratch):
    def save_unheard():
        write("file", noise(8 * MIB))
        with opened(".", os.O_RDONLY) as fd:
            call = exchange(fd, SAVE_TARGET, body=b"\0")[0]
            exchange(fd, DONE, call)
            wait_until((scratch / "out.tar.xz").exists, "the save", 50)
            return list(iter(lambda: exchange(fd, POLL, call)[1], RESULT))
    assert mount(f"save={scratch}/out.tar.xz").call(save_unheard).count(PROGRESS) <= 1
