"""The command line, and the order in which trials run."""

import argparse
import os
import platform
import pwd
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from . import (budget, copies, crashes, cycles, footprint, jobs, metadata, techniques, throughput,
               trips, volumes, workspaces)
from .contenders import (AS_ROOT, BINDFS, DISK, OVERLAY, RCUFS, TMPFS, Bindfs, Contender,
                         Directory, Overlay, Rcufs, scratch_directory)
from .inputs import Inputs
from .process import CORES, Failed, Skipped, filesystem_type
from .report import figure, report
from .results import Results
from .targets import BEFORE, verdicts
from .trial import Settings, Trial, Workload
from .users import call_as

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = [*throughput.WORKLOADS, *metadata.WORKLOADS, *jobs.WORKLOADS, *footprint.WORKLOADS,
             *copies.WORKLOADS, *cycles.WORKLOADS, *trips.WORKLOADS, *crashes.WORKLOADS,
             *budget.WORKLOADS, *volumes.WORKLOADS, *workspaces.WORKLOADS]
SUMMARIES = {workload.name: workload.summary for workload in WORKLOADS} | {
    techniques.NAME: techniques.SUMMARY}


def pair(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"([\w.+-]+)=(.+)", text, re.DOTALL)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return found[1], found[2]


def positive(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def absolute(text: str) -> Path:
    return Path(text).absolute()


def account(text: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(text)
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no user {text!r}") from None


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", formatter_class=argparse.RawDescriptionHelpFormatter,
        description="Measure rcufs beside tmpfs, the disk, bindfs and fuse-overlayfs.\n"
                    "They take turns in each round. The status is 1 if a trial of rcufs failed.",
        epilog="workloads:\n" + "\n".join(f"  {name:21} {summary}"
                                          for name, summary in SUMMARIES.items()))
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD",
        help="names, patterns such as 'fio-*', or 'jobs' for the ten of the overall figure (all)")
    add("--user", type=account, default=None if os.geteuid() else "nobody", metavar="NAME",
        help="who runs the trials that need no root, if root starts this (nobody)")
    add("--only", metavar="NAME,...", help="run only these contenders")
    add("--rounds", type=count, help="trials of each contender (3; 1 where speed is not the point)")
    add("--seconds", type=positive, help="length of a timed trial (3 for dbench, else about 1)")
    add("--peer", type=pair, action="append", default=[], metavar="NAME=DIR",
        help="add a filesystem that is already mounted")
    add("--variant", type=pair, action="append", default=[], metavar="NAME=OPTIONS",
        help="add rcufs with these mount options")
    add("--binary", type=pair, action="append", default=[], metavar="NAME=FILE",
        help=f"add another build of rcufs; dbench-2 must stay within 3%% of one named {BEFORE}")
    add("--json", type=absolute, metavar="FILE", help="write every sample and verdict")
    add("--charts", type=absolute, metavar="DIR", help="draw the charts, as in docs/img")
    add("--from", dest="saved", type=absolute, action="append", metavar="FILE",
        help="measure nothing, and use the JSON of earlier runs; later rows replace earlier ones")
    add("--perf", type=absolute, metavar="DIR", help="record perf profiles of the rcufs daemon")
    add("--build", type=absolute, metavar="DIR",
        help="use this build as it is, in place of installing packages and building in build/")
    add("--tmpfs", type=absolute, default="/dev/shm", metavar="DIR",
        help="a tmpfs with 2 GiB free (%(default)s)")
    add("--disk", type=absolute, default="/var/tmp", metavar="DIR",
        help="the disk to compare with (%(default)s)")
    add("--spill", type=absolute, default="/var/tmp", metavar="DIR",
        help="a disk with 12 GiB free (%(default)s)")
    add("--source", type=absolute, default="/usr/include", metavar="DIR",
        help="the C code to make tarballs of (%(default)s)")
    add("--cgroup", type=absolute, metavar="DIR",
        help="where to make the job's memory cgroup (below this process's own)")
    return parser


def choose_contenders(arguments: argparse.Namespace, build: Path) -> list[Contender]:
    binary = build / "fs/cli/rcufs"
    binaries, variants = dict(arguments.binary), dict(arguments.variant)
    contenders: list[Contender] = [
        *(Rcufs(name, absolute(binaries.get(name, binary)), variants.get(name, ""))
          for name in {RCUFS: ""} | binaries | variants),
        Directory(TMPFS, arguments.tmpfs), Directory(DISK, arguments.disk),
        Bindfs(BINDFS), Overlay(OVERLAY),
        *(Directory(name, absolute(path)) for name, path in arguments.peer)]
    names = [contender.name for contender in contenders]
    if len(set(names)) < len(names):
        raise ValueError(f"two contenders have one name: {', '.join(names)}")
    known = [*names, cycles.OVERLAYFS,
             *(variant for workload in WORKLOADS for variant in workload.variants)]
    for name in arguments.only or ():
        if name not in known:
            raise ValueError(f"no contender {name!r}; there are {', '.join(known)}")
    return contenders


def choose_workloads(patterns: Sequence[str]) -> set[str]:
    chosen = set()
    for pattern in patterns or ["*"]:
        matches = {name for name in SUMMARIES
                   if (name in jobs.TEN if pattern == "jobs" else fnmatchcase(name, pattern))}
        if not matches:
            raise ValueError(f"no workload {pattern!r}; --help lists them")
        chosen |= matches
    return chosen


