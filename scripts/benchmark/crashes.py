"""What crash= costs a workload, and how long a crash and a crashtest take."""

import re
import time
from functools import partial

from .copies import CHANGES, DIRECTORIES, FILES_EACH, change, check, fill
from .process import Failed, milliseconds, run
from .throughput import dbench
from .trial import Field, Trial, Workload

STRICT = "crash=strict"
SAVES = 40


def crash(trial: Trial) -> None:
    """Each command meets a kernel that has the whole tree in its caches."""
    with trial.mounted(STRICT) as mount:
        binary, tree = trial.rcufs.binary, mount.directory / "tree"
        fill(tree)
        run(binary, "snapshot", mount.directory, "clean")
        change(tree)
        trial.record(milliseconds(binary, "rollback", mount.directory, "clean"), "ms", "rollback")
        run(binary, "snapshot", "--delete", mount.directory, "clean")
        change(tree)
        trial.record(milliseconds(binary, "crash", mount.directory), "ms", "crash")
        check(tree)


def crashtest(trial: Trial) -> None:
    script = (f'cd "$RCUFS_DIR"; for n in $(seq {SAVES}); do '
              'seq $n 2000 > new; sync new; mv new file$n; echo $n; done')
    began = time.perf_counter()
    output = run(trial.rcufs.binary, "crashtest", *trial.rcufs.flags(), "--states", 500,
                 "--check", "true", "--", "sh", "-ec", script)
    elapsed = time.perf_counter() - began
    found = re.match(r"passed: (\d+) distinct", output)
    if not found:
        raise Failed("crashtest gave no count")
    trial.record(int(found[1]) / elapsed, "states/s")


WORKLOADS = [
    Workload("crash-dbench", f"dbench with 2 clients, with and without {STRICT}",
             partial(dbench, 2), Field.RCUFS, seconds=3, variants=(STRICT,)),
    Workload("crash", f"a crash and a rollback of {DIRECTORIES * FILES_EACH:,} files of 16 KiB "
             f"after {CHANGES} changes", crash, Field.RCUFS),
    Workload("crashtest", f"the whole of a crashtest of {SAVES} saved files, whose check is true",
             crashtest, Field.RCUFS),
]
