"""Mounting an overlayfs that has a layer on rcufs."""

import contextlib
import os

import harness
from files import read, write
from harness import MS_NODEV, MS_NOSUID, MS_REMOUNT, libc, sys_mount

NAMES = ["f", "d/g", "d/linked"]


@contextlib.contextmanager
def overlay(merged, lower, top, options=""):
    """top holds the directories upper and work. options end with a comma."""
    harness.need_filesystem("overlay")
    sys_mount("overlay", merged, "overlay",
              options=f"{options}lowerdir={lower},upperdir={top}/upper,workdir={top}/work")
    try:
        yield
    finally:
        libc.umount(bytes(merged))


@contextlib.contextmanager
def copied_up(lower, other):
    """Makes the lower layer "low" on the mount lower, and the rest in the directory other.

    Under index=on, overlayfs finds each copied-up file in the lower layer by a handle.
    Yields a function that has the kernel evict the files, and checks that they are still the same.
    """
    def check():
        sys_mount("none", merged, flags=MS_REMOUNT)
        sys_mount("none", lower, flags=MS_REMOUNT | MS_NOSUID | MS_NODEV)
        for _ in range(2):
            assert [os.stat(merged / name).st_ino for name in NAMES] == before
            assert {read(merged / name) for name in [*NAMES, "second"]} == {b"two"}
    merged = other / "merged"
    for directory in (lower / "low", lower / "low/d", other / "upper", other / "work", merged):
        directory.mkdir(0o700)
    for name in NAMES:
        write(lower / "low" / name, b"one")
    os.link(lower / "low/d/linked", lower / "low/second")
    with overlay(merged, lower / "low", other, "index=on,"):
        before = [os.stat(merged / name).st_ino for name in NAMES]
        for name in NAMES:
            write(merged / name, b"two")
        yield check
