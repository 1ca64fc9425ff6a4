"""Unmounts, signals and kills: nobody is left hanging, and nothing is left behind."""

import errno
import itertools
import mmap
import os
import signal
import time

import pytest

from files import (ACCESS_ACL, BLOCK, KILLED, acl, assert_holds, copy_range, fails, noise, opened,
                   stored, uncache, used, write)
from harness import MIB, as_user, is_mounted, mounts_under, wait_until

GONE = (errno.ENOTCONN, errno.ECONNABORTED)


def keep_busy(name, started):
    """Sends every common request until one fails, and returns that errno."""
    data = noise(MIB)
    try:
        os.mkdir(name)
        while True:
            write(f"{name}/a", data)
            os.rename(f"{name}/a", f"{name}/b")
            try:
                assert stored(f"{name}/b") == data
            except OSError:
                # From Linux 6.19, a page that could not be read gives EIO, whatever the cause.
                os.statvfs(name)
                raise
            os.listdir(name)
            os.unlink(f"{name}/b")
            started.touch()
    except OSError as error:
        return error.errno


@pytest.fixture
def load(scratch):
    """load(mount) returns four clients, once all are at work in it."""
    numbers = itertools.count()

    def start(mount):
        flags = [scratch / f"client{next(numbers)}" for _ in range(4)]
        clients = [mount.start(keep_busy, flag.name, flag) for flag in flags]
        wait_until(lambda: all(flag.exists() for flag in flags), "the clients to start")
        return clients
    return start


def test_the_mount_shows_its_type_and_safe_defaults(fs):
    [entry] = mounts_under(fs.path)
    assert entry.kind == "fuse.rcufs"
    assert {"nosuid", "nodev", "default_permissions"} <= set(entry.options)
    assert ("allow_other" in entry.options) == (fs.user.uid == 0)


def test_unmount_frees_every_kind_of_object(fs):
    def populate():
        os.makedirs("a/b/c")
        write("a/f", noise(3 * BLOCK))
        os.link("a/f", "a/b/link")
        os.symlink("t" * 1000, "a/symlink")
        os.mkfifo("a/fifo")
        os.setxattr("a/f", "user.a", b"value")
        os.setxattr("a", ACCESS_ACL, acl(7, 5, 5, 5, users=[(1, 5)]))
        with opened("a/f") as source, opened("shared") as target:
            copy_range(source, target, 3 * BLOCK, 0, 1 << 50)
    fs.call(populate)
    fs.unmount()
    assert (fs.wait(), fs.log()) == (0, "")


def test_a_busy_mount_refuses_to_unmount_and_goes_on_serving(fs, load):
    clients = load(fs)
    refused = fs.rcufs("unmount", fs.path, check=False)
    assert refused.returncode == 1
    assert "busy" in refused.stderr or "in use" in refused.stderr
    fs.call(write, "f", b"still here")
    fs.call(assert_holds, "f", b"still here")
    for client in clients:
        client.kill()


def test_a_lazy_unmount_serves_its_last_user_and_then_ends(fs):
    def work_on():
        with opened("orphan") as fd:
            os.unlink("orphan")
            fs.user.run("fusermount3", "-uz", fs.path)
            assert not is_mounted(fs.path)
            os.write(fd, b"after")
            uncache(fd)
            assert os.pread(fd, 9, 0) == b"after"
    fs.call(work_on)
    assert fs.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_signal_under_load_unmounts_and_frees_every_client(fs, load, number):
    clients = load(fs)
    fs.daemon.send_signal(number)
    assert fs.wait() == 0
    assert not is_mounted(fs.path)
    # With writeback, close(2) reports the pages that nobody was going to save.
    assert {client.result() for client in clients} <= {*(KILLED if "writeback" in fs.options
                                                         else GONE)}


@pytest.mark.parametrize("options", ["", "threads=1", "mem=1m,spill={}"],
                         ids=["default", "one thread", "evicting"])
def test_killing_the_daemon_frees_every_client_and_unmount_clears_up(mount, user, load, scratch,
                                                                     options):
    fs = mount(options.format(scratch), user)
    clients = load(fs)
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    assert all(client.result() in KILLED for client in clients)
    with fails(errno.ENOTCONN):
        user.call(os.statvfs, fs.path)
    fs.rcufs("unmount", fs.path)
    assert not is_mounted(fs.path)


def test_killed_clients_leave_nothing_held(fs, load, scratch):
    def hold():
        with opened(".", os.O_TMPFILE | os.O_RDWR) as fd:
            os.ftruncate(fd, MIB)
            with mmap.mmap(fd, 0) as mapping:
                mapping[:] = noise(MIB)
                (scratch / "holding").touch()
                signal.pause()
    holder = fs.start(hold)
    wait_until((scratch / "holding").exists, "the mapping")
    for client in [*load(fs), *load(fs), holder]:
        client.kill()
    fs.sh("rm -r client*")
    wait_until(lambda: (fs.call(used), fs.stats()["inodes"]) == (0, 1), "everything to be freed")


@as_user
def test_signals_to_a_client_interrupt_no_request(inside):
    data = noise(3 * BLOCK)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    for n in range(500):
        os.mkdir(f"d{n}")  # Python retries a write on EINTR, but not this
        write(f"d{n}/f", data)
        assert stored(f"d{n}/f") == data
    signal.setitimer(signal.ITIMER_REAL, 0)


@as_user
def test_a_stopped_daemon_carries_on_when_continued(fs, load):
    clients = load(fs)
    for _ in range(20):
        for number in (signal.SIGSTOP, signal.SIGCONT):
            fs.daemon.send_signal(number)
            time.sleep(0.005)
    fs.call(write, "f", b"served")
    fs.daemon.terminate()
    assert fs.wait() == 0
    assert all(client.result() in GONE for client in clients)


@as_user
@pytest.mark.write_through
def test_a_signal_ends_a_daemon_whose_writers_wait_for_space(mount, user):
    def write_on():
        write("orphan", bytes(BLOCK))
        with fails(*GONE), opened("orphan"):
            os.unlink("orphan")  # a full mount gives an unlinked file time to go
            while True:
                try:
                    write("f", bytes(MIB))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
    fs = mount("size=1m", user)
    writer = fs.start(write_on)
    wait_until(lambda: fs.stats()["refusals"] > 0, "the mount to fill")
    fs.daemon.terminate()
    assert fs.wait() == 0
    writer.result()
