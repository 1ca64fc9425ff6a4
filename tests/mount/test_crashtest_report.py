"""crashtest gives no pass that tested nothing, no blame without cause, and a report to act on."""

import json
import re
import signal
import subprocess

import pytest

from harness import ME, wait_until
from trials import CAREFUL, CARELESS, KEPT, WHOLE, causes, findings, losses


@pytest.mark.parametrize("check, said", [("no-such-checker", "not found"),
                                         ("echo never; false", "never")])
def test_a_check_that_fails_before_the_command_is_broken(crashtest, check, said):
    result = crashtest(CAREFUL, check)
    assert (result.returncode, result.stdout) == (125, "")
    assert said in result.stderr and "the setup's own tree" in result.stderr


@pytest.mark.parametrize("check", [None, WHOLE])
def test_a_command_that_only_reads_and_syncs_has_tested_nothing(crashtest, check):
    result = crashtest("cat f; sync f", check)
    assert result.returncode == 125 and "changed nothing on the mount" in result.stderr


def test_an_idle_rule_and_late_output_get_warnings(crashtest):
    rule = '"$RCUFS" fault "$RCUFS_DIR" --op mkdir --errno EIO --path'
    late = crashtest(CAREFUL, WHOLE, setup=f"echo old > f; {rule} nowhere")
    assert late.returncode == 0 and "fault rule 1 of 1 never fired" in late.stderr
    assert "make the command flush" in late.stderr
    prompt = crashtest(f"mkdir x 2>&1; {CAREFUL}", WHOLE, setup=f"echo old > f; {rule} d/x")
    assert (prompt.returncode, prompt.stderr) == (0, "")


def test_a_failure_that_does_not_repeat_is_not_blamed(crashtest, scratch):
    result = crashtest(CAREFUL, f"echo >> {scratch}/runs; test $(wc -l < {scratch}/runs) != 3")
    assert result.returncode == 0 and "the check is flaky" in result.stderr


def test_a_check_that_hangs_is_a_finding(crashtest):
    (finding,) = findings(crashtest(": > g", "! test -e g || sleep 600", "--timeout", 1, "--json",
                                    "--state", "1:1"))
    assert finding["check"]["status"] is None


@pytest.mark.parametrize("end", ["exit 3", "kill $$"])
def test_a_command_that_fails_is_still_checked(crashtest, end):
    assert "leaves it empty" in losses(crashtest(f"{CARELESS}; {end}", WHOLE))[0]
    result = crashtest(f"{CAREFUL}; {end}", WHOLE)
    assert result.returncode == 125 and "--any-status" in result.stderr
    assert crashtest(f"{CAREFUL}; {end}", WHOLE, "--any-status").returncode == 0


def test_an_interrupt_ends_a_server_and_not_its_test(namespace, rcufs, scratch):
    with ME.popen(rcufs, "crashtest", "--any-status", "--check", "true", "sh", "-c",
                  f': > "$RCUFS_DIR/f"; : > {scratch}/up; sleep 600', stdout=subprocess.PIPE,
                  text=True) as process:
        wait_until((scratch / "up").exists, "the server")
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().startswith("passed: 2 distinct") and process.wait() == 0


@pytest.mark.parametrize("covers", [False, True])
def test_at_puts_the_mount_where_the_program_writes(namespace, rcufs, scratch, covers):
    if covers:
        (scratch / "data").mkdir()
        (scratch / "data/beneath").touch()
    result = ME.run(rcufs, "crashtest", "--at", "data", "--setup", "echo old > data/f", "--check",
                    "test -s data/f", "sed", "-i", "s/old/new/", "data/f", cwd=scratch, check=False)
    assert "leaves it empty" in losses(result)[0]
    assert [each.name for each in scratch.glob("data/*")] == ["beneath"] * covers


@pytest.mark.parametrize("slip", [3, 20, 37])
def test_every_point_is_checked_before_any_is_checked_twice(crashtest, slip):
    command = f"""for n in $(seq 40); do
        printf %1500s >> f; test $n != {slip} || echo; sync f; test $n = {slip} || echo; done"""
    check = 'test $(wc -c < f) -ge $((1500 * $(wc -l < "$RCUFS_OUTPUT")))'
    result = crashtest(command, check, "--states", 41, setup=": > f")
    assert f"(point {slip} of 41)" in result.stdout
    assert losses(result)[0].endswith("the fsync of 'd/f' comes too late, after the output")


