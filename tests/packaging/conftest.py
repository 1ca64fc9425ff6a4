"""The packages' tests mount what they install, so they take the fixtures of tests/mount."""

import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
sys.path += [str(SOURCE / folder) for folder in ("tests", "tests/mount", "scripts")]

from mount.conftest import *  # noqa: E402,F401,F403


@pytest.fixture
def path(rcufs):
    """A PATH that has the command under test, and nothing that only root can reach."""
    return f"{rcufs.parent}:/usr/bin:/bin"
