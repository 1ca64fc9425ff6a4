"""The writeback option: what write(2) has acknowledged is stored, and everybody sees it."""

import contextlib
import errno
import faulthandler
import json
import mmap
import os
import resource
import signal
import time

import pytest

from archives import saved_text
from files import (ACCESS_ACL, BLOCK, PAGE, assert_holds, extents, fails, fill, make_twin, noise,
                   opened, read, stored, used, write)
from harness import (KIB, ME, MIB, MS_BIND, OTHER, ROOT, as_root, as_user, need_root, sys_mount,
                     wait_until)
from soak_model import acl_bytes

pytestmark = pytest.mark.options("writeback")

SIZE = 4 * MIB
CHUNK = noise(32 * KIB)
# The documented bound: what the kernel keeps dirty, and a call in progress for each writer.
OVERDRAFT = os.sysconf("SC_PHYS_PAGES") * PAGE // 256 + 8 * MIB


@contextlib.contextmanager
def dirty(path, data, offset=0):
    """A descriptor of a file whose bytes are still in the kernel's cache."""
    with opened(path) as fd:
        for at in range(0, len(data), 1000):
            os.pwrite(fd, data[at:at + 1000], offset + at)
        yield fd


def make_full():
    accepted = fill("filler", CHUNK)
    assert os.statvfs(".").f_bavail == 0
    return accepted


