"""`rcufs crashtest`"""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

import confine
import harness
from harness import ME, ROOT, USER, wait_until
from terminal import Terminal
from trials import CAREFUL, CARELESS, KEPT, WHOLE, losses


@pytest.mark.parametrize("kind", ["strict", "journal"])
def test_a_rename_without_fsync_can_leave_an_empty_file(crashtest, user, kind):
    result = crashtest(CARELESS, WHOLE + " || { wc -c f; exit 3; }", "-o", f"crash={kind}",
                       user=user)
    assert losses(result) == ["the growth of 'd/t' (later 'd/f') to 4 bytes, which leaves it "
                              "empty; an fsync of 'd/t' would have kept it"]
    assert result.stdout.startswith("FAILED: a crash at the end of the command (point 2 of 2")
    assert "The check exited with status 3:\n    0 f\n" in result.stdout


def test_without_an_fsync_of_the_directory_the_old_contents_can_return(crashtest):
    command = "echo new > t; sync t; mv t f; echo saved"
    assert crashtest(command, WHOLE).returncode == 0
    result = crashtest(command, KEPT)
    assert losses(result) == ["the rename of 'd/t' to 'd/f'; "
                              "an fsync of the directory 'd' would have kept it"]
    assert "The command had printed:\n    saved\n" in result.stdout


@pytest.mark.parametrize("kind", ["strict", "journal"])
def test_with_both_fsyncs_every_seed_passes(crashtest, kind):
    result = crashtest(CAREFUL, KEPT, "--seeds", 200, "-o", f"crash={kind}")
    assert result.returncode == 0
    assert re.fullmatch(r"passed: \d distinct states, from 4 crash points and 200 seeds\n",
                        result.stdout)


def test_the_example_in_the_docs_prints_what_they_say(namespace, rcufs):
    def blocks(page):
        return re.search(r"```sh\n([^`]*rcufs crashtest[^`]*)```\s+```\n([^`]*)```",
                         (harness.SOURCE / page).read_text()).groups()

    def steady(text):
        return re.sub(r"'sed\w+'|\[\d+]|.*xattrs.*\n|.*mode, owner.*\n", "", text)

    script, output = blocks("docs/crash-testing.md")
    assert len(script.splitlines()) <= 10 and blocks("README.md") == (script, output)
    result = ME.run("sh", "-c", script, env={"PATH": f"{rcufs.parent}:{os.environ['PATH']}"})
    assert steady(result.stdout) == steady(output)


def test_the_report_has_only_the_losses_that_matter(crashtest):
    command = "for n in $(seq 30); do echo $n > n$n; done; touch a; seq 9 > n1; rm f; touch end"
    result = crashtest(command, "! test -e end || test -e a || ! test -e f", "--seeds", 64)
    assert [line.partition(";")[0] for line in losses(result)] == ["the creation of 'd/a'",
                                                                   "the removal of 'd/f'"]


def test_a_failure_that_needs_no_loss_says_so(crashtest):
    result = crashtest("rm f; sync . .; echo new > f", "test -e f")
    assert result.returncode == 1 and "even if no change is lost" in result.stdout


def test_each_state_is_checked_once_with_the_output_so_far(crashtest, scratch):
    command = ("echo 1; sync f; sync f; echo 2 > /dev/stdout; echo 3 >> /dev/stdout; : > g; sync .;"
               "echo 4; echo no >&2")
    result = crashtest(command,
                       f'echo $(cat "$RCUFS_OUTPUT"; ls) >> {scratch}/seen; rm f; : > junk')
    assert result.stdout.startswith("passed: 5 distinct states, from 4 crash points")
    assert sorted((scratch / "seen").read_text().splitlines()) == [
        "1 2 3 4 f g", "1 2 3 f", "1 2 3 f g", "1 f", "f"]


def test_a_long_run_is_sampled_from_start_to_end(crashtest, scratch):
    result = crashtest(": > g; for n in $(seq 100); do echo $n; sync f; done; echo end",
                       f'wc -l < "$RCUFS_OUTPUT" >> {scratch}/seen', "--states", 10, "--seeds", 0)
    assert result.returncode == 0 and "This was a sample: 10 of the points" in result.stdout
    seen = [int(line) for line in (scratch / "seen").read_text().split()][1:]
    assert len(seen) == 10 and seen[0] <= 10 and seen[-1] == 101


