"""`rcufs run --over` and `rcufs crashtest --over`: a job in a private workspace."""

import dataclasses
import os
import re
import subprocess
import tarfile

import pytest

import trees
from harness import OTHER, ROOT, USER, Place, as_root, as_user
from workspaces import TREE, describe


class Checkout(Place):
    def __init__(self, path, user, rcufs):
        super().__init__(path, user)
        self.rcufs = rcufs
        self.sh(TREE)

    def job(self, script, *flags, **options):
        return self.run(self.rcufs, "run", "--over", self.path, *flags, "sh", "-ec", script,
                        check=False, **options)

    def job_meanwhile(self, script, outside, *flags, then=":", **options):
        """Runs script in the job, outside on the disk, and then the job's second part."""
        process = self.user.popen(self.rcufs, "run", "--over", ".", *flags, "sh", "-ec",
                                  f"{script}; echo; read x; {then}", cwd=self.path, text=True,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                  stderr=subprocess.PIPE, **options)
        assert process.stdout.readline(), process.stderr.read()
        self.sh(outside)
        said = process.communicate("\n")[1]
        return process.returncode, said


@pytest.fixture
def checkout(mountpoint, user, rcufs):
    return Checkout(mountpoint(user), user, rcufs)


def test_the_job_wrecks_only_its_own_view_and_is_told_what_it_did(checkout):
    before = describe(checkout)
    result = checkout.job('pwd; cat c; cd "$RCUFS_DIR"; rm -r src; mkdir -p out/a; '
                          'touch out/a/b out-x top; exit 3', cwd=checkout.path / "src/deep")
    assert (result.returncode, result.stdout) == (3, f"{checkout.path}/src/deep\ndeep\n")
    assert result.stderr.replace("rcufs: ", "").splitlines() == [
        f"the job changed these in '{checkout.path}':",
        "  A out/ (2 inside)", "  A out-x", "  D src/ (5 inside)", "  M top", "discarded"]
    assert describe(checkout) == before


@as_user
def test_the_summary_stays_short(checkout):
    lines = checkout.job("seq 100 | xargs touch").stderr.splitlines()
    assert len(lines) == 13 and "90 added" in lines[-2]


@as_user
def test_tmpdir_is_never_in_the_workspace(checkout):
    for given, wanted in (("/var/tmp", "/var/tmp"), (checkout.path / "src", "/tmp")):
        result = checkout.job('echo "$TMPDIR"', env={"TMPDIR": given})
        assert result.stdout == f"{wanted}\n" and "changed nothing" in result.stderr


