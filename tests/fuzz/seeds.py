"""seeds.py TARGET DIRECTORY: writes a fuzz target's first inputs, made as the tests make theirs."""

import ast
import bz2
import gzip
import lzma
import re
import stat
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

MOUNT_TESTS = Path(__file__).resolve().parent.parent / "mount"
sys.path.insert(0, str(MOUNT_TESTS))

import packets  # noqa: E402
from archives import (PPMD_ZIP, directory, hard_link, member, symlink, tar_bytes,  # noqa: E402
                      zip_of)
from files import ACCESS_ACL, BLOCK, DEFAULT_ACL, acl  # noqa: E402
from trees import make_sparse  # noqa: E402


def tar():
    rights = "user::rwx,user:1:r--,group::r-x,group:root:r--:0,mask::rwx,other::---"
    tree = tar_bytes(directory("./"), directory("dir"), member("dir/file", b"data"),
                     member("copy", b"data"), symlink("symlink", "dir"),
                     hard_link("link", "dir/file"), member("copy", b"again"))
    yield from (compress(tree) for compress in (bytes, gzip.compress, lzma.compress, bz2.compress))
    yield tar_bytes(member("fifo", kind=tarfile.FIFOTYPE), member("null", kind=tarfile.CHRTYPE))
    yield tar_bytes(member("n" * 200, mtime=-0.5, uid=1 << 30), symlink("s", "t" * 200))
    yield tar_bytes(directory("dir", pax_headers={
        "SCHILY.xattr.user.a%3D": "value", "LIBARCHIVE.xattr.user.b": "dmFsdWU", "comment": "text",
        "SCHILY.acl.access": rights, "SCHILY.acl.default": rights}))
    yield tarfile.TarInfo.create_pax_global_header({"uid": "7", "path": "all"}) + tree
    yield gzip.compress(tar_bytes(member("zeros", bytes(5 * BLOCK))))
    with tempfile.TemporaryDirectory() as work:
        make_sparse(f"{work}/{'n' * 120}", 4 * BLOCK, BLOCK)
        for words in (["--format=gnu", "--label=volume"], ["--format=oldgnu"],
                      *(["--format=pax", f"--sparse-version={number}"]
                        for number in ("0.0", "0.1", "1.0"))):
            yield subprocess.run(["tar", "-cSb1", "-f", "-", "-C", work, *words, "."], check=True,
                                 stdout=subprocess.PIPE).stdout


def zip_():
    def described(name, **fields):
        info = zipfile.ZipInfo(name)
        for field, value in fields.items():
            setattr(info, field, value)
        return info

    def members():
        return [("dir/", b""), ("dir/file", b"data"), ("\u00e9", b""),
                (described("link", external_attr=(stat.S_IFLNK | 0o777) << 16), b"dir"),
                (described("dos\\file", create_system=0, comment=b"text"), b""),
                (described("old", extra=struct.pack("<HHBI3s", 0x7075, 8, 1,
                                                    zipfile.crc32(b"old"), b"new")), b"")]
    yield zip_of([])
    yield PPMD_ZIP
    yield zip_of(members())
    yield zip_of(members(), b"comment", wide=True)
    yield b"#!/bin/sh\n" + zip_of(members(), b"PK\5\6" * 10)
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        yield zip_of([(described("file", compress_type=method), b"data" * 100)])


def options():
    """Every string in the mount tests that looks like a list of options."""
    for path in sorted(MOUNT_TESTS.glob("test_*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(
                    r"[a-z_]+[=,][ -~]*|(no|allow_|auto_)[a-z]+", node.value):
                yield node.value.encode()


def control():
    def frame(kind, body=b"\0", target=0, number=0):
        """A struct frame of fuzz_control.c, and its bytes."""
        return struct.pack("BBbBHH", kind, target, 0, 0, number, len(body)) + body

    def crash(step):
        return frame(packets.SAVE_TARGET + 2, b"\0" + struct.pack("IHHQQ", step, 1, 0, 7, 0))

    def fault(step):
        rule = struct.pack("IIQQQdQQQ1024s", 3, 5, 0, 0, 1, 1.0, 0, 0, 0, b"dir/*")
        return frame(packets.SAVE_TARGET + 3, b"\0" + struct.pack("Q", step) + rule)

    snapshot = frame(packets.SNAPSHOT, b"\0name\0", 1)
    for kind in range(1, packets.SAVE_TARGET + 2):
        for body in (b"\0", b"\0name\0", b"empty\0name\0"):
            yield snapshot + frame(kind, body, 1, 1)
    yield snapshot + frame(packets.EMPTY, target=1) + b"".join(
        frame(kind, b"\0name\0", 1) for kind in (packets.DIFF, packets.ROLLBACK))
    yield frame(packets.CLONE, packets.destination(b"copy"), 1)
    yield frame(packets.CLONE, packets.destination(b""), 1)
    yield from (crash(step) for step in range(9))
    yield b"".join(map(fault, range(3)))

    step, rights = packets.step, acl(7, 5, 0, 7, users=[(1, 4)])
    yield frame(packets.LOAD, packets.destination(b"new")) + frame(packets.INPUT, b"".join([
        step(packets.CREATE, mode=stat.S_IFDIR | 0o755),
        step(packets.XATTR, DEFAULT_ACL.encode(), rights), step(packets.CREATE, b"dir/file"),
        step(packets.DATA, body=b"data"), step(packets.DATA, body=b"data", offset=BLOCK),
        step(packets.XATTR, b"user.a", b"value"), step(packets.XATTR, ACCESS_ACL.encode(), rights),
        step(packets.LINK, b"link", b"dir/file"),
        step(packets.CREATE, b"link", b"dir/file", stat.S_IFLNK | 0o777), step(packets.END)]))


if __name__ == "__main__":
    target, place = sys.argv[1], Path(sys.argv[2])
    place.mkdir(parents=True, exist_ok=True)
    make = {"tar": tar, "zip": zip_, "options": options, "control": control}[target]
    for number, data in enumerate(dict.fromkeys(make())):
        (place / f"seed-{number}").write_bytes(data)
