"""diff and rollback of some paths, and a clone of a snapshot."""

import pytest

from harness import ROOT, USER
from workspaces import TREE, describe

CHANGES = "echo x | tee top src/a src/new src-x; rm -r src/deep; chmod 700 src"


@pytest.fixture
def changed(fs):
    fs.sh(TREE)
    fs.before = describe(fs)
    fs.rcufs("snapshot", fs.path, "s")
    fs.sh(CHANGES)
    return fs


def diff(fs, *paths):
    return fs.rcufs("diff", fs.path, "s", *paths).stdout.splitlines()


def test_diff_lists_and_judges_only_its_paths(changed):
    assert diff(changed, "./src/deep/", changed.path / "top") == [
        "D src/deep", "D src/deep/c", "M top"]
    assert "A src-x" not in diff(changed, "src") and diff(changed, ".") == diff(changed)
    statuses = [changed.rcufs("diff", "--exit-code", changed.path, "s", path,
                              check=False).returncode
                for path in ("big", "top", "typo", "..")]
    assert statuses == [0, 1, 2, 2]


def test_rollback_returns_only_its_paths(changed):
    number = changed.sh("stat -c %i src top")
    changed.rcufs("rollback", changed.path, "s", "src/deep/c", "src/new")
    assert diff(changed) == ["M src", "A src-x", "M src/a", "M top"]
    assert changed.sh("cat src/deep/c top") == "deep\nx\n"
    assert changed.sh("stat -c %i src top") == number
    result = changed.rcufs("rollback", changed.path, "s", "top", "typo", check=False)
    assert "no such path" in result.stderr and "'typo'" in result.stderr
    changed.rcufs("rollback", changed.path, "s", "src")
    assert diff(changed) == ["A src-x", "M top"]
    changed.rcufs("rollback", changed.path, "s")
    assert describe(changed) == changed.before


def test_rollback_of_a_path_needs_the_right_to_change_it(mount):
    fs = mount("mode=777", ROOT)
    fs.sh("mkdir roots; echo old | tee roots/file mine")
    USER.run(fs.binary, "snapshot", fs.path, "s")
    fs.sh("echo new | tee roots/file mine")
    USER.run(fs.binary, "rollback", fs.path, "s", "mine")
    result = USER.run(fs.binary, "rollback", fs.path, "s", "roots/file", check=False)
    assert "ermission denied" in result.stderr and fs.sh("cat mine roots/file") == "old\nnew\n"


def test_a_clone_of_a_snapshot_is_the_tree_as_it_was(changed):
    changed.rcufs("clone", "--snapshot", "s", changed.path, changed.path / "was")
    changed.sh("echo later >>was/top")
    changed.rcufs("clone", "--snapshot", "s", changed.path, changed.path / "again")
    changed.sh("mv again .again; rm -rf ./*; mv .again/* .; rmdir .again")
    now = describe(changed)
    assert now.pop(".") and now == {name: facts for name, facts in changed.before.items()
                                    if name != "."}
    result = changed.rcufs("clone", "--snapshot", "none", changed.path, changed.path / "x",
                           check=False)
    assert "no such snapshot" in result.stderr
