"""Commands see what has been stored through a mapping that is still in use."""

import contextlib
import mmap
import os
import signal
import tarfile

import pytest

from files import PAGE, opened, write
from harness import MIB, TIME_SCALE, Child, wait_until
from refusals import assert_refused
from trees import contents


def map_whole(path):
    with opened(path) as fd:
        return mmap.mmap(fd, 0)


@contextlib.contextmanager
def dirty(names, size=PAGE):
    """Another process stores b"new" in each page. Any close(2) of the files would write that."""
    stored = mmap.mmap(-1, 1)

    def store():
        mappings = [map_whole(name) for name in names]
        for mapping in mappings:
            for at in range(0, size, PAGE):
                mapping[at:at + 3] = b"new"
        stored[0] = 1
        signal.pause()
    child = Child(store)
    try:
        wait_until(lambda: stored[0], "the stores")
        yield
    finally:
        child.kill()


def page(start):
    return start.ljust(PAGE, b"\0")


def saved(path, name):
    with tarfile.open(path) as archive:
        return archive.extractfile(name).read()


@pytest.mark.parametrize("command", ["diff", "clone", "snapshot", "save", "rollback"])
def test_a_command_sees_a_store_that_was_not_synced(inside, scratch, command):
    def rcufs(*words):
        return inside.rcufs(*words, cwd=inside.path).stdout
    os.mkdir("dir")
    write("dir/file", page(b"old"))
    rcufs("snapshot", "dir", "before")
    with dirty(["dir/file"]):
        if command == "diff":
            assert rcufs("diff", "dir", "before") == "M file\n"
        elif command == "clone":
            rcufs("clone", "dir/file", "copy")
            assert contents()["copy"] == page(b"new")
        elif command == "save":
            rcufs("save", ".", scratch / "out.tar")
            assert saved(scratch / "out.tar", "./dir/file") == page(b"new")
        elif command == "snapshot":
            rcufs("snapshot", "dir", "after")
            os.unlink("dir/file")
            rcufs("rollback", "dir", "after")
            assert contents("dir") == {"file": page(b"new")}
        else:
            rcufs("rollback", "dir", "before")
            assert contents("dir") == {"file": page(b"old")}


def test_a_clone_has_the_stores_to_more_files_than_the_kernel_writes_at_once(inside):
    names = [f"dir/{number}" for number in range(900)]
    os.mkdir("dir")
    for name in names:
        write(name, page(b"old"))
    with dirty(names):
        inside.rcufs("clone", "dir", "copy", cwd=inside.path)
    assert sum(data != page(b"new") for data in contents("copy").values()) == 0


@pytest.mark.options("size=8m")
def test_a_mount_is_not_shrunk_below_what_a_mapping_has_stored(inside):
    write("file", b"")
    os.truncate("file", 2 * MIB)
    with dirty(["file"], 2 * MIB):
        assert_refused(inside.rcufs("resize", inside.path, "1m", check=False), ["in use"])


def test_the_save_of_an_unmount_has_the_stores(mount, scratch):
    fs = mount(f"save={scratch}/out.tar")
    write(fs.path / "file", page(b"old"))
    with dirty([fs.path / "file"]):
        assert_refused(fs.rcufs("unmount", fs.path, check=False), ["busy"])
        assert saved(scratch / "out.tar", "./file") == page(b"new")


@pytest.mark.parametrize("size", [PAGE, MIB, 64 * MIB])
def test_a_mapping_that_keeps_being_written_starves_no_command(mount, size):
    fs = mount()
    passes = mmap.mmap(-1, 1)

    def scribble():
        write("file", bytes(size))
        mapping = map_whole("file")
        while True:
            mapping[::PAGE] = b"x" * (size // PAGE)
            passes[0] = 1
    writer = fs.start(scribble)
    try:
        wait_until(lambda: passes[0], "the writer", 30)
        fs.run("timeout", 20 * TIME_SCALE, fs.binary, "clone", "file", "copy")
    finally:
        writer.kill()
    assert (fs.path / "copy").read_bytes()[::PAGE] == b"x" * (size // PAGE)
