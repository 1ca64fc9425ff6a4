"""`rcufs run --at` over a directory with contents: the job never reaches the files beneath."""

import contextlib
import errno
import os
import signal
import subprocess
from pathlib import Path

import pytest

import confine
import harness
from archives import tar_contents
from harness import ROOT, USER, Place, as_root, as_user, wait_until
from trees import contents

pytestmark = pytest.mark.usefixtures("namespace")

MS_SHARED = 1 << 20
OVER = ["--at", ".", "-o", "load=."]
WRECK = 'rm -rf src "$RCUFS_DIR/src"; echo junk >junk; echo junk >"$RCUFS_DIR/junk"'


class Checkout(Place):
    def __init__(self, path, user, rcufs):
        super().__init__(path, user)
        self.rcufs = rcufs
        self.sh("mkdir src; echo precious >src/file")
        self._original = self.call(contents)

    def is_whole(self):
        return self.call(contents) == self._original

    def job(self, script, *flags, **options):
        return self.run(self.rcufs, "run", *(flags or OVER), "sh", "-c", script, check=False,
                        env={"RCUFS": self.rcufs}, **options)

    @contextlib.contextmanager
    def started(self, script, *flags):
        """Yields run's process, once the script has printed a line."""
        with self.user.popen(self.rcufs, "run", *OVER, *flags, "sh", "-c", script, cwd=self.path,
                             text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=subprocess.PIPE, start_new_session=True) as process:
            assert process.stdout.readline(), process.stderr.read()
            yield process


@pytest.fixture
def checkout(mountpoint, user, rcufs):
    made = Checkout(mountpoint(user), user, rcufs)
    yield made
    assert not harness.mounts_under(made.path)


def daemon_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0])


