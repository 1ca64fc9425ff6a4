"""The GitHub Action's steps, run as GitHub's runner would run them."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

import manual
from harness import ME, SOURCE, as_root, as_user, is_mounted, mounts_under, need_programs

ACTION = yaml.safe_load((SOURCE / "action.yml").read_text())


class Job:
    """One use of the action. The files' values are kept in state, output and env."""

    def __init__(self, home, user, path, inputs):
        self.home, self.user = home, user
        self.environment = {
            "PATH": path, "HOME": home, "RUNNER_TEMP": home / "temp",
            **{f"INPUT_{name.upper()}": inputs.get(name, "") for name in ACTION["inputs"]}}
        assert set(inputs) <= set(ACTION["inputs"])
        self.result = self._step("main", "success", {})

    def _step(self, which, status, state):
        files = {name: self.home / f"temp/{name}" for name in ("state", "output", "env")}
        self.user.call(lambda: [file.write_text("") for file in files.values()])
        result = self.user.run(
            shutil.which("node"), self.home / "action" / ACTION["runs"][which], check=False,
            cwd=self.home / "workspace",
            env={**self.environment, "INPUT_JOB_STATUS": status,
                 **{f"STATE_{key}": value for key, value in state.items()},
                 **{f"GITHUB_{name.upper()}": file for name, file in files.items()}})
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


@pytest.fixture
def home(mountpoint, user):
    need_programs("node")
    home = mountpoint(user)
    (home / "action").mkdir()
    ME.run("cp", "-r", "--parents", "integrations/github", "scripts/common.sh", home / "action",
           cwd=SOURCE)
    ME.run("chmod", "-R", "a+rX", home)
    user.run("mkdir", "temp", "workspace", cwd=home)
    return home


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
    [workflow, _] = map(yaml.safe_load, manual.blocks("ci.md", "GitHub Actions", "yaml"))
    _, cache, step, _ = workflow["jobs"]["test"]["steps"]
    assert cache["with"]["path"] == step["with"]["keep"]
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
])
def test_a_bad_input_fails_with_its_cause_and_mounts_nothing(job, inputs, cause):
    each = job(**inputs)
    assert each.result.returncode != 0
    assert cause in each.result.stdout + each.result.stderr
    assert "::warning" not in each.result.stdout
    assert each.env == {}
    assert each.finish("failure").returncode == 0


@as_root
def test_rcufs_is_installed_from_its_package_when_it_is_missing(home, user, rcufs):
    """test_install.py tries the real package. Here it is the command itself."""
    tools = home / "tools"
    tools.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("rcufs", "apt-get"):
            (tools / program.name).symlink_to(program)
    for script, body in {
            home / "action/scripts/package": f'[ "$1" = deb ] && echo {rcufs}',
            tools / "apt-get": f'[ "$2" = install ] && cp "$4" {tools}'}.items():
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)
    each = Job(home, user, tools, {})
    assert each.sh("findmnt -no FSTYPE .") == "fuse.rcufs\n"
    assert os.path.exists(tools / "rcufs")
    assert each.finish().returncode == 0