def test_points_that_did_not_fit_are_reported(crashtest):
    result = crashtest("for n in $(seq 8); do head -c 1M /dev/urandom > f; sync f; done", "true",
                       "-o", "size=8m", "--seeds", 0)
    assert result.returncode == 0
    assert re.search(r"The first \d of the points were not", result.stdout)


def test_a_removal_elsewhere_hides_no_loss(crashtest):
    result = crashtest(f'{CARELESS}; "$RCUFS" remove junk', WHOLE,
                       setup="echo old > f; mkdir junk; touch junk/f")
    (loss,) = losses(result)
    assert "leaves it empty" in loss and "(point 2 of 2," in result.stdout


def test_a_check_can_use_a_snapshot_from_the_setup(crashtest):
    result = crashtest(CARELESS, '"$RCUFS" rollback "$PWD" s && grep -qx old f',
                       setup='echo old > f; "$RCUFS" snapshot "$PWD" s')
    assert result.returncode == 0, result.stdout


def test_save_writes_the_tree_that_fails_and_no_other(crashtest, scratch):
    assert crashtest(CAREFUL, WHOLE, "--save", scratch / "out.tar").returncode == 0
    assert os.listdir(scratch) == []
    assert crashtest(CARELESS, WHOLE, "--save", scratch / "out.tar").returncode == 1
    with tarfile.open(scratch / "out.tar") as archive:
        assert {os.path.normpath(each.name): each.size for each in archive if each.isfile()} == {
            "d/f": 0}


def test_a_rule_from_the_setup_meets_the_command_and_not_the_check(crashtest):
    rule = '"$RCUFS" fault "$RCUFS_DIR" --op fsync --path d/t --errno EIO'
    result = crashtest("echo new > t; sync t; mv t f; sync .", f"touch t && sync t && {WHOLE}",
                       setup=f"echo old > f; {rule}")
    assert "a failed fsync dropped them" in losses(result)[0]


def test_names_and_output_are_safe_for_a_terminal(crashtest):
    result = crashtest("""printf '\\033[1m\\n'; : > "$(printf 'a\\033[2J\\nb')" """,
                       "! test -s $RCUFS_OUTPUT || ls -N | grep a || { printf '\\033[5m'; false; }")
    assert len(losses(result)) == 1 and "\033" not in result.stdout


def test_no_process_outlives_its_turn(crashtest, scratch):
    linger = f"setsid sleep 600 < /dev/null > /dev/null 2>&1 & echo $! >> {scratch}/pids"
    dead = f"for pid in $(cat {scratch}/pids); do ! kill -0 $pid || exit; done"
    assert crashtest(f"kill -0 $(cat {scratch}/pids) || exit; {linger}; : > g", f"{dead}; {linger}",
                     setup=linger).returncode == 0
    pids = (scratch / "pids").read_text().split()
    assert len(pids) == 4 and not any(Path(f"/proc/{pid}").exists() for pid in pids)


def test_its_own_failures_are_125_and_named(namespace, rcufs, scratch):
    for words, cause in [
            ("--save x.tar -- true", "--save needs --check"),
            ("--check true --state 0:1 -- true", "--state takes POINT:SEED"),
            ("--check true --state 1:x -- true", "--state takes POINT:SEED"),
            ("--check true --timeout 0 -- true", "--timeout"),
            ("--check true -- true", "'true' changed nothing on the mount"),
            ("--any-status -- false", "'false' failed with status 1 and changed nothing"),
            ("--check= -- true", "--check is empty"),
            ("--check true", "an argument is missing"),
            ("--check true --check false -- true", "given twice"),
            ("--check true --seeds x -- true", "--seeds"),
            ("--check true --states 0 -- true", "--states"),
            ("--check true -o crash=none -- true", "strict or journal"),
            ("--check true -o save=x -- true", "use --save"),
            ("--check true -o ro -- true", "Read-only"),
            (f"--check true --save {scratch}/no/x.tar -- true", "No such file"),
            ("--check true --setup false -- true", "--setup failed with status 1"),
            ("--check true -- false", "'false' failed with status 1"),
            ("--check true -- no-such-program", "cannot run 'no-such-program'")]:
        result = ME.run(rcufs, "crashtest", *words.split(), check=False)
        assert (result.returncode, result.stdout) == (125, "") and cause in result.stderr, words


