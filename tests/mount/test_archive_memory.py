"""A load that runs out of memory ends with an error, wherever that happens."""

import io
import re
import zipfile

import pytest

import archives
from archives import member, tar_bytes
from files import PAGE
from harness import GIB, KIB, ME, MIB, need_root

stash = archives.stash

LONG = "/".join(["d" * 200] * 150)


def long_zip():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in [*map(str, range(500)), LONG, "../last"]:
            archive.writestr(name, b"")
    return stream.getvalue()


# Each ends in a member that is refused, so that nothing is ever mounted.
ARCHIVES = {
    "small": (tar_bytes(member("dir/file"), member("../last")), PAGE),
    "long names": (tar_bytes(member(LONG, uname="u" * 60000), member("../last")), 32 * KIB),
    "zip": (long_zip(), 32 * KIB),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_load_fails_cleanly_under_every_memory_cap(rcufs, mountpoint, stash, kind):
    def capped(cap, *words):
        return ME.run("prlimit", "--core=0", f"--as={cap}", rcufs, *words, check=False)

    if capped(4 * GIB, "--version").returncode:
        pytest.skip("a sanitizer's address space cannot be capped")
    low, high = 0, 4 * GIB
    while high - low > PAGE:
        middle = (low + high) // 2
        low, high = (middle, high) if capped(middle, "--version").returncode else (low, middle)

    data, step = ARCHIVES[kind]
    words = ("mount", "-f", mountpoint(), "-o", f"size=16m,load={stash(data)}")

    def is_enough(cap):
        result = capped(cap, *words)
        assert result.returncode == 1 and result.stderr.startswith("rcufs: "), (cap, result)
        assert "'..'" in result.stderr or "Cannot allocate memory" in result.stderr, (cap, result)
        return "'..'" in result.stderr

    least = high + 4 * PAGE
    enough = next(cap for cap in range(least, least + 128 * MIB, MIB) if is_enough(cap))
    closely = [is_enough(cap) for cap in range(enough - max(2 * MIB, 128 * step), enough, step)
               if cap >= least]
    assert not closely[0]


def test_only_ppmd_needs_libarchive(rcufs, stash):
    need_root("to cover the library")
    archive = stash(archives.PPMD_ZIP)
    shown = ME.run("env", "LD_DEBUG=files", rcufs, "run", "-o", f"load={archive}", "true").stderr
    library = re.search(r"calling init: (.*/libarchive\.so.*)", shown)[1]
    without = ["unshare", "-m", "sh", "-ec", 'mount --bind /dev/null "$0"; exec "$@"', library,
               rcufs, "run"]
    for data in (tar_bytes(member("file")), archives.zip_of([("file", b"data")])):
        ME.run(*without, "-o", f"load={stash(data, 'other')}", "true")
    result = ME.run(*without, "-o", f"load={archive}", "true", check=False)
    assert result.returncode == 125 and "libarchive.so" in result.stderr
