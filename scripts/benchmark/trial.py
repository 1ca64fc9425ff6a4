"""A workload, and one run of it on one contender."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from .contenders import CONFINED, TMPFS, Contender, Mount, Rcufs
from .inputs import Inputs
from .process import Failed, Word, cpu_seconds, one_core, run, started


@dataclass(frozen=True)
class Settings:
    build: Path
    inputs: Inputs
    spill: Path
    cgroup: Path | None
    perf: Path | None


@dataclass
class Trial:
    settings: Settings
    workload: "Workload"
    contender: Contender
    scratch: Path
    seconds: float
    figures: dict[str, tuple[float, str]] = field(default_factory=dict)

    @property
    def rcufs(self) -> Rcufs:
        assert isinstance(self.contender, Rcufs)
        return self.contender

    @property
    def on_rcufs(self) -> bool:
        return isinstance(self.contender, Rcufs)

    def record(self, value: float, unit: str, part: str = "") -> None:
        """Add a figure to the row WORKLOAD, or to WORKLOAD/PART."""
        self.figures["/".join(filter(None, (self.workload.name, part)))] = (value, unit)

    @contextmanager
    def mounted(self, options: str = "") -> Iterator[Mount]:
        """Mount the contender. The options are for rcufs alone."""
        contender = self.rcufs.with_options(options) if self.on_rcufs else self.contender
        with one_core() if contender.name == CONFINED else nullcontext(), \
                contender.mounted(self.scratch) as mount:
            yield mount

    @contextmanager
    def watched(self, mount: Mount) -> Iterator[None]:
        """Record what the block costs the daemon, and profile it if that was asked for."""
        if mount.daemon is None:
            yield
            return
        requests = self.rcufs.requests(mount.directory) if self.on_rcufs else 0
        with self._profiled(mount.daemon):
            cpu, began = cpu_seconds(mount.daemon), time.monotonic()
            yield
            cpu, elapsed = cpu_seconds(mount.daemon) - cpu, time.monotonic() - began
        self.record(cpu / elapsed, "cores", "daemon-cpu")
        if self.on_rcufs:
            requests = self.rcufs.requests(mount.directory) - requests
            # With fewer, the quotient would tell of the cost of asking, not of the workload.
            if requests >= 100:
                self.record(cpu / requests * 1e6, "µs", "cpu-per-request")

    @contextmanager
    def _profiled(self, daemon: int) -> Iterator[None]:
        if self.settings.perf is None or not self.on_rcufs:
            yield
            return
        profile = self.settings.perf / f"{self.workload.name}.{self.contender.name}.data"
        with started("perf", "record", "-g", "-o", profile, "-p", daemon) as perf:
            time.sleep(0.5)
            if perf.poll() is not None:
                raise Failed("perf record failed; see kernel.perf_event_paranoid")
            yield
            perf.send_signal(signal.SIGINT)
            perf.wait()
        profile.with_suffix(".txt").write_text(
            run("perf", "report", "-i", profile, "--stdio", "--no-children", "-g", "none",
                "--sort", "dso,symbol", "--percent-limit", "0.2").replace("\n\n", "\n"))

    def repeated(self, once: Callable[[], float]) -> float:
        """The median of as many runs as fit in the trial's time, and of at least one."""
        deadline = time.monotonic() + self.seconds
        values = [once()]
        while time.monotonic() < deadline:
            values.append(once())
        return statistics.median(values)

    def drive(self, *arguments: Word) -> dict[str, float]:
        """Run driver.c and return its rates."""
        output = run(self.settings.build / "scripts/benchmark/driver", *arguments)
        return {name: float(rate) for name, rate in map(str.split, output.splitlines())}


class Field(Enum):
    """Who takes part in a workload."""

    ALL = auto()
    RCUFS = auto()
    RCUFS_AND_TMPFS = auto()

    def admits(self, contender: Contender) -> bool:
        return (self is Field.ALL or isinstance(contender, Rcufs)
                or (self is Field.RCUFS_AND_TMPFS and contender.name == TMPFS))


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    run: Callable[[Trial], None]
    entrants: Field = Field.ALL
    seconds: float = 1
    rounds: int = 3
    variants: tuple[str, ...] = ()  # in which rcufs also takes part; see Rcufs.variant()
    as_root: bool = False  # it keeps root's rights, if the benchmark has them
