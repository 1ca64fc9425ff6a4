"""rcufs mount and rcufs unmount."""

import json
import os
import re
import signal
import subprocess
import tarfile
import time

import pytest

import harness
from archives import saved_text
from harness import ME, MIB, ROOT, USER, is_mounted, is_running, wait_until
from terminal import Terminal

pytestmark = pytest.mark.usefixtures("namespace")


def daemon_of(rcufs, path, user=ME):
    return json.loads(user.run(rcufs, "stats", "--json", path).stdout)["pid"]


def test_mount_returns_serving_and_unmount_returns_with_the_daemon_gone(rcufs, mountpoint, user):
    path = mountpoint(user)
    done = user.run(rcufs, path.name, cwd=path.parent)
    assert (done.stdout, done.stderr) == ("", "")
    assert user.run("sh", "-c", "echo kept > f; cat f", cwd=path).stdout == "kept\n"
    daemon = daemon_of(rcufs, path, user)
    user.run(rcufs, "unmount", path.name + "/", cwd=path.parent)
    assert not is_running(daemon)
    assert not is_mounted(path) and not os.listdir(path)


def test_the_daemon_keeps_nothing_of_its_callers(rcufs, mountpoint):
    path = mountpoint()
    ours, theirs = os.pipe()
    ME.run(rcufs, ".", cwd=path, pass_fds=[theirs])
    os.close(theirs)
    with open(ours) as pipe:
        assert pipe.read() == ""
    daemon = daemon_of(rcufs, path)
    assert os.readlink(f"/proc/{daemon}/cwd") == "/"
    assert os.getpgid(daemon) == daemon
    ME.run(rcufs, "unmount", ".", cwd=path)
    assert not is_mounted(path)


@pytest.mark.parametrize("ending", ["hang-up", "exit"])
def test_the_daemon_outlives_its_terminal_and_its_shell(rcufs, mountpoint, ending):
    path = mountpoint()
    with Terminal("sh", "-c", '"$0" "$1" && echo mounted && read x', rcufs, path) as terminal:
        terminal.expect(b"mounted")
        daemon = daemon_of(rcufs, path)
        assert os.getsid(daemon) == terminal.process.pid  # the scheduler's group is its clients'
        assert ME.run("ps", "-o", "tty=", daemon).stdout.strip() == "?"
        if ending == "exit":
            terminal.type(b"\n")
        else:
            terminal.hang_up()
        terminal.process.wait()
    (path / "f").write_text("alive")
    assert daemon_of(rcufs, path) == daemon
    ME.run(rcufs, "unmount", path)


def test_it_mounts_with_its_streams_closed(rcufs, mountpoint, user):
    path = mountpoint(user)
    user.run("sh", "-c", '"$0" "$1" <&- >&- 2>&-', rcufs, path)
    assert user.run("sh", "-c", "echo kept > f; cat f", cwd=path).stdout == "kept\n"
    user.run(rcufs, "umount", path)


@pytest.mark.parametrize("name", [b"a b,c=d", b"-o", b"new\nline\ttab", b"back\\040slash#\"'$(x)",
                                  b"\xff\xfe\x1b"], ids=ascii)
def test_a_mount_point_may_hold_any_bytes(rcufs, scratch, user, name):
    path = scratch / os.fsdecode(name)
    user.run("mkdir", path)
    user.run(rcufs, "mount", "--", name, name, cwd=scratch)
    assert [entry.kind for entry in harness.mounts_under(path)] == ["fuse.rcufs"]
    source = user.run("findmnt", "-rno", "SOURCE", "-M", path).stdout.rstrip("\n")
    assert source.encode().decode("unicode_escape").encode("latin-1") == name
    user.run(rcufs, "resize", "--", name, "1m", cwd=scratch)
    user.run(rcufs, "unmount", "--", name, cwd=scratch)
    assert not is_mounted(path)


@pytest.mark.parametrize("name, cause", [("missing", "No such file"), ("file", "Not a directory")])
def test_a_bad_mount_point_is_named(rcufs, scratch, user, name, cause):
    (scratch / "file").touch()
    done = user.run(rcufs, name, cwd=scratch, check=False)
    assert done.returncode == 1
    assert f"'{name}'" in done.stderr and cause in done.stderr


def command_help(rcufs):
    """Each command's name, and what its --help prints."""
    names = set(re.findall(r"^  rcufs \[?([a-z]+)", ME.run(rcufs, "--help").stdout, re.MULTILINE))
    assert {"mount", "crash", "fault"} <= names
    return {name: ME.run(rcufs, name, "--help").stdout for name in names}


def test_a_command_without_its_argument_never_mounts_on_a_directory_of_its_name(rcufs, scratch):
    for name in [*command_help(rcufs), "umount"]:
        (scratch / name).mkdir()
        lines = [[name, "-o", "size=1m"], ["-o", "size=1m", name], ["-o", "size=1m", name, name]]
        for words in lines + [[name]] * (name != "doctor"):
            done = ME.run(rcufs, *words, cwd=scratch, check=False)
            assert done.returncode in (2, 125) and done.stderr, words
            assert not harness.mounts_under(scratch)


