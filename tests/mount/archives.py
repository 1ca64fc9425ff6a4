"""Making archives by hand, and seeing them refused."""

import base64
import io
import os
import tarfile
import zipfile

import pytest

from harness import ME, is_mounted

# Made by `7zz a -tzip -mm=PPMd`, which compressed the first and the last, and stored the second.
PPMD_CONTENTS = {"a": b"first " * 200, "b": b"x", "c": b"second " * 20000}
PPMD_ZIP = base64.b64decode(
    "UEsDBD8AAABiABQ6n13HTMppEQAAALAEAAABAAAAYTcAZgVX+EfWLzYDMBMokwAAUEsDBAoAAAAAABQ6n12DFtyMAQAA"
    "AAEAAAABAAAAYnhQSwMEPwAAAGIAFDqfXUGXvTRFAAAA4CICAAEAAABjNwBy8H4+x/VU10cqAAAAAAAAAAAAAAAAAAAA"
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACGM8QbAAUEsBAj8DPwAAAGIAFDqfXcdMymkRAAAAsAQA"
    "AAEAJAAAAAAAAAAggKSBAAAAAGEKACAAAAAAAAEAGACXSKHg9pjdAQAAAAAAAAAAAAAAAAAAAABQSwECPwMKAAAAAAAU"
    "Op9dgxbcjAEAAAABAAAAAQAkAAAAAAAAACCApIEwAAAAYgoAIAAAAAAAAQAYAIlLoeD2mN0BAAAAAAAAAAAAAAAAAAAA"
    "AFBLAQI/Az8AAABiABQ6n11Bl700RQAAAOAiAgABACQAAAAAAAAAIICkgVAAAABjCgAgAAAAAAABABgAqFeh4PaY3QEA"
    "AAAAAAAAAAAAAAAAAAAAUEsFBgAAAAADAAMA+QAAALQAAAAAAA==")


def member(name, data=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def directory(name, **fields):
    return member(name, kind=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return member(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return member(name, kind=tarfile.LNKTYPE, linkname=str(target))


def tar_bytes(*members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def zip_of(members, comment=b"", wide=False):
    """members are (name or ZipInfo, data). wide gives the archive zip64's end records."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive, pytest.MonkeyPatch.context() as patch:
        for name, data in members:
            archive.writestr(name, data)
        archive.comment = comment
        if wide:
            patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
        archive.close()
    return stream.getvalue()


def tar_contents(path):
    """The bytes of each regular file in an archive."""
    with tarfile.open(path) as archive:
        return {info.name.removeprefix("./"): archive.extractfile(info).read()
                for info in archive if info.isreg()}


def saved_text(archive, name):
    with tarfile.open(archive) as tar:
        [member] = [member for member in tar if os.path.normpath(member.name) == name]
        return tar.extractfile(member).read().decode()


@pytest.fixture
def stash(scratch):
    """stash(data, name) writes a file that anyone can read, and returns its path."""
    def write(data, name="archive"):
        (scratch / name).write_bytes(data)
        return scratch / name
    return write


@pytest.fixture
def refusal(rcufs, mountpoint):
    """refusal(options, user) returns the message of a mount that must fail."""
    def attempt(options, user=ME, at=None):
        path = at or mountpoint(user)
        result = user.run(rcufs, path, "-o", options, check=False)
        assert not is_mounted(path)
        assert 0 < result.returncode < 125, result.stderr
        return result.stderr
    return attempt
