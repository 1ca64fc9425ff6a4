"""Commands hold a bounded amount of the daemon's memory, even if their clients never go on."""

import errno
import mmap
import os
import signal
import stat
import time

import pytest

from files import acl, opened
from harness import MIB, OTHER, ROOT, USER, Child, need_root, thread_files, wait_until
from packets import (AGAIN, BARRIER, CANCEL, CREATE, DIFF, DONE, EMPTY, FEED, FLUSH, INPUT, LOAD,
                     NONE, OUTPUT, PACKET_BYTES, ROLLBACK, SAVE, XATTR, advance, destination,
                     exchange, finish, step)

LONG = 250


def descend(levels):
    for _ in range(levels):
        os.mkdir("d" * LONG)
        os.chdir("d" * LONG)


def begin(fd, command, body=b"\0s\0"):
    """Starts the command, and does the client's part up to the point at which it begins work."""
    call = exchange(fd, command, body=body)[0]
    if command in (ROLLBACK, EMPTY):
        os.fchown(fd, -1, -1)
        exchange(fd, DONE, call)
    advance(fd, call, FLUSH)
    exchange(fd, DONE, call)
    return call


@pytest.mark.unsanitized
def test_unread_diffs_of_a_deep_tree_take_little(mount):
    def leave_unread():
        with opened(".", os.O_RDONLY) as fd:
            descend(500)
            before = fs.proc_status("VmRSS")
            for _ in range(4):
                advance(fd, begin(fd, DIFF), OUTPUT)
            return fs.proc_status("VmRSS") - before
    fs = mount("size=1m")
    fs.rcufs("snapshot", fs.path, "s")
    assert fs.call(leave_unread) < 8 * MIB  # the paths of one come to 30 MiB
    lines = fs.rcufs("diff", fs.path, "s").stdout.splitlines()
    assert lines == ["A " + "/".join(["d" * LONG] * depth) for depth in range(1, 501)]


@pytest.mark.unsanitized
def test_the_paths_of_a_rollback_deep_in_a_tree_take_little(mount):
    def stall():
        with opened(".", os.O_RDONLY) as fd:
            descend(15)
            for number in range(6000):
                os.mkdir(str(number))
            fs.rcufs("snapshot", fs.path, "s")
            for number in range(6000):
                os.rename(str(number), f"{number}.moved")
            before = fs.proc_status("VmHWM")
            advance(fd, begin(fd, ROLLBACK), BARRIER)
            return fs.proc_status("VmHWM") - before
    fs = mount()
    assert fs.call(stall) < 8 * MIB  # the paths come to 22 MiB


