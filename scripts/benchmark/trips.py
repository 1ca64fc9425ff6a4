"""Work whose cost is all in the trips to the daemon: first reads, strangers and waits."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .contenders import Daemon, path_option
from .metadata import NOXATTR
from .process import KIB, Failed, Skipped, milliseconds, run
from .throughput import NOCOLOCATE
from .trial import Trial, Workload

DIRECTORIES, FILES_EACH, FILE_SIZE = 50, 100, 4 * KIB
NAMES = [f"d{directory}/f{file}.h" for directory in range(DIRECTORIES)
         for file in range(FILES_EACH)]
NO_GROUP_BITS = "mode=1707"


def fill(tree: Path) -> None:
    for number, name in enumerate(NAMES):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(f"int f{number}(void); /*".ljust(FILE_SIZE - 3, ".") + "*/\n")
    (tree / "all.c").write_text("".join(f'#include "{name}"\n' for name in NAMES))


@contextmanager
def unread(source: Path, trial: Trial) -> Iterator[Path]:
    """A copy of source that the kernel has not seen through the contender."""
    if trial.on_rcufs:
        with trial.mounted(path_option("load", source)) as mount:
            yield mount.directory
    elif isinstance(trial.contender, Daemon):
        trial.contender.lower(trial.scratch).mkdir(parents=True)
        run("cp", "-aT", source, trial.contender.lower(trial.scratch))
        with trial.mounted() as mount:
            yield mount.directory
    else:
        with trial.mounted() as mount:
            run("cp", "-aT", source, mount.directory)
            yield mount.directory


def cat(tree: Path) -> float:
    return milliseconds("sh", "-c", 'find "$0" -name "*.h" -exec cat {} + >/dev/null', tree)


def preprocess(tree: Path) -> float:
    return milliseconds("cc", "-E", "-o", "/dev/null", tree / "all.c")


def first_read(read: Callable[[Path], float], trial: Trial) -> None:
    source = trial.settings.inputs.directory / "small-files"
    if not source.exists():
        fill(source)
    with unread(source, trial) as tree:
        trial.record(read(tree), "ms")
        if (tree / NAMES[-1]).read_bytes() != (source / NAMES[-1]).read_bytes():
            raise Failed("a file is not what was loaded")


def stranger(trial: Trial) -> None:
    if os.geteuid():
        raise Skipped("only root can act as another user")
    with trial.mounted() as mount:
        if not trial.on_rcufs:
            mount.directory.chmod(0o755)
        for operation, rate in trial.drive("stranger", mount.directory, trial.seconds).items():
            trial.record(rate, "ops/s", operation)


def longest_wait(trial: Trial) -> None:
    with trial.mounted() as mount:
        trial.record(trial.drive("hogs", mount.directory, trial.seconds)["longest"], "ms")


WORKLOADS = [
    Workload("first-cat", f"find and cat of {len(NAMES):,} loaded files of 4 KiB",
             partial(first_read, cat)),
    Workload("first-cc", "cc -E of a file that includes them all", partial(first_read, preprocess)),
    Workload("stranger", "a warm stat and open by a user who does not own the root", stranger,
             seconds=0.2, variants=(NOXATTR, NO_GROUP_BITS), as_root=True),
    Workload("longest-wait", "one caller's slowest write while CPU hogs come and go", longest_wait,
             seconds=2, variants=(NOCOLOCATE,)),
]
