"""Whole jobs as people run them, each with its clean-up."""

import json
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .contenders import WRITEBACK
from .inputs import COMMITS, GIT, HEADERS
from .process import CORES, Failed, Skipped, run
from .trial import Trial, Workload

LOG_WRITES = 100000
RANDOM_MIB, SEQUENTIAL_MIB = 64, 256

# Returns the milliseconds of its own time that were not the job, if it knows of any.
Job = Callable[[Path], float | None]


def git(trial: Trial) -> Job:
    tarball = trial.settings.inputs.headers

    def job(directory: Path) -> None:
        run("tar", "-xf", tarball, "--no-same-owner", "-C", directory)
        here = (*GIT, "-C", directory / "tree", "-c", "user.name=bench",
                "-c", "user.email=bench@localhost")
        run(*here, "init")
        run(*here, "add", ".")
        run(*here, "commit", "--message=Headers")
        run(*GIT, "clone", directory / "tree", directory / "clone")
    return job


def python(trial: Trial) -> Job:
    packages = trial.settings.inputs.packages

    def job(directory: Path) -> None:
        run("cp", "-r", packages, directory)
        run("/usr/bin/python3", "-m", "compileall", "-q", directory)
    return job


def sqlite(trial: Trial) -> Job:
    script = trial.settings.inputs.commits

    def job(directory: Path) -> None:
        output = run("sqlite3", "-bail", directory / "db", f".read {script}")
        if output.split()[-1] != str(COMMITS):
            raise Failed("SQLite lost rows")
    return job


def log(trial: Trial) -> Job:
    def job(directory: Path) -> None:
        trial.drive("log", directory, LOG_WRITES)
    return job


def fio(pattern: str, kib: int, mib: int, trial: Trial) -> Job:
    def job(directory: Path) -> float:
        began = time.perf_counter()
        output = run("fio", "--output-format=json", "--name=job", "--ioengine=psync", "--thread",
                     f"--directory={directory}", f"--rw={pattern}", f"--bs={kib}k",
                     f"--size={mib}m", "--fallocate=none", "--end_fsync=1")
        # fio idles for some tenths of a second, which would make every contender look alike.
        report = json.loads(output[output.index("{"):])
        return (time.perf_counter() - began) * 1e3 - float(report["jobs"][0]["write"]["runtime"])
    return job


def timed(prepare: Callable[[Trial], Job], trial: Trial) -> None:
    job = prepare(trial)
    with trial.mounted() as mount:
        def once() -> float:
            directory = mount.directory / "job"
            began = time.perf_counter()
            directory.mkdir()
            idle = job(directory) or 0
            run("rm", "-rf", directory)
            return (time.perf_counter() - began) * 1e3 - idle

        with trial.watched(mount):
            trial.record(trial.repeated(once), "ms")


def pgbench(trial: Trial) -> None:
    servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not servers:
        raise Skipped("PostgreSQL is not installed")
    programs = servers[-1].parent
    with trial.mounted() as mount:
        data = mount.directory / "data"
        client = (programs / "pgbench", "--host", trial.scratch)
        run(programs / "initdb", "--no-sync", "--no-locale", data)
        run(programs / "pg_ctl", "start", "-D", data, "-l", trial.scratch / "server.log",
            "-o", f"-c fsync=off -c listen_addresses= -k {trial.scratch}")
        try:
            run(*client, "--initialize", "--scale=2", "postgres")
            with trial.watched(mount):
                output = run(*client, f"--client={CORES}", f"--time={max(round(trial.seconds), 1)}",
                             "postgres")
        finally:
            run(programs / "pg_ctl", "stop", "-D", data, "-m", "fast")
    found = re.search(r"^tps = ([\d.]+)", output, re.MULTILINE)
    if not found:
        raise Failed("pgbench reported no rate")
    trial.record(float(found[1]), "commits/s")


WORKLOADS = [
    *(Workload(f"job-{name}", summary, partial(timed, prepare), variants=(WRITEBACK,))
      for name, summary, prepare in (
          ("git", f"git add, commit and clone of {HEADERS:,} headers", git),
          ("python", "copy and byte-compile packages of Python's library", python),
          ("sqlite", f"{COMMITS:,} single-row commits to SQLite's WAL", sqlite),
          ("log", f"{LOG_WRITES:,} writes of 100 bytes to a log", log),
          ("fio-4k", f"{RANDOM_MIB} MiB of 4 KiB random writes, then fsync",
           partial(fio, "randwrite", 4, RANDOM_MIB)),
          ("fio-1m", f"{SEQUENTIAL_MIB} MiB of 1 MiB writes, then fsync",
           partial(fio, "write", 1024, SEQUENTIAL_MIB)))),
    Workload("job-pgbench", "pgbench on PostgreSQL with fsync=off", pgbench, seconds=2,
             variants=(WRITEBACK,)),
]

# The workloads whose geometric mean is the headline.
TEN = ["dbench-1", "dbench-2", "untar", *(workload.name for workload in WORKLOADS)]
