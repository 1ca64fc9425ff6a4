"""Permission checks go by the mode that an ACL has set, though no reply tells it to the kernel."""

import contextlib
import itertools
import mmap
import os
import re
import signal
import time

import pytest

import harness
from acls import busy_writer, check_that_acls_hold_beside_a_writer
from files import (ACCESS_ACL, AT_FDCWD, AT_STATX_DONT_SYNC, DEFAULT_ACL, acl, cached_permissions,
                   opened, read, write)
from harness import OTHER, Child, as_root, as_user, libc, sys_mount
from overlays import overlay
from traffic import ROUNDS, requests_during

RENAME_EXCHANGE = 2
WRITERS = pytest.mark.parametrize("flags", [0, os.O_APPEND], ids=["overwriting", "appending"])


@WRITERS
def test_a_busy_writer_does_not_hide_an_acls_mode_from_permission_checks(inside, flags):
    os.mkdir("d")
    check_that_acls_hold_beside_a_writer("d", flags)


def test_acls_hold_through_a_bind_mount_when_the_first_mount_is_covered(mount, mountpoint):
    harness.need_root("for a bind mount")
    fs, view = mount(), mountpoint()
    (fs.path / "d").mkdir()
    sys_mount(fs.path / "d", view, flags=harness.MS_BIND)
    sys_mount("tmpfs", fs.path, "tmpfs")
    try:
        check_that_acls_hold_beside_a_writer(view)
        os.setxattr(view, ACCESS_ACL, acl(7, 0, 0))
        assert cached_permissions(view, AT_STATX_DONT_SYNC) == 0o700  # what overlayfs would copy
    finally:
        libc.umount(bytes(fs.path))
        libc.umount(bytes(view))


@pytest.mark.parametrize("name", ["a", "b"])
def test_an_acl_on_a_file_with_two_names_needs_no_directorys_lock(inside, name):
    os.mkdir("original")
    write("original/a")
    os.link("original/a", "original/b")
    inside.rcufs("clone", inside.path / "original", inside.path / "d")
    with opened(f"d/{name}") as fd:
        def forbid():
            os.fchmod(fd, 0o644)
            os.setxattr(fd, ACCESS_ACL, acl(6, 0, 0))
        assert "lookup" not in requests_during(inside, forbid)


@pytest.mark.parametrize("name", ["a", "b"])
def test_an_open_file_needs_no_other_name_even_if_its_directory_has_changed(inside, name):
    for directory in ("a", "b"):
        os.makedirs(f"original/{directory}")
    write("original/a/f")
    os.link("original/a/f", "original/b/f")
    inside.rcufs("clone", inside.path / "original", inside.path / "d")
    write("by path")

    def forbid():
        os.chmod("by path", 0o600)
        os.setxattr("by path", ACCESS_ACL, acl(7, 0, 0))
        os.fchmod(low, 0o600)
        os.setxattr(f"d/{name}", DEFAULT_ACL, acl(7, 0, 0))
        os.setxattr(low, ACCESS_ACL, acl(7, 0, 0))
    with opened(f"d/{name}/f") as fd, moved(fd, 3) as low:
        assert "lookup" not in requests_during(inside, forbid)


@contextlib.contextmanager
def writer_that_sets_an_acl(path, flags, entries):
    """It makes the file with mode 600, and goes on writing after the ACL."""
    def scribble():
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
        os.write(fd, b"x")
        os.setxattr(fd, ACCESS_ACL, entries)
        while True:
            os.write(fd, b"x")
            going[0] = 1
    going = mmap.mmap(-1, 1)
    writer = Child(scribble)
    try:
        harness.wait_until(lambda: going[0], "a write after the ACL")
        yield
    finally:
        writer.kill()


@WRITERS
def test_the_owner_has_the_rights_that_a_writer_has_added(inside, flags):
    for number in range(20):
        with writer_that_sets_an_acl(str(number), flags, acl(7, 0, 0)):
            assert os.access(str(number), os.X_OK)


@as_root
@WRITERS
@pytest.mark.parametrize("entries", [acl(6, 0, 4), acl(6, 0, 0, 4, users=[(OTHER.uid, 4)])],
                         ids=["everybody", "named"])
