"""librcufs in one process, and its mount in others."""

import contextlib
import ctypes
import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import harness

FLAGS = os.O_RDWR | os.O_CREAT | os.O_TRUNC


@pytest.fixture(scope="module")
def library(top):
    """The library's path: a copy, since an ordinary user may be unable to reach the build."""
    return shutil.copy(harness.BUILD / "fs/api/librcufs.so", top)


class Filesystem:
    """A struct rcufs. Its attributes are the rcufs_ calls, and return what those do."""

    def __init__(self, library, options):
        self.library = ctypes.CDLL(str(library))
        self.library.rcufs_error.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p()
        assert self.library.rcufs_new(options.encode(), ctypes.byref(self.handle)) == 0

    def __getattr__(self, name):
        def call(*arguments):
            return getattr(self.library, f"rcufs_{name}")(self.handle, *(
                os.fsencode(value) if isinstance(value, (str, Path)) else value
                for value in arguments))
        return call

    def error(self):
        return self.library.rcufs_error().decode()

    def _transfer(self, function, path, flags, buffer):
        file = ctypes.c_void_p()
        if result := self.open(path, flags, 0o644, ctypes.byref(file)):
            return result
        result = function(file, buffer, ctypes.c_size_t(len(buffer)), ctypes.c_int64(0))
        assert self.library.rcufs_close(file) == 0
        return result

    def write(self, path, text):
        return min(self._transfer(self.library.rcufs_pwrite, path, FLAGS, text.encode()), 0)

    def read(self, path):
        buffer = ctypes.create_string_buffer(100)
        result = self._transfer(self.library.rcufs_pread, path, os.O_RDONLY, buffer)
        return result if result < 0 else buffer.raw[:result].decode()


@pytest.fixture
def host(library, mountpoint, user):
    """host(function, options) runs function(Filesystem, Place) in a process of the user's."""
    place = harness.Place(mountpoint(user), user)

    def run(function, options=""):
        def body():
            fs = Filesystem(library, options)
            try:
                function(fs, place)
            finally:
                fs.free()
        user.call(body)
        assert not harness.is_mounted(place.path)
    return run


@contextlib.contextmanager
def standing_in(place):
    """Another process keeps the mount busy."""
    pipe = subprocess.PIPE
    with place.user.popen("sh", "-c", "echo; read -r _", cwd=place.path, stdin=pipe,
                          stdout=pipe) as process:
        process.stdout.readline()
        yield


def test_a_filesystem_is_filled_mounted_changed_and_mounted_again(host):
    def body(fs, place):
        assert fs.mkdir("dir", 0o755) == 0
        assert fs.write("dir/file", "from the library") == 0
        assert fs.mount(place.path) == 0, fs.error()
        assert place.sh("cat dir/file; ! test -e later") == "from the library"
        place.sh("printf 'from the mount' >dir/other")
        assert fs.read("dir/other") == "from the mount"
        assert fs.unmount() == 0, fs.error()
        assert not harness.is_mounted(place.path)

        assert fs.write("dir/file", "changed") == 0
        assert fs.rename("dir/other", "later") == 0
        assert fs.mount(place.path) == 0, fs.error()
        assert place.sh("ls dir; cat dir/file later") == "file\nchangedfrom the mount"
        assert fs.unmount() == 0, fs.error()
    host(body)


def test_the_library_cannot_change_what_is_mounted(host, scratch):
    def body(fs, place):
        assert fs.write("file", "kept") == 0
        assert fs.mount(place.path) == 0, fs.error()
        assert fs.snapshot("mounted") == 0
        assert fs.save(scratch / "saved.tar") == 0, fs.error()
        refusals = [fs.write("file", "lost"), fs.mkdir("dir", 0o755), fs.unlink("file"),
                    fs.clone("file", "copy"), fs.rollback("mounted"),
                    fs.load(scratch / "saved.tar"), fs.mount(scratch)]
        assert set(refusals) == {-errno.EBUSY}
        assert place.sh("ls; cat file; rm file") == "file\nkept"
        assert fs.unmount() == 0, fs.error()
        assert fs.read("file") == -errno.ENOENT
        assert fs.rollback("mounted") == 0
        assert fs.read("file") == "kept"
    host(body)


def test_a_busy_mount_is_not_unmounted(host):
    def body(fs, place):
        assert fs.write("file", "served") == 0
        assert fs.mount(place.path) == 0, fs.error()
        with standing_in(place):
            assert fs.unmount() == -errno.EBUSY
            assert place.sh("cat file") == "served"
        assert fs.unmount() == 0, fs.error()
    host(body)


def test_the_library_takes_a_filesystem_back_after_the_command_unmounts_it(host, rcufs):
    def body(fs, place):
        assert fs.mount(place.path) == 0, fs.error()
        place.sh("printf written >file")
        place.user.run(rcufs, "unmount", place.path)
        assert fs.unmount() == 0, fs.error()
        assert fs.rename("file", "renamed") == 0
        assert fs.read("renamed") == "written"
    host(body)


def test_freeing_a_mounted_filesystem_unmounts_and_saves_it(host, scratch):
    def body(fs, place):
        assert fs.mount(place.path) == 0, fs.error()
        place.sh("printf saved >file")
    host(body, f"save={scratch}/saved.tar")
    assert harness.ME.run("tar", "-xOf", scratch / "saved.tar").stdout == "saved"


def test_a_save_has_the_dirty_pages_of_a_live_mapping(host, scratch):
    store = ("import mmap; file = open('file', 'r+b'); pages = mmap.mmap(file.fileno(), 0);"
             "pages[:] = b'new'; print(flush=True); input()")

    def body(fs, place):
        assert fs.write("file", "old") == 0
        assert fs.mount(place.path) == 0, fs.error()
        with place.user.popen("/usr/bin/python3", "-c", store, cwd=place.path,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            assert fs.save(scratch / "saved.tar") == 0, fs.error()
            os.write(process.stdin.fileno(), b"\n")
    host(body)
    assert harness.ME.run("tar", "-xOf", scratch / "saved.tar").stdout == "new"


def test_a_failed_mount_says_why_and_leaves_the_filesystem_usable(host):
    def body(fs, place):
        assert fs.mount(place.path / "missing") == -errno.ENOENT
        assert "missing" in fs.error()
        assert fs.write("file", "") == 0
    host(body)
