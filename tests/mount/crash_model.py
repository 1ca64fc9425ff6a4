"""Random operations, and a model of the trees that a crash may leave after them.

The model shares nothing with the daemon's log, which undoes changes. It goes forward from the last
durable tree: each sector and size keeps a list of its versions, and each subset of the other
changes is tried in order.

As a program, it runs operations for crashtest: crash_model.py MODEL SEED PICKLE
"""

import contextlib
import copy
import ctypes
import dataclasses
import mmap
import os
import pickle
import random
import stat
import sys
from pathlib import Path

SECTOR = 512
ZEROS = bytes(SECTOR)
KEEP_SIZE, PUNCH_HOLE, RENAME_EXCHANGE, AT_FDCWD = 1, 2, 2, -100
ATTRIBUTES = "/attributes"  # stands where a name would, and no name has a slash
MOST_CHANGES = 11  # to names and attributes between crashes; their subsets are all tried

libc = ctypes.CDLL(None, use_errno=True)


def attributes_of(path):
    return (os.stat(path).st_mode,
            tuple(sorted((name, os.getxattr(path, name)) for name in os.listxattr(path))))


@dataclasses.dataclass
class Tree:
    """slots maps (directory, name) to an inode number, and (inode, ATTRIBUTES) to those."""

    root: int
    slots: dict
    contents: dict

    @classmethod
    def read(cls, top, counts_subdirectories=True):
        tree = cls(os.stat(top).st_ino, {}, {})
        links = {}
        waiting = [Path(top)]
        for path in waiting:
            status = path.stat()
            tree.slots[status.st_ino, ATTRIBUTES] = attributes_of(path)
            links[status.st_ino] = status.st_nlink
            if not stat.S_ISDIR(status.st_mode):
                tree.contents[status.st_ino] = path.read_bytes()
                assert len(tree.contents[status.st_ino]) == status.st_size
                continue
            children = list(path.iterdir())
            tree.slots.update({(status.st_ino, each.name): each.stat().st_ino for each in children})
            if counts_subdirectories:
                assert status.st_nlink == 2 + sum(each.is_dir() for each in children), path
            waiting += children
        named = [ino for (_, name), ino in tree.slots.items() if name != ATTRIBUTES]
        for ino, count in links.items():
            assert named.count(ino) == (count if ino in tree.contents else ino != tree.root)
        return tree

    def by_path(self):
        """What it holds, without the inode numbers."""
        found = paths_in(self.slots, self.root)
        return {path: (self.slots[ino, ATTRIBUTES], self.contents.get(ino),
                       sorted(other for other in found if found[other] == ino))
                for path, ino in found.items()}


def paths_in(slots, root):
    found = {".": root}
    waiting = ["."]
    for path in waiting:
        for (parent, name), ino in slots.items():
            if parent == found[path] and name != ATTRIBUTES:
                found[f"{path}/{name}"] = ino
                waiting.append(f"{path}/{name}")
    return found


def reachable(slots, root):
    inodes = set(paths_in(slots, root).values())
    return {slot: value for slot, value in slots.items() if slot[0] in inodes}


