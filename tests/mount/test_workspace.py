"""base=: a mount that shows a real directory, and keeps its changes in memory."""

import errno
import mmap
import os
import random
import subprocess
from pathlib import Path

import pytest

import trees
import workspaces
from files import uncache
from harness import MIB, ROOT, USER, Place, as_root, as_user, need_programs, wait_until
from workspaces import BLOCK, describe


@pytest.fixture
def workspace(mount, mountpoint, user):
    return lambda *how, **more: workspaces.make(mount, mountpoint, user, *how, **more)


def read_afresh(path):
    with open(path, "rb") as file:
        uncache(file.fileno())
        return file.read()


def test_it_shows_the_whole_tree_and_holds_none_of_the_data(workspace):
    made = workspace(trees.make_assorted, "size=256k")
    assert describe(made.fs) == describe(made.disk)
    identity = "find . -mindepth 1 -printf '%i %C@ %P\\n' | sort"
    assert made.fs.sh(identity) == made.disk.sh(identity)
    assert made.fs.stats()["used"] < 32 << 10
    assert made.fs.rcufs("snapshot", "--list", made.fs.path).stdout == "base\n"


def test_changes_stay_in_memory_and_roll_back(workspace):
    made = workspace()
    before = describe(made.disk)
    made.fs.sh("mv src lib; echo more >>first; rm top; echo x | dd of=big conv=notrunc; mkdir new")
    assert made.fs.sh("cat lib/second lib/deep/c") == "linked\nmore\ndeep\n"
    assert made.fs.stats()["used"] < 2 * BLOCK
    assert len(set(made.fs.sh("stat -c %i lib lib/? big new first").split())) == 6
    made.fs.rcufs("rollback", made.fs.path, "base")
    made.assert_in_step()
    assert describe(made.disk) == before


@as_root
@pytest.mark.parametrize("options", ["", "mem=2m,spill=/var/tmp", "crash=strict"])
def test_any_change_to_a_file_of_the_base_gives_the_right_bytes(workspace, options):
    original = random.Random(0).randbytes(5 * BLOCK + 1234)
    seeds = range(25)
    made = workspace(lambda: [Path(str(seed)).write_bytes(original) for seed in seeds], options)
    fs = made.fs
    models = [workspaces.scribble(seed, fs.path / str(seed), bytearray(original), 3)
              for seed in seeds]

    def check():
        for seed in seeds:
            assert read_afresh(fs.path / str(seed)) == models[seed], seed

    check()
    fs.rcufs("snapshot", fs.path, "half")
    if "crash" in options:
        fs.rcufs("sync", fs.path)
    later = [workspaces.scribble(-seed - 1, fs.path / str(seed), bytearray(models[seed]), 4)
             for seed in seeds]
    assert [(fs.path / str(seed)).read_bytes() for seed in seeds] == later
    fs.rcufs(*(["crash", fs.path] if "crash" in options else ["rollback", fs.path, "half"]))
    check()
    made.apply()
    assert [(made.disk.path / str(seed)).read_bytes() for seed in seeds] == models
    check()


@as_user
def test_clone_save_crash_and_fault_rules_work_on_it(workspace, scratch):
    made = workspace(options="crash=strict")
    fs, original = made.fs, made.disk.call(trees.contents)
    fs.rcufs("save", fs.path, scratch / "all.tar")
    assert fs.run("tar", "-xOf", scratch / "all.tar", "./big").stdout.encode() == original["big"]
    fs.rcufs("clone", fs.path / "src", fs.path / "copy")
    fs.sh("echo changed >>copy/a; cmp src/b copy/b; : >big; echo x >>top")
    assert fs.sh("cat src/a copy/a") == "one\none\nchanged\n"
    fs.rcufs("crash", fs.path)
    assert fs.call(trees.contents) == original
    fs.rcufs("fault", fs.path, "--op", "write", "--errno", "EDQUOT")
    assert "quota" in fs.run("sh", "-c", "date >>top", check=False).stderr


@as_user
def test_what_is_unreadable_stays_so(workspace):
    made = workspace("mkdir shut; echo x | tee shut/file secret open; chmod 0 shut secret")
    assert made.fs.sh("cat open") == "x\n"
    for command in ("ls shut", "cat shut/file", "cat secret", "chmod 600 secret; cat secret"):
        result = made.fs.run("sh", "-c", command, check=False)
        assert result.returncode and not result.stdout, command
    made.fs.sh("chmod 700 shut; rmdir shut")
    assert "shut: has changed on the disk" in made.apply("shut", check=False).stderr


OUTSIDE = {
    "rewritten": "echo ONE >src/a",
    "rewritten with its old time": "cp -p src/a old; echo ONE >src/a; touch -r old src/a",
    "replaced": "echo ONE >new; touch -r src/a new; mv new src/a",
    "removed": "rm src/a",
    "made a FIFO": "rm src/a; mkfifo src/a",
    "made a symlink": "rm src/a; ln -s ../top src/a",
    "reached by a symlink": "mv src moved; mkdir other; echo ONE >other/a; ln -s other src",
}


