"""crashtest without a check, and `rcufs crash --dry-run`."""

import json
from pathlib import Path

import pytest

import harness
from crashes import durable, fsync, strict
from trials import CAREFUL, causes, findings

SETUP = "seq 3000 > f"


@pytest.mark.parametrize("command, cause, missing, journal", [
    ("sed -i s/1/2/ f", "early-rename", "an fsync of 'd/sed", True),
    ("echo new > t; mv t f; sync f .", "early-rename", "an fsync of 'd/t' before the rename", True),
    (f"{CAREFUL}; echo newer > t; mv t f", "early-rename", "an fsync of 'd/t'", True),
    ("echo a > t; sync t; echo b >> t; mv t f", "early-rename", "an fsync of 'd/t'", True),
    ("echo new > f; sync f", "rewrite", "a new file", True),
    ("sort -n -o f f", "rewrite", "a new file", True),
    ("rm f; echo new > f", "rewrite", "a new file", True),
    ("gzip f", "early-removal", "an fsync of 'd/f.gz' and of the directory 'd' before", True),
    ("xz -0 f", "early-removal", "an fsync of 'd/f.xz' and of the directory 'd' before", True),
    ("cat f | gzip > f.gz; rm f", "early-removal", "an fsync of 'd/f.gz'", True),
    ("cp f g; sync g; rm f", "early-removal", "an fsync of the directory 'd' before", False),
    ("mkdir s; cp f s/g; sync s/g s; rm f", "early-removal", "an fsync of the directory 'd' ",
     False),
    ("ln f g; rm f", "early-removal", "an fsync of the directory 'd' before", False),
    ("mv f f~; echo new > f; rm f~", "early-removal", "an fsync of 'd/f' and", True)])
def test_a_way_to_destroy_a_file_is_caught(crashtest, command, cause, missing, journal):
    harness.need_programs("xz")
    (finding,) = findings(crashtest(command, None, "--json", setup=SETUP))
    assert (finding["cause"], finding["paths"], finding["journal"]) == (cause, ["d/f"], journal)
    assert finding["missing"].startswith(missing)
    assert crashtest(command, None, "-o", "crash=journal", setup=SETUP).returncode == journal


@pytest.mark.parametrize("command", [
    CAREFUL, "echo new > t; sync t; mv t f; echo more >> f", "gzip --synchronous f", "gzip -k f",
    "sed -i.bak s/1/2/ f", "mv f g", "rm f", ": > f", "echo more >> f", "echo log > g; rm f",
    "printf X | dd of=f conv=notrunc status=none", "echo 1 > g; echo 2 > g; sed -i s/2/3/ g",
    "mv f f~; echo new > f; sync f .; rm f~", "seq 3000 > f"])
def test_what_destroys_nothing_passes(crashtest, command):
    result = crashtest(command, setup=SETUP)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("journal", ["delete", "truncate", "persist", "wal"])
def test_sqlite_passes(crashtest, journal):
    harness.need_programs("sqlite3")
    sqlite = f"sqlite3 db 'pragma journal_mode = {journal}' "
    result = crashtest(sqlite + "'insert into t values (1)' 'delete from t' vacuum",
                       setup=sqlite + "'create table t (n)' 'insert into t values (zeroblob(9e4))'")
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_file_is_named_and_can_be_set_aside(crashtest):
    command, setup = "gzip a b; sed -i s/1/2/ c", "seq 9 | tee a b c"
    assert causes(crashtest(command, None, "--json", setup=setup)) == [
        ("early-removal", "d/a"), ("early-removal", "d/b"), ("early-rename", "d/c")]
    assert crashtest(command, None, "--ignore", "d/[ab]", setup=setup).stdout.count("FAILED") == 1


@pytest.mark.parametrize("check", [None, "true"])
def test_what_is_unsynced_at_the_end_fails_only_with_durable(crashtest, check):
    command = "echo new > t; sync t; mv t f; : > passing; rm passing"
    assert crashtest(command, check).returncode == 0
    result = crashtest(command, check, "--durable", "--json")
    assert causes(result) == [("unsynced", "d/f")]
    assert [each["text"] for each in json.loads(result.stdout)["unsynced"]] == [
        f"the {change}, until an fsync of the directory 'd'"
        for change in ("creation of 'd/t'", "rename of 'd/t' to 'd/f'")]
    assert crashtest(CAREFUL, check, "--durable").returncode == 0


def test_a_part_of_a_run_gets_no_verdict(crashtest):
    result = crashtest("for n in $(seq 8); do head -c 1M /dev/urandom > g; sync g; done", None,
                       "-o", "size=8m")
    assert result.returncode == 125 and "the start of this one is gone" in result.stderr


@strict
def test_a_dry_run_lists_what_a_crash_would_lose_and_loses_nothing(inside):
    durable(inside, {"d/old": b"old"})
    assert inside.rcufs("crash", "--dry-run", inside.path).stdout == ""
    Path("d/new").write_text("new")
    Path("d/old").unlink()
    assert inside.rcufs("crash", "--dry-run", inside.path).stdout.splitlines() == [
        "the creation of 'd/new', until an fsync of the directory 'd'",
        "the contents of 'd/new', until an fsync of 'd/new'",
        "the removal of 'd/old', until an fsync of the directory 'd'"]
    assert Path("d/new").read_text() == "new"
    fsync("d")
    assert len(inside.rcufs("crash", "--dry-run", inside.path).stdout.splitlines()) == 1
