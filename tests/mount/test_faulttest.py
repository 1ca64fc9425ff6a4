"""`rcufs faulttest`"""

import functools
import json
import re

import pytest

import trials
from harness import ME
from trials import WHOLE, causes, findings

SAVE = "echo new > t && sync t && mv t f"


@pytest.fixture
def faulttest(namespace, rcufs):
    return functools.partial(trials.run, rcufs, "faulttest")


@pytest.mark.parametrize("command", [
    SAVE, f"{SAVE} && echo newer > t && mv t f", "sed -i s/old/new/ f", "gzip f", "echo more >> f",
    "echo new > g || echo new > g", "mv f f~ && echo new > f && rm f~"])
def test_a_command_that_heeds_errors_passes(faulttest, user, command):
    result = faulttest(command, user=user)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert re.fullmatch(r"passed: ENOSPC at (\d+) of \1 operations?, one at a time\n",
                        result.stdout)


@pytest.mark.parametrize("command, cause, path", [
    ("echo new > g; true", "swallowed", "d/g"),
    ("echo new > t && { mv t g || true; }", "swallowed", "d/g"),
    ("echo new > f", "destroyed", "d/f"),
    ("echo new > t; mv t f", "destroyed", "d/f"),
    ("gzip < f > f.gz; rm f", "destroyed", "d/f"),
    ("rm f; echo new > f", "destroyed", "d/f"),
    ("mkdir g || kill -SEGV $$", "signal", "d/g"),
    ("mkdir g || sleep 600", "hang", "d/g")])
def test_a_mishandled_error_is_found(faulttest, command, cause, path):
    flags = ["--timeout", 2] if cause == "hang" else ["--all"]
    found = causes(faulttest(command, None, "--json", *flags))
    assert (cause, path) in [each[:2] for each in found]


def test_the_check_judges_what_an_honest_failure_leaves(faulttest):
    assert faulttest(SAVE, WHOLE).returncode == 0
    (finding,) = findings(faulttest(SAVE, "! test -e t", "--json"))
    assert (finding["cause"], finding["check"]["status"]) == ("check", 1)


def test_a_finding_names_the_operation_and_runs_again_alone(faulttest):
    flags = "--op", "write", "--errno", "eio"
    command = "echo 1 > a || exit; echo 2 > b; true"
    result = faulttest(command, None, *flags)
    assert result.stdout.startswith("FAILED: after EIO from the write of 'd/b' (operation 2 of 2)")
    assert re.search(r"-- sh\[\d+]: write of 'd/b' fails with EIO --", result.stdout)
    assert "--state 2\n" in result.stdout and "'d/b' has 0 bytes, not 2" in result.stdout
    assert [faulttest(command, None, *flags, "--state", n).returncode for n in (1, 2, 3)] == [
        0, 1, 125]
    assert faulttest(command, None, *flags, "--ignore", "d/b").returncode == 0


@pytest.mark.parametrize("varying", ["date +%N > g", ": > g$$"])
def test_clean_runs_that_differ_are_not_blamed(faulttest, varying):
    result = faulttest(f"{varying} || exit; mkdir h || mkdir h")
    assert result.returncode == 0 and "differ from each other" in result.stderr, result.stdout
    assert causes(faulttest(f"{varying} || exit; mkdir h; true", None, "--json")) == [
        ("swallowed", "d/h")]


def test_it_works_on_a_workspace_and_leaves_the_directory_alone(namespace, rcufs, scratch):
    (scratch / "f").write_text("b\na\n")
    result = ME.run(rcufs, "faulttest", "--over", ".", "--json", "sort", "-o", "f", "f",
                    cwd=scratch, check=False)
    assert causes(result) == [("destroyed", "f")] and (scratch / "f").read_text() == "b\na\n"


def test_a_long_run_is_sampled(faulttest):
    result = faulttest("mkdir $(seq 50)", None, "--states", 5, "--json")
    report = json.loads(result.stdout)
    assert (report["status"], report["states"], report["operations"]) == (0, 5, 50)


def test_what_cannot_be_tested_is_125(namespace, rcufs):
    write = ["sh", "-c", ': > "$RCUFS_DIR/f"']
    for words, cause in [
            (["true"], "made none of those operations"),
            (["false"], "fails with status 1 without any fault"),
            (["--check", "false", *write], "a run without a fault"),
            (["--check", 'test -e "$RCUFS_DIR/f"', *write], "the setup's own tree"),
            (["--op", "nap", "true"], "unknown operation"),
            (["--errno", "ENOSYS", "true"], "ENOSYS cannot be injected")]:
        result = ME.run(rcufs, "faulttest", *words, check=False)
        assert (result.returncode, result.stdout) == (125, "") and cause in result.stderr, words