def test_the_earliest_failure_is_reported_though_it_needs_a_seed(crashtest):
    result = crashtest("echo new > t; mv t f; sync f; echo saved", KEPT)
    assert "(point 2 of 3, seed 1)" in result.stdout and "leaves it empty" in losses(result)[0]


TWO_BUGS = ("for n in 1 2; do sed -i s/old/new/ cache$n; sync cache$n .; done;"
            "sed -i s/old/new/ ledger")


@pytest.mark.parametrize("flags, expected", [
    ([], {"d/cache1": False}),
    (["--all"], {"d/cache1": False, "d/ledger": False}),
    (["--ignore", "*/cache?"], {"d/cache1": True, "d/ledger": False}),
    (["--ignore", "./d/cache*", "--ignore", "d/ledger"], {"d/cache1": True, "d/ledger": True}),
    (["--ignore", "d/cache1"], {"d/cache1": True, "d/cache2": False})])
def test_findings_are_grouped_and_can_be_set_aside(crashtest, flags, expected):
    found = findings(crashtest(TWO_BUGS, "test -s cache1 -a -s cache2 -a -s ledger", "--json",
                               "--seeds", 1, *flags, setup="echo old | tee cache1 cache2 ledger"))
    assert [(*each["paths"], each["ignored"]) for each in found] == list(expected.items())


def test_a_finding_shows_who_did_what_and_runs_again_alone(crashtest):
    result = crashtest(CARELESS, WHOLE)
    assert re.search(r"""
 +sh\[\d+]: creation of 'd/t'
 +lost +sh\[\d+]: write of 4 bytes to 'd/t' at offset 0
 +mv\[\d+]: rename of 'd/t' to 'd/f'
""", result.stdout)
    state = re.search(r"add: --state (\S+)", result.stdout)[1]
    assert losses(crashtest(CARELESS, WHOLE, "--state", state)) == losses(result)
    assert crashtest(CARELESS, WHOLE, "--state", "2:0").returncode == 0
    assert "has points 1 to 2" in crashtest(CARELESS, WHOLE, "--state", "3").stderr


@pytest.mark.parametrize("command, check, shows", [
    (CARELESS, WHOLE, True),
    ("echo new > t; sync t; mv t f; echo saved", KEPT, True),
    (": > a; : > b", "test -e a || ! test -e b", False),
    (": > a; sync a; echo done", 'test -e a || ! test -s "$RCUFS_OUTPUT"', False)])
def test_a_finding_says_whether_a_journal_shows_it(crashtest, command, check, shows):
    (finding,) = findings(crashtest(command, check, "--json", "--seeds", 32))
    assert finding["journal"] == shows
    assert crashtest(command, check, "-o", "crash=journal", "--seeds", 32).returncode == shows


@pytest.mark.parametrize("command, check, cause", [
    ("dd if=big of=g bs=16k conv=fsync status=none", "! test -s g || cmp big g", "torn-write"),
    ("dd if=big of=g bs=16k status=none", "! test -s g || cmp big g", "torn-write"),
    ("dd if=big of=g bs=16k status=none; : > done", "! test -e done || ! test -e g || cmp big g",
     "missing-fsync"),
    ("for n in 0 9; do echo X | dd of=big bs=512 seek=$n conv=notrunc status=none; done; sync big",
     'test $(grep -c X big) != 1 || head -1 big | grep X', "reordered-writes")])
def test_a_torn_write_is_told_from_a_missing_fsync(crashtest, command, check, cause):
    result = crashtest(command, check, "--json", "--seeds", 32, setup="seq 2000 > big")
    assert causes(result)[0][0] == cause
    assert ("would have kept it" in result.stdout) == (cause == "missing-fsync")


def test_json_is_all_that_standard_output_gets(crashtest):
    name = r"""$(printf 'a"\n\377')"""
    result = crashtest(f': > "{name}"; echo made', f'! test -s "$RCUFS_OUTPUT" || ls "{name}"',
                       "--json", setup="echo noise")
    assert causes(result) == [("missing-fsync", 'd/a"\n\udcff')]
    report = json.loads(crashtest("true", "true", "--json").stdout)
    assert report["status"] == 125 and "changed nothing" in report["error"]
