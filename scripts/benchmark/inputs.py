"""What the workloads read. Each input is made once, on tmpfs, when it is first needed."""

import os
import shutil
import sysconfig
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .process import Skipped, run

HEADERS = 1600
SOURCES = 10000
UNITS = 40
COMMITS = 10000
PACKAGES = ("asyncio", "concurrent", "email", "encodings", "http", "json", "logging",
            "multiprocessing", "unittest", "xml")

MAKEFILE = """\
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) -o $@ $^
%.o: %.c
\t$(CC) -O1 -MD -c -o $@ $<
"""

GIT = ("env", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "git")


def source_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for directory, children, names in os.walk(root):
        children.sort()
        for name in sorted(names):
            path = Path(directory, name)
            if name.endswith(suffixes) and not path.is_symlink():
                yield path


@dataclass
class Inputs:
    directory: Path
    source: Path

    def _tarball(self, name: str, files: list[Path]) -> Path:
        path = self.directory / name
        if path.exists():
            return path
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
            added: set[Path] = set()
            for file in files:
                relative = file.relative_to(self.source)
                for member in (*reversed(relative.parents), relative):
                    if member not in added:
                        added.add(member)
                        archive.add(self.source / member, str("tree" / member), recursive=False)
        return path

    @property
    def headers(self) -> Path:
        """A tarball of exactly HEADERS headers, under tree/."""
        files = list(islice(source_files(self.source, (".h",)), HEADERS))
        if len(files) < HEADERS:
            raise Skipped(f"{self.source} has fewer than {HEADERS} headers; give --source")
        return self._tarball("headers.tar", files)

    @property
    def sources(self) -> Path:
        """A tarball of up to SOURCES files of C."""
        files = list(islice(source_files(self.source, (".c", ".h")), SOURCES))
        if not files:
            raise Skipped(f"{self.source} has no C in it; give --source")
        return self._tarball("sources.tar", files)

    @property
    def repository(self) -> Path:
        """A git repository of the headers, whose branch is main."""
        if not shutil.which("git"):
            raise Skipped("git is not installed")
        path = self.directory / "tree"
        if path.exists():
            return path
        run("tar", "-xf", self.headers, "--no-same-owner", "-C", self.directory)
        git = (*GIT, "-C", path, "-c", "user.name=bench", "-c", "user.email=bench@localhost")
        run(*git, "init", "--initial-branch=main")
        run(*git, "add", ".")
        run(*git, "commit", "--message=Headers")
        run(*git, "repack", "-a", "-d")
        return path

    @property
    def project(self) -> Path:
        """A C program of UNITS small files, each of which includes UNITS headers."""
        path = self.directory / "project"
        if path.exists():
            return path
        path.mkdir()
        includes = "#include <stdio.h>\n" + "".join(f'#include "u{i}.h"\n' for i in range(UNITS))
        for i in range(UNITS):
            (path / f"u{i}.h").write_text(f"int u{i}(int n);\n")
            (path / f"u{i}.c").write_text(
                f'{includes}int u{i}(int n) {{ return n ? u{(i + 1) % UNITS}(n - 1) '
                f': puts("{i}"); }}\n')
        (path / "main.c").write_text(f"{includes}int main(void) {{ return u0(9) < 0; }}\n")
        (path / "Makefile").write_text(MAKEFILE)
        return path

    @property
    def packages(self) -> Path:
        """The sources of some packages of Python's library."""
        path = self.directory / "packages"
        for name in () if path.exists() else PACKAGES:
            shutil.copytree(Path(sysconfig.get_path("stdlib"), name), path / name,
                            ignore=shutil.ignore_patterns("__pycache__"))
        return path

    @property
    def commits(self) -> Path:
        """An SQLite script that commits COMMITS rows one by one, and prints how many there are."""
        path = self.directory / "commits.sql"
        path.write_text("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;\n"
                        "CREATE TABLE t(id INTEGER PRIMARY KEY, body BLOB);\n"
                        + "INSERT INTO t(body) VALUES(randomblob(100));\n" * COMMITS
                        + "SELECT count(*) FROM t;\n")
        return path
