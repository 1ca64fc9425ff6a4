"""A daemon that the OOM killer takes in the middle of a rollback leaves nobody hung for good."""

import os
import re
import signal
from pathlib import Path

import pytest

from files import KILLED, fails, write
from harness import (CLONE_NEWNS, MIB, MNT_DETACH, ROOT, as_root, descendants, is_mounted, libc,
                     wait_until)
from stalls import StalledRollback, states

pytestmark = [pytest.mark.guest, pytest.mark.write_through]

FUSECTL = "/sys/fs/fuse/connections"


def stall_and_run_out(fs, group):
    """Returns the rollback, and the daemon's processes, once the OOM killer has struck."""
    (group / "cgroup.procs").write_text(str(fs.pid))
    fs.call(os.mkdir, "d0")
    fs.call(write, "ballast", b"x" * 48 * MIB)
    rollback = StalledRollback(fs)
    helpers = descendants(fs.pid)
    (group / "memory.max").write_text(str(16 * MIB))
    assert fs.wait() == -signal.SIGKILL
    assert "oom_kill 0" not in (group / "memory.events").read_text().splitlines()
    return rollback, helpers


def assert_all_are_free(rollback, helpers):
    for caller in rollback.callers:
        with fails(*KILLED):
            caller.result()
    assert rollback.command.wait() == 1
    wait_until(lambda: not any(map(states, helpers)), "the daemon's helpers to end")


def test_callers_get_errors_when_the_daemon_is_the_victim(group, fs):
    assert_all_are_free(*stall_and_run_out(fs, group))
    fs.rcufs("unmount", fs.path)


def standing_guard(helpers):
    def guards():
        return [pid for pid in helpers if Path(f"/proc/{pid}/comm").read_text() == "fuse-guard\n"]
    wait_until(lambda: [states(pid) for pid in guards()] == [{"S"}], "the guard to stand")
    return guards()[0]


@as_root
def test_the_guards_code_cannot_be_evicted(fs):
    """It would need memory to read that code again. Only root is sure to be allowed the lock."""
    fs.call(os.mkdir, "d0")
    rollback = StalledRollback(fs)
    helpers = descendants(fs.pid)
    areas = Path(f"/proc/{standing_guard(helpers)}/smaps").read_text()
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    assert_all_are_free(rollback, helpers)
    fs.rcufs("unmount", fs.path)
    code = re.findall(r"^\S+ r-xp [^\n]* /.*?^VmFlags:([^\n]*)", areas, re.M | re.S)
    assert code and all("lo" in flags.split() for flags in code)


def test_the_guard_needs_no_memory(group, fs):
    """A page that it had to ask for would make it the next victim."""
    fs.call(os.mkdir, "d0")
    rollback = StalledRollback(fs)
    helpers = descendants(fs.pid)
    guard = standing_guard(helpers)
    (group / "memory.max").write_text("0")
    (group / "cgroup.procs").write_text(str(guard))
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    assert_all_are_free(rollback, helpers)
    fs.rcufs("unmount", fs.path)


@pytest.mark.parametrize("inherited", [False, True], ids=["own mount", "inherited descriptor"])
def test_unmount_frees_the_callers_when_the_whole_group_is(group, mount, user, inherited):
    fs = mount("", user, inherited)
    (group / "memory.oom.group").write_text("1")
    rollback, helpers = stall_and_run_out(fs, group)
    fs.rcufs("unmount", fs.path)
    assert not is_mounted(fs.path)
    assert_all_are_free(rollback, helpers)


@as_root
def test_root_needs_no_fusectl_for_that(group, fs):
    def unmount_without_fusectl():
        assert libc.unshare(CLONE_NEWNS) == 0
        while not libc.umount2(FUSECTL.encode(), MNT_DETACH):
            continue
        fs.rcufs("unmount", fs.path)
        assert not is_mounted(fs.path)

    (group / "memory.oom.group").write_text("1")
    rollback, helpers = stall_and_run_out(fs, group)
    ROOT.call(unmount_without_fusectl)
    assert_all_are_free(rollback, helpers)
