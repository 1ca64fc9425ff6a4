"""Storing through mappings in a process of its own, which SIGBUS may end."""

import faulthandler
import mmap
import os
import resource

from files import noise, opened, write
from harness import MIB

# Under these options lose_pages() loses some.
TIGHT = "size=64m,mem=2m"


def in_child(function, *args):
    """Returns the child's exit status, or the negated signal."""
    pid = os.fork()
    if not pid:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            function(*args)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def store(path, data):
    with opened(path) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:len(data)] = data


def lose_pages(path):
    """Stores noise over cached pages that had compressed well, so that no READ can be refused."""
    write(path, b"z" * 8 * MIB)
    in_child(store, path, noise(8 * MIB))


# The same in $TMPDIR, for a user who may be unable to read this module. It exits 0.
LOSE_PAGES_SCRIPT = """
import mmap, os
fd = os.open(os.environ["TMPDIR"] + "/f", os.O_RDWR | os.O_CREAT)
os.write(fd, b"z" * (8 << 20))
if not os.fork():
    mmap.mmap(fd, 0).write(os.urandom(8 << 20))
    os._exit(0)
os.wait()
"""
