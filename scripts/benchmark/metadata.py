"""Work on many small files."""

import os
import shutil
import time
from contextlib import ExitStack
from functools import partial

from .contenders import AS_ROOT, CONFINED, WRITEBACK
from .inputs import GIT, HEADERS, UNITS
from .process import CORES, Failed, milliseconds, run, started
from .throughput import NOCOLOCATE
from .trial import Trial, Workload

NOXATTR = "noxattr"
THREADS = sorted({1 << n for n in range(CORES.bit_length())} | {2, CORES})


def cycle(mode: str, threads: int, trial: Trial) -> None:
    with trial.mounted() as mount, trial.watched(mount):
        for operation, rate in trial.drive(mode, mount.directory, threads, trial.seconds).items():
            trial.record(rate, "ops/s", operation)


def untar(trial: Trial, hogs: bool = False, elsewhere: bool = False) -> None:
    tarball = trial.settings.inputs.headers
    with trial.mounted() as mount, ExitStack() as stack:
        for cpu in os.sched_getaffinity(0) if hogs else ():
            hog = stack.enter_context(started("sh", "-c", "while :; do :; done", session=elsewhere))
            os.sched_setaffinity(hog.pid, {cpu})

        def once() -> float:
            return (milliseconds("tar", "-xf", tarball, "--no-same-owner", "-C", mount.directory)
                    + milliseconds("rm", "-rf", mount.directory / "tree"))

        with trial.watched(mount):
            trial.record(trial.repeated(once), "ms")


def git(trial: Trial) -> None:
    repository = trial.settings.inputs.repository
    with trial.mounted() as mount:
        clone = mount.directory / "clone"
        run(*GIT, "clone", "--no-checkout", "--no-hardlinks", repository, clone)
        with trial.watched(mount):
            trial.record(milliseconds(*GIT, "-C", clone, "checkout", "main"), "ms", "checkout")
            # git reads every file that is as new as its index, which would depend on where in
            # a second the checkout fell.
            later = time.time() + 2
            os.utime(clone / ".git/index", (later, later))
            status = (*GIT, "-C", clone, "--no-optional-locks", "status", "--porcelain")
            trial.record(trial.repeated(lambda: milliseconds(*status)), "ms", "status")
        if run(*status):
            raise Failed("a new checkout is not clean")


def build(trial: Trial) -> None:
    with trial.mounted() as mount:
        project = mount.directory / "project"
        shutil.copytree(trial.settings.inputs.project, project, copy_function=shutil.copyfile)
        with trial.watched(mount):
            trial.record(milliseconds("make", f"-j{CORES}", "-C", project, f"TMPDIR={project}"),
                         "ms")


WORKLOADS = [
    *(Workload(f"{mode}-{threads}", f"create, stat, rename, unlink: {threads} thread(s), {where}",
               partial(cycle, mode, threads))
      for mode, where, counts in (("private", "a directory each", THREADS),
                                  ("shared", "one directory", THREADS[1:]))
      for threads in counts),
    Workload("untar", f"tar x and rm -rf of {HEADERS:,} headers", untar,
             variants=(AS_ROOT, WRITEBACK, CONFINED, NOCOLOCATE, NOXATTR)),
    Workload("untar-hogs", "the same with a CPU hog on every core", partial(untar, hogs=True),
             variants=(NOCOLOCATE,)),
    Workload("untar-hogs-elsewhere", "the same with each hog in a session of its own",
             partial(untar, hogs=True, elsewhere=True), variants=(NOCOLOCATE,)),
    Workload("git", "git checkout and git status of those headers", git, seconds=0.2),
    Workload("build", f"make -j{CORES} of {UNITS} small C files", build),
]
