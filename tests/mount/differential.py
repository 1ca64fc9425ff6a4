"""Random operations applied to two trees, whose every answer must agree.

An operation is a function of one Side. Its arguments are drawn before it runs, so that both sides
get the same ones.
"""

import contextlib
import errno
import hashlib
import mmap
import os
import random
import stat

import files
from files import BLOCK, PAGE
from harness import OTHER, ROOT, USER

NAMES = ["a", "b", "c", "d", "e", "\udcff\n", "n" * 255]
XATTRS = ["user.a", "user.b", "trusted.a", "security.a"]
SET_TIMES_END = 10**18  # utime sets times before this; any later one came from the clock
SLOTS = 6
FILE_SIZE = 12 * BLOCK


class Side:
    """One of the two trees, and the descriptors open in it."""

    def __init__(self, place):
        self.place = place
        self.root = f"{place.path}/tree"
        self.fds = {}

    def at(self, path):
        return f"{self.root}/{path}"

    def fd(self, slot):
        return self.fds.get(slot, -1)

    def close(self, *slots):
        for slot in slots or list(self.fds):
            if slot in self.fds:
                os.close(self.fds.pop(slot))


@contextlib.contextmanager
def acting_as(user):
    os.setegid(user.gid)
    os.seteuid(user.uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def digest(data):
    return len(data), hashlib.sha1(data).hexdigest()


def describe(status):
    """What must agree of a stat: not inode numbers, block counts, directory sizes or the clock."""
    mtime = status.st_mtime_ns if status.st_mtime_ns < SET_TIMES_END else "from the clock"
    return {"mode": oct(status.st_mode), "links": status.st_nlink, "mtime": mtime,
            "owner": (status.st_uid, status.st_gid), "device": status.st_rdev,
            "size": None if stat.S_ISDIR(status.st_mode) else status.st_size}


def walk(root):
    """Every (relative path, lstat) below root, in a fixed order."""
    found = [(".", os.lstat(root))]
    for path, status in found:
        if stat.S_ISDIR(status.st_mode):
            found += [(os.path.normpath(f"{path}/{name}"), os.lstat(f"{root}/{path}/{name}"))
                      for name in sorted(os.listdir(f"{root}/{path}"))]
    return found


def contents(path):
    """A file's digest. Which ranges are holes may differ, but none may hide data."""
    with files.opened(path, os.O_RDONLY) as fd:
        extents = files.extents(fd)
    data = files.stored(path)
    kept = sum(end - start - data.count(0, start, end) for start, end in extents)
    assert kept == len(data) - data.count(0), f"{path!r} has data in a hole"
    return digest(data)


def survey(side):
    """All that is compared of a whole tree."""
    found, first_names = {}, {}
    for path, status in walk(side.root):
        full = side.at(path)
        found[path] = entry = describe(status)
        entry["first name"] = first_names.setdefault(status.st_ino, path)
        entry["xattrs"] = {name: digest(os.getxattr(full, name, follow_symlinks=False))
                           for name in os.listxattr(full, follow_symlinks=False)}
        if stat.S_ISREG(status.st_mode):
            entry["data"] = contents(full)
        elif stat.S_ISLNK(status.st_mode):
            entry["target"] = os.readlink(full)
    return found


def outcome(operation, side, user):
    try:
        with acting_as(user):
            return operation(side)
    except OSError as error:
        return errno.errorcode[error.errno]


def supports(side, xattr):
    return outcome(lambda side: os.getxattr(side.place.path, xattr), side, ROOT) != "ENOTSUP"


class Operations:
    """Draws operations, mostly ones that suit the model tree as it stands."""

    def __init__(self, seed, model, reserves):
        """reserves: whether fallocate can reserve space, which it cannot under a budget."""
        self.fallocate_modes = [0, files.KEEP_SIZE] * reserves + [files.PUNCH_HOLE]
        self.random = random.Random(seed)
        self.model = model
        # tmpfs has user attributes from Linux 6.6.
        self.xattrs = [name for name in XATTRS if supports(model, name)]
        self.pool = files.noise(2 * FILE_SIZE, seed) + files.prose(2 * FILE_SIZE, seed)
        self.entries = []

    def refresh(self):
        self.entries = walk(self.model.root)

    def pick(self, *choices):
        return self.random.choice(choices)

    def existing(self, kind=lambda mode: True):
        return self.pick(*[path for path, status in self.entries[1:] if kind(status.st_mode)]
                         or NAMES)

    def child(self):
        parents = [path for path, status in self.entries
                   if stat.S_ISDIR(status.st_mode) and path.count("/") < 2]
        return os.path.normpath(f"{self.pick(*parents)}/{self.pick(*NAMES)}")

    def path(self, usual):
        """Never with "..", which could leave the tree."""
        if self.random.random() < 0.85:
            return usual
        return self.existing() + self.pick("", "", "/", "/.", "/a", "//b/", "/" + "n" * 256)

    def old(self, *kind):
        return self.path(self.existing(*kind))

    def new(self):
        return self.path(self.child())

    def slot(self):
        return self.pick(*self.model.fds or [0])

    def offset(self):
        grain = self.pick(1, PAGE, BLOCK, BLOCK)
        return max(0, self.random.randrange(0, FILE_SIZE, grain) + self.pick(0, 0, 0, -1, 1))

    def length(self):
        return self.pick(self.random.randrange(1, 200), self.random.randrange(1, 3 * PAGE),
                         self.offset() // 3 + 1, PAGE, BLOCK, 5 * BLOCK)

    def data(self, length):
        start = self.random.randrange(len(self.pool) - length)
        return self.pool[start:start + length]

    def mode(self):
        return (self.pick(0o777, 0o777, 0o777, 0o666, 0o755, self.random.randrange(0o1000))
                | self.pick(0, 0, 0, 0, stat.S_ISUID, stat.S_ISGID, stat.S_ISVTX, 0o6000))

    def ids(self):
        """Never (-1, -1), which on a set-id file is a documented difference."""
        uid, gid = self.pick(0, USER.uid, OTHER.uid), self.pick(0, USER.gid, OTHER.gid)
        return self.pick((uid, gid), (uid, -1), (-1, gid))

    def acl(self):
        bits = [self.pick(7, 7, 6, 5, 0) for _ in range(6)]
        return self.pick(files.acl(*bits[:3]),
                         files.acl(*bits[:4], [(USER.uid, bits[4])], [(OTHER.gid, bits[5])]))

    def draw(self):
        """Returns (description, user, operation)."""
        def flags(*choices):
            return sum(flag for flag in choices if self.random.random() < 0.15)
        regular, directory = stat.S_ISREG, stat.S_ISDIR
        access = self.pick(os.O_RDWR, os.O_RDWR, os.O_RDWR, os.O_RDWR, os.O_RDONLY, os.O_WRONLY)
        any_slot = self.random.randrange(SLOTS)
        table = [
            (6, open_in, lambda: (any_slot, self.new(), access | os.O_CREAT
                                  | flags(os.O_EXCL, os.O_TRUNC, os.O_NOFOLLOW), self.mode())),
            (4, open_in, lambda: (any_slot, self.old(regular),
                                  access | flags(os.O_TRUNC, os.O_APPEND), 0)),
            (1, open_in, lambda: (any_slot, self.old(directory), os.O_TMPFILE | os.O_RDWR,
                                  self.mode())),
            (14, pwrite, lambda: (self.slot(), self.data(self.length()), self.offset())),
            (8, pread, lambda: (self.slot(), self.length(), self.offset(), self.pick(True, False))),
            (3, store, lambda: (self.slot(), self.data(self.length()), self.offset())),
            (3, ftruncate, lambda: (self.slot(), self.offset())),
            (4, fallocate, lambda: (self.slot(), self.pick(*self.fallocate_modes),
                                    self.offset(), self.length())),
            (5, copy, lambda: (self.slot(), self.slot(), self.length(), self.offset(),
                               self.offset())),
            (4, fstat, lambda: (self.slot(),)),
            (1, link_open, lambda: (self.slot(), self.new())),
            (1, on_path(os.truncate), lambda: (self.old(regular), self.offset())),
            (4, on_path(os.mkdir), lambda: (self.new(), self.mode())),
            (1, on_path(os.mknod), lambda: (self.new(), self.mode() | stat.S_IFCHR,
                                            os.makedev(1, 3))),
            (1, on_path(os.mknod), lambda: (self.new(), self.mode() | stat.S_IFSOCK)),
            (2, symlink, lambda: (self.new(), self.pick(self.existing(), self.child()))),
            (3, link, lambda: (self.old(), self.new())),
            (6, rename, lambda: (self.old(), self.pick(self.old(), self.new()), self.pick(
                0, 0, 0, files.NOREPLACE, files.EXCHANGE, files.WHITEOUT))),
            (8, on_path(os.unlink), lambda: (self.old(),)),
            (3, on_path(os.rmdir), lambda: (self.old(directory),)),
            (3, on_path(os.chmod), lambda: (self.old(), self.mode())),
            (2, on_path(os.lchown), lambda: (self.old(), *self.ids())),
            (4, utime, lambda: (self.old(), self.random.randrange(SET_TIMES_END))),
            (3, on_path(os.setxattr), lambda: (
                self.old(), self.pick(*self.xattrs), self.data(self.pick(0, 1, 50, 2000)),
                self.pick(0, 0, os.XATTR_CREATE, os.XATTR_REPLACE))),
            (2, on_path(os.setxattr), lambda: (
                self.old(), self.pick(files.ACCESS_ACL, files.DEFAULT_ACL), self.acl())),
            (2, on_path(os.removexattr), lambda: (
                self.old(), self.pick(*self.xattrs, files.ACCESS_ACL, files.DEFAULT_ACL))),
            (2, on_path(os.getxattr), lambda: (
                self.old(), self.pick(*self.xattrs, files.ACCESS_ACL))),
            (1, on_path(os.listxattr, sorted), lambda: (self.old(),)),
            (3, on_path(os.listdir, sorted), lambda: (self.old(directory),)),
            (4, on_path(os.stat, describe), lambda: (self.old(),)),
            (1, on_path(os.readlink), lambda: (self.old(stat.S_ISLNK),)),
        ]
        [(_, function, drawn)] = self.random.choices(table, [row[0] for row in table])
        arguments = drawn()
        user = self.pick(ROOT, ROOT, USER, OTHER)
        # When others remove an ACL, tmpfs can clear the setgid bit. ext4 and rcufs leave it.
        if arguments[1:] == (files.ACCESS_ACL,) and function.__name__ == "removexattr":
            with contextlib.suppress(OSError):
                if os.stat(self.model.at(arguments[0])).st_mode & stat.S_ISGID:
                    user = ROOT
        shown = ", ".join(f"<{len(each)} bytes>" if isinstance(each, bytes) else ascii(each)
                          for each in arguments).replace("n" * 255, "n*255")
        return (f"{user.name}: {function.__name__}({shown})", user,
                lambda side: function(side, *arguments))


def on_path(call, view=lambda result: result):
    def operation(side, path, *arguments):
        return view(call(side.at(path), *arguments))
    operation.__name__ = call.__name__
    return operation


def open_in(side, slot, path, flags, mode):
    fd = os.open(side.at(path), flags, mode)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        return os.close(fd)
    side.close(slot)
    side.fds[slot] = fd


def pwrite(side, slot, data, offset):
    return os.pwrite(side.fd(slot), data, offset)


def pread(side, slot, length, offset, uncached):
    if uncached:
        os.posix_fadvise(side.fd(slot), 0, 0, os.POSIX_FADV_DONTNEED)
    return digest(os.pread(side.fd(slot), length, offset))


def store(side, slot, data, offset):
    if os.fstat(side.fd(slot)).st_size >= offset + len(data):
        with mmap.mmap(side.fd(slot), 0) as mapping:
            mapping[offset:offset + len(data)] = data
        # When a store moves mtime is the kernel's choice, and differs. Make it moot.
        os.seteuid(0)
        os.utime(side.fd(slot))


def ftruncate(side, slot, size):
    os.ftruncate(side.fd(slot), size)


def fallocate(side, slot, mode, offset, length):
    files.fallocate(side.fd(slot), mode, offset, length)


def copy(side, source, target, length, source_offset, target_offset):
    return files.copy_range(side.fd(source), side.fd(target), length,
                            source_offset, target_offset)


def fstat(side, slot):
    return describe(os.fstat(side.fd(slot)))


def link_open(side, slot, path):
    empty_path = 0x1000
    files.checked(files.libc.linkat(side.fd(slot), b"", files.AT_FDCWD,
                                    os.fsencode(side.at(path)), empty_path))


def symlink(side, path, target):
    os.symlink(target, side.at(path))


def link(side, old, new):
    os.link(side.at(old), side.at(new), follow_symlinks=False)


def rename(side, old, new, flags):
    files.rename(side.at(old), side.at(new), flags)


def utime(side, path, moment):
    os.utime(side.at(path), ns=(moment, moment), follow_symlinks=False)
