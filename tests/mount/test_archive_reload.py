"""Whatever a mount saves loads again under the same options, or the save fails."""

import contextlib
import errno
import os
import random
import tarfile

import pytest

import archives
from archives import member, tar_bytes
from files import (BLOCK, KEEP_SIZE, PAGE, PUNCH_HOLE, copy_range, fallocate, noise, opened,
                   prose, read, stored, used, write)
from harness import KIB, MIB
from trees import contents, describe, layout

stash = archives.stash


@pytest.fixture
def cache(scratch):
    return scratch / "cache.tar.zst"


@pytest.fixture
def kept(mount, cache):
    """kept(options) mounts the cache, and saves to it at the end."""
    return lambda options: mount(f"{options},load={cache},save={cache}")


def copy(source, target, length=None, source_offset=0, target_offset=0):
    with opened(source) as old, opened(target) as new:
        copy_range(old, new, length or os.fstat(old).st_size, source_offset, target_offset)


def reloaded(kept, options, make):
    """Runs make in one mount, and returns the next one, which must have the same tree."""
    first = kept(options)
    first.call(make)
    tree, space = first.call(describe), first.call(used)
    first.unmount()
    second = kept(options)
    assert second.call(describe) == tree and second.call(used) <= space
    return second


def whole_copies():
    write("a", noise(700 * KIB + 5))
    for name in "bcd":
        copy("a", name)


def small_copies():
    for number in range(100):
        write(f"{number}", noise(number * 50 + 1, number))
        for name in "abc":
            copy(f"{number}", f"{number}{name}")


def copies_of_other_lengths():
    write("a", noise(BLOCK - 100))
    for number in range(40):
        copy("a", f"{number}")
        os.truncate(f"{number}", BLOCK - 100 + number * 7 % 40 * 3001)
    os.rename("a", "last")


def partly_shared():
    write("a", noise(10 * BLOCK))
    for number in range(4):
        copy("a", f"{number}")
        with opened(f"{number}") as fd:
            os.pwrite(fd, b"changed", number * BLOCK + 9)


def copies_with_holes():
    with opened("a") as fd:
        for page in range(1, 300, 2):
            os.pwrite(fd, noise(PAGE, page), page * PAGE)
    copy("a", "b")
    copy("a", "c", target_offset=1 << 40)


