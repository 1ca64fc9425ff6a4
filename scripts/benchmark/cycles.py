"""Whole test cycles: get a private copy of a fixture, run a test in it, and take it back."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from .contenders import Directory
from .process import KIB, Failed, Skipped, Word, run
from .trial import Field, Trial, Workload

DIRECTORIES, FILES_EACH, FILE_SIZE = 50, 100, 4 * KIB
PYTEST_TESTS = 200
OVERLAYFS = "overlayfs"
PLUGIN = Path(__file__).resolve().parents[2] / "integrations/pytest"

Test = Callable[[Path, int], None]  # the tree, and the cycle's number
Lender = Callable[[], AbstractContextManager[Path]]


def overlayfs(tmpfs: Path) -> Directory:
    """The kernel's overlayfs, with its layers on tmpfs. It takes part in these workloads alone."""
    return Directory(OVERLAYFS, tmpfs)


def fill(tree: Path) -> None:
    for number in range(DIRECTORIES):
        directory = tree / f"d{number}"
        directory.mkdir(parents=True)
        for file in range(FILES_EACH):
            (directory / f"f{file}").write_bytes(os.urandom(FILE_SIZE))


def change(tree: Path, cycle: int) -> None:
    """Rewrite one file in a hundred, and others in the next cycle."""
    for number in range(DIRECTORIES):
        (tree / f"d{number}/f{cycle % FILES_EACH}").write_bytes(bytes(FILE_SIZE))


def read(tree: Path, cycle: int) -> None:
    size = int(run("sh", "-c", 'find "$0" -type f -exec cat {} + | wc -c', tree))
    if size != DIRECTORIES * FILES_EACH * FILE_SIZE:
        raise Failed(f"cycle {cycle} read {size} bytes")


def read_and_change(tree: Path, cycle: int) -> None:
    read(tree, cycle)
    change(tree, cycle)


@contextmanager
def copied(fixture: Path, tree: Path) -> Iterator[Path]:
    run("cp", "-a", fixture, tree)
    yield tree
    run("rm", "-rf", tree)


@contextmanager
def overlaid(fixture: Path, layers: Path) -> Iterator[Path]:
    for name in ("upper", "work", "tree"):
        (layers / name).mkdir(parents=True)
    run("mount", "-t", "overlay", "overlay", layers / "tree", "-o",
        f"lowerdir={fixture},upperdir={layers}/upper,workdir={layers}/work")
    try:
        yield layers / "tree"
    finally:
        run("umount", layers / "tree")
    run("rm", "-rf", layers)


@contextmanager
def cloned(rcufs: Path, fixture: Path, tree: Path) -> Iterator[Path]:
    run(rcufs, "clone", fixture, tree)
    yield tree
    run(rcufs, "remove", tree)


@contextmanager
def rolled_back(rcufs: Path, tree: Path) -> Iterator[Path]:
    yield tree
    run(rcufs, "rollback", tree, "clean")


def without_rcufs(name: str, fixture: Path, tree: Path) -> AbstractContextManager[Path]:
    return (overlaid if name == OVERLAYFS else copied)(fixture, tree)


def check_rights(trial: Trial) -> None:
    if trial.contender.name == OVERLAYFS and os.geteuid():
        raise Skipped("needs root")


def choose_lender(trial: Trial, rollback: bool, fixture: Path, tree: Path) -> Lender:
    if not trial.on_rcufs:
        return partial(without_rcufs, trial.contender.name, fixture, tree)
    rcufs = trial.rcufs.binary
    if not rollback:
        return partial(cloned, rcufs, fixture, tree)
    run(rcufs, "clone", fixture, tree)
    run(rcufs, "snapshot", tree, "clean")
    return partial(rolled_back, rcufs, tree)


def inodes_in_use(directory: Path) -> int:
    found = os.statvfs(directory)
    return found.f_files - found.f_ffree


def await_freeing(directory: Path, inodes: int) -> None:
    """What rcufs frees in the background is part of the cost."""
    deadline = time.monotonic() + 30
    while inodes_in_use(directory) > inodes:
        if time.monotonic() > deadline:
            raise Failed("the trees that were taken back were never freed")
        time.sleep(0.001)


