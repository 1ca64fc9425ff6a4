"""Where and in which class the daemon's threads run."""

import contextlib
import json
import os
import re
import time
from pathlib import Path

import pytest

from harness import (MNT_DETACH, MS_BIND, ROOT, USER, libc, need_root, slept, sys_mount,
                     wait_until)

CPUS = sorted(os.sched_getaffinity(0))
NO_RIGHT_TO_NICE = ["prlimit", "--nice=0"]


def threads(mount):
    return {(task / "comm").read_text().strip(): int(task.name)
            for task in Path(f"/proc/{mount.pid}/task").iterdir()}


def colocated_worker(mount):
    wait_until(lambda: "rcufs-trim" in threads(mount), "the last thread to start")
    return threads(mount).get("rcufs-colocated")


@contextlib.contextmanager
def calling_from(mount, cpu):
    def call():
        os.sched_setaffinity(0, {cpu})
        while True:
            os.statvfs(".")
    caller = mount.start(call)
    try:
        yield
    finally:
        caller.kill()


def test_only_a_daemon_that_can_undo_it_colocates_unasked(mount):
    need_root("for the right to leave SCHED_IDLE")
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    assert colocated_worker(mount("", ROOT))
    assert not colocated_worker(mount("colocate,nocolocate", ROOT))
    assert not colocated_worker(mount("", USER, prefix=NO_RIGHT_TO_NICE))
    assert colocated_worker(mount("nocolocate,colocate", USER, prefix=NO_RIGHT_TO_NICE))


@pytest.fixture
def colocating(mount, user, scratch):
    """A mount whose daemon is told that the machine is idle, whatever other tests are doing."""
    need_root("to cover /proc/loadavg")
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    (scratch / "loadavg").write_text("0.00 0.00 0.00 1/100 1\n")
    sys_mount(scratch / "loadavg", "/proc/loadavg", flags=MS_BIND)
    try:
        yield mount("colocate", user)
    finally:
        libc.umount2(b"/proc/loadavg", MNT_DETACH)


def await_following(worker, cpu):
    wait_until(lambda: os.sched_getaffinity(worker) == {cpu}
               and os.sched_getscheduler(worker) == os.SCHED_IDLE, "the worker to follow", 30)


def test_a_worker_follows_a_lone_caller_and_then_rests(colocating):
    worker = colocated_worker(colocating)
    for cpu in CPUS[:2]:
        with calling_from(colocating, cpu):
            await_following(worker, cpu)
    wait_until(lambda: slept([colocating], 0.1), "the daemon to sleep")
    assert os.sched_getaffinity(worker) == set(CPUS)
    if colocating.user == ROOT:
        assert os.sched_getscheduler(worker) == os.SCHED_OTHER


def test_other_workers_take_over_when_the_cpu_is_wanted(colocating):
    worker = colocated_worker(colocating)
    with calling_from(colocating, CPUS[0]):
        await_following(worker, CPUS[0])
        hog = colocating.user.popen("taskset", "-c", CPUS[0], "sh", "-c", "while :; do :; done")
        try:
            wait_until(lambda: os.sched_getaffinity(worker) == set(CPUS), "the worker to retire")
            colocating.sh("touch {1..200}; rm {1..200}")
        finally:
            hog.kill()
            hog.wait()


def group_nice(pid):
    try:
        group = Path(f"/proc/{pid}/autogroup").read_text()
    except FileNotFoundError:
        pytest.skip("this kernel does not group processes by session")
    # The first process's session has no group of its own, and the file is empty there.
    return int(re.search(r"nice (-?\d+)", group)[1]) if group else 0


def call_for(seconds, path, alone):
    if alone:
        os.setsid()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        os.statvfs(path)


@pytest.mark.parametrize("launcher", [[], ["setsid", "--wait"]], ids=["shell", "setsid"])
def test_a_daemon_defers_to_callers_in_another_session(rcufs, mountpoint, user, launcher):
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    path = mountpoint(user)
    user.run(*launcher, rcufs, path)
    daemon = json.loads(user.run(rcufs, "stats", "--json", path).stdout)["pid"]
    if not launcher:
        user.call(call_for, 0.5, path, False)
        assert os.getsid(daemon) == os.getsid(0)
    ours = group_nice(os.getpid())
    wait_until(lambda: user.call(call_for, 0.3, path, True) or group_nice(daemon) > 0,
               "a lower weight")
    assert os.getsid(daemon) == os.getpgid(daemon) == daemon
    assert group_nice(os.getpid()) == ours
    user.run(rcufs, "unmount", path)


def test_a_daemon_in_another_process_group_stays_there(mount):
    fs = mount("", prefix=["setsid", "sh", "-c", '"$@"; exit', "sh"])
    daemon = fs.stats()["pid"]
    fs.call(call_for, 1, ".", False)
    assert group_nice(daemon) == 0 and os.getsid(daemon) == os.getpgid(daemon) == fs.pid
