"""Snapshots, rollback, remove and clone --into on one directory of a mount."""

import ctypes
import os
import random
import struct
import time

import pytest

import harness
from crowd import RACED, Crowd
from files import assert_holds, noise, opened, read, used, write
from harness import MIB, as_root, checked, libc, wait_until
from trees import contents, describe, make_assorted, make_socket

IN_CREATE, IN_DELETE = 0x100, 0x200


def rcufs(fs, *words, **options):
    __tracebackhide__ = True
    return fs.run(fs.binary, *words, **options)


def refusal(fs, *words):
    __tracebackhide__ = True
    done = rcufs(fs, *words, check=False)
    assert done.returncode == 1, done
    return done.stderr


def make_tree(top):
    os.mkdir(top)
    os.chdir(top)
    make_assorted()
    os.chmod("d" * 60, 0o755)
    os.chdir("..")


def events(path, mask, action):
    watcher = checked(libc.inotify_init1(os.O_NONBLOCK))
    checked(libc.inotify_add_watch(watcher, os.fsencode(path), ctypes.c_uint32(mask)))
    action()
    heard, names = os.read(watcher, 65536), []
    os.close(watcher)
    while heard:
        length = struct.unpack_from("iIII", heard)[3]
        names.append(heard[16:16 + length].rstrip(b"\0").decode())
        heard = heard[16 + length:]
    return sorted(names)


def test_a_rollback_touches_nothing_outside_its_directory(inside):
    make_tree("one")
    make_tree("two")
    expected = describe("one")
    rcufs(inside, "snapshot", "one", "s")
    inside.sh("for top in one two; do rm -r $top/a; echo new > $top/noise; chmod 700 $top; done")
    write("beside")
    beside = describe("two"), os.stat(".")
    rcufs(inside, "rollback", "one", "s")
    assert describe("one") == describe("one", cached=False) == expected
    assert (describe("two"), os.stat(".")) == beside and os.path.exists("beside")


def test_each_directory_has_its_own_snapshots_and_keeps_them_when_renamed(inside):
    for top in ("one", "two"):
        os.mkdir(top)
        write(f"{top}/file", top.encode())
        rcufs(inside, "snapshot", top, "s")
        os.unlink(f"{top}/file")
    rcufs(inside, "snapshot", "one", "only here")
    os.rename("one", "two/moved")
    assert rcufs(inside, "snapshot", "--list", "two/moved").stdout == "s\nonly here\n"
    assert rcufs(inside, "snapshot", "--list", ".").stdout == ""
    rcufs(inside, "rollback", "two/moved/", "s")
    assert contents("two") == {"moved": None, "moved/file": b"one"}
    write("file")
    assert "Not a directory" in refusal(inside, "snapshot", "file", "s")
    assert "has been removed" in inside.sh(
        f"mkdir gone; cd gone; rmdir ../gone; ! {inside.binary} snapshot . s 2>&1")


def test_replace_keeps_the_old_snapshot_unless_the_new_one_fits(mount):
    fs = mount("nr_inodes=12")
    fs.sh("mkdir d; echo one > d/f")
    rcufs(fs, "snapshot", "--replace", "d", "s")
    fs.sh("echo two > d/f")
    assert "exists already" in refusal(fs, "snapshot", "d", "s")
    rcufs(fs, "snapshot", "--replace", "d", "s")
    fs.sh("echo three > d/f; touch d/{1..4}")
    assert "no space" in refusal(fs, "snapshot", "--replace", "d", "s")
    rcufs(fs, "rollback", "d", "s")
    assert fs.call(contents, "d") == {"f": b"two\n"}
    assert rcufs(fs, "snapshot", "--list", "d").stdout == "s\n"


def test_a_hard_link_across_the_edge_stays_unless_the_file_has_changed(inside):
    os.mkdir("dir")
    for name in ("same", "written", "linked since"):
        write(f"dir/{name}", b"old")
    os.link("dir/written", "dir/written again")
    os.link("dir/same", "same")
    os.link("dir/written", "written")
    rcufs(inside, "snapshot", "dir", "s")
    write("written", b"new")
    os.link("dir/linked since", "linked since")
    os.link("same", "dir/added")
    os.unlink("dir/added")
    rcufs(inside, "snapshot", "--replace", "dir", "later")
    rcufs(inside, "rollback", "dir", "later")
    assert os.path.samefile("dir/same", "same") and os.stat("same").st_nlink == 2

    rcufs(inside, "rollback", "dir", "s")
    assert (read("dir/written"), read("written")) == (b"old", b"new")
    assert os.path.samefile("dir/written", "dir/written again")
    assert [os.stat(name).st_nlink for name in
            ("written", "dir/written", "linked since", "dir/linked since")] == [1, 2, 1, 1]


