"""A tree with one of everything, and a way to compare trees, for archive and snapshot tests."""

import hashlib
import os
import socket
import stat

from files import ACCESS_ACL, DEFAULT_ACL, PAGE, acl, extents, noise, opened, prose, uncache, write
from harness import MIB, OTHER

PIB = 1 << 50
NAMES = [b"caf\xc3\xa9", b"cafe\xcc\x81", b"latin\xe9\xff", b"new\nline", b" a = b ", b"back\\n",
         b"\xf0\x9f\x98\x80", b"-rf", b"n" * 255, b"cafe\xcc\x81" * 40, b"\xe9" * 200]


def make_sparse(path, size, *offsets):
    with opened(path) as fd:
        for offset in offsets:
            os.pwrite(fd, noise(PAGE, offset), offset)
        os.ftruncate(fd, size)


def make_privileged():
    """What only real root can make, and so only real root may load."""
    for name, mode in (("setuid", 0o4755), ("setgid", 0o2755)):
        write(name, b"program")
        os.chown(name, 1234, 4_000_000_000)
        os.chmod(name, mode)
    os.mknod("char", stat.S_IFCHR | 0o600, os.makedev(240, 70000))
    os.mknod("block", stat.S_IFBLK | 0o600, os.makedev(240, 1))
    os.setxattr("setuid", "trusted.note", b"secret")
    os.setxattr("setgid", "security.note", b"secret")


def make_assorted():
    """Fills the working directory with all that an archive keeps."""
    os.makedirs("a/b/empty")
    write("a/empty")
    write("a/b/text", prose(300_001))
    write("noise", noise(MIB + 17))
    os.link("noise", "a/b/second name")
    os.symlink("a/b/text", "symlink")
    os.link("symlink", "a/symlink again", follow_symlinks=False)
    os.symlink(b"/missing/" + b"\xe9t/" * 900, "long symlink")
    os.mkfifo("fifo", 0o640)
    for name in NAMES:
        write(b"a/" + name, name)
    os.link(b"a/" + NAMES[-1], "a/b/link to a long name")
    os.makedirs("/".join(["d" * 60] * 6))
    make_sparse("holes", 8 * MIB, PAGE, 3 * MIB)
    make_sparse("data last", 2 * MIB + 5, 2 * MIB)
    make_sparse("all hole", 3 * MIB)

    for name, value in (("user.bytes", bytes(range(256))), ("user.empty", b""),
                        ("user.a=b 100%25 \xe9", b"line\n")):
        os.setxattr("noise", name, value)
    os.setxattr("a", "user.directory", b"yes")
    os.setxattr("a/empty", ACCESS_ACL, acl(6, 4, 0, mask=7, users=[(OTHER.uid, 7)],
                                           groups=[(1, 4), (4_000_000_000, 6)]))
    os.setxattr("a/b", DEFAULT_ACL, acl(7, 5, 0, mask=7, users=[(OTHER.uid, 7)]))
    os.chmod("a/b/empty", 0o1777)
    os.chmod("a/b/text", 0o400)
    os.chmod("d" * 60, 0o555)
    if os.geteuid() == 0:
        make_privileged()
    for number, path in enumerate(paths()):
        time = 1_500_000_000_123_456_789 + number * 1_000_000_007
        os.utime(path, ns=(time + 1, time), follow_symlinks=False)
    os.utime("holes", ns=(-86_400_250_000_000, 9_000_000_000_000_000_001))


