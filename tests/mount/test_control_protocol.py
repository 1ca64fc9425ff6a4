"""The control ioctls, as a client of another version or a faulty one would use them."""

import errno
import fcntl
import os
import random
import stat
import struct

import pytest

from files import acl, fails, noise, opened, write
from harness import MIB, OTHER, need_root, wait_until
from packets import (AGAIN, CLONE, CREATE, DATA, DONE, EMPTY, END, FEED, GRAFT, HELLO, INPUT, LINK,
                     LOAD, PACKET_BYTES, POLL, PROBE, PROGRESS, CHECK_WRITABLE, RESULT, SAVE_TARGET,
                     SNAPSHOT, STEP, XATTR, advance, destination, exchange, finish, step)
from trees import contents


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
        assert kind == CHECK_WRITABLE
        exchange(fd, DONE, call)
        assert finish(fd, call) == -errno.EROFS
    with opened(".", os.O_RDONLY) as fd:
        for body, number in [(destination(b"copy"), errno.ESTALE),
                             (destination(b".."), errno.EINVAL),
                             (destination(b"a/b"), errno.EINVAL),
                             (b".." + destination(b"copy"), errno.EINVAL)]:
            assert finish(fd, exchange(fd, CLONE, body=body)[0]) == -number
    assert contents() == {"dir": None, "dir/sub": None} and inside.stats()["inodes"] == 3


@pytest.mark.parametrize("command", [CLONE, LOAD], ids=["clone", "load"])
@pytest.mark.parametrize("cheat", ["claims it", "probes elsewhere", "sends input instead"])
def test_nothing_is_stored_before_the_destination_is_checked(mount, command, cheat):
    def attempt():
        with opened(".", os.O_RDONLY) as fd:
            call = exchange(fd, command, body=destination(b"new"))[0]
            name = advance(fd, call, PROBE)[1:-1]
            if cheat == "probes elsewhere":
                os.mkdir(b"open/" + name)
                os.rmdir(b"open/" + name)
            if cheat == "sends input instead":
                exchange(fd, INPUT, call, step(CREATE, b"a") + step(DATA, body=bytes(8192)))
            else:
                exchange(fd, DONE, call)
            return finish(fd, call)
    need_root("to act as another user")
    fs = mount("mode=755")
    fs.sh("mkdir -m 777 open; touch {1..500}")
    assert OTHER.call(attempt, cwd=fs.path) in (-errno.EACCES, -errno.EPROTO)
    stats = fs.stats()
    assert stats["peak"] == 0 and stats["peak_inodes"] < 1000


@pytest.mark.parametrize("command", [CLONE, LOAD], ids=["clone", "load"])
def test_a_read_only_bind_mount_fails_the_check_of_the_destination(mount, mountpoint, command):
    need_root("to make a bind mount")
    fs, bound = mount(), mountpoint()
    fs.run("mount", "--bind", "-r", fs.path, bound)
    with opened(bound, os.O_RDONLY) as fd:
        call = exchange(fd, command, body=destination(b"new"))[0]
        with fails(errno.EROFS):
            os.mkdir(advance(fd, call, PROBE)[1:-1], dir_fd=fd)
        exchange(fd, DONE, call)
        assert finish(fd, call) == -errno.EACCES
    fs.run("umount", bound)


def test_a_faulty_transfer_leaves_nothing(inside):
    top, file = step(CREATE, mode=stat.S_IFDIR | 0o755), step(CREATE, b"a")
    faulty = [step(CREATE, b".."), file + step(CREATE, b"a/b"), step(CREATE),
              step(LINK, b"a", b"absent"), step(LINK, b"loop", b"."), step(DATA, body=b"x"),
              step(CREATE, b"a", nanoseconds=10**9), step(CREATE, b"a", mode=0),
              step(XATTR, b"system.posix_acl_access", b"x"), step(CREATE, b"a", mode=stat.S_IFLNK),
              step(9), file + step(DATA, body=b"xx", offset=2**63 - 1),
              STEP.pack(DATA, 0, 1 << 30, *[2] * 11), STEP.pack(CREATE, 1 << 30, *[2] * 12)]
    draws = random.Random(1)
    shuffled = [b"".join(step(draws.randrange(4), draws.choice([b"a", b"a/b", b"user.b", b""]),
                              draws.choice([b"a", b"a\0b", b""]),
                              draws.choice([stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK]))
                         for _ in range(6)) for _ in range(100)]
    with opened(".", os.O_RDONLY) as fd:
        for steps in faulty + shuffled:
            call = exchange(fd, LOAD, body=destination(b"new"))[0]
            advance(fd, call, FEED)
            exchange(fd, INPUT, call, top + steps + step(END))
            code = finish(fd, call)
            assert code < 0 and (code != -errno.ESTALE or steps in shuffled), steps
    assert os.listdir() == [] and os.statvfs(".").f_files - os.statvfs(".").f_ffree == 1


def test_calls_that_are_left_hanging_end_with_their_client(fs):
    def abandon():
        fd = os.open(".", os.O_RDONLY)
        for _ in range(32):
            advance(fd, exchange(fd, CLONE, body=destination(b"copy"))[0], GRAFT)
    fs.call(abandon)
    wait_until(lambda: fs.stats()["inodes"] == 1, "the copies to be dropped")


def transferred(*steps):
    """Sends those after the top's, to be named new. Returns the result."""
    stream = step(CREATE, mode=stat.S_IFDIR | 0o755) + b"".join(steps)
    stream += step(END)
    with opened(".", os.O_RDONLY) as fd:
        call = exchange(fd, LOAD, body=destination(b"new"))[0]
        advance(fd, call, FEED)
        for at in range(0, len(stream), PACKET_BYTES):
            while exchange(fd, INPUT, call, stream[at:at + PACKET_BYTES])[1] == AGAIN:
                pass
        return finish(fd, call)


@pytest.mark.options("nr_inodes=3")
def test_a_name_that_is_sent_twice_to_a_full_mount_leaves_nothing(inside):
    assert transferred(step(CREATE, b"a"), step(CREATE, b"a", mode=stat.S_IFDIR),
                       step(9)) == -errno.EPROTO
    assert os.listdir() == [] and inside.stats()["inodes"] == 1


@pytest.mark.options("size=1m")
def test_a_transfer_holds_no_more_memory_than_the_limits_allow(inside):
    large = b"system.posix_acl_default", acl(7, 7, 7, 7, [(uid, 7) for uid in range(4000)])
    assert transferred(*(step(CREATE, b"%d" % number, mode=stat.S_IFDIR) + step(XATTR, *large)
                         for number in range(2, 40)), step(9)) == -errno.ENOSPC


def test_nothing_is_removed_from_a_read_only_filesystem(mount, user, scratch):
    def empty():
        with opened("dir", os.O_RDONLY) as fd:
            call = exchange(fd, EMPTY, body=b"\0")[0]
            exchange(fd, DONE, call)
            return finish(fd, call), contents()
    (scratch / "tree/dir/sub").mkdir(parents=True)
    assert mount(f"ro,load={scratch}/tree", user).call(empty) == (
        -errno.EROFS, {"dir": None, "dir/sub": None})


def test_callers_out_of_sight_do_not_take_each_others_write_checks(mount):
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
