"""Real filesystems, cut off in mid-run, leave only trees that crash_model.py allows.

The disk is a loop device over an image on an rcufs mount. A clone of the image is what the device
had been sent at one instant, and mounting the clone runs the filesystem's own recovery.
"""

import contextlib
import os
import random
import time

import pytest

from crash_model import Driver, Tree, libc, paths_in, reachable
from files import PAGE
from harness import ME, MIB, checked, need_filesystem, need_loop_devices, need_programs

ROUNDS = int(os.environ.get("RCUFS_REAL_ROUNDS", 50))
CLOCK_REALTIME_COARSE = 5
ROUNDS_OF_A_TREE = 10


class RealDriver(Driver):
    """Holds every inode, since the model would be confused by a number that is used again."""

    def __init__(self, seed, tree):
        super().__init__("strict", seed, tree=tree)
        self.held = [os.open(path, os.O_PATH) for path in paths_in(tree.slots, tree.root)]

    def made(self, path, ino):
        super().made(path, ino)
        if ino:
            self.held.append(os.open(path, os.O_PATH))

    def any_file(self):
        """ext4 journals an overwrite only if it moves the mtime, so this waits for a tick."""
        ino, descriptor, file = super().any_file()
        while time.clock_gettime_ns(CLOCK_REALTIME_COARSE) <= os.fstat(descriptor).st_mtime_ns:
            time.sleep(0.001)
        return ino, descriptor, file

    def close(self):
        super().close()
        for descriptor in self.held:
            os.close(descriptor)


class OneNameDriver(RealDriver):
    """Makes no hard link, and renames only files, within their directory.

    The replay of btrfs's fsync log can apply half of any other rename, which no model allows.
    """

    def link(self):
        pass

    def any_target(self, source):
        target = f"{os.path.dirname(source)}/{self.random.choice('abc')}"
        return source if os.path.isdir(source) or os.path.isdir(target) else target


@contextlib.contextmanager
def inside_image(image, kind, options, mountpoint):
    ME.run("mount", "-t", kind, "-o", f"loop,{options}", image, mountpoint)
    try:
        (mountpoint / "top").mkdir(exist_ok=True)
        os.chdir(mountpoint / "top")
        yield
    finally:
        os.chdir("/")
        ME.run("umount", mountpoint)


def make_durable(afresh):
    if afresh:
        ME.run("find", os.getcwd(), "-mindepth", 1, "-delete")
    descriptor = os.open(".", os.O_RDONLY)
    checked(libc.syncfs(descriptor))
    os.close(descriptor)


def play(store, mountpoint, kind, options, make_driver, models):
    """A round goes on from the tree that the last one left. Returns how many lost something."""
    def read_tree():
        return Tree.read(".", counts_subdirectories=kind != "btrfs")

    image = store.path / "0"
    with open(image, "wb") as file:
        file.truncate(320 * MIB)
    ME.run(f"mkfs.{kind}", "-q", *["-b", 4096] * (kind == "ext4"), image)
    model, losses = None, 0
    for number in range(ROUNDS + 1):
        with inside_image(image, kind, options, mountpoint):
            if model:
                tree = read_tree()
                for file in model.files.values():
                    # No seed stops a file inside a gap that it has grown by, but XFS can.
                    file.sizes += range(-(-min(file.sizes) // PAGE) * PAGE, max(file.sizes), PAGE)
                for model.kind in models:
                    model.verify(tree, seeded=True)
                losses += tree.slots != reachable(model.slots, model.root)
            make_durable(afresh=number % ROUNDS_OF_A_TREE == 0)
            with contextlib.closing(make_driver(number, read_tree())) as driver:
                for _ in range(random.Random(number).randrange(5, 45)):
                    driver.step()
                store.rcufs("clone", image, store.path / str(number + 1))
            model = driver.model
        image.unlink()
        image = store.path / str(number + 1)
    return losses


@pytest.mark.parametrize("kind, options, make_driver, models", [
    pytest.param("ext4", "defaults", RealDriver, ["strict", "journal"], id="ext4"),
    pytest.param("xfs", "defaults", RealDriver, ["strict"], id="xfs"),
    pytest.param("btrfs", "defaults", OneNameDriver, ["strict"], id="btrfs"),
    pytest.param("btrfs", "notreelog", RealDriver, ["strict"], id="btrfs-notreelog"),
])
@pytest.mark.time_limit(60 + ROUNDS * 3)
def test_a_real_filesystem_leaves_only_what_the_models_allow(mount, mountpoint, kind, options,
                                                             make_driver, models):
    need_loop_devices()
    need_filesystem(kind)
    need_programs(f"mkfs.{kind}")
    store = mount()
    losses = store.call(play, store, mountpoint(), kind, options, make_driver, models)
    assert losses > ROUNDS // 5
