"""Commands reach the daemon wherever the mount does, and reach no further than the mount."""

import contextlib
import io
import json
import os
import resource
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from containers import WORK, Container, bubblewrap, unshare
from crowd import RACED, Crowd
from files import KILLED, noise, opened
from harness import (MIB, ROOT, TIME_SCALE, USER, is_mounted, library_directories,
                     need_root, wait_until)
from refusals import assert_refused, unchanged
from trees import contents, describe

# Who mounts, and who runs the container.
PAIRS = {"another user": (ROOT, USER), "the owner": (USER, USER), "root": (ROOT, ROOT)}
pairs = pytest.mark.parametrize("host", PAIRS, indirect=True)
runtimes = pytest.mark.parametrize("runtime", [bubblewrap, unshare])
ANY_CAUSE = ("rcufs: ",)


class Host:
    """A mount whose directory pool/job goes to a container. All of it is that user's."""

    def __init__(self, fs, user):
        self.fs, self.user, self.job = fs, user, fs.path / "pool/job"
        self.sh("""
            mkdir -p pool/job/data/a pool/beside; echo secret >pool/beside/secret; cd pool/job
            echo one >data/file; echo deep >data/a/file; tar -czf data.tgz -C data .""")

    def sh(self, script):
        return self.user.run("bash", "-ec", script, cwd=self.fs.path,
                             env={"PATH": f"{self.fs.binary.parent}:/usr/bin:/bin"}).stdout

    def container(self, *volumes, runtime=bubblewrap, mode="rw"):
        return Container(runtime, self.user, self.fs.binary, (self.job, WORK, mode), *volumes)

    def unchanged(self, but=None):
        return unchanged(self.fs.path, but, self.user)


@pytest.fixture
def host(request, mount):
    owner, user = PAIRS[getattr(request, "param", "another user")]
    if owner == ROOT:
        need_root("to share a mount")
    return Host(mount("size=64m", owner), user)


@runtimes
@pairs
def test_every_command_works_in_a_container_without_privileges(host, runtime):
    with host.unchanged(but="pool/job"):
        stats, *lines = host.container(runtime=runtime).sh(f"""
            test ! -e /dev/fuse; test ! -e {host.fs.path}; grep -q 'CapEff:.0*$' /proc/self/status
            rcufs stats --json .
            rcufs clone data clone; rcufs clone {WORK}/data/file single
            mkdir filled; rcufs clone --into data filled; rcufs load data.tgz loaded
            for copy in clone filled loaded; do diff -r data $copy; done
            rcufs snapshot . whole; rcufs snapshot data part; rcufs snapshot --replace data part
            rcufs snapshot --list {WORK}; rcufs snapshot --list data
            echo two >data/file; rcufs diff data part
            rcufs rollback data part; cat data/file
            ls -R >/dev/null; rcufs remove clone {WORK}/filled single; echo *
            rcufs rollback {WORK} whole; rcufs diff --exit-code . whole; echo *
            rcufs snapshot --delete . whole; rcufs snapshot --list .
        """).splitlines()
    assert json.loads(stats)["size"] == 64 * MIB
    assert lines == ["whole", "part", "M file", "one", "data data.tgz loaded",
                     "clone data data.tgz filled loaded single"]
    made = host.user.call(describe, host.job)
    assert {facts["owner"] for facts in made.values()} == {(host.user.uid, host.user.gid)}


@runtimes
@pytest.mark.parametrize("host", ["the owner"], indirect=True)
def test_the_owner_resizes_and_saves_from_a_container(host, runtime):
    host.container(runtime=runtime).run("rcufs", "resize", WORK, "32m")
    assert host.fs.stats()["size"] == 32 * MIB
    whole = Container(runtime, host.user, host.fs.binary, (host.fs.path, WORK, "rw"))
    assert whole.sh("rcufs save . /run/out.tar; tar -xOf /run/out.tar ./pool/job/data/file") == (
        "one\n")


def test_the_host_and_its_containers_share_snapshots_and_see_no_stale_name(host):
    host.sh("rcufs snapshot pool/job/data clean; cd pool/job/data; mv a z; echo two >file; ls -lR")
    host.container().run("rcufs", "rollback", "data", "clean")
    assert contents(host.job / "data") == {"a": None, "a/file": b"deep\n", "file": b"one\n"}
    host.container(runtime=unshare).run("rcufs", "remove", "data")
    assert not os.path.lexists(host.job / "data/a/file")


