"""What happens at the limits that size and nr_inodes set."""

import errno
import itertools
import os
import time

import pytest

from files import (ACCESS_ACL, BLOCK, PAGE, PUNCH_HOLE, WHITEOUT, acl, aligned, assert_holds,
                   available, copy_range, fails, fallocate, fill, noise, opened, rename, stored,
                   used, write)
from harness import MIB, Child, as_root, as_user, wait_until

SIZE = 16 * MIB
small = pytest.mark.options(f"size={SIZE}")


def count_until_full(make):
    """How many calls of make(0), make(1), ... succeed before ENOSPC."""
    with fails(errno.ENOSPC):
        for count in itertools.count():
            assert count < 100000, "nothing bounds this"
            make(count)
    return count


@pytest.mark.options("size=16m,nr_inodes=100")
def test_statfs_counts_blocks_and_inodes(inside):
    def free():
        status = os.statvfs(".")
        assert (status.f_blocks * status.f_frsize, status.f_files) == (SIZE, 100)
        assert status.f_bfree == status.f_bavail
        return status.f_bfree * status.f_frsize, status.f_ffree
    assert free() == (SIZE, 99)
    os.mkdir("d")
    write("d/f", bytes(PAGE + 1))
    os.link("d/f", "link")
    assert free() == (SIZE - 2 * PAGE, 96)
    os.unlink("d/f")
    os.unlink("link")
    wait_until(lambda: free() == (SIZE, 98), "the file to be freed")


