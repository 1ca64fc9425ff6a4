"""-o load= with archives as people make them, and the rules of ownership."""

import bz2
import gzip
import lzma
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest

import archives
from archives import directory, hard_link, member, symlink, tar_bytes, zip_of
from files import ACCESS_ACL, DEFAULT_ACL, PAGE, acl, noise, permissions, read, write
from harness import KIB, ME, MIB, OTHER, ROOT, USER, as_root, need_programs
from trees import (NAMES, PIB, contents, describe, dig, layout, make_assorted, make_socket,
                   make_sparse)

stash = archives.stash

PROJECT = {"README": b"hello\n", "src": None, "src/deep": None, "src/deep/data": noise(200_000),
           "src/run": b"#!/bin/sh\n", "link": "src/run", "caf\xe9": b"composed",
           "src/cafe\u0301": b"decomposed", "src/\xfcber": "../caf\xe9", "l" * 150: b"long",
           "\xe4": None, "\xe4/" + "o\u0308" * 60: b"long and decomposed"}

MAKERS = {
    "tar": "tar cf $out .",
    "no dot": "tar cf $out *",
    "no directories": "find . ! -type d -print0 | tar cf $out --null -T -",
    "directories last": "find . -depth -print0 | tar cf $out --no-recursion --null -T -",
    "given twice": "tar cf $out . . README README",
    "pax": "tar cf $out --format=pax .",
    "label and large records": "tar cf $out -V label -b 2048 .",
    "incremental": "tar cf $out -g $out.list .",
    "gzip": "tar czf $out .",
    "xz": "tar cJf $out .",
    "zstd": "tar cf - . | zstd -q --long=30 > $out",
    "pzstd": "tar cf - . | pzstd -q -p 1 > $out",
    "bzip2": "tar cjf $out .",
    "gzip in pieces": "tar cf - . | split -b 50000 --filter=gzip > $out",
    "concatenated": "(tar cf - src; tar cf - --exclude=src .) > $out",
    "bsdtar": "bsdtar cf $out --format=pax .",
    "bsdtar padded": "bsdtar cf - --zstd . | cat > $out",
    "bsdtar zip": "bsdtar cf $out --format=zip --options zip:hdrcharset=UTF-8 *",
    "git": "git archive HEAD > $out",
    "git zip": "git archive --format=zip HEAD > $out",
    "zip": "zip -qry $out.zip . && mv $out.zip $out",
    "zip behind a script": "zip -qry $out.zip .; echo '#!/bin/sh' | cat - $out.zip > $out",
    "zip64 without directories": "zip -qryD -fz $out.zip . && mv $out.zip $out",
}


@pytest.fixture
def project(scratch):
    need_programs("bsdtar", "bzip2", "git", "xz", "zip", "zstd")
    top = scratch / "project"
    top.mkdir()
    for name, value in PROJECT.items():
        if value is None:
            (top / name).mkdir()
        elif isinstance(value, str):
            (top / name).symlink_to(value)
        else:
            (top / name).write_bytes(value)
    (top / "src/run").chmod(0o755)
    return top


def pack(project, maker):
    out = project.with_name("packed")
    script = MAKERS.get(maker, maker)
    if maker.startswith("git"):
        script = ("export GIT_DIR=$out.git GIT_WORK_TREE=.; git init -q; git add .;"
                  "git -c user.name=test -c user.email=test@localhost commit -qm all;" + script)
    ME.run("bash", "-ec", script, cwd=project, env={"out": out, "LC_ALL": "C.UTF-8"})
    return out


@pytest.mark.parametrize("maker", MAKERS)
def test_archives_from_every_tool_load_alike(mount, project, maker):
    fs = mount(f"load={pack(project, maker)}")
    assert fs.call(contents) == PROJECT
    assert fs.call(permissions, "src/run") & 0o111 == 0o111
    assert fs.call(permissions, "README") & 0o111 == 0


PYTHON = "/usr/bin/python3 -m"
TARS = ["tar cf $out --format=v7 README src", "tar cf $out --format=ustar README src",
        "tar cf $out --format=oldgnu -S .", "tar cf $out --format=pax -V label .",
        "tar cf $out --format=pax --mtime=@9 --pax-option=mtime=77,delete=atime README",
        "tar cf $out README; tar rf $out src", "bsdtar cf $out .",
        "bsdtar czf $out --format=gnutar .",
        f"{PYTHON} tarfile -c $out .", "git archive --format=tgz --prefix=top/ HEAD > $out"]
