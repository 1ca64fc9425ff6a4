"""The routes that need another program, and the diagnosis where no route works."""

import errno
import json
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

import confine
import harness
from harness import MIB, OTHER, ROOT, USER

pytestmark = pytest.mark.usefixtures("namespace")


def test_an_inherited_descriptor_is_served_without_privilege(rcufs, mountpoint):
    harness.need_root("to mount on the daemon's behalf")
    path = mountpoint(USER)
    connection = os.open("/dev/fuse", os.O_RDWR)
    harness.sys_mount("rcufs", path, "fuse.rcufs", options=f"fd={connection},rootmode=40000,"
                      f"user_id={USER.uid},group_id={USER.gid},allow_other")
    try:
        USER.run("setpriv", "--no-new-privs", rcufs, f"/dev/fd/{connection}", "-o", "size=1m",
                 pass_fds=[connection])
    finally:
        os.close(connection)
    script = "umask 077; echo kept > f; cat f; stat -fc %b ."
    assert USER.run("sh", "-c", script, cwd=path).stdout == "kept\n256\n"
    # The parent left default_permissions out, and permissions hold all the same.
    assert "Permission denied" in OTHER.run("cat", path / "f", check=False).stderr
    ROOT.run(rcufs, "unmount", path)
    assert not harness.is_mounted(path)


def test_noxattr_is_refused_on_an_inherited_descriptor(rcufs, mountpoint):
    """Without ACLs, nothing would make the kernel check permissions on this mount."""
    harness.need_root("to mount on the daemon's behalf")
    path = mountpoint()
    with open("/dev/fuse", "r+b", buffering=0) as file:
        harness.sys_mount("rcufs", path, "fuse.rcufs", options=f"fd={file.fileno()},"
                          "rootmode=40000,user_id=0,group_id=0,allow_other")
        result = ROOT.run(rcufs, f"/dev/fd/{file.fileno()}", "-o", "noxattr", check=False,
                          pass_fds=[file.fileno()])
    harness.libc.umount2(os.fsencode(path), harness.MNT_DETACH)
    assert result.returncode == 1 and "noxattr" in result.stderr and "permissions" in result.stderr


@pytest.mark.parametrize("device, cause", [
    ("/dev/null", "not a descriptor of /dev/fuse"), ("/dev/fuse", "not mounted"),
])
def test_an_unfit_descriptor_is_refused(rcufs, device, cause):
    with open(device, "r+b", buffering=0) as file:
        done = harness.ME.run(rcufs, f"/dev/fd/{file.fileno()}", pass_fds=[file.fileno()],
                              check=False)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.parametrize("command", [
    'mount -t fuse.rcufs -o size=3m,mode=700 scratch "$1"',
    'mount -t fuse.rcufs -o size=3m,mode=700,drop_privileges rcufs "$1"',
    'mount --fstab fstab "$1"',
    "mount --fstab fstab -a && mount --fstab fstab -a",
])
def test_mount_8_and_fstab_work(rcufs, scratch, command):
    (scratch / "a b").mkdir()
    (scratch / "fstab").write_text(
        f"scratch {scratch}/a\\040b fuse.rcufs defaults,size=3m,mode=700,nofail,x-any=1,"
        "noswap,inode64,huge=never,mpol=bind:0,1 0 0\n")
    script = command + ' && findmnt -rno SOURCE,FSTYPE -M "$1" && stat -c %a "$1" && ' \
                       'stat -fc %b "$1" && umount "$1"'
    done = ROOT.run("sh", "-c", script, "sh", scratch / "a b", cwd=scratch, **confine.confined(
        ROOT, lambda: harness.sys_mount(rcufs.parent, "/usr/local/bin", flags=harness.MS_BIND)))
    source = "rcufs" if "drop_privileges" in command else "scratch"
    assert done.stdout == f"{source} fuse.rcufs\n700\n{3 * MIB // 4096}\n"


