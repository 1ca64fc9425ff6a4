"""`rcufs fault`"""

import errno
import mmap
import os
import subprocess
import time
from pathlib import Path

import pytest

from crashes import crash, durable, fsync, strict
from files import fails
from harness import KERNEL, KIB, as_root, wait_until

pytestmark = pytest.mark.write_through


def add(fs, words, *more):
    fs.rcufs("fault", fs.path, *words.split(), *more)


def fired(fs):
    lines = fs.rcufs("fault", "--list", fs.path).stdout.splitlines()
    return [int(line.rpartition(": fired ")[2].split()[0]) for line in lines]


def append(path):
    """Returns the errno, or 0."""
    try:
        with open(path, "ab", 0) as file:
            file.write(b"x")
    except OSError as error:
        return error.errno
    return 0


OPERATIONS = {
    "read": lambda: Path("f").read_bytes(),
    "write": lambda: os.pwrite(os.open("f", os.O_WRONLY), b"new", 0),
    "fsync": lambda: fsync("f"),
    "create": lambda: Path("new").touch(),
    "mkdir": lambda: os.mkdir("d"),
    "rename": lambda: os.rename("g", "h"),
    "unlink": lambda: os.unlink("i"),
    "truncate": lambda: os.truncate("f", 1),
    "fallocate": lambda: os.posix_fallocate(os.open("f", os.O_WRONLY), 0, 9000),
}


@as_root
@strict
@pytest.mark.parametrize("op", OPERATIONS)
def test_a_rule_fails_its_operation_alone_and_that_changes_nothing(inside, op):
    def state():
        return {path.name: (path.read_bytes(), path.stat().st_ctime_ns)
                for path in Path().iterdir()}

    durable(inside, dict.fromkeys("fgi", b"old"))
    before = state()
    add(inside, f"--op {op} --errno EDQUOT")
    # Newer kernels can turn the error of any read through the page cache into EIO.
    with fails(errno.EDQUOT, *[errno.EIO] * (op == "read" and KERNEL >= (6, 19))):
        OPERATIONS[op]()
    assert fired(inside) == [1]
    inside.rcufs("fault", "--clear", inside.path)
    assert state() == before and fired(inside) == []

    add(inside, f"--op {op} --errno EDQUOT")
    for other in OPERATIONS.keys() - {op}:
        OPERATIONS[other]()
    assert fired(inside) == [0]


@as_root
@pytest.mark.parametrize("length", [10, 8192])
def test_a_refused_write_is_not_stored_whatever_the_kernel_has_cached(inside, length):
    old = b"o" * 8192
    Path("f").write_bytes(old)
    add(inside, "--op write --errno EIO")
    with fails(errno.EIO):
        os.pwrite(os.open("f", os.O_WRONLY), b"n" * length, 0)
    stored = mmap.mmap(-1, len(old))
    os.preadv(os.open("f", os.O_RDONLY | os.O_DIRECT), [stored], 0)
    assert stored[:] == old
    inside.rcufs("fault", "--clear", inside.path)
    assert Path("f").read_bytes() == old


@pytest.mark.parametrize("name", ["ENOSPC", "eio", "EAGAIN", "EINTR", "EWOULDBLOCK"])
def test_any_errno_reaches_the_caller_on_any_mount(inside, name):
    add(inside, f"--op mkdir,write --errno {name} --after 1 --times 2")
    number = getattr(errno, name.upper())
    os.mkdir("passes")
    for _ in range(2):
        with fails(number):
            os.mkdir("fails")
    assert append("f") == 0 and fired(inside) == [2]
    assert inside.stats()["refusals"] == 0


@as_root
def test_a_chance_is_decided_by_its_seed(inside):
    def results(words):
        add(inside, f"--op write --errno EIO {words}")
        found = [append("f") for _ in range(200)]
        assert fired(inside) == [found.count(errno.EIO)]
        inside.rcufs("fault", "--clear", inside.path)
        return found

    first = results("--chance 0.25 --seed 1")
    assert 25 < first.count(errno.EIO) < 75
    assert first == results("--chance 25% --seed 1") != results("--chance .25 --seed 2")


@as_root
@pytest.mark.parametrize("glob", ["db/*.wal", "/db/*.wal", "./db/*.wal", "{}/db/*.wal", "*b/?.wal"])
def test_a_path_runs_from_the_root_however_it_is_typed(inside, glob):
    os.mkdir("db")
    add(inside, "--op write --errno EIO --path", glob.format(inside.path))
    assert [append(name) for name in ("db/1.wal", "db/1.dat", "1.wal")] == [errno.EIO, 0, 0]


