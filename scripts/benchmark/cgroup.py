"""A memory cgroup for one job, made below the caller's own."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Skipped


def own_cgroup() -> Path:
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in entries:
        if "memory" in controllers.split(","):
            return Path(f"/sys/fs/cgroup/memory{path}")
    return Path(f"/sys/fs/cgroup{entries[-1][2]}")


@contextmanager
def memory_cgroup(parent: Path | None, limit: int) -> Iterator[Path]:
    """Yield the cgroup.procs of a new cgroup with this much memory and no swap."""
    group = (parent or own_cgroup()) / f"rcufs-bench-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise Skipped(f"needs root, or a delegated --cgroup ({error.strerror})") from error
    try:
        limits = {"memory.max": limit, "memory.limit_in_bytes": limit}
        swap_limits = {"memory.swap.max": 0, "memory.memsw.limit_in_bytes": limit}
        if not any((group / name).exists() for name in limits):
            raise Skipped(f"children of {group.parent} have no memory controller; give --cgroup")
        for name, value in (limits | swap_limits).items():
            if (group / name).exists():
                (group / name).write_text(str(value))
        yield group / "cgroup.procs"
    finally:
        deadline = time.monotonic() + 10
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        group.rmdir()