ZIPS = ["zip -qr $out.zip .", "zip -qry0X $out.zip .", "zip -qry -Z bzip2 $out.zip .",
        "zip -qr - . | cat > $out.zip", "zip -qk $out.zip README src/run",
        "zip -q $out.zip - < README",
        "zip -qry $out.zip .; echo comment | zip -qz $out.zip",
        "zip -qry $out.zip .; echo signature >> $out.zip",
        "zip -qry $out.a .; echo '#!/bin/sh' | cat - $out.a > $out.zip; zip -qA $out.zip",
        f"{PYTHON} zipfile -c $out.zip .", f"{PYTHON} zipapp . -m a:b -p /bin/python3 -co $out.zip",
        "bsdtar caf $out.zip *", "git archive -o $out.zip HEAD"]


@pytest.mark.parametrize("script", TARS + ZIPS)
def test_an_archive_loads_as_gnu_tar_or_unzip_extracts_it(mount, project, scratch, script):
    need_programs("unzip")
    (project / "README").chmod(0o664)
    write(project / "src\\slash")
    os.utime(project / "README", (1 << 30, 1 << 30))
    packed, zipped = pack(project, script), script in ZIPS
    packed = packed.with_suffix(".zip") if zipped else packed
    extracted = mount("mode=755")
    result = extracted.run(*(["unzip", "-q"] if zipped else ["tar", "-xpf"]), packed, umask=0o027,
                           env={"LC_ALL": "C.UTF-8"}, check=False)
    assert result.returncode in (0, zipped), result.stderr  # unzip warns of bytes in front
    fs = mount(f"mode=755,load={packed}", prefix=("sh", "-c", 'umask 027; exec "$@"', "sh"))
    found, expected = (each.call(describe, ".", ["atime"]) for each in (fs, extracted))
    for name in [*found, *expected]:
        for tree in (found, expected):
            if name in tree and tree[name]["mode"][0] != "-":
                tree[name]["mtime"] = None
    if "-qk" in script:  # the archive has no member for this directory
        found["SRC"]["mode"] = expected["SRC"]["mode"]
    assert found == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, bz2.compress])
def test_bytes_after_the_end_are_passed_over(mount, stash, compress):
    whole = tar_bytes(member("file", b"data"))
    for data in (compress(whole) + b"\n", compress(whole) + noise(MIB),
                 compress(whole + noise(700))):
        assert mount(f"load={stash(data)}").call(contents) == {"file": b"data"}


def test_a_zip_without_modes_follows_the_umask(mount, scratch):
    with zipfile.ZipFile(scratch / "a.zip", "w") as archive:
        for name, attributes in (("d/", 0x10), ("d/file", 0x20), ("d/read-only", 0x21)):
            info = zipfile.ZipInfo(name)
            info.create_system, info.external_attr = 0, attributes
            archive.writestr(info, b"")
    fs = mount(f"load={scratch}/a.zip")
    assert [fs.call(permissions, name) for name in ("d", "d/file", "d/read-only")] == [
        0o755, 0o644, 0o444]


def zip_by_method(method, packed, data):
    """A zip archive of one member, for a method that Python's zipfile does not write."""
    whole = bytearray(zip_of([("file", packed)]))
    for at in (8, whole.rindex(b"PK\1\2") + 10):
        struct.pack_into("<HIIII", whole, at, method, 0, zlib.crc32(data), len(packed), len(data))
    return whole


def test_a_zip_loads_whatever_its_method(mount, stash):
    need_programs("zstd")
    data = noise(200 * KIB) + bytes(300 * KIB)
    described = zipfile.ZipInfo("file")
    described.compress_type = zipfile.ZIP_LZMA
    frames = b"".join(ME.run("zstd", input=part, text=False).stdout
                      for part in (data[:1000], data[1000:]))
    for whole in (zip_of([(described, data)]), zip_by_method(93, frames, data),
                  zip_by_method(95, lzma.compress(data), data)):
        assert mount(f"load={stash(whole)}").call(contents) == {"file": data}
    assert mount(f"load={stash(archives.PPMD_ZIP)}").call(contents) == archives.PPMD_CONTENTS


def test_a_directory_that_only_a_slash_marks_has_no_body(mount, stash):
    first = member("first/", size=1)[0].tobuf(tarfile.USTAR_FORMAT)
    archive = stash(first + tar_bytes(member("second")))
    assert mount(f"load={archive}").call(contents) == {"first": None, "second": b""}


