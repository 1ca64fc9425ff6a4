"""What reaches the daemon, and what the kernel's caches spare it."""

import os
import re
import sys
import time

import pytest

from files import noise, opened, write
from harness import KERNEL, MIB, OTHER, as_root, need_programs, slept, thread_files, wait_until
from traffic import ROUNDS, requests_during


def read_file():
    with opened("a/b/file", os.O_RDONLY) as fd:  # Python's open() would add an ioctl
        os.read(fd, MIB)


READS = {"stat": lambda: os.stat("link"),
         "open": lambda: os.close(os.open("a/b/file", os.O_RDONLY)),
         "read": read_file,
         "readlink": lambda: os.readlink("link"),
         "listing": lambda: os.listdir("a/b")}
# The kernels in between cannot be told that a missing name has appeared.
if not (6, 19) <= KERNEL < (7, 2):
    READS["missing name"] = lambda: os.access("a/b/missing", os.F_OK)


def make_tree():
    os.makedirs("a/b")
    write("a/b/file", noise(100000))
    os.symlink("a/b/file", "link")


def test_warm_reads_reach_the_daemon_zero_times(inside):
    make_tree()
    for name, work in READS.items():
        for _ in range(3):  # the first read expires atime, which the second then fetches
            work()
        assert requests_during(inside, work) == {}, name


@as_root
@pytest.mark.write_through
def test_warm_reads_are_free_for_a_user_who_owns_nothing(inside):
    def read_all():
        for work in [*READS.values()] * 3:
            work()
    os.mkdir("work")
    os.chdir("work")  # the kernel never caches the ACL of a mount's root
    make_tree()
    OTHER.call(read_all)
    assert requests_during(inside, lambda: OTHER.call(read_all)) == {}


@pytest.mark.write_through
def test_a_write_is_one_request_and_fsync_and_close_are_none(inside):
    def append():
        with opened("f", os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, b"line\n")
            os.fsync(fd)
    write("f")
    append()
    append()
    assert requests_during(inside, append) == {"write": ROUNDS}


def test_statfs_is_one_request(inside):
    assert requests_during(inside, lambda: os.statvfs(".")) == {"statfs": ROUNDS}


@as_root
def test_statfs_opens_no_mounts_table(fs, scratch):
    need_programs("strace")
    trace = scratch / "daemon.trace"
    tracer = fs.user.popen("strace", "-qfe", "trace=%file", "-o", trace, "-p", fs.pid)
    wait_until(lambda: all("TracerPid:\t0\n" not in status
                           for status in thread_files(fs.pid, "status").values()),
               "strace to attach")
    calls = "".join(fs.run("strace", "-qfe", "trace=%file", *command).stderr for command in (
        [sys.executable, "-Sc", "import os; os.statvfs('.')"], [fs.binary, "stats", fs.path]))
    tracer.terminate()
    tracer.wait()
    assert 'statfs(".", {f_type=FUSE_SUPER_MAGIC' in calls
    assert not re.search(r'/(mounts|mountinfo|mtab)"', calls + trace.read_text())


def test_an_idle_mount_never_wakes(mount):
    mounts = [mount(), mount("size=64m,mem=4m")]
    for each in mounts:
        each.sh("seq 1000000 > kept; mkdir d; touch d/{1..300}; rm -r d")
    time.sleep(0.3)
    wait_until(lambda: slept(mounts, 3), "three seconds without a wake-up", 12)
