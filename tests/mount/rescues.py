"""Clearing up after a last save that a test has made fail."""

import contextlib
import os
from pathlib import Path

import pytest


@pytest.fixture
def rescues_cleared(scratch):
    """Removes the notes about archives in scratch, and what they name, from the shared places."""
    yield
    for place in Path("/var/tmp").glob("rcufs-unsaved-*"):
        for note in place.glob(".note-*"):
            with contextlib.suppress(OSError):
                kept, _, text = note.read_bytes().partition(b"\0")
                if bytes(scratch) in text:
                    note.unlink()
                    os.unlink(kept)
