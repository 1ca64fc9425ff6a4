"""The man page and the completion agree with the command."""

import os
import re

import pytest

import harness
from harness import ME

LIBRARY = "/usr/share/bash-completion/bash_completion"


def test_the_man_page_is_valid_and_covers_the_help(rcufs):
    harness.need_programs("man")
    page = ME.run(harness.SOURCE / "packaging/make-manual", rcufs,
                  harness.SOURCE / "packaging/rcufs.1.in").stdout
    done = ME.run("man", "--warnings", "-l", "-", input=page)
    assert done.stderr == ""
    reference = (harness.SOURCE / "docs/commands.md").read_text()
    words = set(re.findall(r"(?<=  rcufs )[a-z]+|--[a-z-]+|[a-z_]+=", ME.run(rcufs, "-h").stdout))
    assert len(words) > 20
    assert {word for word in words if word not in done.stdout} == set()
    assert {word for word in words if word not in reference} <= {"--help", "--version"}


@pytest.fixture
def complete(rcufs, scratch):
    """complete(line) gives what bash would offer at the end of that line."""
    if not os.path.exists(LIBRARY):
        pytest.skip("bash-completion is not installed")

    def offers(line):
        script = f"""source {LIBRARY}; source "$0"; COMP_LINE=$1 COMP_POINT=${{#1}}; shift
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _rcufs {rcufs} 2>/dev/null
            printf '%s\\n' "${{COMPREPLY[@]}}" """
        words = re.findall(r"=|[^ =]+", line) + [""] * line.endswith(" ")
        done = ME.run("bash", "-c", script, harness.SOURCE / "packaging/rcufs.bash", line, *words,
                      cwd=scratch)
        return sorted(set(filter(None, done.stdout.splitlines())))
    return offers


@pytest.mark.parametrize("line, offers", [
    ("rcufs s", ["save", "snapshot", "stats", "sync"]),
    ("rcufs di", ["diff"]),
    ("rcufs dir", ["dir"]),
    ("rcufs unmount --", ["--force", "--help", "--lazy", "--no-save"]),
    ("rcufs remove dir a", ["a.tar"]),
    ("rcufs diff d", ["dir"]),
    ("rcufs stats --", ["--help", "--json", "--watch"]),
    ("rcufs run --s", ["--save-on-success", "--summary"]),
    ("rcufs -o sp", ["spill=", "spin="]),
    ("rcufs mount -o size=1g,nr", ["1g,nr_inodes="]),
    ("rcufs run -o load=a", ["a.tar"]),
    ("rcufs run --at ", ["dir"]),
    ("rcufs run -o size=1g -- sha256s", ["sha256sum"]),
    ("rcufs run sha256s", ["sha256sum"]),
    ("rcufs -o size=1g,crash=j", ["journal"]),
    ("rcufs crashtest --se", ["--seeds", "--setup"]),
    ("rcufs crashtest --check true -- sha256s", ["sha256sum"]),
    ("rcufs fault dir --op read,f", ["read,fallocate", "read,fsync"]),
    ("rcufs fault --times 1 ", ["dir"]),
    ("rcufs save dir a", ["a.tar"]),
    ("rcufs fault dir --errno ENO", ["ENOMEM", "ENOSPC"]),
    ("rcufs crashtest --save a", ["a.tar"]),
    ("rcufs resize dir ", []),
    ("rcufs doctor ", []),
])
def test_completion_offers(complete, scratch, line, offers):
    (scratch / "dir").mkdir()
    (scratch / "a.tar").touch()
    assert complete(line) == offers


def test_completion_knows_mounts_and_snapshots(complete, mount, mountpoint, scratch):
    fs = mount()
    mountpoint()
    fs.rcufs("snapshot", fs.path, "clean state")
    assert complete(f"rcufs unmount {scratch}/") == [str(fs.path)]
    assert complete(f"rcufs rollback {fs.path} ") == ["clean state"]