def test_what_has_been_moved_out_stays_out_and_what_was_moved_in_goes(inside):
    inside.sh("mkdir -p dir/sub outside; echo old > dir/sub/file; echo out > outside/file")
    rcufs(inside, "snapshot", "dir", "s")
    inside.sh("mv dir/sub moved; echo new > moved/file; mv outside dir")
    rcufs(inside, "rollback", "dir", "s")
    both = {"dir": None, "dir/sub": None, "dir/sub/file": b"old\n", "moved": None,
            "moved/file": b"new\n"}
    assert contents() == both

    rcufs(inside, "snapshot", ".", "both")
    inside.sh("mv moved x; mv dir/sub moved; mv x dir/sub")
    rcufs(inside, "rollback", ".", "both")
    assert contents() == both


def test_parallel_tests_each_roll_back_their_own_directory(fs):
    def tester(top):
        def step(draws):
            write(f"{top}/{draws.randrange(40)}", b"dirty")
            os.rename(f"{top}/sub", f"{top}/renamed")
            rcufs(fs, "rollback", top, "s")
            assert contents(top) == expected
        return step
    fs.sh("mkdir -p 0/sub; for n in {1..20}; do echo $n > 0/$n; done")
    expected = fs.call(contents, "0")
    for top in "123":
        rcufs(fs, "clone", "0", top)
        rcufs(fs, "snapshot", top, "s")
    with Crowd(fs, [tester(top) for top in "123"], tolerated=()):
        time.sleep(0.5)


def test_a_rollback_races_the_removal_of_its_directory(fs):
    def cycle(_):
        os.mkdir("dir")
        write("dir/file")
        rcufs(fs, "snapshot", "dir", "s")
        while os.path.exists("dir"):
            try:
                for name in os.listdir("dir"):
                    os.unlink(f"dir/{name}")
                time.sleep(random.random() / 500)
                os.rmdir("dir")
            except OSError as error:
                assert error.errno in RACED
    with Crowd(fs, [cycle], tolerated=()):
        for _ in range(40):
            rcufs(fs, "rollback", "dir", "s", check=False)
    wait_until(lambda: fs.stats()["inodes"] == 1, "the snapshots to go with their directories")


def test_stats_show_the_space_that_snapshots_alone_hold(inside):
    os.mkdir("dir")
    write("dir/kept", noise(MIB))
    write("dir/lost", noise(2 * MIB))
    os.link("dir/lost", "dir/lost again")
    rcufs(inside, "snapshot", "dir", "one")
    rcufs(inside, "snapshot", ".", "two")
    assert inside.stats()["snapshot_space"] == 0
    os.truncate("dir/lost", 0)
    assert inside.stats()["snapshot_space"] == 2 * MIB
    assert "snapshots 2 MiB" in rcufs(inside, "stats", ".").stdout
    rcufs(inside, "snapshot", "--delete", ".", "two")
    rcufs(inside, "snapshot", "--delete", "dir", "one")
    assert (inside.stats()["snapshot_space"], used()) == (0, MIB)


