"""Modes, owners, ACLs, sticky directories and the set-id bits."""

import dataclasses
import errno
import os
import stat
import struct

import pytest

from files import (ACCESS_ACL, DEFAULT_ACL, PAGE, PUNCH_HOLE, acl, aligned, cached_permissions,
                   copy_range, fails, fallocate, opened, permissions, read, stored, write)
from harness import OTHER, ROOT, USER, as_root

pytestmark = pytest.mark.usefixtures("inside")

TEAM = 4242
MEMBER = dataclasses.replace(OTHER, groups=(TEAM,))  # of TEAM, as a supplementary group


def test_new_files_get_their_creators_ids_and_umask():
    os.umask(0o027)
    write("file")
    os.mkdir("directory")
    os.mkfifo("fifo")
    for name, mode in {"file": 0o640, "directory": 0o750, "fifo": 0o640}.items():
        found = os.stat(name)
        assert (permissions(name), found.st_uid, found.st_gid) == (mode, os.getuid(), os.getgid())


@as_root
def test_a_mode_change_binds_other_users_at_once():
    os.mkdir("d")
    write("d/f", b"secret")
    for path in ("d/f", "d"):
        assert OTHER.call(read, "d/f") == b"secret"
        os.chmod(path, 0o700)
        with fails(errno.EACCES):
            OTHER.call(read, "d/f")
        os.chmod(path, 0o755)
    for change in (lambda: write("d/f"), lambda: write("d/g"), lambda: os.unlink("d/f")):
        with fails(errno.EACCES):
            OTHER.call(change)
    with fails(errno.EPERM):
        OTHER.call(os.chmod, "d/f", 0o777)


@as_root
def test_a_sticky_directory_protects_each_users_files():
    assert permissions(".") == 0o1777
    USER.call(write, "theirs")
    OTHER.call(write, "mine")
    for change in (lambda: os.unlink("theirs"), lambda: os.rename("theirs", "taken"),
                   lambda: os.rename("mine", "theirs")):
        with fails(errno.EPERM):
            OTHER.call(change)
    OTHER.call(os.unlink, "mine")
    assert os.listdir() == ["theirs"]


@as_root
def test_a_setgid_directory_passes_on_its_group():
    os.chown(".", 0, TEAM)
    os.chmod(".", 0o2777)
    OTHER.call(os.mkdir, "d")
    OTHER.call(os.symlink, "d", "s")
    OTHER.call(os.mknod, "outsider's", 0o2755)
    MEMBER.call(os.mknod, "member's", 0o2755)
    assert {os.lstat(name).st_gid for name in os.listdir()} == {TEAM}
    assert [permissions(name) for name in ("d", "outsider's", "member's")] == [
        0o2755, 0o755, 0o2755]


def test_a_default_acl_is_inherited_in_place_of_the_umask():
    def shared(owner, mask):
        return acl(owner, 5, 0, mask, users=[(os.getuid(), 7)])
    os.setxattr(".", DEFAULT_ACL, shared(7, 7))
    os.umask(0o077)
    write("f")
    os.mkdir("d")
    os.symlink("f", "s")
    assert (permissions("f"), os.getxattr("f", ACCESS_ACL)) == (0o660, shared(6, 6))
    assert (permissions("d"), os.getxattr("d", ACCESS_ACL)) == (0o770, shared(7, 7))
    assert os.getxattr("d", DEFAULT_ACL) == shared(7, 7)
    assert os.listxattr("s", follow_symlinks=False) == []
    with opened(".", os.O_TMPFILE | os.O_RDWR, 0o640) as fd:
        assert os.getxattr(fd, ACCESS_ACL) == shared(6, 4)
    os.removexattr(".", DEFAULT_ACL)
    write("plain")
    assert (permissions("plain"), os.listxattr("plain")) == (0o600, [])


