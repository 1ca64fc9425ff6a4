"""Several workers, each with a descriptor of its own, or without when it cannot have one."""

import contextlib
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from files import KILLED, copy_range, fails, noise, opened, stored, write
from harness import BUILD, CLONE_NEWNS, GIB, MIB, ROOT, checked, libc, need_root, slept, wait_until

ROOMY = "size=64g"
AT_FIRST = 2  # the mount's descriptor, and the first worker's duplicate of it


def descriptors(mount, ending):
    names = []
    for link in Path(f"/proc/{mount.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return sum(name.endswith(ending) for name in names)


def stall_a_worker():
    """One long request, which calls a second worker to duty even on one CPU."""
    with opened("reserved") as fd:
        os.posix_fallocate(fd, 0, 8 * GIB)
    os.unlink("reserved")


def with_second_connection(mount, summon=lambda mount: mount.call(stall_a_worker)):
    wait_until(lambda: summon(mount) or descriptors(mount, "/fuse") > AT_FIRST,
               "a second worker's descriptor")
    return mount


def write_and_compare(name, rounds):
    data = noise(MIB)
    for _ in range(rounds):
        write(name, data)
        assert stored(name) == data
        os.unlink(name)


def serve_a_crowd(mount):
    for client in [mount.start(write_and_compare, f"f{n}", 30) for n in range(4)]:
        client.result()


def test_a_second_worker_answers_on_its_own_descriptor(mount, user):
    serve_a_crowd(with_second_connection(mount(ROOMY, user)))


def test_a_parked_request_is_answered_on_the_descriptor_that_it_came_from(mount, user, scratch):
    def copy_bytes():
        """Long, as fallocate cannot be under a budget: an odd offset keeps it from sharing."""
        with opened("source") as source, opened("copy") as copy:
            os.ftruncate(source, GIB)
            copy_range(source, copy, GIB - 1, 1)

    fs = mount(f"{ROOMY},mem=1m,spill={scratch}", user)
    with_second_connection(fs, lambda fs: fs.call(copy_bytes))
    serve_a_crowd(fs)


@pytest.mark.write_through  # or a stat may start the guard, which has a descriptor too
def test_workers_without_descriptors_serve_and_then_sleep(mount):
    fs = mount(ROOMY, prefix=["prlimit", "--nofile=16"])
    for _ in range(2):
        fs.call(stall_a_worker)
        serve_a_crowd(fs)
        wait_until(lambda: slept([fs], 0.5), "the workers to sleep")
    assert (descriptors(fs, "/fuse"), descriptors(fs, "[eventpoll]")) == (AT_FIRST, 0)


def test_workers_leave_descriptors_for_commands(mount):
    fs = mount(ROOMY)
    in_use = len(os.listdir(f"/proc/{fs.pid}/fd"))
    resource.prlimit(fs.pid, resource.RLIMIT_NOFILE, (in_use + 2, in_use + 2))
    fs.call(stall_a_worker)
    serve_a_crowd(fs)
    assert fs.run("timeout", 10, fs.binary, "stats", fs.path, check=False).returncode == 0


@pytest.mark.parametrize("number", range(1, 13))
def test_a_failed_allocation_in_a_new_worker_costs_at_most_one_request(mount, scratch, number):
    def count_failures(name):
        failures = 0
        for n in range(1000):
            try:
                os.mkdir(f"{name}{n}")
            except OSError:
                failures += 1
        return failures

    failures = []
    flag = scratch / "failed"
    fs = mount(ROOMY, env={"LD_PRELOAD": BUILD / "tests/mount/scarcity.so", "FAIL_AT": number,
                           "FAILED_FLAG": flag})

    def work():
        clients = [fs.start(count_failures, f"{len(failures)}-{n}-") for n in range(4)]
        with contextlib.suppress(OSError):
            fs.call(stall_a_worker)
        failures.extend(client.result() for client in clients)
        return flag.exists()
    wait_until(work, "the allocation to fail")
    work()
    assert sum(failures) <= 1


def test_workers_do_not_look_for_the_device_in_a_mount_that_covers_it(namespace, rcufs):
    def ioctls():
        report = subprocess.check_output([rcufs, "stats", "--json", "/dev"])
        return json.loads(report)["requests"]["ioctl"]["count"]

    def cover():
        checked(libc.unshare(CLONE_NEWNS))
        before = os.stat("/dev").st_dev
        daemon = subprocess.Popen([rcufs, "mount", "-f", "-o", ROOMY, "/dev"])
        try:
            wait_until(lambda: os.stat("/dev").st_dev != before, "the mount")
            os.mknod("/dev/fuse")
            first, second = ioctls(), ioctls()
            for _ in range(3):
                ROOT.call(stall_a_worker, cwd="/dev")
            assert ioctls() - second == second - first
        finally:
            daemon.terminate()
        assert daemon.wait() == 0
    need_root("for a mount namespace")
    ROOT.call(cover)


def test_killing_the_daemon_frees_the_clients_of_every_descriptor(mount, user, scratch):
    fs = with_second_connection(mount(ROOMY, user))

    def work(name):
        (scratch / name).touch()
        write_and_compare(name, 1 << 30)
    clients = [fs.start(work, f"f{n}") for n in range(4)]
    wait_until(lambda: len(list(scratch.glob("f?"))) == len(clients), "the clients to start")
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    for client in clients:
        with fails(*KILLED):
            client.result()


def test_replies_of_every_small_size_arrive_whole(inside):
    write("f", b"")
    for size in range(600):
        value = noise(size)
        os.setxattr("f", "user.a", value)
        assert os.getxattr("f", "user.a") == value