def lineup(workload: Workload, contenders: list[Contender],
           arguments: argparse.Namespace) -> list[Contender]:
    default = contenders[0]
    if isinstance(default, Rcufs):
        taken = {contender.name for contender in contenders}
        contenders = [*contenders,
                      *(default.variant(name) for name in workload.variants if name not in taken)]
    admitted = [contender for contender in contenders if workload.entrants.admits(contender)]
    if workload in cycles.WORKLOADS:
        admitted.append(cycles.overlayfs(arguments.tmpfs))
    return [contender for contender in admitted
            if arguments.only is None or contender.name in arguments.only]


def attempt(results: Results, workload: str, contender: str, action: Callable[[], str]) -> None:
    """Run one trial. Whatever becomes of it, the benchmark goes on."""
    began = time.monotonic()
    try:
        outcome = action()
    except Skipped as reason:
        results.skipped.setdefault(workload, {})[contender] = str(reason)
        outcome = f"skipped: {reason}"
    except (Failed, OSError, subprocess.TimeoutExpired) as reason:
        results.failed.setdefault(workload, {})[contender] = str(reason)
        outcome = f"FAILED: {reason}"
    print(f"{workload:21} {contender:15} {time.monotonic() - began:5.1f} s  {outcome}",
          file=sys.stderr)


def measure(arguments: argparse.Namespace, settings: Settings, chosen: set[str],
            contenders: list[Contender], results: Results) -> None:
    def take_figures(workload: Workload, contender: Contender) -> dict[str, tuple[float, str]]:
        with scratch_directory(arguments.tmpfs) as scratch:
            trial = Trial(settings, workload, contender, scratch,
                          arguments.seconds or workload.seconds)
            workload.run(trial)
        return trial.figures

    def run_trial(workload: Workload, contender: Contender) -> str:
        action = partial(take_figures, workload, contender)
        if os.geteuid() and contender.name == AS_ROOT:
            raise Skipped("needs root")
        rooted = workload.as_root or contender.name in (AS_ROOT, cycles.OVERLAYFS)
        figures = action() if os.geteuid() else call_as(
            pwd.getpwuid(0) if rooted else arguments.user, settings.inputs.directory, action)
        for row, (value, unit) in figures.items():
            results.add(row, unit, contender.name, value)
        return ", ".join(f"{row.partition('/')[2]} {figure(value, unit)}".strip()
                         for row, (value, unit) in figures.items())

    def run_techniques() -> str:
        with scratch_directory(arguments.tmpfs) as scratch:
            techniques.measure(settings.build, scratch, arguments.seconds or techniques.SECONDS,
                               results)
        return "done"

    for workload in WORKLOADS:
        if workload.name in chosen:
            order = lineup(workload, contenders, arguments)
            for _ in range(arguments.rounds or workload.rounds):
                for contender in order:
                    attempt(results, workload.name, contender.name,
                            partial(run_trial, workload, contender))
                # Nobody always goes first.
                order = order[1:] + order[:1]
    if techniques.NAME in chosen:
        for _ in range(arguments.rounds or techniques.ROUNDS):
            attempt(results, techniques.NAME, RCUFS, run_techniques)


def describe_machine(uid: int) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {"cpu": f"{CORES} CPUs ({model[1] if model else platform.machine()})",
            "memory": f"{memory / 2**30:.0f} GiB",
            "kernel": f"Linux {platform.release().partition('-')[0]}",
            "user": "ordinary" if uid else "root"}


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    arguments.only = arguments.only.split(",") if arguments.only else None
    build = arguments.build or ROOT / "build"
    results = Results(describe_machine(os.geteuid() or arguments.user.pw_uid))
    try:
        chosen = choose_workloads(arguments.workloads)
        contenders = choose_contenders(arguments, build)
        for path in arguments.saved or ():
            results.merge(path)
        if not arguments.saved and filesystem_type(arguments.tmpfs) != "tmpfs":
            raise ValueError(f"{arguments.tmpfs} is not a tmpfs")
        if os.geteuid() and arguments.user:
            raise ValueError("only root can give --user")
        if not arguments.saved and not os.geteuid() and subprocess.call(
                ["test", "-x", build.parent], user=arguments.user.pw_uid, extra_groups=[],
                group=arguments.user.pw_gid):
            raise ValueError(f"{arguments.user.pw_name} cannot reach {build}; build elsewhere, "
                             "or give --user")
        if arguments.json and not os.access(arguments.json.parent, os.W_OK):
            raise ValueError(f"cannot write in {arguments.json.parent}")
        if arguments.perf:
            arguments.perf.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, Failed) as error:
        parser.error(str(error))

    status = 0
    if not arguments.saved:
        if not arguments.build and subprocess.call([ROOT / "scripts/build", "bench"],
                                                   stdout=sys.stderr):
            return 1
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with scratch_directory(arguments.tmpfs) as directory:
                settings = Settings(build, Inputs(directory, arguments.source), arguments.spill,
                                    arguments.cgroup, arguments.perf)
                measure(arguments, settings, chosen, contenders, results)
        except KeyboardInterrupt:
            status = 130

    if arguments.json:
        results.save(arguments.json, verdicts(results))
    report(results)
    if arguments.charts:
        # Imported here so that measuring does not need matplotlib.
        from . import charts
        charts.draw(results, arguments.charts)
    others = {contender.name for contender in contenders if not isinstance(contender, Rcufs)}
    others.add(cycles.OVERLAYFS)
    return status or int(any(set(failures) - others for failures in results.failed.values()))
