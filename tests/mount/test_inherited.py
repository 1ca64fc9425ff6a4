"""A daemon that has inherited its descriptor finds its own mount, and leaves others alone."""

import contextlib
import os
import struct

import pytest

import harness
from acls import busy_writer, check_that_acls_hold_beside_a_writer
from files import ACCESS_ACL, acl, write
from harness import MIB, MNT_DETACH, OTHER, USER, Mount, libc, mount_connection, sys_mount
from traffic import requests_during

pytestmark = pytest.mark.usefixtures("namespace")


def check_acls(fs):
    fs.call(check_that_acls_hold_beside_a_writer, ".", os.O_APPEND)


def acls_hold(path):
    with contextlib.suppress(AssertionError):
        check_that_acls_hold_beside_a_writer(path, os.O_APPEND)
        return True


def test_acls_hold_beside_a_writer(mount, user):
    check_acls(mount("", user, inherited=True))


def test_other_users_lose_their_rights_though_the_daemon_was_not_told_of_allow_other(mount):
    path = mount("", USER, inherited=True).path / "f"
    with busy_writer(path, os.O_APPEND) as fd:
        for _ in range(20):
            os.fchmod(fd, 0o644)
            os.setxattr(fd, ACCESS_ACL, acl(6, 0, 0))
            assert not OTHER.call(os.access, path, os.R_OK)


def test_mounts_that_wait_for_their_daemons_are_told_apart(rcufs, mountpoint):
    """The middle one is served first, so that it meets a mount that does not answer."""
    paths = [mountpoint(USER) for _ in range(3)]
    connections = [mount_connection(path, USER) for path in paths]
    with contextlib.ExitStack() as mounted:
        mounts = [mounted.enter_context(contextlib.closing(
            Mount(rcufs, paths[i], USER, connection=connections[i]))) for i in (1, 0, 2)]
        for fs in mounts:
            check_acls(fs)


@pytest.mark.parametrize("other", [
    "has not started",
    # The leak check would wait for the thread that the other daemon holds up.
    pytest.param("reads the question and hangs", marks=pytest.mark.unsanitized)])
def test_a_mount_whose_daemon_does_not_answer_is_passed_over(rcufs, mountpoint, other):
    path, silent = mountpoint(USER), mountpoint(USER)
    connection = mount_connection(path, USER)
    with mount_connection(silent, USER) as others:
        if other != "has not started":
            unique = others.read(MIB)[8:16]
            greeting = struct.pack("IIIIHHI", 7, 31, 0, 0, 0, 0, 65536).ljust(64, b"\0")
            others.write(struct.pack("Ii", 16 + len(greeting), 0) + unique + greeting)
        with contextlib.closing(Mount(rcufs, path, USER, connection=connection)) as fs:
            if other != "has not started":
                assert b"system.rcufs." in others.read(MIB)
            harness.wait_until(lambda: acls_hold(fs.path), "the daemon to find its mount")
            if other == "has not started":
                harness.wait_until(lambda: not harness.descendants(fs.pid), "the helpers to end")
    libc.umount2(bytes(silent), MNT_DETACH)


def test_an_older_mount_gets_no_request(mount):
    older = mount()
    assert not requests_during(older, lambda: mount("", USER, inherited=True).unmount())


def test_a_mount_that_comes_into_sight_later_is_found(rcufs, mountpoint):
    path = mountpoint(USER)
    connection = mount_connection(path, USER)
    root = os.open(path, os.O_PATH)
    sys_mount("tmpfs", path, "tmpfs")
    with contextlib.closing(Mount(rcufs, path, USER, connection=connection)):
        write(f"/proc/self/fd/{root}/f")
        os.setxattr(f"/proc/self/fd/{root}/f", ACCESS_ACL, acl(7, 0, 0))
        os.close(root)
        harness.checked(libc.umount(bytes(path)))
        harness.wait_until(lambda: acls_hold(path), "the daemon to find its mount")
