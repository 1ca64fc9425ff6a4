"""rcufs save and -o save=: what the archive holds, and what a failure leaves."""

import contextlib
import os
import pty
import random
import resource
import signal
import subprocess

import pytest

import archives
from archives import member, tar_bytes, tar_contents
from files import PAGE, fill, noise, permissions, prose, read, write
from harness import ME, MIB, USER, is_mounted, need_programs, wait_until
from trees import (PIB, contents, describe, dig, layout, make_assorted, make_random, make_socket,
                   make_sparse)

stash, refusal = archives.stash, archives.refusal

GNU_EXTRACT = ("tar", "-xp", "--acls", "--xattrs", "--xattrs-include=*", "-f")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_round_trip_keeps_everything(mount, scratch, user, locale):
    first = mount(user=user, env={"LC_ALL": locale})
    first.call(make_assorted)
    first.rcufs("save", first.path, scratch / "a.tar", env={"LC_ALL": locale})
    second = mount(f"load={scratch}/a.tar", user, env={"LC_ALL": locale})
    for name in ("holes", "data last", "all hole"):
        assert second.call(layout, name) == first.call(layout, name)
    assert second.call(describe) == first.call(describe)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_tree_saved_and_loaded_is_the_same_tree(mount, scratch, user, seed):
    first = mount(user=user)
    first.call(make_random, random.Random(seed))
    archive = scratch / ("a.tzst" if seed % 2 else "a.tar")
    first.rcufs("save", first.path, archive)
    assert mount(f"load={archive}", user).call(describe) == first.call(describe)


def test_extreme_sizes_times_and_xattrs_make_the_round_trip(mount, scratch):
    def make():
        make_sparse("file", 2**63 - 1, PAGE)
        for number in range(40):
            os.setxattr("file", f"user.{number:=<250}", noise(65536, number))
        os.utime("file", (-2**63, 2**63 - 1))
        os.utime(".", ns=(-1, -500_000_000))
    first = mount()
    first.call(make)
    first.rcufs("save", first.path, scratch / "a.tar")
    assert (mount(f"load={scratch}/a.tar").call(describe) == first.call(describe)) is True


@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link",
                                  "/proc/$$/fd/1"])
def test_a_save_to_a_descriptor_keeps_what_its_file_holds(mount, scratch, stash, path):
    fs = mount()
    fs.call(write, "file", b"data")
    (scratch / "link").symlink_to("/dev/stdout")
    for redirection in (">", ">>"):
        ME.run("sh", "-ec",
               f'exec {redirection}log; echo before; "$0" save "$1" {path}; echo after',
               fs.binary, fs.path, cwd=scratch)
        log = read(scratch / "log")
        assert log.startswith(b"before\n") and log.endswith(b"\0after\n")
        assert tar_contents(stash(log[7:-6])) == {"file": b"data"}
        os.unlink(scratch / "log")


def test_a_save_streams_into_a_pipe(mount, rcufs, stash):
    fs = mount()
    fs.call(write, "file", noise(MIB))
    piped = fs.rcufs("save", fs.path, "/dev/stdout", text=False).stdout
    assert (tar_contents(stash(piped)) == {"file": noise(MIB)}) is True
    piped = ME.run(rcufs, "run", "-o", "save=/dev/stdout", "--", "sh", "-c",
                   'echo kept > "$RCUFS_DIR/file"', text=False).stdout
    assert tar_contents(stash(piped)) == {"file": b"kept\n"}

    with ME.popen(rcufs, "save", fs.path, "/dev/stdout", stdout=subprocess.PIPE) as stuck:
        stuck.stdout.read(1)
        stuck.terminate()
        assert stuck.wait() == -signal.SIGTERM


def test_a_mount_streams_one_archive_when_it_ends(rcufs, mountpoint, scratch):
    path = mountpoint()
    ME.run("sh", "-c", '"$0" "$1" -o save=/dev/fd/7 7>out', rcufs, path, cwd=scratch)
    with open(path / "early", "w"):
        assert "busy" in ME.run(rcufs, "unmount", path, check=False).stderr
    os.rename(path / "early", path / "late")
    ME.run(rcufs, "unmount", path)
    assert ME.run("tar", "-itf", scratch / "out").stdout.split() == ["./", "./late"]


