"""Keeping what a failed last save leaves behind from outliving the run."""

import contextlib
import os
from pathlib import Path

from harness import IS_ROOT, ME, OTHER, USER

SHARED = ["/var/tmp", "/tmp", "/dev/shm"]


@contextlib.contextmanager
def kept_in(top):
    """Has each user's rescued archives written under top.

    A daemon also leaves a note in a shared directory, whatever its environment says. Afterwards
    this removes the notes that mention top, with any archive that they name.
    """
    for user in (ME, USER, OTHER) if IS_ROOT else (ME,):
        (top / f"state/{user.uid}").mkdir(parents=True)
        os.chown(top / f"state/{user.uid}", user.uid, user.gid)
    os.environ["XDG_STATE_HOME"] = str(top / f"state/{ME.uid}")
    yield
    for place in (place for parent in SHARED for place in Path(parent).glob("rcufs-unsaved-*")):
        for note in place.glob(".note-*"):
            with contextlib.suppress(OSError):  # another run's, or with no archive
                kept, _, text = note.read_bytes().partition(b"\0")
                if bytes(top) in text:
                    note.unlink()
                    os.unlink(kept)
        with contextlib.suppress(OSError):
            place.rmdir()
