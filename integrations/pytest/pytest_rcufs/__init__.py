"""pytest fixtures for fresh trees, power loss and disk faults, on rcufs.

A run that uses none of them starts no process and makes no file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import pytest

from .commands import CannotMount, RcufsError, mount, rcufs
from .faults import Faults
from .keeping import keep
from .trees import Trees
from .workspace import Workspace

__all__ = ["Crash", "Faults", "FreshTree", "RcufsError"]

_WORKSPACE = pytest.StashKey[Workspace]()
_LENT = pytest.StashKey[dict[str, list[Path]]]()  # the trees in use, by fixture


class FreshTree(Protocol):
    def __call__(self, source: str | os.PathLike[str], *, reuse: bool = True,
                 unpack: bool = True) -> Path: ...


class Crash(Protocol):
    def __call__(self, seed: int | None = None) -> None: ...


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("rcufs_options", "options for the mount that holds fresh_tree's trees")
    parser.addoption("--rcufs-keep", metavar="DIR", type=os.path.abspath,
                     help="copy the fresh trees of each test that fails into DIR")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rcufs_options(text): mount options for rcufs_disk")
    inherited = getattr(config, "workerinput", {}).get("rcufs")
    if inherited:
        workspace = Workspace(Path(inherited[0]), inherited[1])
    else:
        workspace = Workspace.plan()
        config.add_cleanup(workspace.close)
    config.stash[_WORKSPACE] = workspace
    config.stash[_LENT] = dict[str, list[Path]]()


@pytest.hookimpl(optionalhook=True)  # type: ignore[misc]
def pytest_configure_node(node: Any) -> None:
    """xdist's workers on this machine share the controller's workspace."""
    if node.gateway.spec.popen and not node.gateway.spec.via:
        workspace = node.config.stash[_WORKSPACE]
        node.workerinput["rcufs"] = (str(workspace.directory), workspace.owner)


@pytest.hookimpl(hookwrapper=True)  # type: ignore[misc]
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    directory = item.config.getoption("rcufs_keep")
    if directory and report.failed:
        # pytest lists the widest scope first, and the test's own trees should get the first names.
        trees = [tree for fixture in reversed(getattr(item, "fixturenames", ()))
                 for tree in item.config.stash[_LENT].get(fixture, ())]
        if trees:
            report.sections.append(("rcufs", keep(trees, Path(directory), item.nodeid)))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    store = config.stash[_WORKSPACE].store_if_open()
    if store and store.why_copying:
        terminalreporter.write_line(
            f"pytest_rcufs: fresh_tree made plain copies, which is slower: {store.why_copying}",
            yellow=True)


@pytest.fixture(scope="session")
def _rcufs_trees(pytestconfig: pytest.Config) -> Trees:
    workspace = pytestconfig.stash[_WORKSPACE]
    return Trees(workspace, workspace.store(pytestconfig.getini("rcufs_options")))


def _lender(request: pytest.FixtureRequest, trees: Trees) -> Iterator[FreshTree]:
    in_use = request.config.stash[_LENT].setdefault(request.fixturename or "", [])
    with ExitStack() as lent:
        def lend(source: str | os.PathLike[str], *, reuse: bool = True,
                 unpack: bool = True) -> Path:
            tree, copy = lent.enter_context(trees.lent(Path(source), reuse, unpack))
            in_use.append(tree)
            return copy
        yield lend
        in_use.clear()


@pytest.fixture
def fresh_tree(request: pytest.FixtureRequest, _rcufs_trees: Trees) -> Iterator[FreshTree]:
    """fresh_tree(source) returns the Path of a private copy of a directory, an archive or a file.

    The source is read once for the run. With unpack=False an archive is copied as a file. With
    reuse=False the copy is removed after the test, in place of being rolled back for a later one.
    """
    yield from _lender(request, _rcufs_trees)


@pytest.fixture(scope="module")
def fresh_tree_module(request: pytest.FixtureRequest, _rcufs_trees: Trees) -> Iterator[FreshTree]:
    """As fresh_tree, for a copy that lasts until the module's last test."""
    yield from _lender(request, _rcufs_trees)


@pytest.fixture(scope="session")
def fresh_tree_session(request: pytest.FixtureRequest, _rcufs_trees: Trees) -> Iterator[FreshTree]:
    """As fresh_tree, for a copy that lasts for the run."""
    yield from _lender(request, _rcufs_trees)


@pytest.fixture
def rcufs_disk(request: pytest.FixtureRequest) -> Iterator[Path]:
    """The Path of a mount of this test's own, for rcufs_crash, rcufs_sync and rcufs_fault."""
    marker = request.node.get_closest_marker("rcufs_options")
    path = request.config.stash[_WORKSPACE].new_mountpoint()
    try:
        mount(path, "crash=strict", *(marker.args if marker else ()))
    except CannotMount as reason:
        pytest.skip(f"rcufs_disk needs a mount of its own: {reason}")
    yield path
    rcufs("unmount", "--lazy", path)


@pytest.fixture
def rcufs_crash(rcufs_disk: Path) -> Crash:
    """rcufs_crash() cuts rcufs_disk's power. With a seed, some of what was not synced survives."""
    def crash(seed: int | None = None) -> None:
        rcufs("crash", *(() if seed is None else ("--seed", seed)), rcufs_disk)
    return crash


@pytest.fixture
def rcufs_sync(rcufs_disk: Path) -> Callable[[], None]:
    """rcufs_sync() makes everything on rcufs_disk durable, which os.sync() cannot."""
    def sync() -> None:
        rcufs("sync", rcufs_disk)
    return sync


@pytest.fixture
def rcufs_fault(rcufs_disk: Path) -> Faults:
    """rcufs_fault("write", errno="ENOSPC") makes operations on rcufs_disk fail or wait."""
    return Faults(rcufs_disk)
