"""What crash= makes durable, and what is left of descriptors and caches after `rcufs crash`."""

import contextlib
import errno
import mmap
import os
import signal
import tarfile
import threading
from pathlib import Path

import pytest

from crashes import crash, durable, fsync, journal, strict
from files import fails, used
from harness import KIB, MIB, OTHER, ROOT, as_root, need_root, wait_until


@strict
def test_contents_and_names_each_need_their_own_fsync(inside):
    durable(inside, {"kept": None, "lost": None})
    for name in ("kept/synced", "kept/unsynced", "lost/synced"):
        Path(name).write_bytes(b"data")
        if name.endswith("/synced"):
            fsync(name)
    fsync("kept")
    assert crash(inside) == {"kept": None, "lost": None, "kept/synced": b"data",
                             "kept/unsynced": b""}


@as_root
@journal
def test_an_fsync_commits_the_journal_but_no_other_files_data(inside):
    os.mkdir("d")
    Path("d/a").write_bytes(b"data")
    os.chmod("d/a", 0o600)
    Path("b").write_bytes(b"data")
    fsync("b")
    Path("later").touch()
    assert crash(inside) == {"d": None, "d/a": b"", "b": b"data"}
    assert os.stat("d/a").st_mode & 0o777 == 0o600


@as_root
@strict
@pytest.mark.parametrize("call", [os.fsync, os.fdatasync])
def test_attributes_need_a_full_fsync(inside, call):
    def attributes():
        status = os.stat("f")
        return status.st_mode, status.st_uid, status.st_mtime_ns, os.listxattr("f")

    durable(inside, {"f": b"old"})
    before = attributes()
    Path("f").write_bytes(b"newer")
    os.chmod("f", 0o600)
    os.chown("f", 7, 7)
    os.setxattr("f", "user.tag", b"x")
    after = attributes()
    fsync("f", call)
    assert crash(inside) == {"f": b"newer"}
    assert attributes() == (after if call is os.fsync else before)


@as_root
@strict
@pytest.mark.parametrize("flags", [os.O_SYNC, os.O_DSYNC, os.O_DIRECT | os.O_DSYNC, os.O_DIRECT],
                         ids=["sync", "dsync", "direct-dsync", "direct"])
def test_a_synchronous_write_is_durable_and_a_direct_one_is_not(inside, flags):
    durable(inside, {"f": b""})
    page = mmap.mmap(-1, 4096)
    page[:] = b"x" * 4096
    os.write(os.open("f", os.O_WRONLY | flags), page)
    assert crash(inside) == {"f": b"" if flags == os.O_DIRECT else page[:]}


@as_root
@strict
@pytest.mark.parametrize("synced", ["a", "b", "."])
def test_only_the_target_directory_makes_a_rename_durable(inside, synced):
    durable(inside, {"a/f": b"data", "b": None})
    os.rename("a/f", "b/f")
    fsync(synced)
    assert crash(inside) == {"a": None, "b": None, "b/f" if synced == "b" else "a/f": b"data"}


@as_root
@strict
def test_a_new_directory_needs_its_parent_synced_unless_it_takes_in_a_durable_file(inside):
    durable(inside, {"old": b"data"})
    Path("new").touch()
    for name in ("new", "old"):
        os.mkdir(f"for-{name}")
        os.rename(name, f"for-{name}/f")
        fsync(f"for-{name}")
    assert crash(inside) == {"for-old": None, "for-old/f": b"data"}


@as_root
@strict
def test_every_kind_of_inode_comes_back(inside):
    def listing():
        return inside.sh("find . -printf '%p %y %i %n %m %s %l %T@ %C@\\n' | sort;"
                         "getfacl $(find . | sort)")

    inside.sh("mkdir -p d/e; echo x > d/f; ln d/f g; ln -s d/f s; mkfifo d/p; mknod c c 1 3;"
              "setfacl -m u:7:r d/f; setfacl -dm u:7:r d; truncate -s 1E d/sparse")
    inside.rcufs("sync", inside.path)
    before = listing()
    inside.sh("chmod 0 g; echo y >> g; : > d/sparse; setfacl -k d; rm -r d s; mv c g; chmod 700 .")
    inside.rcufs("crash", inside.path)
    assert listing() == before