def test_other_users_have_the_rights_that_a_writer_has_added(inside, flags, entries):
    for number in range(20):
        with writer_that_sets_an_acl(str(number), flags, entries):
            readers = [OTHER.start(os.access, str(number), os.R_OK) for _ in range(3)]
            assert all([reader.result() for reader in readers])


@as_root
@WRITERS
def test_other_users_lose_the_rights_that_an_acl_takes(inside, flags):
    with busy_writer("f", flags) as fd:
        for _ in range(20):
            os.fchmod(fd, 0o644)
            os.setxattr(fd, ACCESS_ACL, acl(6, 0, 0))
            assert not OTHER.call(os.access, "f", os.R_OK)


@as_root
@pytest.mark.parametrize("layer", ["lower", "upper"])
def test_an_overlay_has_the_modes_that_cp_has_set(fs, tmpfs, mountpoint, layer):
    other, merged = tmpfs(), mountpoint()
    lower, upper = (fs, other) if layer == "lower" else (other, fs)
    other.sh("mkdir -p source/d && echo a >source/d/f")
    lower.sh("mkdir lower")
    upper.sh("mkdir upper work")
    if layer == "lower":
        fs.run("cp", "-a", other.path / "source/d", "lower")
    with overlay(merged, lower.path / "lower", upper.path):
        if layer == "upper":
            fs.run("cp", "-a", other.path / "source/d", merged)
        assert OTHER.call(read, merged / "d/f") == b"a\n"


def check_that_acls_hold_through(link):
    for _ in range(200):
        os.chmod(link, 0o700)
        os.setxattr(link, ACCESS_ACL, acl(6, 0, 0))
        assert not os.access(link, os.X_OK)


@contextlib.contextmanager
def moved(fd, number):
    """Only for a process of the test's own. Nothing is left open on the file but that number."""
    elsewhere = os.open("/", os.O_RDONLY)
    kept, file = os.dup(3), os.dup(fd)
    os.dup2(elsewhere, fd)
    os.dup2(file, number)
    os.close(file)
    try:
        yield number
    finally:
        os.dup2(kept, 3)


@pytest.mark.parametrize("number", [3, 200])
@pytest.mark.parametrize("how", ["unlinked", "shut away"])
def test_acls_hold_for_an_open_file_that_no_path_reaches(inside, how, number):
    os.mkdir("d")
    with busy_writer("d/f", os.O_APPEND) as fd, moved(fd, number):
        os.unlink("d/f") if how == "unlinked" else os.chmod("d", 0)
        check_that_acls_hold_through(f"/proc/self/fd/{number}")


@pytest.mark.parametrize("how", ["unlinked", "shut away"])
def test_acls_hold_for_a_file_that_only_its_writer_has_open(inside, how):
    os.makedirs("d/e")
    os.chdir("d/e")
    with busy_writer("f", os.O_APPEND) as fd:
        [writer] = harness.descendants(os.getpid())
        os.dup2(os.open("/", os.O_RDONLY), fd)
        os.unlink("f") if how == "unlinked" else os.chmod("..", 0)
        check_that_acls_hold_through(f"/proc/{writer}/fd/{fd}" if how == "unlinked" else "f")


@pytest.mark.parametrize("caller", ["has it open", "has not"])
def test_acls_hold_on_a_mount_that_has_been_detached(fs, caller):
    def work():
        fs.rcufs("unmount", "--lazy", fs.path)
        with busy_writer("f", os.O_APPEND) as fd:
            if caller == "has not":
                os.dup2(os.open("/", os.O_RDONLY), fd)
            check_that_acls_hold_through("f")
    fs.call(work)


def test_acls_hold_while_another_file_keeps_taking_the_path(inside):
    def swap():
        while True:
            harness.checked(libc.renameat2(AT_FDCWD, b"a", AT_FDCWD, b"b", RENAME_EXCHANGE))
            time.sleep(0.002 * harness.TIME_SCALE)
    os.mkdir("a")
    os.mkdir("b")
    write("b/f")
    with busy_writer("a/f", os.O_APPEND) as fd:
        # Only the other process keeps the file open, so the helper has to go by its path.
        swapper = Child(swap)
        os.dup2(os.open("/", os.O_RDONLY), fd)
        try:
            for _ in range(3):
                check_that_acls_hold_through(f"/proc/{swapper.pid}/fd/{fd}")
        finally:
            swapper.kill()