def test_a_path_that_repeats_a_relative_mount_point_is_ambiguous(inside):
    name = inside.path.name

    def rule(glob):
        return inside.user.run(inside.binary, "fault", name, "--op=write", "--errno=EIO",
                               "--path", glob, cwd=inside.path.parent, check=False)
    for glob in (f"{name}/a", f"./{name}/a"):
        assert "leave the mount point out" in rule(glob).stderr
    assert rule(f"/{name}/b").returncode == 0
    os.mkdir(name)
    assert rule(f"{name}/a").returncode == 0
    assert [append(path) for path in (f"{name}/a", f"{name}/b", "a")] == [errno.EIO, errno.EIO, 0]


@as_root
@strict
def test_a_path_follows_renames_links_rollbacks_and_crashes(inside):
    durable(inside, {"bad/old": b"", "good/f": b"", "good/g": b""})
    inside.rcufs("snapshot", inside.path, "s")
    add(inside, "--op write --errno EIO --path bad/*")
    assert (append("bad/old"), append("good/f"), append("good/g")) == (errno.EIO, 0, 0)
    os.link("good/f", "bad/link")
    assert append("good/f") == errno.EIO
    os.unlink("bad/link")
    assert append("good/f") == 0
    os.rename("good", "bad/deep")
    os.rename("bad/old", "out")
    assert (append("bad/deep/g"), append("out")) == (errno.EIO, 0)
    crash(inside)
    assert (append("bad/old"), append("good/g")) == (errno.EIO, 0)
    os.rename("bad", "moved")
    assert append("moved/old") == 0
    inside.rcufs("rollback", inside.path, "s")
    descriptor = os.open("bad/old", os.O_WRONLY)
    with fails(errno.EIO):
        os.write(descriptor, b"x")
    os.unlink("bad/old")
    os.write(descriptor, b"x")


@as_root
@strict
def test_a_rule_matches_either_name_of_a_rename_and_a_synced_directory(inside):
    durable(inside, {"a": b"", "b": b"", "d": None})
    add(inside, "--op rename --errno EIO --path a")
    add(inside, "--op fsync --errno EIO --path .")
    for names in ("ac", "ba"):
        with fails(errno.EIO):
            os.rename(*names)
    os.rename("b", "c")
    fsync("d")
    with fails(errno.EIO):
        fsync(".")
    assert crash(inside) == {"a": b"", "b": b"", "d": None}


@as_root
@pytest.mark.parametrize("size", [100, 1024 * KIB])
@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["cached", "direct"])
def test_one_failed_read_reaches_its_caller_past_the_cache_and_readahead(inside, size, flags):
    for name in ("f", "other"):
        Path(name).write_bytes(b"x" * size)
        Path(name).read_bytes()
    add(inside, "--op read --path f --errno EIO --times 1")
    descriptor, page = os.open("f", os.O_RDONLY | flags), mmap.mmap(-1, 4096)
    with fails(errno.EIO):
        os.preadv(descriptor, [page], 0)
    assert os.preadv(descriptor, [page], 0) == min(size, 4096)
    reads = inside.stats()["requests"]["read"]["count"]
    Path("other").read_bytes()
    assert inside.stats()["requests"]["read"]["count"] == reads


@as_root
def test_copy_file_range_is_a_read_and_a_write(inside):
    Path("a").write_bytes(b"data")
    source, target = os.open("a", os.O_RDONLY), os.open("b", os.O_WRONLY | os.O_CREAT)
    add(inside, "--op read --path a --errno EIO --times 1")
    add(inside, "--op write --path b --errno ENOSPC --times 1")
    for number in (errno.EIO, errno.ENOSPC):
        with fails(number):
            os.copy_file_range(source, target, 4)
    assert os.copy_file_range(source, target, 4) == 4