@pytest.mark.parametrize("words", [["mount", "load", "{}"], ["./load"], ["mount", "load"]])
def test_a_commands_name_can_still_be_a_source_or_a_mount_point(rcufs, scratch, words):
    path = scratch / "load"
    path.mkdir()
    ME.run(rcufs, *[word.format(path) for word in words], cwd=scratch)
    assert is_mounted(path)
    ME.run(rcufs, "unmount", path)


def test_every_flag_that_holds_one_value_is_refused_a_second(rcufs, scratch):
    flags = [(name, flag) for name, text in command_help(rcufs).items()
             for flag in re.findall(r"^ {6}(--[a-z-]+) [A-Z]", text, re.MULTILINE)
             if flag not in ("--keep", "--ignore")]
    assert {("run", "--at"), ("crash", "--seed")} <= set(flags)
    for name, flag in flags:
        done = ME.run(rcufs, name, flag, "1", f"{flag}=2", "true", cwd=scratch, check=False)
        assert done.returncode in (2, 125) and f"{flag} is given twice" in done.stderr


def test_a_second_mount_does_not_hide_the_first(fs):
    done = fs.rcufs(fs.path, check=False)
    assert done.returncode == 1 and "already mounted" in done.stderr
    assert len(harness.mounts_under(fs.path)) == 1


def test_a_directory_can_be_loaded_over_itself(rcufs, mountpoint):
    path = mountpoint()
    (path / "file").write_text("beneath")
    ME.run(rcufs, path, "-o", f"load={path}")
    assert (path / "file").read_text() == "beneath"
    (path / "file").write_text("changed")
    ME.run(rcufs, "unmount", path)
    assert (path / "file").read_text() == "beneath"