@as_user
@pytest.mark.parametrize("before, after", [(0o644, 0), (0o600, 4)], ids=["taken", "given"])
def test_on_a_private_mount_the_rights_of_others_need_no_lookup(inside, before, after):
    def change():
        os.fchmod(fd, before)
        os.setxattr(fd, ACCESS_ACL, acl(6, after, after))
    with opened("f") as fd:
        counts = requests_during(inside, change)
    assert counts["setxattr"] == ROUNDS and counts.get("getattr", 0) < ROUNDS


@pytest.mark.options("size=1m")
def test_a_waiting_helper_does_not_keep_a_removed_files_space(inside):
    write("f", bytes(900 * harness.KIB))
    make_read_only("f")
    os.unlink("f")
    keeper = Child(lambda: keep_setting_acls("other"))
    try:
        write("g", bytes(900 * harness.KIB))
    finally:
        keeper.kill()


def keep_setting_acls(path):
    with opened(path) as fd:
        for number in itertools.count():
            os.setxattr(fd, ACCESS_ACL, acl(6 + number % 2, 0, 0))


def make_read_only(path):
    with opened(path) as fd:
        os.setxattr(fd, ACCESS_ACL, acl(4, 0, 0))


def test_a_series_of_acls_does_not_start_a_helper_for_each(mount):
    fs = mount("debug")
    for number in range(200):
        make_read_only(fs.path / str(number))
    askers = set(re.findall(r"opcode: GETATTR .* pid: (\d+)", fs.log())) - {str(os.getpid())}
    assert 0 < len(askers) < 150


def test_a_waiting_helper_does_not_keep_the_mount_busy(mount):
    harness.need_root("for umount(2)")
    for _ in range(5):
        fs = mount()
        for number in range(20):
            make_read_only(fs.path / str(number))
        harness.checked(libc.umount(bytes(fs.path)))


@contextlib.contextmanager
def busy_helper(fs):
    """Yields a function that returns the ids of the daemon's helpers, once it has any."""
    def find():
        found = []
        harness.wait_until(lambda: found.extend(harness.descendants(fs.pid)) or found, "a helper")
        return found
    caller = Child(lambda: keep_setting_acls(fs.path / "busy"))
    try:
        yield find
    finally:
        caller.kill()


def test_acls_hold_after_helpers_have_been_killed(mount):
    fs = mount("noprefetch")
    with busy_helper(fs) as find:
        for _ in range(20):
            with contextlib.suppress(ProcessLookupError):
                os.kill(find()[0], signal.SIGKILL)
    check_that_acls_hold_beside_a_writer(fs.path)


def test_a_helper_does_not_outlast_a_killed_daemon(mount):
    fs = mount("noprefetch")
    with busy_helper(fs) as find:
        helpers = find()
        fs.daemon.kill()
        fs.wait()
    harness.wait_until(lambda: not any(map(harness.is_running, helpers)), "the helper to end")


@pytest.mark.parametrize("how", ["", "--over"])
def test_acls_hold_in_a_job(namespace, rcufs, user, mountpoint, how):
    place = [how, mountpoint(user)] if how else []
    script = f"""if True:
        import os
        os.chdir(os.environ["RCUFS_DIR"])
        fd = os.open("f", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        writer = os.fork()
        while not writer:
            os.write(fd, b"x")
        wrong = 0
        for _ in range(100):
            os.fchmod(fd, 0o700)
            os.setxattr(fd, {ACCESS_ACL!r}, {acl(6, 0, 0)!r})
            wrong += os.access("f", os.X_OK)
        os.kill(writer, 9)
        print(wrong)"""
    assert user.run(rcufs, "run", *place, "--", "/usr/bin/python3", "-c", script).stdout == "0\n"
