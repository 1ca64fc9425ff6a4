"""What crashtest and faulttest find in everyday tools without a check, confirmed by strace.

strace works on an ordinary directory, so rcufs has no part in the confirmation.
"""

import collections
import os
import re
import shutil

import pytest

import harness
from harness import ME
from trials import causes

OLD = b"".join(b"%d\n" % n for n in range(2000))
FILES = {"f": OLD, "g": OLD + b"new\n", "p": b"1c1\n< 0\n---\n> new\n", "c": b"[a]\n\tb = 1\n"}

# Each command, the file that it gives up, and crashtest's finding.
TOOLS = [
    ("sed -i s/1/2/ f", "f", "early-rename"),
    ("perl -i -pe s/1/2/ f", "f", "early-rename"),
    ("patch -s f p", "f", "early-rename"),
    ("git config -f c a.b 2", "c", "early-rename"),
    ("rsync g f", "f", "early-rename"),
    ("rsync --fsync g f", "f", None),
    ("sort -o f f", "f", "rewrite"),
    ("cp g f", "f", "rewrite"),
    ("install g f", "f", "rewrite"),
    ("gzip f", "f", "early-removal"),
    ("gzip --synchronous f", "f", None),
    ("bzip2 f", "f", "early-removal"),
    ("xz -0 f", "f", "early-removal"),
    ("zstd -q --rm f", "f", "early-removal"),
    ("tar -cf a.tar --remove-files f", "f", "early-removal"),
    ("zip -qmX a.zip f", "f", "early-removal"),
]


class Tool:
    def __init__(self, rcufs, scratch, command):
        self.rcufs, self.words = rcufs, command.split()
        self.path, self.log = scratch / "work", scratch / "trace"
        harness.need_programs("strace", self.words[0])

    def run(self, *prefix):
        """Returns the result and the files, after a run on fresh ones."""
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir()
        for name, data in FILES.items():
            (self.path / name).write_bytes(data)
            os.utime(self.path / name, (1e9, 1e9))
        result = ME.run(*prefix, *self.words, cwd=self.path, check=False)
        return result, {each.name: each.read_bytes() for each in self.path.iterdir()}

    def test(self, *words):
        return causes(self.run(self.rcufs, *words, "--over", ".", "--json", "--")[0])

    def strace(self, *flags):
        return self.run("strace", "-fyqq", "-s0", "-o", self.log, *flags)

    def calls(self):
        """Those of the last strace, each as its process, its name and the rest of its line."""
        return re.findall(r"^(\d+) +(\w+)\((.*)", self.log.read_text(), re.MULTILINE)


@pytest.mark.parametrize("command, victim, cause", TOOLS)
def test_a_crash_destroys_what_no_sync_protects(namespace, rcufs, scratch, command, victim, cause):
    tool = Tool(rcufs, scratch, command)
    found = tool.test("crashtest")

    tool.strace("-e", "trace=/sync,/^rename,/^unlink,/^open,ftruncate")
    calls = [f"{name}({rest}" for _, name, rest in tool.calls()]
    gives_up = rf'(rename|unlink).*["/]{victim}"(, 0)?\)|open.*"{victim}".*O_TRUNC|ftruncate.*, 0\)'
    moment = next(i for i, call in enumerate(calls) if re.match(gives_up, call))
    synced = any(re.match(r"f(data)?sync|sync", call) for call in calls[:moment])
    assert found == ([] if synced else [(cause, victim)])
    assert synced or cause


def harm_by_strace(tool, victim):
    """Fails each write and creation in turn, and yields what comes of it."""
    _, clean = tool.strace("-e", "trace=write,openat,copy_file_range")
    counts = collections.Counter()
    for process, name, rest in tool.calls():
        counts[process, name] += 1
        if not ("O_CREAT" in rest if name == "openat" else str(tool.path) in rest):
            continue
        result, files = tool.strace(
            "-e", f"trace={name}", "-e", f"inject={name}:error=ENOSPC:when={counts[process, name]}")
        if result.returncode < 0:
            yield "signal"
        elif files != clean and FILES[victim] not in files.values():
            yield "destroyed"
        elif files != clean and result.returncode == 0:
            yield "swallowed"


@pytest.mark.parametrize("command, victim", [(command, victim) for command, victim, _ in TOOLS])
def test_each_mishandled_error_shows_under_strace(namespace, rcufs, scratch, command, victim):
    tool = Tool(rcufs, scratch, command)
    found = {each[0] for each in tool.test("faulttest", "--all", "--op", "write,create")}
    assert found or tool.words[0] not in ("sort", "cp", "install")
    assert not found or found <= set(harm_by_strace(tool, victim))
