"""What the command says in a container that cannot mount."""

import pytest

import confine
import harness
from harness import OTHER, ROOT, USER

GVISOR_VERSIONS = ["Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n",
                   "Linux version 4.19.0-gvisor #1 SMP\n"]


@pytest.fixture
def inside_container(namespace, rcufs, scratch):
    """inside_container(WORD..., files={}, env={}) runs the command with no /dev/fuse.

    The root directory is new, so the marks of a container that runs these tests are not in it.
    """
    harness.need_root("to make a root directory")
    harness.need_programs("bwrap")

    def run(*words, files={}, env={}, binds=()):
        prefix = ["bwrap", "--clearenv", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in ("/usr", "/lib", "/lib64", rcufs, *harness.library_directories(rcufs)):
            prefix += ["--ro-bind-try", path, path]
        for number, (path, text) in enumerate(files.items()):
            (scratch / f"file{number}").write_text(text)
            prefix += ["--ro-bind", scratch / f"file{number}", path]
        for name, value in env.items():
            prefix += ["--setenv", name, value]
        return ROOT.run(*prefix, *binds, rcufs, *words, check=False)
    return run


@pytest.mark.parametrize("marks, advice", [
    ({"files": {"/.dockerenv": ""}}, "volume-driver=rcufs"),
    ({"files": {"/run/.containerenv": ""}, "env": {"container": "podman"}}, "containers.conf"),
    ({"files": {"/.dockerenv": ""}, "env": {"KUBERNETES_SERVICE_HOST": "x"}}, "add the sidecar"),
    ({"files": {"/.dockerenv": "", "/proc/version": GVISOR_VERSIONS[0]}}, "another runtime"),
    ({"env": {"container": "lxc"}}, "bind one of its directories"),
    ({}, "One working route is enough"),
], ids=["docker", "podman", "kubernetes", "gvisor", "other", "none"])
def test_doctor_ends_with_the_way_in_that_fits(inside_container, marks, advice):
    done = inside_container("doctor", **marks)
    assert done.returncode == 1 and advice in done.stdout.splitlines()[-1]


def test_doctor_points_to_a_volume_that_the_container_already_has(inside_container, mount):
    done = inside_container("doctor", files={"/.dockerenv": ""},
                            binds=["--bind", mount().path, "/data"])
    assert done.stdout.endswith("the commands work on '/data'.\n")


@pytest.mark.parametrize("version", GVISOR_VERSIONS, ids=["old", "new"])
def test_under_gvisor_no_command_says_that_the_path_is_not_rcufs(rcufs, tmpfs, scratch, version):
    """As a volume does under gVisor, tmpfs refuses the ioctl."""
    path = tmpfs().path
    sandbox = confine.confined(ROOT, confine.replaced("/proc/version", version, scratch))
    for words in (["stats", path], ["snapshot", path, "s"], ["clone", path, path / "copy"],
                  ["crash", path], ["unmount", path]):
        done = ROOT.run(rcufs, *words, check=False, **sandbox)
        assert done.returncode == 1 and "gVisor" in done.stderr and " not on " not in done.stderr


@pytest.mark.parametrize("option", ["delegate", ""])
def test_delegate_lets_the_top_directorys_owner_crash_and_nothing_more(mount, rcufs, option):
    harness.need_root("to mount for other users")
    path = mount(f"crash=strict,uid={USER.uid},{option}").path
    for words in (["sync"], ["crash"], ["fault", "--clear"]):
        assert USER.run(rcufs, *words, path, check=False).returncode == (0 if option else 1)
        assert "permission denied" in OTHER.run(rcufs, *words, path, check=False).stderr
    for words in (["resize", path, "1g"], ["save", path, "/dev/stdout"]):
        assert "permission denied" in USER.run(rcufs, *words, check=False).stderr
