"""A last save that fails: the files are kept elsewhere, and the next load says where."""

import os
import re
import signal
import stat
from pathlib import Path

import pytest

import harness
from archives import member, tar_bytes, tar_contents
from files import noise, write
from harness import MIB, ROOT, Tmpfs, as_root, as_user, sys_mount, wait_until
from mappings import TIGHT, lose_pages

SHARED = ["/var/tmp", "/tmp", "/dev/shm"]
OLD = tar_bytes(member("file", b"old"))
NEW = {"file": noise(MIB)}


class Machine:
    """A mount namespace whose temporary directories, home and 256 KiB disk are its own."""

    def __init__(self, rcufs, top, scratch, user, room):
        harness.checked(harness.libc.unshare(harness.CLONE_NEWNS))
        original = os.open(top, os.O_PATH)
        for path in SHARED:
            sys_mount("tmpfs", path, "tmpfs", options=f"size={room}")
        top.mkdir()
        sys_mount(f"/proc/self/fd/{original}", top, flags=harness.MS_BIND | harness.MS_REC)
        self.rcufs, self.user = rcufs, user
        self.path, self.home, disk = (scratch / name for name in ("mnt", "home", "disk"))
        user.run("mkdir", self.path, self.home, disk)
        Tmpfs(self.home, user, f"size={room}")
        Tmpfs(disk, user, "size=256k").sh("mkdir out")
        self.archive = disk / "out/a.tar"
        user.call(write, self.archive, OLD)
        os.environ["HOME"] = str(self.home)
        os.environ.pop("XDG_STATE_HOME", None)

    def changed_mount(self):
        fs = harness.Mount(self.rcufs, self.path, self.user,
                           f"load={self.archive},save={self.archive}")
        fs.call(write, "file", NEW["file"])
        return fs

    def umount(self, fs):
        self.user.run(*(["umount"] if self.user == ROOT else ["fusermount3", "-u"]), fs.path)

    def load(self, **options):
        """What a load of the archive says."""
        return self.user.run(self.rcufs, "run", "-o", f"load={self.archive}", "true", check=False,
                             **options).stderr


@pytest.fixture
def on_machine(namespace, rcufs, top, scratch, user):
    """on_machine(function, room) calls function with a Machine, in a process of its own."""
    harness.need_root("for temporary directories of the test's own")

    def call(function, room="16m"):
        def body():
            try:
                function(Machine(rcufs, top, scratch, user, room))
            finally:
                for pid in harness.descendants(os.getpid()):
                    os.kill(pid, signal.SIGKILL)
        ROOT.call(body)
    return call


def kept_file(said):
    [path] = re.findall(r"the files are kept in '([^']*)'", said)
    return Path(path)


@pytest.mark.parametrize("ending", ["umount", "signal"])
@pytest.mark.parametrize("trouble, cause", [("full", "No space left"),
                                            ("gone", "its directory has been removed")])
def test_the_files_are_kept_and_the_next_load_says_where(on_machine, ending, trouble, cause):
    def scenario(machine):
        fs = machine.changed_mount()
        if trouble == "gone":
            machine.user.run("rm", "-r", machine.archive.parent)
        if ending == "umount":
            machine.umount(fs)
        else:
            fs.daemon.terminate()
            wait_until(lambda: not harness.is_mounted(fs.path), "the unmount")
        said = machine.load()
        assert f"warning: '{machine.archive}' lacks the changes" in said and cause in said
        kept = kept_file(said)
        assert fs.wait() == 1 and kept_file(fs.log()) == kept
        assert kept.is_relative_to(machine.home) and (tar_contents(kept) == NEW) is True
        assert [stat.S_IMODE(each.stat().st_mode) for each in (kept, kept.parent)] == [0o600, 0o700]
        assert trouble == "gone" or machine.archive.read_bytes() == OLD

        assert kept_file(machine.load(env={"HOME": "/"})) == kept
        kept.unlink()
        assert "warning" not in machine.load() and not os.listdir(kept.parent)
    on_machine(scenario)