@pytest.mark.parametrize("listed", [True, False], ids=["in fstab", "not in fstab"])
def test_the_hint_for_remount_works(rcufs, mountpoint, scratch, listed):
    path = mountpoint()
    line = f"rcufs {path} fuse.rcufs size=3m,nosuid,nodev 0 0\n"
    (scratch / "fstab").write_text(line if listed else "")
    script = """mount() { command mount --fstab fstab "$@"; }
        mount -t fuse.rcufs -o nosuid,nodev rcufs "$0"; trap 'umount "$0"' EXIT
        hint=$(mount -o remount,ro "$0" 2>&1 | grep -o 'mount -o [a-z,]*')
        $hint "$0"; findmnt -no VFS-OPTIONS "$0"; ${hint%ro}rw "$0"; touch "$0/f" """
    done = ROOT.run("bash", "-ec", script, path, cwd=scratch, **confine.confined(
        ROOT, lambda: harness.sys_mount(rcufs.parent, "/usr/local/bin", flags=harness.MS_BIND)))
    assert done.stdout == "ro,nosuid,nodev,noatime\n"


@pytest.mark.parametrize("steps", [[], [confine.no_capability]], ids=["mount(2)", "user namespace"])
def test_doctor_refuses_the_fuse_of_linux_5_10(rcufs, scratch, steps):
    harness.need_programs("strace")
    # An INIT of protocol 7.32, with every flag that came before HANDLE_KILLPRIV_V2.
    greeting = struct.pack("IIQ24x4I", 56, 26, 2, 7, 32, 1 << 17, (1 << 28) - 1).hex()
    done = ROOT.run("strace", "-f", "-o/dev/null", "-P/dev/fuse", "-e",
                    f"inject=read:poke_exit=@arg2={greeting}", rcufs, "doctor", check=False,
                    env={"TMPDIR": scratch}, **confine.confined(ROOT, *steps))
    assert done.returncode == 1 and not os.listdir(scratch)
    assert re.search("serving: no: .* needs Linux 5.11.*rcufs cannot mount", done.stdout, re.DOTALL)


def helper_refusing(word, complaint, scratch):
    """Steps after which fusermount3 refuses any command line that holds word."""
    helper, real = shutil.which("fusermount3"), scratch / "helper"
    real.touch()
    script = f"""#!/bin/sh
        case "$*" in *{word}*) echo "fusermount3: {complaint}" >&2; exit 1;; esac
        exec {real} "$@" """
    return [lambda: harness.sys_mount(helper, real, flags=harness.MS_BIND),
            confine.replaced(helper, script, scratch, 0o755)]


def test_a_helper_without_nosymfollow_is_explained(rcufs, mountpoint, scratch):
    steps = helper_refusing("nosymfollow", "unknown option 'nosymfollow'", scratch)
    done = ROOT.run(rcufs, mountpoint(USER), "-o", "nosymfollow", check=False,
                    **confine.confined(USER, *steps))
    assert done.returncode == 1 and "nosymfollow before version 3.17" in done.stderr


def helper_profile():
    """A step after which AppArmor seems to be on, with a profile for fusermount3."""
    confine.covered("/sys/module")()
    os.makedirs("/sys/module/apparmor/parameters")
    Path("/sys/module/apparmor/parameters/enabled").write_text("Y\n")
    confine.covered("/etc", passwd=Path("/etc/passwd").read_text())()
    os.symlink("/proc/self/mounts", "/etc/mtab")
    os.mkdir("/etc/apparmor.d")
    Path("/etc/apparmor.d/fusermount3").touch()


def test_a_helper_whose_profile_forbids_noatime_still_mounts(rcufs, scratch):
    steps = helper_refusing("noatime", "mount failed: Permission denied", scratch)
    done = ROOT.run(rcufs, "run", "readlink", "/proc/self/ns/user",
                    **confine.confined(USER, *steps, helper_profile))
    assert done.stdout.strip() == os.readlink("/proc/self/ns/user")


def test_doctor_reports_each_route_and_leaves_nothing(rcufs, scratch, user):
    lines = user.run(rcufs, "doctor", env={"TMPDIR": scratch}).stdout.splitlines()
    assert {"/dev/fuse: works", "fusermount3: works", "rcufs can mount here."} <= set(lines)
    assert ("mount(2): works" in lines) == (user == ROOT)
    assert not os.listdir(scratch)


