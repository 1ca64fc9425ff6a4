"""Clone, rollback and load, beside what one does instead on tmpfs, and cp -a itself."""

import os
from pathlib import Path

from .contenders import detach, path_option
from .process import KIB, Failed, milliseconds, run
from .trial import Field, Trial, Workload

DIRECTORIES, FILES_EACH, CHANGES = 200, 100, 100
CONTENT = os.urandom(16 * KIB)


def fill(tree: Path) -> None:
    for number in range(DIRECTORIES):
        directory = tree / f"d{number}"
        directory.mkdir(parents=True)
        for file in range(FILES_EACH):
            (directory / f"f{file}").write_bytes(CONTENT)


def change(tree: Path) -> None:
    for number in range(CHANGES):
        file = tree / f"d{number}/f0"
        match number % 4:
            case 0:
                file.write_bytes(b"changed")
            case 1:
                file.unlink()
            case 2:
                file.rename(file.with_name("renamed"))
            case _:
                file.with_name("added").write_bytes(CONTENT)


def check(tree: Path) -> None:
    for number in range(DIRECTORIES):
        directory = tree / f"d{number}"
        if len(os.listdir(directory)) != FILES_EACH or (directory / "f0").read_bytes() != CONTENT:
            raise Failed(f"{directory} is not what was copied")


def copy(trial: Trial) -> None:
    with trial.mounted() as mount:
        tree, clone = mount.directory / "tree", mount.directory / "clone"
        fill(tree)
        copier = (str(trial.rcufs.binary), "clone") if trial.on_rcufs else ("cp", "-a")
        trial.record(milliseconds(*copier, tree, clone), "ms", "clone")
        check(clone)
        if trial.on_rcufs:
            # Snapshot and rollback take in the whole mount, so it must hold the one tree.
            run("rm", "-rf", clone)
            trial.record(milliseconds(trial.rcufs.binary, "snapshot", mount.directory, "clean"),
                         "ms", "snapshot")
            change(tree)
            elapsed = milliseconds(trial.rcufs.binary, "rollback", mount.directory, "clean")
        else:
            change(tree)
            elapsed = milliseconds("rm", "-rf", tree) + milliseconds("cp", "-a", clone, tree)
        trial.record(elapsed, "ms", "rollback")
        check(tree)


def load(trial: Trial) -> None:
    tarball = trial.settings.inputs.sources
    target = trial.scratch / "target"
    target.mkdir()
    if not trial.on_rcufs:
        trial.record(milliseconds("tar", "-xf", tarball, "-C", target), "ms")
        return
    loader = trial.rcufs.with_options(path_option("load", tarball))
    try:
        trial.record(milliseconds(loader.binary, "mount", *loader.flags(), target), "ms")
        if not os.listdir(target / "tree"):
            raise Failed("nothing was loaded")
        run(loader.binary, "unmount", target)
    finally:
        detach(target)


def copy_with_acls(trial: Trial) -> None:
    source = trial.scratch / "source"
    fill(source)
    with trial.mounted() as mount:
        for part, mode in (("writable", "u+w"), ("read-only", "a-w")):
            run("find", source, "-type", "f", "-exec", "chmod", mode, "{}", "+")
            trial.record(milliseconds("cp", "-a", source, mount.directory / part), "ms", part)
            check(mount.directory / part)


WORKLOADS = [
    Workload("copy", f"clone of {DIRECTORIES * FILES_EACH:,} files of 16 KiB, and rollback after "
             f"{CHANGES} changes; on tmpfs, cp -a and rm -rf", copy, Field.RCUFS_AND_TMPFS),
    Workload("cp-a", f"cp -a of {DIRECTORIES * FILES_EACH:,} writable files of 16 KiB from outside "
             "the mount, then of read-only ones", copy_with_acls, Field.RCUFS_AND_TMPFS),
    Workload("load", "mounting with load= of a source tarball; on tmpfs, tar x", load,
             Field.RCUFS_AND_TMPFS),
]
