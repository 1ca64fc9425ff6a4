"""The kernel learns of modes and names even if the daemon has no path to the file."""

import contextlib
import os
import re
from pathlib import Path

import pytest

import harness
from acls import check_that_acls_hold_beside_a_writer
from files import (ACCESS_ACL, AT_STATX_DONT_SYNC, KILLED, acl, cached_permissions, fails,
                   opened, read, write)
from harness import KIB, OTHER, ROOT, USER, Child, libc, sys_mount
from overlays import copied_up, overlay
from stalls import states

HIDDEN = ["covered", "in another namespace"]
EVERY_WAY = pytest.mark.parametrize("how", [*HIDDEN, "shut away"])


@pytest.fixture
def hide(mount):
    """hide(how, options) returns a mount, and a path by which only this test gets to its root.

    The daemon of "shut away" sees its mount, but may not enter root's private directories.
    """
    def make(how, options="", prefix=()):
        if how == "shut away":
            fs = mount(options, USER, inherited=True, prefix=prefix)
            return fs, fs.path
        if how == "in another namespace":
            leave = 'umount --lazy --all --types fuse.rcufs && exec "$@"'
            fs = mount(options, inherited=True, prefix=("unshare", "-m", "sh", "-c", leave, "sh"))
            return fs, fs.path
        fs = mount(options)
        root = undo.enter_context(opened(fs.path, os.O_PATH))
        sys_mount("tmpfs", fs.path, "tmpfs")
        undo.callback(libc.umount, bytes(fs.path))
        return fs, Path(f"/proc/{os.getpid()}/fd/{root}")
    harness.need_root("to hide a mount from its daemon")
    with contextlib.ExitStack() as undo:
        yield make


def check_that_the_kernel_has_each_new_mode(path):
    """This is the mode that overlayfs copies, and that counts while writes overlap a GETATTR."""
    for owner in (7, 4, 6):
        os.setxattr(path, ACCESS_ACL, acl(owner, 0, 0))
        assert cached_permissions(path, AT_STATX_DONT_SYNC) & 0o777 == owner << 6


def private_file(root, data=b""):
    (root / "d").mkdir(0o700)
    write(root / "d/f", data)
    return root / "d/f"


@EVERY_WAY
def test_the_kernel_has_the_mode_that_an_acl_gives_a_file(hide, how):
    check_that_the_kernel_has_each_new_mode(private_file(hide(how)[1]))


@pytest.mark.parametrize("how", HIDDEN)
@pytest.mark.parametrize("name", [".", "d", "d/e"])
def test_the_kernel_has_the_mode_that_an_acl_gives_a_directory(hide, how, name):
    _, root = hide(how)
    os.makedirs(root / "d/e")
    check_that_the_kernel_has_each_new_mode(root / name)


@EVERY_WAY
def test_the_kernel_has_the_mode_of_a_removed_file(hide, how):
    path = private_file(hide(how)[1])
    with opened(path) as fd:
        os.unlink(path)
        check_that_the_kernel_has_each_new_mode(f"/proc/self/fd/{fd}")


@EVERY_WAY
def test_acls_hold_beside_a_writer(hide, how):
    _, root = hide(how)
    (root / "d").mkdir(0o700)
    check_that_acls_hold_beside_a_writer(root / "d", os.O_APPEND)


@pytest.mark.parametrize("how", HIDDEN)
def test_a_file_that_an_overlay_has_copied_up_outlasts_eviction(hide, tmpfs, how):
    with copied_up(hide(how)[1], tmpfs().path) as check:
        check()
        check()


@EVERY_WAY
def test_an_overlay_has_the_modes_that_cp_has_set_in_its_lower_layer(hide, tmpfs, how):
    """cp keeps each directory private until it has filled it."""
    (_, root), other = hide(how), tmpfs()
    other.sh("mkdir -p source/d/e upper work merged && echo a >source/d/e/f")
    other.run("cp", "-a", "source", root / "low")
    if harness.KERNEL < (6, 2):  # the daemon cannot expire a directory's name there
        other.run("stat", root / "low/d", root / "low/d/e")
    merged = other.path / "merged"
    with overlay(merged, root / "low", other.path):
        assert OTHER.call(read, merged / "d/e/f") == b"a\n"


