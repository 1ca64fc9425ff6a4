"""The processes of the soak: writers, the mappings that they keep, and readers.

Each writer has a directory and a model of it (soak_model.py). It draws only operations that must
succeed, unless they need room while the first writer has filled the mount, and a refused one must
change nothing. Readers keep asking about whatever the writers are about to change.
"""

import collections
import ctypes
import errno
import faulthandler
import json
import mmap
import multiprocessing
import os
import random
import re
import resource
import signal
import stat
import time
import traceback

import files
from files import ACCESS_ACL, BLOCK, DEFAULT_ACL, PAGE, opened
from harness import TIME_SCALE
from soak_model import TIMES, Node, acl_bytes, agree, check_tree, coarse_clock, differences

FILE_SIZE = 3 * BLOCK
TREE_SIZE = 30  # names
# What a reader may meet when a name is removed or replaced under it.
MOVED = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESTALE}
FORK = multiprocessing.get_context("fork")


class Board:
    """What the processes tell each other."""

    def __init__(self, writers):
        self.stopped = FORK.RawValue(ctypes.c_bool)
        self.squeezes = FORK.RawValue(ctypes.c_long)  # odd while the mount may be full
        self.saving = FORK.Lock()  # a save holds on to the space of the filler
        self.targets = [FORK.RawArray(ctypes.c_char, PAGE) for _ in range(writers)]
        # The kernel marks attributes as valid just before it has copied them from a reply, so a
        # writer checks only between its reader's calls.
        self.looking = [FORK.Lock() for _ in range(writers)]


def read_beside(board, writer, seed):
    """Returns how many of the writer's targets it has looked at."""
    draws, looks, last = random.Random(seed), 0, b""
    while not board.stopped.value:
        path = board.targets[writer].value.partition(b"\0")[0]  # it may change meanwhile
        try:
            with board.looking[writer]:
                # Only the first look passes the cache by. A later one would mend a stale entry.
                if path != last:
                    last, looks = path, looks + 1
                    files.refresh(path)
                    if draws.random() < 0.2:
                        draws.choice([files.read, os.listdir, os.listxattr])(path)
                os.lstat(path)
                os.lstat(os.path.dirname(path))
        except OSError as error:
            if error.errno not in MOVED:
                raise
        os.sched_yield()
    return looks