def test_a_pipe_without_a_reader_keeps_the_mount(rcufs, mountpoint):
    path, (reader, writer) = mountpoint(), os.pipe()
    ME.run(rcufs, path, "-o", f"save=/dev/fd/{writer}", pass_fds=[writer])
    os.close(reader)
    os.close(writer)
    assert "Broken pipe" in ME.run(rcufs, "unmount", path, check=False).stderr
    assert is_mounted(path)


def test_a_descriptor_that_cannot_take_an_archive_is_refused(mount, refusal, stash):
    fs = mount()
    with open(stash(b"input")) as file:
        result = fs.rcufs("save", fs.path, "/dev/stdin", stdin=file, check=False)
        assert "not open for writing" in result.stderr and read(file.name) == b"input"
    with terminal() as (tty, _):
        result = fs.rcufs("save", fs.path, "/dev/stdout", stdout=tty, check=False)
        assert "terminal" in result.stderr
    for closed in range(3, 7):
        assert "cannot save" in refusal(f"save=/dev/fd/{closed}")


def test_gnu_tar_extracts_everything(mount, scratch, user):
    first, second = mount(user=user), mount(user=user)
    first.call(make_assorted)
    first.rcufs("save", first.path, scratch / "a.tar")
    second.run(*GNU_EXTRACT, scratch / "a.tar")
    assert second.call(layout, "holes") == first.call(layout, "holes")
    found, expected = (fs.call(describe, ".", ["atime"]) for fs in (second, first))
    assert found == expected


@pytest.mark.parametrize("name, magic", [
    ("a.tar", b"./"), ("plain", b"./"), ("a.tar.gz", b"\x1f\x8b"), ("a.TGZ", b"\x1f\x8b"),
    ("a.tar.xz", b"\xfd7zXZ"), ("a.tar.zst", b"\x28\xb5\x2f\xfd"), ("a.tar.bz2", b"BZh")])
def test_the_suffix_chooses_the_compression(mount, scratch, name, magic):
    need_programs("bsdtar", "bzip2", "xz", "zstd")
    data = prose(200_000) + noise(200_000)
    fs = mount()
    fs.call(write, "file", data)
    fs.rcufs("save", fs.path, name, cwd=scratch)
    assert read(scratch / name).startswith(magic)
    for tar in ("tar", "bsdtar"):
        result = ME.run(tar, "-xOf", scratch / name, "./file", text=False)
        assert (result.stdout == data, result.stderr) == (True, b"")
    assert mount(f"load={scratch / name}").call(contents) == {"file": data}


def test_a_socket_is_left_out(mount, scratch):
    fs = mount()
    fs.call(make_socket, "socket")
    fs.call(write, "file")
    fs.rcufs("save", fs.path, scratch / "a.tar")
    assert ME.run("tar", "tf", scratch / "a.tar").stdout.split() == ["./", "./file"]