def cycle(rollback: bool, test: Test, trial: Trial) -> None:
    """The mean of cycles run back to back, after one that is not timed."""
    check_rights(trial)
    with trial.mounted() as mount:
        fixture = mount.directory / "fixture"
        fill(fixture)
        lend = choose_lender(trial, rollback, fixture, mount.directory / "tree")
        inodes = inodes_in_use(mount.directory)

        def timed(seconds: float) -> float:
            began, cycles = time.perf_counter(), 0
            while not cycles or time.perf_counter() - began < seconds:
                with lend() as tree:
                    test(tree, cycles)
                cycles += 1
            if trial.on_rcufs:
                await_freeing(mount.directory, inodes)
            return (time.perf_counter() - began) / cycles * 1e3
        timed(0)
        trial.record(timed(trial.seconds), "ms")
        with lend() as tree:
            run("diff", "-rq", fixture, tree)


SUITE = f"""
import os
from pathlib import Path

import pytest

from benchmark.cycles import change, without_rcufs

FIXTURE = Path(__file__).with_name("fixture")


@pytest.fixture
def tree(request):
    if name := os.getenv("WITHOUT_RCUFS"):
        with without_rcufs(name, FIXTURE, FIXTURE.with_name(str(os.getpid()))) as tree:
            yield tree
    else:
        yield request.getfixturevalue("fresh_tree")(FIXTURE)


@pytest.mark.parametrize("number", range({PYTEST_TESTS}))
def test_changes(tree, number):
    assert any((tree / f"d0/f{{(number - 1) % {FILES_EACH}}}").read_bytes())
    change(tree, number)
"""


def pytest_run(trial: Trial) -> None:
    """From pytest's start to its end. For rcufs that includes the mount and the first copy."""
    check_rights(trial)
    try:
        run(sys.executable, "-c", "import xdist")
    except Failed as error:
        raise Skipped("pytest-xdist is not installed") from error
    scratch = trial.scratch
    fill(scratch / "fixture")
    (scratch / "test_suite.py").write_text(SUITE)
    settings: list[Word] = [f"WITHOUT_RCUFS={trial.contender.name}"]
    plugin = []
    if trial.on_rcufs:
        shutil.copy(trial.rcufs.binary, scratch / "rcufs")
        settings = [f"PATH={scratch}:{os.environ['PATH']}"]
        plugin = ["-p", "pytest_rcufs", "-o", f"rcufs_options={trial.rcufs.options}"]
    began = time.perf_counter()
    try:
        output = run("env", "-C", scratch, "-u", "RCUFS_DIR", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
                     f"PYTHONPATH={PLUGIN}:{Path(__file__).resolve().parents[1]}", *settings,
                     sys.executable, "-m", "pytest", "-q", "-p", "xdist.plugin", "-n2", *plugin,
                     "test_suite.py")
    except BaseException:
        for left in scratch.glob("*/tree"):
            with suppress(Failed):
                run("umount", "--lazy", left)
        raise
    if "plain copies" in output:
        raise Failed("the plugin could not mount")
    trial.record((time.perf_counter() - began) * 1e3, "ms")


def workload(name: str, summary: str, rollback: bool, test: Test) -> Workload:
    return Workload(f"cycle-{name}", summary, partial(cycle, rollback, test), Field.RCUFS_AND_TMPFS)


WORKLOADS = [
    workload("clone-change", f"clone {DIRECTORIES * FILES_EACH:,} files of 4 KiB, change 1%, "
             "remove; on tmpfs, cp -a and rm -rf", False, change),
    workload("rollback-change", "change 1% of those files, roll back", True, change),
    workload("rollback-read", "read them all, change 1%, roll back", True, read_and_change),
    workload("clone-read", "clone, read them all, remove", False, read),
    Workload("cycle-pytest", f"pytest with two workers: {PYTEST_TESTS} tests that each change 1% "
             "of a fresh_tree", pytest_run, Field.RCUFS_AND_TMPFS),
]
