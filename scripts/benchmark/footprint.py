"""What rcufs costs: memory, idle CPU, start-up time, and time in a huge directory."""

import os
import time

from .contenders import Mount
from .process import GIB, MIB, cpu_seconds, milliseconds, resident_bytes, run
from .trial import Field, Trial, Workload

SETTLE_SECONDS = 5


def daemon_of(mount: Mount) -> int:
    assert mount.daemon is not None
    return mount.daemon


def idle(trial: Trial) -> None:
    with trial.mounted() as mount:
        trial.drive("private", mount.directory, 2, 0.2)
        time.sleep(SETTLE_SECONDS)
        before = cpu_seconds(daemon_of(mount))
        time.sleep(trial.seconds)
        trial.record((cpu_seconds(daemon_of(mount)) - before) / trial.seconds * 100, "% CPU")


def memory(trial: Trial) -> None:
    files = 150_000
    with trial.mounted("size=2g,nr_inodes=200000") as mount:
        daemon, tree = daemon_of(mount), mount.directory / "tree"
        start = resident_bytes(daemon)
        trial.drive("fill", tree, 0, files)
        trial.record((resident_bytes(daemon) - start) / files, "bytes", "per-empty-file")
        with (tree / "large").open("wb") as file:
            file.writelines([os.urandom(MIB)] * (GIB // MIB))
        run("rm", "-rf", tree)
        time.sleep(SETTLE_SECONDS)
        trial.record((resident_bytes(daemon) - start) / MIB, "MiB", "kept-after-removal")


def huge_directory(trial: Trial) -> None:
    rates = []
    with trial.mounted("nr_inodes=1100000") as mount:
        for label, first, end in (("100k", 0, 100_000), ("1m", 100_000, 1_000_000)):
            trial.drive("fill", mount.directory, first, end)
            rates.append(trial.drive("shared", mount.directory, 1, trial.seconds)
                         | trial.drive("list", mount.directory))
            for operation, rate in rates[-1].items():
                trial.record(1e6 / rate, "µs", f"{operation}-{label}")
    small, large = rates
    trial.record(max(small[name] / large[name] for name in small), "times", "worst-slowdown")


def run_overhead(trial: Trial) -> None:
    command = (str(trial.rcufs.binary), "run", *trial.rcufs.flags(), "--", "true")
    trial.record(trial.repeated(lambda: milliseconds(*command) - milliseconds("true")), "ms")


WORKLOADS = [
    Workload("idle", f"the daemon's CPU from {SETTLE_SECONDS} s after its last request", idle,
             Field.RCUFS, seconds=3, rounds=1),
    Workload("memory", "the daemon's memory with 150,000 empty files, and once they and 1 GiB "
             "are removed", memory, Field.RCUFS, rounds=1),
    Workload("huge-directory", "time per operation among 100,000 and 1,000,000 entries",
             huge_directory, Field.RCUFS, seconds=2, rounds=1),
    Workload("run", "what `rcufs run` adds to a command", run_overhead, Field.RCUFS),
]
