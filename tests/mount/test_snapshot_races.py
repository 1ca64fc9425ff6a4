"""Snapshots and rollbacks while other processes use the mount."""

import contextlib
import itertools
import os
import random
import signal

import pytest

from crowd import RACED, Crowd
from files import KILLED, PAGE, fails, noise, opened, read, write
from harness import MIB, descendants, wait_until
from stalls import StalledRollback, states
from trees import contents, describe

NAMES = [f"d{top}/f{number}" for top in range(3) for number in range(6)]
ROUNDS = int(os.environ.get("RCUFS_RACE_ROUNDS", 10))  # raise it for a soak
CONFIGURATIONS = ["threads=4", "threads=1", "size=256m,mem=1m,spill={}"]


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
        assert len(set(read("block"))) == 1 or "writeback" in fs.options  # see writeback.md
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


@pytest.mark.parametrize("options", ["threads=4", "threads=1"])
@pytest.mark.write_through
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


@pytest.mark.write_through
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
