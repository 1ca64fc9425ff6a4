"""Bad archives get an error that names the cause, and no mount."""

import bz2
import gzip
import io
import lzma
import os
import zipfile

import pytest

import archives
from archives import directory, hard_link, member, symlink, tar_bytes
from files import noise
from harness import KIB, ME, MIB, USER, need_programs
from trees import contents

stash, refusal = archives.stash, archives.refusal

# Each member is a header and two blocks of data.
WHOLE = tar_bytes(*(member(f"file{number}", noise(KIB, number)) for number in range(3)))


def zstd(data):
    need_programs("zstd")
    return ME.run("zstd", input=data, text=False).stdout


COMPRESSORS = {"gzip": gzip.compress, "xz": lzma.compress, "zstd": zstd, "bzip2": bz2.compress}


def zip_bytes(name, data, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr(name, data)
    return stream.getvalue()


def flipped(data, offset):
    changed = bytearray(data)
    changed[offset] ^= 1
    return bytes(changed)


@pytest.mark.parametrize("length", [0, 100, 512, 1000, 1536, 1600, 3072, 4608, 4700])
def test_a_tar_cut_anywhere_is_truncated(refusal, stash, length):
    assert "truncated" in refusal(f"load={stash(WHOLE[:length])}")


def test_zeros_in_a_file_are_not_the_end_marker(refusal, stash):
    archive = tar_bytes(member("zeros", bytes(4 * KIB)), member("lost"))
    assert "truncated" in refusal(f"load={stash(archive[:512 + 4 * KIB])}")


def test_a_tar_cut_after_an_extended_header_is_truncated(refusal, stash):
    assert "truncated" in refusal(f"load={stash(tar_bytes(member('n' * 200))[:1024])}")


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_a_compressed_tar_cut_anywhere_is_truncated(refusal, stash, compressor):
    compress = COMPRESSORS[compressor]
    packed = compress(WHOLE + bytes(MIB))  # the trailer is far behind the end marker
    for data in (packed[:8], packed[:len(packed) // 2], packed[:-4], packed[:-1],
                 compress(WHOLE[:1000]), compress(WHOLE[:1600])):
        assert "truncated" in refusal(f"load={stash(data)}")


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_one_wrong_bit_in_compressed_data_is_noticed(refusal, stash, compressor):
    packed = COMPRESSORS[compressor](tar_bytes(member("file", noise(300 * KIB))))
    assert "damaged" in refusal(f"load={stash(flipped(packed, len(packed) // 2))}")


@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_damage_is_not_taken_for_bytes_after_the_end(refusal, stash, compressor):
    compress = COMPRESSORS[compressor]
    second = compress(WHOLE[1536:])
    for rest in (flipped(second, 1), second[:1]):
        assert "damaged" in refusal(f"load={stash(compress(WHOLE[:1536]) + rest)}")
    assert "truncated" in refusal(f"load={stash(compress(WHOLE + noise(MIB))[:-1])}")


def test_a_second_archive_or_a_wiped_header_is_not_taken_for_the_end(refusal, stash):
    assert "damaged" in refusal(f"load={stash(WHOLE[:1536] + bytes(512) + WHOLE[2048:])}")
    assert "damaged" in refusal(f"load={stash(WHOLE + flipped(WHOLE, 0))}")
    assert "truncated" in refusal(f"load={stash(WHOLE + WHOLE[:300])}")


def test_damaged_pax_records_are_refused(refusal, stash):
    whole = tar_bytes(member("file", pax_headers={"SCHILY.xattr.user.a": "value"}))
    record = b"29 SCHILY.xattr.user.a=value\n"
    for wrong in (b"99" + record[2:], b"00" + record[2:], b"-1" + record[2:], record[:-1] + b"?",
                  record.replace(b"=", b"?"), record.replace(b" ", b"?")):
        assert "damaged" in refusal(f"load={stash(whole.replace(record, wrong))}")
    assert "damaged" in refusal(f"load={stash(flipped(whole, 0))}")
    assert "damaged" in refusal(f"load={stash(whole[:1024] + bytes(1024))}")


@pytest.mark.parametrize("name, command", [
    ("lzma", "tar c f | xz --format=lzma"), ("lzip", "bsdtar c --lzip -f - f"),
    ("lz4", "bsdtar c --lz4 -f - f"), ("compress", "bsdtar cZf - f"),
    ("7z", "bsdtar c --format=7zip -f - f"), ("ncrypt", "zip -qP secret - f")])
def test_a_format_that_is_not_read_is_named(refusal, stash, scratch, name, command):
    need_programs("bsdtar", "xz", "zip")
    stash(b"text", "f")
    ME.run("sh", "-c", f"{command} > packed", cwd=scratch)
    reason = refusal(f"load={scratch}/packed").partition("/packed'")[2]
    assert name in reason or name == "ncrypt" and "Passphrase" in reason


def test_a_sparse_member_that_would_lose_its_holes_is_refused(refusal, stash):
    assert "sparse" in refusal(f"load={stash(tar_bytes(member('file', b'data', kind=b'S')))}")


def test_either_end_of_a_split_zip_is_named(refusal, stash, scratch):
    need_programs("zip")
    stash(noise(100 * KIB), "f")
    ME.run("zip", "-q", "-s", "64k", "a.zip", "f", cwd=scratch)
    for name in ("a.z01", "a.zip"):
        assert "split zip" in refusal(f"load={scratch}/{name}")


def test_deflate64_is_named(refusal, stash):
    data = bytearray(zip_bytes("file", b"text" * 100, zipfile.ZIP_DEFLATED))
    data[8] = data[data.index(b"PK\1\2") + 10] = 9
    assert "deflation-64" in refusal(f"load={stash(data)}")


def test_a_damaged_header_is_not_skipped(refusal, stash):
    assert "damaged" in refusal(f"load={stash(flipped(WHOLE, 1536))}")


def test_a_truncated_or_damaged_zip_is_refused(refusal, stash):
    whole = zip_bytes("file", noise(10 * KIB))
    for length in (20, 5000, whole.index(b"PK\1\2"), len(whole) - 1):
        assert "truncated" in refusal(f"load={stash(whole[:length])}")
    assert "damaged" in refusal(f"load={stash(flipped(whole, 5000))}")


def test_damage_to_a_compressed_zip_member_is_noticed(refusal, stash):
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        whole = zip_bytes("file", noise(10 * KIB), method)
        for offset in (14, 18, 22, 5000):  # the local checksum and sizes, and the data
            assert "damaged" in refusal(f"load={stash(flipped(whole, offset))}")
    assert "damaged" in refusal(f"load={stash(flipped(archives.PPMD_ZIP, 36))}")


@pytest.mark.parametrize("data", [b"some text\n", noise(MIB), gzip.compress(b"text" * 1000),
                                  bytes(32 * KIB) + noise(KIB)],
                         ids=["short", "noise", "gzip", "disk image"])
def test_other_files_are_not_archives(refusal, stash, data):
    assert "not a tar or zip archive" in refusal(f"load={stash(data)}")


def test_endless_zeros_are_not_an_archive(refusal):
    assert "not a tar or zip archive" in refusal("load=/dev/zero")


def test_a_source_that_cannot_be_read_is_named(refusal, scratch):
    assert f"'{scratch}/absent': No such file" in refusal(f"load={scratch}/absent")
    (scratch / "tree").mkdir()
    (scratch / "tree/secret").touch(0)
    assert "Permission denied (at 'secret')" in refusal(f"load={scratch}/tree", USER)


def test_an_oversized_member_is_refused_before_its_data_is_read(refusal, stash):
    info, _ = member("giant", size=1 << 40)
    message = refusal(f"size=16m,load={stash(info.tobuf() + noise(KIB))}")
    assert f"does not fit in size={16 * MIB}" in message and "giant" in message


def test_an_oversized_archive_names_the_limit_it_met(refusal, stash):
    archive = stash(tar_bytes(*(member(f"f{n}", noise(100 * KIB, n)) for n in range(40))))
    assert f"size={MIB}" in refusal(f"size=1m,load={archive}")
    assert "nr_inodes=10" in refusal(f"nr_inodes=10,load={archive}")
    assert f"mem={MIB}" in refusal(f"size=1g,mem=1m,load={archive}")
    bomb = stash(zip_bytes("zeros", bytes(8 * MIB), zipfile.ZIP_DEFLATED))
    assert f"size={MIB}" in refusal(f"size=1m,load={bomb}")


def test_an_archive_that_fits_exactly_loads(mount, stash):
    archive = stash(tar_bytes(member("file", noise(MIB, 1)), member("file", noise(MIB))))
    assert mount(f"size=1m,nr_inodes=2,load={archive}").call(contents) == {"file": noise(MIB)}


def test_no_member_reaches_outside_the_mount(mount, refusal, stash, scratch):
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"untouched")
    refused = [("'..'", [member("../outside/file", b"x")]),
               ("'..'", [directory("a"), member("a/../../outside/new")]),
               ("'..'", [hard_link("link", "../outside/file")]),
               ("symlink", [symlink("way", outside), member("way/file", b"x")]),
               ("symlink", [symlink("way", outside), hard_link("link", "way/file")]),
               ("symlink", [directory("way"), symlink("way", "../outside"), member("way/new")]),
               ("target is not in the archive", [hard_link("link", outside / "file")])]
    for cause, members in refused:
        assert cause in refusal(f"load={stash(tar_bytes(*members))}")
    assert "'..'" in refusal(f"load={stash(zip_bytes('../outside/file', b'x'))}")

    fs = mount("load=%s" % stash(tar_bytes(
        member(f"{outside}/file", b"inside"), symlink("last", outside / "file"),
        member("last", b"replaced"), symlink("dir", outside), directory("dir", mode=0o700))))
    found = fs.call(contents)
    assert (found[f"{outside}/file"[1:]], found["last"]) == (b"inside", b"replaced")
    assert contents(outside) == {"file": b"untouched"}
    assert os.stat(outside).st_mode & 0o777 == 0o755


@pytest.mark.parametrize("cause, members", [
    ("File name too long", [member("n" * 256)]),
    ("File name too long", [symlink("link", "t" * 5000)]),
    ("Invalid argument", [symlink("link", "")]),
    ("Not a directory", [member("file"), member("file/below")]),
    ("Directory not empty", [member("dir/file"), member("dir")]),
    ("Is a directory", [directory("dir"), hard_link("link", "dir")]),
    ("Is a directory", [member(".", b"data")]),
    ("Invalid argument", [member("file", pax_headers={
        "SCHILY.xattr.system.posix_acl_access": "not an ACL"})]),
])
def test_a_member_that_cannot_exist_is_refused(refusal, stash, cause, members):
    assert cause in refusal(f"load={stash(tar_bytes(*members))}")


def test_a_name_in_a_message_cannot_drive_the_terminal(refusal, stash):
    assert "'../\\x1b[2J'" in refusal(f"load={stash(tar_bytes(member('../' + chr(27) + '[2J')))}")