def test_doctor_says_when_only_run_will_work(rcufs):
    said = ROOT.run(rcufs, "doctor", **confine.confined(USER, confine.no_helper)).stdout
    assert "user namespace: works" in said and "`rcufs mount` needs a fix" in said


def machines(scratch):
    """For each: who mounts, what is wrong, and what must be said of the first two routes."""
    no_namespaces = confine.refusing("unshare", errno.EPERM)
    profile = "docker-default (enforce)\n"
    return {
        "no device": (ROOT, [confine.covered("/dev")],
                      ["/dev/fuse is missing", "--device /dev/fuse"]),
        "closed device": (USER, [confine.closed_device(scratch)],
                          ["closed to this user (mode 600", "chmod 666 /dev/fuse"]),
        "no helper": (USER, [confine.no_helper, no_namespaces], ["not installed", "install fuse3"]),
        "plain helper": (USER, [confine.helper_without_setuid(scratch), no_namespaces],
                         ["not set-user-id root", "chmod u+s"]),
        "no new privileges": (USER, [confine.no_new_privileges, no_namespaces],
                              ["no_new_privs", "allowPrivilegeEscalation"]),
        "no capability": (ROOT, [no_namespaces, confine.no_capability],
                          ["lacks the capability CAP_SYS_ADMIN", "--cap-add SYS_ADMIN"]),
        "user without capability": (USER, [no_namespaces, confine.no_capability],
                                    ["cannot gain the capability", "--cap-add SYS_ADMIN"]),
        "seccomp": (ROOT, [confine.refusing("mount", errno.EPERM)],
                    ["seccomp filter", "seccomp=unconfined"]),
        "confined helper": (USER, [helper_profile, confine.refusing("mount", errno.EACCES)],
                            ["its AppArmor profile", "/etc/apparmor.d/local/fusermount3"]),
        "apparmor": (ROOT, [confine.covered("/proc/self/attr", current=profile),
                            confine.refusing("mount", errno.EACCES)],
                     ["AppArmor profile 'docker-default'", "apparmor=unconfined"]),
    }


@pytest.mark.parametrize("machine", [
    "no device", "closed device", "no helper", "plain helper", "no new privileges", "no capability",
    "user without capability", "seccomp", "confined helper", "apparmor",
])
def test_doctor_mount_and_run_name_the_cause_and_the_fix(rcufs, mountpoint, scratch, machine):
    user, steps, phrases = machines(scratch)[machine]
    path = mountpoint(user)
    attempts = [(["doctor"], 1), (["mount", "-f", path], 1)]
    if machine != "apparmor":  # the made-up profile is one process's, and these two fork
        attempts += [(["mount", path], 1), (["run", "touch", path / "ran"], 125)]
    for words, status in attempts:
        done = ROOT.run(rcufs, *words, check=False, stderr=subprocess.STDOUT,
                        env={"TMPDIR": path}, **confine.confined(user, *steps))
        assert done.returncode == status
        for phrase in phrases:
            assert phrase in done.stdout, words
        assert not os.listdir(path)


@pytest.mark.parametrize("settings, call, code, fix", [
    ({}, "unshare", errno.ENOSPC, "user.max_user_namespaces="),
    ({}, "unshare", errno.EPERM, "seccomp=unconfined"),
    ({"unprivileged_userns_clone": "0"}, "unshare", errno.EPERM, "unprivileged_userns_clone=1"),
    ({"apparmor_restrict_unprivileged_userns": "1"}, "unshare", errno.EACCES,
     "apparmor_restrict_unprivileged_userns=0"),
    ({"apparmor_restrict_unprivileged_userns": "1"}, "mount", errno.EACCES,
     "apparmor_restrict_unprivileged_userns=0"),
])
def test_a_closed_user_namespace_is_explained(rcufs, settings, call, code, fix):
    steps = [confine.no_helper, confine.covered("/proc/sys/kernel", **settings),
             confine.refusing(call, code)]
    if call == "mount":
        steps.insert(0, confine.covered("/proc/self/attr", current="unprivileged_userns (enforce)"))
    for words, status in [(["doctor"], 1), (["run", "true"], 125)]:
        done = ROOT.run(rcufs, *words, check=False, stderr=subprocess.STDOUT,
                        **confine.confined(USER, *steps))
        assert done.returncode == status
        assert fix in done.stdout.partition("user namespace: ")[2]


