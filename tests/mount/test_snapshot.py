"""rcufs snapshot and rcufs rollback, and what the kernel's caches hold afterwards."""

import errno
import mmap
import os
from collections import Counter

import pytest

from files import (ACCESS_ACL, EXCHANGE, PAGE, PUNCH_HOLE, acl, assert_holds, fails, fallocate,
                   fill, link_fd, noise, opened, prose, read, rename, used, write)
from harness import MIB, OTHER, as_root, wait_until
from trees import contents, describe, make_assorted


def snapshot(fs, name="s"):
    fs.rcufs("snapshot", fs.path, name)


def rollback(fs, name="s"):
    fs.rcufs("rollback", fs.path, name)


def test_snapshots_are_taken_listed_and_deleted(fs):
    def listed():
        return fs.rcufs("snapshot", "--list", fs.path).stdout.splitlines()
    assert listed() == []
    for name in ("first", "with space/é", "last"):
        snapshot(fs, name)
    fs.rcufs("snapshot", "--delete", fs.path, "first")
    for command in (("snapshot", fs.path, "last"), ("snapshot", "--delete", fs.path, "first"),
                    ("rollback", fs.path, "first")):
        result = fs.rcufs(*command, check=False)
        assert result.returncode and f"'{command[-1]}'" in result.stderr
    for name in ("", "two\nlines", "n" * 5000):
        assert fs.rcufs("snapshot", fs.path, name, check=False).returncode
    assert listed() == ["with space/é", "last"]
    assert fs.call(os.listdir) == []


def test_a_snapshot_holds_space_only_for_what_changed_and_gives_it_back(inside):
    write("file", noise(MIB))
    free_inodes = os.statvfs(".").f_ffree
    snapshot(inside)
    assert used() == MIB
    write("file", noise(MIB, 1))
    assert used() == 2 * MIB
    inside.rcufs("snapshot", "--delete", inside.path, "s")
    wait_until(lambda: (used(), os.statvfs(".").f_ffree) == (MIB, free_inodes), "the space")


def test_rollback_goes_back_and_forth_any_number_of_times(inside):
    states = {}
    for name in "abc":
        os.mkdir(name)
        write("file", name.encode() * ord(name))
        snapshot(inside, name)
        states[name] = describe()
    for name in "aacbcab":
        rollback(inside, name)
        assert describe() == states[name]
        write("file", b"scribble")


def overwrite_in_disguise():
    status = os.stat("noise")
    with opened("noise") as fd:
        os.pwrite(fd, b"same size, same times", 70_000)
    os.utime("noise", ns=(status.st_atime_ns, status.st_mtime_ns))


def punch():
    with opened("noise") as fd:
        fallocate(fd, PUNCH_HOLE, PAGE, 2 * PAGE)


def invert_directories():
    os.rename("a/b", "b")
    os.rename("a", "b/a")


CHANGES = {
    "overwrite": overwrite_in_disguise,
    "punch": punch,
    "append": "echo more >> noise; echo more >> a/empty",
    "truncate": "truncate -s 10 noise; truncate -s 20M holes",
    "attributes": "chmod 700 . a noise fifo; touch -h symlink a/b",
    "xattrs": "setfattr -x user.bytes noise; setfattr -n user.new a; setfacl -bk a/empty a/b",
    "create": "touch new a/new; mkdir a/b/new; ln noise a/b/new/link",
    "remove a link": "rm 'a/b/second name' symlink",
    "remove all": "chmod -R u+w .; rm -rf ./*",
    "replace": "echo new > new; mv new noise; ln -sfn elsewhere symlink",
    "change types": "rm -rf a noise; mkdir noise; touch noise/new a",
    "make again": "rm -rf a; mkdir -p a/b; touch a/b/new a/b/text",
    "move": "mv noise a/new; mv a/b new",
    "exchange": lambda: rename("a/b", "holes", EXCHANGE),
    "invert": invert_directories,
}


def probe(names):
    return {name for name in names if os.path.lexists(name)}


