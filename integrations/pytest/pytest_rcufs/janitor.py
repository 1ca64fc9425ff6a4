"""janitor.py DIRECTORY PID [RCUFS]: clears a workspace when told to, or when that process is gone.

It runs in a session of its own, so that neither Ctrl-C nor a kill of pytest stops the clean-up.
It is run as a script, and so imports nothing from its package.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# Names in the workspace.
MOUNTS = "mounts"  # a directory of mount points
STORE = "store.json"  # where the trees are
DONE = "done"  # the run is over


def remove_by_hand(path: Path) -> None:
    """As rm -rf, even where a test has taken away its own permissions."""
    def succeeds(*command: str) -> bool:
        return not subprocess.run([*command, path], stderr=subprocess.DEVNULL).returncode
    if not succeeds("rm", "-rf"):
        succeeds("chmod", "-R", "u+rwX")
        succeeds("rm", "-rf")


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def clear(directory: Path, rcufs: str | None) -> None:
    with suppress(FileNotFoundError):
        trees = Path(json.loads((directory / STORE).read_text())["directory"])
        if not trees.is_relative_to(directory):
            if not rcufs or subprocess.run([rcufs, "remove", trees]).returncode:
                remove_by_hand(trees)
    with suppress(FileNotFoundError):
        for name in os.listdir(directory / MOUNTS):
            mountpoint = directory / MOUNTS / name
            try:
                mountpoint.rmdir()
            except OSError:
                if rcufs:
                    subprocess.run([rcufs, "unmount", "--lazy", mountpoint])
    remove_by_hand(directory)


def main(workspace: str, owner: str, rcufs: str | None = None) -> None:
    directory = Path(workspace)
    ending = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    if os.fork():
        return
    while is_running(int(owner)) and not (directory / DONE).exists():
        if signal.sigtimedwait(ending, 0.05):
            break
    # A worker that outlives the run for a moment may still be adding to it.
    for _ in range(20):
        clear(directory, rcufs)
        if not directory.exists():
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