@as_root
@strict
def test_a_temporary_file_can_be_synced_before_it_is_linked(inside):
    for name in ("synced", "unsynced"):
        descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY)
        os.write(descriptor, b"data")
        if name == "synced":
            os.fsync(descriptor)
        os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor, follow_symlinks=True)
    fsync(".")
    assert crash(inside) == {"synced": b"data", "unsynced": b""}


@as_root
@strict
def test_a_clones_name_needs_an_fsync_like_any_other(inside):
    durable(inside, {"d/f": b"data", "e": None, "replaced": b"old"})
    os.unlink("replaced")
    for name in ("replaced", "e/kept"):
        inside.rcufs("clone", inside.path / "d", inside.path / name)
    fsync("e")
    assert crash(inside) == {"d": None, "d/f": b"data", "e": None, "e/kept": None,
                             "e/kept/f": b"data", "replaced": b"old"}


@as_root
@strict
@pytest.mark.parametrize("synced", [False, True])
def test_entries_that_are_cloned_into_a_directory_need_its_fsync(inside, synced):
    inside.sh("mkdir -p d/sub e; touch d/a; ln d/a d/sub/b")
    durable(inside, {"d/a": b"old"})
    Path("d/a").write_bytes(b"new")
    inside.rcufs("clone", "--into", inside.path / "d", inside.path / "e")
    if synced:
        fsync("e")
    clones = {"e/a": b"new", "e/sub": None, "e/sub/b": b"new"} if synced else {}
    assert crash(inside) == {"d": None, "d/a": b"old", "d/sub": None, "d/sub/b": b"old", "e": None,
                             **clones}
    assert not synced or os.stat("e/a").st_nlink == 2


def test_a_crash_between_the_entries_of_a_clone_leaves_the_counts_right(mount):
    fs = mount("crash=strict")
    fs.sh("mkdir d e; echo data > d/a; ln d/a d/b")
    fs.rcufs("sync", fs.path)
    before = fs.stats()["inodes"]
    fs.rcufs("fault", fs.path, "--op", "create", "--after", 1, "--delay", 60000)
    cloning = fs.user.popen(fs.binary, "clone", "--into", fs.path / "d", fs.path / "e")
    wait_until(lambda: "fired 1" in fs.rcufs("fault", "--list", fs.path).stdout, "the second entry")
    assert crash(fs) == {"d": None, "d/a": b"data\n", "d/b": b"data\n", "e": None}
    assert cloning.wait() == 1
    # The kernel may keep the old e, for the sake of the name that it was asked to make there.
    wait_until(lambda: fs.stats()["inodes"] - before in (0, 1), "the clone's inodes")


@as_root
@strict
def test_a_live_load_is_whole_or_absent_as_its_name_is_synced(inside, scratch):
    (scratch / "f").write_bytes(b"data")
    with tarfile.open(scratch / "in.tar", "w") as archive:
        archive.add(scratch / "f", "f")
    for name in ("kept", "lost"):
        fsync(".")
        inside.rcufs("load", scratch / "in.tar", inside.path / name)
    assert crash(inside) == {"kept": None, "kept/f": b"data"}


@as_root
@strict
def test_a_snapshot_outlives_a_crash_if_its_directory_does(inside):
    files = {"d": None, "d/sub": None, "d/sub/same": b"same", "d/sub/f": b"old"}
    durable(inside, files)
    os.rename("d", "moved")
    os.mkdir("lost")
    Path("moved/sub/f").write_bytes(b"new")
    for name in ("moved/sub", "lost"):
        inside.rcufs("snapshot", inside.path / name, "s")
    assert crash(inside) == crash(inside) == files

    assert inside.rcufs("diff", inside.path / "d/sub", "s").stdout == "M f\n"
    inside.rcufs("rollback", inside.path / "d/sub", "s")
    assert crash(inside) == {**files, "d/sub/f": b"new"}
    inside.rcufs("snapshot", "--delete", inside.path / "d/sub", "s")
    wait_until(lambda: inside.stats()["inodes"] == 1 + len(files), "the other snapshot's end")


