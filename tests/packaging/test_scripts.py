"""CI's closing line and the benchmark's verdicts tell the truth."""

import fcntl
import json
import subprocess

import pytest

from benchmark.results import Results
from benchmark.targets import verdicts
from harness import BUILD, ME, SOURCE, USER, need_programs, need_root

PASS, FAIL, SKIP = (f"<testcase>{mark}</testcase>" for mark in ("", "<failure/>", "<skipped/>"))


def reporting(cases, status):
    return f"step --junit r.xml tests sh -c 'echo \"<s>{cases}</s>\" >r.xml; exit {status}'"


@pytest.mark.parametrize("steps, ci, line", [
    ("step a true; step b true", "", "2 passed, 0 failed"),
    ("step a false; step b true", "", "1 passed, 1 failed"),
    ("step a true; false; step b true", "", "1 passed, 1 failed"),
    ("step a true; kill -TERM $$; step b true", "", "1 passed, 1 failed"),
    (reporting(PASS * 3 + FAIL * 2, 1), "", "3 passed, 2 failed"),
    (reporting(PASS, 139), "", "1 passed, 1 failed"),
    (reporting("", 0), "", "0 passed, 1 failed"),
    (reporting(PASS + SKIP, 0), "", "1 passed, 0 failed, 1 skipped"),
    (reporting(PASS + SKIP, 0), "true", "1 passed, 1 failed"),
    (reporting(PASS * 2, 0) + "; step --junit r.xml crash false", "", "2 passed, 1 failed"),
])
def test_the_last_line_counts_every_failure(scratch, steps, ci, line):
    result = ME.run("bash", "-c", f'source "$0"; tally_begin; {steps}',
                    SOURCE / "scripts/common.sh", cwd=scratch, env={"CI": ci}, check=False)
    assert result.stdout.splitlines()[-1] == line
    assert result.returncode == int(" 0 failed" not in line)


@pytest.fixture
def apt_get(scratch):
    """Starts common.sh's apt_get on an empty system in scratch, which has no sources."""
    need_programs("apt-get")
    need_root("to run apt-get without sudo")
    for name in ("etc/apt/apt.conf.d", "lists/partial", "archives/partial", "dpkg"):
        (scratch / name).mkdir(parents=True)
    (scratch / "dpkg/status").touch()
    (scratch / "etc/apt/sources.list").touch()
    (scratch / "apt.conf").write_text(f"""
        Dir "{scratch}"; Dir::State "{scratch}"; Dir::Cache "{scratch}";
        Dir::State::status "{scratch}/dpkg/status";
    """)
    return lambda *arguments: ME.popen(
        "bash", "-c", 'source "$0"; apt_get "$@"', SOURCE / "scripts/common.sh", *arguments,
        env={"APT_CONFIG": scratch / "apt.conf"}, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("command, lock", [
    ("update", "lists/lock"), ("install", "dpkg/lock-frontend"), ("clean", "archives/lock")])
def test_the_scripts_wait_for_each_of_apts_locks(apt_get, scratch, command, lock):
    with open(scratch / lock, "w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        process = apt_get(command)
        assert process.stderr.readline().startswith("Waiting for apt: ")
        assert process.poll() is None
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_any_other_failure_of_apt_ends_the_wait(apt_get):
    process = apt_get("install", "missing")
    assert "Unable to locate package missing" in process.communicate()[1]
    assert process.returncode == 1


@pytest.mark.parametrize("row, unit, samples, value, verdict", [
    ("untar-hogs", "ms", {"rcufs": [9, 10, 99], "bindfs": [30], "fuse-overlayfs": [50]}, 3, "met"),
    ("untar-hogs", "ms", {"rcufs": [10], "bindfs": [50], "fuse-overlayfs": [5]}, 0.5, "MISSED"),
    ("fio-random-8k", "MiB/s", {"rcufs": [9], "bindfs": [1], "fuse-overlayfs": [6]}, 1.5, "MISSED"),
    ("fio-random-8k", "MiB/s", {"rcufs": [90], "bindfs": [10], "other": [80]}, 9, "met"),
    ("fio-random-8k", "MiB/s", {"rcufs": [90], "tmpfs": [10]}, None, "not measured"),
])
def test_targets_compare_medians_with_the_better_peer(row, unit, samples, value, verdict):
    results = Results({})
    for contender, values in samples.items():
        for sample in values:
            results.add(row, unit, contender, sample)
    [target] = [target for target in verdicts(results)
                if target["target"] == f"{row} against the better peer"]
    assert (target["value"], target["verdict"]) == (value, verdict)


@pytest.fixture
def bench(namespace, scratch):
    """Runs a copy of the benchmark that an ordinary user can reach. Returns status and JSON."""
    ME.run("cp", "-r", SOURCE / "scripts", SOURCE / "integrations", scratch)
    (scratch / "build").mkdir()
    ME.run("cp", "--parents", "fs/cli/rcufs", "scripts/benchmark/driver", scratch / "build",
           cwd=BUILD)
    ME.run("chmod", "-R", "a+rX", scratch)

    def run(*arguments):
        result = USER.run("scripts/bench", "--build=build", "--json=out.json", "--seconds=0.01",
                          *arguments, cwd=scratch, check=False)
        assert "Traceback" not in result.stderr
        return result.returncode, json.loads((scratch / "out.json").read_text())
    return run


def test_an_ordinary_user_runs_the_benchmark_and_a_dead_peer_does_not_end_it(bench):
    status, results = bench("private-1", "--rounds=2", "--only=rcufs,tmpfs,one,dead",
                            "--variant=one=threads=1", "--peer=dead=missing")
    assert status == 0
    create = results["rows"]["private-1/create"]["contenders"]
    assert {name: len(cell["samples"]) for name, cell in create.items()} == {
        "rcufs": 2, "one": 2, "tmpfs": 2}
    assert create["rcufs"]["to_tmpfs"] == create["rcufs"]["median"] / create["tmpfs"]["median"]
    assert results["rows"]["private-1/cpu-per-request"]["contenders"]["rcufs"]["median"] > 0
    assert list(results["failed"]["private-1"]) == ["dead"]


def test_a_failed_trial_of_rcufs_misses_its_target(bench):
    status, results = bench("run", "--rounds=1", "--variant=rcufs=size=nonsense")
    assert status == 1
    assert "nonsense" in results["failed"]["run"]["rcufs"]
    assert [target["verdict"] for target in results["targets"] if target["target"] == "run"] == [
        "MISSED"]


def test_every_whole_cycle_is_measured(bench):
    status, results = bench("cycle-*", "--rounds=1", "--only=rcufs,overlayfs")
    assert (status, results["failed"]) == (0, {})
    assert len(results["rows"]) == 5
    for name, row in results["rows"].items():
        assert row["contenders"]["rcufs"]["median"] > 0
        assert results["skipped"][name] == {"overlayfs": "needs root"}