def test_an_ordinary_user_is_told_that_suid_was_dropped(rcufs, mountpoint):
    path = mountpoint(USER)
    assert "only root gets suid" in USER.run(rcufs, path, "-o", "suid").stderr
    USER.run(rcufs, "unmount", path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unmounts_and_saves(rcufs, mountpoint, scratch, user, number):
    path = mountpoint(user)
    user.run(rcufs, path, "-o", "save=out.tar", cwd=scratch)
    user.run("sh", "-c", "echo kept > f", cwd=path)
    daemon = daemon_of(rcufs, path, user)
    os.kill(daemon, number)
    wait_until(lambda: not is_running(daemon), "the daemon to exit")
    assert not is_mounted(path)
    assert saved_text(scratch / "out.tar", "f") == "kept\n"


def test_a_signal_follows_a_mount_that_has_moved(rcufs, scratch):
    (scratch / "old/mnt").mkdir(parents=True)
    fs = harness.Mount(rcufs, scratch / "old/mnt", ME)
    (scratch / "old").rename(scratch / "new")
    fs.daemon.terminate()
    assert fs.wait() == 0
    assert not harness.mounts_under(scratch)


def test_a_signal_spares_a_later_mount_on_the_same_path(rcufs, mount):
    first = mount()
    holder = os.open(first.path, os.O_RDONLY)
    harness.detach_under(first.path)
    ME.run(rcufs, first.path)
    first.daemon.terminate()
    assert first.wait() == 0
    os.close(holder)
    assert is_mounted(first.path)
    ME.run(rcufs, "unmount", first.path)


def test_auto_unmount_clears_up_after_a_killed_daemon(mount, user):
    fs = mount("auto_unmount", user)
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    wait_until(lambda: not is_mounted(fs.path), "the mount to go")


@pytest.mark.parametrize("suffix", ["", "/", "/."])
def test_unmount_clears_a_dead_mount(fs, suffix):
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    assert "rcufs unmount" in fs.rcufs(fs.path, check=False).stderr
    fs.rcufs("unmount", f"{fs.path}{suffix}")
    assert not is_mounted(fs.path)


def test_unmount_names_who_keeps_the_mount_busy(fs):
    with fs.user.popen("sh", "-c", "echo; exec cat", cwd=fs.path, stdin=subprocess.PIPE,
                       stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        done = fs.rcufs("unmount", fs.path, check=False)
        assert done.returncode == 1
        assert "busy" in done.stderr and f"(pid {holder.pid})" in done.stderr
        assert fs.sh("echo alive > f; cat f") == "alive\n"


def test_unmount_leaves_everything_else_alone(rcufs, mount, tmpfs, scratch):
    fs, other = mount(), tmpfs()
    (fs.path / "inner").mkdir()
    for path, cause in [(other.path, "not an rcufs mount"), (scratch, "not an rcufs mount"),
                        (fs.path / "inner", "name its mount point"), ("/no/such", "No such file")]:
        done = ME.run(rcufs, "unmount", path, check=False)
        assert done.returncode == 1 and cause in done.stderr
    assert is_mounted(fs.path) and is_mounted(other.path)


def test_root_unmounts_a_users_mount_only_once_it_has_saved(rcufs, mount, scratch):
    archive = scratch / "out.tar"
    fs = mount(f"save={archive}", USER)
    fs.sh("echo kept > f")
    archive.mkdir()
    assert "the mount stays" in ROOT.run(rcufs, "unmount", fs.path, check=False).stderr
    archive.rmdir()
    ROOT.run(rcufs, "unmount", fs.path)
    assert fs.daemon.poll() == 0
    assert saved_text(archive, "f") == "kept\n"


def test_unmount_says_what_to_do_if_it_cannot_reach_the_daemon(mount):
    fs = mount("mode=0", USER)
    done = fs.rcufs("unmount", fs.path, check=False)
    assert done.returncode == 1 and "umount(8)" in done.stderr
    USER.run("umount", fs.path)
    assert fs.wait() == 0


def test_unmount_does_not_wait_for_a_daemon_that_serves_elsewhere(mount, mountpoint):
    harness.need_root("for a bind mount")
    fs, second = mount(), mountpoint()
    harness.sys_mount(fs.path, second, flags=harness.MS_BIND)
    assert "still mounted elsewhere" in fs.rcufs("unmount", second).stderr
    assert fs.sh("echo alive > f; cat f") == "alive\n"


def test_unmount_unmounts_only_once_it_has_saved(mount, tmpfs, user):
    disk = tmpfs("size=256k", user)
    fs = mount(f"save={disk.path}/out.tar", user)
    fs.sh(f"echo kept > small; head -c {MIB} /dev/urandom > big")
    done = fs.rcufs("unmount", fs.path, check=False)
    assert done.returncode == 1
    assert "No space left" in done.stderr and "the mount stays" in done.stderr
    fs.sh("rm big")
    fs.unmount()
    assert saved_text(disk.path / "out.tar", "small") == "kept\n"


def test_a_save_goes_to_a_directory_that_was_made_again(mount, tmpfs, user):
    out = tmpfs("size=1m", user).path / "out"
    user.run("mkdir", out, out.with_name("other"))
    fs = mount(f"save={out}/a.tar", user)
    fs.sh("echo kept > small")
    for script in ("rmdir out", "ln -s other out"):
        user.run("sh", "-c", script, cwd=out.parent)
        done = fs.rcufs("unmount", fs.path, check=False)
        assert done.returncode == 1 and "its directory has been removed" in done.stderr
    user.run("sh", "-c", "rm out; mkdir out", cwd=out.parent)
    fs.unmount()
    assert saved_text(out / "a.tar", "small") == "kept\n"


def test_a_save_that_is_not_permitted_is_not_blamed_on_the_caller(mount, tmpfs, user):
    harness.need_root("to make a directory immutable")
    disk = tmpfs("size=1m", user)
    fs = mount(f"save={disk.path}/a.tar", user)
    ROOT.run("chattr", "+i", disk.path)
    done = fs.rcufs("unmount", fs.path, check=False)
    ROOT.run("chattr", "-i", disk.path)
    assert "a.tar': Operation not permitted; the mount stays" in done.stderr


@pytest.fixture
def trickle(scratch):
    """A fifo that delivers a long archive slowly."""
    fifo = scratch / "fifo"
    os.mkfifo(fifo)
    member = tarfile.TarInfo("long")
    member.size = 512 * MIB

    def feed():
        with fifo.open("wb", buffering=0) as pipe:
            pipe.write(member.tobuf())
            while True:
                pipe.write(b"x" * MIB)
                time.sleep(0.02)
    feeder = ME.start(feed)
    yield fifo
    feeder.kill()


@pytest.mark.parametrize("command", ["mount", "run"])
def test_a_long_load_shows_progress_and_can_be_interrupted(rcufs, mountpoint, trickle, command):
    path = mountpoint()
    rest = [path] if command == "mount" else ["--at", path, "true"]
    with Terminal(rcufs, command, "-o", f"load={trickle}", *rest) as terminal:
        terminal.expect(b"\rLoading ")
        [daemon] = harness.descendants(terminal.process.pid)
        terminal.process.terminate()
        assert terminal.process.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM)
        wait_until(lambda: not is_running(daemon), "the daemon to exit")
    assert not is_mounted(path)


def test_a_long_save_shows_progress_and_can_be_interrupted(rcufs, mount, scratch):
    fs = mount()
    fs.sh(f"head -c {32 * MIB} /dev/urandom > 0; for n in $(seq 30); do cp 0 $n; done")
    (scratch / "out").mkdir()
    (scratch / "out/x.tar.xz").write_text("previous")
    with Terminal(rcufs, "save", fs.path, scratch / "out/x.tar.xz") as terminal:
        assert b"Saving" in terminal.expect(b"%)")
        terminal.type(b"\x03")
        assert terminal.process.wait() == -signal.SIGINT
    assert [path.read_text() for path in (scratch / "out").iterdir()] == ["previous"]
