"""Real programs on a mount, each judged by its own checks."""

import os
import shutil
import sqlite3

import pytest

from files import DEFAULT_ACL, acl, assert_holds, noise, opened, write
from harness import MIB, SOURCE, Child, as_root, as_user, need_programs


@pytest.fixture
def sources(scratch):
    """A copy of this project that every user can read."""
    def leave_out(directory, names):
        return [name for name in names if name.startswith(".") or name == "__pycache__"
                or os.path.exists(os.path.join(directory, name, "meson-private"))]
    copy = shutil.copytree(SOURCE, scratch / "sources", symlinks=True, ignore=leave_out)
    for directory, _, names in os.walk(copy):
        for path in [directory, *(os.path.join(directory, name) for name in names)]:
            if not os.path.islink(path):
                os.chmod(path, os.stat(path).st_mode | 0o555)
    return copy


@pytest.mark.parametrize("io", ["--ioengine=psync", "--ioengine=psync --direct=1",
                                "--ioengine=mmap"], ids=["buffered", "direct", "mmap"])
def test_fio_verifies_what_it_wrote(fs, io):
    need_programs("fio")
    report = fs.sh(f"fio --name=verify {io} --rw=randwrite --bsrange=4k-256k --size=24m "
                   "--numjobs=2 --end_fsync=1 --verify=crc32c --verify_fatal=1")
    assert report.count("err= 0") == 2
    assert "READ:" in report


def test_git_clones_collects_and_checks_a_repository(fs, sources):
    need_programs("git")
    fs.sh(f"""
        cp -r {sources} origin
        git -C origin init -q
        git -C origin add -Af
        git -C origin -c user.name=test -c user.email=test@localhost commit -qm sources
        git clone -q origin linked
        git clone -q --no-local origin packed
        for repository in linked packed origin; do
            git -C $repository gc -q --aggressive --prune=now
            git -C $repository fsck --full --strict
            test -z "$(git -C $repository status --porcelain)"
        done
        diff -r --exclude=.git {sources} packed
    """, env={"XDG_CONFIG_HOME": fs.path})


def test_sqlite_in_wal_mode_keeps_two_writers_apart(inside):
    def connect():
        return sqlite3.connect("bank.db", timeout=30, isolation_level=None)

    def create():
        database = connect()
        assert database.execute("pragma journal_mode=wal").fetchone() == ("wal",)
        database.executescript("create table total(n); insert into total values(0);"
                               "create table entry(n primary key, filler)")
        database.close()

    def deposit():
        database = connect()
        for _ in range(500):
            database.executescript("begin immediate; update total set n = n + 1;"
                                   "insert into entry select n, printf('%03000d', n) from total;"
                                   "commit")
        database.close()
    create()
    for writer in [Child(deposit), Child(deposit)]:
        writer.result()
    with opened("bank.db") as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    database = connect()
    assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert database.execute("select * from entry order by n").fetchall() == [
        (n, f"{n:03000}") for n in range(1, 1001)]


def test_a_tree_survives_tar_and_rsync(inside, sources):
    need_programs("tar", "rsync")
    shutil.copytree(sources, "first")
    write("first/linked", noise(MIB))
    os.link("first/linked", "first/fs/link")
    os.symlink("linked", "first/symlink")
    os.mkfifo("first/fifo")
    os.setxattr("first/linked", "user.note", b"kept")
    os.setxattr("first/fs", DEFAULT_ACL, acl(7, 5, 0, 5, users=[(1, 5)]))
    with opened("first/sparse") as fd:
        os.pwrite(fd, b"end", 5 * MIB)
    differences = inside.sh("""
        mkdir second
        tar -C first -cSf tree.tar --format=posix --acls --xattrs .
        tar -C second -xpf tree.tar --acls --xattrs
        rsync -aHAXS --modify-window=-1 second/ third
        cp -a third fourth
        rsync -aHAX --checksum --delete --modify-window=-1 --itemize-changes -n first/ fourth
    """)
    assert differences == ""
    assert_holds("fourth/fs/link", noise(MIB))
    assert os.stat("third/sparse").st_blocks * 512 < MIB


@as_user
@pytest.mark.time_limit(180)
def test_rcufs_builds_on_rcufs(fs, sources, rcufs):
    """Without a compiler cache, which would do the work elsewhere and needs a home to write in."""
    need_programs("meson", "ninja")
    version = fs.sh(f"""
        cp -r {sources} sources
        meson setup --buildtype=plain build sources >&2
        ninja -C build fs/cli/rcufs >&2
        ninja -C build -n fs/cli/rcufs | grep 'no work to do' >&2
        build/fs/cli/rcufs --version
    """, env={"TMPDIR": fs.path, "CC": "cc", "CCACHE_DISABLE": 1})
    assert version == fs.run(rcufs, "--version").stdout


@as_root
@pytest.mark.parametrize("stressor", ["dentry", "dir", "rename", "link", "xattr"])
def test_stress_ng_verifies(fs, stressor):
    need_programs("stress-ng")
    result = fs.run("stress-ng", f"--{stressor}", 2, "--verify", "--timeout", 1, "--temp-path", ".")
    report = result.stdout + result.stderr
    assert " successful run completed" in report
    assert "fail:" not in report and "skipping" not in report
    assert fs.call(os.listdir) == []
