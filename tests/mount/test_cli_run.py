"""rcufs run, by each route that it can take."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import confine
import harness
from archives import saved_text
from harness import ME, ROOT, USER, is_running, wait_until
from mappings import LOSE_PAGES_SCRIPT, TIGHT
from terminal import Terminal

pytestmark = pytest.mark.usefixtures("namespace")


class Runner:
    """Runs `rcufs run` with a TMPDIR of its own, so that whatever it leaves can be seen."""

    def __init__(self, rcufs, scratch, user, *steps):
        self.rcufs, self.user, self.tmp = rcufs, user, scratch / "tmp"
        self.tmp.mkdir()
        self.tmp.chmod(0o777)
        self._starter = ROOT if steps else user
        self._how = {"env": {"TMPDIR": self.tmp, "RCUFS": rcufs}, "cwd": scratch,
                     **(confine.confined(user, *steps) if steps else {})}

    def run(self, *words, prefix=(), **options):
        return self._starter.run(*prefix, self.rcufs, "run", *words, check=False,
                                 **self._how, **options)

    def sh(self, script, *flags, **options):
        return self.run(*flags, "--", "sh", "-c", script, **options)

    @contextlib.contextmanager
    def started(self, script, *flags):
        """Yields run's process and the two below it, once the script has printed a line."""
        with self._starter.popen(self.rcufs, "run", *flags, "sh", "-c", script, text=True,
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                 stderr=subprocess.PIPE, start_new_session=True,
                                 **self._how) as process:
            assert process.stdout.readline()
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            daemon, command = map(int, children.split()[:2])
            yield process, daemon, command

    def left_nothing(self):
        return not harness.mounts_under(self.tmp) and not os.listdir(self.tmp)


@pytest.fixture(params=["mount(2)", "fusermount3", "user namespace"])
def routed(request, rcufs, scratch):
    if request.param == "mount(2)":
        harness.need_root("for mount(2)")
        runner = Runner(rcufs, scratch, ROOT)
    else:
        steps = [confine.no_helper] if request.param == "user namespace" else []
        runner = Runner(rcufs, scratch, USER, *steps)
    runner.route = request.param
    yield runner
    assert runner.left_nothing()


@pytest.fixture
def runner(rcufs, scratch):
    made = Runner(rcufs, scratch, ME)
    yield made
    assert made.left_nothing()


def test_the_command_gets_a_fresh_executable_mount_and_keeps_its_identity(routed, scratch):
    done = routed.sh('test "$TMPDIR" = "$RCUFS_DIR" && ls -A "$TMPDIR" && cp /bin/echo "$TMPDIR" &&'
                     '"$TMPDIR/echo" $(findmnt -no FSTYPE "$TMPDIR") $(id -u) $(id -g) $(pwd) &&'
                     "readlink /proc/self/ns/user && grep CapEff /proc/self/status")
    assert (done.returncode, done.stderr) == (0, "")
    facts, namespace, capabilities = done.stdout.splitlines()
    assert facts == f"fuse.rcufs {routed.user.uid} {routed.user.gid} {scratch}"
    assert (namespace != os.readlink("/proc/self/ns/user")) == (routed.route == "user namespace")
    assert routed.user == ROOT or int(capabilities.split()[1], 16) == 0


@pytest.mark.parametrize("options", ["defaults", "atime", "relatime", "strictatime"])
def test_the_mount_says_noatime(routed, options):
    assert "noatime" in routed.sh("findmnt -no OPTIONS $TMPDIR", "-o", options).stdout.split(",")


def test_nosymfollow_holds_whatever_the_helper_knows(routed):
    done = routed.sh("cd $TMPDIR; touch f; ln -s f link; cat link", "-o", "nosymfollow")
    assert "Too many levels of symbolic links" in done.stderr


def test_root_without_the_capability_keeps_its_reach_over_other_users(rcufs, scratch):
    runner = Runner(rcufs, scratch, ROOT, confine.no_capability)
    done = runner.sh("cd $TMPDIR && setpriv --reuid=7 --regid=8 --clear-groups touch f && "
                     "stat -c %u:%g f")
    assert (done.stdout, done.stderr) == ("7:8\n", "")
    assert runner.left_nothing()


@pytest.mark.parametrize("script, status", [("exit 0", 0), ("exit 42", 42), ("kill -9 $$", 137)])
def test_the_status_is_the_commands(runner, script, status):
    done = runner.sh(script)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize("words, status, cause", [
    (["no-such-program"], 127, "'no-such-program': No such file"),
    (["/etc/passwd"], 126, "Permission denied"),
    ([], 125, "missing"),
    (["--bogus", "true"], 125, "'--bogus'"),
    (["-o", "size=x", "true"], 125, "'x'"),
    (["-o", "load=missing.tar", "true"], 125, "missing.tar"),
    (["--save-on-success", "true"], 125, "needs -o save=FILE"),
    (["--at", "a/../b", "true"], 125, "'a/../b'"),
    (["--at", "/dev/fd/0", "true"], 125, "directory"),
])
def test_its_own_failures_are_those_of_env(runner, words, status, cause):
    done = runner.run(*words)
    assert done.returncode == status and cause in done.stderr


