"""Machines that are hard to mount on, each made for one process and its children.

A step is a function that runs as root, in a mount namespace of that process's own.
"""

import ctypes
import os
import platform
import shutil
import stat
import struct
import tempfile

import pytest

import harness
from harness import checked, libc, sys_mount

PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38
CAP_SYS_ADMIN = 21
SYSCALLS = {"x86_64": {"mount": 165, "unshare": 272, "linkat": 265},
            "aarch64": {"mount": 40, "unshare": 97, "linkat": 37}}


def confined(user, *steps):
    """Keywords for harness.ROOT.run() or .popen(), which then run the command as user."""
    harness.need_root("to confine a process")

    def prepare():
        checked(libc.unshare(harness.CLONE_NEWNS))
        for step in steps:
            step()
        os.setgroups([])
        os.setresgid(user.gid, user.gid, user.gid)
        os.setresuid(user.uid, user.uid, user.uid)
    return {"preexec_fn": prepare}


def replaced(path, content, scratch, mode=0o644):
    """path seems to hold content."""
    descriptor, copy = tempfile.mkstemp(dir=scratch)
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode(content))
    os.chmod(copy, mode)
    return lambda: sys_mount(copy, path, flags=harness.MS_BIND)


def covered(directory, **files):
    """directory seems to hold these files alone."""
    def step():
        sys_mount("tmpfs", directory, "tmpfs", options="mode=755")
        for name, content in files.items():
            with open(os.path.join(directory, name), "w") as file:
                file.write(content)
    return step


def no_helper():
    sys_mount("/dev/null", shutil.which("fusermount3"), flags=harness.MS_BIND)


def helper_without_setuid(scratch):
    helper = shutil.which("fusermount3")
    with open(helper, "rb") as program:
        return replaced(helper, program.read(), scratch, 0o755)


def closed_device(scratch):
    def step():
        device = os.stat("/dev/fuse").st_rdev
        private = tempfile.mkdtemp(dir=scratch)
        sys_mount("tmpfs", private, "tmpfs")
        os.mknod(private + "/fuse", stat.S_IFCHR | 0o600, device)
        sys_mount(private + "/fuse", "/dev/fuse", flags=harness.MS_BIND)
    return step


def no_capability():
    """As root is in a container: the next program gets no CAP_SYS_ADMIN."""
    checked(libc.prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0))


def no_new_privileges():
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))


def refusing(call, code):
    """A seccomp filter that fails one system call with that errno."""
    if platform.machine() not in SYSCALLS:
        pytest.skip(f"no system call numbers for {platform.machine()}")
    load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    with_errno, allow, filter_mode = 0x50000, 0x7fff0000, 2
    program = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, SYSCALLS[platform.machine()][call]),
               (answer, 0, 0, with_errno | code), (answer, 0, 0, allow)]

    def step():
        text = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *at) for at in program))
        header = struct.pack("HP", len(program), ctypes.addressof(text))
        checked(libc.prctl(PR_SET_SECCOMP, filter_mode, header, 0, 0))
    return step
