"""Reading around a random reader's misses: when it happens, and that it harms nobody."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import random
import signal
import struct
import time
from pathlib import Path

import pytest

from files import KILLED, PAGE, PUNCH_HOLE, fails, fallocate, noise, opened, stored, uncache, write
from harness import (MIB, MNT_DETACH, MS_BIND, as_root, checked, descendants, libc, sys_mount,
                     wait_until)

SIZE = 4 * MIB
PAGES = SIZE // PAGE
CONTENT = noise(SIZE)


def helpers(mount):
    found = []
    for pid in descendants(mount.pid):
        with contextlib.suppress(OSError):
            found += [pid] * Path(f"/proc/{pid}/cmdline").read_text().startswith("rcufs-prefetch")
    return found


def reads(mount):
    return mount.stats()["requests"].get("read", {"count": 0})["count"]


@contextlib.contextmanager
def opened_for_random_reads(name="f", flags=os.O_RDONLY):
    with opened(name, flags) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        yield fd


def read_at_random(fd, expected=CONTENT, count=PAGES):
    """Reads each of count pages once, starting with none cached."""
    uncache(fd)
    page = mmap.mmap(-1, PAGE)  # aligned, for O_DIRECT
    for number in random.Random(count).sample(range(PAGES), count):
        os.preadv(fd, [page], number * PAGE)
        assert expected is None or page[:] == expected[number * PAGE:(number + 1) * PAGE]


def read_for_good(name="f"):
    with opened_for_random_reads(name) as fd:
        while True:
            read_at_random(fd, None, 64)


def requests_for_a_pass(mount, expected=CONTENT, flags=os.O_RDONLY, prepare=None, name="f"):
    def one_pass():
        with opened_for_random_reads(name, flags) as fd:
            if prepare:
                prepare(fd)
            read_at_random(fd, expected)
    before = reads(mount)
    mount.call(one_pass)
    return reads(mount) - before


def await_prefetching(mount):
    wait_until(lambda: requests_for_a_pass(mount) < PAGES / 2, "a pass with few requests")


def test_a_random_reader_finds_most_pages_cached(fs):
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)


@pytest.mark.parametrize("options", ["noprefetch", "mem=64m", "crash=strict"])
def test_nothing_is_prefetched_with(mount, options):
    fs = mount(options)
    fs.call(write, "f", CONTENT)
    assert [requests_for_a_pass(fs) for _ in range(2)] == [PAGES, PAGES]
    assert not helpers(fs)


@pytest.mark.write_through
def test_nothing_is_prefetched_while_there_is_a_fault_rule(mount):
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    fs.rcufs("fault", fs.path, "--op", "read", "--errno", "EIO", "--after", 10 * PAGES)
    assert [requests_for_a_pass(fs) for _ in range(2)] == [PAGES, PAGES]
    fs.rcufs("fault", fs.path, "--clear")
    await_prefetching(fs)


@pytest.mark.write_through
@pytest.mark.parametrize("pause", [0, 0.002, 0.005, 0.01])
def test_a_rule_that_arrives_while_a_read_is_held_does_not_end_the_daemon(mount, pause):
    """A stopped helper holds the read for as long as it can be held."""
    def read_all_for_good():
        with opened_for_random_reads() as fd:
            while True:
                read_at_random(fd, None)
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    for helper in helpers(fs):
        os.kill(helper, signal.SIGSTOP)
    reader = fs.start(read_all_for_good)
    try:
        time.sleep(pause)
        fs.rcufs("fault", fs.path, "--op", "read", "--corrupt")
        fs.rcufs("fault", fs.path, "--clear")
    finally:
        reader.kill()
    requests_for_a_pass(fs)


def test_direct_reads_and_holes_are_left_alone(mount):
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    assert requests_for_a_pass(fs, flags=os.O_RDONLY | os.O_DIRECT) == PAGES
    fs.sh(f"truncate -s 0 f; truncate -s {SIZE} f")
    assert requests_for_a_pass(fs, bytes(SIZE)) == PAGES


def test_a_lease_holder_is_prefetched_for_and_keeps_its_lease(mount):
    def take_lease(fd):
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # breaking it would send a fatal SIGIO

    fs = mount()
    fs.call(write, "f", CONTENT)
    wait_until(lambda: requests_for_a_pass(fs, prepare=take_lease) < PAGES / 2, "prefetching")


def test_a_watcher_sees_only_the_readers_open_and_close(mount):
    opens, closes = 0x20, 0x18
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    with os.fdopen(checked(libc.inotify_init1(0)), "rb", buffering=0) as watcher:
        checked(libc.inotify_add_watch(watcher.fileno(), bytes(fs.path / "f"), opens | closes))
        passes = []
        wait_until(lambda: passes.append(requests_for_a_pass(fs)) or passes[-1] < PAGES / 2,
                   "prefetching")
        assert len(watcher.read(MIB)) == 2 * len(passes) * struct.calcsize("iIII")


@contextlib.contextmanager
def asynchronous_writer(name):
    """Gives a function that writes one page by io_submit(2) with O_DIRECT, and waits for it."""
    setup, collect, submit = {"x86_64": (206, 208, 209), "aarch64": (0, 4, 2)}[os.uname().machine]
    context, page, one = ctypes.c_ulong(), mmap.mmap(-1, PAGE), ctypes.c_long(1)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    checked(libc.syscall(setup, 1, ctypes.byref(context)))

    def write_page(data, offset, meanwhile=lambda: None):
        page[:] = data
        control = ctypes.create_string_buffer(
            struct.pack("=16xHhIQQq16x", 1, 0, fd, address, PAGE, offset))
        event = (ctypes.c_int64 * 4)()
        checked(libc.syscall(submit, context, one, ctypes.byref(ctypes.pointer(control))))
        meanwhile()
        checked(libc.syscall(collect, context, one, one, event, None))
        assert event[2] == PAGE

    with opened(name, os.O_WRONLY | os.O_DIRECT) as fd:
        yield write_page


@pytest.mark.write_through
def test_a_direct_write_is_asynchronous(mount):
    fs = mount()
    fs.call(write, "f", CONTENT)
    fs.rcufs("fault", fs.path, "--op", "write", "--delay", 50000)

    def check_and_release():
        with opened(fs.path / "f", os.O_RDONLY | os.O_DIRECT) as fd:
            page = mmap.mmap(-1, PAGE)
            os.preadv(fd, [page], 0)
        assert page[:] == CONTENT[:PAGE], "io_submit(2) has waited for the write"
        fs.rcufs("fault", "--clear", fs.path)
    with asynchronous_writer(fs.path / "f") as write_page:
        write_page(bytes(PAGE), 0, check_and_release)


def test_no_prefetched_page_outlives_an_asynchronous_direct_write(mount):
    def write_even_pages(seconds):
        dice, deadline = random.Random(1), time.monotonic() + seconds
        with asynchronous_writer("f") as write_page, opened_for_random_reads() as fd:
            while time.monotonic() < deadline:
                at, data = 2 * dice.randrange(PAGES // 2) * PAGE, dice.randbytes(PAGE)
                write_page(data, at)
                assert os.pread(fd, PAGE, at) == data

    def read_odd_pages():
        dice = random.Random(2)
        with opened_for_random_reads() as fd:
            while True:
                uncache(fd)
                for _ in range(64):
                    os.pread(fd, PAGE, (2 * dice.randrange(PAGES // 2) + 1) * PAGE)

    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    reader = fs.start(read_odd_pages)
    try:
        fs.call(write_even_pages, 3)
    finally:
        reader.kill()


def test_a_helper_is_not_in_the_daemons_process_group(mount):
    """A member of that group would keep the daemon from taking a session of its own."""
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    assert {os.getpgid(pid) == pid for pid in helpers(fs)} == {True}


def test_prefetching_never_undoes_a_change(mount):
    def change(seconds):
        model, dice = bytearray(CONTENT), random.Random(1)
        deadline = time.monotonic() + seconds
        with opened("f") as fd, mmap.mmap(fd, SIZE) as mapped:
            while time.monotonic() < deadline:
                at, data = dice.randrange(PAGES - 8) * PAGE, dice.randbytes(8 * PAGE)
                kind = dice.choices(["write", "map", "punch", "truncate"], [40, 40, 10, 1])[0]
                if kind == "write":
                    os.pwrite(fd, data, at)
                elif kind == "map":
                    mapped[at:at + len(data)] = data
                elif kind == "punch":
                    data = bytes(len(data))
                    fallocate(fd, PUNCH_HOLE, at, len(data))
                else:
                    os.ftruncate(fd, at)
                    os.ftruncate(fd, SIZE)
                    assert os.pread(fd, SIZE, at) == bytes(SIZE - at)
                    data = dice.randbytes(SIZE - at)
                    os.pwrite(fd, data, at)
                model[at:at + len(data)] = data
                at = dice.randrange(PAGES) * PAGE
                assert os.pread(fd, PAGE, at) == model[at:at + PAGE]
            assert os.pread(fd, SIZE, 0) == model
        assert stored("f") == model

    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    readers = [fs.start(read_for_good) for _ in range(2)]
    try:
        fs.call(change, 2)
    finally:
        for reader in readers:
            reader.kill()


def test_no_prefetched_page_outlives_a_rollback(mount):
    def reopen_for_good():
        while True:
            with contextlib.suppress(OSError), opened_for_random_reads() as fd:
                read_at_random(fd, None, 64)

    fs = mount()
    fs.call(write, "f", CONTENT)
    fs.rcufs("snapshot", fs.path, "clean")
    await_prefetching(fs)
    reader = fs.start(reopen_for_good)
    try:
        for _ in range(10):
            fs.sh(f"dd if=/dev/urandom of=f bs={SIZE} count=1 conv=notrunc iflag=fullblock")
            fs.rcufs("rollback", fs.path, "clean")
            assert (fs.path / "f").read_bytes() == CONTENT
    finally:
        reader.kill()


@as_root
def test_a_helper_does_not_keep_the_mount_busy(fs, mountpoint):
    fs.call(write, "f", CONTENT)
    view = mountpoint()
    sys_mount(fs.path, view, flags=MS_BIND)
    try:
        wait_until(lambda: requests_for_a_pass(fs, name=view / "f") < PAGES / 2, "prefetching")
        left = helpers(fs)
        wait_until(lambda: libc.umount2(os.fsencode(view), 0) == 0, "the unmount")
        assert left and not any(map(has_ended, left))
    finally:
        libc.umount2(os.fsencode(view), MNT_DETACH)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("delay", [0, 0.003, 0.01])
def test_killing_the_daemon_frees_readers_and_helpers(fs, delay):
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    before = reads(fs)
    readers = [fs.start(read_for_good) for _ in range(3)]
    wait_until(lambda: reads(fs) > before + 1000, "the readers")
    left = wait_until(lambda: helpers(fs), "a helper")
    time.sleep(delay)
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    for reader in readers:
        with fails(*KILLED):
            reader.result()
    wait_until(lambda: all(map(has_ended, left)), "the helpers to end")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_reads_go_on_and_a_helper_is_replaced_when_it_is(mount, number):
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    for helper in helpers(fs):
        os.kill(helper, number)
    await_prefetching(fs)


def test_helpers_leave_an_idle_mount(mount):
    fs = mount()
    fs.call(write, "f", CONTENT)
    await_prefetching(fs)
    assert helpers(fs)
    wait_until(lambda: not helpers(fs), "the helpers to leave")