def test_a_50_pib_sparse_file_makes_a_small_archive(mount, scratch):
    first, extracted = mount(), mount()
    first.call(make_sparse, "huge", 50 * PIB, *range(0, 50 * PIB, PIB // 4))
    first.rcufs("save", first.path, scratch / "a.tar")
    assert os.path.getsize(scratch / "a.tar") < MIB
    extracted.run(*GNU_EXTRACT, scratch / "a.tar")
    for copy in (extracted, mount(f"load={scratch}/a.tar")):
        assert copy.call(layout, "huge") == first.call(layout, "huge")
        assert copy.call(describe)["huge"]["data"] == first.call(describe)["huge"]["data"]


def test_a_deep_tree_makes_the_round_trip(mount, stash, scratch):
    def bottom():
        dig(3000, make=False)
        return read("file")
    deep = stash(tar_bytes(member("d/" * 3000 + "file", b"deep")))
    mount(f"load={deep},save={scratch}/a.tzst",
          prefix=("prlimit", f"--stack={64 * PAGE}")).unmount()
    assert mount(f"load={scratch}/a.tzst").call(bottom) == b"deep"


def test_cold_data_makes_the_round_trip(mount, scratch, user):
    files = {"noise": noise(6 * MIB), "text": prose(6 * MIB)}
    budget = f"size=64m,mem=2m,spill={scratch}"
    first = mount(f"{budget},save={scratch}/a.tar", user)
    for name, data in files.items():
        first.call(write, name, data)
    first.unmount()
    assert (tar_contents(scratch / "a.tar") == files) is True
    assert (mount(f"{budget},load={scratch}/a.tar", user).call(contents) == files) is True


@pytest.mark.write_through
def test_a_full_mount_is_saved(mount, scratch):
    fs = mount("size=1m,nr_inodes=2")
    fs.call(fill, "file")
    fs.rcufs("save", fs.path, scratch / "a.tar")
    assert len(tar_contents(scratch / "a.tar")["file"]) == MIB


def test_a_save_is_one_instant(mount, scratch):
    def count():
        fds = [os.open(name, os.O_WRONLY) for name in ("first", "second")]
        for number in range(10**9):
            for fd in fds:
                os.pwrite(fd, b"%12d" % number, 0)
    fs = mount()
    for name, data in (("first", b"0"), ("between", noise(4 * MIB)), ("second", b"0")):
        fs.call(write, name, data)
    writer = fs.start(count)
    try:
        wait_until(lambda: int(fs.call(read, "second")), "the writer")
        for _ in range(5):
            fs.rcufs("save", fs.path, scratch / "a.tar")
            saved = tar_contents(scratch / "a.tar")
            assert int(saved["first"]) - int(saved["second"]) in (0, 1)
    finally:
        writer.kill()


def test_a_save_keeps_the_mode_of_the_file_and_a_symlink_to_it(mount, scratch):
    fs = mount()
    (scratch / "link.tar").symlink_to("real.tar")
    fs.rcufs("save", fs.path, scratch / "link.tar", umask=0o027)
    assert permissions(scratch / "real.tar") == 0o640
    (scratch / "real.tar").chmod(0o600)
    fs.call(write, "file", b"new")
    fs.rcufs("save", fs.path, scratch / "link.tar")
    assert (scratch / "link.tar").is_symlink() and permissions(scratch / "real.tar") == 0o600
    assert tar_contents(scratch / "real.tar") == {"file": b"new"}


def test_a_save_is_synced_before_it_is_renamed(mount, scratch):
    need_programs("strace")
    fs = mount()
    trace = ME.run("strace", "-e", "trace=fsync,renameat,renameat2", fs.binary, "save", fs.path,
                   scratch / "a.tar", env={"LSAN_OPTIONS": "detect_leaks=0"}).stderr
    assert [line[:5] for line in trace.splitlines()[:3]] == ["fsync", "renam", "fsync"]


def test_a_failed_save_leaves_the_previous_file_and_the_mount(mount, tmpfs, user):
    disk = tmpfs("size=256k", user).path
    fs = mount(f"save={disk}/a.tar", user)
    fs.call(write, "small", b"first")
    fs.rcufs("save", fs.path, disk / "a.tar")
    fs.call(write, "large", noise(MIB))
    for command in (("save", fs.path, disk / "a.tar"), ("unmount", fs.path)):
        result = fs.rcufs(*command, check=False)
        assert result.returncode and "No space left" in result.stderr
        assert os.listdir(disk) == ["a.tar"] and is_mounted(fs.path)
        assert tar_contents(disk / "a.tar") == {"small": b"first"}
    fs.call(os.truncate, "large", 0)
    fs.unmount()
    assert tar_contents(disk / "a.tar") == {"small": b"first", "large": b""}


def test_a_file_size_limit_fails_the_save_and_spares_the_daemon(mount, scratch):
    limited = ("prlimit", f"--fsize={MIB // 4}")
    fs = mount(f"save={scratch}/a.tar", prefix=limited)
    fs.call(write, "file", noise(MIB))
    for words in (["save", fs.path, scratch / "a.tar"], ["unmount", fs.path]):
        assert "File too large" in fs.user.run(*limited, fs.binary, *words, check=False).stderr
    assert fs.call(os.listdir) == ["file"] and not (scratch / "a.tar").exists()
    fs.call(os.unlink, "file")


def test_a_save_without_memory_fails_and_spares_the_daemon(mount, scratch):
    fs = mount(env={"MALLOC_ARENA_MAX": 1})  # other arenas have their address space already
    fs.call(write, "file", b"data")
    fs.rcufs("save", fs.path, scratch / "a.tar")
    limits = resource.prlimit(fs.pid, resource.RLIMIT_AS)
    resource.prlimit(fs.pid, resource.RLIMIT_AS, (fs.proc_status("VmSize") + 2 * MIB, limits[1]))
    result = fs.rcufs("save", fs.path, scratch / "a.tar.xz", check=False)
    resource.prlimit(fs.pid, resource.RLIMIT_AS, limits)
    assert "cannot write the archive: Cannot allocate memory" in result.stderr
    fs.rcufs("save", fs.path, scratch / "a.tar.xz")
    assert tar_contents(scratch / "a.tar.xz") == {"file": b"data"}


def test_run_saves_and_fails_loudly_if_it_cannot(rcufs, tmpfs, user):
    disk = tmpfs("size=256k", user).path
    run = (rcufs, "run", "-o", f"save={disk}/a.tar", "--", "sh", "-c")
    user.run(*run, 'echo kept > "$RCUFS_DIR/file"')
    result = user.run(*run, 'head -c 1M /dev/urandom > "$RCUFS_DIR/file"', check=False)
    assert result.returncode == 125 and "No space left" in result.stderr
    assert tar_contents(disk / "a.tar") == {"file": b"kept\n"}


def test_a_target_that_will_not_work_is_refused_at_mount_time(refusal, mountpoint, scratch):
    at = mountpoint(USER)
    (at / "below").mkdir(0o777)
    (scratch / "locked").mkdir(0o555)
    (scratch / "read-only").touch(0o444)
    (scratch / "way in").symlink_to(at)
    (scratch / "link").symlink_to(at / "a.tar")
    os.mkfifo(scratch / "fifo")
    for target, cause in [("absent/a.tar", "No such file"), ("locked/a.tar", "Permission denied"),
                          ("read-only", "Permission denied"), ("locked", "Is a directory"),
                          ("fifo", "not a regular file"), ("a.zip", "use .tar"),
                          (at / "a.tar", "inside the mount"), (at / "below/a", "inside the mount"),
                          ("way in/a.tar", "inside the mount"), ("link", "inside the mount")]:
        assert cause in refusal(f"save={scratch / target}", USER, at), target


def test_a_live_mount_is_not_saved_into_itself(fs):
    result = fs.rcufs("save", fs.path, fs.path / "a.tar", check=False)
    assert result.returncode and "inside the mount" in result.stderr
    assert fs.call(os.listdir) == []


@contextlib.contextmanager
def terminal():
    """Yields a terminal's descriptor, and a function that returns all it has shown."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def screen():
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(ours, MIB))
        return bytes(shown)
    yield theirs, screen
    os.close(ours)
    os.close(theirs)


def test_a_slow_load_shows_progress_on_a_terminal(rcufs, mountpoint, scratch):
    path = mountpoint()
    os.mkfifo(scratch / "pipe")
    with terminal() as (tty, screen):
        command = ME.popen(rcufs, path, "-o", f"load={scratch}/pipe", stderr=tty)
        with open(scratch / "pipe", "wb", buffering=0) as pipe:
            data = tar_bytes(member("file", noise(MIB)))
            pipe.write(data[:MIB])
            wait_until(lambda: b"MiB" in screen(), "progress")
            pipe.write(data[MIB:])
        assert command.wait() == 0
    ME.run(rcufs, "unmount", path)


def test_a_slow_save_shows_progress_and_can_be_interrupted(mount, scratch):
    fs = mount()
    fs.call(write, "file", noise(16 * MIB))
    fs.sh("for n in $(seq 40); do cp --reflink=auto file copy$n; done")
    (scratch / "out").mkdir()
    with terminal() as (tty, screen):
        command = ME.popen(fs.binary, "save", fs.path, scratch / "out/a.tar.xz", stderr=tty)
        wait_until(lambda: b"MiB" in screen(), "progress")
        command.kill()
        command.wait()
    assert os.listdir(scratch / "out") == []
    fs.unmount()
