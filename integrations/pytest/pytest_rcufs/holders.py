"""Finding a process that could still change a tree after its test has ended.

Opening a cached file sends the daemon no request, so only /proc can tell. Reading all of it after
each test would be slow. But a process that has had no CPU time since the tree was lent cannot have
taken hold of it, and its CPU clock is cheap to read, so only the others are examined.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROUNDS = 4  # of looking for processes that have started meanwhile


def cpu_times() -> dict[int, int]:
    times = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            times[pid] = time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid(3) makes it
        except OSError:
            pass
    return times


def read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()


def references(pid: int) -> Iterator[bytes]:
    """The paths of its directories, descriptors and mappings. None of this asks a filesystem."""
    yield os.readlink(b"/proc/%d/cwd" % pid)
    yield os.readlink(b"/proc/%d/root" % pid)
    for number in os.listdir(b"/proc/%d/fd" % pid):
        with suppress(FileNotFoundError):
            yield os.readlink(b"/proc/%d/fd/%s" % (pid, number))
    yield read(pid, "maps")


def could_be_ours(pid: int) -> bool:
    """Whether a test could have started it. A kernel thread or a dying process has no VmSize."""
    status = read(pid, "status")
    return b"\nVmSize:" in status and (os.getuid() == 0 or b"\nUid:\t%d\t" % os.getuid() in status)


class Holders:
    """Made when a tree is lent, before anything can have entered it."""

    def __init__(self) -> None:
        self._examined: set[int] = set()
        self._namespaces: set[str] = set()
        self._before: dict[int, int] = {}
        with suppress(OSError):
            if os.readlink("/proc/self") == str(os.getpid()):  # or it is another PID namespace's
                self._before = cpu_times()

    def _holds(self, pid: int, pattern: re.Pattern[bytes]) -> bool:
        try:
            if any(map(pattern.search, references(pid))):
                return True
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
            if namespace in self._namespaces:
                return False
        except PermissionError:
            if pid not in self._before and could_be_ours(pid):
                return True
            namespace = ""
        # A bind mount, such as a container's volume, leads into the tree under another path.
        mounts = read(pid, "mountinfo")
        self._namespaces.add(namespace)
        return bool(pattern.search(mounts))

    def may_hold(self, tree: Path) -> bool:
        """tree has a name that no process knows, so none can enter it after being examined."""
        if not self._before:
            return True
        # Its parent's name is unique, and the rest of its path depends on the mount namespace.
        pattern = re.compile(re.escape(os.fsencode(f"/{tree.parent.name}/{tree.name}")) + rb"\b")
        for _ in range(ROUNDS):
            active = [pid for pid, spent in cpu_times().items()
                      if spent != self._before.get(pid) and pid not in self._examined]
            vanished = False
            for pid in active:
                self._examined.add(pid)
                try:
                    if self._holds(pid, pattern):
                        return True
                except PermissionError:
                    pass  # hidepid conceals another user's
                except OSError:
                    vanished = True
            # One that has ended may have left a child, as a daemon does when it detaches.
            if not vanished:
                return False
        return True
