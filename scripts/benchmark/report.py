"""The results as Markdown tables."""

from collections import Counter

from . import techniques
from .contenders import DISK, RCUFS, TMPFS, WRITEBACK
from .jobs import TEN
from .results import PEER, Results, Row
from .targets import TARGETS


def number(value: float | None) -> str:
    if value is None:
        return ""
    if abs(value) >= 1e6:
        return f"{number(value / 1e6)}M"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(value: float, unit: str) -> str:
    return ("yes" if value else "no") if unit == "yes" else f"{number(value)} {unit}"


def cell(row: Row, contender: str) -> str:
    samples = row.samples.get(contender)
    if not samples:
        return ""
    if row.unit == "yes":
        return figure(min(samples), row.unit)
    spread = f" ±{row.spread(contender):.0%}" if len(samples) > 1 else ""
    return number(row.median(contender)) + spread


def table(title: str, header: list[str], lines: list[list[str]]) -> None:
    """Print the columns that have something in them."""
    columns = [column for column in zip(header, *lines) if any(column[1:])]
    if not columns:
        return
    widths = [max(map(len, column)) for column in columns]
    head, *body = zip(*columns)
    print(f"\n{title}\n")
    for line in (head, ["-" * width for width in widths], *body):
        print("| " + " | ".join(text.ljust(width) for text, width in zip(line, widths)) + " |")


def comparison(title: str, rows: dict[str, Row], ratios: bool) -> None:
    names = list(dict.fromkeys(name for row in rows.values() for name in row.samples))
    rivals = (TMPFS, DISK, PEER) if ratios else ()
    table(title, ["row", "unit", *names, *(f"rcufs to {rival}" for rival in rivals)],
          [[name, "" if row.unit == "yes" else row.unit, *(cell(row, who) for who in names),
            *(number(row.ratio(RCUFS, rival)) for rival in rivals)] for name, row in rows.items()])


def whole_jobs(results: Results) -> None:
    names = (RCUFS, WRITEBACK, DISK)
    table("Whole jobs, as shares of tmpfs's speed", ["job", *names],
          [*([row, *(number(results.rows[row].ratio(who, TMPFS)) for who in names)]
             for row in TEN if row in results.rows),
           *([["geometric mean, as a share of the disk's",
               *(number(results.overall(TEN, who, DISK)) for who in names)]]
             if results.overall(TEN, RCUFS, DISK) else [])])


def scaling(results: Results) -> None:
    groups = techniques.by_group(results)
    counts = sorted({threads for variants in groups.values() for series in variants.values()
                     for threads in series})
    table("Operations per second in one process",
          ["group", "variant", *(f"{threads} thread(s)" for threads in counts)],
          [[group, variant,
            *(cell(results.rows[techniques.row_name(group, threads)], variant)
              if threads in series else "" for threads in counts)]
           for group, variants in groups.items() for variant, series in variants.items()])


def report(results: Results) -> None:
    print("; ".join(f"{key}: {value}" for key, value in results.machine.items()))
    rows = {name: row for name, row in results.rows.items()
            if not name.startswith(f"{techniques.NAME}/")}
    costs = {name: rows.pop(name) for name in list(rows)
             if name.endswith(("/daemon-cpu", "/cpu-per-request"))}
    comparison("Medians ± half the range. A ratio above 1 means that rcufs did better.", rows, True)
    comparison("The daemon's CPU, spinning included", costs, False)
    whole_jobs(results)
    scaling(results)
    table("Trials without a figure", ["workload", "contender", "why"],
          [[workload, contender, f"{kind}: {why}"]
           for kind, problems in (("failed", results.failed), ("skipped", results.skipped))
           for workload, reasons in problems.items() for contender, why in reasons.items()])
    verdicts = [target.verdict(results) for target in TARGETS]
    table("Targets", ["target", "wanted", "measured", "verdict"],
          [[target.describe(), f"{target.relation} {target.bound:g}",
            number(target.value(results)), verdict]
           for target, verdict in zip(TARGETS, verdicts) if verdict != "not measured"])
    print("\nTargets: " + ", ".join(f"{count} {verdict.lower()}"
                                    for verdict, count in Counter(verdicts).items()))