def test_small_writes_send_no_request(mount):
    fs = mount("writeback")
    with opened(fs.path / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        for _ in range(5000):
            os.write(fd, b"line\n")
    assert sum(entry["count"] for entry in fs.stats()["requests"].values()) < 100
    assert_holds(fs.path / "log", b"line\n" * 5000)


@pytest.mark.parametrize("writers, per_file", [(1, None), (8, None), (4, 1), (4, 3)],
                         ids=["one writer", "eight writers", "new files", "new longer files"])
def test_a_full_mount_refuses_writes_and_keeps_all_that_it_accepted(mount, writers, per_file):
    fs = mount(f"writeback,size={SIZE}")

    def write_until_refused(name):
        sizes, refusals = {}, 0
        while refusals < 50:
            path = f"{name}-{len(sizes) if per_file else 0}"
            sizes.setdefault(path, 0)
            with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
                try:
                    for _ in range(per_file or SIZE):
                        sizes[path] += os.write(fd, CHUNK)
                        assert sizes[path] < SIZE + OVERDRAFT
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    refusals += 1
            assert len(sizes) * len(CHUNK) < SIZE + OVERDRAFT
        return sizes

    def look():
        while True:
            for name in os.listdir(".")[:8]:
                os.stat(name)
    looker = fs.start(look)
    try:
        children = [fs.start(write_until_refused, number) for number in range(writers)]
        sizes = {path: size for child in children for path, size in child.result().items()}
    finally:
        looker.kill()
    for path, size in sizes.items():
        assert stored(fs.path / path) == CHUNK * (size // len(CHUNK)), path
    assert SIZE <= sum(sizes.values()) <= SIZE + OVERDRAFT
    assert fs.stats()["lost"] == 0


@pytest.mark.options(f"writeback,size={SIZE}")
@pytest.mark.parametrize("before", [
    lambda fd: None, os.fstat, lambda fd: os.fchmod(fd, 0o600), lambda fd: os.utime(fd),
    lambda fd: os.ftruncate(fd, MIB), lambda fd: os.link("old", "link"),
    lambda fd: os.listdir("."), lambda fd: os.pread(fd, PAGE, 0),
], ids=["open", "stat", "chmod", "utime", "truncate", "link", "list", "read"])
@as_root
def test_no_reply_lets_a_write_into_a_full_mount(inside, before):
    write("old", b"x" * 2 * PAGE)
    make_full()
    inside.drop_caches()
    with opened("old") as fd:
        before(fd)
        with fails(errno.ENOSPC):
            os.pwrite(fd, CHUNK, MIB)


@pytest.mark.options(f"writeback,size={SIZE}")
def test_a_full_mount_can_be_read_and_emptied(inside):
    write("old", b"text")
    accepted = make_full()
    with opened("new") as fd, fails(errno.ENOSPC):
        os.write(fd, b"x")
    assert inside.sh("stat old new >/dev/null; cat old new; wc -c <filler") == f"text{accepted}\n"
    os.unlink("filler")
    write("new", CHUNK)
    assert_holds("new", CHUNK)


def test_a_reader_that_is_slow_to_fall_asleep_is_no_writer(mount):
    cpu = min(os.sched_getaffinity(0))
    fs = mount(f"writeback,size={SIZE}", prefix=["taskset", "-c", cpu])
    write(fs.path / "f", b"text")
    fs.call(make_full)

    def read_giving_way():
        os.sched_setaffinity(0, [cpu])
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        with opened("f") as fd:
            for _ in range(20):
                assert os.pread(fd, PAGE, 0) == b"text"
    fs.call(read_giving_way)


def test_a_file_of_the_same_number_elsewhere_makes_no_reader_a_writer(mount, tmpfs, scratch):
    need_root("to hide the reader's system call")
    full = mount(f"writeback,size={SIZE}")
    write(full.path / "f", b"text")
    twin = make_twin(full.path / "f", tmpfs().path)
    full.call(make_full)
    write(scratch / "syscall", b"-1\n")

    def read_beside_the_other():
        sys_mount(scratch / "syscall", f"/proc/{os.getpid()}/syscall", flags=MS_BIND)
        with opened(twin):
            assert read("f") == b"text"
        with opened("f", os.O_RDONLY), opened("f") as fd, fails(errno.ENOSPC):
            os.write(fd, b"more")
    full.call(read_beside_the_other)


@pytest.mark.options(f"writeback,size={SIZE}")
def test_space_that_is_reserved_stops_writers_too(inside):
    with dirty("log", b"first") as log, opened("reserved") as fd:
        os.posix_fallocate(fd, 0, SIZE - used())
        with fails(errno.ENOSPC):
            os.write(log, b"second")
    assert_holds("log", b"first")


def test_commands_see_the_writes_to_an_open_file(inside, scratch):
    os.mkdir("d")
    with dirty("d/f", b"one") as fd:
        inside.rcufs("snapshot", inside.path / "d", "s")
        os.pwrite(fd, b"two", 0)
        assert "f" in inside.rcufs("diff", inside.path / "d", "s").stdout
        os.pwrite(fd, b"three", 0)
        inside.rcufs("clone", inside.path / "d", inside.path / "copy")
        os.pwrite(fd, b"four!!", 0)
        inside.rcufs("save", inside.path, scratch / "a.tar")
        os.pwrite(fd, b"five, which is longer", 0)
        inside.rcufs("rollback", inside.path / "d", "s")
        assert_holds("d/f", b"one")
    assert_holds("d/f", b"one")
    assert_holds("copy/f", b"three")
    assert saved_text(scratch / "a.tar", "d/f") == "four!!"


@pytest.mark.parametrize("offset", [0, 8 * MIB], ids=["dense", "sparse"])
@pytest.mark.parametrize("own_stat", [False, True])
def test_programs_see_the_writes_to_an_open_file(inside, scratch, offset, own_stat):
    data = noise(200 * KIB)
    whole = bytes(offset) + data
    for name, command in {"du": "test $(du -k du | cut -f1) -ge 200 && cat du >{}",
                          "cp": "cp cp {}", "sparse": "cp --sparse=always sparse {}",
                          "inner": "cp inner inner2; cat inner2 >{}",
                          "tar": "tar -cS tar | tar -xO >{}"}.items():
        with dirty(name, data, offset) as fd:
            if own_stat:
                assert os.fstat(fd).st_blocks
            assert [end for start, end in extents(fd) if start <= offset] == [len(whole)]
            inside.sh(command.format(scratch / "out"))
            assert read(scratch / "out") == whole, name


def test_du_follows_a_file_as_it_grows(inside):
    with opened("f") as fd:
        for step in range(1, 4):
            os.write(fd, noise(512 * KIB))
            assert inside.sh("du -k f") == f"{step * 512}\tf\n"


def test_a_copy_of_the_hole_before_dirty_pages_is_whole(inside):
    with dirty("from", b"tail", MIB) as source, opened("to") as target:
        assert os.copy_file_range(source, target, 2 * PAGE, 0, 0) == 2 * PAGE
    assert_holds("to", bytes(2 * PAGE))


@as_root
def test_times_are_those_of_the_write_and_not_of_its_arrival(inside, scratch):
    os.mkdir("before")
    with dirty("f", b"text") as fd:
        written = os.fstat(fd)
        time.sleep(0.05)
    with dirty("dated", b"text") as fd:
        os.utime(fd, ns=(1, 2))
    assert os.stat("before").st_mtime_ns <= written.st_mtime_ns
    inside.drop_caches()
    assert (os.stat("f").st_mtime_ns, os.stat("f").st_ctime_ns) == (written.st_mtime_ns,
                                                                    written.st_ctime_ns)
    assert os.stat("dated").st_mtime_ns == 2


def truncate_open_file(size):
    with opened("f") as fd:
        os.ftruncate(fd, size)


@as_root
@pytest.mark.parametrize("size", [0, 4, 8])
@pytest.mark.parametrize("truncate", [lambda size: os.truncate("f", size), truncate_open_file],
                         ids=["by path", "by descriptor"])
def test_the_times_after_a_truncation_outlast_the_kernels_copy(inside, truncate, size):
    write("f", b"text")
    time.sleep(0.02)
    truncate(size)
    before = os.stat("f")
    inside.drop_caches()
    after = os.stat("f")
    assert (after.st_mtime_ns, after.st_ctime_ns) == (before.st_mtime_ns, before.st_ctime_ns)


def test_a_mode_set_by_an_acl_holds_while_the_file_is_dirty(mount):
    fs = mount("writeback", ROOT)
    with dirty(fs.path / "f", b"secret") as fd:
        os.setxattr(fd, ACCESS_ACL, acl_bytes(0o600, (0, 0)))
        with fails(errno.EACCES):
            OTHER.call(read, fs.path / "f")


@as_user
def test_a_mount_that_is_ended_saves_every_acknowledged_write(mount, user, scratch):
    fs = mount(f"writeback,save={scratch}/a.tar", user)

    def append():
        fd, count = os.open("log", os.O_WRONLY | os.O_CREAT), 0
        with contextlib.suppress(OSError):
            while True:
                count += os.write(fd, b"x")
                if count == 1000:
                    os.kill(fs.pid, signal.SIGTERM)
        return count
    count = fs.call(append)
    assert fs.wait() == 0
    assert len(saved_text(scratch / "a.tar", "log")) == count


def test_a_mount_that_is_ended_saves_a_slow_write_that_had_begun(mount, scratch):
    fs, slow = mount(f"writeback,save={scratch}/a.tar"), mount("crash=strict")
    write(slow.path / "source", b"x" * 10 * PAGE)
    slow.rcufs("fault", slow.path, "--op", "read", "--delay", 50)

    def copy_slowly():
        with opened(slow.path / "source") as source, mmap.mmap(source, 0) as pages:
            pages.madvise(mmap.MADV_RANDOM)
            return os.write(os.open("log", os.O_WRONLY | os.O_CREAT), pages)
    writer = fs.start(copy_slowly)
    wait_until(lambda: slow.stats()["requests"]["read"]["count"], "the write to begin")
    fs.daemon.terminate()
    count = writer.result()
    assert fs.wait() == 0
    assert len(saved_text(scratch / "a.tar", "log")) == count


@pytest.mark.parametrize("option, reason", [
    ("mem=8m", "might not fit"), ("spill=/var/tmp", "might not fit"), ("crash=strict", "reorder"),
    ("noxattr", "only sign")])
def test_options_that_cannot_go_with_it_are_refused_with_the_reason(rcufs, mountpoint, option,
                                                                    reason):
    done = ME.run(rcufs, mountpoint(), "-o", f"writeback,{option}", check=False)
    assert done.returncode and "writeback cannot be used" in done.stderr and reason in done.stderr


def test_fault_rules_are_refused_with_the_reason(mount):
    fs = mount("writeback")
    done = fs.rcufs("fault", fs.path, "--op", "write", "--errno", "EIO", check=False)
    assert done.returncode == 1 and "cannot be used with writeback" in done.stderr


@pytest.mark.parametrize("options, size, helps", [
    ("size=1g", 100, True), ("size=1g", 32 * KIB, False), ("writeback", 100, False),
    ("crash=strict", 100, False)])
def test_it_is_suggested_after_many_small_writes(rcufs, namespace, options, size, helps):
    done = ME.run(rcufs, "run", "--summary", "-o", options, "sh", "-c", f"""
        dd if=/dev/zero of=$TMPDIR/f bs={size} count=1500 status=none
        $0 stats $TMPDIR >&2; $0 stats --json $TMPDIR""", rcufs)
    assert done.stderr.count("-o writeback would speed them up") == 2 * helps
    assert json.loads(done.stdout)["writeback_would_help"] is helps


@pytest.mark.unsanitized
def test_writes_stop_once_the_daemon_has_no_memory_for_them(mount):
    fs = mount("writeback,size=2g")
    cap = fs.proc_status("VmSize") + 16 * MIB
    resource.prlimit(fs.pid, resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
    fd = os.open(fs.path / "f", os.O_WRONLY | os.O_CREAT)
    with fails(errno.ENOMEM):
        for _ in range(1024 * MIB // len(CHUNK)):
            os.write(fd, CHUNK)
    with fails(errno.ENOMEM, errno.EIO):
        os.close(fd)
    resource.prlimit(fs.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert "were lost" in fs.rcufs("unmount", fs.path, check=False).stderr
    assert fs.wait() == 1


def test_data_in_a_preallocated_file_is_found(inside):
    with opened("f") as fd:
        os.posix_fallocate(fd, 0, MIB)
        os.pwrite(fd, b"x" * PAGE, 2 * PAGE)
        assert os.lseek(fd, 0, os.SEEK_DATA) <= 2 * PAGE


@as_root
@pytest.mark.options(f"writeback,size={SIZE}")
def test_a_program_can_measure_and_shrink_its_file_on_a_full_mount(inside):
    accepted = make_full()
    with opened("filler") as fd:
        assert os.lseek(fd, 0, os.SEEK_END) == accepted
        os.ftruncate(fd, 0)
        os.pwrite(fd, CHUNK, 0)


def test_a_racing_stat_does_not_keep_an_acls_mode_from_the_writer(inside):
    def look():
        while True:
            os.stat("f")
    with opened("f") as fd:
        looker = inside.start(look)
        try:
            for attempt in range(100):
                # After a chmod, a stat collects dirty pages again, and the first ACL races that.
                os.fchmod(fd, 0o600)
                os.pwrite(fd, b"x", 2 * MIB)
                time.sleep(attempt * 5e-6)
                for step in range(30):
                    os.pwrite(fd, b"x", 2 * MIB)
                    os.setxattr(fd, ACCESS_ACL, acl_bytes(0o600 | 0o100 * (step % 2), (0, 0)))
                    assert os.access("f", os.X_OK) == bool(step % 2)
        finally:
            looker.kill()


@pytest.mark.options("writeback,size=10m")
@as_root
def test_stores_to_shared_blocks_cannot_overdraw_without_end(inside):
    write("original", noise(8 * MIB))

    def store_in_each_block(name):
        faulthandler.disable()
        with opened(name) as fd, mmap.mmap(fd, 0) as mapping:
            mapping[::BLOCK] = bytes(8 * MIB // BLOCK)
            mapping.flush()
    with pytest.raises(AssertionError, match=f"status -{signal.SIGBUS.value}"):
        for number in range(2 * OVERDRAFT // (8 * MIB)):
            with opened("original") as source, opened(f"copy{number}") as target:
                os.copy_file_range(source, target, 8 * MIB)
            inside.call(store_in_each_block, f"copy{number}")