def test_a_chroot_is_named_as_what_forbids_a_user_namespace(rcufs, scratch):
    needed = [str(path)[1:] for path in (rcufs.parent, *harness.library_directories(rcufs))]

    def enter():
        for name in ["bin", "dev", "lib", "lib64", "proc", "usr", *needed]:
            if os.path.exists("/" + name):
                (scratch / name).mkdir(parents=True)
                harness.sys_mount("/" + name, scratch / name,
                                  flags=harness.MS_BIND | harness.MS_REC)
        os.chroot(scratch)

    done = ROOT.run(rcufs, "doctor", check=False,
                    **confine.confined(USER, confine.no_helper, enter))
    assert done.returncode == 1 and "pivot_root" in done.stdout


def test_without_mtab_the_helper_mounts_only_what_need_not_be_removed(rcufs, mountpoint):
    path = mountpoint(USER)
    passwd = Path("/etc/passwd").read_text()
    script = '"$0" run echo ran; "$0" doctor; "$0" "$1" && "$0" unmount "$1" 2>&1; ' \
             '"$0" stats --json "$1"'
    done = ROOT.run("sh", "-c", script, rcufs, path,
                    **confine.confined(USER, confine.covered("/etc", passwd=passwd)))
    lines = done.stdout.splitlines()
    os.kill(json.loads(lines[-1])["pid"], signal.SIGKILL)
    assert (lines[0], done.stderr) == ("ran", "")
    assert lines.count("    fix: sudo ln -s ../proc/self/mounts /etc/mtab") == 2


def test_allow_other_needs_user_allow_other(rcufs, mountpoint, scratch):
    def attempt(setting, *words):
        return ROOT.run(rcufs, *words, check=False, stderr=subprocess.STDOUT, **confine.confined(
            USER, confine.replaced("/etc/fuse.conf", setting, scratch)))

    fix = "echo user_allow_other | sudo tee -a /etc/fuse.conf"
    for words, status in [(["doctor"], 0), ([mountpoint(USER), "-o", "allow_other"], 1),
                          (["run", "-o", "allow_root", "true"], 125)]:
        done = attempt("", *words)
        assert done.returncode == status and fix in done.stdout
    assert "-o allow_other: works" in attempt("user_allow_other\n", "doctor").stdout
    done = attempt("user_allow_other\n", "run", "-o", "allow_other", "sh", "-c", "findmnt $TMPDIR")
    assert "allow_other" in done.stdout


def test_a_mount_point_that_is_not_the_users_is_explained(rcufs, mountpoint):
    done = USER.run(rcufs, mountpoint(ROOT), check=False)
    assert done.returncode == 1 and "a directory that you own" in done.stderr


def test_a_descriptor_mounted_with_relatime_still_keeps_no_access_times(rcufs, mountpoint):
    harness.need_root("to mount on the daemon's behalf")
    path = mountpoint()
    with open("/dev/fuse", "r+b", buffering=0) as device:
        fd = device.fileno()
        harness.sys_mount("rcufs", path, "fuse.rcufs",
                          options=f"fd={fd},rootmode=40000,user_id=0,group_id=0")
        ROOT.run(rcufs, f"/dev/fd/{fd}", pass_fds=[fd])
    script = ("echo kept > f; touch -ad @5 f; dd if=f iflag=direct of=/dev/null bs=4k; "
              "stat -c %X f; findmnt -no VFS-OPTIONS .")
    assert ROOT.run("sh", "-c", script, cwd=path).stdout == "5\nrw,relatime\n"
    ROOT.run(rcufs, "unmount", path)