def test_the_mode_and_the_access_acl_follow_each_other():
    write("f")
    named = [(os.getuid(), 6)]
    os.setxattr("f", ACCESS_ACL, acl(7, 4, 1, 6, named))
    assert cached_permissions("f") == 0o761
    os.chmod("f", 0o640)
    assert os.getxattr("f", ACCESS_ACL) == acl(6, 4, 0, 4, named)
    os.setxattr("f", ACCESS_ACL, acl(6, 0, 4))  # says no more than a mode does
    assert (permissions("f"), os.listxattr("f")) == (0o604, [])


@as_root
def test_an_acl_grants_and_denies():
    write("f", b"data")
    for entries, allowed in [(acl(6, 0, 0, 4, users=[(OTHER.uid, 4)]), True),
                             (acl(6, 0, 0, 2, users=[(OTHER.uid, 4)]), False),
                             (acl(6, 0, 0, 4, groups=[(TEAM, 4)]), True),
                             (acl(6, 4, 4, 4, users=[(OTHER.uid, 0)]), False)]:
        os.setxattr("f", ACCESS_ACL, entries)
        assert MEMBER.call(os.access, "f", os.R_OK) == allowed


@as_root
@pytest.mark.parametrize("owner, mode", [(OTHER, 0o750), (MEMBER, 0o2750)],
                         ids=["outsider", "member"])
def test_setting_an_acl_keeps_setgid_only_for_the_groups_members(owner, mode):
    write("f")
    os.chown("f", owner.uid, TEAM)
    os.chmod("f", 0o2755)
    owner.call(os.setxattr, "f", ACCESS_ACL, acl(7, 5, 0, 5, users=[(1, 5)]))
    assert (cached_permissions("f"), permissions("f")) == (mode, mode)


@as_root
def test_removing_an_acl_keeps_setgid():
    os.mkdir("d")
    os.setxattr("d", ACCESS_ACL, acl(7, 5, 0, 5, users=[(1, 5)]))
    os.chown("d", USER.uid, TEAM)
    os.chmod("d", 0o2755)
    USER.call(os.removexattr, "d", ACCESS_ACL)
    assert (os.listxattr("d"), cached_permissions("d"), permissions("d")) == ([], 0o2755, 0o2755)


def append(path):
    with opened(path, os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"+")


def change_data(how):
    with opened("source", os.O_RDONLY) as source, opened("f", os.O_WRONLY) as fd:
        if how == "direct write":
            with opened("f", os.O_WRONLY | os.O_DIRECT) as direct:
                os.write(direct, aligned(bytes(PAGE)))
        else:
            {"write": lambda: os.write(fd, b"x"), "truncate": lambda: os.truncate("f", 1),
             "ftruncate": lambda: os.ftruncate(fd, 1), "O_TRUNC": lambda: write("f"),
             "fallocate": lambda: fallocate(fd, 0, 0, 2 * PAGE),
             "punch": lambda: fallocate(fd, PUNCH_HOLE, 0, 1),
             "copy_file_range": lambda: copy_range(source, fd, 1)}[how]()


@as_root
@pytest.mark.parametrize("how", ["write", "direct write", "truncate", "ftruncate", "O_TRUNC",
                                 "fallocate", "punch", "copy_file_range"])
def test_changing_data_without_privilege_clears_the_setid_bits(how):
    write("source", b"s")
    for writer, before, after in [(OTHER, 0o6777, 0o777), (OTHER, 0o4777, 0o777),
                                  (MEMBER, 0o2777, 0o777), (OTHER, 0o2767, 0o767),
                                  (MEMBER, 0o2767, 0o2767), (MEMBER, 0o6767, 0o2767),
                                  (ROOT, 0o6777, 0o6777)]:
        write("f", bytes(PAGE))
        os.chown("f", 0, TEAM)
        os.chmod("f", before)
        writer.call(change_data, how)
        case = f"{before:o} changed by {writer}"
        assert oct(cached_permissions("f")) == oct(after), case
        os.utime("f")
        assert oct(permissions("f")) == oct(after), case