@as_root
@pytest.mark.parametrize("change", OUTSIDE)
def test_a_file_that_changes_on_the_disk_gives_an_error_that_the_log_explains(workspace, change):
    made = workspace()
    made.disk.sh(OUTSIDE[change])
    for action in (Path.read_bytes, lambda path: os.write(os.open(path, os.O_WRONLY), b"x")):
        with pytest.raises(OSError) as failure:
            made.fs.call(action, Path("src/a"))
        assert failure.value.errno == errno.EIO
    assert "cannot read 'src/a': it has changed on the disk" in made.fs.log()
    assert made.fs.sh("cat top; echo anew >src/a; cat src/a") == "top\nanew\n"


@as_root
def test_a_reader_never_gets_a_mixture(workspace):
    made = workspace(f"head -c {8 * MIB} /dev/zero >file")
    with open(made.fs.path / "file", "rb", buffering=0) as file:
        assert file.read(4096) == bytes(4096)
        with open(made.disk.path / "file", "r+b") as real:
            real.write(b"x" * 8 * MIB)
        with pytest.raises(OSError):
            while piece := file.read(4096):
                assert piece == bytes(4096)


@pytest.mark.parametrize("owner", ["own", "another's"])
def test_a_store_through_a_dirty_mapping_makes_no_mixture(mount, mountpoint, user, owner):
    path = mountpoint(user) / "file"
    path.write_bytes(bytes(8 * MIB))
    if owner == "own":
        os.chown(path, user.uid, user.gid)
    with open(path, "r+b") as real, mmap.mmap(real.fileno(), 0) as mapping:
        mapping[:] = b"a" * 8 * MIB
        fs = mount(f"base={path.parent}", user)
        assert fs.sh("head -c 1 file") == "a"
        mapping[:] = b"b" * 8 * MIB
        assert fs.sh("tail -c 1 file 2>&1 || true").endswith("Input/output error\n")


@as_root
def test_a_copy_or_an_edit_outlives_the_file_that_it_came_from(workspace):
    made = workspace()
    old = (made.disk.path / "big").read_bytes()
    made.fs.sh("cp src/a copy; echo more >>big")
    made.disk.sh("echo ONE >src/a; echo saved >new; mv new big")
    assert read_afresh(made.fs.path / "copy") == b"one\n"
    assert read_afresh(made.fs.path / "big") == old + b"more\n"


@pytest.mark.write_through
def test_a_slow_base_holds_up_only_those_who_read_from_it(mount):
    slow = mount(user=ROOT)
    slow.sh("for n in 0 1 2 3 4 5; do echo $n >$n; done")
    fs = mount(f"base={slow.path},threads=1,mem=1m", ROOT)
    fs.sh("seq 1000000 >cold")
    slow.drop_caches()
    slow.rcufs("fault", slow.path, "--op", "read", "--delay", 60000)
    readers = [ROOT.popen("cat", fs.path / str(n), stdout=subprocess.PIPE) for n in range(6)]
    wait_until(lambda: "fired 4 times" in slow.rcufs("fault", "--list", slow.path).stdout,
               "the reads to be delayed")
    assert read_afresh(fs.path / "cold").endswith(b"\n1000000\n")
    assert fs.sh("echo new >file; mv 5 five; cat file") == "new\n"
    fs.rcufs("snapshot", fs.path, "meanwhile")
    assert all(reader.poll() is None for reader in readers)
    slow.rcufs("fault", "--clear", slow.path)
    assert [reader.communicate()[0] for reader in readers[:5]] == [b"%d\n" % n for n in range(5)]
    readers[5].communicate()


@as_user
def test_git_finds_it_clean_without_reading_the_files(workspace):
    need_programs("git")
    made = workspace("""
        export HOME=.; git init -q; for n in $(seq 200); do echo $n >f$n; done
        touch -d yesterday f*; git add .; git -c user.name=a -c user.email=a@b commit -qm x
    """)
    assert made.fs.sh("HOME=. git status --porcelain") == ""
    assert made.fs.stats()["requests"]["read"]["count"] < 50


@as_root
def test_the_base_snapshot_can_be_neither_deleted_nor_replaced(workspace):
    fs = workspace().fs
    for flag in ("--delete", "--replace"):
        result = fs.rcufs("snapshot", flag, fs.path, "base", check=False)
        assert result.returncode == 1 and "describes the base directory" in result.stderr


@pytest.mark.parametrize("options, cause", [
    ("base=missing", "No such file"), ("base=file", "Not a directory"),
    ("base=.", "inside the base"), ("base=tree,nr_inodes=3", "nr_inodes"),
    ("base=tree,nr_inodes=20", "nr_inodes"), ("base=tree,writeback", "writeback")])
def test_a_base_that_cannot_be_used_is_refused(mountpoint, rcufs, options, cause):
    place = Place(mountpoint(USER), USER)
    place.sh("mkdir mnt tree; touch file tree/{1..15}")
    result = place.run(rcufs, "mnt", "-o", options, check=False)
    assert result.returncode and cause in result.stderr
