"""The requests that extended attributes and ACLs cause, and the ways to be rid of them."""

import errno
import os
import struct

import pytest

from files import ACCESS_ACL, acl, fails, opened, write
from harness import OTHER, as_root, need_programs, need_root
from traffic import requests_during


@pytest.mark.options("noxattr")
def test_every_call_about_attributes_is_unsupported(inside):
    write("f")
    for call in (lambda: os.setxattr("f", "user.a", b"1"), lambda: os.removexattr("f", "user.a"),
                 lambda: os.getxattr("f", "user.a"), lambda: os.listxattr("f"),
                 lambda: os.setxattr("f", ACCESS_ACL, acl(6, 4, 4, 4, users=[(0, 4)]))):
        with fails(errno.EOPNOTSUPP):
            call()


@pytest.mark.options("noxattr")
def test_new_files_cause_no_getxattr_and_keep_their_umask(inside):
    def create():
        with opened("f", mode=0o666) as fd:
            os.write(fd, b"x")
            assert os.fstat(fd).st_mode & 0o777 == 0o640
        os.unlink("f")
    os.umask(0o027)
    create()
    requests = requests_during(inside, create)
    assert "write" in requests and "getxattr" not in requests


@as_root
@pytest.mark.parametrize("options", ["noxattr", "mode=1707"])
@pytest.mark.write_through
def test_a_warm_path_through_the_root_is_free_for_any_user_with(mount, user, options):
    def look():
        os.stat(fs.path / "d/f")
        os.close(os.open(fs.path / "d/f", os.O_RDONLY))
    fs = mount(options, user)
    fs.sh("mkdir d; echo x > d/f")
    OTHER.call(look)
    assert requests_during(fs, lambda: OTHER.call(look)) == {}


def test_common_tools_work_and_a_save_keeps_hidden_attributes(mount, scratch):
    archive = scratch / "a.tar"
    first = mount(f"save={archive}")
    first.sh("mkdir d; echo x > d/f")
    os.setxattr(first.path / "d/f", "user.a", b"1")
    first.unmount()

    second = mount(f"noxattr,load={archive},save={archive}")
    second.sh("cp -a d e; mv e g; install -m 600 g/f h; ls -lR; tar c g | tar x -C d; rm -r g")
    second.unmount()
    assert os.getxattr(mount(f"load={archive}").path / "d/f", "user.a") == b"1"


@pytest.mark.parametrize("change, name", [("-m u:54321:- d/f", "./d/f"), ("-m u:54321:- .", "./"),
                                          ("-dm u:54321:- d", "./d/")])
def test_an_archive_with_an_acl_is_refused(mount, mountpoint, scratch, change, name):
    need_programs("setfacl")
    archive = scratch / "a.tar"
    fs = mount(f"save={archive}")
    fs.sh(f"mkdir d; touch d/f; setfacl {change}")
    fs.unmount()
    refusal = fs.rcufs("mount", "-o", f"noxattr,load={archive}", mountpoint(), check=False)
    assert refusal.returncode == 1 and "has an ACL" in refusal.stderr
    assert f"(at '{name}')" in refusal.stderr


def test_an_archive_with_a_file_capability_is_refused(mount, mountpoint, scratch):
    need_root("to give a file a capability")
    archive = scratch / "a.tar"
    fs = mount(f"save={archive}")
    write(fs.path / "f")
    os.setxattr(fs.path / "f", "security.capability", struct.pack("<5I", 2 << 24, 1, 0, 0, 0))
    fs.unmount()
    refusal = fs.rcufs("mount", "-o", f"noxattr,load={archive}", mountpoint(), check=False)
    assert refusal.returncode == 1 and "file capability" in refusal.stderr
