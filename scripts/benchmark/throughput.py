"""dbench and fio."""

import json
import math
import os
import re
from functools import partial
from pathlib import Path

from .contenders import AS_ROOT, CONFINED, SETSID, WRITEBACK
from .process import MIB, TIMEOUT, Failed, Word, run
from .trial import Field, Trial, Workload

JOBS = 2
FILE_MIB = 64
MANY_THREADS, UNREACHED_BUDGET = "threads=32", "mem=2g"
NOCOLOCATE, NOPREFETCH = "nocolocate", "noprefetch"
DBENCH_VARIANTS = {1: (AS_ROOT, WRITEBACK, CONFINED, NOCOLOCATE, MANY_THREADS),
                   2: (WRITEBACK, SETSID, NOCOLOCATE, UNREACHED_BUDGET),
                   4: (), 8: (NOCOLOCATE,)}


def dbench(clients: int, trial: Trial) -> None:
    with trial.mounted() as mount, trial.watched(mount):
        # dbench leaves its last second out of the figure.
        output = run("dbench", "--skip-cleanup", "-D", mount.directory,
                     "-t", math.ceil(trial.seconds) + 1, clients,
                     timeout=2 * trial.seconds + 60)
    # dbench goes on after some errors, and then reports the speed of failing.
    if complaint := re.search(r"^(.*ERROR|[\[(]\d+[\])] |Child failed).*", output, re.MULTILINE):
        raise Failed(f"dbench: {complaint[0]}")
    found = re.search(r"^Throughput ([\d.]+) MB/sec", output, re.MULTILINE)
    if not found or not float(found[1]):
        raise Failed("dbench reported no throughput")
    trial.record(float(found[1]), "MB/s")


def fio(trial: Trial, directory: Path, direction: str, *options: Word) -> float:
    """Return the MiB/s of all jobs together."""
    output = run("fio", "--output-format=json", "--name=job", "--thread", "--ioengine=psync",
                 f"--directory={directory}", "--filename_format=file$jobnum", f"--numjobs={JOBS}",
                 "--fallocate=none", "--group_reporting", *options, timeout=trial.seconds + TIMEOUT)
    report = json.loads(output[output.index("{"):])
    return float(report["jobs"][0][direction]["bw_bytes"]) / MIB


def fio_existing(pattern: str, kib: int, cached: bool, trial: Trial) -> None:
    chunk = os.urandom(MIB)
    with trial.mounted() as mount:
        for job in range(JOBS):
            path = mount.directory / f"file{job}"
            with path.open("wb") as file:
                file.writelines([chunk] * FILE_MIB)
            if cached:
                # Unbuffered, because Python refuses the st_blksize that some peers report.
                with path.open("rb", buffering=0) as source:
                    source.readall()
        with trial.watched(mount):
            trial.record(fio(trial, mount.directory, pattern.removeprefix("rand"),
                             f"--rw={pattern}", f"--bs={kib}k", f"--size={FILE_MIB}m",
                             f"--invalidate={int(not cached)}", "--time_based",
                             f"--runtime={math.ceil(trial.seconds * 1000)}ms"), "MiB/s")


def fio_new(kib: int, mib: int, trial: Trial) -> None:
    with trial.mounted() as mount, trial.watched(mount):
        trial.record(fio(trial, mount.directory, "write", "--rw=write", f"--bs={kib}k",
                         f"--size={mib}m", "--create_on_open=1"), "MiB/s")


def fio_verify(trial: Trial) -> None:
    modes = {"buffered": "--direct=0", "direct": "--direct=1", "mmap": "--ioengine=mmap"}
    with trial.mounted() as mount:
        for mode, option in modes.items():
            (mount.directory / mode).mkdir()
            fio(trial, mount.directory / mode, "write", "--rw=randwrite", "--bsrange=4k-128k",
                "--size=32m", "--verify=crc32c", "--verify_state_save=0", option)
    trial.record(True, "yes")


WORKLOADS = [
    *(Workload(f"dbench-{clients}", f"dbench with {clients} client(s)", partial(dbench, clients),
               seconds=3, variants=variants) for clients, variants in DBENCH_VARIANTS.items()),
    *(Workload(f"fio-cached-{kib}k", f"{kib} KiB random reads with --invalidate=0",
               partial(fio_existing, "randread", kib, True), seconds=0.5) for kib in (4, 8)),
    *(Workload(f"fio-random-{kib}k", f"{kib} KiB random reads with fio's cache invalidation",
               partial(fio_existing, "randread", kib, False), variants=(NOPREFETCH,))
      for kib in (4, 8)),
    *(Workload(f"fio-read-{kib}k", f"{kib} KiB sequential reads with fio's cache invalidation",
               partial(fio_existing, "read", kib, False), seconds=0.5) for kib in (8, 128, 1024)),
    Workload("fio-overwrite-8k", "8 KiB random writes to existing files",
             partial(fio_existing, "randwrite", 8, True), seconds=0.5),
    *(Workload(f"fio-write-{kib}k", f"{kib} KiB sequential writes to new files of {mib} MiB",
               partial(fio_new, kib, mib)) for kib, mib in ((8, 64), (128, 128), (1024, 256))),
    Workload("fio-verify", "--verify=crc32c with buffered, direct and mmap I/O", fio_verify,
             Field.RCUFS, rounds=1),
]