@pytest.mark.parametrize("options", ["", "threads=1", "mem=1m"])
def test_nothing_stale_is_left_after_any_change(mount, scratch, user, options):
    def check():
        make_assorted()
        snapshot(fs)
        expected = describe()
        for name, change in CHANGES.items():
            if callable(change):
                change()
            else:
                fs.sh(change)
            names = {*expected, *describe()}
            probe(names)  # the kernel now has every name, missing name, listing and page
            rollback(fs)
            assert probe(names) == set(expected), name
            assert describe() == expected, name
        assert describe(cached=False) == expected
    fs = mount(f"size=64m,{options},spill={scratch}" if "mem" in options else options, user)
    fs.call(check)


@as_root
def test_access_follows_the_restored_mode_and_acl(inside):
    os.mkdir("dir", 0o700)
    write("dir/file", b"secret")
    write("listed", b"secret")
    os.setxattr("listed", ACCESS_ACL, acl(6, 4, 4, mask=4, users=[(OTHER.uid, 0)]))
    snapshot(inside)
    os.chmod("dir", 0o755)
    os.setxattr("listed", ACCESS_ACL, acl(6, 4, 4, mask=4, users=[(OTHER.uid, 4)]))
    for name in ("dir/file", "listed"):
        assert OTHER.call(read, name) == b"secret"
    rollback(inside)
    for name in ("dir/file", "listed"):
        with fails(errno.EACCES):
            OTHER.call(read, name)


@pytest.mark.write_through
def test_unchanged_files_keep_their_caches(inside):
    def requests():
        return Counter({name: entry["count"] for name, entry in inside.stats()["requests"].items()})

    def read_unchanged():
        for path in unchanged:
            with opened(path, os.O_RDONLY) as fd:
                assert len(os.read(fd, MIB)) == 2 * PAGE
                os.fstat(fd)
        assert len(os.listdir("quiet")) == 50

    def cost_of_reading():
        before = requests()
        read_unchanged()
        return requests() - before

    unchanged = [f"{top}/{number}" for top in ("quiet", "busy") for number in range(50)]
    os.mkdir("quiet")
    os.mkdir("busy")
    for path in (*unchanged, "busy/changed"):
        write(path, noise(2 * PAGE))
    numbers = [os.stat(path).st_ino for path in unchanged]
    snapshot(inside)
    for _ in range(2):  # also when the last rollback made what is there
        write("busy/changed", b"changed")
        write("busy/new")
        for _ in range(3):
            read_unchanged()
        rollback(inside)
        cost = cost_of_reading()
        assert [cost[name] for name in ("read", "lookup", "readdir", "readdirplus")] == [0] * 4
        assert cost["getattr"] < 5
    assert [os.stat(path).st_ino for path in unchanged] == numbers


@pytest.mark.parametrize("change", ["touch a/b/c/new a/new", "chmod 700 a a/b a/b/c",
                                    "mv a/b/c moved", "mv a moved", "mv a/b b; mv a b/a",
                                    "mv a/b moved; mkdir -p a/b/c"])
def test_a_process_stays_in_its_directory(inside, change):
    os.makedirs("a/b/c")
    write("a/b/c/file", b"data")
    snapshot(inside)
    os.chdir("a/b/c")
    inside.sh(change)
    rollback(inside)
    assert os.getcwd() == str(inside.path / "a/b/c")
    assert contents() == {"file": b"data"}
    assert os.path.samefile("../../..", inside.path)
    write("made here")
    assert os.path.exists(inside.path / "a/b/c/made here")


def test_a_directory_that_the_snapshot_lacks_is_as_if_removed(inside):
    snapshot(inside)
    os.makedirs("new/below")
    write("new/file", b"data")
    os.chdir("new")
    with opened("file") as held:
        assert sorted(os.listdir()) == ["below", "file"]
        rollback(inside)
        assert os.listdir() == [] and probe(["file", "below"]) == set()
        with fails(errno.ENOENT):
            write("another")
        assert os.pread(held, 10, 0) == b"data"
    assert os.listdir(inside.path) == []


def test_a_descriptor_on_a_changed_file_is_as_if_it_was_replaced_by_rename(inside):
    write("file", b"old")
    os.link("file", "link")
    snapshot(inside)
    with opened("file", os.O_RDWR | os.O_APPEND) as fd:
        os.write(fd, b" and new")
        assert os.fstat(fd).st_nlink == 2
        rollback(inside)
        assert os.fstat(fd).st_nlink == 0 and os.fstat(fd).st_ino != os.stat("file").st_ino
        os.write(fd, b" and late")
        assert os.pread(fd, 100, 0) == b"old and new and late"
        assert os.path.samefile("file", "link")
        assert_holds("file", b"old")


