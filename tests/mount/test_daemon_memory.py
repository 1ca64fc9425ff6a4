"""The daemon's own memory: what it keeps, and what happens when it can get no more."""

import contextlib
import errno
import itertools
import mmap
import os
import resource
import tarfile

import pytest

from files import (ACCESS_ACL, AT_STATX_DONT_SYNC, BLOCK, PAGE, acl, assert_holds,
                   cached_permissions, fails, noise, opened, write)
from harness import BUILD, MIB, Child, as_root, as_user, need_programs, wait_until
from mappings import TIGHT, lose_pages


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
