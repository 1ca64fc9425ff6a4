"""Running rcufs and other programs."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

# Taken before any test can change the environment or the working directory.
ENVIRONMENT = dict(os.environ)
_found = shutil.which("rcufs")
RCUFS = _found and os.path.abspath(_found)
GIVEN_MOUNT = Path(os.path.realpath(os.environ["RCUFS_DIR"])) if os.getenv("RCUFS_DIR") else None


class RcufsError(Exception):
    """A command failed. The text has the command and what it said."""

    def __init__(self, command: list[str], said: str) -> None:
        super().__init__(f"{shlex.join(command)}: {said}")
        self.said = said


class CannotMount(Exception):
    """This machine or user can mount nothing, whatever the options."""


def run(*words: object) -> str:
    command = [str(word) for word in words]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE, env=ENVIRONMENT, errors="replace")
    except FileNotFoundError:
        raise RcufsError(command, f"{command[0]} is not installed") from None
    if result.returncode:
        raise RcufsError(command, result.stderr.strip() or f"status {result.returncode}")
    return result.stdout


def rcufs(*arguments: object) -> str:
    return run(RCUFS or "rcufs", *arguments)


def mount(path: Path, *options: str) -> None:
    """Raises RcufsError if the options are at fault, and CannotMount if the machine is."""
    try:
        rcufs("mount", *(word for text in options if text for word in ("-o", text)), path)
    except RcufsError:
        try:
            rcufs("mount", path)
        except RcufsError as error:
            raise CannotMount(error.said) from None
        rcufs("unmount", path)
        raise
