"""Users, mounts and a watchdog for the tests. conftest.py turns them into fixtures."""

import contextlib
import ctypes
import dataclasses
import json
import os
import pickle
import pwd
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RCUFS_BUILD", SOURCE / "build")).resolve()
IS_ROOT = os.geteuid() == 0
# Multiplies every time limit, for a machine as slow as an emulated one.
TIME_SCALE = float(os.environ.get("RCUFS_TIME_SCALE", 1))
# Whether this is the virtual machine of scripts/test-kernel, which a test may do anything to.
IN_GUEST = "RCUFS_GUEST" in os.environ
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))

CLONE_NEWNS = 0x20000
MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_NOATIME = 2, 4, 0x20, 0x400
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_DETACH = 2
PR_SET_PDEATHSIG, PR_SET_DUMPABLE = 1, 4

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    """Returns a libc call's result, or raises its errno."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def sys_mount(source, target, kind="", flags=0, options=""):
    checked(libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(),
                       ctypes.c_ulong(flags), options.encode()))


def need_root(why):
    if not IS_ROOT:
        pytest.skip(f"needs root {why}")


def need_programs(*names):
    for name in names:
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")


def need_loop_devices():
    need_root("for a loop device")
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("there are no loop devices here")


def need_filesystem(kind):
    if kind not in Path("/proc/filesystems").read_text().split():
        if not shutil.which("modprobe") or ME.run("modprobe", "-n", kind, check=False).returncode:
            pytest.skip(f"this kernel has no {kind} filesystem")


def library_directories(program):
    """Those that it needs outside /usr, as a build with RCUFS_LIBRARIES does."""
    return sorted({os.path.dirname(os.path.normpath(word))
                   for word in ME.run("ldd", program).stdout.split()
                   if word.startswith("/") and not word.startswith(("/lib", "/usr/"))})


def wait_until(condition, what, seconds=10):
    """Polls until condition() is true, and returns its value."""
    seconds *= TIME_SCALE
    deadline = time.monotonic() + seconds
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


class Child:
    """A function running in a forked process."""

    def __init__(self, function):
        self._outcome = os.fdopen(os.memfd_create("outcome"), "w+b")
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid:
            return
        try:
            try:
                outcome = pickle.dumps(("value", function()))
            except pytest.skip.Exception as skip:
                outcome = pickle.dumps(("skip", str(skip)))
            except OSError as error:
                outcome = pickle.dumps(("oserror", (error, traceback.format_exc())))
            except BaseException:
                outcome = pickle.dumps(("failure", traceback.format_exc()))
            self._outcome.write(outcome)
            self._outcome.flush()
            sys.stdout.flush()
        finally:
            os._exit(0)

    def result(self):
        """Waits for the function, and returns what it returned or raises what it raised."""
        __tracebackhide__ = True
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self._outcome as outcome:
            assert status == 0, f"the child process ended with status {status}"
            outcome.seek(0)
            kind, value = pickle.load(outcome)
        if kind == "skip":
            pytest.skip(value)
        if kind == "oserror":
            raise value[0] from ChildProcessError(value[1])
        if kind == "failure":
            raise AssertionError(value)
        return value

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._outcome.close()


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple = ()

    def _is_another(self):
        if self.uid == os.geteuid():
            return False
        need_root(f"to act as {self.name}")
        return True

    def _environment(self):
        """The caller's, with this user's own directory for rescued archives (see rescues.py)."""
        environment = dict(os.environ)
        if state := environment.get("XDG_STATE_HOME"):
            environment["XDG_STATE_HOME"] = str(Path(state).with_name(str(self.uid)))
        return environment

    def popen(self, *command, cwd="/", env=None, **options):
        """subprocess.Popen as this user. env adds to the environment."""
        if self._is_another():
            options.update(user=self.uid, group=self.gid, extra_groups=self.groups)
        environment = self._environment() | {key: str(value) for key, value in (env or {}).items()}
        words = [word if isinstance(word, bytes) else str(word) for word in command]
        # Popen's own cwd is entered before the ids change, and a user's mount refuses root.
        if cwd != "/":
            words = [shutil.which("env"), "-C", cwd, "--", *words]
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(words, cwd="/", env=environment, **options)

    def run(self, *command, check=True, input=None, text=True, **options):
        """Runs a command to its end and captures its output. With check, it must exit 0."""
        __tracebackhide__ = True
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        if input is not None:
            options["stdin"] = subprocess.PIPE
        if text:
            options["errors"] = "surrogateescape"
        process = self.popen(*command, **options)
        out, err = process.communicate(input)
        assert not check or process.returncode == 0, (
            f"{command} exited {process.returncode}\n{(out or '')[-3000:]}\n{(err or '')[-3000:]}")
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def start(self, function, *args, cwd=None):
        """Starts function(*args) in a process of this user's. Returns a Child."""
        switch = self._is_another()

        def body():
            if switch:
                os.environ.update(self._environment())
                os.setgroups(self.groups)
                os.setresgid(self.gid, self.gid, self.gid)
                os.setresuid(self.uid, self.uid, self.uid)
                libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # or /proc/self stays root's
            if cwd is not None:
                os.chdir(cwd)
            return function(*args)
        return Child(body)

    def call(self, function, *args, cwd=None):
        """Returns function(*args), run as this user. Failures, OSErrors and skips come through."""
        __tracebackhide__ = True
        return self.start(function, *args, cwd=cwd).result()