@as_root
@pytest.mark.parametrize("kind", ["strict", "journal"])
@pytest.mark.parametrize("seed", [None, 15], ids=["no seed", "all survives"])
def test_a_failed_fsync_loses_the_data_although_the_next_succeeds(mount, user, kind, seed):
    fs = mount(f"crash={kind}", user)
    old, lost, new = (letter * 4096 for letter in (b"o", b"l", b"n"))

    def scenario():
        durable(fs, {"overwritten": old * 3, "appended": old, "retried": old, "redirtied": old})
        files = {name: os.open(name, os.O_RDWR) for name in os.listdir()}
        add(fs, "--op fsync --errno EIO --times 4")
        for name, descriptor in files.items():
            os.pwrite(descriptor, lost, 0 if name == "redirtied" else 4096)
            with fails(errno.EIO):
                os.fsync(descriptor)
        os.pwrite(files["overwritten"], new, 8192)
        os.pwrite(files["retried"], new, 4096)
        os.pwrite(files["redirtied"], b"n", 0)
        for descriptor in files.values():
            os.fsync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        assert Path("overwritten").read_bytes() == old + lost + new
        assert crash(fs, seed) == {"overwritten": old + old + new, "appended": old,
                                   "retried": old + new, "redirtied": b"n" + lost[1:]}
    fs.call(scenario)


@as_root
@pytest.mark.options("threads=1")
def test_a_delay_lasts_its_time(inside):
    add(inside, "--op write --delay 150 --times 1")
    start = time.monotonic()
    assert append("f") == 0
    assert time.monotonic() - start >= 0.15
    assert Path("f").read_bytes() == b"x"


@as_root
@pytest.mark.options("threads=1,crash=strict")
@pytest.mark.parametrize("release", [["fault", "--clear"], ["crash"]], ids=" ".join)
def test_delayed_requests_hold_up_nothing_else_and_can_be_released(inside, release):
    names = [f"slow{number}" for number in range(8)]
    durable(inside, dict.fromkeys(names, b""))
    add(inside, "--op write --path slow* --delay 60000")
    # Not threads: each command would inherit their files, and before Linux 6.16 a close waits.
    writers = [inside.user.popen("sh", "-c", f"env printf x >> {name}", cwd=inside.path,
                                 env={"LC_ALL": "C"}, stderr=subprocess.PIPE) for name in names]
    wait_until(lambda: fired(inside) == [8], "the writers")
    assert append("quick") == 0
    inside.rcufs("snapshot", inside.path, "s")
    assert [writer.poll() for writer in writers] == [None] * 8
    inside.rcufs(*release, inside.path)
    for writer in writers:
        failed = b"Input/output error" in writer.communicate()[1]
        assert (failed, writer.returncode) == ((True, 1) if release == ["crash"] else (False, 0))


def test_a_daemon_with_a_delayed_request_ends_at_once(mount):
    fs = mount()
    add(fs, "--op mkdir --delay 60000")
    child = fs.user.popen("mkdir", fs.path / "d")
    wait_until(lambda: fired(fs) == [1], "the request")
    fs.daemon.terminate()
    assert fs.wait() == 0
    child.wait(10)


def test_the_list_shows_each_rule_safely(mount):
    fs = mount()
    add(fs, "--op unlink,WRITE --errno enospc --after 2 --times 3 --chance .5 --seed 9 --path",
        "a\033[2J*")
    add(fs, "--op mkdir --delay 1")
    fs.sh("mkdir d")
    first, second = fs.rcufs("fault", "--list", fs.path).stdout.splitlines()
    assert "\033" not in first and first.startswith("--op write,unlink --path 'a")
    assert first.endswith(" --errno ENOSPC --after 2 --times 3 --chance 0.5 --seed 9: "
                          "fired 0 times")
    assert second == "--op mkdir --delay 1: fired 1 time"