def copies_within_a_file():
    write("a", noise(MIB // 2))
    for doubling in range(4):
        copy("a", "a", target_offset=MIB // 2 << doubling)


def reserved_space():
    write("a", noise(MIB // 2))
    copy("a", "b")
    with opened("c") as fd:
        fallocate(fd, 0, 0, MIB // 4)
        fallocate(fd, KEEP_SIZE, MIB // 4, MIB // 4)


@pytest.mark.parametrize("make", [whole_copies, small_copies, copies_of_other_lengths,
                                  partly_shared, copies_with_holes, copies_within_a_file,
                                  reserved_space])
def test_copies_that_exceed_the_mount_load_again(kept, make):
    reloaded(kept, "size=1m", make)


def test_a_live_load_shares_too(mount, scratch):
    fs = mount("size=1m")
    fs.call(whole_copies)
    tree = fs.call(describe)
    fs.rcufs("save", fs.path, scratch / "a.tar")
    other = mount("size=1m")
    other.rcufs("load", scratch / "a.tar", other.path / "new")
    assert other.call(describe, "new") == tree


def test_a_change_to_a_shared_block_shows_in_one_file(mount, stash):
    data = noise(BLOCK + 10)
    fs = mount(f"load={stash(tar_bytes(*(member(name, data) for name in 'abc')))}")
    assert fs.call(used) == BLOCK + PAGE
    fs.sh("printf x | dd of=a conv=notrunc status=none; printf y >>b")
    assert [fs.call(stored, name) for name in "abc"] == [b"x" + data[1:], data + b"y", data]


def test_blocks_that_differ_only_in_their_holes_keep_them(mount, scratch):
    def make():
        write("written", bytes(PAGE) + b"x")
        with opened("holed") as fd:
            os.pwrite(fd, b"x", PAGE)
    first = mount()
    first.call(make)
    first.rcufs("save", first.path, scratch / "a.tar")
    fs = mount(f"load={scratch}/a.tar")
    assert fs.call(layout, "written") == (PAGE + 1, [(0, PAGE + 1)])
    assert fs.call(layout, "holed") == (PAGE + 1, [(PAGE, PAGE + 1)])


def test_data_that_a_hard_link_brings_changes_no_equal_file(mount, stash):
    old, new = noise(2 * BLOCK), noise(2 * BLOCK, 1)
    link = member("link", new, tarfile.LNKTYPE, linkname="a", pax_headers={"uid": "0"})
    fs = mount("load=%s" % stash(tar_bytes(member("a", old), member("b", old), link,
                                           member("c", old))))
    assert fs.call(contents) == {"a": new, "link": new, "b": old, "c": old}


def test_a_file_full_of_xattrs_loads_again(kept):
    def make():
        write("file")
        for number in range(63):
            os.setxattr("file", f"user.{number}", noise(64 * KIB, number))
    reloaded(kept, "size=4m", make)


@contextlib.contextmanager
def despite_a_full_mount():
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EOPNOTSUPP, errno.ENOSYS):
            raise


def churn(seed):
    """Changes the working directory at random, and then fills it to its limits."""
    dice = random.Random(seed)

    def data(longest):
        length = dice.randrange(1, dice.choice([100, 3 * PAGE, longest]))
        return dice.choice([noise, noise, prose])(length, dice.random())

    def offset():
        return dice.randrange(5) * BLOCK + dice.choice([0, 0, PAGE, dice.randrange(BLOCK)])

    def change(name, other):
        with opened(name) as fd:
            dice.choice([
                lambda: os.pwrite(fd, data(3 * BLOCK), offset()),
                lambda: os.pwrite(fd, data(3 * BLOCK), 0),
                lambda: name != other and copy(other, name),
                lambda: name != other and copy(other, name, 2 * BLOCK, offset(), offset()),
                lambda: os.ftruncate(fd, offset()),
                lambda: fallocate(fd, dice.choice([0, PUNCH_HOLE]), offset(), offset() + 1),
                lambda: os.setxattr(fd, f"user.{dice.randrange(3)}", data(PAGE)),
                lambda: os.unlink(name),
            ])()

    for name in os.listdir():
        if not name.startswith("f"):
            os.unlink(name)
    for _ in range(200):
        with despite_a_full_mount():
            change(f"f{dice.randrange(20)}", f"f{dice.randrange(20)}")
    for longest in (BLOCK, PAGE):
        with despite_a_full_mount(), opened(f"pad{longest}") as fd:
            while True:
                os.write(fd, noise(longest, dice.random()))
    with despite_a_full_mount():
        for number, name in enumerate(sorted(os.listdir()) * 100):
            dice.choice([copy, copy, os.link, os.symlink])(name, f"extra{number}")


def holdings():
    return {name: os.readlink(name) if os.path.islink(name) else
            (os.stat(name).st_nlink, hash(stored(name))) for name in os.listdir()}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", ["size=2m", "size=2m,noxattr", "size=64m,mem=1m",
                                     "size=3m,mem=1m,spill={}"])
@pytest.mark.write_through
def test_a_full_mount_loads_again_generation_after_generation(kept, scratch, options, seed):
    options = options.format(scratch) + ",nr_inodes=80"
    tree = None
    for generation in range(3):
        fs = kept(options)
        assert tree is None or fs.call(holdings) == tree
        fs.call(churn, f"{seed} {generation}")
        tree, stats = fs.call(holdings), fs.stats()
        assert stats["inodes"] == 80
        unmount = fs.rcufs("unmount", fs.path, check=False)
        # Cutting a shared block on a full mount draws on the reserve.
        if unmount.returncode:
            assert "would not load again" in unmount.stderr and stats["used"] > stats["size"]
            fs.sh("rm extra* f*")
            tree = fs.call(holdings)
            fs.unmount()
    assert kept(options).call(holdings) == tree


def assert_save_is_refused(fs, cache, cause):
    before = read(cache)
    for words in (["unmount", fs.path], ["save", fs.path, cache]):
        done = fs.rcufs(*words, check=False)
        assert done.returncode == 1 and "would not load again" in done.stderr
        assert cause in done.stderr and read(cache) == before


@pytest.mark.write_through
def test_a_mount_that_has_drawn_on_its_reserve_keeps_the_old_archive(kept, cache):
    def overdraw():
        copy("a", "b")
        with despite_a_full_mount(), opened("pad") as fd:
            for seed in range(MIB // PAGE):
                os.write(fd, noise(PAGE, seed + 1))
        os.truncate("b", BLOCK - 1)
    fs = reloaded(kept, "size=1m", lambda: write("a", noise(BLOCK)))
    fs.call(overdraw)
    assert_save_is_refused(fs, cache, f"size={MIB + BLOCK}")
    fs.sh("rm b")


def test_a_mount_that_rollbacks_have_overfilled_keeps_the_old_archive(kept, cache):
    fs = reloaded(kept, "nr_inodes=30", lambda: os.mkdir("d"))
    fs.sh("mkdir d/sub; touch d/sub/{1..10}")
    fs.rcufs("snapshot", fs.path / "d", "s")
    for number in range(2):
        fs.sh(f"mv d/sub moved{number}")
        fs.rcufs("rollback", fs.path / "d", "s")
    assert_save_is_refused(fs, cache, "nr_inodes=35")
    fs.sh("rm -r moved0")


def test_copies_up_to_the_bound_on_indexes_load_again(kept):
    def make():
        write("a", noise(PAGE))
        os.truncate("a", BLOCK)
        with despite_a_full_mount(), opened("a") as old, opened("b") as new:
            for number in range(1 << 20):
                copy_range(old, new, BLOCK, 0, number << 24)
        assert used() == MIB
    reloaded(kept, "size=1m", make)


def test_a_mount_that_has_grown_keeps_the_old_archive(kept, mount, cache, scratch):
    fs = reloaded(kept, "size=1m", lambda: write("a", b"old"))
    before = read(cache)
    fs.rcufs("resize", fs.path, "4m")
    fs.call(write, "a", noise(2 * MIB))
    done = fs.rcufs("unmount", fs.path, check=False)
    assert done.returncode == 1 and f"needs size={2 * MIB}" in done.stderr
    assert read(cache) == before
    fs.rcufs("save", fs.path, scratch / "all.tar")
    assert mount(f"size=4m,load={scratch}/all.tar").call(read, "a") == noise(2 * MIB)
    fs.sh("rm a")


def test_a_file_with_more_holes_than_a_load_takes_keeps_the_old_archive(kept, cache):
    def make():
        with opened("a") as fd:
            for page in range(1, BLOCK // PAGE, 2):
                os.pwrite(fd, noise(PAGE), page * PAGE)
        for doubling in range(16):
            copy("a", "a", target_offset=BLOCK << doubling)
    fs = reloaded(kept, "size=1m", lambda: write("old"))
    fs.call(make)
    assert_save_is_refused(fs, cache, "too many holes")
    fs.sh("rm a")