ROOT = User("root", 0, 0)
_nobody = pwd.getpwnam("nobody")  # fusermount3 wants a user that has a name
USER = (User("user", _nobody.pw_uid, _nobody.pw_gid) if IS_ROOT
        else User("user", os.geteuid(), os.getegid()))
OTHER = User("another user", 54321, 54321)
ME = ROOT if IS_ROOT else USER

# For tests that use the user fixture and need only one of its two runs.
as_root = pytest.mark.parametrize("user", [ROOT], ids=["root"])
as_user = pytest.mark.parametrize("user", [USER], ids=["user"])


@dataclasses.dataclass
class MountEntry:
    path: Path
    kind: str
    options: list
    minor: int


def mounts_under(top):
    """The mounts at or below top, oldest first. Touches none of them."""
    found = []
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        fields = line.split(b" ")
        name = re.sub(rb"\\([0-7]{3})", lambda digits: bytes([int(digits[1], 8)]), fields[4])
        path = Path(os.fsdecode(name))
        if path.is_relative_to(top):
            options = os.fsdecode(fields[5] + b"," + fields[-1]).split(",")
            found.append(MountEntry(path, fields[-3].decode(), options,
                                    int(fields[2].split(b":")[1])))
    return found


def is_mounted(path):
    return any(entry.path == Path(path) for entry in mounts_under(path))


def detach_under(top):
    for entry in reversed(mounts_under(top)):
        if IS_ROOT:
            libc.umount2(os.fsencode(entry.path), MNT_DETACH)
        else:
            ME.run("fusermount3", "-uz", entry.path, check=False)


def isolate(private):
    """Enters a mount namespace whose /dev/fuse is open to all. private is an empty directory."""
    checked(libc.unshare(CLONE_NEWNS))
    sys_mount("none", "/", flags=MS_REC | MS_PRIVATE)
    sys_mount("tmpfs", private, "tmpfs", options="mode=755")
    device = private / "fuse"
    os.mknod(device, stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    device.chmod(0o666)
    sys_mount(device, "/dev/fuse", flags=MS_BIND)
    with contextlib.suppress(OSError):  # already mounted, or killing the daemon has to do
        sys_mount("fusectl", "/sys/fs/fuse/connections", "fusectl")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def descendants(ancestor):
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            parents[int(name)] = int(fields[1])
    found = [ancestor]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def spill_file(mount, directory):
    """The daemon's unnamed file, by way of its descriptor."""
    for link in Path(f"/proc/{mount.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().is_relative_to(directory) and link.is_file():
                return link
    pytest.fail("the daemon has no spill file open")


def each_thread(pid, ask):
    """Returns ask(id) by the id of each thread of a process, without those that end meanwhile."""
    answers = {}
    for task in map(int, os.listdir(f"/proc/{pid}/task")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            answers[task] = ask(task)
    return answers


def thread_files(pid, name):
    return each_thread(pid, lambda task: Path(f"/proc/{pid}/task/{task}/{name}").read_text())


def threads(mount):
    return {name.strip(): task for task, name in thread_files(mount.pid, "comm").items()}


def activity(pid):
    """Context switches and CPU time of all of a process's threads."""
    switches = {task: re.findall(r"ctxt_switches:\s*(\d+)", text)
                for task, text in thread_files(pid, "status").items()}
    return switches, [text.rpartition(")")[2].split()[11:13]
                      for text in thread_files(pid, "stat").values()]


def slept(mounts, seconds):
    """Waits that long, and returns whether none of their daemons' threads ran meanwhile."""
    before = [activity(each.pid) for each in mounts]
    time.sleep(seconds)
    return [activity(each.pid) for each in mounts] == before


def describe_waits(pids):
    """A line for each thread of those processes: its state and, for root, its kernel stack."""
    lines = []
    for pid in sorted(pids):
        for task in Path(f"/proc/{pid}").glob("task/*"):
            with contextlib.suppress(OSError):
                name, _, rest = (task / "stat").read_text(errors="replace").rpartition(")")
                stack = (task / "stack").read_text() if IS_ROOT else ""
                calls = re.findall(r"(\w+)[\w.]*\+0x", stack)[:8]
                lines.append(f"{pid}/{name}) {rest.split()[0]} {' < '.join(calls)}\n")
    return "".join(lines)


@contextlib.contextmanager
def watchdog(seconds, top):
    """After seconds: says who waits where, fails the test, aborts the FUSE mounts under top and
    kills what the test started.

    It is a process, since a thread would need the interpreter's lock, which a page fault on a
    hung mount holds.
    """
    tester = os.getpid()
    seconds *= TIME_SCALE

    def watch():
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        time.sleep(seconds)
        while True:
            started = set(descendants(tester)) - {os.getpid()}
            os.write(2, describe_waits({tester, *started}).encode())
            os.kill(tester, signal.SIGALRM)
            for entry in mounts_under(top):
                if entry.kind.startswith("fuse"):
                    with contextlib.suppress(OSError):
                        Path(f"/sys/fs/fuse/connections/{entry.minor}/abort").write_text("1")
            for pid in started:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(15 * TIME_SCALE)  # the clean-up may hang too

    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"timed out after {seconds} s"))
    child = Child(watch)
    try:
        yield
    finally:
        child.kill()


class Place:
    """A directory, and the user who works in it."""

    def __init__(self, path, user):
        self.path, self.user = path, user

    def run(self, *command, **options):
        __tracebackhide__ = True
        return self.user.run(*command, **{"cwd": self.path, **options})

    def sh(self, script, **options):
        """Runs a bash script that stops at the first failure, and returns its output."""
        __tracebackhide__ = True
        return self.run("bash", "-euo", "pipefail", "-c", script, **options).stdout

    def start(self, function, *args):
        return self.user.start(function, *args, cwd=self.path)

    def call(self, function, *args):
        __tracebackhide__ = True
        return self.start(function, *args).result()

    def drop_caches(self):
        """Makes the kernel forget this mount's unused names, inodes and pages, by a remount."""
        need_root("to drop a mount's caches")
        sys_mount("none", self.path, flags=MS_REMOUNT | MS_NOSUID | MS_NODEV)


class Tmpfs(Place):
    """The kernel's tmpfs, as the reference."""

    def __init__(self, path, user, options=""):
        super().__init__(path, user)
        need_root("to mount tmpfs")
        owner = "" if user == ROOT else f"uid={user.uid},gid={user.gid},mode=755,"
        sys_mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOATIME, owner + options)