def test_a_removed_file_gives_its_space_back_after_an_acl(hide):
    _, root = hide("shut away", "size=1m")
    path = private_file(root, bytes(900 * KIB))
    check_that_the_kernel_has_each_new_mode(path)
    os.unlink(path)
    write(root / "next", bytes(900 * KIB))


@pytest.mark.unsanitized
def test_an_alias_is_not_listed_and_leads_nobody_else_to_the_file(hide):
    harness.need_programs("strace")
    fs, root = hide("shut away", prefix=("strace", "-D", "-f", "-e", "trace=openat2"))
    check_that_the_kernel_has_each_new_mode(private_file(root))
    aliases = re.findall(r"\.rcufs-alias-\w+", fs.log())
    assert aliases and os.listdir(root) == ["d"]
    for user in (ROOT, USER, OTHER):
        assert not any(user.call(os.path.lexists, root / alias) for alias in aliases)


def test_a_daemon_that_has_mounted_itself_ends_with_the_users_mount(hide):
    fs, root = hide("in another namespace")
    check_that_the_kernel_has_each_new_mode(private_file(root))
    harness.checked(libc.umount(bytes(root)))
    assert fs.wait() == 0


def lock_root(fs, root, milliseconds):
    """Returns a process whose delayed mkdir holds the root directory's lock."""
    def mkdirs():
        return fs.stats()["requests"]["mkdir"]["count"]
    fs.rcufs("fault", root, "--op", "mkdir", "--delay", milliseconds, "--times", 1)
    before = mkdirs()
    holder = Child(lambda: os.mkdir(root / "delayed"))
    harness.wait_until(lambda: mkdirs() > before, "the mkdir to be delayed")
    return holder


def kill_and_see_all_end(fs, callers):
    helpers = harness.descendants(fs.pid)
    fs.daemon.kill()
    fs.wait()
    for caller in callers:
        with fails(*KILLED):
            caller.result()
    harness.wait_until(lambda: not any(map(harness.is_running, helpers)), "the helpers to end")


@pytest.fixture
def uncached(hide, scratch):
    """A hidden mount, its root, and a bind mount of a file whose only path is not cached."""
    fs, root = hide("in another namespace")
    path, bound = private_file(root), scratch / "bound"
    write(bound)
    sys_mount(path, bound, flags=harness.MS_BIND)
    os.link(path, root / "other name")
    os.unlink(path)
    fs.drop_caches()
    yield fs, root, bound
    libc.umount(bytes(bound))


@pytest.mark.write_through
def test_a_lookup_that_is_held_up_for_seconds_is_waited_for(uncached):
    fs, root, path = uncached
    holder = lock_root(fs, root, 2000)
    check_that_the_kernel_has_each_new_mode(path)
    holder.result()


@pytest.mark.write_through
def test_an_acl_does_not_wait_for_good(uncached):
    fs, root, path = uncached
    holder = lock_root(fs, root, 60000)
    os.setxattr(path, ACCESS_ACL, acl(7, 0, 0))
    kill_and_see_all_end(fs, [holder])


@pytest.mark.write_through
def test_a_daemon_that_is_killed_while_it_waits_in_its_own_mount_leaves_nobody_hung(uncached):
    fs, root, path = uncached
    callers = [lock_root(fs, root, 60000), Child(lambda: os.mkdir(root / "next"))]
    harness.wait_until(lambda: states(callers[1].pid) == {"D"}, "a mkdir to wait for the lock")
    callers.append(Child(lambda: os.setxattr(path, ACCESS_ACL, acl(7, 0, 0))))
    harness.wait_until(lambda: {"D"} in map(states, harness.descendants(fs.pid)), "the lookup")
    kill_and_see_all_end(fs, callers)


@pytest.mark.write_through
def test_an_acl_does_not_wait_for_an_alias_that_is_blocked(hide):
    """The lock's holder could be a rename that waits for the ACL."""
    fs, root = hide("shut away")
    path = private_file(root)
    holder = lock_root(fs, root, 8000)
    os.setxattr(path, ACCESS_ACL, acl(7, 0, 0))
    kill_and_see_all_end(fs, [holder])
