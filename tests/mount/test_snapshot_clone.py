"""rcufs clone: what it keeps, what it charges, and that it is all or nothing."""

import os

import pytest

from files import (BLOCK, DEFAULT_ACL, acl, assert_holds, fill, noise, opened, prose, read, used,
                   write)
from harness import MIB, OTHER, as_root
from trees import PIB, contents, describe, dig, layout, make_assorted, make_socket, make_sparse


def clone(fs, source, destination, **options):
    return fs.run(fs.binary, "clone", source, destination, **options)


def test_a_clone_keeps_what_cp_a_keeps(inside):
    os.mkdir("tree")
    os.chdir("tree")
    make_socket("socket")
    make_assorted()
    make_sparse("huge", 50 * PIB, PIB)
    os.chdir("..")
    os.link("tree/a/empty", "name outside")
    inside.run("cp", "-a", "tree", "copied")
    clone(inside, "tree", "cloned")
    assert layout("cloned/huge") == layout("tree/huge")
    assert describe("cloned") == describe("copied")
    assert os.stat("cloned/noise").st_ino != os.stat("tree/noise").st_ino


def test_a_file_a_symlink_and_a_fifo_are_cloned_as_themselves(inside):
    write("file", b"data")
    os.symlink("file", "symlink")
    os.symlink("absent", "dangling")
    os.mkfifo("fifo")
    os.mkdir("dir")
    os.setxattr("dir", DEFAULT_ACL, acl(7, 7, 7, mask=7, users=[(OTHER.uid, 7)]))
    for name in ("file", "symlink", "dangling", "fifo"):
        clone(inside, name, f"dir/{name}")
        assert describe(f"dir/{name}") == describe(name)


def test_shared_blocks_are_charged_once_and_the_two_are_independent(inside):
    data = noise(4 * MIB)
    os.mkdir("a")
    write("a/file", data)
    write("a/small", b"small")
    before = used()
    clone(inside, "a", "b")
    assert used() == before

    with opened("b/file") as fd:
        os.pwrite(fd, b"b", 0)
    assert used() == before + BLOCK
    with opened("a/file") as fd:
        os.pwrite(fd, b"a", MIB)
    write("a/small", b"other")
    os.chmod("b/file", 0o600)
    os.setxattr("b/file", "user.note", b"b")
    assert_holds("a/file", data[:MIB] + b"a" + data[MIB + 1:])
    assert (os.stat("a/file").st_mode & 0o777, os.listxattr("a/file")) == (0o644, [])
    inside.run("rm", "-r", "a")
    assert_holds("b/file", b"b" + data[1:])
    assert_holds("b/small", b"small")


@pytest.mark.options("size=4m")
def test_a_full_mount_can_be_cloned(inside):
    length = fill("file")
    clone(inside, "file", "copy")
    assert os.path.getsize("copy") == length
    assert_holds("copy", read("file"))


def test_the_kernel_sees_the_clone_at_once(inside):
    os.makedirs("source/sub")
    for _ in range(2):
        assert not os.path.lexists("copy") and os.listdir() == ["source"]
    before = os.stat(".")
    clone(inside, "source/", "copy")
    assert os.listdir("copy") == ["sub"] and sorted(os.listdir()) == ["copy", "source"]
    assert os.stat(".").st_nlink == before.st_nlink + 1
    assert os.stat(".").st_mtime_ns > before.st_mtime_ns


def test_a_clone_appears_whole(inside):
    def watch():
        for number in range(5):
            while not os.path.isdir(f"copy{number}"):
                pass
            assert len(os.listdir(f"copy{number}/sub")) == 1000
    os.makedirs("tree/sub")
    for number in range(1000):
        os.mknod(f"tree/sub/{number}")
    watcher = inside.start(watch)
    for number in range(5):
        clone(inside, "tree", f"copy{number}")
    watcher.result()


@pytest.mark.options("nr_inodes=30")
def test_a_clone_that_does_not_fit_leaves_nothing(inside):
    os.mkdir("tree")
    for number in range(20):
        write(f"tree/{number}", b"data")
    before = os.statvfs(".")
    result = clone(inside, "tree", "copy", check=False)
    assert result.returncode and "space" in result.stderr
    assert os.listdir() == ["tree"] and os.statvfs(".") == before


def test_a_clone_that_makes_no_sense_changes_nothing(mount, user, scratch):
    fs, other = mount(user=user), mount(user=user)
    fs.sh("mkdir dir; echo 1 > file; echo 2 > taken")
    before = fs.call(contents)
    for source, destination in [("absent", "new"), ("file", "taken"), ("file", "absent/new"),
                                ("dir", "dir"), ("file", "n" * 256), ("file", other.path / "new"),
                                ("file", scratch / "new"), (scratch, "new")]:
        result = clone(fs, source, destination, check=False)
        assert result.returncode and result.stderr, (source, destination)
    assert fs.call(contents) == before and other.call(contents) == {}


def test_a_tree_cloned_into_itself_is_copied_once(inside):
    os.mkdir("tree")
    write("tree/file", b"data")
    clone(inside, "tree", "tree/copy")
    assert contents("tree") == {"file": b"data", "copy": None, "copy/file": b"data"}


@as_root
def test_another_user_cannot_copy_a_secret_or_use_the_owners_snapshot(fs):
    fs.sh("umask 077; echo secret > file")
    fs.rcufs("snapshot", fs.path, "s")
    for command in (("clone", fs.path / "file", fs.path / "copy"), ("rollback", fs.path, "s"),
                    ("snapshot", fs.path, "t"), ("snapshot", "--delete", fs.path, "s")):
        assert OTHER.run(fs.binary, *command, check=False).returncode
    assert fs.call(os.listdir) == ["file"]


@as_root
def test_a_deep_tree_is_cloned_and_rolled_back(mount, user):
    def at_bottom(top, make, function, *args):
        os.chdir(top)
        dig(5000, make)
        return function(*args)
    fs = mount(prefix=("prlimit", "--stack=262144"))
    fs.call(os.mkdir, "tree")
    fs.call(at_bottom, "tree", True, write, "file", b"old")
    clone(fs, "tree", "copy")
    fs.rcufs("snapshot", fs.path, "s")
    fs.call(at_bottom, "copy", False, write, "file", b"new")
    fs.rcufs("rollback", fs.path, "s")
    assert fs.call(at_bottom, "copy", False, read, "file") == b"old"


def test_cold_blocks_are_shared_without_being_copied(mount, scratch, user):
    def check():
        data = noise(4 * MIB) + prose(4 * MIB)
        write("file", data)
        before = used()
        clone(fs, "file", "copy")
        assert used() == before
        with opened("copy") as fd:
            os.pwrite(fd, b"new", 1)
        assert_holds("file", data)
        assert_holds("copy", data[:1] + b"new" + data[4:])
    fs = mount(f"size=64m,mem=1m,spill={scratch}", user)
    fs.call(check)
