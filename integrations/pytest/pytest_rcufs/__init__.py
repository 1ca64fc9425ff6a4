"""pytest fixtures for fresh trees, power loss and disk faults, on rcufs.

A run that uses none of them starts no process and makes no file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import pytest

from .commands import CannotMount, RcufsError, mount, rcufs
from .faults import Faults
from .trees import Trees
from .workspace import Workspace

__all__ = ["Crash", "Faults", "FreshTree", "RcufsError"]

_WORKSPACE = pytest.StashKey[Workspace]()


class FreshTree(Protocol):
    def __call__(self, source: str | os.PathLike[str], *, reuse: bool = True) -> Path: ...


class Crash(Protocol):
    def __call__(self, seed: int | None = None) -> None: ...


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("rcufs_options", "options for the mount that holds fresh_tree's trees")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rcufs_options(text): mount options for rcufs_disk")
    inherited = getattr(config, "workerinput", {}).get("rcufs")
    if inherited:
        workspace = Workspace(Path(inherited[0]), inherited[1])
    else:
        workspace = Workspace.plan()
        config.add_cleanup(workspace.close)
    config.stash[_WORKSPACE] = workspace


@pytest.hookimpl(optionalhook=True)  # type: ignore[misc]
def pytest_configure_node(node: Any) -> None:
    """xdist's workers on this machine share the controller's workspace."""
    if node.gateway.spec.popen and not node.gateway.spec.via:
        workspace = node.config.stash[_WORKSPACE]
        node.workerinput["rcufs"] = (str(workspace.directory), workspace.owner)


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


@pytest.fixture
def fresh_tree(_rcufs_trees: Trees) -> Iterator[FreshTree]:
    """fresh_tree(source) returns the Path of a private copy of a directory or an archive.

    The source is read once for the run. With reuse=False the copy is removed after the test,
    in place of being rolled back for a later one.
    """
    with ExitStack() as lent:
        def lend(source: str | os.PathLike[str], *, reuse: bool = True) -> Path:
            return lent.enter_context(_rcufs_trees.lent(Path(source), reuse))
        yield lend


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
