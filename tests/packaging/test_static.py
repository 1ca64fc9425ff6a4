"""The static binary needs nothing around it, and comes with what the LGPL asks for."""

import ctypes
import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

import harness
from harness import ME, SOURCE, USER, checked, libc, need_root, sys_mount, watchdog


@pytest.fixture(scope="module")
def bundle(top):
    """The unpacked package."""
    with watchdog(300, top):
        tarball = ME.run(SOURCE / "scripts/package", "static", top).stdout.strip()
        ME.run("tar", "-xf", tarball, "-C", top)
    [directory] = top.glob("rcufs-*-static")
    return directory


@pytest.fixture
def empty_root(bundle, namespace, scratch):
    """A directory with the binary, /dev/fuse, an empty /tmp and a place for /proc."""
    need_root("to make a root")
    sys_mount("tmpfs", scratch, "tmpfs", options="mode=755")
    for name in ("dev", "proc", "tmp"):
        (scratch / name).mkdir()
    (scratch / "tmp").chmod(0o1777)
    shutil.copy(bundle / "rcufs", scratch)
    (scratch / "dev/fuse").touch()
    sys_mount("/dev/fuse", scratch / "dev/fuse", flags=harness.MS_BIND)
    return scratch


def run_in(root, user, *arguments):
    """Runs /rcufs there. A chroot would forbid the user namespace that an ordinary user needs."""
    def body():
        checked(libc.unshare(harness.CLONE_NEWNS))
        sys_mount("proc", root / "proc", "proc")
        os.chdir(root)
        checked(libc.pivot_root(b".", b"."))
        checked(libc.umount2(b".", ctypes.c_int(harness.MNT_DETACH)))
        assert sorted(os.listdir("/")) == ["dev", "proc", "rcufs", "tmp"]
        return subprocess.run(["/rcufs", *arguments], cwd="/", env={}, user=user.uid,
                              group=user.gid, extra_groups=[], capture_output=True, text=True)
    result = ME.call(body)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_mounts_in_an_empty_root(empty_root, user):
    (empty_root / "tmp/mount").mkdir()
    os.chown(empty_root / "tmp/mount", user.uid, user.gid)
    stats = run_in(empty_root, user, "run", "-o", "size=3m", "--at", "/tmp/mount", "--",
                   "/rcufs", "stats", "--json", "/tmp/mount")
    assert json.loads(stats)["size"] == 3 * harness.MIB


@pytest.mark.parametrize("compression", ["gz", "xz", "zst"])
def test_archives_need_no_locale_user_database_or_compressor(empty_root, compression):
    names = ["plain", "naïve", os.fsdecode(b"not-utf8-\xff")]
    with tarfile.open(empty_root / "tmp/in.tar", "w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size, member.uname = 4, "somebody"
            archive.addfile(member, io.BytesIO(b"data"))
    packed = f"/tmp/packed.tar.{compression}"
    for options in (f"load=/tmp/in.tar,save={packed}", f"load={packed},save=/tmp/out.tar"):
        run_in(empty_root, USER, "run", "-o", options, "--", "/rcufs", "--version")
    with tarfile.open(empty_root / "tmp/out.tar") as archive:
        files = {os.path.normpath(member.name): archive.extractfile(member).read()
                 for member in archive if member.isfile()}
    assert files == dict.fromkeys(names, b"data")


@pytest.mark.parametrize("package", ["libfuse3-dev", "liburcu-dev", "libglib2.0-dev", "libc6-dev"])
def test_each_lgpl_library_has_its_notice_and_source(bundle, package):
    notices = bundle / "notices"
    assert "LGPL" in (notices / f"{package}.copyright").read_text()
    assert f"{package}: apt-get source " in (notices / "SOURCES").read_text()
    assert "LESSER GENERAL PUBLIC LICENSE" in (notices / "common-licenses/LGPL-2.1").read_text()


def test_it_can_be_relinked_with_a_changed_library(bundle, scratch, namespace):
    directory = ME.run("pkg-config", "--variable=libdir", "fuse3").stdout.strip()
    with open(f"{directory}/libfuse3.a", "rb") as library:
        (scratch / "libfuse3.a").write_bytes(library.read().replace(b"INIT: %u", b"MINE: %u"))
    ME.run(bundle / "relink", f"-L{scratch}", cwd=scratch)
    assert b"MINE: %u" not in (bundle / "rcufs").read_bytes()
    assert b"MINE: %u" in (scratch / "rcufs").read_bytes()
    assert ME.run(scratch / "rcufs", "run", "--", "echo", "works").stdout == "works\n"