def test_the_space_of_snapshots_follows_rollbacks_clones_and_xattrs(inside):
    def held():
        return inside.stats()["snapshot_space"]
    os.mkdir("dir")
    write("dir/file", noise(MIB))
    os.symlink("x" * 200, "dir/link")
    os.setxattr("dir/file", "user.note", bytes(1000))
    metadata = inside.stats()["used"] - MIB
    rcufs(inside, "snapshot", "dir", "s")
    rcufs(inside, "clone", "dir/file", "copy")
    os.truncate("dir/file", 0)
    assert held() == metadata > 0
    os.truncate("copy", MIB // 2)
    assert held() == metadata + MIB // 2
    rcufs(inside, "rollback", "dir", "s")
    assert held() == metadata
    rcufs(inside, "remove", "dir")
    wait_until(lambda: held() == 0, "the snapshot to go with its directory")


@pytest.mark.unsanitized
def test_stats_keep_no_record_of_each_block_in_the_snapshots(mount):
    fs = mount("size=16g")
    with opened(fs.path / "reserved", os.O_WRONLY | os.O_CREAT) as fd:
        os.posix_fallocate(fd, 0, 8 * harness.GIB)
    rcufs(fs, "snapshot", ".", "s")
    before = fs.proc_status("VmHWM")
    fs.stats()
    assert fs.proc_status("VmHWM") - before < MIB


def test_remove_takes_trees_files_and_snapshots_and_frees_their_space(inside):
    make_tree("tree")
    os.chmod("tree/a", 0o500)
    os.mkdir("shut", 0o700)
    write("shut/file")
    os.chmod("shut", 0)
    os.mkdir("kept")
    write("kept/file", b"kept")
    os.symlink("kept", "symlink")
    os.symlink("../kept", "tree/to kept")
    os.link("kept/file", "tree/linked")
    write("file")
    make_socket("socket")
    rcufs(inside, "snapshot", "tree", "s")
    describe("tree")

    names = ["tree/", "shut", "symlink/", "file", "socket"]
    heard = events(".", IN_DELETE, lambda: rcufs(inside, "remove", *names, "absent", "file/x", ""))
    assert heard == sorted(name.rstrip("/") for name in names)
    assert contents() == {"kept": None, "kept/file": b"kept"}
    assert os.stat("kept/file").st_nlink == 1
    wait_until(lambda: inside.stats()["inodes"] == 3, "the inodes to be freed")
    assert used() == 4096


def test_what_is_open_in_a_removed_tree_is_as_after_rm(inside):
    os.makedirs("tree/sub")
    write("tree/sub/file", b"data")
    write("tree/sub/other")
    with opened("tree/sub/file") as fd, opened("tree/sub", os.O_RDONLY) as sub:
        assert sorted(os.listdir(sub)) == ["file", "other"]
        rcufs(inside, "remove", "tree")
        assert os.pread(fd, 9, 0) == b"data"
        assert os.fstat(fd).st_nlink == os.fstat(sub).st_nlink == 0
        assert os.listdir(sub) == []
        for attempt in (os.stat, os.unlink, os.mkdir):
            with pytest.raises(FileNotFoundError):
                attempt("file", dir_fd=sub)


def test_a_slash_after_a_files_name_means_what_it_does_to_rm_and_cp(inside):
    write("file", b"kept")
    inside.rcufs("remove", "file/")
    assert "slash" in refusal(inside, "clone", "file", "copy/")
    assert contents() == {"file": b"kept"}


def test_a_refusal_names_the_path_at_fault(inside):
    os.mkdir("dir")
    assert "(at 'nothing')" in refusal(inside, "clone", "nothing", "copy")
    assert "(at 'nowhere" in refusal(inside, "clone", "dir", "nowhere/copy")
    assert "snapshot 's' of 'dir': there is no" in refusal(inside, "rollback", "dir", "s")


def test_remove_goes_on_after_a_path_that_it_refuses(inside, scratch):
    inside.sh("mkdir -p dir/sub; touch last")
    write(scratch / "elsewhere")
    for path in (".", "dir/.", "dir/sub/..", "/", inside.path, scratch / "elsewhere"):
        write("last")
        assert refusal(inside, "remove", path, "last")
        assert contents() == {"dir": None, "dir/sub": None}
    assert os.path.exists(scratch / "elsewhere")


@as_root
@pytest.mark.parametrize("script", [
    "mv dir/old dir/new", "rm dir/file; mkdir dir/file; mv dir/old dir/file", "mv dir/old ."])
def test_no_command_detaches_a_mount_inside_the_tree(fs, script):
    fs.sh("mkdir -p dir/old/sub; touch dir/file")
    rcufs(fs, "snapshot", ".", "s")
    harness.sys_mount("tmpfs", fs.path / "dir/old/sub", "tmpfs")
    fs.sh("echo kept > dir/old/sub/precious; touch dir/added")
    assert "mounted there (at 'old')" in refusal(fs, "remove", "dir")
    rcufs(fs, "rollback", ".", "s")
    assert sorted(os.listdir(fs.path / "dir")) == ["file", "old"]

    fs.sh(script)
    before = fs.call(contents)
    assert "mounted there" in refusal(fs, "rollback", ".", "s")
    assert fs.call(contents) == before and b"kept\n" in before.values()
    fs.run("umount", harness.mounts_under(fs.path)[-1].path)
    rcufs(fs, "rollback", ".", "s")


def test_a_clone_is_announced_to_watchers(inside):
    inside.sh("mkdir -p tree/sub watched; touch file; ln -s file symlink")

    def clone_each():
        for name in ("file", "symlink", "tree"):
            rcufs(inside, "clone", name, f"watched/{name}")
    assert events("watched", IN_CREATE, clone_each) == ["file", "symlink", "tree"]


def test_into_fills_an_empty_directory_that_stays_itself(inside):
    make_tree("tree")
    make_socket("tree/socket")
    inside.run("cp", "-a", "tree", "copied")
    os.mkdir("dest", 0o750)
    number = os.stat("dest").st_ino
    heard = events("dest", IN_CREATE, lambda: rcufs(inside, "clone", "--into", "tree", "dest"))
    assert heard == sorted(os.listdir("tree"))
    assert {**describe("dest"), ".": None} == {**describe("copied"), ".": None}
    assert (os.stat("dest").st_ino, os.stat("dest").st_mode & 0o777) == (number, 0o750)
    write("dest/noise", b"changed")
    assert_holds("tree/noise", noise(MIB + 17))


def test_into_refuses_anything_but_two_directories_and_an_empty_one(inside):
    inside.sh("mkdir source empty full; touch source/a full/b file")
    before = contents()
    for source, destination, cause in [("source", "full", "not empty"),
                                       ("source", "absent", "No such file"),
                                       ("source", "file", "Not a directory"),
                                       ("file", "empty", "Not a directory")]:
        assert cause in refusal(inside, "clone", "--into", source, destination)
    assert contents() == before
