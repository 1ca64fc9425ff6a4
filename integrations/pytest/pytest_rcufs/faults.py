"""Fault rules, as keywords."""

from __future__ import annotations

from errno import errorcode
from pathlib import Path

from .commands import rcufs


class Faults:
    def __init__(self, mountpoint: Path) -> None:
        self._mountpoint = mountpoint

    def __call__(self, *operations: str, errno: int | str | None = None, delay: int | None = None,
                 path: str | None = None, after: int | None = None, times: int | None = None,
                 chance: float | None = None, seed: int | None = None, short: bool = False,
                 corrupt: bool = False, crash: bool = False) -> None:
        """Add a rule. Each keyword is the flag of that name of `rcufs fault`."""
        name = errorcode.get(errno, errno) if isinstance(errno, int) else errno
        flags = {"op": ",".join(operations), "errno": name, "delay": delay, "path": path,
                 "after": after, "times": times, "chance": chance, "seed": seed}
        switches = {"short": short, "corrupt": corrupt, "crash": crash}
        rcufs("fault", self._mountpoint,
              *(f"--{flag}={value}" for flag, value in flags.items() if value is not None),
              *(f"--{switch}" for switch, wanted in switches.items() if wanted))

    def clear(self) -> None:
        """Remove every rule."""
        rcufs("fault", "--clear", self._mountpoint)
