"""The figures of a run, and their JSON form."""

import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from .contenders import PEERS, TMPFS

PEER = "the better peer"


@dataclass
class Row:
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)  # by contender

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s") or self.unit in ("yes", "times mem")

    def median(self, contender: str) -> float | None:
        if contender == PEER:
            medians = [median for name in PEERS if (median := self.median(name)) is not None]
            return (max if self.more_is_better else min)(medians, default=None)
        samples = self.samples.get(contender)
        return statistics.median(samples) if samples else None

    def spread(self, contender: str) -> float:
        """Half the range of the samples, as a share of their median."""
        samples = self.samples[contender]
        return (max(samples) - min(samples)) / 2 / (abs(statistics.median(samples)) or 1)

    def ratio(self, contender: str, rival: str, rival_row: "Row | None" = None) -> float | None:
        """How many times better the contender did than the rival."""
        ours, theirs = self.median(contender), (rival_row or self).median(rival)
        if not ours or not theirs:
            return None
        return ours / theirs if self.more_is_better else theirs / ours


@dataclass
class Results:
    machine: dict[str, str]
    rows: dict[str, Row] = field(default_factory=dict)
    # By workload, then by contender: why a trial gave no figure.
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    skipped: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, row: str, unit: str, contender: str, value: float) -> None:
        self.rows.setdefault(row, Row(unit)).samples.setdefault(contender, []).append(float(value))

    def overall(self, rows: list[str], contender: str, rival: str) -> float | None:
        """The geometric mean of the contender's ratios to the rival, if every row has one."""
        ratios = [ratio for row in rows
                  if row in self.rows and (ratio := self.rows[row].ratio(contender, rival))]
        return statistics.geometric_mean(ratios) if len(ratios) == len(rows) else None

    def save(self, path: Path, targets: list[dict[str, object]]) -> None:
        rows = {
            name: {"unit": row.unit, "contenders": {
                contender: {"samples": samples, "median": row.median(contender),
                            "spread": row.spread(contender),
                            "to_tmpfs": row.ratio(contender, TMPFS),
                            "to_peer": row.ratio(contender, PEER)}
                for contender, samples in row.samples.items()}}
            for name, row in self.rows.items()}
        document = {"machine": self.machine, "rows": rows, "failed": self.failed,
                    "skipped": self.skipped, "targets": targets}
        path.write_text(json.dumps(document, indent=1) + "\n")

    def merge(self, path: Path) -> None:
        """Take in a saved run. Its workloads replace those of the same name."""
        document = json.loads(path.read_text())
        self.machine = document["machine"]
        for name, row in document["rows"].items():
            self.rows[name] = Row(row["unit"], {contender: cell["samples"]
                                                for contender, cell in row["contenders"].items()})
            for problems in (self.failed, self.skipped):
                problems.pop(name.partition("/")[0], None)
        self.failed |= document["failed"]
        self.skipped |= document["skipped"]