@as_user
def test_every_command_that_loads_says_it_by_whatever_name(on_machine, scratch):
    def scenario(machine):
        machine.umount(machine.changed_mount())
        (scratch / "link").symlink_to("disk/out/a.tar")
        for words in (["mnt", "-o", "load=disk/../link"], ["load", "disk/out/a.tar", "mnt/copy"]):
            assert kept_file(machine.user.run(machine.rcufs, *words, cwd=scratch).stderr)
        machine.user.run(machine.rcufs, "unmount", machine.path)
    on_machine(scenario)


@as_root
def test_a_load_waits_for_a_save_to_a_directory_that_was_made_again(on_machine):
    def scenario(machine):
        fs = machine.changed_mount()
        machine.user.run("rm", "-r", machine.archive.parent)
        machine.archive.parent.mkdir()
        machine.archive.write_bytes(OLD)
        fs.daemon.send_signal(signal.SIGSTOP)
        ROOT.run("umount", "-ci", fs.path)
        loader = ROOT.start(machine.load)
        assert ROOT.run("timeout", "0.3", "tail", "-s0.01", f"--pid={loader.pid}", "-f",
                        "/dev/null", check=False).returncode == 124
        fs.daemon.send_signal(signal.SIGCONT)
        assert kept_file(loader.result())
    on_machine(scenario)


def test_run_names_the_kept_files_and_a_second_failure_spares_the_first(on_machine):
    def scenario(machine):
        for name in ("first", "second"):
            done = machine.user.run(machine.rcufs, "run", "-o", f"save={machine.archive}", "sh",
                                    "-c", f"head -c 1M /dev/urandom >$RCUFS_DIR/{name}",
                                    check=False)
            assert done.returncode == 125 and list(tar_contents(kept_file(done.stderr))) == [name]
        assert machine.load().count("the files are kept") == 2
    on_machine(scenario)


@as_user
def test_a_directory_that_is_not_private_is_passed_over(on_machine):
    def scenario(machine):
        os.environ["HOME"] = "/"
        common = Path(f"/var/tmp/rcufs-unsaved-{machine.user.uid}")
        common.mkdir()
        common.chmod(0o777)
        machine.umount(machine.changed_mount())
        assert kept_file(machine.load()).is_relative_to("/tmp") and not os.listdir(common)
    on_machine(scenario)


def test_with_no_room_anywhere_the_daemon_stays_until_there_is(on_machine):
    def scenario(machine):
        fs = machine.changed_mount()
        fs.daemon.terminate()
        wait_until(lambda: not harness.is_mounted(fs.path), "the unmount")
        assert f"only in the memory of process {fs.pid}" in machine.load()
        sys_mount("none", "/var/tmp", flags=harness.MS_REMOUNT, options="size=16m")
        assert fs.wait() == 1
        said = machine.load()
        assert "memory" not in said and (tar_contents(kept_file(said)) == NEW) is True
    on_machine(scenario, "64k")


@as_root
def test_a_signal_makes_it_give_up_and_the_loss_is_told_until_the_next_save(on_machine):
    def scenario(machine):
        fs = machine.changed_mount()
        machine.umount(fs)
        wait_until(lambda: "waits for room" in fs.log(), "the daemon to wait")
        fs.daemon.terminate()
        assert fs.wait() == 1
        assert "the changes are lost" in machine.load()
        wait_until(lambda: machine.archive.write_bytes(OLD) and not machine.load(), "silence")
    on_machine(scenario, "64k")


@as_root
def test_a_tree_that_has_outgrown_its_options_is_kept_whole(on_machine):
    def scenario(machine):
        fs = harness.Mount(machine.rcufs, machine.path, ROOT, f"size=64k,save={machine.archive}")
        fs.rcufs("resize", fs.path, "4m")
        fs.call(write, "file", NEW["file"])
        machine.umount(fs)
        said = machine.load()
        assert "would not load again" in said and (tar_contents(kept_file(said)) == NEW) is True
    on_machine(scenario)


@as_root
def test_a_file_that_has_lost_data_does_not_take_the_others_with_it(on_machine):
    def scenario(machine):
        fs = harness.Mount(machine.rcufs, machine.path, ROOT, f"{TIGHT},save={machine.archive}")
        fs.call(write, "file", b"sound")
        fs.call(lose_pages, "mapped")
        assert fs.stats()["lost"]
        machine.umount(fs)
        assert tar_contents(kept_file(machine.load()))["file"] == b"sound"
    on_machine(scenario, "64m")
