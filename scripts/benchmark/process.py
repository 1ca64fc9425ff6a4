"""Running commands, and reading what a process has used."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CORES = len(os.sched_getaffinity(0))
TIMEOUT = 300.0

Word = str | int | float | Path


class Failed(Exception):
    """A contender could not do the work."""


class Skipped(Exception):
    """This machine or user cannot run the workload."""


@contextmanager
def started(*command: Word, output: int | IO[bytes] = subprocess.DEVNULL,
            errors: int = subprocess.STDOUT,
            session: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command for the length of the block, then end it and its children."""
    try:
        child = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                 stdout=output, stderr=errors, start_new_session=session,
                                 process_group=None if session else 0)
    except FileNotFoundError as error:
        raise Skipped(f"{command[0]} is not installed") from error
    try:
        yield child
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
            # A client of a stuck filesystem may not die until that is unmounted.
            with suppress(subprocess.TimeoutExpired):
                child.wait(5)


@contextmanager
def one_core() -> Iterator[None]:
    """Confine all that the block starts to one core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def last_line(text: bytes) -> str:
    return text.decode(errors="replace").strip().rpartition("\n")[2][:200]


def run(*command: Word, timeout: float = TIMEOUT) -> str:
    """Return the output of a command that must succeed."""
    name = Path(str(command[0])).name
    with started(*command, output=subprocess.PIPE, errors=subprocess.PIPE) as child:
        try:
            output, errors = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise Failed(f"{name} did not finish in {timeout:g} s") from error
    if child.returncode:
        raise Failed(f"{name} ended with status {child.returncode}: {last_line(errors or output)}")
    return output.decode(errors="replace")


def milliseconds(*command: Word) -> float:
    began = time.perf_counter()
    run(*command)
    return (time.perf_counter() - began) * 1e3


def cpu_seconds(pid: int) -> float:
    """The time that all threads of a process have run, finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failed("the daemon is gone")
    return time.clock_gettime(clock.value)


def resident_bytes(pid: int, peak: bool = False) -> int:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:" if peak else "VmRSS:"):
            return int(line.split()[1]) * KIB
    raise Failed("the daemon is gone")


def filesystem_type(path: Path) -> str:
    return run("stat", "--file-system", "--format=%T", "--", path).strip()
