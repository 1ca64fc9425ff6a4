"""What each way of syncing makes durable, and what it leaves for a crash to lose."""

import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from crashes import crash, durable, fsync, journal, strict
from harness import BUILD, ME, as_root, need_programs

PAGE = 4096
PRELUDE = """
import ctypes, mmap, os
os.chdir(os.environ["RCUFS_DIR"])
f, log = os.open("f", os.O_RDWR), os.open("log", os.O_RDWR)
syncfs = ctypes.CDLL(None).syncfs
"""
KEPT = '[ ! -s "$RCUFS_OUTPUT" ] || grep -qa new f'


@pytest.fixture
def verdict(namespace, rcufs):
    """Runs a crashtest of Python statements, or of a command, on the files f and log."""
    def run(program, check, *flags, user=ME):
        command = program if isinstance(program, list) else [
            sys.executable, "-uS", "-c", PRELUDE + program]
        result = user.run(
            rcufs, "crashtest", *flags, "--setup",
            'cd "$RCUFS_DIR"; head -c 65536 /dev/zero > f; touch log', "--check",
            f'cd "$RCUFS_DIR"; {check}', "--", *command, check=False, env={"RCUFS": rcufs})
        assert result.returncode in (0, 1) and "seccomp" not in result.stderr, result.stderr
        return "fails" if result.returncode else "passes"
    return run


@as_root
@journal
@pytest.mark.parametrize("change", [None, lambda: Path("clean").write_bytes(b"new")])
def test_a_journal_is_committed_only_as_far_as_the_files_last_change(inside, change):
    durable(inside, {"a": b"1", "clean": b"old"})
    os.rename("a", "b")
    if change:
        change()
    os.rename("b", "c")
    fsync("clean")
    assert set(crash(inside)) == {"b" if change else "a", "clean"}


@as_root
@journal
def test_fdatasync_commits_no_journal_for_a_size_that_has_come_back(inside):
    durable(inside, {"a": b"1", "f": b"old"})
    os.rename("a", "b")
    os.truncate("f", 100)
    os.truncate("f", 3)
    fsync("f", os.fdatasync)
    assert set(crash(inside)) == {"a", "f"}


@as_root
@strict
def test_syncing_a_removed_file_keeps_nothing(inside):
    durable(inside, {"f": b"old"})
    with open("f", "r+b", buffering=0) as file:
        os.unlink("f")
        file.write(b"new")
        os.fsync(file.fileno())
    assert crash(inside) == {"f": b"old"}


def test_a_failed_msync_does_not_narrow_the_next_fsync(verdict):
    program = f"""
pages = mmap.mmap(f, 0)
os.system('$RCUFS fault . --op write --errno EIO --times 1')
pages[0] = 1
try:
    pages.flush(0, 1)
except OSError:
    os.pwrite(f, b'new', {4 * PAGE})
    os.fsync(f)
    print()
else:
    raise SystemExit(9)"""
    assert verdict(program, KEPT) == "passes"


def test_one_write_can_leave_a_file_at_any_page(verdict, scratch):
    verdict(f"os.write(log, b'x' * {3 * PAGE + 1})", f"wc -c < log >> {scratch}/sizes",
            "--seeds", 200)
    assert set(map(int, (scratch / "sizes").read_text().split())) == {
        0, PAGE, 2 * PAGE, 3 * PAGE, 3 * PAGE + 1}


