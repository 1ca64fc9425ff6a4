"""A workspace over a checkout on the disk, beside the other ways to get a private copy."""

import json
import os
import statistics
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .contenders import path_option, scratch_directory
from .inputs import GIT
from .process import MIB, Failed, Word, milliseconds, resident_bytes, run
from .trial import Field, Trial, Workload

DIRECTORIES, FILES_EACH, CHANGES, TURNS = 4000, 9, 10, 3
FILE_SIZE = 300 * MIB // (DIRECTORIES * FILES_EACH)
READ_ALL = 'find "$0" -name .git -prune -o -type f -exec cat {} + >/dev/null'
# Mounts a rootless overlayfs on the checkout "$0", with its layers in "$1", and runs the rest.
OVERLAY = ('cd "$1"; shift; mkdir -p upper work; mount -t overlay overlay '
           '-o "lowerdir=$0,upperdir=upper,workdir=work,userxattr" "$0"; exec "$@"')


def directory_of(tree: Path, number: int) -> Path:
    return tree / f"package{number // 40}/lib{number % 40}"


def make_checkout(tree: Path) -> None:
    """The files compress well, so that making the repository is quick."""
    for number in range(DIRECTORIES):
        directory_of(tree, number).mkdir(parents=True)
        for file in range(FILES_EACH):
            path = directory_of(tree, number) / f"f{file}"
            path.write_bytes((b"%d\n" % file * FILE_SIZE)[:FILE_SIZE])
            os.utime(path, (1e9, 1e9))
    git = (*GIT, "-C", tree, "-c", "user.name=bench", "-c", "user.email=bench@localhost")
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "-c", "gc.auto=0", "commit", "--quiet", "--message=Files")
    run(*git, "repack", "-a", "-d")
    run("sync", "--file-system", tree)


def change(tree: Path) -> None:
    for number in range(CHANGES):
        (directory_of(tree, number) / "f0").write_bytes(os.urandom(FILE_SIZE))


def measure_starts(trial: Trial, tree: Path, note: Callable[[str, float], None]) -> None:
    over: list[Word] = [trial.rcufs.binary, "run", *trial.rcufs.flags(), "--over", tree, "--"]
    note("du", milliseconds("du", "-s", tree))
    note("start", milliseconds(*over, "true"))
    note("read-disk", milliseconds("sh", "-c", READ_ALL, tree))
    with suppress(Failed):  # a kernel may have no overlayfs, or none for ordinary users
        overlay = ("unshare", "-rm", "sh", "-ec", OVERLAY, tree, trial.scratch)
        start = milliseconds(*overlay, "true")
        note("start-overlayfs", start)
        note("read-overlayfs", milliseconds(*overlay, "sh", "-c", READ_ALL, tree) - start)


def measure_mount(trial: Trial, tree: Path, note: Callable[[str, float], None]) -> None:
    binary, base = trial.rcufs.binary, path_option("base", tree)
    with scratch_directory(trial.scratch) as scratch, \
            trial.rcufs.with_options(base).mounted(scratch) as mount:
        top = mount.directory
        if run(*GIT, "-C", top, "--no-optional-locks", "status", "--porcelain"):
            raise Failed("git status is not clean")
        reads = json.loads(run(binary, "stats", "--json", top))["requests"]["read"]["count"]
        trial.record(reads, "requests", "git-status-reads")

    with scratch_directory(trial.scratch) as scratch, \
            trial.rcufs.with_options(base).mounted(scratch) as mount:
        top = mount.directory
        note("read", milliseconds("sh", "-c", READ_ALL, top))
        assert mount.daemon
        trial.record(resident_bytes(mount.daemon) / MIB, "MiB", "memory")
        run(binary, "snapshot", top, "original")
        change(top)
        note("rollback", milliseconds(binary, "rollback", top, "base"))
        change(top)
        note("diff", milliseconds(binary, "diff", top, "base"))
        note("apply-dry-run", milliseconds(binary, "apply", "--dry-run", top))
        note("apply", milliseconds(binary, "apply", top))
        run(binary, "rollback", top, "original")
        run(binary, "apply", top)
    run(*GIT, "-C", tree, "update-index", "--refresh")


def workspace(trial: Trial) -> None:
    samples: dict[str, list[float]] = {}

    def note(part: str, value: float) -> None:
        samples.setdefault(part, []).append(value)

    with scratch_directory(trial.settings.spill) as disk:
        tree = disk / "checkout"
        make_checkout(tree)
        for _ in range(TURNS):
            measure_starts(trial, tree, note)
            measure_mount(trial, tree, note)
        note("start-cp", milliseconds("cp", "-a", tree, disk / "copy"))
        note("start-git-worktree",
             milliseconds(*GIT, "-C", tree, "worktree", "add", "--detach", disk / "worktree"))
    for part, values in samples.items():
        trial.record(statistics.median(values), "ms", part)


WORKLOADS = [
    Workload("workspace", f"run --over a checkout of {DIRECTORIES * (FILES_EACH + 1):,} entries "
             "and 300 MiB, beside overlayfs, cp -a and git worktree add", workspace, Field.RCUFS,
             rounds=1),
]
