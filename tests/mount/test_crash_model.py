"""Every crashed tree is one that crash_model.py allows.

The daemon also recounts its invariants after each crash, as RCUFS_CHECK asks.
"""

import os
import pickle
import random
import subprocess
import sys

import pytest

import crash_model
from crash_model import Driver, Tree, paths_in
from harness import ME, MIB

ROUNDS = int(os.environ.get("RCUFS_CRASH_ROUNDS", 60))
KINDS = pytest.mark.parametrize("kind", ["strict", "journal"])


def play(fs, kind, number, snapshots):
    """One round of operations and its crash. Returns the tree."""
    def rcufs(command, *words):
        subprocess.run([fs.binary, command, fs.path, *words], check=True, cwd="/")

    dice = random.Random(number)
    seed = None if number % 4 == 0 else dice.randrange(1000)
    ballast = os.open("ballast", os.O_RDWR | os.O_CREAT)
    os.unlink("ballast")
    rcufs("sync")
    driver = Driver(kind, number)
    snapshot_at = dice.randrange(60) if snapshots else None
    snapshot = None
    for step in range(dice.randrange(5, 45)):
        driver.step()
        if step % 10 == 5:  # under mem=, this sends the blocks to the spill file
            os.pwrite(ballast, dice.randbytes(MIB), 0)
        if step == snapshot_at:
            rcufs("snapshot", "s")
            snapshot = Tree.read(".").by_path()

    rcufs("crash", *([] if seed is None else ["--seed", str(seed)]))
    tree = Tree.read(".")
    driver.close()
    os.close(ballast)
    driver.model.verify(tree, seed is not None)

    if snapshot:
        rcufs("rollback", "s")
        rcufs("crash", "--seed", str(number))
        assert Tree.read(".").by_path() == snapshot
        rcufs("snapshot", "--delete", "s")
    return tree.by_path()


@KINDS
@pytest.mark.time_limit(ROUNDS * 3)
def test_every_crashed_tree_is_allowed(mount, kind):
    fs = mount(f"crash={kind}")
    fs.call(lambda: [play(fs, kind, number, True) for number in range(ROUNDS)] and None)


def play_around_a_subtree(fs, kind, number):
    """The model does not follow the command, so this asks only what docs promise of it."""
    def rcufs(command, *words):
        subprocess.run([fs.binary, command, *words], check=True, cwd="/")

    def held_by(top):
        return {path: held[:2] for path, held in Tree.read(top).by_path().items()}

    dice = random.Random(number)
    top = fs.path / f"top{number}"
    top.mkdir()
    subprocess.run("mkdir a; echo 1 > b; echo 2 > a/a; ln b a/b", shell=True, check=True, cwd=top)
    handle = os.open(top, os.O_RDONLY)
    ino = os.fstat(handle).st_ino
    rcufs("sync", fs.path)
    rcufs("snapshot", "--replace", top, "s")
    driver = Driver(kind, number)
    for _ in range(dice.randrange(10, 60)):
        driver.step()
    driver.close()
    expected = None
    if os.fstat(handle).st_nlink and os.listdir(handle):
        top = os.readlink(f"/proc/self/fd/{handle}")
        rcufs(*(["rollback", top, "s"] if number % 3 else ["remove", top]))
        expected = held_by(top) if number % 3 else {}
    os.close(handle)

    rcufs("crash", "--seed", str(number), fs.path)
    tree = Tree.read(".")
    for path, found in paths_in(tree.slots, tree.root).items():
        if found == ino and expected is not None:
            assert held_by(path) == expected if expected else not os.listdir(path), number
    for path in sorted(os.listdir())[:-2]:
        rcufs("remove", fs.path / path)


@KINDS
@pytest.mark.time_limit(ROUNDS * 3)
def test_a_subtree_stays_as_a_command_left_it_whatever_crossed_its_edge(mount, kind):
    fs = mount(f"crash={kind}")
    fs.call(lambda: [play_around_a_subtree(fs, kind, number) for number in range(ROUNDS)] and None)


@KINDS
@pytest.mark.time_limit(ROUNDS * 3)
def test_a_seed_gives_the_same_tree_whatever_is_spilled(mount, scratch, kind):
    plain, tight = mount(f"crash={kind}"), mount(f"crash={kind},mem=1m,spill={scratch}")
    numbers = range(1000, 1000 + ROUNDS // 3)
    trees = [fs.call(lambda: [play(fs, kind, number, False) for number in numbers])
             for fs in (plain, tight)]
    assert [number for number, one, other in zip(numbers, *trees) if one != other] == []
    assert tight.stats()["misses"] > 0


def test_seeds_reach_every_allowed_state_of_a_small_change(namespace, rcufs, scratch):
    check = 'cd "$RCUFS_DIR"; for f in *; do printf "$f=%s " "$(tr "\\0" 0 < $f)"; done; echo'
    ME.run(rcufs, "crashtest", "--seeds", 128, "--setup", 'printf old > "$RCUFS_DIR/a"', "--check",
           f"({check}) >> {scratch}/seen", "--", "sh", "-c",
           'cd "$RCUFS_DIR"; printf newer > b; mv b a')
    contents = ["", "00000", "newer"]
    assert sorted((scratch / "seen").read_text().splitlines()) == sorted(
        ["a=old ", *(f"a={data} " for data in contents),
         *(f"a=old b={data} " for data in contents)])


@KINDS
@pytest.mark.parametrize("number", range(max(ROUNDS // 20, 1)))
def test_each_state_of_a_crashtest_is_allowed_at_its_point(namespace, rcufs, scratch, kind, number):
    """The check names the mount and waits, while this process looks at it."""
    budget = f",mem=1m,spill={scratch}" if number % 2 else ""
    setup = ('cd "$RCUFS_DIR"; mkdir -p a/b b; seq 30000 > a/a; seq 300 > c; ln c b/c; '
             'head -c 2000000 /dev/urandom > "$(mktemp -p .)"; rm tmp.*')
    check = 'echo "$RCUFS_DIR" "$(wc -l < "$RCUFS_OUTPUT")" >&$ASK; read -r _ <&$GO'
    (asked, ask), (go, tell) = os.pipe(), os.pipe()
    process = ME.popen(
        rcufs, "crashtest", "-o", f"crash={kind}{budget}", "--setup", setup, "--check",
        f"exec bash -c '{check}'", "--", sys.executable, "-B", crash_model.__file__, kind, number,
        scratch / "models", env={"ASK": ask, "GO": go}, pass_fds=(ask, go))
    os.close(ask)
    os.close(go)

    models, states = [], 0
    with open(asked) as questions, open(tell, "wb", 0) as answers:
        for question in questions:
            path, lines = question.split()
            models = models or pickle.loads((scratch / "models").read_bytes())
            if int(lines):  # Otherwise it is the setup's own tree.
                models[int(lines) - 1].verify(Tree.read(path), seeded=True)
            states += 1
            answers.write(b"\n")
    assert process.wait() == 0
    assert states > 2 * len(models)