def test_chown_clears_the_setid_bits_of_files_only():
    write("f")
    os.mkdir("d")
    for path, before, after in [("f", 0o6755, 0o755), ("f", 0o6745, 0o2745), ("d", 0o6755, 0o6755)]:
        for ids in ((os.getuid(), os.getgid()), (-1, -1)):
            os.chmod(path, before)
            os.chown(path, *ids)
            assert (cached_permissions(path), permissions(path)) == (after, after), (path, ids)


@as_root
@pytest.mark.parametrize("mode", [0o4755, 0o2755, 0o2745, 0o6775], ids=oct)
def test_a_chown_that_changes_nothing_strips_no_bits_for_a_stranger(mode):
    write("f")
    os.chmod("f", mode)
    OTHER.call(os.chown, "f", -1, -1)
    os.utime("f")
    assert permissions("f") == mode


@as_root
@pytest.mark.parametrize("how", ["write", "fallocate", "copy"])
def test_a_stranger_with_an_inherited_descriptor_writes_and_clears_the_bits(how):
    write("f", b"old")
    write("source", b"new")
    os.chmod("f", 0o6755)
    with opened("f", os.O_RDWR) as fd, opened("source") as source:
        OTHER.call({"write": lambda: os.pwrite(fd, b"new", 0),
                    "fallocate": lambda: fallocate(fd, 0, 0, 4),
                    "copy": lambda: os.copy_file_range(source, fd, 3)}[how])
    assert cached_permissions("f") == 0o755
    assert stored("f") == (b"old\0" if how == "fallocate" else b"new")


@as_root
def test_only_those_whom_an_acl_lets_write_can_clear_the_setid_bits():
    def named(mask, other=5, group=5, **entries):
        return acl(7, group, other, mask, **entries)
    cases = [(named(7, users=[(OTHER.uid, 7)]), 0, True),
             (named(7, groups=[(TEAM, 7)]), 0, True),
             (named(7, groups=[(OTHER.gid, 7)]), 0, True),
             (named(7, groups=[(TEAM, 7)]), OTHER.gid, True),  # any matching group will do
             (named(7, group=7, users=[(1, 5)]), TEAM, True),
             (named(5, other=7, users=[(1, 5)]), 0, True),  # the mask does not bind others
             (named(0, other=7, users=[(OTHER.uid, 5)]), 0, True),  # an empty mask voids an ACL
             (named(5, users=[(OTHER.uid, 7)]), 0, False),
             (named(5, groups=[(TEAM, 7)]), 0, False),
             (named(7, users=[(1, 7)]), TEAM, False),  # the mode's group bits are only the mask
             (named(7, other=7, users=[(OTHER.uid, 5)], groups=[(TEAM, 7)]), 0, False),
             (named(7, other=7, groups=[(TEAM, 5)]), 0, False)]
    for number, (entries, group, may_write) in enumerate(cases):
        path = f"case {number}"
        write(path)
        os.chown(path, 0, group)
        os.chmod(path, 0o4755)
        os.setxattr(path, ACCESS_ACL, entries)
        assert MEMBER.call(os.access, path, os.W_OK) == may_write, path
        if may_write:
            MEMBER.call(append, path)
        else:
            MEMBER.call(os.chown, path, -1, -1)
        assert bool(cached_permissions(path) & stat.S_ISUID) != may_write, path


def test_setuid_given_after_the_last_write_survives_close():
    with opened("f") as fd:
        os.write(fd, b"contents")
        os.fchmod(fd, 0o4711)
    assert stored("f") == b"contents"
    os.utime("f")
    assert permissions("f") == 0o4711


@as_root
@pytest.mark.parametrize("how", ["write", "direct write", "truncate", "fallocate",
                                 "copy_file_range", "chown"])
def test_changing_a_file_drops_its_capabilities(how):
    write("source", b"s")
    write("f", bytes(PAGE))
    os.chmod("f", 0o777)
    os.setxattr("f", "security.capability", struct.pack("<5I", 0x02000000, 1 << 10, 0, 0, 0))
    if how == "chown":
        os.chown("f", 1, 1)
    else:
        OTHER.call(change_data, how)
    assert os.listxattr("f") == []