@pytest.mark.parametrize("ending, status", [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_keep_writes_its_paths_whatever_the_status_and_apply_the_rest_on_success(
        checkout, ending, status):
    result = checkout.job(f"mkdir out; echo x | tee out/report out/other top; {ending}", "--apply",
                          "--keep", "out/report", "--keep", checkout.path / "never made")
    assert result.returncode == status, result.stderr
    assert checkout.sh("ls out; cat top") == ("report\ntop\n" if status else "other\nreport\nx\n")


def test_what_cannot_be_applied_is_saved_in_an_archive(checkout, mount):
    status, said = checkout.job_meanwhile(
        "echo ours >>top; echo ours >>big; mkdir out; echo new | tee out/file report;"
        "rm -r src/deep",
        "echo theirs | tee top big", "--apply", "--keep", "report")
    assert status == 125 and "top: has changed on the disk too" in said
    assert checkout.sh("cat top report src/deep/c; ls | grep out || :") == "theirs\nnew\ndeep\n"
    archive = re.search(r"saved in '(.*)'", said)[1]
    with tarfile.open(archive) as tar:
        files = {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
    assert files.pop("./big.rcufs-partial").endswith(b"100000\nours\n")
    assert files == {"./top": b"top\nours\n", "./out/file": b"new\n",
                     "./.rcufs-removed": b"src/deep\0"}
    again = mount(f"base={checkout.path},load={archive}", checkout.user)
    assert "M top" in again.rcufs("diff", again.path, "base").stdout


@as_root
def test_the_archive_is_never_put_in_the_workspace(checkout):
    said = checkout.job_meanwhile("echo ours >top", "echo theirs >top", "--apply",
                                  env={"XDG_STATE_HOME": checkout.path / "empty"})[1]
    archive = re.search(r"saved in '(.*)'", said)[1]
    os.unlink(archive)
    assert not archive.startswith(str(checkout.path))


@as_user
def test_run_explains_a_file_that_changed_under_the_job(checkout):
    status, said = checkout.job_meanwhile(":", "echo edited >top", then="cat top")
    assert status == 1 and "cannot read 'top': it has changed on the disk" in said


@as_user
def test_files_of_other_users_and_groups_work_in_a_user_namespace(mountpoint, rcufs, user):
    stranger = Checkout(mountpoint(USER), USER, rcufs)
    ROOT.run("sh", "-ec", f"chown -R {OTHER.uid}:{OTHER.gid} .; chown 0:0 src/a empty; "
             "chgrp 0 top; chmod 600 src/a; chmod 700 empty", cwd=stranger.path)
    stranger.user = OTHER
    result = stranger.job("cat src/a || ls empty || echo more >>top", "--apply")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert stranger.sh("cat top") == "top\nmore\n"


@as_user
def test_a_group_that_cannot_be_kept_passes_no_right_to_another(checkout):
    ROOT.run("sh", "-ec", f"chown -R {OTHER.uid}:0 .; chmod 664 top src/a; chmod g+s src",
             cwd=checkout.path)
    checkout.user = OTHER
    assert checkout.job("echo more | tee -a top src/a", "--apply").returncode == 0
    assert checkout.sh("stat -c '%a %g' top src/a") == f"644 {OTHER.gid}\n664 0\n"


@as_user
@pytest.mark.parametrize("flags", [["--apply"], ["--keep", "moved", "--keep", "src/within"]],
                         ids=["all", "the new names"])
def test_a_move_passes_no_right_to_another_group(checkout, flags):
    ROOT.run("sh", "-ec", f"mkdir src/shared; chown -R {OTHER.uid}:0 .; chmod 640 top; "
             "chmod 750 src/deep; chmod 2770 src src/shared", cwd=checkout.path)
    checkout.user = dataclasses.replace(OTHER, groups=(0,))
    result = checkout.job("mkdir moved; mv top src/deep moved; echo more >>moved/top; "
                          "mv src/shared src/within", *flags)
    assert result.returncode == 0, result.stderr
    assert checkout.sh("stat -c '%a %g' moved/top moved/deep src/within").splitlines() == [
        f"600 {OTHER.gid}", f"700 {OTHER.gid}", "2770 0"]


@as_user
@pytest.mark.parametrize("path, job, named", [
    ("top", "echo more >>top", "top"),
    ("top", "mv top moved; echo more >>moved", "moved"),
    ("src", "mv src moved", "moved"),
], ids=["edited", "moved and edited", "moved directory"])
def test_an_acl_that_cannot_be_kept_is_not_dropped(checkout, path, job, named):
    checkout.sh(f"setfacl -m u:{OTHER.uid}:- {path}")
    result = checkout.job(job, "--apply")
    assert result.returncode == 125 and f"{named}: has an ACL" in result.stderr
    assert f"user:{OTHER.uid}:---" in checkout.sh(f"getfacl -n {path}")


@as_root
def test_jobs_that_apply_at_once_lose_no_change_in_silence(checkout):
    gate = f"{checkout.path}.gate"
    jobs = [ROOT.popen("flock", "-s", checkout.path, checkout.rcufs, "run", "--over", checkout.path,
                       "--apply", "sh", "-c", f'echo {n} >"$RCUFS_DIR/top"; echo; '
                       f"until [ -e {gate} ]; do sleep 0.01; done", stdout=subprocess.PIPE,
                       stderr=subprocess.DEVNULL) for n in range(4)]
    for job in jobs:
        job.stdout.readline()
    open(gate, "w").close()
    statuses = [job.communicate() and job.returncode for job in jobs]
    assert sorted(statuses) == [0, 125, 125, 125]
    assert checkout.sh("cat top") == f"{statuses.index(0)}\n"


@as_user
@pytest.mark.parametrize("flags, cause", [
    ("--apply", "need --over"), ("--keep x", "need --over"), ("--over . --at .", "no --at"),
    ("--over . -o base=.", "no -o base="), ("--over . --keep ../x", "is outside"),
    ("--over missing", "No such file"), ("--over top", "Not a directory")])
def test_a_misuse_is_refused_before_the_job_starts(checkout, flags, cause):
    result = checkout.run(checkout.rcufs, "run", *flags.split(), "echo", "ran", check=False)
    assert (result.returncode, result.stdout) == (125, "") and cause in result.stderr


@pytest.mark.parametrize("sync, status", [("sync new", 0), (":", 1)])
def test_crashtest_works_on_the_real_tree_from_a_subdirectory(checkout, sync, status):
    before = checkout.call(trees.contents)
    result = checkout.run(checkout.rcufs, "crashtest", "--over", "..", "--check",
                          "grep -qxE 'one|new' a && grep -qx two b", "sh", "-c",
                          f"echo new >new; {sync}; mv new a", cwd=checkout.path / "src",
                          check=False)
    assert result.returncode == status, result.stdout + result.stderr
    assert checkout.call(trees.contents) == before