def has_ended(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "ZX"
    return True


ENDINGS = {
    "exit": lambda run, daemon: os.kill(run, signal.SIGUSR1),
    "run terminated": lambda run, daemon: os.kill(run, signal.SIGTERM),
    "run killed": lambda run, daemon: os.kill(run, signal.SIGKILL),
    "group killed": lambda run, daemon: os.killpg(run, signal.SIGKILL),
    "daemon terminated": lambda run, daemon: os.kill(daemon, signal.SIGTERM),
    "daemon killed": lambda run, daemon: os.kill(daemon, signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_child_that_outlives_the_mount_cannot_reach_the_disk(checkout, scratch, ending):
    script = f"""trap 'exit 0' USR1; echo new >new; exec 3<&0
        setsid sh -c 'echo; read go <&3; {WRECK}; echo tried' & wait"""
    with checkout.started(script, "-o", f"save={scratch}/out.tar") as process:
        daemon = daemon_of(process)
        ENDINGS[ending](process.pid, daemon)
        wait_until(lambda: has_ended(daemon), "the daemon to end")
        process.send_signal(signal.SIGUSR1)
        process.wait()
        assert process.communicate("go\n")[0] == "tried\n"
    assert checkout.is_whole()
    if ending != "daemon killed":
        assert tar_contents(scratch / "out.tar")["new"] == b"new\n"


def test_the_trap_of_a_cancelled_script_cannot_reach_the_disk(checkout):
    script = f"trap 'read go; {WRECK}; echo tried; exit' TERM; echo; while :; do sleep 0.01; done"
    with checkout.started(script) as process:
        daemon = daemon_of(process)
        os.killpg(process.pid, signal.SIGTERM)
        os.kill(daemon, signal.SIGTERM)
        wait_until(lambda: has_ended(daemon), "the daemon to end")
        assert process.communicate("go\n")[0] == "tried\n"
    assert checkout.is_whole()


@pytest.mark.parametrize("unmount", ['"$RCUFS" unmount --lazy', "umount -l", "fusermount3 -uz"])
def test_a_job_that_unmounts_does_not_uncover_the_files(checkout, unmount):
    done = checkout.job(f'{unmount} "$RCUFS_DIR"; cd "$RCUFS_DIR"; {WRECK}; echo tried')
    assert done.stdout == "tried\n" and checkout.is_whole()


def test_each_job_has_its_own_copy_and_everyone_else_has_the_disk(checkout):
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(checkout.started(
            f"echo {number} >>src/file; echo; read go; cat src/file")) for number in range(3)]
        assert checkout.is_whole() and not harness.mounts_under(checkout.path)
        checkout.sh("echo edited >src/file")
        for number, job in enumerate(jobs):
            assert job.communicate("go\n") == (f"precious\n{number}\n", "")
            assert job.returncode == 0
    assert checkout.sh("cat src/file") == "edited\n"


def test_jobs_nest_and_the_commands_work_inside(checkout):
    done = checkout.job('echo outer >>src/file; "$RCUFS" snapshot . clean;'
                        '"$RCUFS" run --at . -o load=. sh -c "cat src/file; rm -r src";'
                        'cat src/file; rm -r src; "$RCUFS" rollback . clean; id -u; ls')
    assert (done.stdout, done.stderr) == ("precious\nouter\n" * 2 + f"{checkout.user.uid}\nsrc\n",
                                          "")
    assert checkout.is_whole()


def test_the_working_directory_moves_into_the_mount_or_the_job_does_not_start(checkout):
    below = checkout.path / "src"
    done = checkout.job("rm file && pwd", "--at", "..", "-o", "load=..", cwd=below)
    assert (done.returncode, done.stdout) == (0, f"{below}\n")
    done = checkout.job("rm file", "--at", "..", cwd=below)
    assert done.returncode == 125 and "covers the working directory" in done.stderr
    done = checkout.run("sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; "$0" run --at "$1" rm -r '
                        "../src", checkout.rcufs, checkout.path, check=False)
    assert done.returncode == 125 and "working directory" in done.stderr
    assert checkout.is_whole()


@pytest.mark.parametrize("number, directory, file", [
    (7, ".", "src/file"), (7, "src", "file"), (7, "..", "mnt0/src/file"), (0, ".", "src/file")])
def test_an_inherited_directory_leads_into_the_mount(checkout, number, directory, file):
    assert checkout.sh(f"{checkout.rcufs} run --at . -o load=. sh -c "
                       f"'rm /dev/fd/{number}/{file}; ls -R' {number}<{directory}"
                       ) == ".:\nsrc\n\n./src:\n"
    assert checkout.is_whole()


def test_an_inherited_directory_that_the_mount_lacks_is_refused(checkout):
    done = checkout.run("sh", "-c", '"$0" run --at . rm /dev/fd/7/file 7<src', checkout.rcufs,
                        check=False)
    assert done.returncode == 125 and "close descriptor 7" in done.stderr
    assert checkout.is_whole()


def test_the_callers_lock_and_redirection_still_hold(checkout):
    checkout.sh(f"exec 7<..; flock 7; exec {checkout.rcufs} run --at . "
                "sh -c 'flock -n .. true || echo locked' >log")
    assert (checkout.path / "log").read_text() == "locked\n"


def test_no_mount_propagates_out_and_none_that_comes_in_uncovers_the_files(tmpfs, user, rcufs):
    disk = tmpfs("", user)
    harness.sys_mount("none", disk.path, flags=MS_SHARED)
    disk.sh("mkdir checkout other")
    checkout = Checkout(disk.path / "checkout", user, rcufs)
    script = f'echo; read go; ls ../other; cat "$RCUFS_DIR/src/file"; read go; {WRECK}; ls'
    with checkout.started(script) as process:
        assert not harness.mounts_under(checkout.path)
        for name in ("checkout", "other"):
            harness.Tmpfs(disk.path / name, user).sh("touch arrived")
        print("go", file=process.stdin, flush=True)
        assert [process.stdout.readline() for _ in range(2)] == ["arrived\n", "precious\n"]
        harness.detach_under(checkout.path)
        assert process.communicate("go\n") == ("junk\n", "")
    assert checkout.is_whole()


@as_root
def test_root_without_the_capability_gets_a_private_mount_too(checkout):
    done = checkout.job(f'umount -l "$RCUFS_DIR"; {WRECK}; echo tried',
                        **confine.confined(ROOT, confine.no_capability))
    assert done.stdout == "tried\n" and checkout.is_whole()


def test_an_empty_directory_is_mounted_for_everyone_to_see(rcufs, mountpoint, user):
    done = user.run(rcufs, "run", "--at", mountpoint(user), "readlink", "/proc/self/ns/mnt")
    assert done.stdout.strip() == os.readlink("/proc/self/ns/mnt")


@as_user
@pytest.mark.parametrize("settings, code, fix", [
    ({}, errno.ENOSPC, "user.max_user_namespaces="),
    ({"apparmor_restrict_unprivileged_userns": "1"}, errno.EACCES,
     "apparmor_restrict_unprivileged_userns=0"),
])
def test_without_a_namespace_it_refuses_and_doctor_says_so(checkout, rcufs, settings, code, fix):
    def attempt(*words):
        return ROOT.run(rcufs, *words, cwd=checkout.path, check=False, **confine.confined(
            USER, confine.covered("/proc/sys/kernel", **settings),
            confine.refusing("unshare", code)))
    done = attempt("run", *OVER, "echo", "started")
    assert (done.returncode, done.stdout) == (125, "") and fix in done.stderr
    done = attempt("doctor")
    assert done.returncode == 0 and "refuses a DIR that has files" in done.stdout
    assert fix in done.stdout.partition("private namespace: no: ")[2]
    assert "keeps its job away" in USER.run(rcufs, "doctor").stdout


@as_user
def test_a_namespace_in_which_mounts_are_denied_is_refused(checkout, rcufs):
    """As on Ubuntu 24.04, which grants the namespace and then withholds its capabilities."""
    done = ROOT.run(rcufs, "run", *OVER, "echo", "started", cwd=checkout.path, check=False,
                    **confine.confined(
                        USER, confine.covered("/proc/self/attr",
                                              current="unprivileged_userns (enforce)"),
                        confine.covered("/proc/sys/kernel",
                                        apparmor_restrict_unprivileged_userns="1"),
                        confine.refusing("mount", errno.EACCES)))
    assert (done.returncode, done.stdout) == (125, "")
    assert "apparmor_restrict_unprivileged_userns=0" in done.stderr