def test_numbers_in_base_256_and_xattrs_in_base_64_load(mount, stash):
    early = member("early", mtime=-1000)[0].tobuf(tarfile.GNU_FORMAT)
    fs = mount("load=%s" % stash(early + tar_bytes(
        member("file", pax_headers={"LIBARCHIVE.xattr.user.a%20b": "AP92YWw"}))))
    assert fs.call(os.stat, "early").st_mtime == -1000
    assert fs.call(os.getxattr, "file", "user.a b") == b"\0\xffval"


def test_a_compressed_tar_needs_no_end_marker(mount, stash):
    archive = stash(gzip.compress(tar_bytes(member("file", b"data"))[:1024]))
    assert mount(f"load={archive}").call(contents) == {"file": b"data"}


def test_a_tar_that_ends_in_a_zip_is_a_tar(mount, stash, project):
    inner = read(pack(project, "zip"))
    archive = stash(tar_bytes(member("inner.zip", inner)))
    assert mount(f"load={archive}").call(os.listdir) == ["inner.zip"]


def test_a_path_of_over_a_mebibyte_loads(mount, stash):
    archive = stash(tar_bytes(member(("d" * 255 + "/") * 4200 + "file")))
    usage = mount(f"load={archive}").call(os.statvfs, ".")
    assert usage.f_files - usage.f_ffree == 4202


def test_an_acl_leaves_the_mode_alone(mount, stash):
    text = "user::rwx\nuser:7:r-x #note\ngroup::r-x\nmask::r-x\nother::r-x\n"
    fs = mount("load=%s" % stash(tar_bytes(
        directory("default", pax_headers={"SCHILY.acl.default": text}),
        directory("access", mode=0o1755, pax_headers={"SCHILY.acl.access": text}),
        member("nfs4", pax_headers={"SCHILY.acl.ace": "owner@:rw::allow"}))))
    assert [fs.call(permissions, name) for name in ("default", "access", "nfs4")] == [
        0o755, 0o1755, 0o644]


@pytest.mark.parametrize("locale", ["C.UTF-8", "xx_XX.ISO-8859-1"])
@pytest.mark.parametrize("maker", ["pax", "git zip"])
def test_the_locale_changes_no_name(mount, project, maker, locale):
    assert mount(f"load={pack(project, maker)}", env={"LC_ALL": locale}).call(contents) == PROJECT


@pytest.mark.parametrize("maker", ["tar", "xz", "zip", "zip behind a script"])
def test_an_archive_loads_from_a_pipe(mount, project, scratch, maker):
    os.mkfifo(scratch / "pipe")
    with ME.popen("dd", f"if={pack(project, maker)}", f"of={scratch}/pipe", "bs=100",
                  stderr=subprocess.DEVNULL) as writer:
        assert mount(f"load={scratch}/pipe").call(contents) == PROJECT
    assert writer.returncode == 0


def test_an_archive_loads_from_standard_input(rcufs, mountpoint):
    path = mountpoint()
    ME.run(rcufs, path, "-o", "load=/dev/stdin", text=False,
           input=gzip.compress(tar_bytes(member("file", b"piped"))))
    assert contents(path) == {"file": b"piped"}
    ME.run(rcufs, "unmount", path)