def test_streams_and_descriptors_pass_through_and_none_is_added(runner):
    ours, theirs = os.pipe()
    done = runner.sh("cat; echo err >&2; ls /proc/$$/fd", input="in\n", pass_fds=[theirs])
    os.close(ours)
    os.close(theirs)
    assert set(done.stdout.split()) == {"in", "0", "1", "2", str(theirs)}
    assert done.stderr == "err\n"


def test_the_command_inherits_the_callers_signal_settings(runner):
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    prefix = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR1"]
    assert runner.run(*show, prefix=prefix).stdout == ME.run(*prefix, *show).stdout


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "WINCH"])
def test_signals_are_passed_on_while_the_mount_still_works(runner, name):
    script = f"trap 'echo got > $TMPDIR/f; cat $TMPDIR/f; exit 9' {name}; echo; " \
             "while :; do sleep 0.01; done"
    with runner.started(script) as (process, _, _):
        process.send_signal(signal.Signals["SIG" + name])
        assert process.communicate() == ("got\n", "")
        assert process.returncode == 9


def test_the_terminal_is_the_commands_and_its_interrupt_arrives_once(rcufs):
    script = ("import os, signal\n"
              "both = [signal.SIGINT, signal.SIGUSR1]\n"
              "signal.pthread_sigmask(signal.SIG_BLOCK, both)\n"
              "print('foreground', os.tcgetpgrp(0) == os.getpgrp())\n"
              "print('read', input().upper())\n"
              "print('first', signal.sigwait(both).name)\n"
              "print('second', signal.sigwait(both).name)\n"
              "print('mount', os.listdir(os.environ['RCUFS_DIR']))")
    with Terminal(rcufs, "run", sys.executable, "-Sc", script) as terminal:
        terminal.expect(b"foreground True")
        terminal.type(b"typed\n")
        terminal.expect(b"read TYPED")
        # Held still, run cannot send a copy so soon that the kernel merges the two.
        terminal.process.send_signal(signal.SIGSTOP)
        terminal.type(b"\x03")
        terminal.expect(b"first SIGINT")
        terminal.process.send_signal(signal.SIGCONT)
        terminal.process.send_signal(signal.SIGUSR1)
        terminal.expect(b"second SIGUSR1\r\nmount []")
        assert terminal.process.wait() == 0


def test_ctrl_c_ends_the_calling_script_too(rcufs):
    script = '"$0" run sh -c "echo ready; exec sleep 30"; exit 0'
    with Terminal("bash", "-c", script, rcufs) as terminal:
        terminal.expect(b"ready")
        terminal.type(b"\x03")
        assert terminal.process.wait() == -signal.SIGINT


def test_a_shell_can_stop_and_resume_the_job(rcufs):
    with Terminal("bash", "--norc", "+o", "history", env={"PS1": "ready>"}) as terminal:
        terminal.type(f"{rcufs} run sh -c 'echo $((6*7)); read x; exit $x'\n".encode())
        terminal.expect(b"42\r\n")
        terminal.type(b"\x1a")
        terminal.expect(b"Stopped")
        terminal.expect(b"ready>")
        terminal.type(b"fg; echo status $?\n")
        terminal.expect(b"exit $x'")
        terminal.type(b"5\n")
        terminal.expect(b"status 5")


def test_a_hang_up_reaches_the_command(rcufs):
    with Terminal(rcufs, "run", "sh", "-c", "echo ready; exec sleep 30") as terminal:
        terminal.expect(b"ready")
        terminal.hang_up()
        assert terminal.process.wait() == 128 + signal.SIGHUP


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_is_left_when_it_is_killed(routed, kill):
    with routed.started("cd $TMPDIR; echo; exec sleep 30") as (process, daemon, command):
        kill(process.pid, signal.SIGKILL)
        wait_until(lambda: not is_running(daemon) and not is_running(command), "both to end")


def test_a_killed_daemon_fails_the_run(routed):
    with routed.started("echo; read x; true") as (process, daemon, _):
        os.kill(daemon, signal.SIGKILL)
        assert "the daemon died" in process.communicate()[1]
        assert process.returncode == 125


