"""Where and in which class the daemon's threads run."""

import contextlib
import json
import os
import re
import time
from pathlib import Path

import pytest

from files import opened
from harness import (BUILD, MNT_DETACH, MS_BIND, ROOT, USER, Place, each_thread, libc, need_root,
                     slept, sys_mount, thread_files, threads, wait_until)

CPUS = sorted(os.sched_getaffinity(0))
NO_RIGHT_TO_NICE = ["prlimit", "--nice=0"]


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


OWN_SESSION = ["setsid"]


def sessions_count():
    """Whether the scheduler groups this test's processes by session."""
    switch = Path("/proc/sys/kernel/sched_autogroup_enabled")
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    [path] = [path for names, path in groups.items() if "cpu" in names.split(",")] or [None]
    top = Path("/sys/fs/cgroup", *groups.get("", "/").split("/")[:2])
    return (switch.exists() and switch.read_text() == "1\n"
            and os.stat("/proc/self/ns/cgroup").st_ino == 0xEFFFFFFB
            and (path == "/" if path else top.exists() and not (top / "cpu.weight").exists()))


def test_an_idle_class_worker_is_the_default_only_where_it_cannot_be_starved(mount):
    need_root("for the right to leave SCHED_IDLE")
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    assert colocated_worker(mount("", ROOT))
    assert not colocated_worker(mount("colocate,nocolocate", ROOT))
    assert not colocated_worker(mount("", USER, prefix=NO_RIGHT_TO_NICE))
    assert colocated_worker(mount("nocolocate,colocate", USER, prefix=NO_RIGHT_TO_NICE))
    alone = mount("", USER, prefix=NO_RIGHT_TO_NICE + OWN_SESSION)
    assert bool(colocated_worker(alone)) == sessions_count()


def test_a_session_does_not_count_in_what_may_be_a_container(mount):
    need_root("for a cgroup namespace")
    contained = ["unshare", "--cgroup", "setpriv", "--bounding-set=-sys_nice", *NO_RIGHT_TO_NICE]
    assert not colocated_worker(mount("", ROOT, prefix=contained + OWN_SESSION))


@pytest.fixture
def running_tasks(namespace, scratch):
    """Sets how many tasks daemons are told are running, whatever other tests are doing."""
    need_root("to cover /proc/loadavg")
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")

    def tell(count):
        with opened(scratch / "loadavg") as fd:
            os.write(fd, f"0.00 0.00 0.00 {count:05}/100 1\n".encode())
    tell(1)
    sys_mount(scratch / "loadavg", "/proc/loadavg", flags=MS_BIND)
    yield tell
    libc.umount2(b"/proc/loadavg", MNT_DETACH)


@pytest.fixture
def colocating(running_tasks, mount, user):
    return mount("colocate", user)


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


def test_a_worker_that_rests_before_it_has_been_lent_a_cpu_gets_all_cpus_back(running_tasks, mount,
                                                                              scratch):
    flag = scratch / "pinning"
    fs = mount("colocate", ROOT,
               env={"LD_PRELOAD": BUILD / "tests/mount/late_pin.so", "PIN_FLAG": flag})
    worker = colocated_worker(fs)

    def interrupt_the_follower():
        with calling_from(fs, CPUS[0]):
            wait_until(lambda: flag.exists() or os.sched_getscheduler(worker) == os.SCHED_IDLE,
                       "the worker to follow", 30)
            with calling_from(fs, CPUS[1]):
                time.sleep(0.02)
        return flag.exists()
    try:
        wait_until(interrupt_the_follower, "a worker to lend its CPU", 30)
        wait_until(lambda: " S " in thread_files(fs.pid, "stat")[worker], "the follower to rest")
    finally:
        flag.unlink(missing_ok=True)
    wait_until(lambda: slept([fs], 0.1), "the daemon to sleep")
    assert os.sched_getaffinity(worker) == set(CPUS)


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


def test_by_default_a_worker_follows_from_a_session_of_its_own(running_tasks, rcufs, mountpoint):
    place = Place(mountpoint(USER), USER)
    USER.run(*NO_RIGHT_TO_NICE, rcufs, place.path)
    place.pid = json.loads(USER.run(rcufs, "stats", "--json", place.path).stdout)["pid"]
    assert os.getsid(place.pid) == os.getsid(0)
    worker = colocated_worker(place)
    assert bool(worker) == sessions_count()
    if worker:
        with calling_from(place, CPUS[0]):
            await_following(worker, CPUS[0])
            assert os.getsid(place.pid) == place.pid
    wait_until(lambda: not USER.run(rcufs, "unmount", place.path, check=False).returncode,
               "the unmount")


def check_that_an_ordinary_worker_follows_while_crowded(fs, running_tasks):
    running_tasks(10000)

    def placements():
        return set(each_thread(fs.pid, lambda task: (frozenset(os.sched_getaffinity(task)),
                                                     os.sched_getscheduler(task))).values())
    free = (frozenset(CPUS), os.SCHED_OTHER)
    for cpu in CPUS[:2]:
        with calling_from(fs, cpu):
            wait_until(lambda: placements() == {free, (frozenset({cpu}), os.SCHED_OTHER)},
                       "a worker to follow")
    running_tasks(1)
    with calling_from(fs, CPUS[0]):
        wait_until(lambda: all(each == free for each in placements() if each[1] == os.SCHED_OTHER),
                   "the worker to be let go")


def test_an_ordinary_worker_follows_a_lone_caller_on_a_crowded_machine(running_tasks, mount, user):
    running_tasks(10000)
    check_that_an_ordinary_worker_follows_while_crowded(mount("", user), running_tasks)


@pytest.mark.guest
def test_in_a_cpu_cgroup_only_an_ordinary_worker_follows(group, running_tasks, mount):
    joining = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', group / "cgroup.procs"]
    unprivileged = ["setpriv", "--bounding-set=-sys_nice", *NO_RIGHT_TO_NICE, *OWN_SESSION]
    assert bool(colocated_worker(mount("", ROOT, prefix=unprivileged))) == sessions_count()
    fs = mount("", ROOT, prefix=joining + unprivileged)
    assert not colocated_worker(fs)
    check_that_an_ordinary_worker_follows_while_crowded(fs, running_tasks)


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
    user.run(*launcher, rcufs, path, "-o", "nocolocate")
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
