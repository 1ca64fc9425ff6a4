"""Names: links, renames, listings and the kinds of file."""

import errno
import fcntl
import os
import socket
import stat

import pytest

from files import (EXCHANGE, NOREPLACE, WHITEOUT, assert_holds, fails, link_fd, opened, read,
                   rename, write)
from harness import Child, as_root, libc, need_filesystem, sys_mount

pytestmark = pytest.mark.usefixtures("inside")


def test_a_name_is_up_to_255_bytes_of_anything():
    names = [b"n" * 255, bytes(byte for byte in range(1, 256) if byte != ord("/")), b"...", b" "]
    for name in names:
        write(name, name)
    assert sorted(os.listdir(b".")) == sorted(names)
    assert os.statvfs(".").f_namemax == 255
    for use in (write, os.mkdir, os.stat, os.unlink, lambda name: os.rename(" ", name),
                lambda name: os.link(" ", name), lambda name: os.symlink("x", name)):
        with fails(errno.ENAMETOOLONG):
            use("n" * 256)


def test_symlinks_keep_targets_of_any_length():
    for length in (1, 127, 128, 129, 4095):
        os.symlink("t" * length, f"s{length}")
        assert os.readlink(f"s{length}") == "t" * length
        assert os.lstat(f"s{length}").st_size == length
        assert os.lstat(f"s{length}").st_mode == stat.S_IFLNK | 0o777


def test_hard_links_are_one_file():
    write("a", b"1")
    os.mkdir("d")
    changes = [(lambda: os.link("a", "d/b"), 2), (lambda: write("d/b", b"longer"), 2),
               (lambda: os.chmod("a", 0o640), 2), (lambda: os.link("d/b", "c"), 3),
               (lambda: os.rename("a", "c"), 3),  # two names of one file: nothing happens
               (lambda: (write("new"), os.rename("new", "c")), 2)]
    for change, links in changes:
        change()
        assert os.stat("a") == os.stat("d/b")
        assert os.stat("a").st_nlink == links
    os.unlink("a")
    assert os.stat("d/b").st_nlink == 1
    assert_holds("d/b", b"longer")


def test_a_directorys_links_count_its_subdirectories():
    def links():
        return os.stat("p").st_nlink, os.stat("q").st_nlink
    for name in ("p", "q", "p/a", "p/b", "q/c"):
        os.mkdir(name)
    write("q/f")
    assert links() == (4, 3)
    os.rename("p/a", "q/c")
    assert links() == (3, 3)
    rename("p/b", "q/f", EXCHANGE)
    assert links() == (2, 4)
    os.rmdir("q/f")
    assert links() == (2, 3)


def test_inode_numbers_are_not_reused():
    seen = set()
    for _ in range(200):
        write("f")
        seen.add(os.stat("f").st_ino)
        os.unlink("f")
    assert len(seen) == 200


def test_a_directory_with_entries_is_neither_removed_nor_replaced():
    os.makedirs("full/sub")
    os.mkdir("empty")
    with fails(errno.ENOTEMPTY):
        os.rmdir("full")
    with fails(errno.ENOTEMPTY):
        os.rename("empty", "full")
    with fails(errno.EINVAL):
        os.rename("full", "full/sub/below")
    os.rename("full", "empty")
    assert (os.listdir(), os.listdir("empty")) == (["empty"], ["sub"])


def test_a_removed_directory_stays_empty():
    os.mkdir("d")
    os.chdir("d")
    os.rmdir("../d")
    assert (os.stat(".").st_nlink, os.listdir()) == (0, [])
    with fails(errno.ENOENT):
        write("f")


def test_rename_noreplace_takes_only_a_free_name():
    write("a", b"a")
    write("b", b"b")
    with fails(errno.EEXIST):
        rename("a", "b", NOREPLACE)
    rename("a", "c", NOREPLACE)
    assert {name: read(name) for name in os.listdir()} == {"b": b"b", "c": b"a"}


def test_rename_exchange_swaps_a_file_and_a_directory():
    os.makedirs("p/x/below")
    write("y", b"file")
    rename("p/x", "y", EXCHANGE)
    assert [(entry.name, entry.is_file()) for entry in os.scandir("p")] == [("x", True)]
    assert (read("p/x"), os.listdir("y")) == (b"file", ["below"])
    with fails(errno.ENOENT):
        rename("y", "missing", EXCHANGE)


def test_rename_whiteout_leaves_a_null_device():
    write("a", b"moved")
    rename("a", "b", WHITEOUT)
    left = os.lstat("a")
    assert (left.st_mode, left.st_rdev, left.st_uid) == (stat.S_IFCHR, 0, os.getuid())
    assert sorted(os.listdir()) == ["a", "b"]
    assert_holds("b", b"moved")


def test_a_name_being_replaced_is_never_missing():
    def replace():
        for _ in range(1000):
            write("next", b"whole")
            os.rename("next", "current")
        write("done")
    write("current", b"whole")
    child = Child(replace)
    while not os.path.exists("done"):
        assert read("current") == b"whole"
    child.result()


