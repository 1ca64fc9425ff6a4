"""Snapshots and rollbacks while other processes use the mount."""

import contextlib
import errno
import itertools
import mmap
import os
import random
import signal
import time
from pathlib import Path

import pytest

from files import KILLED, PAGE, fails, noise, opened, read, write
from harness import MIB, descendants, wait_until
from trees import contents, describe

# What a program may meet when a name is removed or replaced under it.
RACED = {errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR, errno.ESTALE}
NAMES = [f"d{top}/f{number}" for top in range(3) for number in range(6)]
ROUNDS = int(os.environ.get("RCUFS_RACE_ROUNDS", 10))  # raise it for a soak
CONFIGURATIONS = ["threads=4", "threads=1", "size=256m,mem=1m,spill={}"]


class Crowd:
    """Processes that repeat their steps until told to pause or stop."""
    RUN, PAUSE, STOP = range(3)

    def __init__(self, fs, steps, tolerated=RACED):
        self.shared = mmap.mmap(-1, PAGE)  # the order, then what each process last saw of it
        self.children = [fs.start(self.work, slot, step, tolerated)
                         for slot, step in enumerate(steps, 1)]

    def work(self, slot, step, tolerated):
        draws, rounds = random.Random(slot), 0
        try:
            while (order := self.shared[0]) != self.STOP:
                self.shared[slot] = order + 1
                if order == self.PAUSE:
                    time.sleep(0.001)
                    continue
                try:
                    step(draws)
                except OSError as error:
                    if error.errno not in tolerated:
                        raise
                rounds += 1
        finally:
            self.shared[slot] = 0xFF
        return rounds

    def tell(self, order):
        self.shared[0] = order
        wait_until(lambda: set(self.shared[1:len(self.children) + 1]) <= {order + 1, 0xFF},
                   "the processes to obey")

    def __enter__(self):
        self.tell(self.RUN)
        return self

    def __exit__(self, *_):
        self.shared[0] = self.STOP
        assert all([child.result() for child in self.children])


def populate():
    for number, name in enumerate(NAMES):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        if number % 3:
            write(name, noise(number * 3 * PAGE + 1, number))


def pad():
    """Makes a pass over the tree long enough for requests to arrive during it."""
    for number in range(2000):
        os.mknod(f"pad{number}")


def look(draws):
    os.lstat(draws.choice(NAMES))


def browse(draws):
    for entry in os.scandir(os.path.dirname(draws.choice(NAMES))):
        entry.stat()


def peruse(draws):
    read(draws.choice(NAMES))