@as_root
@strict
def test_a_rollback_tells_apart_two_copies_of_a_file_that_a_crash_has_changed(inside):
    def rcufs(command, name):
        inside.rcufs(command, inside.path / name, "s")

    durable(inside, {"a/d/f": b"old", "b": None})
    rcufs("snapshot", "a")
    os.rename("a/d", "b/d")
    rcufs("rollback", "a")
    durable(inside, {"a/d/f": b"one", "b/d/f": b"two"})
    for name in "ab":
        Path(name, "d/f").write_bytes(b"lost")
    files = crash(inside)

    rcufs("snapshot", ".")
    inside.sh("mv a/d t; mv b/d a/d; mv t b/d")
    assert inside.rcufs("diff", inside.path, "s").stdout == "M a/d/f\nM b/d/f\n"
    rcufs("rollback", ".")
    assert crash(inside) == files


@as_root
@pytest.mark.parametrize("kind", ["strict", "journal"])
@pytest.mark.parametrize("command", ["rollback", "remove"])
def test_a_command_on_a_subtree_leaves_the_rest_as_unsynced_as_it_was(mount, user, kind, command):
    fs = mount(f"crash={kind}", user)

    def play():
        durable(fs, {"d/f": b"old", "d/sub/leaves": b"1", "enters": b"2", "other": b"old"})
        Path("other").write_bytes(b"new")
        Path("d/f").write_bytes(b"new")
        Path("d/sub/made").write_bytes(b"made")
        fs.rcufs("snapshot", fs.path / "d", "s")
        os.rename("d/sub/leaves", "left")
        os.rename("enters", "d/sub/entered")
        Path("later").touch()
        fs.rcufs(command, fs.path / "d", *["s"] * (command == "rollback"))
        return crash(fs)

    restored = {"d/f": b"new", "d/sub": None, "d/sub/leaves": b"1", "d/sub/made": b"made"}
    assert fs.call(play) == {"d": None, "left": b"1", "other": b"old",
                             **(restored if command == "rollback" else {})}


@as_root
@strict
def test_a_rollback_makes_durable_what_a_failed_fsync_had_dropped(inside):
    durable(inside, {"d/f": b"old"})
    Path("d/f").write_bytes(b"new")
    inside.rcufs("fault", inside.path, "--op", "fsync", "--errno", "EIO")
    with fails(errno.EIO):
        fsync("d/f")
    for command in ("snapshot", "rollback"):
        inside.rcufs(command, inside.path / "d", "s")
    assert crash(inside) == {"d": None, "d/f": b"new"}


def test_what_was_loaded_is_durable(mount, scratch):
    (scratch / "f").write_bytes(b"data")
    with tarfile.open(scratch / "in.tar", "w") as archive:
        archive.add(scratch / "f", "f")
    fs = mount(f"crash=strict,load={scratch}/in.tar")
    fs.sh("rm f")
    assert crash(fs) == {"f": b"data"}


@as_root
@strict
def test_seeds_pick_the_telling_cases_often(inside):
    seen = []
    for seed in range(16):
        durable(inside, {})
        for name in "abcdef":
            Path(name).write_bytes(b"data")
        seen.append(crash(inside, seed))
        for name in seen[-1]:
            os.unlink(name)
    whole = [sum(data == b"data" for data in tree.values()) for tree in seen]
    assert dict.fromkeys("abcdef", b"") in seen
    assert whole.count(5) >= 2
    assert any(len(tree) == 1 for tree in seen)


@as_root
@strict
def test_a_write_is_torn_at_sectors(inside):
    durable(inside, {"f": b"o" * 64 * KIB})
    os.pwrite(os.open("f", os.O_WRONLY), b"n" * 64 * KIB, 0)
    data = crash(inside, 4)["f"]
    assert {data[at:at + 512] for at in range(0, len(data), 512)} == {b"o" * 512, b"n" * 512}
    assert any(len(set(data[at:at + 4096])) == 2 for at in range(0, len(data), 4096))