def test_a_bad_rule_is_refused_with_its_cause(mount):
    fs, frozen = mount(), mount("ro")
    add(fs, "--op mkdir --errno EIO")
    for where, words, cause in [
            (fs, "--op open --errno EIO", "unknown operation 'open'"),
            (fs, "--op write, --errno EIO", "unknown operation ''"),
            (fs, "--op write --errno ENOSPACE", "unknown errno 'ENOSPACE'"),
            (fs, "--op write --errno 5", "takes a name"),
            (fs, "--op write --errno ENOSYS", "stop sending"),
            (fs, "--op write", "one of --errno, --delay"),
            (fs, "--op write --short --errno EIO", "one of --errno, --delay"),
            (fs, "--op read --short", "only a write can be short"),
            (fs, "--op read,write --corrupt", "only a read can be corrupted"),
            (fs, "--op write --crash", "crash=strict"),
            (fs, "--op close --errno EIO", "crash=strict"),
            (fs, "--op write --errno EIO --delay 1", "one of --errno, --delay"),
            (fs, "--errno EIO", "--op is missing"),
            (fs, "--op write --op read --errno EIO", "--op is given twice"),
            (fs, "--op write --delay 60001", "60000"),
            (fs, "--op write --errno EIO --after -1", "--after"),
            (fs, "--op write --errno EIO --chance 5", "--chance"),
            (fs, "--op write --errno EIO --chance nan", "--chance"),
            (fs, "--op write --errno EIO --seed 1", "--seed needs --chance"),
            (fs, "--op write --errno EIO --path " + "x" * 2000, "1023 bytes"),
            (fs, "--list --op write", "alone"),
            (fs, "--op write,fsync --errno EIO", "never fire: fsync reaches only"),
            (fs, "--op write --errno EIO --times 0", "never fire"),
            (fs, "--op write --errno EIO --chance 0", "never fire"),
            (fs, "--op write --delay 0", "never fire"),
            (fs, "--op write --errno EIO --path=", "never fire"),
            (fs, "--op write --errno EIO --path d/", "never fire"),
            (fs, "--op write --errno EIO --path ../f", "never fire"),
            (fs, "--op write --errno EIO --path /", "never fire"),
            (fs, "--op mkdir --errno ENOSPC --path d", "never fire: an earlier one"),
            (frozen, "--op write --errno EIO", "never fire: the mount is read-only")]:
        result = where.rcufs("fault", where.path, *words.split(), check=False)
        assert result.returncode in (1, 2) and cause in result.stderr, words
    assert fired(fs) == [0] and fired(frozen) == []


@strict
def test_a_rule_fails_a_close_however_many_came_before(inside):
    durable(inside, {"f": b"old", "g": b"old"})
    add(inside, "--op close --path f --errno EDQUOT --times 1")
    assert append("g") == 0
    descriptor = os.open("f", os.O_WRONLY)
    assert os.write(descriptor, b"new") == 3
    with fails(errno.EDQUOT):
        os.close(descriptor)
    assert Path("f").read_bytes() == b"new"


@pytest.mark.parametrize("size", [2, 100, 3 * 4096, 20001])
@as_root
def test_a_short_write_stores_the_first_half_and_says_so(inside, size):
    Path("f").write_bytes(b"o" * 30000)
    add(inside, "--op write --short --times 1")
    descriptor = os.open("f", os.O_RDWR)
    assert os.pwrite(descriptor, b"o", 0) == 1 and fired(inside) == [0]
    count = os.pwrite(descriptor, b"n" * size, 0)
    assert 0 < count <= size // 2
    expected = (b"n" * count).ljust(30000, b"o")
    assert Path("f").read_bytes() == expected
    inside.drop_caches()
    assert Path("f").read_bytes() == expected
    assert os.pwrite(descriptor, b"n" * size, 0) == size


def flipped_bits(first, second):
    assert len(first) == len(second)
    return bin(int.from_bytes(first, "big") ^ int.from_bytes(second, "big")).count("1")


def test_a_corrupt_read_has_the_bit_flipped_that_the_seed_picks(inside):
    data = os.urandom(3000)
    Path("f").write_bytes(data)
    seen = []
    for seed in (1, 1, 2):
        add(inside, f"--op read --corrupt --seed {seed}")
        seen.append(Path("f").read_bytes())
        assert flipped_bits(seen[-1], data) == 1
        inside.rcufs("fault", "--clear", inside.path)
        assert Path("f").read_bytes() == data
    assert seen[0] == seen[1] != seen[2]

    add(inside, "--op read --path f --corrupt")
    os.copy_file_range(os.open("f", os.O_RDONLY), os.open("g", os.O_WRONLY | os.O_CREAT), 3000)
    assert flipped_bits(Path("g").read_bytes(), data) == 1


@strict
@pytest.mark.parametrize("restorer", [["crash"], ["fault", "--clear"]], ids=" ".join)
def test_nothing_gets_past_the_operation_that_cuts_the_power(inside, restorer):
    durable(inside, {"f": b"", "g": b"old"})
    add(inside, "--op fsync --after 1 --crash")
    assert append("f") == 0
    fsync("f")
    assert append("f") == 0
    for attempt in (lambda: fsync("f"), lambda: fsync("f"), lambda: os.unlink("g"),
                    lambda: os.chmod("g", 0o600), lambda: os.setxattr("g", "user.a", b"")):
        with fails(errno.EIO):
            attempt()
    assert "cut the power" in inside.rcufs("sync", inside.path, check=False).stderr
    assert fired(inside) == [1]

    inside.rcufs(*restorer, inside.path)
    assert Path("f").read_bytes() == b"x" and append("g") == 0
    fsync("g")
    assert crash(inside) == {"f": b"x", "g": b"oldx"}
