"""A store through a mapping is kept, or raises SIGBUS; and what is lost all the same is told."""

import errno
import mmap
import os
import signal
import tarfile

import pytest

from files import (BLOCK, PAGE, assert_holds, copy_range, fails, fill, make_twin, noise, opened,
                   read, stored, uncache, write)
from harness import MIB, Child, as_root, as_user, wait_until
from mappings import TIGHT, in_child, lose_pages, store

small = pytest.mark.options("size=4m")


def make_sparse(path, size):
    with opened(path) as fd:
        os.ftruncate(fd, size)


def store_counting(path, offsets, count):
    """Fills the page at each offset, and keeps in count how many stores have succeeded."""
    with opened(path) as fd, mmap.mmap(fd, 0) as mapping:
        for number, at in enumerate(offsets, 1):
            mapping[at:at + PAGE] = noise(PAGE, at)
            count[:] = number.to_bytes(4, "little")


def stores_until_sigbus(fs, path, step):
    """Returns how many succeeded, having checked that each of them is kept.

    A negative step begins at the end of the file, as memcpy does at some alignments.
    """
    offsets = range(0, os.path.getsize(path), PAGE)[::step // PAGE]
    count = mmap.mmap(-1, 4)
    assert in_child(store_counting, path, offsets, count) == -signal.SIGBUS
    done = int.from_bytes(count, "little")
    with opened(path, os.O_RDONLY) as fd:
        uncache(fd)
        assert [at for at in offsets[:done] if os.pread(fd, PAGE, at) != noise(PAGE, at)] == []
    assert fs.stats()["lost"] == 0
    return done


@small
def test_a_store_into_a_hole_of_a_full_mount_raises_sigbus(inside):
    make_sparse("f", MIB)
    fill("rest")
    assert stores_until_sigbus(inside, "f", PAGE) == 0


@small
@pytest.mark.parametrize("step", [PAGE, BLOCK, -PAGE])
def test_stores_succeed_until_the_mount_is_full(inside, step):
    make_sparse("f", 16 * MIB // PAGE * abs(step))
    # A slow sweep lets the mapping run on into the reserve, which is 8 MiB.
    assert 4 * MIB <= stores_until_sigbus(inside, "f", step) * PAGE <= 12 * MIB


@small
def test_stores_that_fit_exactly_succeed(inside):
    make_sparse("f", 4 * MIB)
    assert in_child(store, "f", noise(4 * MIB)) == 0
    assert_holds("f", noise(4 * MIB))


@as_root
@pytest.mark.options("size=4m")
def test_holes_that_were_read_earlier_do_not_hide_a_full_mount(inside):
    make_sparse("f", 128 * MIB)
    with opened("f", os.O_RDONLY) as fd:
        while os.read(fd, MIB):
            continue
    stores_until_sigbus(inside, "f", PAGE)


@small
def test_a_full_mount_still_serves_reads_of_holes_and_loads_of_data(inside):
    write("data", noise(MIB))
    inside.rcufs("snapshot", inside.path, "shared")
    make_sparse("f", MIB)
    fill("rest")
    with opened("f") as fd, opened("data") as data:
        with mmap.mmap(fd, PAGE), mmap.mmap(fd, 0, mmap.MAP_PRIVATE) as private:
            assert os.pread(fd, MIB // 4, MIB // 2) == bytes(MIB // 4)
            assert private[MIB - 1] == 0
        os.posix_fadvise(data, 0, 0, os.POSIX_FADV_DONTNEED)
        with mmap.mmap(data, 0) as mapping:
            assert mapping[:] == noise(MIB)


def test_a_read_of_a_file_of_the_same_number_into_a_mapping_is_a_store(mount, tmpfs):
    fs = mount("size=4m")
    make_sparse(fs.path / "f", MIB)
    twin = make_twin(fs.path / "f", tmpfs().path)
    write(twin, b"text")
    fill(fs.path / "rest")
    with opened(twin) as source, opened(fs.path / "f") as fd, mmap.mmap(fd, 0) as mapping:
        with fails(errno.EFAULT):
            os.readv(source, [mapping])


@small
def test_reserved_pages_can_be_stored_on_a_full_mount(inside):
    with opened("f") as fd:
        os.posix_fallocate(fd, 0, MIB)
    fill("rest")
    assert in_child(store, "f", noise(MIB)) == 0
    assert_holds("f", noise(MIB))


@as_user
@pytest.mark.options("size=8m,writeback")
def test_stores_over_shared_blocks_are_kept_with_writeback(inside):
    write("f", bytes(6 * MIB))
    inside.rcufs("snapshot", inside.path, "before")
    fill("rest")
    assert in_child(store, "f", noise(6 * MIB)) == 0
    assert_holds("f", noise(6 * MIB))


@as_user
@pytest.mark.write_through
@pytest.mark.options("size=8m")
def test_stores_over_shared_blocks_are_kept_and_then_stopped(inside):
    write("f", bytes(6 * MIB))
    inside.rcufs("snapshot", inside.path, "before")
    fill("rest")
    early = noise(PAGE)  # the kernel may write it back before a second page is stored
    assert in_child(store, "f", early) == 0
    assert stored("f")[:len(early)] == early
    with opened("f") as fd:
        uncache(fd)
    assert stores_until_sigbus(inside, "f", PAGE) * PAGE == BLOCK


@as_root
@pytest.mark.options(TIGHT)
@pytest.mark.parametrize("delay", [0, 3], ids=["quick sweep", "slow sweep"])
@pytest.mark.parametrize("step", [PAGE, -PAGE], ids=["forwards", "backwards"])
def test_stores_stop_when_the_budget_is_full(inside, step, delay):
    make_sparse("f", 16 * MIB)
    if delay:
        inside.rcufs("fault", inside.path, "--op", "write", "--delay", delay)
    assert stores_until_sigbus(inside, "f", step) * PAGE >= MIB


@as_root
@pytest.mark.options(TIGHT)
def test_stores_that_compress_go_past_the_budget(inside):
    make_sparse("f", 8 * MIB)
    assert in_child(store, "f", b"z" * 8 * MIB) == 0
    assert_holds("f", b"z" * 8 * MIB)


def assert_tells_of_loss(done):
    assert done.returncode == 1 and "mmap" in done.stderr, done.stderr


def test_every_copy_of_a_damaged_file_fails_until_it_is_rolled_back(mount, scratch):
    fs = mount(TIGHT)
    tree, archive = fs.path / "tree", scratch / "out.tar"
    tree.mkdir()
    write(tree / "f", b"good")
    fs.rcufs("snapshot", tree, "good")
    fs.rcufs("save", fs.path, archive)
    good = read(archive)
    lose_pages(tree / "f")

    commands = [("save", fs.path, archive), ("clone", tree, fs.path / "copy"),
                ("snapshot", tree, "later")]
    for words in commands:
        assert_tells_of_loss(fs.rcufs(*words, check=False))
    assert read(archive) == good and fs.stats()["lost"] > 0 and "mmap" in fs.log()

    fs.rcufs("rollback", tree, "good")
    for words in commands:
        fs.rcufs(*words)
    assert_tells_of_loss(fs.rcufs("unmount", fs.path, check=False))
    assert fs.wait() == 1


def test_the_damage_follows_shared_blocks_and_ends_with_a_truncation(mount):
    fs = mount(TIGHT)
    lose_pages(fs.path / "f")
    with opened(fs.path / "f", os.O_RDONLY) as source, opened(fs.path / "g") as target:
        copy_range(source, target, BLOCK)
    os.unlink(fs.path / "f")
    assert_tells_of_loss(fs.rcufs("snapshot", fs.path, "s", check=False))
    write(fs.path / "g", b"anew")
    fs.rcufs("snapshot", fs.path, "s")
    fs.rcufs("unmount", fs.path, check=False)
    assert fs.wait() == 1


@pytest.mark.parametrize("ending", ["unmount", "signal"])
def test_a_good_archive_is_not_replaced_by_a_damaged_one(mount, scratch, ending):
    archive = scratch / "out.tar"
    fs = mount(f"{TIGHT},save={archive}")
    write(fs.path / "f", b"good")
    fs.rcufs("save", fs.path, archive)
    good = read(archive)
    lose_pages(fs.path / "f")
    if ending == "unmount":
        assert_tells_of_loss(fs.rcufs("unmount", fs.path, check=False))
    fs.daemon.terminate()
    assert fs.wait() == 1 and "mmap" in fs.log()
    assert read(archive) == good


def test_a_mount_that_a_signal_ends_saves_live_mappings(mount, scratch):
    def store_and_stay():
        mappings = []
        for number in range(200):
            with opened(fs.path / str(number)) as fd:
                mappings.append(mmap.mmap(fd, 0))
        for mapping in mappings:
            mapping[:3] = b"new"
        ready[0] = 1
        signal.pause()

    fs, ready = mount(f"save={scratch}/out.tar"), mmap.mmap(-1, 1)
    for number in range(200):
        write(fs.path / str(number), b"old")
    child = Child(store_and_stay)
    try:
        wait_until(lambda: ready[0], "the stores")
        fs.daemon.terminate()
        assert fs.wait() == 0
    finally:
        child.kill()
    with tarfile.open(scratch / "out.tar") as archive:
        assert [archive.extractfile(f"./{n}").read() for n in range(200)] == [b"new"] * 200
