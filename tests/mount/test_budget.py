"""mem= and spill=: data beyond the budget is compressed, then spilled, and never lost."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource
import signal
import stat
import time

import pytest

from files import (BLOCK, PAGE, PUNCH_HOLE, assert_holds, available,
                   copy_range, extents, fails, fallocate, fill, noise, opened, prose, stored,
                   uncache, write)
from harness import (KIB, ME, MIB, Child, checked, detach_under, libc, need_loop_devices,
                     need_programs, spill_file, wait_until)

MEM = 8 * MIB


@pytest.fixture
def spilling(mount, scratch):
    """spilling(directory, user) mounts with a budget of MEM."""
    def make(directory=None, user=ME):
        if directory is None:
            directory = scratch / "spill"
            directory.mkdir()
            os.chown(directory, user.uid, user.gid)
        made = mount(f"size=1g,mem={MEM},spill={directory}", user)
        made.spill = directory
        return made
    return make


@pytest.fixture
def disk(mountpoint):
    """disk(image, size) mounts a new ext4 filesystem, and returns its directory."""
    need_loop_devices()
    need_programs("mkfs.ext4")

    def make(image, size):
        path = mountpoint()
        ME.run("mkfs.ext4", "-q", "-b4096", "-m0", "-O^has_journal", "-Elazy_itable_init=0",
               image, f"{size // KIB}k")
        ME.run("mount", "-o", "loop", image, path)
        return path
    return make


def in_memory(fs):
    stats = fs.stats()
    return stats["hot"] + stats["compressed"]


def test_data_beyond_the_budget_reads_back(spilling, user):
    fs = spilling(user=user)
    contents = {"noise": noise(12 * MEM), "prose": prose(4 * MEM), "zeros": bytes(MEM)}
    before = fs.stats()["peak_memory"]
    for writer in [fs.start(write, name, data) for name, data in contents.items()]:
        writer.result()
    for reader in [fs.start(assert_holds, name, data) for name, data in contents.items()]:
        reader.result()
    stats = fs.stats()
    assert stats["hot"] + stats["compressed"] <= stats["mem"] == MEM
    assert stats["spilled"] >= 11 * MEM
    assert stats["misses"] > 0 and 0 <= stats["hit_rate"] < 1
    assert stats["peak_memory"] < before + 5 * MEM


def test_writers_faster_than_eviction_never_overrun_the_budget(spilling):
    fs = spilling()
    writers = [fs.start(write, f"f{n}", noise(4 * MEM, n)) for n in range(4)]

    def finished():
        stats = fs.stats()
        assert stats["hot"] + stats["compressed"] <= MEM
        return stats["used"] == 16 * MEM
    wait_until(finished, "the writers", 40)
    for writer in writers:
        writer.result()


def test_many_small_files_go_cold_too(spilling):
    fs = spilling()
    contents = [noise(n * 7 % 12000, n) for n in range(4000)]
    for n, data in enumerate(contents):
        write(fs.path / str(n), data)
    assert in_memory(fs) <= MEM
    assert all(stored(fs.path / str(n)) == data for n, data in enumerate(contents))


def test_compression_alone_holds_more_than_the_budget(mount):
    fs = mount(f"size=1g,mem={MEM}")
    write(fs.path / "f", prose(2 * MEM))
    stats = fs.stats()
    assert stats["compressed"] > 0 and stats["spilled"] == 0
    assert_holds(fs.path / "f", prose(2 * MEM))
    assert in_memory(fs) <= MEM


@pytest.mark.parametrize("content", [noise, prose])
def test_without_spill_statfs_warns_before_enospc(mount, content):
    fs = mount(f"size=1g,mem={MEM}")
    data, promised = content(8 * MEM), []
    with opened(fs.path / "f") as fd:
        with fails(errno.ENOSPC):
            while True:
                promised.append(available(fs.path))
                at = os.lseek(fd, 0, os.SEEK_CUR)
                assert os.write(fd, data[at:at + BLOCK]) > 0
        accepted = os.lseek(fd, 0, os.SEEK_CUR)
    assert accepted >= MEM * 3 // 4
    assert max(promised[-16:]) <= 2 * MIB  # all through the last mebibyte
    assert in_memory(fs) <= MEM
    assert_holds(fs.path / "f", data[:accepted])
    os.unlink(fs.path / "f")
    write(fs.path / "again", data[:accepted * 3 // 4])


def test_the_spill_file_is_private_and_goes_with_the_daemon(spilling, user):
    fs = spilling(user=user)
    fs.call(write, "f", noise(2 * MEM))
    status = spill_file(fs, fs.spill).stat()
    assert (status.st_nlink, stat.S_IMODE(status.st_mode), status.st_uid) == (0, 0o600, user.uid)
    fs.daemon.kill()
    assert fs.wait() == -signal.SIGKILL
    assert os.listdir(fs.spill) == []


def test_spill_space_is_reused_and_given_back(spilling):
    fs = spilling()
    spill = spill_file(fs, fs.spill)
    with opened(fs.path / "f") as fd:
        for seed in range(6):
            os.pwrite(fd, noise(4 * MEM, seed), 0)
    assert 3 * MEM <= spill.stat().st_blocks * 512
    assert spill.stat().st_size <= 8 * MEM
    os.unlink(fs.path / "f")
    wait_until(lambda: spill.stat().st_blocks * 512 <= MIB, "the disk space to come back")
    assert fs.stats()["spilled"] == 0


def cached_bytes(path):
    with opened(path, os.O_RDONLY) as fd, mmap.mmap(fd, 0, mmap.MAP_PRIVATE) as mapping:
        pages = (ctypes.c_ubyte * -(-len(mapping) // mmap.PAGESIZE))()
        checked(libc.mincore(ctypes.byref(ctypes.c_char.from_buffer(mapping)),
                             ctypes.c_size_t(len(mapping)), pages))
    return sum(page & 1 for page in pages) * mmap.PAGESIZE


def test_spilled_data_stays_out_of_the_page_cache(spilling):
    fs = spilling()
    write(fs.path / "f", noise(8 * MEM))
    assert cached_bytes(spill_file(fs, fs.spill)) <= MEM // 2
    assert_holds(fs.path / "f", noise(8 * MEM))
    assert cached_bytes(spill_file(fs, fs.spill)) <= MEM // 2


def test_a_scan_does_not_push_out_the_working_set(spilling):
    fs = spilling()

    def misses_reading(name):
        before = fs.stats()["misses"]
        stored(fs.path / name)
        return fs.stats()["misses"] - before
    write(fs.path / "archive", noise(8 * MEM))
    write(fs.path / "working set", noise(MEM // 4, 1))
    for _ in range(4):
        stored(fs.path / "working set")
    assert misses_reading("working set") == 0
    assert misses_reading("archive") >= 7 * MEM // MIB
    assert misses_reading("working set") <= MEM // 4 // BLOCK // 8


@pytest.mark.parametrize("content", [noise, prose])
def test_cold_blocks_take_every_kind_of_change(spilling, content):
    fs = spilling()
    data = bytearray(content(2 * MIB))

    def zero(mode, start, length):
        fallocate(fd, mode, start, length)
        data[start:start + length] = bytes(length)
    with opened(fs.path / "f") as fd, opened(fs.path / "copy") as copy:
        os.write(fd, data)
        fallocate(fd, PUNCH_HOLE, PAGE, PAGE)
        data[PAGE:2 * PAGE] = bytes(PAGE)
        write(fs.path / "pressure", noise(4 * MEM))
        uncache(fd)
        assert extents(fd) == [(0, PAGE), (2 * PAGE, 2 * MIB)]
        misses = fs.stats()["misses"]
        copy_range(fd, copy, MIB)
        copy_range(fd, copy, MIB, MIB + 3, MIB)
        copied = bytes(data[:MIB] + data[MIB + 3:])
        write(fs.path / "pressure", noise(4 * MEM))
        zero(PUNCH_HOLE, BLOCK + 5, 2 * BLOCK)
        zero(PUNCH_HOLE, 5 * BLOCK - 7, 100)
        os.pwrite(fd, b"written", 7 * BLOCK - 3)
        data[7 * BLOCK - 3:7 * BLOCK + 4] = b"written"
        with mmap.mmap(fd, 0) as mapping:
            mapping[9 * BLOCK:9 * BLOCK + 6] = data[9 * BLOCK:9 * BLOCK + 6] = b"mapped"
        os.ftruncate(fd, MIB + 11)
        os.ftruncate(fd, 2 * MIB)
        assert fs.stats()["misses"] > misses
    write(fs.path / "pressure", noise(4 * MEM))
    assert_holds(fs.path / "f", data[:MIB + 11].ljust(2 * MIB, b"\0"))
    assert_holds(fs.path / "copy", copied)


def test_a_full_spill_disk_gives_enospc_and_loses_nothing(spilling, disk, scratch):
    fs = spilling(disk(scratch / "image", 3 * MEM))
    write(fs.spill / "ballast", bytes(MEM))
    chunk = noise(MIB)
    accepted = fill(fs.path / "f", chunk)
    assert 2 * MEM <= accepted <= 3 * MEM
    assert in_memory(fs) <= MEM
    assert_holds(fs.path / "f", (chunk * 24)[:accepted])
    os.unlink(fs.spill / "ballast")

    def takes_more():
        with contextlib.suppress(OSError):
            write(fs.path / "more", noise(MEM // 2))
            return True
    wait_until(takes_more, "the freed disk space to be used")
    assert_holds(fs.path / "more", noise(MEM // 2))
    assert_holds(fs.path / "f", (chunk * 24)[:accepted])


def test_a_failing_spill_disk_gives_enospc_and_loses_nothing(spilling):
    fs = spilling()
    # Every write past the first mebibyte of the spill file now fails, with EFBIG.
    resource.prlimit(fs.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    chunk = noise(MIB)
    accepted = fill(fs.path / "f", chunk)
    assert MEM * 3 // 4 <= accepted <= MEM + MIB
    assert_holds(fs.path / "f", (chunk * 9)[:accepted])


def test_size_defaults_to_the_spill_disks_free_space(mount, disk, scratch):
    directory = disk(scratch / "image", 8 * MEM)
    free = available(directory)
    assert abs(mount(f"mem={MEM},spill={directory}").stats()["size"] - free) <= MIB


@pytest.mark.parametrize("content", [noise, prose])
@pytest.mark.parametrize("damage", ["flipped bits", "swapped halves", "truncation"])
def test_damaged_spill_reads_as_eio_never_as_wrong_bytes(spilling, damage, content):
    fs = spilling()
    data = content(6 * MEM)
    write(fs.path / "f", data)
    with open(spill_file(fs, fs.spill), "r+b") as spill:
        old = bytearray(spill.read())
        half = len(old) // 2 // BLOCK * BLOCK
        spill.seek(0)
        if damage == "flipped bits":
            old[100::BLOCK * 3] = bytes(byte ^ 1 for byte in old[100::BLOCK * 3])
            spill.write(old)
        elif damage == "swapped halves":
            spill.write(old[half:2 * half] + old[:half])
        else:
            spill.truncate(half)
    unreadable = 0
    with opened(fs.path / "f") as fd:
        uncache(fd)
        for at in range(0, len(data), BLOCK):
            try:
                found = os.pread(fd, BLOCK, at)
            except OSError as error:
                assert error.errno == errno.EIO
                unreadable += 1
            else:
                assert found and data.startswith(found, at), f"wrong bytes at {at}"
    assert 0 < unreadable < len(data) // BLOCK
    write(fs.path / "f", data)
    assert_holds(fs.path / "f", data)


def test_a_stalled_spill_disk_delays_only_those_who_need_it(mount, spilling, disk, scratch):
    # The disk's image lies on a second mount: stopping that daemon stalls all I/O to the disk.
    below = mount()
    fs = spilling(disk(below.path / "image", 16 * MEM))

    def needing_the_disk(function, name, *args):
        def work():
            function(fs.path / name, *args)
            (scratch / f"done with {name}").touch()
        return Child(work)
    try:
        for n in range(8):
            write(fs.path / f"cold{n}", noise(MIB, n))
        write(fs.path / "pressure", noise(3 * MEM))
        write(fs.path / "hot", noise(BLOCK))
        for path in [*[fs.path / "hot"] * 3, below.path / "image"]:
            stored(path)
        for path in [*fs.path.glob("cold*"), below.path / "image"]:
            with opened(path) as fd:
                uncache(fd)
        below.daemon.send_signal(signal.SIGSTOP)
        waiting = [needing_the_disk(assert_holds, f"cold{n}", noise(MIB, n)) for n in range(8)]
        time.sleep(0.3)
        for n in range(50):
            assert stored(fs.path / "hot") == noise(BLOCK)
            os.mkdir(fs.path / f"d{n}")
            assert os.stat(fs.path / "cold0").st_size == MIB
        waiting.append(needing_the_disk(write, "new", noise(3 * MEM)))
        time.sleep(0.3)
        for n in range(50):
            os.rmdir(fs.path / f"d{n}")
        assert available(fs.path) > 0
        assert list(scratch.glob("done with *")) == []
    finally:
        below.daemon.send_signal(signal.SIGCONT)
    for child in waiting:
        child.result()
    fs.unmount()
    detach_under(fs.spill)
    wait_until(lambda: below.rcufs("unmount", below.path, check=False).returncode == 0,
               "the loop device to let go")