@pairs
def test_no_path_leads_above_or_beside_the_volume(host):
    host.sh("cd pool/job; ln -s .. up; ln -s ../beside side; rcufs snapshot .. above")
    container = host.container()
    with host.unchanged():
        for words in (["clone", "..", "copy"], ["clone", "up/beside", "copy"],
                      ["clone", "side/", "copy"], ["clone", "data/../../beside", "copy"],
                      ["clone", "data", "../copy"], ["clone", "data", "up/copy"],
                      ["load", "data.tgz", "../copy"], ["snapshot", "..", "s"],
                      ["rollback", "..", "above"], ["rollback", ".", "above"],
                      ["diff", "up", "above"], ["diff", ".", "above"], ["remove", "."],
                      ["remove", ".."], ["remove", "data/.."], ["remove", WORK],
                      ["remove", f"{WORK}/"]):
            assert_refused(container.attempt(*words), ANY_CAUSE)
        assert container.sh("rcufs remove ../beside up/beside side/secret; "
                            "rcufs snapshot --list .") == ""


@pairs
def test_a_container_neither_saves_nor_ends_the_rest_of_the_mount(host):
    container = host.container()
    done = container.run("rcufs", "save", WORK, "/dev/stdout", check=False, text=False)
    assert done.returncode in (0, 1) and b"secret" not in done.stdout
    for flags in ([], ["--lazy"]):
        assert_refused(container.attempt("unmount", *flags, WORK), ANY_CAUSE)
    assert is_mounted(host.fs.path) and host.sh("cat pool/beside/secret") == "secret\n"


@pairs
def test_a_rollback_leaves_what_has_moved_out_of_the_volume(host):
    container = host.container()
    before = container.sh("rcufs snapshot . s; grep -r . data | sort")
    host.sh("cd pool; mv job/data/{a,file} beside; echo secret | tee beside/a/{file,secret}")
    with host.unchanged(but="pool/job"):
        assert "secret" not in container.sh("rcufs diff . s")
        assert container.sh("rcufs rollback . s; grep -r . data | sort") == before


def test_a_hard_link_across_the_edge_is_kept_only_while_the_file_is_unchanged(host):
    inside, outside = host.job / "link", host.job / "../beside/secret"
    os.link(outside, inside)
    container = host.container()
    container.sh("rcufs snapshot . s; touch new; rcufs rollback . s")
    assert inside.samefile(outside)
    container.sh("echo changed >link; rcufs rollback . s")
    assert (inside.read_text(), outside.read_text()) == ("secret\n", "changed\n")
    assert (inside.stat().st_nlink, outside.stat().st_nlink) == (1, 1)


@runtimes
@pairs
def test_a_read_only_volume_stays_read_only(host, runtime):
    host.sh("cd pool/job; mkdir empty; rcufs snapshot data s; touch data/new; rcufs snapshot . s")
    container = host.container(runtime=runtime, mode="ro")
    with host.unchanged():
        for words in (["clone", "data", "copy"], ["clone", "--into", "data", "empty"],
                      ["load", "data.tgz", "copy"], ["remove", "data"], ["remove", "data/file"],
                      ["rollback", "data", "s"], ["snapshot", "data", "new"],
                      ["snapshot", "--replace", "data", "s"], ["snapshot", "--delete", ".", "s"]):
            assert_refused(container.attempt(*words), ["Read-only file system"])
        assert "A new\n" in container.sh("rcufs stats . >/dev/null; rcufs diff data s")


@pairs
def test_a_read_only_volume_is_cloned_into_a_writable_one(host):
    container = host.container((host.fs.path / "pool/beside", "/fixture", "ro"))
    with host.unchanged(but="pool/job"):
        assert container.sh("rcufs clone /fixture copy; echo more >>copy/secret; cat copy/*") == (
            "secret\nmore\n")
        assert_refused(container.attempt("clone", "data", "/fixture/copy"))


@pairs
def test_a_read_only_volume_inside_a_writable_one_stays_read_only(host):
    host.sh("cd pool/job; rcufs snapshot data s; echo new >data/a/file")
    container = host.container((host.job / "data/a", f"{WORK}/data/a", "ro"))
    with host.unchanged():
        for words in (["remove", "data"], ["remove", "data/a"], ["remove", "data/a/file"],
                      ["rollback", "data", "s"]):
            assert_refused(container.attempt(*words), ANY_CAUSE)
    host.sh("rcufs snapshot --replace pool/job/data s")
    assert container.sh("echo two >data/file; rcufs rollback data s; cat data/{,a/}file") == (
        "one\nnew\n")


def test_what_a_mount_covers_stays_hidden(host):
    host.sh("cd pool/job; rcufs snapshot data s; echo secret >data/a/secret")
    container = host.container((None, f"{WORK}/data/a", "tmpfs"))
    with host.unchanged():
        for words in (["clone", "data", "copy"], ["snapshot", "data", "new"], ["diff", "data", "s"],
                      ["remove", "data"], ["rollback", "data", "s"]):
            done = container.attempt(*words)
            assert_refused(done, ["mounted"])
            assert "secret" not in done.stderr
    host.sh("rm pool/job/data/a/*")
    assert container.sh("rcufs clone data copy; echo copy/*") == "copy/a copy/file\n"


