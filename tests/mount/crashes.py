"""Making files durable on a mount with crash=, and seeing what a crash leaves."""

import os
from pathlib import Path

import pytest

strict = pytest.mark.options("crash=strict")
journal = pytest.mark.options("crash=journal")


def fsync(path, call=os.fsync):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        call(descriptor)
    finally:
        os.close(descriptor)


def crash(fs, seed=None):
    """Returns each file's contents afterwards, and None for each directory."""
    fs.rcufs("crash", *([] if seed is None else ["--seed", seed]), fs.path)
    return {str(path.relative_to(fs.path)): path.read_bytes() if path.is_file() else None
            for path in fs.path.rglob("*")}


def durable(fs, files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).mkdir(exist_ok=True) if data is None else Path(name).write_bytes(data)
    fs.rcufs("sync", fs.path)
