"""Holding a rollback at the point where a killed process could leave others hung."""

import contextlib
import os

from files import write
from harness import descendants, thread_files, wait_until


def states(pid):
    """The state of each of a process's threads that has not ended, as a letter."""
    found = set()
    with contextlib.suppress(OSError):
        found = {text.rpartition(")")[2].split()[0] for text in thread_files(pid, "stat").values()}
    return found - {"Z"}


class StalledRollback:
    """A rollback that has changed the daemon's tree, and cannot yet tell the kernel.

    It has to drop a name from d0. A delayed mkdir holds that directory's lock, and two more wait
    for the lock, so that they send their requests only after the first has its answer.
    """

    def __init__(self, fs):
        fs.rcufs("snapshot", fs.path, "s")
        fs.call(write, "d0/later")
        fs.rcufs("fault", fs.path, "--op", "mkdir", "--delay", 60000)
        self.callers = []
        for number in range(3):
            caller = fs.start(os.mkdir, f"d0/directory{number}")
            self.callers.append(caller)
            wait_until(lambda: "fired 1 time" in fs.rcufs("fault", "--list", fs.path).stdout,
                       "the first mkdir to be delayed")
            if number:
                wait_until(lambda: states(caller.pid) == {"D"}, "a mkdir to wait for the lock")

        self.command = fs.user.popen(fs.binary, "rollback", fs.path, "s")
        wait_until(lambda: not fs.rcufs("diff", fs.path, "s").stdout, "the tree to be rolled back")
        wait_until(lambda: not any("R" in states(pid) for top in (fs.pid, self.command.pid)
                                   for pid in [top, *descendants(top)]), "the rollback to stall")
        assert self.command.poll() is None
        assert all(states(caller.pid) for caller in self.callers)