def test_renaming_what_leads_to_a_mount_uncovers_nothing(host):
    host.sh("cd pool/job; mkdir -p tree/{one,two}/a; touch tree/one/a/secret")
    # The kernel itself would detach the mount if this were killed in the middle of a rename.
    swap = ("import ctypes, os\n"
            "while not os.path.exists('stop'):\n"
            "    ctypes.CDLL(None).renameat2(-100, b'tree/one', -100, b'tree/two', 2)")
    assert host.container((None, f"{WORK}/tree/one/a", "tmpfs")).sh(f"""
        python3 -c "{swap}" &
        for round in {{1..300}}; do rcufs clone tree copy 2>/dev/null && break; done
        touch stop; wait; find . -name secret""") == ""


@pytest.mark.parametrize("held", ["pool/job/tree", "pool"], ids=["inside", "above the volume"])
@pytest.mark.write_through
def test_a_command_waits_for_a_directory_in_which_a_mount_points_path_was_renamed(host, held):
    """The holder of the lock is a delayed mkdir, which the daemon cannot tell from a rename."""
    def mkdirs():
        return host.fs.stats()["requests"]["mkdir"]["count"]
    host.sh("cd pool; mv job old; mv old job; cd job; mkdir -p tree/old/a; mv tree/old tree/new")
    container = host.container((None, f"{WORK}/tree/new/a", "tmpfs"))
    client = host.user.popen(*container.prefix, "sh", "-ec",
                             "echo; read go; rcufs snapshot --list tree; stat -fc %T tree/new/a",
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    client.stdout.readline()
    host.fs.rcufs("fault", host.fs.path, "--op", "mkdir", "--delay", "60000")
    before = mkdirs()
    holder = host.fs.start(os.mkdir, f"{held}/held")
    try:
        wait_until(lambda: mkdirs() > before, "the mkdir")
        client.stdin.write(b"\n")
        client.stdin.flush()
        wait_until(lambda: notifiers(host.fs) or client.poll() is not None, "the wait")
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(0.5 * TIME_SCALE)
    finally:
        host.fs.rcufs("fault", host.fs.path, "--clear")
        holder.result()
    assert client.communicate()[0] == b"tmpfs\n"


@pytest.mark.parametrize("host", ["root"], indirect=True)
def test_a_chroot_does_not_make_a_read_only_volume_writable(host):
    host.sh("cd pool/job; rcufs snapshot data s; echo new >data/a/file; mkdir jail")
    libraries = " ".join(["/usr", "/lib", "/lib64", *library_directories(host.fs.binary)])
    done = host.user.run("unshare", "--mount", "bash", "-ec", f"""
        mount --bind -r data/a data/a; mount -t tmpfs none jail; cp {host.fs.binary} jail
        for path in {libraries} /proc; do
            [ ! -e $path ] || mount --mkdir --rbind $path jail$path
        done
        exec python3 -c 'import os; os.chroot("jail")
os.execv("/rcufs", ["rcufs", "rollback", "data", "s"])'""", cwd=host.job, check=False)
    assert_refused(done)
    assert (host.job / "data/a/file").read_text() == "new\n"


@pytest.mark.parametrize("host", ["root"], indirect=True)
def test_a_daemon_without_a_spare_descriptor_overlooks_no_mount(host):
    container = host.container((host.job / "data/a", f"{WORK}/data/a", "ro"))
    limits = resource.prlimit(host.fs.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(host.fs.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    done = container.attempt("remove", "data")
    resource.prlimit(host.fs.pid, resource.RLIMIT_NOFILE, limits)
    assert_refused(done, ["Too many open files"])
    assert (host.job / "data/a/file").exists()


def test_an_unmount_that_is_interrupted_does_not_call_the_save_off(mount, scratch):
    fs = mount(f"save={scratch}/out.tar")
    fs.sh("echo kept >file")
    with opened(fs.path, os.O_RDONLY):
        client = fs.user.popen(fs.binary, "unmount", "--no-save", fs.path, stderr=subprocess.PIPE)
        while client.poll() is None and "nanosleep" not in Path(
                f"/proc/{client.pid}/wchan").read_text():
            pass
        client.terminate()
        client.communicate()
    fs.unmount()
    assert fs.user.run("tar", "-xOf", scratch / "out.tar", "./file").stdout == "kept\n"


NAMES = [f"d{number % 2}/new{number}" for number in range(1500)]


def notifiers(fs, seen=frozenset()):
    """A notifier is brief, so this passes over the processes that were seen before."""
    found = []
    for pid in set(os.listdir("/proc")) - seen:
        with contextlib.suppress(OSError):
            name, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
            if name.endswith(b"(fuse-notifier") and int(rest.split()[1]) == fs.pid:
                found.append(int(pid))
    return found


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def churn(draws):
    """Holds the locks that an invalidation waits for."""
    os.rmdir(f"tree/d{draws.randrange(2)}/missing{draws.random()}")


def caught_notifying(fs, command, crowd):
    """Starts the command until its notifier is seen at work. Returns the client and notifiers."""
    for _ in range(30):
        crowd.tell(Crowd.PAUSE)
        fs.sh("mkdir -p tree/d0 tree/d1")
        for name in NAMES:
            os.mknod(fs.path / "tree" / name)
        crowd.tell(Crowd.RUN)
        seen = set(os.listdir("/proc"))
        client = fs.user.popen(fs.binary, *command, cwd=fs.path / "tree", stderr=subprocess.PIPE)
        while client.poll() is None:
            if found := notifiers(fs, seen):
                return client, found
        assert client.communicate() == (None, b"")
    pytest.fail("the daemon never had a child named fuse-notifier")


@pytest.mark.parametrize("victim", ["client", "notifier", "daemon", "daemon's group"])
@pytest.mark.parametrize("command", [["rollback", ".", "s"], ["remove", "d0", "d1"]],
                         ids=lambda words: words[0])
def test_a_kill_in_the_middle_of_a_command_leaves_no_caller_hung(mount, command, victim):
    fs = mount(prefix=["setsid"])
    tree = fs.path / "tree"
    fs.sh(f"mkdir -p tree/d0 tree/d1; {fs.binary} snapshot tree s")
    with Crowd(fs, [churn, churn], RACED.union(KILLED)) as crowd:
        client, helpers = caught_notifying(fs, command, crowd)
        with contextlib.suppress(ProcessLookupError):
            os.kill({"client": client.pid, "notifier": helpers[0], "daemon": fs.pid,
                     "daemon's group": -fs.pid}[victim], signal.SIGKILL)
        said = client.communicate()[1]
    if victim.startswith("daemon"):
        assert client.returncode == 0 or said.startswith(b"rcufs: ")
        assert fs.wait() == -signal.SIGKILL
        wait_until(lambda: not any(map(is_alive, helpers)), "the notifier to end")
        fs.rcufs("unmount", fs.path)
    else:
        assert said == b""
        fs.rcufs("rollback", tree, "s")
        assert contents(tree) == {"d0": None, "d1": None}
        assert not any(os.path.lexists(tree / name) for name in NAMES)


@contextlib.contextmanager
def half_loaded(fs, scratch):
    """Yields a client that is loading an archive, and the pipe that has carried half of it."""
    whole = io.BytesIO()
    with tarfile.open(fileobj=whole, mode="w") as tar:
        member = tarfile.TarInfo("file")
        member.size = 8 * MIB
        tar.addfile(member, io.BytesIO(noise(member.size)))
    os.mkfifo(scratch / "pipe")
    with fs.user.popen(fs.binary, "load", scratch / "pipe", fs.path / "loaded",
                       stderr=subprocess.PIPE, text=True) as client:
        try:
            with open(scratch / "pipe", "wb") as pipe:
                pipe.write(whole.getvalue()[:4 * MIB])
                pipe.flush()
                yield client, pipe
        finally:
            client.kill()


def test_a_load_that_stalls_holds_up_nobody_and_leaves_nothing_when_killed(mount, scratch):
    fs = mount()
    with half_loaded(fs, scratch) as (client, _):
        client.send_signal(signal.SIGSTOP)
        assert fs.sh(f"rcufs={fs.binary}; mkdir a; $rcufs clone a b; $rcufs snapshot . s; "
                     "$rcufs remove a; $rcufs rollback . s; ls; $rcufs snapshot --delete . s; "
                     "rmdir a b") == "a\nb\n"
        client.kill()
    wait_until(lambda: [fs.stats()[key] for key in ("used", "inodes")] == [0, 1],
               "the half that was loaded to be freed", 30)
    assert os.listdir(fs.path) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_load_fails_when_the_daemon_ends(mount, scratch, ending):
    fs = mount()
    with half_loaded(fs, scratch) as (client, pipe):
        fs.daemon.send_signal(ending)
        assert fs.wait() == (0 if ending == signal.SIGTERM else -ending)
        pipe.close()
        assert client.stderr.read().startswith("rcufs: ") and client.wait() == 1