def test_a_zip_from_windows_loads(mount, scratch):
    with zipfile.ZipFile(scratch / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("plain\\one.txt", "gr\xfc\xdf\\two.txt", "\xf6/", "dos\\caf#"):
            info = zipfile.ZipInfo(name)
            info.create_system = 0
            archive.writestr(info, b"" if name.endswith("/") else b"text")
    write(scratch / "a.zip", read(scratch / "a.zip").replace(b"caf#", b"caf\x82"))
    assert mount(f"load={scratch}/a.zip").call(contents) == {
        "dos": None, os.fsdecode(b"dos/caf\x82"): b"text",
        "plain": None, "plain/one.txt": b"text", "gr\xfc\xdf": None,
        "gr\xfc\xdf/two.txt": b"text", "\xf6": None}


@pytest.mark.parametrize("data", [tar_bytes(), b"PK\5\6" + bytes(18)], ids=["tar", "zip"])
def test_an_archive_without_members_gives_an_empty_mount(mount, stash, data):
    assert mount(f"load={stash(data)}").call(contents) == {}


def test_a_first_name_that_looks_like_bzip2_is_a_name(mount, stash):
    assert mount(f"load={stash(tar_bytes(member('BZh91AY')))}").call(contents) == {"BZh91AY": b""}


def test_the_last_of_repeated_members_wins(mount, stash):
    archive = stash(tar_bytes(
        member("file", b"a long first version"), hard_link("kept", "file"), member("./file", b"2"),
        member("to dir"), directory("to dir"), member("to dir//./inner", b"3"),
        directory("to file"), member("to file", b"4"),
        symlink("was link", "file"), member("was link", b"5"),
        member("to link"), hard_link("to link", "./file"),
        directory("to dir/", mode=0o700, mtime=77)))
    fs = mount(f"load={archive}")
    assert fs.call(contents) == {
        "file": b"2", "kept": b"a long first version", "to dir": None, "to dir/inner": b"3",
        "to file": b"4", "was link": b"5", "to link": b"2"}
    assert fs.call(permissions, "to dir") == 0o700
    assert fs.call(os.stat, "to dir").st_mtime == 77


def test_directories_keep_their_times_and_pass_nothing_on(mount, stash, user):
    inherited = {"SCHILY.acl.default": "user::rwx,user:7:rwx,group::---,mask::rwx,other::---"}
    archive = stash(tar_bytes(directory("locked", mode=0o555, mtime=1000, pax_headers=inherited),
                              member("elsewhere"), member("locked/file", b"data")))
    tree = mount(f"load={archive}", user).call(describe)
    assert (tree["locked"]["mode"], tree["locked"]["mtime"]) == ("dr-xr-xr-x", 1000 * 10**9)
    assert tree["locked"]["xattrs"] == {DEFAULT_ACL: acl(7, 0, 0, mask=7, users=[(7, 7)])}
    assert (tree["locked/file"]["mode"], tree["locked/file"]["xattrs"]) == ("-rw-r--r--", {})


def test_the_root_follows_the_archive_unless_an_option_says_otherwise(mount, stash):
    archive = stash(tar_bytes(directory("./", mode=0o750)))
    assert mount(f"load={archive}").call(permissions, ".") == 0o750
    assert mount(f"load={archive},mode=711").call(permissions, ".") == 0o711


COPIERS = {"directory": None,
           "GNU tar": "tar cf $out --format=pax --sparse --acls --xattrs",
           "GNU tar, ACLs as xattrs": "tar cf $out --sparse --xattrs --xattrs-include=*"}


@pytest.mark.parametrize("copier", COPIERS)
def test_everything_is_kept(mount, scratch, user, copier):
    source = mount(user=user)
    source.call(make_assorted)
    expected = source.call(describe)
    source.call(make_socket, "a/socket")
    source.call(lambda: os.utime("a", ns=(expected["a"]["atime"], expected["a"]["mtime"])))
    origin = source.path
    if COPIERS[copier]:
        origin = scratch / "out"
        source.sh(f"set -f; {COPIERS[copier]} .", env={"out": origin})
    assert mount(f"load={origin}", user).call(describe) == expected


def test_what_bsdtar_keeps_is_loaded(mount, scratch):
    def make():
        for name in NAMES:
            write(name, name)
        os.setxattr("-rf", "user.a=b 100%25 \xe9", b"value")
        os.setxattr("-rf", ACCESS_ACL, acl(6, 4, 0, mask=6, users=[(1, 6), (OTHER.uid, 4)]))
    need_programs("bsdtar")
    source = mount()
    source.call(make)
    source.run("bsdtar", "cf", scratch / "out", "--format=pax", "--options=hdrcharset=BINARY", ".")
    assert mount(f"load={scratch}/out").call(describe) == source.call(describe)


@pytest.mark.parametrize("how", [None, "--format=gnu", "--sparse-version=0.0",
                                 "--sparse-version=0.1", "--sparse-version=1.0"])
def test_a_50_pib_sparse_file_loads_into_a_small_mount(mount, scratch, how):
    source = mount()
    source.call(make_sparse, "huge", 50 * PIB, MIB, 49 * PIB)
    if how:
        source.run("tar", "cf", scratch / "out", "--sparse", "--format=pax", how, "huge")
    fs = mount(f"size=1m,load={scratch / 'out' if how else source.path}")
    size, runs = fs.call(layout, "huge")
    assert (size, [start for start, _ in runs]) == (50 * PIB, [MIB, 49 * PIB])
    assert fs.call(describe, "huge", ["mtime", "atime"]) == source.call(
        describe, "huge", ["mtime", "atime"])


def test_a_deep_tree_loads_with_few_descriptors_and_a_small_stack(mount, stash):
    def bottom(levels):
        dig(levels, make=False)
        return read("file")
    small = ("prlimit", "--nofile=64", f"--stack={64 * PAGE}")
    first = mount(f"load={stash(tar_bytes(member('d/' * 5000 + 'file', b'deep')))}", prefix=small)
    assert mount(f"load={first.path}", prefix=small).call(bottom, 5000) == b"deep"


ACL_TEXT = "user::rw-,user:0:r--,user:777:rw-,user:no such user:rwx,group::r--,group:888:r--," \
           "mask::rw-,other::---"
PRIVILEGED = tar_bytes(
    member("program", b"x", mode=0o6755, uid=1234, gid=5678, pax_headers={
        "SCHILY.xattr.user.plain": "1", "SCHILY.xattr.trusted.note": "2",
        "SCHILY.xattr.security.note": "3", "SCHILY.xattr.com.apple.quarantine": "4"}),
    directory("shared", mode=0o3775, uid=1234, gid=5678),
    member("device", kind=tarfile.CHRTYPE, devmajor=240, devminor=3),
    hard_link("device link", "device"),
    member("nobody's", mode=0o6755, uid=2**32 - 1, gid=2**40),
    member("listed", pax_headers={"SCHILY.acl.access": ACL_TEXT}))


@as_root
def test_real_root_loads_owners_devices_and_privileged_xattrs(mount, stash, user):
    tree = mount(f"load={stash(PRIVILEGED)}", user).call(describe)
    assert (tree["program"]["mode"], tree["program"]["owner"]) == ("-rwsr-sr-x", (1234, 5678))
    assert tree["program"]["xattrs"] == {"user.plain": b"1", "trusted.note": b"2",
                                         "security.note": b"3"}
    assert tree["shared"]["mode"] == "drwxrwsr-t"
    assert tree["device link"]["rdev"] == os.makedev(240, 3)
    assert (tree["nobody's"]["mode"], tree["nobody's"]["owner"]) == ("-rwxr-xr-x", (0, 0))


def saved_members(path):
    """Read from a saved archive, which shows what the kernel would hide from the user."""
    with tarfile.open(path) as archive:
        return {info.name.removeprefix("./"): info for info in archive}


def assert_unprivileged(members, owner):
    assert set(members) == {".", "program", "shared", "nobody's", "listed"}
    assert {(info.uid, info.gid) for info in members.values()} == {owner}
    assert (members["program"].mode, members["shared"].mode) == (0o755, 0o1775)
    assert [key for key in members["program"].pax_headers if "xattr" in key] == [
        "SCHILY.xattr.user.plain"]


def test_an_ordinary_user_owns_all_and_gains_nothing(mount, stash, scratch):
    mount(f"load={stash(PRIVILEGED)},save={scratch}/out", USER).unmount()
    members = saved_members(scratch / "out")
    assert_unprivileged(members, (USER.uid, USER.gid))
    assert members["listed"].pax_headers["SCHILY.acl.access"] == ACL_TEXT.replace(
        "user:no such user:rwx,", "")


def test_root_in_a_user_namespace_is_not_real_root(rcufs, namespace, stash, scratch):
    if USER.run("unshare", "-Urm", "true", check=False).returncode:
        pytest.skip("user namespaces are not allowed here")
    USER.run("unshare", "-Urm", rcufs, "run", "-o", f"load={stash(PRIVILEGED)},save={scratch}/out",
             "--", "sh", "-ec", 'cd "$RCUFS_DIR"; echo >> program; getfacl -n listed')
    members = saved_members(scratch / "out")
    assert_unprivileged(members, (0, 0))
    assert members["listed"].pax_headers["SCHILY.acl.access"] == (
        "user::rw-,user:0:r--,group::r--,mask::rw-,other::---")


def test_a_directory_is_loaded_under_the_same_rules(mount, stash, scratch):
    source = mount(f"load={stash(PRIVILEGED)}", ROOT)
    source.call(os.chmod, "listed", 0o644)
    mount(f"load={source.path},save={scratch}/out", USER).unmount()
    assert_unprivileged(saved_members(scratch / "out"), (USER.uid, USER.gid))


def test_busybox_stores_holes_as_zeros_and_its_archive_loads(mount, scratch):
    need_programs("busybox")
    ME.run("sh", "-c", "truncate -s 1M f && echo end >> f && busybox tar cf f.tar f", cwd=scratch)
    fs = mount(f"load={scratch / 'f.tar'}")
    assert (fs.path / "f").read_bytes() == bytes(MIB) + b"end\n"
    assert fs.stats()["used"] == 64 * KIB + PAGE  # the blocks of zeros are shared