@strict
def test_old_descriptors_fail_and_reach_nothing(inside):
    files = {"d": None, "d/untouched": b"same", "changed": b"old", "empty": b"", "removed": b"x"}
    durable(inside, files)
    descriptors = [os.open(name, os.O_RDWR) for name in files if name != "d"]
    directory = os.open("d", os.O_RDONLY)
    Path("changed").write_bytes(b"new")
    os.unlink("removed")
    for descriptor in descriptors:
        os.read(descriptor, 10)
    os.listdir(directory)
    assert crash(inside) == files

    for descriptor in descriptors:
        for call in (lambda fd: os.pread(fd, 1, 0), lambda fd: os.pwrite(fd, b"late", 0), os.fsync,
                     os.fstat, lambda fd: os.ftruncate(fd, 1), lambda fd: os.fchmod(fd, 0),
                     lambda fd: os.copy_file_range(os.open("changed", os.O_RDONLY), fd, 1)):
            with fails(errno.EIO):
                call(descriptor)
    for call in (os.fsync, os.listdir, lambda fd: os.mkdir("late", dir_fd=fd),
                 lambda fd: os.rename("changed", "late", dst_dir_fd=fd)):
        with fails(errno.EIO):
            call(directory)
    inside.rcufs("sync", inside.path)
    assert crash(inside) == files


