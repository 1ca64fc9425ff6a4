"""A real directory with a workspace of it, for the tests of base= and apply."""

import ctypes
import os
import random

import trees
from harness import KIB, Place, libc

BLOCK = 64 * KIB
TREE = """
    mkdir -p src/deep empty; echo one >src/a; echo two >src/b; echo deep >src/deep/c
    echo top >top; echo linked >first; ln first src/second; ln -s src/a link
    seq 100000 >big
"""


class Workspace:
    def __init__(self, disk, fs):
        self.disk, self.fs = disk, fs

    def apply(self, *arguments, **options):
        __tracebackhide__ = True
        flags = [each for each in arguments if str(each).startswith("--")]
        paths = [each for each in arguments if each not in flags]
        return self.fs.rcufs("apply", *flags, self.fs.path, *paths, **options)

    def diff(self, *paths):
        return self.fs.rcufs("diff", self.fs.path, "base", *paths).stdout.splitlines()

    def assert_in_step(self):
        """The disk equals the workspace, and the snapshot equals both."""
        __tracebackhide__ = True
        assert describe(self.disk) == describe(self.fs)
        assert self.diff() == []


def make(mount, mountpoint, user, fill=TREE, options=""):
    """fill is a script or a function."""
    disk = Place(mountpoint(user), user)
    (disk.sh if isinstance(fill, str) else disk.call)(fill)
    return Workspace(disk, mount(f"base={disk.path},{options}".rstrip(","), user))


def describe(place, without=("atime",)):
    return place.call(trees.describe, ".", without, False)


def scribble(seed, path, model, steps):
    """Changes a file at random around its blocks' edges, and the bytearray model likewise."""
    chance = random.Random(seed)

    def offset():
        return max(0, chance.randrange(7) * BLOCK + chance.choice([0, 0, -1, 1, 4096, 30000]))

    fd = os.open(path, os.O_RDWR)
    for _ in range(steps):
        start, kind = offset(), chance.choice(["write", "write", "cut", "punch", "zero", "copy"])
        length = chance.choice([1, 4096, 5000, BLOCK, 2 * BLOCK + 1])
        if kind == "cut":
            os.ftruncate(fd, start)
            model[start:] = b""
            model += bytes(start - len(model))
            continue
        if kind in ("punch", "zero"):
            if libc.fallocate(fd, 3 if kind == "punch" else 0x11, ctypes.c_long(start),
                              ctypes.c_long(length)) == -1 and kind == "zero":
                continue  # a memory budget allows only holes
            model[start:start + length] = bytes(len(model[start:start + length]))
            continue
        data = chance.randbytes(length)
        if kind == "copy":
            source = offset()
            if abs(source - start) < length:
                continue
            data = model[source:source + os.copy_file_range(fd, fd, length, source, start)]
        else:
            os.pwrite(fd, data, start)
        if data:
            model += bytes(max(0, start - len(model)))
            model[start:start + len(data)] = data
    os.close(fd)
    return model
