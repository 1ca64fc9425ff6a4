"""A small archive cannot take much memory, and what is just within each bound loads."""

import gzip
import lzma
import os
import struct
import tarfile
import zipfile
import zlib

import pytest

import archives
from archives import member, tar_bytes, zip_of
from files import PAGE, noise, read
from harness import KIB, ME, MIB, need_programs
from trees import contents

stash, refusal = archives.stash, archives.refusal

HUGE = 256 * MIB
END = tar_bytes(member("file", b"data"))


def header(kind, size, name="name"):
    return member(name, kind=kind, size=size)[0].tobuf(tarfile.GNU_FORMAT)


def packed(*parts):
    """A compressed archive. A part is bytes, or (bytes, count) for a run of about 1 MiB each."""
    parts = [part if isinstance(part, tuple) else (part, 1) for part in parts]
    return b"".join(gzip.compress(data, 1) * count for data, count in parts)


def record(key, value):
    rest = len(key) + len(value) + 3
    return b"%d %s=%s\n" % (rest + len(str(rest + len(str(rest)))), key, value)


def one_record(key, kind=tarfile.XHDTYPE):
    start = b"%d %s=" % (HUGE, key)
    return packed(header(kind, HUGE), start.ljust(MIB, b"a"), (b"a" * MIB, HUGE // MIB - 2),
                  b"a" * (MIB - 1) + b"\n", END)


def many_records(key):
    one = record(key, b"1" * (59 - len(key)))
    assert len(one) == 64
    return packed(header(tarfile.XHDTYPE, HUGE), (one * (MIB // 64), HUGE // MIB), END)


def long_name(kind):
    return packed(header(kind, HUGE), (b"a" * MIB, HUGE // MIB), END)


def sparse_map():
    info, _ = member("file", size=HUGE, pax_headers={
        "GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "1"})
    return packed(info.tobuf(tarfile.PAX_FORMAT), b"%d\n" % (HUGE // 8),
                  (b"0\n" * (MIB // 2), HUGE // MIB))


def old_sparse_map():
    first = bytearray(header(tarfile.GNUTYPE_SPARSE, 0))
    pair = b"%011o\0" % 1 * 2
    first[386:483] = pair * 4 + b"\1"
    first[148:156] = b"%06o\0 " % tarfile.calc_chksums(first)[0]
    return packed(bytes(first), ((pair * 21 + b"\1").ljust(512, b"\0") * 2048, HUGE // MIB))


def default_acls():
    users = ",".join(f"u:{id}:r" for id in range(8000))
    records = record(b"SCHILY.acl.default", f"u::rwx,g::r,o::r,m::r,{users}".encode())
    extended = gzip.compress(header(tarfile.XHDTYPE, len(records)) + records +
                             bytes(-len(records) % 512))
    return b"".join(extended + gzip.compress(header(tarfile.DIRTYPE, 0, f"{number}"))
                    for number in range(100))


def zip_end(length, offset=0):
    return struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, length, offset, 0)


def false_zip_directory(path):
    with open(path, "wb") as file:
        file.write(b"PK\3\4PK\1\2")
        file.seek(4 + HUGE)
        file.write(zip_end(HUGE))


def huge_zip_symlink(path):
    link = zipfile.ZipInfo("link")
    link.external_attr, link.create_system = 0o120777 << 16, 3
    whole = zip_of([(link, b"1234567")]).replace(struct.pack("<2L", 7, 7),
                                                 struct.pack("<2L", HUGE, HUGE))
    start = whole.index(b"PK\1\2")
    with open(path, "wb") as file:
        file.write(whole[:start - 7])
        file.seek(HUGE, os.SEEK_CUR)
        file.write(whole[start:-22] + zip_end(len(whole) - 22 - start, file.tell()))


BOMBS = {
    "long name": (lambda: long_name(tarfile.GNUTYPE_LONGNAME), "long name is over 1 MiB"),
    "long link": (lambda: long_name(tarfile.GNUTYPE_LONGLINK), "long name is over 1 MiB"),
    "long names": (lambda: packed((header(b"L", MIB) + b"a" * MIB, HUGE // MIB)), "long name"),
    "path": (lambda: one_record(b"path"), "path or link is over 16 MiB"),
    "paths": (lambda: many_records(b"linkpath"), "path or link is over 16 MiB"),
    "xattr": (lambda: one_record(b"SCHILY.xattr.user.a"), "over 1 MiB"),
    "xattrs": (lambda: many_records(b"SCHILY.xattr.user.a"), "xattrs do not fit in size="),
    "record": (lambda: one_record(b"GNU.sparse.map"), "records are over 8 MiB"),
    "records": (lambda: many_records(b"uname"), "records are over 8 MiB"),
    "global": (lambda: one_record(b"uname", tarfile.XGLTYPE), "global header is over 1 MiB"),
    "sparse map": (sparse_map, "too many holes"),
    "old sparse map": (old_sparse_map, "too many holes"),
    "default ACLs": (default_acls, "does not fit in size="),
}


@pytest.fixture
def measured(rcufs, namespace):
    """measured(path) loads it under size=4m. Returns the status, the message and the peak RSS."""
    def load(path):
        done = ME.run("/usr/bin/python3", "-c", "import os, subprocess, sys; "
                      "_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0); "
                      "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)",
                      rcufs, "run", "-o", f"size=4m,load={path}", "true")
        status, peak = map(int, done.stdout.split())
        return status, done.stderr, peak * KIB
    return load


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", BOMBS)
def test_a_huge_header_is_refused_in_little_memory(measured, stash, kind):
    make, cause = BOMBS[kind]
    status, message, peak = measured(stash(make()))
    assert status and cause in message and peak < 80 * MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("make", [lambda: one_record(b"comment"), lambda: long_name(b"V"),
                                  lambda: long_name(b"A")], ids=["comment", "label", "Solaris ACL"])
def test_a_huge_header_that_is_ignored_takes_no_memory(measured, stash, make):
    status, message, peak = measured(stash(make()))
    assert (status, message) == (0, "") and peak < 80 * MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("make, cause", [(false_zip_directory, "damaged"),
                                         (huge_zip_symlink, "link")])
def test_a_huge_zip_header_is_refused_in_little_memory(measured, scratch, make, cause):
    make(scratch / "a.zip")
    status, message, peak = measured(scratch / "a.zip")
    assert status and cause in message and peak < 80 * MIB


def test_a_zip_with_far_more_members_than_inodes_is_refused_before_the_first(refusal, stash):
    whole = zip_of([("file", b"")])
    start = whole.index(b"PK\1\2")
    records = whole[start:-22] * 70000
    path = stash(whole[:start] + records + zip_end(len(records), start))
    assert "more members than nr_inodes=" in refusal(f"nr_inodes=10,load={path}")


@pytest.mark.unsanitized
def test_a_window_may_be_wide_but_not_fill_memory(measured, mount, stash):
    need_programs("zstd")
    narrow = ME.run("zstd", "--long=30", input=END, text=False).stdout
    assert measured(stash(narrow))[:2] == (0, "")
    wide = ME.run("sh", "-c",
                  f"(cat; head -c {HUGE} /dev/zero) | zstd -1 --single-thread --zstd=wlog=30",
                  input=END, text=False).stdout
    status, message, peak = measured(stash(wide))
    assert status and "compression window" in message and peak < 170 * MIB
    assert mount(f"size=256m,load={stash(wide)}").call(contents) == {"file": b"data"}


def test_an_xz_window_is_bounded_too(refusal, stash):
    stream = bytearray(lzma.compress(END + bytes(140 * MIB), preset=0))
    # The block's header follows the stream's. It has the dictionary's size, and then a checksum.
    assert stream[12:16] == b"\2\0\x21\1"
    stream[16] = 36
    stream[20:24] = struct.pack("<L", zlib.crc32(stream[12:20]))
    assert "compression window" in refusal(f"size=4m,load={stash(stream)}")


def test_a_path_of_megabytes_loads(mount, stash):
    levels = 2 * MIB // 256
    path = ("d" * 255 + "/") * levels + "file"
    fs = mount(f"size=1m,load={stash(tar_bytes(member(path)))}")
    assert fs.stats()["inodes"] == levels + 2


def test_a_path_past_the_bound_fails_the_save(mount, stash, scratch):
    half = ("d" * 255 + "/") * (9 * MIB // 256)
    fs = mount(f"load={stash(tar_bytes(member('a/' + half), member('b/' + half)))}")

    def join():
        top = os.open(".", os.O_RDONLY)
        os.chdir("a")
        for _ in range(9 * MIB // 256):
            os.chdir("d" * 255)
        os.rename("b", "b", src_dir_fd=top)
    fs.call(join)
    done = fs.rcufs("save", fs.path, scratch / "a.tar", check=False)
    assert done.returncode == 1 and "a path is longer than 16 MiB" in done.stderr


@pytest.mark.parametrize("wide", [False, True], ids=["zip", "zip64"])
@pytest.mark.parametrize("comment", [
    b"c" * (16 * KIB - 22), b"c" * (16 * KIB - 21), b"c" * 65535, b"PK\5\6" * 16383,
    zip_end(3) * 2900], ids=["near", "just past", "longest", "magic", "end records"])
def test_a_zip_loads_whatever_its_comment(mount, stash, wide, comment):
    whole = zip_of([("file", noise(100 * KIB))], comment, wide)
    assert (b"PK\6\6" in whole[100 * KIB:]) == wide
    for data in (whole, whole + bytes(10 * KIB)):
        assert mount(f"load={stash(data)}").call(contents) == {"file": noise(100 * KIB)}


def test_a_zip_with_a_long_comment_loads_from_a_pipe_and_behind_a_program(mount, stash):
    path = stash(b"#!/bin/sh\n" + zip_of([("file", b"data")], b"c" * 65535))
    fs = mount()
    fs.sh(f"cat {path} | {fs.binary} load /dev/stdin new")
    assert fs.call(read, "new/file") == b"data"


def test_a_zip_among_the_members_of_a_truncated_one_is_not_loaded(refusal, stash):
    whole = zip_of([("inner.zip", zip_of([("file", b"data")])), ("rest", noise(40 * KIB))])
    assert "truncated" in refusal(f"load={stash(whole[:-PAGE])}")