def test_children_left_behind_do_not_hold_it_up(routed):
    script = ("(cd $TMPDIR; while [ ! -e $OLDPWD/stop ]; do true > $TMPDIR/f; done) "
              ">/dev/null 2>&1 & echo $!; until [ -e $TMPDIR/f ]; do :; done")
    done = routed.sh(script)
    child = int(done.stdout)
    try:
        assert (done.returncode, done.stderr) == (0, "")
        assert is_running(child)
    finally:
        os.kill(child, signal.SIGKILL)


def test_as_pid_1_it_reaps_orphans_and_passes_signals_on(rcufs, scratch):
    harness.need_root("for a pid namespace")
    runner = Runner(rcufs, scratch, ROOT)
    script = ("echo $PPID; orphan=$(sh -c 'true & echo $!');"
              "while [ -e /proc/$orphan ]; do :; done;"
              "trap 'exit 7' TERM; kill 1; while :; do sleep 0.01; done")
    done = runner.sh(script, prefix=["unshare", "--pid", "--fork", "--mount-proc"])
    assert (done.returncode, done.stdout, done.stderr) == (7, "1\n", "")
    assert runner.left_nothing()


def test_at_leaves_a_directory_as_it_found_it(routed, scratch, mountpoint):
    existing = mountpoint(routed.user)
    (existing / "beneath").touch()
    for name in [existing.name, "new dir"]:
        done = routed.sh('echo "$RCUFS_DIR"; ls "$RCUFS_DIR"; touch "$RCUFS_DIR/f"', "--at", name)
        assert (done.returncode, done.stdout) == (0, f"{scratch / name}\n")
    assert os.listdir(existing) == ["beneath"]
    assert not (scratch / "new dir").exists()


def test_at_the_working_directory_puts_the_command_inside(rcufs, mountpoint):
    path = mountpoint()
    ME.run(rcufs, "run", "--at", ".", "sh", "-c", "touch f; test -e $RCUFS_DIR/f", cwd=path)
    assert not os.listdir(path)


def test_runs_nest(routed):
    done = routed.sh('touch $TMPDIR/outer; "$RCUFS" run sh -c "ls \\$TMPDIR; ls $TMPDIR"')
    assert (done.returncode, done.stdout, done.stderr) == (0, "outer\n", "")


def test_an_unusable_tmpdir_is_passed_over(rcufs):
    done = ME.run(rcufs, "run", "printenv", "TMPDIR", env={"TMPDIR": "/no/such"})
    assert done.stdout.startswith("/tmp/rcufs-")
    assert not os.path.exists(done.stdout.strip())


def test_summary_gives_the_peak_not_the_end(runner):
    done = runner.sh("cd $TMPDIR; fallocate -l 8M a; touch b; rm a b", "--summary", "-o",
                     "size=64m,nr_inodes=100")
    assert re.fullmatch(r"rcufs: peak use: 8 MiB of 64 MiB, 3 of 100 inodes, [\d.]+ MiB of daemon "
                        r"memory\n", done.stderr)


@pytest.mark.parametrize("options, script, limit", [
    ("size=1m", "head -c 2M /dev/zero > a", "size (now 1 MiB)"),
    ("nr_inodes=3", "touch a b c", "nr_inodes (now 3)"),
    ("mem=1m", "head -c 8M /dev/urandom > a", "mem (now 1 MiB)"),
])
def test_it_always_says_that_the_mount_filled(runner, options, script, limit):
    done = runner.sh(f"cd $TMPDIR; {script} 2>/dev/null; rm *", "-o", options)
    assert done.returncode == 0
    assert "the mount filled up" in done.stderr and f"raise {limit}" in done.stderr


def test_a_failing_spill_disk_is_named_in_place_of_a_limit(runner, scratch):
    done = runner.sh("head -c 8M /dev/urandom | (cd $TMPDIR; split -b 512k) 2>/dev/null", "-o",
                     f"mem=1m,spill={scratch}", prefix=["prlimit", "--fsize=1048576"])
    assert "cannot write to the spill directory: File too large" in done.stderr
    assert "another spill directory" in done.stderr and "raise" not in done.stderr


def test_a_load_names_a_failing_spill_disk(runner, scratch):
    (scratch / "tree").mkdir()
    (scratch / "tree/f").write_bytes(os.urandom(8 << 20))
    done = runner.sh("true", "-o", f"mem=1m,spill={scratch},load={scratch / 'tree'}",
                     prefix=["prlimit", "--fsize=1048576"])
    assert done.returncode == 125 and "does not fit" not in done.stderr
    assert "cannot write to the spill directory: File too large (at 'f')" in done.stderr


def test_stats_name_a_failing_spill_disk(rcufs, runner, scratch):
    script = ("head -c 8M /dev/urandom | (cd $TMPDIR; split -b 512k); "
              f"{rcufs} stats $TMPDIR; {rcufs} stats --json $TMPDIR")
    done = runner.sh(script, "-o", f"mem=1m,spill={scratch}", prefix=["prlimit", "--fsize=1048576"])
    assert "spill     a write failed: File too large" in done.stdout
    assert '"spill_error": "File too large"' in done.stdout


