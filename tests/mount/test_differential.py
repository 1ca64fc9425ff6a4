"""rcufs against tmpfs, on seeded random operations.

On tmpfs, plain copies stand in for clone, snapshot, rollback, save and load.
RCUFS_SEEDS=100-199 runs other seeds.
"""

import collections
import os
import stat

import pytest

from differential import Operations, Side, outcome, survey, walk
from harness import ROOT

FIRST_SEED, LAST_SEED = map(int, os.environ.get("RCUFS_SEEDS", "1-2").split("-"))
STEPS = 4000


class Comparison:
    def __init__(self, seed, model, mount, reserves):
        """mount(options) makes the filesystem under test."""
        self.mount = mount
        self.model, self.subject = Side(model), Side(mount(""))
        self.sides = (self.model, self.subject)
        self.draws = Operations(seed, self.model, reserves)
        self.history = collections.deque(maxlen=25)
        self.successes = 0
        self.snapshots = set()
        self.spilled = 0
        for side in self.sides:
            os.mkdir(side.root)
            os.chmod(side.root, 0o777)

    def agree(self, expected, found, what):
        history = "\n".join(self.history)
        assert found == expected, f"{what}\ntmpfs: {expected}\nrcufs: {found}\nafter:\n{history}"

    def step(self):
        self.draws.refresh()
        description, user, operation = self.draws.draw()
        expected, found = (outcome(operation, side, user) for side in self.sides)
        self.agree(expected, found, description)
        self.history.append(f"{description} -> {str(expected)[:60]}")
        self.successes += not (isinstance(expected, str) and expected.startswith("E"))

    def compare_trees(self):
        expected, found = map(survey, self.sides)
        for path in sorted({*expected, *found}):
            self.agree(expected.get(path), found.get(path), ascii(path))

    def drop_caches(self):
        self.history.append("drop caches")
        self.subject.place.drop_caches()
        self.compare_trees()

    def rcufs(self, *arguments):
        self.history.append(ascii(arguments))
        self.subject.place.rcufs(*arguments)

    def clone(self):
        self.draws.refresh()
        source, target = self.draws.existing(), self.draws.child()
        if (len(self.draws.entries) > 60 or os.path.lexists(self.model.at(target))
                or not os.path.lexists(self.model.at(source)) or target.startswith(source + "/")):
            return
        self.rcufs("clone", self.subject.at(source), self.subject.at(target))
        # By way of a plain directory, so that the copy inherits nothing from its parent.
        self.model.place.run("cp", "-a", self.model.at(source), "staged")
        os.rename(self.model.place.path / "staged", self.model.at(target))
        self.compare_trees()

    def snapshot(self):
        name = self.draws.pick("one", "two", "three")
        if name in self.snapshots:
            self.rcufs("snapshot", "--delete", self.subject.place.path, name)
        self.rcufs("snapshot", self.subject.place.path, name)
        self.model.place.sh(f"rm -rf {name}; cp -a tree {name}")
        self.snapshots.add(name)

    def rollback(self):
        if not self.snapshots:
            return
        name = self.draws.pick(*sorted(self.snapshots))
        survey(self.subject)  # fills the kernel's caches with what is about to be stale
        self.rcufs("rollback", self.subject.place.path, name)
        self.model.place.sh(f"rm -rf tree; cp -a {name} tree")
        for side in self.sides:
            side.close()
        self.compare_trees()

    def save_and_load(self, archive):
        for path, status in walk(self.model.root):
            if stat.S_ISSOCK(status.st_mode):  # tar has no way to hold one
                for side in self.sides:
                    os.unlink(side.at(path))
        self.rcufs("save", self.subject.place.path, archive)
        self.unmount()
        self.subject = Side(self.mount(f"load={archive}"))
        self.sides = (self.model, self.subject)
        self.snapshots.clear()
        self.compare_trees()

    def unmount(self):
        for side in self.sides:
            side.close()
        self.spilled += self.subject.place.stats()["spilled"]
        self.subject.place.close()


@pytest.mark.time_limit(120)
@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
@pytest.mark.parametrize("budget", ["", "mem=1m"], ids=["in memory", "evicting"])
@pytest.mark.parametrize("copies", [False, True], ids=["posix", "copies"])
@pytest.mark.usefixtures("rcufs")
def test_rcufs_answers_as_tmpfs_does(mount, tmpfs, scratch, seed, budget, copies):
    def mount_with(more):
        return mount(",".join(filter(None, [budget and f"{budget},spill={scratch}", more])), ROOT)

    def compare():
        os.umask(0o002)
        run = Comparison(f"{seed} {budget} {copies}", model, mount_with, reserves=not budget)
        try:
            for step in range(1, STEPS + 1):
                run.step()
                if step % 250 == 0:
                    run.drop_caches()
                if copies and step % 60 == 0:
                    run.draws.pick(run.clone, run.clone, run.snapshot, run.rollback)()
                if copies and step % 1300 == 0:
                    run.save_and_load(scratch / run.draws.pick("saved.tar", "saved.tar.zst"))
        finally:
            print(run.subject.place.log())
        run.unmount()
        assert run.successes > STEPS // 3
        assert (run.spilled > 0) == bool(budget)
    model = tmpfs(user=ROOT)
    ROOT.call(compare)  # in a process of its own, since it changes its ids
