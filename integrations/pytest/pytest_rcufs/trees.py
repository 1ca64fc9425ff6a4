"""Lending copies of a source, and taking them back.

A source is read once for the run, into a template. A process clones the template and snapshots the
clone. After each test it rolls the clone back, which keeps the kernel's caches of unchanged files.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .commands import RcufsError, rcufs, run
from .holders import Holders
from .janitor import remove_by_hand
from .workspace import Store, Workspace

SNAPSHOT = "pytest_rcufs"


def working_directory() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None


def step_out(tree: Path, origin: Path | None) -> None:
    """Returns this process to origin, if a test has left it standing in the tree or nowhere."""
    here = working_directory()
    if here is None or here.is_relative_to(tree):
        try:
            os.chdir(origin or "/")
        except OSError:
            os.chdir("/")


def extract(archive: Path, destination: Path) -> None:
    destination.mkdir()
    try:
        run("tar", "-xpf", archive, "-C", destination)
    except RcufsError:
        if not zipfile.is_zipfile(archive) or os.listdir(destination):
            raise
        run("unzip", "-q", archive, "-d", destination)


class Trees:
    """One process's trees."""

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace = workspace
        self._store = store
        self._on_rcufs = not store.why_copying
        self._own = Path(tempfile.mkdtemp(prefix="worker-", dir=store.directory))
        self._numbers = itertools.count()
        self._idle: defaultdict[Path, list[Path]] = defaultdict(list)  # by template

    def _new_name(self) -> Path:
        return self._own / str(next(self._numbers))

    def _read(self, source: Path, destination: Path) -> None:
        if source.is_dir():
            run("cp", "-a", source, destination)
        elif self._on_rcufs:
            rcufs("load", source, destination)
        else:
            extract(source, destination)
        destination.chmod(stat.S_IMODE(destination.stat().st_mode) | stat.S_IRWXU)

    def _template(self, source: Path) -> Path:
        source = source.resolve(strict=True)
        found = source.stat()
        # A directory's time is left out: it would show only some of the changes within.
        identity = (source, found.st_ino, source.is_dir() or (found.st_size, found.st_mtime_ns))
        name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        template = self._store.directory / name
        if not template.exists():
            with self._workspace.locked(name):
                if not template.exists():
                    draft = self._new_name()
                    try:
                        self._read(source, draft)
                    except RcufsError:
                        self._remove(draft)
                        raise
                    draft.rename(template)
        return template

    def _remove(self, tree: Path) -> None:
        if self._on_rcufs:
            with suppress(RcufsError):
                rcufs("remove", tree)
                return
        remove_by_hand(tree)

    def _roll_back(self, tree: Path, inode: int, template: Path, holders: Holders) -> None:
        # A new name for each test, so that a path kept from an earlier one leads nowhere.
        renamed = self._new_name()
        try:
            tree.rename(renamed)
            # A snapshot that the test took would outlast the rollback.
            if renamed.lstat().st_ino == inode and not holders.may_hold(renamed) and \
                    rcufs("snapshot", "--list", renamed) == f"{SNAPSHOT}\n":
                rcufs("rollback", renamed, SNAPSHOT)
                # The clock of a process that has just woken lags by up to a tick, so ask again.
                if not holders.may_hold(renamed):
                    self._idle[template].append(renamed)
                    return
        except (OSError, RcufsError):
            pass  # the test has removed the directory or its snapshot
        self._remove(renamed)

    @contextmanager
    def lent(self, source: Path, reuse: bool) -> Iterator[Path]:
        template = self._template(source)
        reuse = reuse and self._on_rcufs
        if reuse and self._idle[template]:
            tree = self._idle[template].pop()
        else:
            tree = self._new_name()
            if self._on_rcufs:
                rcufs("clone", template, tree)
            else:
                run("cp", "-a", template, tree)
            if reuse:
                rcufs("snapshot", tree, SNAPSHOT)
        inode = tree.stat().st_ino
        origin = working_directory()
        holders = Holders() if reuse else None
        yield tree
        step_out(tree, origin)
        if holders:
            self._roll_back(tree, inode, template, holders)
        else:
            self._remove(tree)