@small
@pytest.mark.parametrize("chunk", [PAGE, 100003, 5 * MIB])
@pytest.mark.write_through
def test_write_fails_exactly_at_the_limit_and_harms_nothing(inside, chunk):
    data = noise(chunk)
    write("earlier", noise(MIB))
    assert fill("f", data) == SIZE - MIB
    assert available() == 0
    assert_holds("f", (data * (SIZE // chunk + 1))[:SIZE - MIB])
    assert_holds("earlier", noise(MIB))


@small
@pytest.mark.write_through
def test_many_writers_share_the_limit_exactly(inside):
    writers = [Child(lambda: fill(f"f{n}", noise((n + 1) * PAGE))) for n in range(8)]
    accepted = [writer.result() for writer in writers]
    assert sum(accepted) == SIZE
    assert [len(stored(f"f{n}")) for n in range(8)] == accepted


@small
@pytest.mark.write_through
def test_a_full_mount_still_overwrites_renames_and_deletes(inside):
    fill("f")
    with opened("f") as fd:
        os.pwrite(fd, noise(MIB), 12345)
        fallocate(fd, PUNCH_HOLE, 2 * MIB, PAGE)
    os.mkdir("d")
    os.rename("f", "d/f")
    assert stored("d/f")[12345:12345 + MIB] == noise(MIB)
    assert fill("g") == PAGE


@small
@pytest.mark.parametrize("how", ["unlink", "rename over", "close", "truncate"])
def test_space_can_be_used_again_at_once(inside, how):
    data = noise(SIZE)
    write("big", data)
    for _ in range(15):
        if how == "unlink":
            os.unlink("big")
        elif how == "rename over":
            write("empty")
            os.rename("empty", "big")
        elif how == "close":
            with opened("big"):
                os.unlink("big")
        with opened("big", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
            assert os.write(fd, data) == SIZE


@small
def test_a_full_mount_waits_for_an_unlinked_file_to_go(inside):
    def write_or_wait(orphan):
        os.close(orphan)
        start = time.monotonic()
        try:
            write("new", noise(PAGE))
        except OSError as error:
            assert error.errno == errno.ENOSPC
            assert time.monotonic() - start >= 0.2  # the close was slower than the mount's patience
    fill("big")
    with opened("big") as orphan:
        os.unlink("big")
        writer = Child(lambda: write_or_wait(orphan))
        time.sleep(0.05)
    writer.result()


@pytest.mark.options("nr_inodes=2")
def test_an_inode_can_be_used_again_at_once(inside):
    for _ in range(500):
        os.mkdir("d")
        os.rmdir("d")
        write("f")
        os.unlink("f")
    assert count_until_full(lambda n: os.mkdir(f"d{n}")) == 1


@small
@pytest.mark.write_through
def test_fallocate_reserves_all_or_nothing(inside):
    with opened("reserved") as fd:
        with fails(errno.ENOSPC):
            fallocate(fd, 0, 0, SIZE + 1)
        with fails(errno.ENOSPC):
            fallocate(fd, 0, 0, 1 << 60)
        assert (used(), os.fstat(fd).st_size) == (0, 0)
        fallocate(fd, 0, 0, 4 * MIB)
        assert fill("rest") == SIZE - 4 * MIB
        assert os.write(fd, noise(4 * MIB)) == 4 * MIB
    assert_holds("reserved", noise(4 * MIB))


@small
@pytest.mark.write_through
def test_shared_blocks_need_space_to_change_unless_fallocate_reserved_it(inside):
    write("original", noise(MIB))
    with opened("original") as original, opened("copy") as copy:
        copy_range(original, copy, MIB)
        fallocate(copy, 0, 0, 2 * BLOCK)
        assert fill("rest") == SIZE - MIB - 2 * BLOCK
        assert os.pwrite(copy, bytes(2 * BLOCK), 0) == 2 * BLOCK
        with fails(errno.ENOSPC):
            os.pwrite(copy, b"x", 2 * BLOCK)
        os.ftruncate(copy, 5 * BLOCK + 1)
    assert_holds("copy", bytes(2 * BLOCK) + noise(MIB)[2 * BLOCK:5 * BLOCK + 1])
    assert_holds("original", noise(MIB))


@pytest.mark.options("size=4m")
@pytest.mark.parametrize("how", ["rm", "rename", "cwd"])
def test_the_snapshots_of_a_removed_directory_give_their_space_to_the_next_write(inside, how):
    for _ in range(3):
        os.mkdir("d")
        write("d/big", noise(3 * MIB))
        inside.rcufs("snapshot", inside.path / "d", "s")
        os.unlink("d/big")
        with opened("d" if how == "cwd" else ".", os.O_RDONLY):
            if how == "rename":
                os.mkdir("e")
                os.rename("e", "d")
            os.rmdir("d")
            write("new", noise(3 * MIB))
        os.unlink("new")


@pytest.mark.options("size=900k")
def test_a_direct_write_that_crosses_the_limit_is_stored_whole_and_the_next_is_refused(inside):
    with opened("f", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd:
        os.ftruncate(fd, 2 * MIB)
        assert os.pwrite(fd, aligned(noise(MIB)), 0) == MIB
        with fails(errno.ENOSPC):
            os.pwrite(fd, aligned(noise(MIB)), MIB)
    assert_holds("f", noise(MIB) + bytes(MIB))


@pytest.mark.options("nr_inodes=50")
@pytest.mark.parametrize("kind", ["file", "directory", "symlink", "link", "tmpfile", "whiteout"])
def test_nr_inodes_bounds_every_kind_of_name(inside, kind):
    make = {"file": lambda n: write(f"{n + 1}"), "directory": lambda n: os.mkdir(f"{n + 1}"),
            "symlink": lambda n: os.symlink("0", f"{n + 1}"),
            "link": lambda n: os.link("0", f"{n + 1}"),
            "tmpfile": lambda n: os.open(".", os.O_TMPFILE | os.O_RDWR),
            "whiteout": lambda n: rename(f"{n}", f"{n + 1}", WHITEOUT)}[kind]
    write("0")
    assert count_until_full(make) == 48
    assert len(os.listdir()) == (1 if kind == "tmpfile" else 49)


@as_user
@pytest.mark.options("size=256k")
@pytest.mark.parametrize("kind", ["xattr", "empty xattr", "acl", "symlink", "sparse file"])
def test_size_bounds_what_is_not_plain_data(inside, kind):
    def write_far(n):
        with opened("f") as fd:
            os.pwrite(fd, b"x", n << 50)

    def tag(n, name, value):
        os.mknod(f"f{n}")
        os.setxattr(f"f{n}", name, value)
    named = acl(6, 4, 4, 4, users=[(uid, 4) for uid in range(500)])
    make, least = {"xattr": (lambda n: tag(n, "user.a", bytes(4000)), 4000),
                   "empty xattr": (lambda n: tag(n, f"user.{n:0250}", b""), 255),
                   "acl": (lambda n: tag(n, ACCESS_ACL, named), 4000),
                   "symlink": (lambda n: os.symlink("t" * 4000, f"s{n}"), 4000),
                   "sparse file": (write_far, PAGE)}[kind]
    size = available()
    assert 16 <= count_until_full(make) <= size // least
    for name in os.listdir():
        os.unlink(name)
    wait_until(lambda: used() == 0, "the space to come back")


@as_user
@pytest.mark.options("size=1m")
def test_size_bounds_the_index_of_shared_blocks(inside):
    with opened("f") as fd:
        os.write(fd, noise(BLOCK))
        before = inside.stats()["memory"]
        assert count_until_full(lambda n: copy_range(fd, fd, BLOCK, 0, (n + 1) << 45)) > 16
        assert inside.stats()["memory"] < before + 8 * MIB


@as_root
@pytest.mark.time_limit(120)
@pytest.mark.options("nr_inodes=300000")
def test_a_tree_100000_levels_deep_is_built_removed_and_unmounted(inside):
    depth = 100000
    for _ in range(depth):
        os.mkdir("d")
        os.chdir("d")
    inside.rcufs("clone", inside.path / "d", inside.path / "left for the unmount")
    for _ in range(depth):
        os.chdir("..")
        os.rmdir("d")
    wait_until(lambda: inside.stats()["inodes"] == 1 + depth, "the first tree to be freed")