def test_data_lost_through_mmap_fails_the_run(runner):
    done = runner.run("-o", TIGHT, sys.executable, "-Sc", LOSE_PAGES_SCRIPT)
    assert done.returncode == 125 and "written through mmap were lost" in done.stderr


def test_it_loads_from_a_pipe_and_saves_even_if_the_command_fails(routed, scratch):
    (scratch / "f").write_text("loaded\n")
    archive = ME.run("tar", "c", "f", cwd=scratch, text=False).stdout
    ours, theirs = os.pipe()
    os.fchmod(ours, 0o644)
    os.write(theirs, archive)
    os.close(theirs)
    done = routed.sh("echo more >> $TMPDIR/f; exit 3", "-o", f"load=/dev/fd/{ours},save=out.tar.gz",
                     pass_fds=[ours])
    os.close(ours)
    assert (done.returncode, done.stderr) == (3, "")
    assert saved_text(scratch / "out.tar.gz", "f") == "loaded\nmore\n"


def test_a_command_that_never_ran_leaves_the_archive_alone(runner, scratch):
    (scratch / "out.tar").write_text("previous")
    assert runner.run("-o", "save=out.tar", "no-such-program").returncode == 127
    assert (scratch / "out.tar").read_text() == "previous"


ON_SUCCESS = ["-o", "size=1m,save=out.tar", "--save-on-success"]


def test_save_on_success_saves_a_job_that_succeeds(routed, scratch):
    done = routed.sh("echo new > $TMPDIR/f", *ON_SUCCESS)
    assert (done.returncode, done.stderr) == (0, "")
    assert saved_text(scratch / "out.tar", "f") == "new\n"


@pytest.mark.parametrize("script, status", [
    ("exit 3", 3), ("kill $$", 143), ("kill -9 $$", 137),
    (f"{sys.executable} -Sc '{LOSE_PAGES_SCRIPT}'", 125),
], ids=["fails", "is terminated", "is killed", "loses mapped data"])
def test_save_on_success_keeps_the_archive_from_a_job_that(runner, scratch, script, status):
    (scratch / "out.tar").write_text("previous")
    done = runner.sh(f"cd $TMPDIR; touch f; {script}", "-o", f"{TIGHT},save=out.tar",
                     "--save-on-success")
    assert done.returncode == status and "'out.tar' was not written" in done.stderr
    assert (scratch / "out.tar").read_text() == "previous"


@pytest.mark.parametrize("victim, number, status", [
    ("run", signal.SIGKILL, -signal.SIGKILL), ("run", signal.SIGTERM, 143),
    ("daemon", signal.SIGTERM, 125),
])
def test_save_on_success_keeps_the_archive_when_cut_short(runner, scratch, victim, number, status):
    (scratch / "out.tar").write_text("previous")
    with runner.started("touch $TMPDIR/f; echo; read x; true", *ON_SUCCESS) as (process, daemon, _):
        os.kill(daemon if victim == "daemon" else process.pid, number)
        wait_until(lambda: not is_running(daemon), "the daemon to end")
    assert process.returncode == status
    assert (scratch / "out.tar").read_text() == "previous"


def test_a_failed_save_fails_the_run(runner, scratch):
    (scratch / "out").mkdir()
    done = runner.run("-o", "save=out/x.tar", "rmdir", "out")
    assert done.returncode == 125 and "cannot save to 'out/x.tar'" in done.stderr


def test_an_unmapped_owner_is_refused(rcufs, scratch):
    done = Runner(rcufs, scratch, USER, confine.no_helper).run("-o", "uid=7", "true")
    assert done.returncode == 125 and "bad uid '7'" in done.stderr


def test_a_user_without_a_name_leaves_nothing_either(rcufs, scratch):
    runner = Runner(rcufs, scratch, harness.OTHER)
    done = runner.run("id", "-u")
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{harness.OTHER.uid}\n", "")
    assert runner.left_nothing()


@pytest.mark.parametrize("at", ["kept/a/b/c", "./kept/a/./b//c/"])
def test_missing_parents_of_at_are_made_and_removed(rcufs, scratch, user, at):
    user.run("mkdir", scratch / "kept")
    done = user.run(rcufs, "run", "--at", at, "printenv", "RCUFS_DIR", cwd=scratch)
    assert done.stdout == f"{scratch}/kept/a/b/c\n"
    assert os.listdir(scratch / "kept") == []
    user.run(rcufs, "run", "--at", at, "touch", "kept/a/file", cwd=scratch)
    assert os.listdir(scratch / "kept/a") == ["file"]