def make_random(random, count=120):
    """Fills the working directory with a tree whose every value is often an extreme one."""
    def text(longest, without=b""):
        letters = random.choice([b"ab", b"%25=3D \n\\#,:", bytes(range(1, 256))])
        length = random.choice([1, 99, 100, 101, 155, longest, random.randint(1, longest)])
        return bytes(random.choices([byte for byte in letters if byte not in without], k=length))

    def ids():
        return random.sample([0, 1, 2**21 - 1, 2**21, 2**31 - 1, 2**31, 2**32 - 2], 2)

    def random_acl(owner):
        users, groups = ([(id, random.randrange(8)) for id in sorted(ids())] for _ in range(2))
        return acl(owner, random.randrange(8), random.randrange(8), mask=random.randrange(8),
                   users=users, groups=groups)

    root, directories, others = os.geteuid() == 0, [b"."], []
    for number in range(count):
        path = b"%s/%d_%s" % (random.choice(directories), number, text(250, b"/"))
        kind = random.choice(["directory", "file", "sparse", "symlink", "fifo", "link"])
        if kind == "directory" and len(path) < 3000:
            os.mkdir(path)
            directories.append(path)
            continue
        if kind == "link" and others:
            os.link(random.choice(others), path, follow_symlinks=False)
        elif kind == "symlink":
            os.symlink(text(4095), path)
        elif kind == "fifo":
            os.mkfifo(path)
        elif kind == "sparse":
            size = random.choice([3 * MIB, 1 << 33, 1 << 62]) + random.randrange(2)
            make_sparse(path, size, *(random.randrange(size) for _ in range(random.randrange(4))))
        else:
            write(path, random.randbytes(random.choice([0, 1, 511, 512, 513, 140_000])))
        others.append(path)

    for path in directories + others:
        mode = os.lstat(path).st_mode
        spaces = [b"user."] * (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) + [b"trusted."] * root
        for _ in range(random.choice([0, 0, 1, 5]) if spaces else 0):
            os.setxattr(path, random.choice(spaces) + text(247),
                        random.randbytes(random.choice([0, 1, 500, 65536])), follow_symlinks=False)
        if root:
            os.lchown(path, *ids())
        if not stat.S_ISLNK(mode):
            os.chmod(path, 0o700 | random.randrange(0o10000) & (0o7777 if root else 0o1777))
            for name in [ACCESS_ACL] + [DEFAULT_ACL] * stat.S_ISDIR(mode):
                if random.randrange(3) == 0:
                    os.setxattr(path, name, random_acl(7))
        times = [random.randint(-10**digits, 10**digits)
                 for digits in random.sample([0, 9, 18, 27], 2)]
        os.utime(path, ns=tuple(times), follow_symlinks=False)


def make_socket(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)


def paths(top="."):
    """top and all below it, in a fixed order."""
    found = [os.fsencode(top)]
    for path in found:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            found += [path + b"/" + name for name in sorted(os.listdir(path))]
    return found


def digest(path, size, cached):
    """Of the pages that are not all zero, so a hole and the zeros it reads as are alike."""
    summary = hashlib.sha1()
    with opened(path, os.O_RDONLY) as fd:
        if not cached:
            uncache(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)  # a hole that is read counts as data
        for start, end in extents(fd) if size > 2 * MIB else [(0, size)]:
            data = os.pread(fd, end - start, start)
            for offset in range(0, len(data), PAGE):
                page = data[offset:offset + PAGE]
                if page.count(0) < len(page):
                    summary.update(b"%d:%s" % (start + offset, page))
    return summary.hexdigest()


def describe(top=".", without=(), cached=True):
    """Everything about a tree that a faithful copy has too, by relative path."""
    tree, first_names = {}, {}
    for path in paths(top):
        name = os.fsdecode(os.path.relpath(path, os.fsencode(top)))
        status = os.lstat(path)
        facts = {"mode": stat.filemode(status.st_mode), "owner": (status.st_uid, status.st_gid),
                 "mtime": status.st_mtime_ns, "atime": status.st_atime_ns,
                 "links": (status.st_nlink, first_names.setdefault(status.st_ino, name)),
                 "rdev": status.st_rdev,
                 "xattrs": {key: os.getxattr(path, key, follow_symlinks=False)
                            for key in os.listxattr(path, follow_symlinks=False)}}
        if stat.S_ISLNK(status.st_mode):
            facts["data"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            facts["data"] = (status.st_size, digest(path, status.st_size, cached))
        tree[name] = {key: value for key, value in facts.items() if key not in without}
    return tree


def contents(top="."):
    """Only names and bytes: a directory is None, and a symlink is its target as text."""
    def value(path):
        if os.path.islink(path):
            return os.fsdecode(os.readlink(path))
        if os.path.isdir(path):
            return None
        with open(path, "rb") as file:
            return file.read()
    return {os.fsdecode(os.path.relpath(path, os.fsencode(top))): value(path)
            for path in paths(top)[1:]}


def layout(path):
    with opened(path, os.O_RDONLY) as fd:
        return os.fstat(fd).st_size, extents(fd)


def dig(levels, make):
    """Goes down a chain of directories named d."""
    for _ in range(levels):
        if make:
            os.mkdir("d")
        os.chdir("d")