def test_a_descriptor_on_an_unchanged_file_still_is_that_file(inside):
    write("file", b"old")
    snapshot(inside)
    with opened("file", os.O_WRONLY | os.O_APPEND) as fd:
        write("other")
        rollback(inside)
        os.write(fd, b" and new")
    assert_holds("file", b"old and new")
    rollback(inside)
    assert_holds("file", b"old")


def test_a_descriptor_on_a_directory_lists_the_restored_names(inside):
    os.mkdir("dir")
    write("dir/old")
    snapshot(inside)
    with opened("dir", os.O_RDONLY) as fd:
        os.rename("dir/old", "dir/new")
        os.rename("dir", "moved")
        assert os.listdir(fd) == ["new"]
        rollback(inside)
        assert os.listdir(fd) == ["old"] and os.path.samestat(os.fstat(fd), os.stat("dir"))


def test_files_without_a_name_outlive_a_rollback_and_are_in_no_snapshot(inside):
    write("file", b"named")
    with opened("file") as removed, opened(".", os.O_RDWR | os.O_TMPFILE) as unnamed:
        os.write(unnamed, b"unnamed")
        snapshot(inside)
        os.unlink("file")
        rollback(inside)
        os.pwrite(removed, b"late!", 0)
        assert contents() == {"file": b"named"}
        link_fd(unnamed, "linked")
    assert_holds("linked", b"unnamed")
    rollback(inside)
    assert os.listdir() == ["file"]
    assert_holds("file", b"named")


def test_a_mapping_stays_on_the_file_that_a_rollback_replaces(inside):
    write("file", bytes(PAGE))
    with opened("file") as fd, mmap.mmap(fd, PAGE) as mapping:
        mapping[:3] = b"old"
        mapping.flush()
        snapshot(inside)
        mapping[:3] = b"new"
        mapping.flush()
        mapping[3:7] = b"late"
        rollback(inside)
        assert mapping[:7] == b"newlate"
    assert_holds("file", b"old".ljust(PAGE, b"\0"))


@pytest.mark.options("size=2m,nr_inodes=40")
@pytest.mark.write_through
def test_a_full_mount_is_rolled_back_with_its_files_open(inside):
    for number in range(10):
        write(f"old{number}", noise(25 * PAGE, number))
    os.setxattr("old0", "user.note", noise(3000))
    snapshot(inside)
    expected, before = describe(), used()
    inside.sh("rm old*")
    fill("filler")
    with fails(errno.ENOSPC):
        for number in range(40):
            write(f"new{number}")
    with opened("filler") as fd:
        held = os.fstat(fd).st_size
        rollback(inside)
        assert describe() == expected
        assert len(os.pread(fd, 2 * MIB, 0)) == held
    wait_until(lambda: used() == before, "the space to come back")
    write("fits", noise(MIB // 2))


@pytest.mark.options("nr_inodes=30")
def test_a_snapshot_that_does_not_fit_is_not_taken(inside):
    for number in range(20):
        write(str(number))
    before = os.statvfs(".")
    result = inside.rcufs("snapshot", inside.path, "s", check=False)
    assert result.returncode and "space" in result.stderr
    assert inside.rcufs("snapshot", "--list", inside.path).stdout == ""
    assert os.statvfs(".") == before


@pytest.mark.parametrize("spill", [True, False], ids=["spilled", "compressed"])
def test_cold_blocks_are_rolled_back(mount, scratch, spill):
    def check():
        data = prose(3 * MIB) + (noise(6 * MIB) if spill else b"")
        write("file", data)
        snapshot(fs)
        for seed in (1, 2):
            with opened("file") as fd:
                for offset in range(seed, len(data), 300_000):
                    os.pwrite(fd, b"changed", offset)
            write("pusher", prose(2 * MIB, seed))
            rollback(fs)
            assert_holds("file", data)
    fs = mount("size=64m,mem=4m" + (f",spill={scratch}" if spill else ""))
    fs.call(check)
