"""A mount that is made in one PID namespace and served from another, as by a CSI driver."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest
import yaml

import harness
from acls import check_that_acls_hold_beside_a_writer
from harness import OTHER, ROOT, USER

MANIFEST = harness.SOURCE / "integrations/kubernetes/job.yaml"
[SIDECAR] = yaml.safe_load(MANIFEST.read_text())["spec"]["template"]["spec"]["initContainers"]
CONTAINER = ["unshare", "--pid", "--kill-child", "--mount-proc"]

COMMANDS = """
    mkdir tree; echo clean >tree/file
    rcufs snapshot tree clean; rcufs clone tree copy
    echo dirty >tree/file; rcufs diff tree clean; rcufs rollback tree clean; cat tree/file copy/file
    rcufs save . /dev/stdout | rcufs load /dev/stdin loaded; ls loaded
    rcufs fault . --op write --errno EIO; rcufs fault --clear .
    rcufs remove tree copy loaded; ls
"""


def becoming(user):
    return ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups",
            "--bounding-set=-all", "--no-new-privs"]


@pytest.fixture
def pod(rcufs, mountpoint):
    """pod(node, sidecar) mounts as the plugin does, and serves as the manifest says.

    Each argument is the prefix of that side's command. Returns a Place.
    """
    harness.need_root("to mount on the daemon's behalf")
    harness.need_programs("unshare", "setpriv")
    words = SIDECAR["command"]
    arguments = words[words.index("/usr/bin/rcufs") + 1:]

    def end(starter):
        """As in a pod, the daemon gets SIGTERM while its mount is still there."""
        for pid in [starter.pid, *harness.descendants(starter.pid)]:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{pid}/comm").read_text() == "rcufs\n":
                    os.kill(pid, signal.SIGTERM)
        assert starter.wait(10 * harness.TIME_SCALE) == 0

    with contextlib.ExitStack() as started:
        def start(node, sidecar):
            path = mountpoint()
            with open("/dev/fuse", "r+b", buffering=0) as device:
                ROOT.run(*node, "mount", "-i", "-t", "fuse", "work", path, "-o",
                         "nodev,nosuid,allow_other,default_permissions,rootmode=40000,user_id=0,"
                         "group_id=0,fd=0", stdin=device)
                starter = ROOT.popen("sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh", *sidecar,
                                     *becoming(USER), rcufs, *arguments, stdin=device)
            started.callback(end, starter)
            USER.run(rcufs, *SIDECAR["startupProbe"]["exec"]["command"][1:-1], path)
            return harness.Place(path, ROOT)
        yield start


def run_in(place, rcufs, prefix, script, **options):
    return place.run(*prefix, "bash", "-euo", "pipefail", "-c", script,
                     env={"PATH": f"{rcufs.parent}:{os.environ['PATH']}"}, **options)


@pytest.mark.parametrize("node", [[], ["unshare", "--pid", "--fork"]],
                         ids=["driver with the host's pids", "driver with its own"])
def test_the_owner_and_root_run_every_command_and_others_gain_nothing(pod, rcufs, node):
    place = pod(node, CONTAINER)
    for prefix in ([], [*CONTAINER, *becoming(USER)]):
        assert run_in(place, rcufs, prefix, COMMANDS).stdout.split() == [
            "M", "file", "clean", "clean", "copy", "tree"]

    place.sh("mkdir -m 777 open")
    for command in ("snapshot open s", "clone open open/copy", "resize . 2g", "fault --clear ."):
        refused = run_in(place, rcufs, [*CONTAINER, *becoming(OTHER)], f"rcufs {command}",
                         check=False)
        assert refused.returncode == 1 and "permission denied" in refused.stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize("handed_over", [True, False], ids=["handed over", "foreign proc"])
@pytest.mark.write_through
def test_the_daemon_looks_no_caller_up_under_a_number_from_elsewhere(
        pod, mount, rcufs, scratch, handed_over):
    """Either the requests or /proc number processes for another namespace than the daemon's."""
    harness.need_programs("strace")
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", scratch / "trace",
              "-e", "trace=%file,pidfd_open,getsid,kill"]
    if handed_over:
        place = pod([], [*CONTAINER, *tracer])
        prefix = []
    else:
        place = mount(prefix=["unshare", "--pid", "--kill-child", *tracer])
        prefix = ["nsenter", f"--pid=/proc/{place.pid}/ns/pid_for_children"]
    run_in(place, rcufs, prefix, COMMANDS + f"""
        touch setgid; chown {OTHER.uid}:7 setgid; chmod 2666 setgid
        {" ".join(becoming(OTHER))} sh -c 'echo text >>setgid'
        dd if=/dev/zero of=steady bs=1 count=5000
    """)
    trace = (scratch / "trace").read_text()
    assert "/proc/self/mountinfo" in trace
    # The daemon does watch a notifier of its own through /proc/PID/status.
    assert re.findall(r'"/proc/\d+/(?!status)[^"]*', trace) == []
    assert not handed_over or re.findall(r"(?:pidfd_open|getsid|kill)\([1-9]\d*", trace) == []


def test_acls_hold_beside_a_writer(pod):
    pod([], CONTAINER).call(check_that_acls_hold_beside_a_writer, ".", os.O_APPEND)


def test_an_owner_in_the_daemons_pid_namespace_is_still_held_to_its_mounts(pod, rcufs):
    place = pod([], [])
    place.sh("mkdir -p tree/point")
    refused = run_in(place, rcufs, ["unshare", "--mount"],
                     "mount -t tmpfs none tree/point; rcufs remove tree", check=False)
    assert refused.returncode == 1 and os.listdir(place.path / "tree") == ["point"]


def test_unmount_does_not_wait_for_a_process_that_has_the_daemons_number(pod, rcufs):
    """The daemon is process 1 of its namespace, and process 1 here never ends."""
    place = pod([], ["unshare", "--pid", "--kill-child"])
    ROOT.run(rcufs, "unmount", place.path)
    assert not harness.is_mounted(place.path)
