"""size, nr_inodes and the daemon's own memory: what happens at each limit."""

import contextlib
import errno
import itertools
import mmap
import os
import resource
import tarfile
import time

import pytest

from files import (ACCESS_ACL, AT_STATX_DONT_SYNC, BLOCK, PAGE, PUNCH_HOLE, WHITEOUT, acl, aligned,
                   assert_holds, available, cached_permissions, copy_range, fails, fallocate, fill,
                   noise, opened, rename, stored, used, write)
from harness import BUILD, MIB, Child, as_root, as_user, need_programs, wait_until
from mappings import TIGHT, lose_pages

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


@as_user
def test_churn_does_not_pile_up_memory(inside):
    def churn(name, rounds):
        os.mkdir(name)
        for n in range(rounds):
            with opened(f"{name}/{n:0200}") as fd:
                os.write(fd, bytes(BLOCK))
                os.setxattr(fd, "user.a", bytes(BLOCK))
            os.unlink(f"{name}/{n:0200}")
    before = inside.stats()["peak_memory"]
    for child in [Child(lambda: churn(name, 2500)) for name in "ab"]:
        child.result()
    assert inside.stats()["peak_memory"] < before + 48 * MIB  # of 640 MiB that passed through


def exhaust_memory():
    """Stores until the daemon cannot allocate, then tries every kind of change."""
    chunk = noise(MIB)
    accepted = 0
    with opened("big") as fd, fails(errno.ENOMEM, errno.ENOSPC):
        while accepted < 1024 * MIB:
            accepted += os.write(fd, chunk[accepted % MIB:])
    assert accepted > 0
    made = set()
    for n in range(600):
        try:
            (os.mkdir, os.mknod, lambda name: os.symlink("t" * 4000, name))[n % 3](f"{n:0200}")
            made.add(f"{n:0200}")
            os.setxattr("big", f"user.{n % 50}", chunk[:BLOCK])
        except OSError as error:
            assert error.errno in (errno.ENOMEM, errno.ENOSPC)
    assert set(os.listdir()) == made | {"big"}
    assert_holds("big", (chunk * (accepted // MIB + 1))[:accepted])
    os.truncate("big", 0)
    write("afterwards", chunk)
    assert_holds("afterwards", chunk)


@as_user
@pytest.mark.write_through
def test_a_daemon_started_under_an_address_space_cap_survives_reaching_it(mount, user):
    need_programs("prlimit")
    mount("size=4g,threads=2", user, prefix=["prlimit", f"--as={256 * MIB}"]).call(exhaust_memory)


@as_user
@pytest.mark.parametrize("cap", [160, 230, 300])
def test_most_of_a_cap_on_address_space_is_left_for_files(mount, user, cap):
    need_programs("prlimit")
    fs = mount("size=4g,threads=2", user, prefix=["prlimit", f"--as={cap * MIB}"])
    fs.stats()
    fs.call(write, "f", noise(MIB) * (cap - 110))


def cap_memory(fs, limit=resource.RLIMIT_AS, room=60 * MIB):
    cap = fs.proc_status("VmSize" if limit == resource.RLIMIT_AS else "VmData") + room
    fs.user.call(resource.prlimit, fs.pid, limit, (cap, cap))
    return cap


@as_user
@pytest.mark.write_through
def test_a_daemon_survives_a_cap_set_while_it_serves(mount, user):
    fs = mount("size=4g", user)
    cap_memory(fs)
    fs.call(exhaust_memory)


def take_the_last_byte(chunk):
    """Returns how much "big" holds, and the other names."""
    accepted = 0
    with opened("big") as fd, fails(errno.ENOMEM):
        while True:
            accepted += os.write(fd, chunk[accepted % MIB:])
    made, refusals = set(), 0
    for n in itertools.count():
        try:
            os.symlink("t" * (4000 if refusals < 10 else 10), f"{n:0200}")
            made.add(f"{n:0200}")
        except OSError as error:
            assert error.errno == errno.ENOMEM
            if (refusals := refusals + 1) == 50:
                return accepted, made


@as_user
@pytest.mark.write_through
@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["as", "data"])
def test_a_daemon_at_its_cap_can_still_be_read_and_saved(mount, user, scratch, limit):
    fs = mount(f"size=4g,save={scratch}/out.tar", user)
    cap_memory(fs, limit)
    chunk = noise(MIB)
    accepted, made = fs.call(take_the_last_byte, chunk)
    contents = (chunk * (accepted // MIB + 1))[:accepted]

    assert set(fs.call(os.listdir)) == made | {"big"}
    fs.call(assert_holds, "big", contents)
    fs.unmount()
    with tarfile.open(scratch / "out.tar") as saved:
        assert {os.path.basename(each.name) for each in saved if each.issym()} == made
        assert [saved.extractfile(each).read() for each in saved if each.isfile()] == [contents]


@as_user
@pytest.mark.write_through
def test_what_a_removal_frees_at_the_cap_serves_names_and_commands_at_once(mount, user):
    fs = mount("size=4g", user)
    cap_memory(fs)

    def free_and_use():
        take_the_last_byte(noise(MIB))
        os.truncate("big", 0)
        for n in range(500):
            os.symlink("t" * 4000, f"afterwards {n}")
    fs.call(free_and_use)
    fs.rcufs("snapshot", fs.path, "s")


@as_user
@pytest.mark.write_through
def test_the_kernel_gets_an_acls_mode_from_a_daemon_at_its_cap(mount, user):
    fs = mount("", user)
    fs.call(write, "f")
    cap_memory(fs, room=0)
    fs.call(os.setxattr, "f", ACCESS_ACL, acl(4, 0, 0))
    assert fs.call(cached_permissions, "f", AT_STATX_DONT_SYNC) == 0o400


@as_user
@pytest.mark.write_through
def test_snapshots_leave_the_memory_that_reading_and_saving_need(mount, user):
    fs = mount("size=4g", user)
    fs.sh("mkdir d; touch d/{1..3000}")
    cap = cap_memory(fs, resource.RLIMIT_DATA)
    with fails(errno.ENOMEM):
        fs.call(write, "big", noise(MIB) * 96)
    for n in itertools.count():
        if fs.rcufs("snapshot", fs.path / "d", n, check=False).returncode:
            break
    assert fs.stats()["inodes"] > 3000
    assert fs.proc_status("VmData") < cap - 16 * MIB


@as_user
@pytest.mark.write_through
def test_a_mount_that_small_files_have_taken_to_the_cap_works_again_when_emptied(mount, user):
    fs = mount("size=4g", user)
    cap_memory(fs, resource.RLIMIT_DATA)

    def fill_with_links():
        with fails(errno.ENOMEM):
            for n in itertools.count():
                os.symlink("t" * 4000, f"{n}")
        return n
    assert fs.call(fill_with_links) > 1000
    fs.sh("find . -mindepth 1 -delete")
    wait_until(lambda: fs.stats()["inodes"] == 1, "the links to be freed")
    # As if commands had used up the memory that was set aside.
    cap_memory(fs, resource.RLIMIT_DATA, room=2 * MIB)
    fs.call(os.mkdir, "afterwards")


@as_user
@pytest.mark.write_through
def test_a_writer_that_keeps_trying_does_not_take_the_memory_of_a_save(mount, user, scratch):
    fs = mount("size=4g", user)
    fs.sh("touch {1..3000}")
    cap_memory(fs, resource.RLIMIT_DATA)
    fs.call(take_the_last_byte, noise(MIB))

    def keep_trying():
        for n in itertools.count():
            with contextlib.suppress(OSError):
                os.symlink("t" * 4000, f"more {n}")
    writer = fs.start(keep_trying)
    try:
        for _ in range(6):
            fs.rcufs("save", fs.path, scratch / "out.tar")
    finally:
        writer.kill()


@as_user
@pytest.mark.write_through
@pytest.mark.parametrize("limit", ["memory", "threads"])
def test_a_daemon_at_a_limit_still_drops_the_bytes_of_a_refused_write(mount, user, limit):
    fs = mount("size=1m" if limit == "threads" else "size=4g", user)
    fs.sh("truncate -s 1G f")
    if limit == "threads":
        user.call(resource.prlimit, fs.pid, resource.RLIMIT_NPROC, (0, 0))
    else:
        fs.call(write, "first", b"x")
        cap_memory(fs, resource.RLIMIT_DATA, room=0)

    def write_until_refused():
        with opened("f") as fd:
            with fails(errno.ENOMEM, errno.ENOSPC):
                for offset in itertools.count(0, PAGE):
                    os.pwrite(fd, b"x" * PAGE, offset)
            if limit == "threads":
                wait_until(lambda: os.pread(fd, 1, offset) != b"x", "the page to be dropped")
            assert os.pread(fd, PAGE, offset) == bytes(PAGE)
    fs.call(write_until_refused)


@as_user
@pytest.mark.parametrize("flags", [[], ["--no-save"]], ids=["saving", "not saving"])
def test_a_daemon_that_cannot_start_a_thread_says_so_and_unmounts(mount, user, scratch, flags):
    archive = scratch / "out.tar"
    fs = mount(f"save={archive}", user)
    fs.call(write, "f", b"kept")
    user.call(resource.prlimit, fs.pid, resource.RLIMIT_NPROC, (0, 0))
    assert "cannot start a thread" in fs.rcufs("resize", fs.path, "1g", check=False).stderr
    fs.rcufs("unmount", *flags, fs.path)
    assert fs.wait() == 0
    if flags:
        assert not archive.exists()
    else:
        with tarfile.open(archive) as saved:
            assert [saved.extractfile(each).read() for each in saved if each.isfile()] == [b"kept"]


@pytest.fixture
def starved(mount, user, scratch):
    """starved(options, prepare) mounts, calls prepare there, and lets no large allocation work."""
    def make(options, prepare):
        flag = scratch / "scarce"
        fs = mount(options, user,
                   env={"LD_PRELOAD": BUILD / "tests/mount/scarcity.so", "SCARCE_FLAG": flag})
        fs.call(prepare, "f")
        flag.touch()
        assert "allocate memory" in fs.rcufs("snapshot", fs.path, "s", check=False).stderr
        return fs
    return make


@as_root
@pytest.mark.parametrize("options", ["", "threads=1"])
def test_a_daemon_without_memory_gives_its_figures_and_unmounts(starved, options):
    fs = starved(options, write)
    assert fs.stats()["inodes"] == 2
    fs.unmount()


@as_root
def test_a_daemon_without_memory_to_save_stays_until_told_not_to_save(starved, scratch):
    fs = starved(f"save={scratch}/out.tar", write)
    assert "the mount stays" in fs.rcufs("unmount", fs.path, check=False).stderr
    fs.rcufs("unmount", "--no-save", fs.path)
    assert fs.wait() == 0 and not (scratch / "out.tar").exists()


@as_root
@pytest.mark.write_through
@pytest.mark.parametrize("threads", [True, False], ids=["with threads", "without"])
def test_a_daemon_without_memory_still_tells_of_lost_pages(starved, threads):
    fs = starved(TIGHT, lose_pages)
    if not threads:
        fs.stats()  # which releases the headroom
        cap_memory(fs, room=MIB // 2)
    assert "were lost" in fs.rcufs("unmount", fs.path, check=False).stderr
    fs.wait()


@as_root
@pytest.mark.write_through
def test_no_request_that_finds_no_memory_lets_unmount_hide_lost_pages(mount, user, scratch):
    need_programs("strace")
    for number in itertools.count(1):
        fs = mount(TIGHT, user)
        fs.call(lose_pages, "f")
        done = fs.user.run("strace", "-o", scratch / "trace", "-e", "trace=ioctl", "-e",
                           f"inject=ioctl:error=ENOMEM:when={number}", fs.binary, "unmount",
                           fs.path, check=False)
        assert done.returncode == 1
        assert "were lost" in done.stderr or "allocate memory" in done.stderr
        fs.rcufs("unmount", fs.path, check=False)
        fs.wait()
        if "INJECTED" not in (scratch / "trace").read_text():
            break
    assert number > 3


@as_root
@pytest.mark.write_through
def test_a_page_that_libfuse_has_no_memory_for_is_not_lost_in_silence(mount, user, scratch):
    flag = scratch / "scarce"
    fs = mount("", user, env={"LD_PRELOAD": BUILD / "tests/mount/scarcity.so", "SCARCE_FLAG": flag,
                              "SCARCE_ALL": "1"})
    write(fs.path / "f", b"a" * PAGE)
    with opened(fs.path / "f") as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:1] = b"b"
        flag.touch()
        with fails(errno.ENOMEM, errno.EIO):
            mapping.flush()
        flag.unlink()
    assert "were lost" in fs.rcufs("unmount", fs.path, check=False).stderr
    fs.wait()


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