@pytest.fixture
def wide(mount):
    """Root's mount, whose diff from each user's snapshot s is 3 MiB long."""
    need_root("to act as other users")
    fs = mount(user=ROOT)
    for user in (ROOT, USER, OTHER):
        user.run(fs.binary, "snapshot", fs.path, "s")
    for number in range(3 * MIB // LONG):
        os.mknod(fs.path / str(number).ljust(LONG, "x"))
    return fs


@pytest.mark.unsanitized
def test_a_users_unread_output_is_bounded_and_holds_up_nobody_else(wide):
    def leave_unread():
        with opened(".", os.O_RDONLY) as fd:
            calls = [exchange(fd, DIFF, body=b"\0s\0")[0] for _ in range(32)]
            for call in calls:
                advance(fd, call, FLUSH)
            for call in calls:
                exchange(fd, DONE, call)
            time.sleep(1)
            ready[0] = 1
            signal.pause()
    ready = mmap.mmap(-1, 1)
    before = wide.proc_status("VmHWM")
    hoarder = OTHER.start(leave_unread, cwd=wide.path)
    try:
        wait_until(lambda: ready[0], "the diffs to begin")
        for user in (ROOT, USER):
            assert len(user.run(wide.binary, "diff", wide.path, "s").stdout) > 3 * MIB
        assert wide.proc_status("VmHWM") - before < 48 * MIB  # of 96
    finally:
        hoarder.kill()


def test_stopped_diffs_lose_their_memory_to_one_that_waits(wide):
    def stop_three():
        with opened(".", os.O_RDONLY) as fd:
            calls = []
            for _ in range(3):
                calls.append(begin(fd, DIFF))
                advance(fd, calls[-1], OUTPUT)
            assert len(wide.rcufs("diff", wide.path, "s").stdout) > 3 * MIB
            return {finish(fd, call) for call in calls}
    assert wide.call(stop_three) - {0} == {-errno.ENOBUFS}


def test_input_that_the_daemon_does_not_read_is_not_queued_for_long(wide):
    def flood():
        with opened(".", os.O_RDONLY) as fd:
            call = begin(fd, DIFF)
            advance(fd, call, OUTPUT)
            for taken in range(100):
                if exchange(fd, INPUT, call, bytes(PACKET_BYTES))[1] == AGAIN:
                    return taken
    assert OTHER.call(flood, cwd=wide.path) == 8


def test_the_default_acls_of_an_unfinished_load_count_against_the_mount(mount):
    fs = mount()
    value = b"system.posix_acl_default", acl(7, 7, 7, 7, [(uid, 7) for uid in range(400)])
    with opened(fs.path, os.O_RDONLY) as fd:
        call = exchange(fd, LOAD, body=destination(b"new"))[0]
        advance(fd, call, FEED)
        exchange(fd, INPUT, call, step(CREATE, mode=stat.S_IFDIR) + step(XATTR, *value))
        wait_until(lambda: fs.stats()["used"] >= 3200, "the ACL to be charged")
        exchange(fd, CANCEL, call)
    wait_until(lambda: not fs.stats()["used"], "the charge to end")


def test_a_fifth_save_waits_for_one_of_the_others(mount):
    with opened(mount().path, os.O_RDONLY) as fd:
        answers = [exchange(fd, SAVE, body=b"\0") for _ in range(5)]
        assert [kind for _, kind, _ in answers] == [NONE] * 4 + [AGAIN]
        exchange(fd, CANCEL, answers[0][0])
        wait_until(lambda: exchange(fd, SAVE, body=b"\0")[1] == NONE, "room for a save")


def test_a_removal_frees_its_space_even_if_its_result_is_never_read(mount):
    fs = mount("size=16m")
    os.mkdir(fs.path / "dir")
    with opened(fs.path / "dir/big") as fd:
        os.posix_fallocate(fd, 0, 15 * MIB)
    with opened(fs.path / "dir", os.O_RDONLY) as fd:
        begin(fd, EMPTY, b"\0")
        wait_until(lambda: not fs.stats()["used"], "the space")


def slow_commands_down(fs):
    """Has them share a CPU with a hog, at a lower priority. Returns the hog."""
    def spin():
        os.sched_setaffinity(0, cpu)
        while True:
            pass
    cpu = {min(os.sched_getaffinity(0))}
    for task, name in thread_files(fs.pid, "comm").items():
        if name == "rcufs-control\n":
            os.sched_setaffinity(task, cpu)
            os.setpriority(os.PRIO_PROCESS, task, min(os.nice(0) + 12, 19))
    return Child(spin)


@pytest.mark.unsanitized
def test_a_write_right_after_a_removal_waits_for_its_space(mount):
    fs = mount("size=16m,nr_inodes=0")
    fs.sh(f"""mkdir -p dir/0; touch dir/0/{{1..2000}}
        for copy in {{1..100}}; do {fs.binary} clone dir/0 dir/$copy; done
        mkdir dir/last; head -c 15M /dev/zero >dir/last/big""")
    hog = slow_commands_down(fs)
    try:
        fs.sh(f"{fs.binary} remove dir; head -c 15M /dev/zero >new")
    finally:
        hog.kill()
