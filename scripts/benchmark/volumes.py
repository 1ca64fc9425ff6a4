"""A seeded volume for one container: through the volume driver, or as a copy."""

import json
import socket
import time
from collections.abc import Callable
from pathlib import Path

from .contenders import detach, scratch_directory
from .cycles import DIRECTORIES, FILES_EACH, await_freeing, fill, inodes_in_use
from .process import Failed, run, started
from .trial import Field, Trial, Workload

DRIVER = Path(__file__).resolve().parents[2] / "integrations/volume/rcufs-volume"


def call(address: Path, verb: str, **fields: object) -> dict[str, str]:
    body = json.dumps(fields)
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(address))
        link.sendall(f"POST /VolumeDriver.{verb} HTTP/1.1\r\n"
                     f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        reply: dict[str, str] = json.loads(link.makefile("rb").read().partition(b"\r\n\r\n")[2])
    if reply["Err"]:
        raise Failed(reply["Err"])
    return reply


def await_driver(address: Path) -> None:
    deadline = time.monotonic() + 30
    while True:
        try:
            call(address, "List")
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise Failed(f"the volume driver did not start: {error}") from error
            time.sleep(0.02)


def measure(trial: Trial, fixture: Path, create: Callable[[], Path],
            remove: Callable[[], object]) -> None:
    run("diff", "-rq", fixture, create())
    remove()

    def once() -> float:
        began = time.perf_counter()
        create()
        remove()
        return (time.perf_counter() - began) * 1e3
    trial.record(trial.repeated(once), "ms")


def through_driver(trial: Trial, fixture: Path, root: Path) -> None:
    address = trial.scratch / "socket"
    with started("env", f"PATH={trial.rcufs.binary.parent}:/usr/bin:/bin", DRIVER,
                 "--socket", address, "--root", root, *trial.rcufs.flags()):
        await_driver(address)
        call(address, "Create", Name="seed", Opts={"load": str(fixture)})
        seed = Path(call(address, "Path", Name="seed")["Mountpoint"])
        inodes = inodes_in_use(seed)

        def create() -> Path:
            call(address, "Create", Name="job", Opts={"from": "seed"})
            return Path(call(address, "Mount", Name="job", ID="container")["Mountpoint"])

        def remove() -> None:
            call(address, "Unmount", Name="job", ID="container")
            call(address, "Remove", Name="job")
            await_freeing(seed, inodes)
        measure(trial, fixture, create, remove)


def as_copy(trial: Trial, fixture: Path, volume: Path) -> None:
    def create() -> Path:
        run("cp", "-a", fixture, volume)
        return volume
    measure(trial, fixture, create, lambda: run("rm", "-rf", volume))


def volume(trial: Trial) -> None:
    """An engine keeps local volumes on a disk, and the driver keeps its records there."""
    fixture = trial.scratch / "fixture"
    fill(fixture)
    with scratch_directory(trial.settings.spill) as disk:
        if trial.on_rcufs:
            try:
                through_driver(trial, fixture, disk)
            finally:
                detach(disk / "mounts/shared")
            return
        as_copy(trial, fixture, disk / "volume")
        trial.record(*trial.figures["volume"], "on-disk")
        as_copy(trial, fixture, trial.scratch / "volume")


WORKLOADS = [
    Workload("volume", f"creating and removing a volume of {DIRECTORIES * FILES_EACH:,} files "
             "through rcufs-volume; otherwise cp -a and rm -rf, on tmpfs and on a disk", volume,
             Field.RCUFS_AND_TMPFS, seconds=1.5, as_root=True),
]