def write_at_random(dice):
    """Returns the file's bytes, and the pages that have not changed since a sync covered them."""
    data, synced = bytearray(), set()
    plain, synchronous = (os.open("f", os.O_RDWR | flag) for flag in (0, os.O_DSYNC))
    for _ in range(dice.randrange(2, 10)):
        offset, length = dice.randrange(8 * PAGE), dice.choice([10, PAGE, 5 * PAGE])
        how = dice.choice(["plain", "plain", "synchronous", "synchronous", "truncate"])
        if how == "truncate":
            os.ftruncate(plain, offset)
            synced = {page for page in synced if page < min(offset, len(data)) // PAGE}
            data = data[:offset].ljust(offset, b"\0")
            continue
        new = dice.randbytes(length)
        os.pwrite(plain if how == "plain" else synchronous, new, offset)
        if offset + length > len(data):
            synced.discard(len(data) // PAGE)
        data = data.ljust(offset, b"\0")
        data[offset:offset + length] = new
        pages = set(range(offset // PAGE, (offset + length - 1) // PAGE + 1))
        synced = synced - pages if how == "plain" else synced | pages
    os.close(plain)
    os.close(synchronous)
    return bytes(data), synced


@as_root
@strict
def test_a_synchronous_write_keeps_its_own_pages_among_any_others(inside):
    losses = 0
    for number in range(60):
        durable(inside, {"f": b""})
        data, synced = write_at_random(random.Random(number))
        left = crash(inside, number if number % 3 else None)["f"]
        for page in synced:
            assert left[page * PAGE:][:PAGE] == data[page * PAGE:][:PAGE], (number, page)
        losses += bool(synced) and left != data
    assert losses > 10


@pytest.mark.parametrize("sync", [
    "os.pwrite(os.open('f', os.O_RDWR | os.O_DSYNC), b'head', {})",
    "os.pwritev(f, [b'head'], {}, os.RWF_SYNC)",
    "m = mmap.mmap(f, 0, offset=4096); m[:4] = b'head'; m.flush({} - 4096, 4096)",
], ids=["O_DSYNC", "RWF_SYNC", "msync"])
@pytest.mark.parametrize("offset, expected", [(2 * PAGE, "passes"), (3 * PAGE, "fails")])
def test_a_sync_of_a_range_covers_that_range_alone(verdict, sync, offset, expected):
    write = f"os.pwrite(f, b'.' * {PAGE + 100} + b'new' + b'.' * {2 * PAGE}, {PAGE})"
    assert verdict(f"{write}; {sync.format(offset)}; print()", KEPT) == expected


def test_a_sync_that_follows_one_of_a_range_covers_the_whole_file(verdict):
    assert verdict("os.pwrite(f, b'new', 9000); os.pwritev(f, [b'head'], 0, os.RWF_DSYNC)\n"
                   "mmap.mmap(f, 0).flush(0, 1); os.fdatasync(f); print()", KEPT) == "passes"


@pytest.mark.parametrize("flag, expected", [(os.O_DSYNC, "passes"), (0, "fails")])
def test_an_asynchronous_direct_write_is_durable_if_it_asks_to_be(verdict, flag, expected):
    script = f'{BUILD}/tests/mount/aio_write "$RCUFS_DIR/f" {flag} new && echo'
    assert verdict(["sh", "-c", script], KEPT) == expected


@pytest.mark.parametrize("call, expected", [
    ("syncfs(log)", "passes"), ("syncfs(os.open('/proc', 0))", "fails"),
    ("os.system('$RCUFS snapshot . s')", "fails")])
def test_syncfs_of_the_mount_makes_everything_durable(verdict, user, call, expected):
    assert verdict(f"os.write(f, b'new'); {call}; print()", KEPT, user=user) == expected


def test_a_static_programs_sync_is_seen_and_has_a_crash_point_before_it(verdict):
    need_programs("busybox")
    command = [shutil.which("busybox"), "sh", "-c",
               'cd "$RCUFS_DIR"; echo new > f; busybox sync; echo']
    assert verdict(command, KEPT) == "passes"
    assert verdict(command, "[ -s f ]") == "fails"


def test_there_is_no_verdict_if_the_watcher_dies(namespace, rcufs):
    """The watcher is the child of crashtest that holds the seccomp listener."""
    script = """touch "$RCUFS_DIR/f"; sync -f "$RCUFS_DIR"
        for pid in $(pgrep -P "$TESTER"); do
            if ls -l /proc/$pid/fd | grep -q seccomp; then kill -KILL $pid; fi
        done"""
    result = ME.run("sh", "-c", 'TESTER=$$ exec "$0" crashtest --check true -- sh -c "$1"', rcufs,
                    script, check=False)
    assert result.returncode == 125 and "watches the command" in result.stderr


def test_a_command_that_cannot_be_watched_gets_a_warning(namespace, rcufs):
    """A process can have only one seccomp listener, and here the outer crashtest has it."""
    touch = ["sh", "-c", 'touch "$RCUFS_DIR/f"']
    inner = [rcufs, "crashtest", "--check", "true", "--", *touch]
    result = ME.run(rcufs, "crashtest", "--check", "true", "--", "sh", "-c",
                    touch[2] + '; exec "$@"', "sh", *inner)
    assert result.stderr.count("cannot watch system calls") == 1


def test_no_seccomp_leaves_privileges_alone_and_says_what_it_misses(namespace, rcufs, user):
    script = 'touch "$RCUFS_DIR/f"; grep -q "NoNewPrivs:.0" /proc/self/status'
    result = user.run(rcufs, "crashtest", "--no-seccomp", "--check", "true", "--", "sh", "-c",
                      script)
    assert "sync and syncfs make nothing durable" in result.stderr


STORE = "m[:3] = b'new'"


@pytest.mark.parametrize("record", ["os.write(log, b'undo'); os.fsync(log)",
                                    "os.pwritev(log, [b'undo'], 0, os.RWF_DSYNC)"])
def test_a_mapped_page_can_reach_the_disk_before_the_log(verdict, record):
    check = "! grep -qa new f || grep -q undo log"
    assert verdict(f"m = mmap.mmap(f, 0); {STORE}; {record}; m.flush()", check) == "fails"
    assert verdict(f"m = mmap.mmap(f, 0); {record}; {STORE}; m.flush()", check) == "passes"
