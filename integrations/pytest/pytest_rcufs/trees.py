"""Lending copies of a source, and taking them back.

A source is read once for the run, into a template. A process clones the template and snapshots the
clone. After each test it rolls the clone back, which keeps the kernel's caches of unchanged files.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
import tarfile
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
ARCHIVE_STARTS = (b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18", b"BZh",
                  b"PK\3\4")
ARCHIVE_SUFFIXES = {".tar", ".tgz", ".txz", ".tzst", ".tbz2", ".zip"}
# SQLite keeps part of a database in these, so a copy without them could lack commits.
COMPANIONS = ("-wal", "-journal")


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


def is_archive(file: Path) -> bool:
    """A damaged archive counts too, so that it raises an error and is not lent as a file."""
    with file.open("rb") as stream:
        start = stream.read(tarfile.BLOCKSIZE)
    if start.startswith(b"SQLite format 3"):  # it may end with a zip archive in a blob
        return False
    return (start.startswith(ARCHIVE_STARTS) or start[257:262] == b"ustar" or
            not ARCHIVE_SUFFIXES.isdisjoint(file.suffixes[-2:]) or zipfile.is_zipfile(file))


def with_companions(file: Path) -> list[Path]:
    return [file, *filter(Path.is_file, (Path(f"{file}{suffix}") for suffix in COMPANIONS))]


def make_writable(path: Path, bits: int) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) | bits)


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

    def _read(self, source: Path, single: bool, destination: Path) -> None:
        if single:
            destination.mkdir()
            run("cp", "-pL", *with_companions(source), destination)
            for copy in destination.iterdir():
                make_writable(copy, stat.S_IWUSR)
        elif self._on_rcufs:
            rcufs("load", source, destination)
        elif source.is_dir():
            run("cp", "-a", source, destination)
        else:
            extract(source, destination)
        make_writable(destination, stat.S_IRWXU)

    def _template(self, source: Path, single: bool) -> Path:
        # A directory's time is left out: it would show only some of the changes within.
        files = [] if source.is_dir() else with_companions(source)
        identity = (source, single, source.stat().st_ino,
                    [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, files)])
        name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        template = self._store.directory / name
        if not template.exists():
            with self._workspace.locked(name):
                if not template.exists():
                    draft = self._new_name()
                    try:
                        self._read(source, single, draft)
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
    def lent(self, source: Path, reuse: bool, unpack: bool) -> Iterator[tuple[Path, Path]]:
        """Yields the tree, and in it the copy of source: a single file has a tree to itself."""
        source = source.resolve(strict=True)
        single = source.is_file() and not (unpack and is_archive(source))
        template = self._template(source, single)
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
        yield tree, tree / source.name if single else tree
        step_out(tree, origin)
        if holders:
            self._roll_back(tree, inode, template, holders)
        else:
            self._remove(tree)
