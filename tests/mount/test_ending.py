"""Pages that a mapping leaves on their way reach every copy, however the mount ends.

Before Linux 6.16 munmap(2) does not wait for them, so these tests bite on older kernels.
"""

import ctypes
import mmap
import os
import signal
import tarfile

import pytest

from files import PAGE, opened, read
from harness import ME, MIB, libc

SIZE = 4 * MIB
# Every other page, so that each is a request of its own and most must wait in the kernel's queue.
EXPECTED = (b"x" * PAGE + bytes(PAGE)) * (SIZE // PAGE // 2)

libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int,
                      ctypes.c_long)


def store(path):
    """Leaves no descriptor whose closing would wait for the pages."""
    with opened(path) as fd:
        os.ftruncate(fd, SIZE)
        start = libc.mmap(None, SIZE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
    for offset in range(0, SIZE, 2 * PAGE):
        ctypes.memset(start + offset, ord("x"), PAGE)
    libc.munmap(ctypes.c_void_p(start), ctypes.c_size_t(SIZE))


def saved(archive):
    with tarfile.open(archive) as tar:
        return tar.extractfile("./file").read()


def umount_as_the_command_does(fs):
    os.statvfs(fs.path)
    fs.user.run("fusermount3", "-u", fs.path) if ME.uid else libc.umount2(bytes(fs.path), 0)


ENDINGS = {
    "signal": lambda fs: os.kill(fs.pid, signal.SIGTERM),
    "unmount": lambda fs: fs.rcufs("unmount", fs.path),
    "umount": umount_as_the_command_does,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_last_save_has_every_mapped_page(mount, scratch, ending):
    fs = mount(f"save={scratch}/out.tar")
    store(fs.path / "file")
    ENDINGS[ending](fs)
    assert fs.wait() == 0
    assert saved(scratch / "out.tar") == EXPECTED


def test_a_copy_has_the_pages_of_a_mapping_that_is_gone(mount, scratch):
    (scratch / "spill").mkdir()
    fs = mount(f"mem=1m,spill={scratch}/spill")
    store(fs.path / "file")
    fs.rcufs("clone", fs.path / "file", fs.path / "copy")
    assert read(fs.path / "copy") == EXPECTED