class File:
    """A file's bytes, and what its size and each sector have been since they were durable."""

    def __init__(self, data=b""):
        self.data = bytearray(data)
        self.sync()

    def sync(self):
        self.durable = bytes(self.data)
        self.sizes = [len(self.data)]
        self.versions = {}

    def sector(self, data, number):
        return bytes(data[number * SECTOR:(number + 1) * SECTOR]).ljust(SECTOR, b"\0")

    def versions_of(self, number):
        return self.versions.setdefault(number, {self.sector(self.durable, number)})

    def resize(self, size):
        for number in range(size // SECTOR, -(-len(self.data) // SECTOR)):
            kept = max(size - number * SECTOR, 0)
            self.versions_of(number).update(
                [old[:kept] + ZEROS[kept:] for old in self.versions_of(number)])
        if size != len(self.data):
            self.data[size:] = b""
            self.data += bytes(size - len(self.data))
            self.sizes.append(size)

    def write(self, offset, data):
        end = offset + len(data)
        if end > len(self.data):
            # The kernel may send one write as two, and each has its size.
            self.sizes += range(-(-max(offset, len(self.data)) // 4096) * 4096, end, 4096)
            self.resize(end)
        self.data[offset:end] = data
        for number in range(offset // SECTOR, -(-end // SECTOR)):
            self.versions_of(number).add(self.sector(self.data, number))

    def allows(self, data):
        return len(data) in self.sizes and all(
            any(version.startswith(data[start:start + SECTOR])
                for version in self.versions_of(start // SECTOR))
            for start in range(0, len(data), SECTOR))


@dataclasses.dataclass
class Change:
    before: dict  # slot -> what it held, or None
    after: dict
    durable_under: set = dataclasses.field(default_factory=set)  # the kinds of model

    def removed(self):
        return set(self.before.values()) - set(self.after.values()) - {None}

    def apply(self, slots):
        """The slots afterwards, or None if it cannot happen in that state."""
        if any(slots.get(slot) != value for slot, value in self.before.items()):
            return None
        if any(parent in self.removed() and name != ATTRIBUTES for parent, name in slots):
            return None
        return {slot: value for slot, value in {**slots, **self.after}.items() if value is not None}


class Model:
    def __init__(self, kind, tree):
        self.kind, self.root = kind, tree.root
        self.durable, self.slots = dict(tree.slots), dict(tree.slots)
        self.files = {ino: File(data) for ino, data in tree.contents.items()}
        self.changes = []
        # For each inode, how many changes came up to its last, its last new size, and its first.
        self.changed, self.resized, self.created = {}, {}, {}

    def add_inode(self, ino, attributes):
        self.durable[ino, ATTRIBUTES] = self.slots[ino, ATTRIBUTES] = attributes
        if stat.S_ISREG(attributes[0]):
            self.files[ino] = File()

    def change(self, after):
        self.changes.append(Change({slot: self.slots.get(slot) for slot in after}, after))
        self.slots = self.changes[-1].apply(self.slots)
        for (owner, name), value in [*self.changes[-1].before.items(), *after.items()]:
            self.changed[owner if name == ATTRIBUTES else value] = len(self.changes)

    @contextlib.contextmanager
    def editing(self, ino):
        """Around a change to the file's contents."""
        size = len(self.files[ino].data)
        yield self.files[ino]
        self.changed[ino] = len(self.changes)
        if len(self.files[ino].data) != size:
            self.resized[ino] = len(self.changes)

    def fsync(self, ino, data_only):
        file = self.files.get(ino)
        if file and self.kind == "strict" and ino not in self.slots.values():
            return
        if file:
            if len(file.data) == len(file.durable) and len(file.sizes) > 1:
                self.resized[ino] = self.created.get(ino, 0)
            file.sync()
        for change in self.changes:
            if any(owner == ino and not (data_only and name == ATTRIBUTES)
                   and (value is not None or len({parent for parent, _ in change.after}) == 1)
                   for (owner, name), value in change.after.items()):
                change.durable_under.add("strict")
        if not file or self.can_be_named(ino):
            last = self.resized if data_only else self.changed
            for change in self.changes[:last.get(ino, 0) if file else None]:
                change.durable_under.add("journal")

    def can_be_named(self, ino):
        return ino in self.slots.values() or any(
            ino in change.before.values() for change in self.changes
            if "journal" not in change.durable_under)

    def is_durable(self, change):
        return self.kind in change.durable_under

    def is_needy(self, index):
        """Whether it spans directories, removes one, or reuses a name that a rename has left."""
        change = self.changes[index]
        return (len({parent for parent, _ in change.after}) > 1
                or any(type(ino) is int and ino not in self.files for ino in change.removed())
                or any(not self.is_durable(other) and other.after.keys() & change.after.keys()
                       for other in self.changes[:index]))

    def outcomes(self, seeded):
        """Every allowed set of slots."""
        # A durable change may need earlier ones with it.
        last_needy = max((index for index, change in enumerate(self.changes)
                          if self.is_durable(change) and self.is_needy(index)), default=0)
        states, cut = [self.durable], []
        for index, change in enumerate(self.changes):
            optional = seeded or (index < last_needy and self.kind == "strict" and
                                  not any(name == ATTRIBUTES for _, name in change.after))
            kept = [change.apply(slots) for slots in states if self.is_durable(change) or optional]
            skipped = [] if self.is_durable(change) else states
            if self.kind == "journal":
                cut, skipped = cut + skipped, []
            states = [slots for slots in kept if slots is not None] + skipped
        return [reachable(slots, self.root) for slots in states + cut]

    def verify(self, tree, seeded):
        assert tree.slots in self.outcomes(seeded), f"{tree.slots} after {self.changes}"
        removed = set().union(*(change.removed() for change in self.changes))
        safe = set(paths_in(self.durable, self.root).values()) - removed
        assert safe <= set(paths_in(tree.slots, self.root).values()), "a rename has lost a file"
        for ino, data in tree.contents.items():
            file = self.files[ino]
            assert file.allows(data) if seeded else data == file.durable, f"inode {ino}"


class Driver:
    """Does the same to the working directory and to a model of it."""

    def __init__(self, kind, seed, before_point=lambda: None, tree=None):
        self.model = Model(kind, tree or Tree.read("."))
        self.random = random.Random(seed)
        self.before_point = before_point
        self.open = {}  # inode -> descriptor, which outlasts its names

    def close(self):
        for descriptor in self.open.values():
            os.close(descriptor)

    def paths(self, directories):
        found = paths_in(self.model.slots, self.model.root)
        return sorted(path for path, ino in found.items()
                      if directories is None or directories == (ino not in self.model.files))

    def slot(self, path):
        return os.stat(os.path.dirname(path)).st_ino, os.path.basename(path)

    def any_name(self):
        return f"{self.random.choice(self.paths(True))}/{self.random.choice('abc')}"

    def any_target(self, source):
        return self.any_name()

    def any_file(self):
        if not self.open or self.random.random() < 0.3:
            path = self.random.choice(self.paths(False))
            if os.stat(path).st_ino not in self.open:
                self.open[os.stat(path).st_ino] = os.open(path, os.O_RDWR)
        ino, descriptor = self.random.choice(list(self.open.items()))
        return ino, descriptor, self.model.files[ino]

    def any_range(self, file):
        offset = self.random.choice([0, len(file.data), self.random.randrange(len(file.data) + 1),
                                     self.random.randrange(3000), 65536, 150000])
        return offset, self.random.choice([1, 100, 512, 3000, 4096, 40000, 70000])

    def made(self, path, ino):
        self.model.change({self.slot(path): ino})

    def create(self):
        path = self.any_name()
        if self.random.random() < 0.4:
            os.mkdir(path)
        else:
            os.mknod(path, 0o644)
        self.model.add_inode(os.stat(path).st_ino, attributes_of(path))
        self.made(path, os.stat(path).st_ino)
        for counts in self.model.created, self.model.resized:
            counts[os.stat(path).st_ino] = len(self.model.changes)

    def link(self):
        path = self.any_name()
        os.link(self.random.choice(self.paths(False)), path)
        self.made(path, os.stat(path).st_ino)

    def remove(self):
        path = self.random.choice(self.paths(None)[1:])
        (os.rmdir if os.path.isdir(path) else os.unlink)(path)
        self.made(path, None)

    def rename(self):
        source = self.random.choice(self.paths(None)[1:])
        target = self.any_target(source)
        slots = self.slot(source), self.slot(target)
        moved, other = (self.model.slots.get(slot) for slot in slots)
        exchange = other is not None and self.random.random() < 0.4
        if moved == other:
            return
        self.before_point()
        if libc.renameat2(AT_FDCWD, source.encode(), AT_FDCWD, target.encode(),
                          RENAME_EXCHANGE * exchange) == 0:
            self.model.change({slots[0]: other if exchange else None, slots[1]: moved})

    def set_attribute(self):
        path = self.random.choice(self.paths(None))
        if self.random.random() < 0.5:
            os.chmod(path, 0o700 | self.random.randrange(0o100))
        else:
            os.setxattr(path, "user.tag", self.random.randbytes(4))
        self.model.change({(os.stat(path).st_ino, ATTRIBUTES): attributes_of(path)})

    def write(self):
        ino, descriptor, file = self.any_file()
        offset, length = self.any_range(file)
        data = self.random.randbytes(length)
        assert os.pwrite(descriptor, data, offset) == length
        with self.model.editing(ino):
            file.write(offset, data)

    def copy_range(self):
        (_, source, original), (ino, target, file) = self.any_file(), self.any_file()
        offset, length = self.any_range(file)
        if source != target and original.data:
            count = os.copy_file_range(source, target, length, 0, offset)
            with self.model.editing(ino):
                file.write(offset, original.data[:count])

    def store(self):
        ino, descriptor, file = self.any_file()
        offset = self.random.choice(range(len(file.data)))
        data = self.random.randbytes(min(600, len(file.data) - offset))
        with mmap.mmap(descriptor, 0) as mapping:
            mapping[offset:offset + len(data)] = data
            with self.model.editing(ino):
                file.write(offset, data)
            if self.random.random() < 0.5:
                self.before_point()
                mapping.flush()
                self.model.fsync(ino, True)
        # Before Linux 6.16, munmap only queues the page. A close waits for it.
        os.close(os.dup(descriptor))

    def truncate(self):
        ino, descriptor, file = self.any_file()
        size = self.any_range(file)[0]
        os.ftruncate(descriptor, size)
        with self.model.editing(ino):
            file.resize(size)

    def punch(self):
        ino, descriptor, file = self.any_file()
        offset, length = self.any_range(file)
        if offset >= len(file.data):  # Filesystems differ on whether that changes the inode.
            return
        assert libc.fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, ctypes.c_int64(offset),
                              ctypes.c_int64(length)) == 0
        with self.model.editing(ino):
            file.write(offset, bytes(min(length, len(file.data) - offset)))
        if min(file.sizes) < offset + length < len(file.data):
            file.sizes.append(offset + length)  # ext4 stores a growing file's size that far

    def fsync(self):
        data_only = self.random.random() < 0.3
        if self.random.random() < 0.5:
            descriptor = os.dup(self.any_file()[1])
        else:
            descriptor = os.open(self.random.choice(self.paths(True)), os.O_RDONLY)
        self.before_point()
        (os.fdatasync if data_only else os.fsync)(descriptor)
        self.model.fsync(os.fstat(descriptor).st_ino, data_only)
        os.close(descriptor)

    def step(self):
        steps = {self.write: 6, self.copy_range: 1, self.store: 1, self.truncate: 2, self.punch: 1,
                 self.fsync: 3}
        if len(self.model.changes) < MOST_CHANGES:
            steps |= {self.create: 5, self.link: 1, self.remove: 3, self.rename: 6,
                      self.set_attribute: 1}
        (step,) = self.random.choices(list(steps), list(steps.values()))
        try:
            step()
        except (IndexError, FileExistsError):  # there is nothing to choose from; the name is taken
            pass
        except OSError as error:
            if step != self.remove or error.strerror != "Directory not empty":
                raise


def main(kind, seed, out):
    """Prints a line before each crash point, and keeps the model as it is there."""
    models = []

    def note():
        models.append(copy.deepcopy(driver.model))
        print(flush=True)

    os.chdir(os.environ["RCUFS_DIR"])
    driver = Driver(kind, int(seed), note)
    for _ in range(40):
        driver.step()
    note()
    Path(out).write_bytes(pickle.dumps(models))


if __name__ == "__main__":
    import crash_model  # so that the pickle names the classes as the tests do
    crash_model.main(*sys.argv[1:])
