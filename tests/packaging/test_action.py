"""The GitHub Action's steps, run as GitHub's runner would run them."""

import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

import manual
from harness import (IS_ROOT, ME, OTHER, ROOT, SOURCE, as_root, as_user, is_mounted, mounts_under,
                     need_programs, need_root)

ACTION = yaml.safe_load((SOURCE / "action.yml").read_text())


class Job:
    """One use of the action. The files' values are kept in state, output and env."""

    def __init__(self, home, user, path, inputs):
        self.home, self.user = home, user
        self.environment = {
            "PATH": f"{home}/bin:{path}", "HOME": home, "RUNNER_TEMP": home / "temp",
            **{f"INPUT_{name.upper()}": inputs.get(name, "") for name in ACTION["inputs"]}}
        assert set(inputs) <= set(ACTION["inputs"])
        self.result = self._step("main", "success", {})

    def _step(self, which, status, state):
        files = {name: self.home / f"temp/{name}"
                 for name in ("state", "output", "env", "path")}
        self.user.call(lambda: [file.write_text("") for file in files.values()])
        result = self.user.run(
            shutil.which("node"), self.home / "action" / ACTION["runs"][which], check=False,
            cwd=self.home / "workspace",
            env={**self.environment, "INPUT_JOB_STATUS": status,
                 **{f"STATE_{key}": value for key, value in state.items()},
                 **{f"GITHUB_{name.upper()}": file for name, file in files.items()}})
        for directory in files.pop("path").read_text().splitlines():
            self.environment["PATH"] = f"{directory}:{self.environment['PATH']}"
        for name, file in files.items():
            setattr(self, name, dict(line.split("=", 1) for line in file.read_text().splitlines()))
        return result

    def sh(self, script):
        assert self.result.returncode == 0, self.result
        return self.user.run("sh", "-ec", script, cwd=self.env["RCUFS_DIR"]).stdout

    def finish(self, status="success"):
        result = self._step("post", status, self.state)
        assert mounts_under(self.home) == []
        return result


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def home(mountpoint, user):
    need_programs("node")
    home = mountpoint(user)
    (home / "action").mkdir()
    ME.run("cp", "-r", "--parents", "integrations/github", "scripts/common.sh", home / "action",
           cwd=SOURCE)
    ME.run("chmod", "-R", "a+rX", home)
    user.run("mkdir", "temp", "workspace", "bin", cwd=home)
    script(home / "bin/sudo", '[ "$1" != -n ] || shift; exec "$@"')
    if not IS_ROOT:
        yield home
        return
    # This file stands in for the machine's, and the user's right to write it for sudo.
    user.run("sh", "-c", "printf '#user_allow_other' >fuse.conf", cwd=home)
    ME.run("mount", "--bind", home / "fuse.conf", "/etc/fuse.conf")
    yield home
    ME.run("umount", "/etc/fuse.conf")


@pytest.fixture
def job(home, user, path):
    return lambda **inputs: Job(home, user, path, inputs)


def test_the_job_gets_a_mount_that_goes_at_its_end(job, home):
    first = job(options="size=3m")
    assert first.sh("findmnt -no FSTYPE,SIZE .").split() == ["fuse.rcufs", "3M"]
    assert first.output == {"path": first.env["RCUFS_DIR"]}
    assert Path(first.output["path"]).parent == home / "temp"
    assert first.finish().returncode == 0


@as_user
def test_the_example_keeps_files_from_jobs_that_succeed(job, home):
    [workflow] = map(yaml.safe_load, manual.blocks("ci.md", "GitHub Actions", "yaml"))
    _, cache, step, _ = workflow["jobs"]["test"]["steps"]
    assert cache["with"]["path"].split() == [step["with"]["keep"], step["with"]["cache"]]
    for status, before in [("success", ""), ("failure", "success\n"), ("cancelled", "success\n"),
                           ("success", "success\n")]:
        each = job(**step["with"])
        assert each.sh(f"ls; touch {status}") == before
        assert each.finish(status).returncode == 0
    assert (home / "ccache.tar.zst").exists()


@as_user
def test_a_corrupt_archive_costs_a_warning_and_is_replaced(job, home, user):
    user.run("sh", "-c", "seq 1000 >workspace/kept.tar", cwd=home)
    each = job(keep="kept.tar")
    assert each.result.stdout.startswith("::warning ")
    assert each.sh("ls; touch new") == ""
    each.finish()
    with tarfile.open(home / "workspace/kept.tar") as archive:
        assert "./new" in archive.getnames()


@as_user
def test_odd_paths_stay_text(job, home):
    inputs = {"path": "-a $(b), 'c'", "keep": 'new/d,ro "e" \\ `f`.tar'}
    for before in ("", "file\n"):
        each = job(**inputs)
        assert is_mounted(home / "workspace" / inputs["path"])
        assert each.sh("ls; touch file") == before
        assert each.finish().returncode == 0