def test_a_terminal_shows_progress_and_an_interrupt_leaves_nothing(namespace, rcufs, scratch):
    command = ': > "$RCUFS_DIR/f"; for n in $(seq 500); do echo $n; sync "$RCUFS_DIR"; done'
    with Terminal(rcufs, "crashtest", "--check", "sleep 0.1", "--", "sh", "-c", command,
                  env={"TMPDIR": scratch}) as terminal:
        terminal.expect(b" of 501 crash points")
        terminal.type(b"\x03")
        terminal.expect(b"interrupted while checking a crash before the fsync")
        assert terminal.process.wait() == -signal.SIGINT
    wait_until(lambda: os.listdir(scratch) == [], "the clean-up")


def processes_with(temporary):
    """Those whose TMPDIR is that directory."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if b"TMPDIR=%s\0" % bytes(temporary) in file.read_bytes():
                found.append(int(file.parent.name))
    return found


@pytest.fixture
def temporary(namespace, scratch):
    """A TMPDIR, in which the test must leave no file and no mount, and with it no process."""
    path = scratch / "tmp"
    path.mkdir()
    path.chmod(0o777)
    yield path
    try:
        wait_until(lambda: not processes_with(path), "every process to end")
        assert not harness.mounts_under(path) and not os.listdir(path)
    finally:
        for pid in processes_with(path):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("stage", ["setup", "command", "check"])
def test_a_kill_leaves_nothing(rcufs, scratch, temporary, user, stage, kill):
    scripts = {"setup": "setsid sleep 600 &", "command": ': > "$RCUFS_DIR/f"', "check": "true",
               stage: f"""
        setsid sh -c 'while :; do mkdir -p "$RCUFS_DIR/d"; done' &
        setsid sh -c 'sleep 600 & : >{scratch}/started; wait' & wait"""}
    with user.popen(rcufs, "crashtest", "--setup", scripts["setup"], "--check", scripts["check"],
                    "sh", "-c", scripts["command"], env={"TMPDIR": temporary},
                    stderr=subprocess.DEVNULL, start_new_session=True) as process:
        wait_until((scratch / "started").exists, f"the {stage}")
        kill(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("verb", ["run", "crashtest", "faulttest"])
def test_a_job_with_a_stopped_process_gets_no_hangup(rcufs, verb):
    """As in CI, no shell with job control is above the script, so its group is orphaned."""
    script = """
        sleep 600 >&- 2>&- & trap 'kill -KILL $!' EXIT
        kill -STOP $!
        until grep -q stopped /proc/$!/status; do sleep 0.01; done
        "$@" -- sh -c 'mkdir "$RCUFS_DIR/d"'"""
    ME.run("bash", "-c", script, "bash", rcufs, verb, start_new_session=True)


def test_a_kill_while_it_tries_a_route_leaves_nothing(rcufs, scratch, temporary):
    helper = f'#!/bin/sh\n: >{scratch}/started; exec sleep 600\n'
    step = confine.replaced(shutil.which("fusermount3"), helper, scratch, 0o755)
    with ROOT.popen(rcufs, "crashtest", "-o", "load=/dev/null", "--check", "true", "true",
                    env={"TMPDIR": temporary}, start_new_session=True,
                    **confine.confined(USER, step)) as process:
        wait_until((scratch / "started").exists, "the helper")
        os.killpg(process.pid, signal.SIGKILL)


def test_a_kill_while_it_saves_leaves_nothing(rcufs, mountpoint, temporary):
    """The disk cannot give an O_TMPFILE a name, so the temporary file has one from the start."""
    disk = mountpoint()
    with ROOT.popen(rcufs, "crashtest", "--setup", 'head -c 16M /dev/urandom >"$RCUFS_DIR/f"',
                    "--check", '! test -e "$RCUFS_DIR/g"', "--save", disk / "out.tar.xz",
                    "sh", "-c", ': > "$RCUFS_DIR/g"',
                    env={"TMPDIR": temporary}, stdout=subprocess.DEVNULL, start_new_session=True,
                    **confine.confined(ROOT, confine.refusing("linkat", errno.EPERM))) as process:
        def has_draft():
            with contextlib.suppress(FileNotFoundError):
                return any(each.stat().st_size for each in disk.iterdir())
        wait_until(has_draft, "the temporary file", 30)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not processes_with(temporary), "every process to end")
    assert not os.listdir(disk)