def mount_connection(path, user):
    """Mounts on a daemon's behalf, and returns the /dev/fuse file that it is to inherit."""
    need_root("to mount on the daemon's behalf")
    connection = open("/dev/fuse", "r+b", buffering=0)
    sys_mount("rcufs", path, "fuse.rcufs", MS_NOSUID | MS_NODEV,
              f"fd={connection.fileno()},rootmode=40000,user_id={user.uid},group_id={user.gid},"
              "allow_other")
    return connection


class Mount(Place):
    """A daemon in the foreground and its mount. Only its user can enter an ordinary user's.

    If there is a connection from mount_connection(), the daemon inherits that, and it is closed.
    """

    def __init__(self, binary, path, user, options="", prefix=(), env=None, connection=None):
        super().__init__(path, user)
        self.binary, self.options = binary, options
        self._log = path.with_name(path.name + ".log")
        self._judged = False
        fds = [connection.fileno()] if connection else []
        with self._log.open("wb") as log, connection or contextlib.nullcontext():
            self.daemon = user.popen(*prefix, binary, "mount", "-f",
                                     f"/dev/fd/{fds[0]}" if fds else path,
                                     *(["-o", options] if options else []),
                                     env=env, stdout=log, stderr=log, pass_fds=fds)
        self.pid = self.daemon.pid
        wait_until(lambda: is_mounted(path) or self.daemon.poll() is not None, "the mount", 60)
        assert self.daemon.poll() is None, f"rcufs exited {self.daemon.returncode}: {self.log()}"
        user.call(os.statvfs, path)  # returns once the daemon serves

    def log(self):
        """What the daemon has printed."""
        return self._log.read_text(errors="replace")

    def rcufs(self, *arguments, **options):
        """Runs the command as the mount's user, from outside the mount."""
        __tracebackhide__ = True
        return self.user.run(self.binary, *arguments, **options)

    def stats(self):
        return json.loads(self.rcufs("stats", "--json", self.path).stdout)

    def proc_status(self, field):
        """One of the daemon's memory figures, such as VmRSS, in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[1]) * KIB

    def wait(self):
        """Returns the daemon's exit status, which the caller then judges instead of close()."""
        self._judged = True
        return self.daemon.wait(30 * TIME_SCALE)

    def unmount(self):
        """Unmounts. The daemon must exit 0, so its invariants held and it leaked nothing."""
        self.rcufs("unmount", self.path)
        assert self.wait() == 0, f"the daemon exited {self.daemon.returncode}"

    def close(self):
        try:
            if not self._judged:
                if self.daemon.poll() is None and is_mounted(self.path):
                    self.unmount()
                assert self.wait() == 0, f"the daemon exited {self.daemon.returncode}"
        finally:
            self.daemon.kill()
            detach_under(self.path)
            sys.stderr.write(self.log())
