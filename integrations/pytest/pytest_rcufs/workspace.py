"""The directory that a run's processes share. Whichever of them first needs it makes it."""

from __future__ import annotations

import fcntl
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import janitor
from .commands import ENVIRONMENT, GIVEN_MOUNT, RCUFS, CannotMount, RcufsError, mount, rcufs

JANITOR_LOCK = "janitor"  # held for as long as the janitor runs


@dataclass(frozen=True)
class Store:
    """Where the trees are kept."""

    directory: Path
    why_copying: str = ""  # empty if that is on rcufs


@dataclass(frozen=True)
class Workspace:
    directory: Path
    owner: int  # the process whose end ends the run

    @classmethod
    def plan(cls) -> Workspace:
        parent = Path(ENVIRONMENT.get("TMPDIR") or "/tmp").resolve()
        # `rcufs run` points TMPDIR at its mount, in which fusermount3 cannot mount another.
        if not parent.is_dir() or (GIVEN_MOUNT and parent.is_relative_to(GIVEN_MOUNT)):
            parent = Path("/tmp") if os.access("/tmp", os.W_OK) else parent
        return cls(parent / f"pytest-rcufs-{secrets.token_hex(8)}", os.getpid())

    @contextmanager
    def locked(self, name: str) -> Iterator[int]:
        with open(self.directory / f"{name}.lock", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    def _open(self) -> None:
        self.directory.mkdir(mode=0o700, exist_ok=True)
        with self.locked("open"):
            if (self.directory / janitor.MOUNTS).exists():
                return
            with self.locked(JANITOR_LOCK) as lock:
                subprocess.run([sys.executable, "-I", "-S", janitor.__file__, self.directory,
                                str(self.owner), *([RCUFS] if RCUFS else [])],
                               stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                               stderr=subprocess.DEVNULL, cwd="/", env=ENVIRONMENT,
                               pass_fds=[lock], start_new_session=True, check=True)
            (self.directory / janitor.MOUNTS).mkdir()

    def new_mountpoint(self) -> Path:
        self._open()
        return Path(tempfile.mkdtemp(prefix="", dir=self.directory / janitor.MOUNTS))

    def _choose_store(self, options: str) -> Store:
        try:
            if GIVEN_MOUNT:
                try:
                    rcufs("stats", GIVEN_MOUNT)
                except RcufsError as error:
                    raise CannotMount(f"RCUFS_DIR cannot be used: {error.said}") from None
                return Store(GIVEN_MOUNT / self.directory.name)
            mountpoint = self.new_mountpoint()
            mount(mountpoint, options)
            return Store(mountpoint / "trees")
        except CannotMount as reason:
            return Store(self.directory / "trees", str(reason))

    def store(self, options: str) -> Store:
        """Mounts with those options, unless the run already has a store."""
        self._open()
        with self.locked("store"):
            store = self.store_if_open()
            if store is None:
                store = self._choose_store(options)
                # The janitor must know of the directory before it exists.
                draft = self.directory / "draft"
                draft.write_text(json.dumps(vars(store), default=str))
                draft.rename(self.directory / janitor.STORE)
            store.directory.mkdir(mode=0o700, exist_ok=True)
        return store

    def store_if_open(self) -> Store | None:
        try:
            fields = json.loads((self.directory / janitor.STORE).read_text())
        except OSError:
            return None
        return Store(Path(fields["directory"]), fields["why_copying"])

    def close(self) -> None:
        """Has the janitor clear up, and waits for it."""
        if os.getpid() != self.owner or not os.path.exists(self.directory):
            return
        with open(self.directory / f"{JANITOR_LOCK}.lock", "a") as lock:
            (self.directory / janitor.DONE).touch()
            fcntl.flock(lock, fcntl.LOCK_EX)
        if self.directory.exists():  # the janitor never started, or was killed
            janitor.clear(self.directory, RCUFS)
