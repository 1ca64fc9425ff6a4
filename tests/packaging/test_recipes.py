"""The recipes of docs/ci.md, run as they are written."""

import os

import pytest

import manual
from harness import ROOT, USER, Place, library_directories, mounts_under, need_programs, need_root

FUSE_MAGIC = 0x65735546

# Takes the options that the recipe gives, and refuses any other.
DOCKER = r"""#!/bin/bash
set -eu
[[ $1 == run ]]
shift
options=()
while [[ $1 == -* ]]; do
    case "$1 $2" in
    "--rm "*) shift; continue ;;
    "--cap-drop ALL" | "--network none" | "--user $(id -u):$(id -g)") ;;
    "-e "*) options+=(--setenv "${2%%=*}" "${2#*=}") ;;
    "-v "*:ro) IFS=: read -r from to _ <<<"$2"; options+=(--ro-bind "$from" "$to") ;;
    "-v "*) options+=(--bind "${2%%:*}" "${2#*:}") ;;
    *) echo "unknown option $1 $2" >&2; exit 125 ;;
    esac
    shift 2
done
exec bwrap --unshare-all --cap-drop ALL --clearenv --setenv PATH /usr/local/bin:/usr/bin \
    --ro-bind /usr /usr --tmpfs /usr/local --symlink usr/bin /bin --symlink usr/lib /lib \
    --symlink usr/lib64 /lib64 --proc /proc --dev /dev $LIBRARIES "${options[@]}" "${@:2}"
"""


def recipe(heading):
    return manual.blocks("ci.md", heading, "sh")


@pytest.fixture
def project(mountpoint, user):
    need_programs("make")
    return Place(mountpoint(user), user)


def test_a_container_without_privileges_rolls_back_its_part_of_a_hosts_mount(
        mountpoint, scratch, rcufs, path):
    need_root("to mount for another user")
    need_programs("bwrap", "make")
    host, job = recipe("A host's mount in unprivileged containers")
    (scratch / "docker").write_text(DOCKER)
    (scratch / "docker").chmod(0o755)
    (scratch / "fixture").mkdir()
    (scratch / "fixture/data").write_text("clean\n")
    (scratch / "fixture/Makefile").write_text(
        "check:\n\t@test ! -e /dev/fuse && grep -q 'CapEff:.0*$$' /proc/self/status\n"
        "\t@cat data; ls; echo dirty >data; touch litter\n")
    ROOT.run("tar", "-caf", "fixture.tar.zst", "-C", "fixture", ".", cwd=scratch)
    pool = mountpoint()
    # The command under test stands in for the static one, so it needs its libraries.
    others = library_directories(rcufs)
    env = {"PATH": f"{scratch}:{path}", "POOL": pool, "RCUFS": rcufs, "IMAGE": "image",
           "MAKEFLAGS": "", "LIBRARIES": " ".join(f"--ro-bind {each} {each}" for each in others)}

    ROOT.run("sh", "-ec", host, cwd=scratch, env=env)
    output = USER.run("sh", "-ec", job, cwd=scratch, env=env).stdout
    assert [line for line in output.splitlines() if not line.startswith("make")] == [
        "clean", "Makefile", "data"] * 2
    assert os.listdir(pool) == ["fixture"]
    assert (pool / "fixture/data").read_text() == "clean\n"
    ROOT.run(rcufs, "unmount", pool)


def test_a_build_directory_is_kept_past_a_failed_job_and_a_corrupt_cache(project, path):
    [script] = recipe("A build directory kept between jobs")
    cache = project.path / "build.tar.zst"
    (project.path / "Makefile").write_text(
        "all:\n\t@findmnt -no FSTYPE build; echo $$JOB >>build/jobs; cat build/jobs\n"
        "\t@touch $$TMPDIR/temporary; ls build; test $$JOB != bad\n")
    temporary = project.path.parent

    def job(name):
        result = project.run("sh", "-ec", script, check=False,
                             env={"PATH": path, "JOB": name, "TMPDIR": temporary})
        kind, *jobs, listing = result.stdout.split()
        assert (kind, listing) == ("fuse.rcufs", "jobs"), result
        return result.returncode, jobs, "without the cache" in result.stderr

    assert job("first") == (0, ["first"], False)
    assert job("bad") == (2, ["first", "bad"], False)
    assert job("second") == (0, ["first", "second"], False)
    os.truncate(cache, cache.stat().st_size // 2)
    assert job("bad") == (2, ["bad"], True)
    assert job("third") == (0, ["third"], True)
    assert job("fourth") == (0, ["third", "fourth"], False)
    assert sorted(os.listdir(project.path)) == ["Makefile", cache.name]


def test_a_checkout_moves_into_memory_and_is_left_as_it_was(project, path):
    [script] = recipe("A checkout moved into memory")
    project.sh(r"""
        echo source >file
        printf 'check:\n\t(stat -fc %%t .; pwd; cat file) >report.xml; rm file; false\n' >Makefile
    """)
    assert project.run("sh", "-ec", script, env={"PATH": path}, check=False).returncode == 2
    assert project.sh("cat report.xml") == f"{FUSE_MAGIC:x}\n{project.path}\nsource\n"
    assert sorted(os.listdir(project.path)) == ["Makefile", "file", "report.xml"]
    assert mounts_under(project.path) == []


def test_the_examples_of_workspaces_do_what_their_comments_say(project, path):
    [jobs] = manual.blocks("workspaces.md", "Workspaces", "sh")
    [mount] = manual.blocks("workspaces.md", "As a mount", "sh")
    project.sh(r"""
        mkdir -p project/src; cd project; touch src/file; echo old >config.ini
        printf 'all:\ncheck:\n\ttouch report.xml litter\n' >Makefile
        echo 'echo once >>log' >migrate; chmod +x migrate
    """)
    assert project.run("sh", "-ec", jobs, env={"PATH": path}).stdout.endswith("\nM log\n")
    project.run("sh", "-ec", mount.replace("/tmp/try", f"{project.path}/try"), env={"PATH": path})
    assert project.sh("cd project; LC_ALL=C ls . src; cat log config.ini").split() == [
        ".:", "Makefile", "config.ini", "log", "migrate", "report.xml", "src", "src:", "file",
        "once", "new"]
