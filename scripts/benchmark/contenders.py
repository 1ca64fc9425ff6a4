"""The filesystems under test. Each trial gets an empty directory, on a new mount if possible."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .process import Failed, Word, last_line, run, started

RCUFS, TMPFS, DISK, BINDFS, OVERLAY = "rcufs", "tmpfs", "disk", "bindfs", "fuse-overlayfs"
PEERS = (BINDFS, OVERLAY)
# Variants of rcufs that differ in how it is run. Any other variant is a list of mount options.
CONFINED, SETSID, AS_ROOT = "confined", "setsid", "root"
WRITEBACK = "writeback"


@dataclass(frozen=True)
class Mount:
    directory: Path
    daemon: int | None = None


@contextmanager
def scratch_directory(parent: Path) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="rcufs-bench-", dir=parent))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def detach(mountpoint: Path) -> None:
    with suppress(Failed):
        run("fusermount3", "-u", "-z", mountpoint)


@dataclass(frozen=True)
class Contender(ABC):
    name: str

    @abstractmethod
    @contextmanager
    def mounted(self, scratch: Path) -> Iterator[Mount]:
        """scratch is an empty directory on tmpfs, which the caller removes."""


@dataclass(frozen=True)
class Directory(Contender):
    """A filesystem that is already mounted."""

    path: Path

    @contextmanager
    def mounted(self, scratch: Path) -> Iterator[Mount]:
        with scratch_directory(self.path) as directory:
            yield Mount(directory)


class Daemon(Contender):
    """A FUSE filesystem, served by a child process."""

    @abstractmethod
    def command(self, backing: Path, mountpoint: Path) -> list[Word]:
        """The command that serves mountpoint in the foreground."""

    def lower(self, scratch: Path) -> Path:
        """The directory whose files a peer shows from the start."""
        return scratch / "backing"

    @contextmanager
    def mounted(self, scratch: Path) -> Iterator[Mount]:
        backing, mountpoint, log = scratch / "backing", scratch / "mount", scratch / "log"
        backing.mkdir(exist_ok=True)
        mountpoint.mkdir()
        with log.open("wb") as output, \
                started(*self.command(backing, mountpoint), output=output,
                        session=self.name == SETSID) as daemon:
            try:
                deadline = time.monotonic() + 10
                while not os.path.ismount(mountpoint):
                    if daemon.poll() is not None or time.monotonic() > deadline:
                        raise Failed(f"no mount: {last_line(log.read_bytes())}")
                    time.sleep(0.005)
                yield Mount(mountpoint, daemon.pid)
            finally:
                detach(mountpoint)
                with suppress(subprocess.TimeoutExpired):
                    daemon.wait(30)
        if daemon.returncode:
            raise Failed(f"the daemon ended with status {daemon.returncode}: "
                         f"{last_line(log.read_bytes())}")


class Bindfs(Daemon):
    def command(self, backing: Path, mountpoint: Path) -> list[Word]:
        private = ["--no-allow-other"] if os.geteuid() else []
        return ["bindfs", "-f", *private, backing, mountpoint]


class Overlay(Daemon):
    def lower(self, scratch: Path) -> Path:
        return super().lower(scratch) / "lowerdir"

    def command(self, backing: Path, mountpoint: Path) -> list[Word]:
        layers = ("lowerdir", "upperdir", "workdir")
        for layer in layers:
            (backing / layer).mkdir(exist_ok=True)
        options = ",".join(f"{layer}={backing / layer}" for layer in layers)
        return ["fuse-overlayfs", "-f", "-o", options, mountpoint]


def path_option(name: str, path: Path) -> str:
    return name + "=" + re.sub(r'([\\,"])', r"\\\1", str(path))


@dataclass(frozen=True)
class Rcufs(Daemon):
    binary: Path
    options: str = ""

    def with_options(self, options: str) -> "Rcufs":
        return replace(self, options=",".join(filter(None, (self.options, options))))

    def variant(self, name: str) -> "Rcufs":
        plain = name in (CONFINED, SETSID, AS_ROOT)
        return replace(self if plain else self.with_options(name), name=name)

    def flags(self) -> list[str]:
        return ["-o", self.options] if self.options else []

    def command(self, backing: Path, mountpoint: Path) -> list[Word]:
        return [self.binary, "mount", "-f", *self.flags(), mountpoint]

    def requests(self, mountpoint: Path) -> int:
        stats = json.loads(run(self.binary, "stats", "--json", mountpoint))
        return sum(int(request["count"]) for request in stats["requests"].values())
