"""What rcufs is meant to reach."""

import operator
from dataclasses import dataclass

from .contenders import AS_ROOT, CONFINED, DISK, RCUFS, SETSID, TMPFS, WRITEBACK
from .crashes import STRICT
from .jobs import TEN
from .results import PEER, Results
from .techniques import row_name
from .throughput import MANY_THREADS, UNREACHED_BUDGET

BEFORE = "before"
OVERALL = "the ten jobs"
RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    """A bound on a figure or, with a rival, on how many times better than the rival's it is."""

    row: str
    relation: str
    bound: float
    rival: str = ""
    contender: str = RCUFS
    rival_row: str = ""

    def describe(self) -> str:
        who = "" if self.contender == RCUFS else f", {self.contender}"
        rival = f" against {self.rival_row or self.rival}" if self.rival else ""
        return f"{self.row}{who}{rival}"

    def value(self, results: Results) -> float | None:
        if self.row == OVERALL:
            return results.overall(TEN, self.contender, self.rival)
        row, rival_row = results.rows.get(self.row), results.rows.get(self.rival_row or self.row)
        if row is None or rival_row is None:
            return None
        if self.rival:
            return row.ratio(self.contender, self.rival, rival_row)
        return row.median(self.contender)

    def verdict(self, results: Results) -> str:
        if self.contender in results.failed.get(self.row.partition("/")[0], {}):
            return "MISSED"
        value = self.value(results)
        if value is None:
            return "not measured"
        return "met" if RELATIONS[self.relation](value, self.bound) else "MISSED"


TARGETS = [
    Target(OVERALL, ">=", 0.7, DISK),
    Target(OVERALL, ">=", 1, DISK, WRITEBACK),
    *(Target(row, ">=", 0.85, AS_ROOT) for row in ("dbench-1", "untar")),
    *(Target(row, ">=", share, TMPFS, WRITEBACK)
      for row, share in (("job-log", 0.8), ("job-sqlite", 0.65), ("job-fio-4k", 0.3))),
    *(Target(row, ">=", 0.9, rival) for row in ("dbench-1", "untar")
      for rival in (CONFINED, BEFORE)),
    Target("dbench-2", ">=", 0.9, RCUFS, SETSID),
    Target("dbench-1", ">=", 0.8, RCUFS, MANY_THREADS),
    Target("dbench-2", ">=", 0.97, RCUFS, UNREACHED_BUDGET),
    *(Target(f"dbench-{clients}", ">=", 0.97, BEFORE) for clients in (2, 8)),
    Target("fio-cached-8k", ">=", 0.9, TMPFS),
    Target("fio-random-8k", ">=", 2, PEER),
    Target("fio-random-8k", ">=", 0.25, TMPFS),
    *(Target(row, ">=", 0.5, TMPFS) for row in ("first-cat", "first-cc")),
    Target("fio-write-1024k", ">=", 1.5, PEER),
    Target("fio-write-1024k", ">=", 0.55, TMPFS),
    Target("fio-verify", ">=", 1),
    *(Target(row, ">=", bound, rival) for row in ("untar-hogs", "untar-hogs-elsewhere")
      for bound, rival in ((1, PEER), (0.25, TMPFS))),
    Target("longest-wait", "<=", 100),
    Target("idle", "<=", 0),
    Target("memory/per-empty-file", "<=", 400),
    Target("memory/kept-after-removal", "<=", 32),
    Target("huge-directory/worst-slowdown", "<=", 2),
    Target("run", "<", 30),
    Target("copy/clone", ">=", 10, TMPFS),
    Target("copy/rollback", ">=", 20, TMPFS),
    Target("cycle-clone-change", ">=", 5, TMPFS),
    Target("cycle-rollback-change", ">=", 10, TMPFS),
    Target("cycle-rollback-read", ">=", 3, TMPFS),
    Target("cycle-clone-read", ">=", 1, TMPFS),
    Target("volume", ">=", 5, TMPFS),
    Target("load", ">", 1, TMPFS),
    Target("workspace/start", ">=", 1 / 3, RCUFS, rival_row="workspace/du"),
    Target("workspace/memory", "<", 60),
    Target("workspace/git-status-reads", "<", 1000),
    Target("workspace/read", ">=", 0.5, RCUFS, rival_row="workspace/read-disk"),
    *(Target(f"workspace/{row}", ">", 0.5, RCUFS, rival_row="workspace/rollback")
      for row in ("diff", "apply-dry-run")),
    Target("crash-dbench", ">=", 0.8, RCUFS, STRICT),
    Target("crash/crash", ">", 0.5, RCUFS, rival_row="crash/rollback"),
    Target("crashtest", ">=", 150),
    Target("spill/exact", ">=", 1),
    Target("spill/peak-rss", "<", 176),
    Target("spill-10x/growth", "<=", 0.5),
    Target("compress", ">=", 2.5),
    Target("cgroup/finished", ">=", 1),
    Target(row_name("lookup", 1), ">=", 0.9, "one lock", "RCU walk"),
    Target(row_name("library", 1), ">=", 5, "stat(2) on tmpfs", "stat"),
    *(Target(row_name("library", 2), ">=", 1.8, variant, variant, row_name("library", 1))
      for variant in ("stat", "create and unlink", "cached read")),
]


def verdicts(results: Results) -> list[dict[str, object]]:
    return [{"target": target.describe(), "relation": target.relation, "bound": target.bound,
             "value": target.value(results), "verdict": target.verdict(results)}
            for target in TARGETS]
