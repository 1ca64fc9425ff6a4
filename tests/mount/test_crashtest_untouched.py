"""The files that a command leaves alone are whole in every state, whatever a check does to them."""

import re

import pytest

from harness import ME

SETUP = """cd "$RCUFS_DIR"; mkdir -p far/away/deep moved/inner other/inner kept/inner w
    for name in top far/a far/away/b far/away/deep/c moved/inner/d other/inner/e w/beside w/gone; do
        echo $name >$name
    done
    ln far/a far/away/link; ln -s top symlink
    "$RCUFS" snapshot kept/inner s; "$RCUFS" snapshot . start"""
COMMAND = """cd "$RCUFS_DIR"
    for n in 1 2 3 4; do echo $n >w/new; sync w/new; mv w/new w/$n; done
    rm w/gone; mkdir w/into; mv moved w/into; sync w/into"""
# Each state has one of the two places of "moved", and the link counts that go with its names.
WHOLE = """
    for name in top far/a far/away/b far/away/deep/c other/inner/e w/beside; do
        [ "$(cat $name)" = $name ]
    done
    [ "$(cat moved/inner/d w/into/moved/inner/d 2>/dev/null)" = moved/inner/d ]
    [ "$(stat -c %h far/a)" = 2 ] && [ "$(readlink symlink)" = top ]
    [ "$(find far other | wc -l)" = 10 ] && [ "$("$RCUFS" snapshot --list kept/inner)" ]
    for directory in $(find . -type d); do
        [ $(stat -c %h $directory) = $(($(find $directory -maxdepth 1 -type d | wc -l) + 1)) ]
        [ "$(cd -P $directory/..; pwd)" = "$(dirname "$(realpath $directory)")" ]
    done"""


@pytest.fixture
def states(namespace, rcufs, scratch):
    """Runs a crashtest whose check has its own number in $turn, and returns how many passed."""
    def run(check, setup=SETUP, command=COMMAND):
        (scratch / "turns").write_text("")
        counted = f'set -e; echo >>{scratch}/turns; turn=$(wc -l <{scratch}/turns); cd "$RCUFS_DIR"'
        result = ME.run(rcufs, "crashtest", "--setup", setup, "--check", f"{counted}\n{check}",
                        "sh", "-ec", command, env={"RCUFS": rcufs, "RCUFS_CHECK": "1"})
        assert not result.stderr
        return int(re.search(r"passed: (\d+) distinct", result.stdout)[1])
    return run


@pytest.mark.parametrize("harm", [
    "echo x >far/away/b", "rm top; [ ! -e top ]", "rm -rf far other", "mv other/inner far/away",
    "chmod 0 other/inner/e; touch other/inner/new", "mv w other/inner",
    '"$RCUFS" remove far other top; [ ! -e top ]', '"$RCUFS" remove w',
    '"$RCUFS" rollback . start', '"$RCUFS" snapshot --replace other/inner late'])
def test_no_harm_outlasts_its_state(states, harm):
    """Most turns look at nothing, so the harm meets files that no check has seen."""
    check = f"case $turn in 3) {harm};; 6 | 9) {WHOLE};; esac"
    assert states(check) == states("true") > 9


def test_directories_that_differ_only_in_untouched_files_make_different_states(states, scratch):
    states(f"cat a/f b/f 2>/dev/null | xargs >>{scratch}/seen",
           'cd "$RCUFS_DIR"; mkdir a b; echo 1 >a/f; echo 2 >b/f',
           'cd "$RCUFS_DIR"; mv a t; mv b a; mv t b')
    assert {"1 2", "2 1"} <= set((scratch / "seen").read_text().splitlines())