def scribble(draws):
    with opened(draws.choice(NAMES)) as fd:
        os.pwrite(fd, draws.randbytes(100), draws.randrange(MIB // 4))


def shuffle(draws):
    action = draws.choice([os.rename, os.rename, os.link, lambda name, _: os.unlink(name)])
    action(draws.choice(NAMES), draws.choice(NAMES))


def move_directory(draws):
    os.rename(*draws.choice([("d2", "d1/d2"), ("d1/d2", "d2")]))


def survey(cached=True):
    return describe(cached=cached), [os.path.lexists(name) for name in NAMES]


@pytest.fixture(params=CONFIGURATIONS, ids=["threads=4", "threads=1", "cold"])
def populated(request, mount, scratch):
    fs = mount(request.param.format(scratch))
    fs.call(populate)
    fs.rcufs("snapshot", fs.path, "s")
    return fs


def test_a_snapshot_is_one_instant(populated):
    fs, counter = populated, itertools.count(1)
    fs.sh("mkdir a; echo 0 > a/count; touch a/token; truncate -s 64K block")
    fs.call(pad)  # between the two, in either order
    fs.sh("mkdir z; echo 0 > z/count")

    def count(_):
        number = next(counter)
        for name in ("a/count", "z/count"):
            with opened(name) as fd:
                os.pwrite(fd, b"%12d" % number, 0)

    def juggle(_):
        os.rename("a/token", "z/token")
        os.rename("z/token", "a/token")

    def repaint(draws):
        with opened("block") as fd:
            os.pwrite(fd, draws.randbytes(1) * 16 * PAGE, 0)

    def inspect():
        assert int(read("a/count")) - int(read("z/count")) in (0, 1)
        assert os.path.exists("a/token") != os.path.exists("z/token")
        assert len(set(read("block"))) == 1
        return int(read("a/count"))

    with Crowd(fs, [count, juggle, repaint], tolerated=()):
        for number in range(15):
            fs.rcufs("snapshot", fs.path, number)
    counts = []
    for number in range(15):
        fs.rcufs("rollback", fs.path, number)
        counts.append(fs.call(inspect))
    assert counts == sorted(counts) and counts[0] < counts[-1]


def test_readers_racing_a_rollback_leave_nothing_stale(populated):
    def disturb(seed):
        draws = random.Random(seed)
        for step in [scribble, shuffle, shuffle] * 8 + [move_directory]:
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                step(draws)
    fs = populated
    expected = fs.call(survey)
    with Crowd(fs, [look, look, browse, peruse]):
        for seed in range(ROUNDS):
            fs.call(disturb, seed)
            fs.rcufs("rollback", fs.path, "s")
            assert fs.call(survey) == expected


def test_the_kernel_agrees_with_the_daemon_after_writers_race_a_rollback(populated, mount, scratch):
    fs = populated
    expected = fs.call(survey)
    with Crowd(fs, [look, browse, scribble, shuffle, shuffle, move_directory]) as crowd:
        for _ in range(ROUNDS // 2):
            for _ in range(2):
                fs.rcufs("rollback", fs.path, "s")
            crowd.tell(Crowd.PAUSE)
            fs.rcufs("save", fs.path, scratch / "truth.tar")
            truth = mount(f"load={scratch}/truth.tar")
            assert fs.call(survey) == truth.call(survey)
            truth.unmount()
            crowd.tell(Crowd.RUN)
    fs.rcufs("rollback", fs.path, "s")
    assert fs.call(survey) == fs.call(survey, False) == expected


def test_a_name_that_is_in_both_states_is_never_missing(populated):
    fs = populated

    def insist(_):
        assert read("d0/f1") in (noise(3 * PAGE + 1, 1), b"replaced")
    with Crowd(fs, [insist, insist], tolerated=()):
        for _ in range(ROUNDS):
            fs.call(lambda: (write("new", b"replaced"), os.rename("new", "d0/f1")))
            fs.rcufs("rollback", fs.path, "s")


def test_opening_with_o_creat_never_fails_for_a_rollback(populated):
    fs = populated
    fs.call(pad)
    fs.rcufs("snapshot", fs.path, "padded")

    def churn(_):
        with opened("d0/f1") as fd:  # in the snapshot
            os.write(fd, b"data")
        with contextlib.suppress(FileNotFoundError):
            os.unlink("d0/f1")
        write("d0/f0", b"data")  # not in it
    with Crowd(fs, [churn], tolerated=()):
        for _ in range(2 * ROUNDS):
            fs.rcufs("rollback", fs.path, "padded")


def test_commands_can_run_at_the_same_time(populated):
    fs = populated
    expected = fs.call(contents)

    def snapshot_and_delete(_):
        fs.rcufs("snapshot", fs.path, "other")
        fs.rcufs("snapshot", "--delete", fs.path, "other")

    def clone(draws):
        fs.rcufs("clone", fs.path / "d0", fs.path / f"d1/copy{draws.random()}")

    with Crowd(fs, [snapshot_and_delete, clone, lambda _: fs.rcufs("rollback", fs.path, "s"),
                    scribble]):
        for _ in range(ROUNDS):
            fs.rcufs("rollback", fs.path, "s")
    fs.rcufs("rollback", fs.path, "s")
    assert fs.call(contents) == expected


def states(pid):
    """The state of each of a process's threads that has not ended, as a letter."""
    found = set()
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            status = Path(f"/proc/{pid}/task/{task}/stat").read_text()
            found.add(status.rpartition(")")[2].split()[0])
    return found - {"Z"}


class StalledRollback:
    """A rollback that has changed the daemon's tree, and cannot yet tell the kernel.

    It has to drop a name from d0. A delayed mkdir holds that directory's lock, and two more wait
    for the lock, so that they send their requests only after the first has its answer.
    """

    def __init__(self, fs):
        fs.rcufs("snapshot", fs.path, "s")
        fs.call(write, "d0/later")
        fs.rcufs("fault", fs.path, "--op", "mkdir", "--delay", 60000)
        self.callers = []
        for number in range(3):
            caller = fs.start(os.mkdir, f"d0/directory{number}")
            self.callers.append(caller)
            wait_until(lambda: "fired 1 time" in fs.rcufs("fault", "--list", fs.path).stdout,
                       "the first mkdir to be delayed")
            if number:
                wait_until(lambda: states(caller.pid) == {"D"}, "a mkdir to wait for the lock")

        self.command = fs.user.popen(fs.binary, "rollback", fs.path, "s")
        wait_until(lambda: not fs.rcufs("diff", fs.path, "s").stdout, "the tree to be rolled back")
        wait_until(lambda: not any("R" in states(pid) for top in (fs.pid, self.command.pid)
                                   for pid in [top, *descendants(top)]), "the rollback to stall")
        assert self.command.poll() is None
        assert all(states(caller.pid) for caller in self.callers)


@pytest.mark.parametrize("options", ["threads=4", "threads=1"])
def test_killing_the_daemon_in_a_rollback_leaves_nobody_hung(mount, user, options):
    fs = mount(options, user)
    fs.call(populate)
    with Crowd(fs, [browse, browse], RACED.union(KILLED)):
        rollback = StalledRollback(fs)
        helpers = descendants(fs.pid)
        fs.daemon.kill()
        assert fs.wait() == -signal.SIGKILL
        for caller in rollback.callers:
            with fails(*KILLED):
                caller.result()
        assert rollback.command.wait() == 1
        wait_until(lambda: not any(map(states, helpers)), "the daemon's helpers to end")
    fs.rcufs("unmount", fs.path)


def test_killing_the_command_in_a_rollback_leaves_a_working_mount(fs):
    fs.call(populate)
    expected = fs.call(survey)
    with Crowd(fs, [browse, browse]):
        rollback = StalledRollback(fs)
        rollback.command.kill()
        assert rollback.command.wait() == -signal.SIGKILL
        fs.rcufs("fault", "--clear", fs.path)
        for caller in rollback.callers:
            caller.result()
        wait_until(lambda: not fs.call(os.path.lexists, "d0/later"), "the kernel to be told")
    fs.rcufs("rollback", fs.path, "s")
    assert fs.call(survey) == expected