@as_user
def test_a_process_that_the_job_left_does_not_keep_the_mount(job, user):
    each = job(keep="kept.tar")
    left = user.popen("sh", "-c", "echo; exec sleep 60", cwd=each.env["RCUFS_DIR"], stdout=-1)
    left.stdout.readline()
    try:
        assert each.finish().returncode == 0
    finally:
        left.kill()
        left.communicate()


@as_user
def test_a_failed_save_fails_the_job_and_still_unmounts(job, home):
    each = job(keep="cache/kept.tar")
    (home / "workspace/cache").rmdir()
    result = each.finish()
    assert result.returncode == 1 and "kept.tar" in result.stderr


@as_user
@pytest.mark.parametrize("inputs, cause", [
    ({"options": "size=much"}, "much"),
    ({"options": "size=much", "keep": "../action/scripts/common.sh"}, "much"),
    ({"path": "../action"}, "would hide the files"),
    ({"path": "a\nOTHER=b"}, "must be one line"),
    ({"path": "a", "keep": "a/kept.tar"}, "outside the mount"),
    ({"keep": "."}, "not a directory"),
    ({"path": "a", "cache": "a/b"}, "outside the mount"),
    ({"binary": "missing"}, "names no file"),
    ({"binary": "/bin/true"}, "not an rcufs"),
])
def test_a_bad_input_fails_with_its_cause_and_mounts_nothing(job, inputs, cause):
    each = job(**inputs)
    assert each.result.returncode != 0
    assert cause in each.result.stdout + each.result.stderr
    assert "::warning" not in each.result.stdout
    assert each.env == {}
    assert each.finish("failure").returncode == 0


@as_user
def test_sudo_steps_and_containers_use_the_mount(job, home):
    need_root("to act as sudo and as Docker's engine")
    need_programs("bwrap")
    for before in ("", "by-container\nby-sudo\n"):
        each = job(keep="kept.tar")
        assert each.sh("ls") == before
        ROOT.run("touch", "by-sudo", cwd=each.env["RCUFS_DIR"])
        # The runner gives a container action all of RUNNER_TEMP.
        ROOT.run("bwrap", "--bind", "/", "/", "--bind", home / "temp", "/mnt", "touch",
                 f"/mnt/{Path(each.env['RCUFS_DIR']).name}/by-container")
        assert OTHER.run("ls", each.env["RCUFS_DIR"]).stdout == "by-container\nby-sudo\n"
        assert each.finish().returncode == 0
    assert (home / "fuse.conf").read_text().split() == ["#user_allow_other", "user_allow_other"]


@as_user
def test_a_runner_without_sudo_gets_a_mount_of_its_own_and_a_notice(job, home):
    need_root("to replace /etc/fuse.conf")
    script(home / "bin/sudo", "exit 1")
    each = job()
    assert "::notice " in each.result.stdout and each.sh("touch file; ls") == "file\n"
    assert each.finish().returncode == 0


@pytest.fixture
def tools(home):
    """A PATH with neither rcufs nor apt-get."""
    (home / "tools").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("rcufs", "apt-get"):
            (home / "tools" / program.name).symlink_to(program)
    return home / "tools"


@as_user
def test_a_given_binary_is_used_and_nothing_is_built(home, user, rcufs, tools):
    shutil.copyfile(rcufs, home / "workspace/artifact")
    each = Job(home, user, tools, {"binary": "artifact"})
    assert each.sh("findmnt -no FSTYPE .") == "fuse.rcufs\n"
    assert shutil.which("rcufs", path=each.environment["PATH"])
    assert each.finish().returncode == 0


@as_root
def test_the_package_is_built_only_when_the_cache_has_none_that_fits(home, user, rcufs, tools):
    """test_install.py tries the real package. Here it is the command itself."""
    script(home / "action/scripts/package",
           f'[ "$1" = deb ] && echo >>{home}/builds && echo {rcufs}')
    script(tools / "apt-get", f'[ "$2" = install ] && [ -s "$4" ] && install "$4" {tools}/rcufs')

    def builds(**inputs):
        (home / "builds").write_text("")
        each = Job(home, user, tools, inputs)
        assert each.sh("findmnt -no FSTYPE .") == "fuse.rcufs\n"
        assert each.finish().returncode == 0
        (tools / "rcufs").unlink()
        return len((home / "builds").read_text())
    assert [builds(), builds(cache="~/cache"), builds(cache="~/cache")] == [1, 1, 0]
    (home / "action/new.c").write_text("")
    assert [builds(cache="~/cache"), builds(cache="~/cache")] == [1, 0]
    [package] = (home / "cache").iterdir()
    package.write_text("")
    assert [builds(cache="~/cache"), builds(cache="~/cache")] == [1, 0]