@strict
def test_a_mappings_dirty_pages_die_with_it(inside):
    durable(inside, {"f": b"o" * 8192})
    with open("f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:6] = b"synced"
        mapping.flush()
        mapping[4096:4101] = b"dirty"
        expected = {"f": b"synced".ljust(8192, b"o")}
        assert crash(inside) == expected
        child = os.fork()
        if not child:
            signal.signal(signal.SIGBUS, signal.SIG_DFL)
            mapping[4096:4100] = b"late"
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGBUS
    inside.rcufs("sync", inside.path)
    assert crash(inside) == expected


@as_root
@strict
def test_sync_takes_in_a_live_mappings_pages(inside):
    Path("f").write_bytes(b"o" * 4096)
    with open("f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:3] = b"new"
        inside.rcufs("sync", inside.path)
        assert crash(inside) == {"f": b"new".ljust(4096, b"o")}


@as_root
@strict
def test_no_cache_is_stale_afterwards(inside):
    durable(inside, {"gone": b"1", "d/gone": b"2", "f": b"old"})
    os.symlink("f", "link")
    for name in ("gone", "d/gone"):
        os.unlink(name)
        assert not os.path.exists(name)
    Path("f").write_bytes(b"much longer")
    assert Path("link").read_bytes() == b"much longer"
    assert os.listdir("d") == [] and len(os.listdir()) == 3
    inside.rcufs("crash", inside.path)
    assert os.stat("f").st_size == 3 and not os.path.lexists("link")
    assert [Path(name).read_bytes() for name in ("gone", "d/gone", "f")] == [b"1", b"2", b"old"]
    assert os.listdir("d") == ["gone"] and sorted(os.listdir()) == ["d", "f", "gone"]


@as_root
@pytest.mark.parametrize("kind", ["strict", "journal"])
def test_crashes_under_load_never_show_a_torn_replacement(mount, user, kind):
    fs = mount(f"crash={kind}", user)
    fs.sh("for d in 0 1 2; do mkdir $d; echo whole > $d/f; done")
    fs.rcufs("sync", fs.path)
    stop = threading.Event()
    wrong = []

    def replace_forever(directory):
        while not stop.is_set():
            with contextlib.suppress(OSError):  # its descriptor is from before a crash
                where = os.open(directory, os.O_RDONLY)
                try:
                    with open(os.open("tmp", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, dir_fd=where),
                              "wb", 0) as file:
                        file.write(b"whole\n")
                        os.fsync(file.fileno())
                    os.rename("tmp", "f", src_dir_fd=where, dst_dir_fd=where)
                    wrong.extend({(directory / "f").read_bytes()} - {b"whole\n"})
                finally:
                    os.close(where)

    threads = [threading.Thread(target=replace_forever, args=[fs.path / name]) for name in "012"]
    for thread in threads:
        thread.start()
    try:
        for seed in range(40):
            fs.rcufs("crash", "--seed", seed, fs.path)
            assert [(fs.path / name / "f").read_bytes() for name in "012"] == [b"whole\n"] * 3
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not wrong


@as_root
@pytest.mark.options("crash=strict,size=64m")
def test_what_is_kept_counts_against_size_until_it_is_durable(inside):
    durable(inside, {"rewritten": os.urandom(4 * MIB), "removed": os.urandom(4 * MIB)})
    assert used() == 8 * MIB
    Path("rewritten").write_bytes(os.urandom(4 * MIB))
    os.unlink("removed")
    assert 12 * MIB < used() < 13 * MIB
    fsync("rewritten")
    assert 8 * MIB < used() < 9 * MIB
    fsync(".")
    wait_until(lambda: used() == 4 * MIB, "the removed file's space")


@as_root
@pytest.mark.parametrize("options, bound", [("size=16m", 8 * MIB), ("size=1g,mem=8m", 4 * MIB),
                                            ("size=4g", 256 * MIB)])
def test_a_writer_that_never_syncs_makes_its_oldest_changes_durable(mount, user, options, bound):
    fs = mount(f"crash=strict,{options}", user)

    def overwrite():
        durable(fs, {"f": b""})
        descriptor = os.open("f", os.O_WRONLY)
        noise = os.urandom(MIB - 4)
        rounds = bound // MIB + 20
        for number in range(rounds):
            os.pwrite(descriptor, number.to_bytes(4, "big") + noise, 0)
            assert used() <= bound + MIB
        assert used() > bound - MIB
        assert 19 <= int.from_bytes(crash(fs)["f"][:4], "big") <= 22
    fs.call(overwrite)


@as_root
@pytest.mark.parametrize("options", ["size=8m", "mem=8m", "nr_inodes=8"])
def test_what_is_kept_never_fills_the_mount(mount, user, options):
    fs = mount(f"crash=strict,{options}", user)
    fs.sh("head -c 4M /dev/urandom > kept;"
          "for i in $(seq 12); do head -c 2M /dev/urandom > f; rm f; done;"
          "head -c 2M /dev/urandom > f; for i in 1 2 3; do"
          "  dd if=/dev/urandom of=f bs=64k count=32 conv=notrunc status=none; done")


@as_root
@pytest.mark.options("crash=strict,size=4m")
def test_a_full_mount_can_be_overwritten_and_crashed(inside):
    with open("f", "wb", 0) as file, fails(errno.ENOSPC):
        while True:
            file.write(b"o" * 4096)
    assert os.stat("f").st_size == 4 * MIB
    os.pwrite(os.open("f", os.O_WRONLY), b"n" * MIB, 0)
    os.truncate("f", 3 * MIB + 512 * KIB)
    inside.rcufs("sync", inside.path)
    before = Path("f").read_bytes()
    descriptor = os.open("f", os.O_WRONLY)
    for offset in range(0, len(before), 64 * KIB):
        os.pwrite(descriptor, b"x", offset)
    assert crash(inside) == {"f": before}


@pytest.mark.parametrize("command", ["crash", "sync"])
def test_a_mount_without_the_option_is_refused_and_unharmed(mount, command):
    fs = mount()
    fs.sh("echo data > f")
    result = fs.rcufs(command, fs.path, check=False)
    assert result.returncode == 1 and "crash=strict" in result.stderr
    assert fs.sh("cat f") == "data\n"


def test_bad_arguments_are_named(mount, rcufs, mountpoint):
    fs = mount("crash=strict")
    fs.sh("mkdir d")
    for words, complaint in [(["crash", "--seed", "-1", fs.path], "--seed"),
                             (["crash", "--seed", "1x", fs.path], "'1x'"),
                             (["crash", "--seed", "9" * 20, fs.path], "--seed"),
                             (["crash", fs.path / "d"], "mount point"),
                             ([mountpoint(), "-o", "crash=ext4"], "strict or journal"),
                             ([mountpoint(), "-o", "crash"], "crash")]:
        result = fs.rcufs(*words, check=False)
        assert result.returncode in (1, 2) and complaint in result.stderr
    assert fs.sh("ls") == "d\n"


@pytest.mark.parametrize("words", [["crash"], ["sync"], ["fault", "--clear"], ["fault", "--list"],
                                   ["fault", "--op", "write", "--errno", "EIO"]], ids=" ".join)
def test_only_the_owner_may(mount, words):
    need_root("to act as another user")
    fs = mount("crash=strict,mode=777", ROOT)
    fs.sh("echo data > f")
    result = OTHER.run(fs.binary, *words, fs.path, check=False)
    assert result.returncode == 1 and "owner" in result.stderr
    assert fs.sh("echo more >> f; cat f") == "data\nmore\n"
    assert crash(fs) == {}