def test_a_tmpfile_has_no_name_until_it_is_linked():
    with opened(".", os.O_TMPFILE | os.O_RDWR, 0o666) as fd:
        os.write(fd, b"finished")
        assert (os.listdir(), os.fstat(fd).st_nlink) == ([], 0)
        link_fd(fd, "f")
    assert (os.stat("f").st_nlink, os.stat("f").st_mode) == (1, 0o100644)
    assert_holds("f", b"finished")
    with opened(".", os.O_TMPFILE | os.O_RDWR | os.O_EXCL) as fd, fails(errno.ENOENT):
        link_fd(fd, "g")


def test_fifos_and_sockets_carry_data():
    os.mkfifo("fifo")
    with opened("fifo") as fd:
        os.write(fd, b"through")
        assert os.read(fd, 99) == b"through"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("socket")
        server.sendto(b"across", "socket")
        assert server.recv(99) == b"across"
    assert stat.S_ISFIFO(os.stat("fifo").st_mode) and stat.S_ISSOCK(os.stat("socket").st_mode)


@as_root
def test_device_nodes_keep_their_numbers_and_do_not_open(inside):
    devices = {"zero": (stat.S_IFCHR | 0o600, os.makedev(1, 5)),
               "largest": (stat.S_IFBLK | 0o600, os.makedev(4095, 1048575))}
    for name, (mode, number) in devices.items():
        os.mknod(name, mode, number)
    inside.drop_caches()
    assert {name: (os.stat(name).st_mode, os.stat(name).st_rdev) for name in devices} == devices
    with fails(errno.EACCES):
        os.open("zero", os.O_RDONLY)


def test_locks_exclude_other_processes():
    def contend(lock):
        with opened("f") as fd, fails(errno.EAGAIN):
            lock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for lock in (fcntl.flock, fcntl.lockf):
        with opened("f") as fd:
            lock(fd, fcntl.LOCK_EX)
            Child(lambda: contend(lock)).result()


def test_every_change_to_a_directory_shows_at_once():
    os.mkdir("d")
    write("elsewhere")
    changes = [("file", write), ("dir", os.mkdir), ("fifo", os.mkfifo),
               ("soft", lambda path: os.symlink("file", path)),
               ("hard", lambda path: os.link("elsewhere", path)),
               ("moved", lambda path: os.rename("elsewhere", path)),
               ("soft", lambda path: os.rename(path, "elsewhere")),
               ("file", os.unlink), ("dir", os.rmdir)]
    names = set()
    with opened("d", os.O_RDONLY) as held:
        for name, change in changes:
            os.utime("d", (1, 1))
            assert set(os.listdir(held)) == names
            assert os.path.lexists(f"d/{name}") == (name in names)
            change(f"d/{name}")
            names ^= {name}
            assert set(os.listdir(held)) == set(os.listdir("d")) == names
            assert os.path.lexists(f"d/{name}") == (name in names)
            assert os.stat("d").st_mtime > 1


def make_many(count=1200):
    """Enough long names that a listing takes many requests."""
    names = [f"{number:0120}" for number in range(count)]
    for name in names:
        os.mknod(name)
    return names


def test_a_listing_gives_each_name_once_with_its_inode():
    names = make_many()
    listed = [(entry.name, entry.inode()) for entry in os.scandir()]
    assert sorted(listed) == [(name, os.stat(name).st_ino) for name in names]


def test_unlinking_while_listing_visits_every_name():
    left = set(make_many())
    assert set(os.listdir()) == left
    for entry in os.scandir():
        os.unlink(entry.name)
        left.remove(entry.name)
        if len(left) % 170 == 0:  # another reader refills the kernel's cache of the listing
            assert set(os.listdir()) == left
    assert left == set()


def test_a_listing_ends_while_its_entries_are_renamed():
    names = make_many()
    visited = []
    for entry in os.scandir():
        visited.append(entry.name)
        assert len(visited) <= len(names)
        os.rename(entry.name, entry.name + "+")
    assert sorted(visited) == names


@as_root
def test_overlayfs_takes_the_mount_as_its_upper_layer(scratch):
    need_filesystem("overlay")
    lower, merged = scratch / "lower", scratch / "merged"
    for directory in (lower / "d", merged, "upper", "work"):
        os.makedirs(directory)
    for name in ("changed", "renamed", "d/hidden"):
        write(lower / name, b"lower")
    sys_mount("overlay", merged, "overlay", options=f"lowerdir={lower},upperdir=upper,workdir=work")
    try:
        os.truncate(merged / "changed", 3)
        os.rename(merged / "renamed", merged / "new")
        os.unlink(merged / "d/hidden")
        os.rmdir(merged / "d")
        os.mkdir(merged / "d")
        assert (sorted(os.listdir(merged)), os.listdir(merged / "d")) == (
            ["changed", "d", "new"], [])
    finally:
        libc.umount(bytes(merged))
    assert_holds("upper/changed", b"low")
    assert stat.S_ISCHR(os.lstat("upper/renamed").st_mode)
    assert os.getxattr("upper/d", "trusted.overlay.opaque") == b"y"
