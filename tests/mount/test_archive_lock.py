"""The save that follows a plain unmount or a signal, and the load that waits for it."""

import os
import signal
import subprocess

import pytest

import archives
from archives import member, tar_bytes, tar_contents
from files import noise, opened, read, write
from harness import ME, MIB, ROOT, is_mounted, wait_until
from trees import contents

stash = archives.stash


def plain_unmount(user, path):
    user.run(*(["umount"] if user == ROOT else ["fusermount3", "-u"]), path)


def test_a_file_kept_between_mounts_need_not_exist_at_first(rcufs, scratch):
    kept = scratch / "kept.tar"
    for expected in ["x\n", "x\nx\n"]:
        assert ME.run(rcufs, "run", "-o", f"load={kept},save={kept}", "--", "sh", "-c",
                      'cd "$RCUFS_DIR"; echo x >> f; cat f').stdout == expected
    other = ME.run(rcufs, "run", "-o", f"load={kept}.typo,save={kept}", "--", "true", check=False)
    assert other.returncode == 125 and "No such file" in other.stderr


def test_each_mount_loads_what_the_last_one_saved(rcufs, mountpoint, scratch, user):
    path = mountpoint(user)
    user.run("bash", "-ec", """
        "$0" "$1" -o save=a.tgz
        head -c 1M /dev/urandom > "$1/slow"
        for round in 1 2 3 4 5 6; do
            echo $round >> "$1/log"
            $2 "$1"
            "$0" "$1" -o load=a.tgz,save=a.tgz
        done
        "$0" unmount "$1"
        """, rcufs, path, "umount" if user == ROOT else "fusermount3 -u", cwd=scratch)
    assert tar_contents(scratch / "a.tgz")["log"].split() == b"1 2 3 4 5 6".split()


def test_a_load_waits_for_a_daemon_that_has_not_noticed_the_unmount(mount, mountpoint, scratch):
    old, path = mount(f"save={scratch}/a.tar"), mountpoint()
    old.call(write, "file", b"last words")
    (scratch / "alias").symlink_to("a.tar")
    os.kill(old.pid, signal.SIGSTOP)
    try:
        ME.run(*(["umount", "-ci"] if ME == ROOT else ["fusermount3", "-u"]), old.path)
        loader = ME.popen(old.binary, path, "-o", f"load={scratch}/alias")
        with pytest.raises(subprocess.TimeoutExpired):
            loader.wait(0.3)
    finally:
        os.kill(old.pid, signal.SIGCONT)
    assert loader.wait() == 0
    assert read(path / "file") == b"last words"
    ME.run(old.binary, "unmount", path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_even_a_busy_mount(mount, scratch, user, number):
    old = mount(f"save={scratch}/a.tgz", user)
    old.call(write, "file", noise(4 * MIB))
    with user.popen("cat", cwd=old.path, stdin=subprocess.PIPE) as occupant:
        wait_until(lambda: os.readlink(f"/proc/{occupant.pid}/cwd") != "/", "the occupant")
        old.daemon.send_signal(number)
        wait_until(lambda: not is_mounted(old.path), "the unmount")
        assert mount(f"load={scratch}/a.tgz", user).call(os.path.getsize, "file") == 4 * MIB
    assert old.wait() == 0


def test_a_load_does_not_wait_for_mounts_that_still_serve(mount, stash):
    archive = stash(tar_bytes(member("file", b"old")))
    for _ in range(2):
        mount(f"load={archive},save={archive}").call(write, "file", b"new")
    assert mount(f"load={archive}").call(read, "file") == b"old"


def test_each_attempt_to_unmount_saves_what_has_changed_since_the_last(mount, scratch):
    def refused_unmount():
        with opened("file", os.O_RDONLY):
            assert fs.rcufs("unmount", fs.path, check=False).returncode
    archive = scratch / "a.tar"
    fs = mount(f"save={archive}")
    fs.call(write, "file")
    fs.rcufs("snapshot", fs.path, "s")
    for change in (lambda: fs.sh("echo new > other"), archive.unlink,
                   lambda: fs.rcufs("clone", fs.path / "other", fs.path / "copy"),
                   lambda: fs.rcufs("rollback", fs.path, "s")):
        fs.call(refused_unmount)
        change()
        fs.call(refused_unmount)
        assert tar_contents(archive) == fs.call(contents)


def test_a_daemon_killed_while_saving_leaves_no_lock_and_no_litter(mount, scratch):
    (scratch / "out").mkdir()
    archive = scratch / "out/a.tar.xz"
    archive.write_bytes(tar_bytes(member("file", b"old")))
    old = mount(f"save={archive}")
    old.call(write, "file", noise(32 * MIB))
    plain_unmount(ME, old.path)
    old.daemon.kill()
    assert old.wait() == -signal.SIGKILL
    assert mount(f"load={archive}").call(read, "file") == b"old"
    assert os.listdir(scratch / "out") == ["a.tar.xz"]


def test_a_daemon_that_cannot_save_says_so(mount, scratch):
    (scratch / "out").mkdir()
    fs = mount(f"save={scratch}/out/a.tar")
    (scratch / "out").rmdir()
    plain_unmount(ME, fs.path)
    assert fs.wait() != 0
    assert "cannot save to" in fs.log()