class Mapping:
    """A shared mapping of a file, in a process of its own, which a full mount may kill."""

    def __init__(self, path, node):
        self.node, self.length = node, len(node.data)
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=self.serve, args=(path, theirs))
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def serve(self, path, pipe):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        memory = mmap.mmap(os.open(path, os.O_RDWR), self.length)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(memory, method)(*arguments))

    def call(self, method, *arguments):
        """Calls a method of the mmap object. SIGBUS comes back as ENOSPC."""
        self.pipe.send((method, arguments))
        try:
            return self.pipe.recv()
        except EOFError:
            self.process.join()
        assert self.process.exitcode == -signal.SIGBUS, f"{method} ended a mapping's process"
        raise OSError(errno.ENOSPC, "SIGBUS")

    def reach(self):
        return min(self.length, len(self.node.data)) if self.process.is_alive() else 0

    def close(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Unsuited(Exception):
    """The tree has nothing for the operation that was drawn."""


WEIGHTS, NEEDS_ROOM = {}, set()


def operation(weight, needs_room=False):
    def register(method):
        WEIGHTS[method] = weight
        if needs_room:
            NEEDS_ROOM.add(method)
        return method
    return register


def is_any(mode):
    return True


def holds_xattrs(mode):
    return not stat.S_ISLNK(mode)


class Writer:
    """Context: a process of the mount's user."""

    def __init__(self, fs, board, index, seed, scratch):
        self.fs, self.board, self.index = fs, board, index
        self.writeback = "writeback" in fs.options
        self.random = random.Random(seed)
        self.pool = files.noise(FILE_SIZE, seed) + files.prose(2 * FILE_SIZE, seed)
        self.home, self.archive = fs.path / f"writer{index}", scratch / f"writer{index}.tar"
        self.history = collections.deque(maxlen=30)
        self.counts = collections.Counter()
        self.mappings, self.snapshots, self.saved = [], {}, None
        self.involved = set()
        self.began = coarse_clock()
        os.umask(0)
        os.mkdir(self.home, 0o755)
        os.chdir(self.home)
        self.tree = Node(stat.S_IFDIR | 0o755, (os.geteuid(), os.getegid()))
        self.touch(self.tree, *TIMES)

    def run(self, seconds):
        """Goes on for that long, and until everything has happened once. Returns the counts."""
        wanted = {method.__name__ for method in WEIGHTS} | {"refused"}
        if self.index:
            wanted -= {"squeeze", "relax", "refused"}
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline or wanted - set(self.counts):
                if self.board.stopped.value:
                    break
                # Once the time is up, what is missing is drawn more often, and gets room.
                overdue, missing = time.monotonic() - deadline, wanted - set(self.counts)
                assert overdue < 100 * TIME_SCALE, f"it never got to {missing}"
                self.step(missing | {"relax"} if overdue >= 0 else set())
            if not self.index and self.board.squeezes.value % 2:
                self.make_room()  # or the other writer may never get to what needs it
            self.check_all()
        except Exception:
            self.board.stopped.value = True
            raise AssertionError("\n".join([f"writer {self.index} ended with:", *self.history,
                                            traceback.format_exc()])) from None
        finally:
            for mapping in self.mappings:
                mapping.close()
        return self.counts

    def step(self, urgent):
        if "load" in urgent:
            urgent = urgent | {"save"}
        if "refused" in urgent:
            urgent = urgent - {"relax"} | {"squeeze"}
        weights = [weight + 5 * (each.__name__ in urgent) for each, weight in WEIGHTS.items()]
        [method] = self.random.choices(list(WEIGHTS), weights)
        earlier, self.involved = self.involved, set()
        self.squeezes, self.began = self.board.squeezes.value, coarse_clock()
        self.history.append(method.__name__)
        try:
            method(self)
            self.counts[method.__name__] += 1
        except Unsuited:
            self.history.pop()
        except OSError as error:
            if error.errno != errno.ENOSPC or method not in NEEDS_ROOM or not self.may_be_full():
                raise
            self.note(f"-> {error.strerror}")
            self.counts["refused"] += 1
            # The kernel stamps a file before it asks the daemon for these.
            if self.writeback and method.__name__ in ("allocate", "copy_range"):
                for node in self.involved:
                    earliest = min(node.times["mtime"][0], node.times["ctime"][0])
                    node.touch(earliest, "mtime", "ctime")
        # A reply that raced the last operation may have reached the kernel only now.
        self.check(self.involved | earlier)

    def may_be_full(self):
        return self.squeezes % 2 or self.squeezes != self.board.squeezes.value

    def note(self, *words):
        self.history[-1] += "".join(f" {word}" for word in words)

    def check(self, nodes):
        with self.board.looking[self.index]:
            check_tree(".", self.tree, nodes)

    def touch(self, node, *times):
        node.touch(self.began, *times)
        self.involved.add(node)

    def written(self, node):
        self.touch(node, "mtime", "ctime")

    def flushed(self, *nodes):
        """Their dirty pages have been written back, so their times stand still again."""
        for node in {node for node in nodes if node.stores}:
            earliest = node.stores[-1]
            if node.mtime_was_set:
                earliest = min(node.stores[0], node.times["mtime"][0], node.times["ctime"][0])
            node.touch(earliest, "mtime", "ctime")
            node.stores.clear()
            self.check({node})

    # What to work on.

    def choose(self, choices):
        if not choices:
            raise Unsuited
        return self.random.choice(choices)

    def aim(self, path, node):
        self.board.targets[self.index].value = os.fsencode(self.home / path)
        self.involved.add(node)
        self.note(path)
        return path, node

    def existing(self, kind=is_any, top=False):
        return self.aim(*self.choose([(path, node) for path, node in self.tree.walk()
                                      if kind(node.mode) and (top or path != ".")]))

    def vacant(self, adding=1):
        """A path that is free, if the tree can take that many more names."""
        everything = list(self.tree.walk())
        parent, node = self.choose([each for each in everything if stat.S_ISDIR(each[1].mode)])
        name = self.choose([name for name in "abcdef" if name not in node.entries
                            and len(everything) + adding <= TREE_SIZE])
        path, _ = self.aim(os.path.normpath(f"{parent}/{name}"), node)
        assert not os.path.lexists(path), f"{path} exists"
        return path

    def enter(self, path, node):
        """Makes path name that node in the model, or nothing. Returns what it named before."""
        *directories, name = path.split("/")
        parent = self.tree
        for directory in directories:
            parent = parent.entries[directory]
        before = parent.entries.pop(name, None)
        if node:
            parent.entries[name] = node
        self.written(parent)
        for each in filter(None, (before, node)):
            self.touch(each, "ctime")
        return before

    def created(self, path, mode, data=b""):
        node = dict(self.tree.walk())[os.path.dirname(path) or "."].new_child(mode, data)
        self.touch(node, *TIMES)
        self.enter(path, node)

    def number(self, end):
        """Below end, and often at or next to the edge of a page or a block."""
        value = self.random.randrange(0, end, self.choose([1, PAGE, BLOCK]))
        value = min(max(0, value + self.choose([0, 0, -1, 1])), end - 1)
        self.note(value)
        return value

    def extent(self, end=FILE_SIZE):
        if not end:
            raise Unsuited
        offset = self.number(end)
        return offset, 1 + self.number(min(end - offset, self.choose([100, 3 * PAGE, end])))

    def data(self, length):
        start = self.random.randrange(len(self.pool) - length)
        return self.pool[start:start + length]

    def permissions(self):
        """The owner keeps every right, so that an ordinary user can run the soak."""
        mode = 0o700 | self.random.randrange(0o100)
        self.note(oct(mode))
        return mode

    # Names.

    @operation(10, needs_room=True)  # for an inherited ACL
    def create(self):
        path, mode = self.vacant(), self.permissions()
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, mode))
        self.created(path, stat.S_IFREG | mode)

    @operation(5, needs_room=True)
    def mkdir(self):
        path, mode = self.vacant(), self.permissions()
        os.mkdir(path, mode)
        self.created(path, stat.S_IFDIR | mode)

    @operation(1, needs_room=True)
    def symlink(self):
        path, target = self.vacant(), b"missing/" * self.choose([1, 30])
        os.symlink(target, path)
        self.created(path, stat.S_IFLNK | 0o777, target)

    @operation(3)
    def link(self):
        (old, node), new = self.existing(stat.S_ISREG), self.vacant()
        os.link(old, new)
        self.enter(new, node)

    @operation(10)
    def unlink(self):
        path, node = self.existing()
        if node.entries:
            raise Unsuited
        (os.rmdir if stat.S_ISDIR(node.mode) else os.unlink)(path)
        self.enter(path, None)
        assert not os.path.lexists(path), f"{path} still exists"

    @operation(6)
    def rename(self):
        old, node = self.existing()
        new, victim = self.existing() if self.random.random() < 0.4 else (self.vacant(0), None)
        if victim is node or new.startswith(old + "/") or old.startswith(new + "/"):
            raise Unsuited
        swaps = victim and (victim.entries or stat.S_ISDIR(victim.mode) != stat.S_ISDIR(node.mode))
        files.rename(old, new, files.EXCHANGE if swaps else 0)
        self.enter(old, victim if swaps else None)
        self.enter(new, node)

    # Attributes.

    @operation(4)
    def chmod(self):
        (path, node), mode = self.existing(holds_xattrs, top=True), self.permissions()
        os.chmod(path, mode)
        node.mode = stat.S_IFMT(node.mode) | mode
        self.touch(node, "ctime")

    @operation(2)
    def chown(self):
        path, node = self.existing(top=True)
        owner = (self.random.randrange(3), self.random.randrange(3))
        node.owner = node.owner if os.geteuid() else owner
        os.lchown(path, *node.owner)
        self.touch(node, "ctime")

    @operation(2)
    def utime(self):
        path, node = self.existing(top=True)
        atime, mtime = (self.random.randrange(10**18) for _ in range(2))
        os.utime(path, ns=(atime, mtime), follow_symlinks=False)
        node.times.update(atime=(atime, atime), mtime=(mtime, mtime))
        node.mtime_was_set = True
        self.touch(node, "ctime")

    @operation(4, needs_room=True)
    def set_xattr(self):
        path, node = self.existing(holds_xattrs, top=True)
        name, value = self.choose(["user.a", "user.b"]), self.data(self.choose([0, 20, 3000]))
        os.setxattr(path, name, value)
        node.xattrs[name] = value
        self.touch(node, "ctime")

    @operation(8, needs_room=True)
    def set_acl(self):
        (path, node), mode = self.existing(holds_xattrs, top=True), self.permissions()
        extra = self.random.randrange(8), self.random.randrange(8)
        if stat.S_ISDIR(node.mode) and self.random.random() < 0.3:
            os.setxattr(path, DEFAULT_ACL, acl_bytes(mode, extra))
            node.default_acl = mode, extra
        else:
            os.setxattr(path, ACCESS_ACL, acl_bytes(mode, extra))
            node.mode, node.access_acl = stat.S_IFMT(node.mode) | mode, extra
        self.touch(node, "ctime")

    @operation(5)
    def remove_xattr(self):
        path, node = self.existing(holds_xattrs, top=True)
        name = self.choose(sorted(node.all_xattrs()))
        self.note(name)
        os.removexattr(path, name)
        node.xattrs.pop(name, None)
        node.access_acl = None if name == ACCESS_ACL else node.access_acl
        node.default_acl = None if name == DEFAULT_ACL else node.default_acl
        self.touch(node, "ctime")

    # Bytes.

    @operation(20, needs_room=True)
    def write(self):
        (path, node), (offset, length) = self.existing(stat.S_ISREG), self.extent()
        data = self.data(length)
        with opened(path, self.choose([os.O_WRONLY, os.O_RDWR])) as fd:
            count = os.pwrite(fd, data, offset)
        self.note("->", count)
        assert count == length or self.may_be_full(), "a short write"
        node.put(offset, data[:count])
        self.written(node)

    @operation(4, needs_room=True)
    def truncate(self):
        (path, node), size = self.existing(stat.S_ISREG), self.number(FILE_SIZE)
        with opened(path, os.O_WRONLY) as fd:
            os.ftruncate(fd, size)
        node.resize(size)
        self.written(node)

    @operation(3, needs_room=True)
    def punch(self):
        path, node = self.existing(stat.S_ISREG)
        offset, length = self.extent(len(node.data))
        with opened(path, os.O_WRONLY) as fd:
            files.fallocate(fd, files.PUNCH_HOLE, offset, length)
        node.put(offset, bytes(length))
        self.written(node)

    @operation(1, needs_room=True)
    def allocate(self):
        (path, node), (offset, length) = self.existing(stat.S_ISREG), self.extent()
        with opened(path, os.O_WRONLY) as fd:
            try:
                files.fallocate(fd, 0, offset, length)
            except OSError as error:
                if error.errno == errno.EOPNOTSUPP and self.fs.stats()["mem"]:
                    return
                raise
        node.resize(max(len(node.data), offset + length))
        self.written(node)

    @operation(3, needs_room=True)
    def copy_range(self):
        (source, origin), (path, node) = self.existing(stat.S_ISREG), self.existing(stat.S_ISREG)
        if node is origin:
            raise Unsuited
        start, length = self.extent(len(origin.data))
        offset = self.choose([start, self.number(FILE_SIZE - length + 1)])
        with opened(source, os.O_RDONLY) as reading, opened(path, os.O_WRONLY) as writing:
            count = os.copy_file_range(reading, writing, length, start, offset)
        self.note("to", offset, "->", count)
        node.put(offset, origin.data[start:start + count])
        self.written(node)

    @operation(4)
    def read_uncached(self):
        path, node = self.existing(stat.S_ISREG)
        with opened(path, self.choose([os.O_RDONLY, os.O_RDWR])) as fd:
            files.uncache(fd)
            agree(path, "stored bytes", os.pread(fd, 2 * FILE_SIZE, 0), node.data)
        self.flushed(node)

    # Mappings.

    def mapping(self):
        mapping = self.choose([each for each in self.mappings if each.reach()])
        paths = [path for path, node in self.tree.walk() if node is mapping.node]
        self.aim(self.choose(paths or ["(removed)"]), mapping.node)
        return mapping

    @operation(2)
    def map(self):
        path, node = self.existing(stat.S_ISREG)
        if not node.data:
            raise Unsuited
        self.mappings.append(Mapping(path, node))
        if len(self.mappings) > 3:
            self.mappings.pop(0).close()

    @operation(12, needs_room=True)
    def store(self):
        """Page by page, so that it is known which of them a SIGBUS has stopped."""
        mapping = self.mapping()
        offset, length = self.extent(mapping.reach())
        end = offset + length
        while offset < end:
            data = self.data(min(end - offset, PAGE - offset % PAGE))
            mapping.call("__setitem__", slice(offset, offset + len(data)), data)
            mapping.node.put(offset, data)
            mapping.node.stores.append(self.began)
            offset += len(data)

    @operation(3, needs_room=True)
    def fetch(self):
        """On a full tmpfs, too, a load from a hole gets SIGBUS."""
        mapping = self.mapping()
        agree("the mapping", "bytes", mapping.call("__getitem__", slice(mapping.reach())),
              mapping.node.data[:mapping.reach()])

    @operation(2)
    def msync(self):
        mapping = self.mapping()
        mapping.call("flush")
        if mapping.length >= len(mapping.node.data):
            self.flushed(mapping.node)

    # Room.

    @operation(0.5)
    def squeeze(self):
        if self.index:
            raise Unsuited
        self.board.squeezes.value |= 1
        filler = self.fs.path / "filler"
        files.fill(filler)
        os.truncate(filler, max(0, filler.stat().st_size - self.number(2 * BLOCK)))

    @operation(0.5)
    def relax(self):
        if self.index or not self.squeezes % 2:
            raise Unsuited
        self.make_room()

    def make_room(self):
        with self.board.saving:
            os.truncate(self.fs.path / "filler", 0)
            self.board.squeezes.value += 1

    # Commands.

    def rcufs(self, *arguments, top=None):
        """Runs a command that must see every store below the node top."""
        result = self.fs.rcufs(*arguments, cwd=self.home, check=False)
        if result.returncode == 1 and re.search("[Nn]o space|size", result.stderr):
            raise OSError(errno.ENOSPC, result.stderr.strip())
        assert result.returncode == 0, f"exit status {result.returncode}: {result.stderr}"
        self.flushed(*(node for _, node in top.walk()) if top else ())
        return result.stdout

    def copied(self, path, original):
        node = original.copy()
        self.enter(path, node)
        node.times["ctime"] = 0, time.time_ns()
        self.check_all()

    @operation(1, needs_room=True)
    def clone(self):
        source, node = self.existing()
        path = self.vacant(len(list(node.walk())))
        if path.startswith(source + "/"):
            raise Unsuited
        self.rcufs("clone", source, path, top=node)
        self.copied(path, node)

    @operation(0.7, needs_room=True)
    def snapshot(self):
        name = self.choose(["one", "two"])
        self.note(name)
        self.rcufs("snapshot", "--replace", ".", name, top=self.tree)
        self.snapshots[name] = self.tree.copy()

    @operation(0.7)
    def diff(self):
        name = self.choose(sorted(self.snapshots))
        self.note(name)
        changes = json.loads(self.rcufs("diff", "--json", ".", name, top=self.tree))["changes"]
        agree(name, "diff", [(change["status"], change["path"]) for change in changes],
              differences(self.tree, self.snapshots[name]))

    @operation(0.7)
    def rollback(self):
        name = self.choose(sorted(self.snapshots))
        self.note(name)
        self.existing(top=True)  # for the readers
        self.rcufs("rollback", ".", name)
        self.tree = self.snapshots[name].copy()
        self.check_all()
        # A mapping stays on the old file, unless that was unchanged and so is still in the tree.
        kept = {node.number: node for _, node in self.tree.walk()}
        for mapping in self.mappings:
            if node := kept.get(mapping.node.number):
                node.mtime_was_set |= mapping.node.mtime_was_set
                mapping.node = node

    @operation(0.7)
    def remove(self):
        path, node = self.existing()
        self.rcufs("remove", path)
        earliest = {each: each.times["ctime"][0] for _, each in node.walk()}
        for _, each in self.enter(path, None).walk():
            self.touch(each, "ctime")
            if self.writeback:  # the kernel keeps its own ctime, and has not seen this
                each.touch(earliest[each], "ctime")

    @operation(0.5, needs_room=True)
    def save(self):
        self.saved = None
        with self.board.saving:
            self.rcufs("save", self.fs.path, self.archive, top=self.tree)
        # Loading an archive with the filler in it would fill the mount unannounced.
        self.saved = None if self.may_be_full() else self.tree.copy()

    @operation(1, needs_room=True)
    def load(self):
        """Loads the last save beside this writer's directory, and moves a part of it in."""
        if not self.saved:
            raise Unsuited
        tree, place = self.saved.copy(), self.home.with_suffix(".loaded")
        source, node = self.choose(list(tree.walk())[1:])
        path = self.vacant(len(list(node.walk())))
        self.rcufs("load", self.archive, place)
        check_tree(place / self.home.name, tree)
        os.rename(place / self.home.name / source, path)
        self.rcufs("remove", place)
        self.copied(path, node)

    @operation(2)
    def check_all(self):
        self.check(None)

    @operation(0.5)
    def check_the_daemon(self):
        """What the kernel has cached must be what the daemon would answer."""
        for path, _ in self.tree.walk():
            files.refresh(path)
        if not os.geteuid():
            self.fs.drop_caches()
        # A ctime that the kernel has not seen shows once it has forgotten the file.
        for _, node in self.tree.walk():
            if self.writeback and stat.S_ISREG(node.mode):
                node.touch(node.times["ctime"][0], "ctime")
        self.check_all()
