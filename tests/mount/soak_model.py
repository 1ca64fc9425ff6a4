"""The soak's oracle: a tree in Python objects, and the check that a mount shows the same."""

import collections
import dataclasses
import os
import stat
import time

from files import ACCESS_ACL, DEFAULT_ACL, acl, first_difference, read

ACL_USER = 4242  # the one user that ACLs name
ENTRY_SIZE = 20  # what each entry adds to a directory's size, "." and ".." too
TIMES = ("atime", "mtime", "ctime")


def coarse_clock():
    """No time that is stamped after this call is earlier."""
    clock_realtime_coarse = 5
    return time.clock_gettime_ns(clock_realtime_coarse)


def acl_bytes(mode, extra):
    """The ACL for a mode, whose group bits are the mask, and (the group's bits, ACL_USER's)."""
    return acl(mode >> 6 & 7, extra[0], mode & 7, mode >> 3 & 7, [(ACL_USER, extra[1])])


@dataclasses.dataclass(eq=False)
class Node:
    mode: int
    owner: tuple
    data: bytearray = dataclasses.field(default_factory=bytearray)  # or a symlink's target
    entries: dict = dataclasses.field(default_factory=dict)
    xattrs: dict = dataclasses.field(default_factory=dict)
    access_acl: tuple = None  # the second argument of acl_bytes()
    default_acl: tuple = None  # both
    # The earliest and the latest that each time may be. The first look narrows that to one value.
    times: dict = dataclasses.field(default_factory=dict)
    number: int = None  # the inode's, once seen
    # When the stores were made whose pages may still be dirty. Their writeback moves two times.
    stores: list = dataclasses.field(default_factory=list)
    mtime_was_set: bool = False  # such an mtime may outlast writeback, as semantics.md says

    def touch(self, since, *names):
        self.times.update(dict.fromkeys(names, (since, time.time_ns())))

    def all_xattrs(self):
        found = dict(self.xattrs)
        if self.access_acl:
            found[ACCESS_ACL] = acl_bytes(self.mode, self.access_acl)
        if self.default_acl:
            found[DEFAULT_ACL] = acl_bytes(*self.default_acl)
        return found

    def new_child(self, mode, data=b""):
        child = Node(mode, (os.geteuid(), os.getegid()), bytearray(data))
        if self.default_acl and not stat.S_ISLNK(mode):
            allowed, child.access_acl = self.default_acl
            child.mode &= allowed | ~0o777
            child.default_acl = self.default_acl if stat.S_ISDIR(mode) else None
        return child

    def resize(self, size):
        self.data[size:] = bytes(max(0, size - len(self.data)))

    def put(self, offset, data):
        self.resize(max(offset, len(self.data)))
        self.data[offset:offset + len(data)] = data

    def walk(self, path="."):
        """Each (path, node) from here down."""
        yield path, self
        for name, child in self.entries.items():
            yield from child.walk(name if path == "." else f"{path}/{name}")

    def copy(self, copies=None):
        """What a clone, a snapshot or an archive keeps: all but inode numbers and change times."""
        copies = {} if copies is None else copies
        if self not in copies:
            copies[self] = dataclasses.replace(
                self, data=bytearray(self.data), xattrs=dict(self.xattrs), number=None, stores=[],
                times={**self.times, "ctime": (0, float("inf"))},
                entries={name: child.copy(copies) for name, child in self.entries.items()})
        return copies[self]


def differences(tree, snapshot):
    """What `rcufs diff` should list, as (status, path)."""
    def facts(top):
        return {path: (node.mode, node.owner, node.all_xattrs(), node.data,
                       None if stat.S_ISDIR(node.mode) else node.times["mtime"])
                for path, node in top.walk()}
    now, then = facts(tree), facts(snapshot)
    return [("A" if path not in then else "D" if path not in now else "M", path)
            for path in sorted({*now, *then}) if now.get(path) != then.get(path)]


def agree(path, what, found, expected):
    __tracebackhide__ = True
    if found != expected:
        raise AssertionError(f"{path}: {what}: " + (
            first_difference(found, expected) if isinstance(found, bytes)
            else f"{ascii(found)[:300]} for {ascii(expected)[:300]}"))


def check_times(path, node, status):
    for name in TIMES:
        found, (earliest, latest) = getattr(status, f"st_{name}_ns"), node.times[name]
        may_move = node.stores and name != "atime"
        if not (earliest <= found <= latest
                or may_move and node.stores[0] <= found <= time.time_ns()):
            raise AssertionError(f"{path}: {name}: {found}, not from {earliest} to {latest}")
        if not may_move:
            node.times[name] = found, found


def check_node(path, node, names):
    """The mount must show that node at path. names is how many it has in the whole tree."""
    status = os.lstat(path)
    links, size = names, len(node.data)
    if stat.S_ISDIR(node.mode):
        links = 2 + sum(stat.S_ISDIR(child.mode) for child in node.entries.values())
        size = ENTRY_SIZE * (2 + len(node.entries))
    node.number = node.number or status.st_ino
    agree(path, "inode number", status.st_ino, node.number)
    agree(path, "mode", oct(status.st_mode), oct(node.mode))
    agree(path, "owner", (status.st_uid, status.st_gid), node.owner)
    agree(path, "link count", status.st_nlink, links)
    agree(path, "size", status.st_size, size)
    check_times(path, node, status)
    agree(path, "xattrs", {name: os.getxattr(path, name, follow_symlinks=False)
                           for name in os.listxattr(path, follow_symlinks=False)},
          node.all_xattrs())
    if stat.S_ISDIR(node.mode):
        agree(path, "listing", sorted((entry.name, entry.is_dir(follow_symlinks=False))
                                      for entry in os.scandir(path)),
              sorted((name, stat.S_ISDIR(child.mode)) for name, child in node.entries.items()))
    elif stat.S_ISLNK(node.mode):
        agree(path, "target", os.readlink(os.fsencode(path)), node.data)
    else:
        agree(path, "bytes", read(path), node.data)


def check_tree(top, tree, nodes=None):
    """The mount must show that tree at top, or those nodes of it."""
    everything = list(tree.walk())
    names = collections.Counter(node for _, node in everything)
    for path, node in everything:
        if nodes is None or node in nodes:
            check_node(f"{top}/{path}", node, names[node])
