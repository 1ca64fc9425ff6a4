"""More data than the memory budget."""

import errno
import os
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from .cgroup import memory_cgroup
from .contenders import path_option
from .footprint import daemon_of
from .process import (GIB, MIB, TIMEOUT, Failed, Skipped, Word, filesystem_type, last_line,
                      resident_bytes, started)
from .trial import Field, Trial, Workload

RANDOM_MIB, TEXT_MIB = 1024, 100
SET_BYTES = (RANDOM_MIB + TEXT_MIB) * MIB
CGROUP_LIMIT = 256 * MIB


def chunks(pool: bytes, first: int, count: int) -> Iterator[bytes]:
    """Pieces of 1 MiB from all over the pool, the same for the same arguments."""
    if len(pool) <= 2 * MIB:
        raise Skipped("too little source code; give --source")
    for number in range(first, first + count):
        offset = number * (MIB + 4099) % (len(pool) - MIB)
        yield pool[offset:offset + MIB]


def data_set(noise: bytes, text: bytes, number: int) -> Iterator[bytes]:
    yield from chunks(noise, number * RANDOM_MIB, RANDOM_MIB)
    yield from chunks(text, number * TEXT_MIB, TEXT_MIB)


def drop_cache(descriptor: int) -> None:
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def read_back(path: Path, expected: Iterator[bytes]) -> None:
    with path.open("rb") as file:
        drop_cache(file.fileno())
        if any(file.read(MIB) != chunk for chunk in expected) or file.read(1):
            raise Failed(f"{path.name} did not read back as it was written")
        drop_cache(file.fileno())


def spill_option(trial: Trial, needed: int) -> str:
    directory = trial.settings.spill
    if filesystem_type(directory) == "tmpfs" or shutil.disk_usage(directory).free < needed + GIB:
        raise Skipped(f"needs --spill on a disk with {needed // GIB + 2} GiB free")
    return path_option("spill", directory)


def spill_sets(trial: Trial, sets: int) -> tuple[int, int]:
    """Write and check the data. Return the daemon's peak after the first set and after all."""
    noise, text = os.urandom(32 * MIB), trial.settings.inputs.sources.read_bytes()
    with trial.mounted(f"mem=128m,{spill_option(trial, sets * SET_BYTES)}") as mount:
        writing = reading = 0.0
        peaks = []
        for batch in filter(None, (range(1), range(1, sets))):
            began = time.monotonic()
            for number in batch:
                with (mount.directory / f"set{number}").open("wb", buffering=MIB) as file:
                    file.writelines(data_set(noise, text, number))
                    file.flush()
                    drop_cache(file.fileno())
            written = time.monotonic()
            for number in batch:
                read_back(mount.directory / f"set{number}", data_set(noise, text, number))
            writing += written - began
            reading += time.monotonic() - written
            peaks.append(resident_bytes(daemon_of(mount), peak=True))
    trial.record(sets * SET_BYTES / MIB / writing, "MiB/s", "write")
    trial.record(sets * SET_BYTES / MIB / reading, "MiB/s", "read")
    trial.record(True, "yes", "exact")
    trial.record(peaks[-1] / MIB, "MiB", "peak-rss")
    return peaks[0], peaks[-1]


def spill(trial: Trial) -> None:
    spill_sets(trial, 1)


def spill_tenfold(trial: Trial) -> None:
    first, last = spill_sets(trial, 10)
    trial.record((last - first) / (9 * SET_BYTES) * 100, "% of data", "growth")


def compress(trial: Trial) -> None:
    budget_mib = 32
    text = trial.settings.inputs.sources.read_bytes()
    with trial.mounted(f"size=2g,mem={budget_mib}m") as mount:
        path = mount.directory / "sources.tar"
        try:
            with path.open("wb") as file:
                file.writelines(chunks(text, 0, 1024))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        whole = path.stat().st_size // MIB
        os.truncate(path, whole * MIB)
        read_back(path, chunks(text, 0, whole))
    trial.record(whole / budget_mib, "times mem")


def cgroup_job(trial: Trial) -> None:
    size = 4 * CGROUP_LIMIT
    target, log = trial.scratch / "target", trial.scratch / "log"
    target.mkdir()
    job: list[Word] = ["dd", "if=/dev/urandom", f"of={target}/file", "bs=1M", "iflag=fullblock",
                       f"count={size // MIB}"]
    if trial.on_rcufs:
        rcufs = trial.rcufs.with_options(f"mem=64m,{spill_option(trial, size)}")
        job = [rcufs.binary, "run", *rcufs.flags(), "--at", target, "--", *job]
    with memory_cgroup(trial.settings.cgroup, CGROUP_LIMIT) as members, log.open("wb") as output:
        with started("sh", "-c", 'echo $$ >"$0" && exec "$@"', members, *job,
                     output=output) as child:
            status = child.wait(TIMEOUT)
        if status not in (0, -signal.SIGKILL, 128 + signal.SIGKILL):
            raise Failed(f"the job ended with status {status}: {last_line(log.read_bytes())}")
        trial.record(status == 0, "yes", "finished")
        if status and (target / "file").exists():
            trial.record((target / "file").stat().st_size / MIB, "MiB", "killed-after")
        (target / "file").unlink(missing_ok=True)


WORKLOADS = [
    Workload("spill", "1 GiB of random data and 100 MiB of text in mem=128m", spill, Field.RCUFS,
             rounds=1),
    Workload("spill-10x", "ten times that data", spill_tenfold, Field.RCUFS, rounds=1),
    Workload("compress", "how much of a source tarball fits in mem=32m with no spill", compress,
             Field.RCUFS, rounds=1),
    Workload("cgroup", "a job that writes 1 GiB in a memory cgroup of 256 MiB (needs root)",
             cgroup_job, Field.RCUFS_AND_TMPFS, rounds=1, as_root=True),
]
