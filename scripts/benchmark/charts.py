"""The charts in the docs. Whiskers span the lowest and highest sample."""

import math
import re
import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from . import techniques
from .contenders import AS_ROOT, BINDFS, CONFINED, DISK, OVERLAY, RCUFS, SETSID, TMPFS, WRITEBACK
from .metadata import NOXATTR
from .results import Results
from .throughput import NOCOLOCATE, NOPREFETCH

Series = dict[str, dict[int, list[float]]]  # samples by line and x

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#555555", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
VARIANTS = (AS_ROOT, WRITEBACK, CONFINED, SETSID, NOCOLOCATE, NOPREFETCH, NOXATTR)
MARKERS = "os^vDPX"
OVERVIEW = re.compile(r"dbench-\d+|fio-\w+-\d+k|private-2/[a-z]+|untar(-hogs)?|git/[a-z]+|build")


def contenders(results: Results) -> list[str]:
    """The filesystems, without the option sets of rcufs, in an order that fixes their colours."""
    names = dict.fromkeys((RCUFS, TMPFS, BINDFS, OVERLAY, DISK))
    for name, row in results.rows.items():
        if OVERVIEW.fullmatch(name):
            names |= dict.fromkeys(who for who in row.samples
                                   if "=" not in who and who not in VARIANTS)
    return list(names)


def style(index: int) -> dict[str, str]:
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


def lines(axes: Axes, series: Series, title: str, x_label: str, y_label: str) -> None:
    for index, (name, points) in enumerate(series.items()):
        if not points:
            continue
        xs = sorted(points)
        medians = [statistics.median(points[x]) for x in xs]
        whiskers = [[median - min(points[x]) for x, median in zip(xs, medians)],
                    [max(points[x]) - median for x, median in zip(xs, medians)]]
        axes.errorbar(xs, medians, whiskers, label=name, capsize=3, **style(index))
    ticks = sorted({x for points in series.values() for x in points})
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.set(title=title, xlabel=x_label, ylabel=y_label, ylim=(0, None))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def mount_series(results: Results, pattern: str) -> Series:
    """The rows that match, with the number in the row's name as x."""
    return {who: {int(found[1]): row.samples[who] for name, row in results.rows.items()
                  if (found := re.fullmatch(pattern, name)) and who in row.samples}
            for who in contenders(results)}


def scaling(results: Results) -> Figure | None:
    panels = [(series, title, x_label, y_label) for pattern, title, x_label, y_label in (
        (r"dbench-(\d+)", "dbench", "clients", "MB/s"),
        (r"private-(\d+)/create", "create, a directory each", "threads", "files per second"))
        if any((series := mount_series(results, pattern)).values())]
    if not panels:
        return None
    figure = Figure(figsize=(4.2 * len(panels) + 1.6, 3.6), layout="constrained")
    for place, panel in enumerate(panels, 1):
        lines(figure.add_subplot(1, len(panels), place), *panel)
    figure.axes[-1].legend(*figure.axes[0].get_legend_handles_labels(), frameon=False,
                           loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def overview(results: Results) -> Figure | None:
    rows = {name: row for name, row in results.rows.items()
            if OVERVIEW.fullmatch(name) and TMPFS in row.samples}
    if not rows:
        return None
    figure = Figure(figsize=(9, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for index, who in enumerate(contenders(results)):
        ratios = [row.ratio(who, TMPFS) or math.nan for row in rows.values()]
        if who == TMPFS:
            axes.axvline(1, color=PALETTE[index], label=who, linewidth=1)
        elif not all(map(math.isnan, ratios)):
            axes.plot(ratios, range(len(rows)), linestyle="", label=who,
                      zorder=3 if who == RCUFS else 2, **style(index))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xscale="log", xlabel="speed as a share of tmpfs (log scale; right is faster)",
             ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def technique_panels(results: Results) -> Figure | None:
    groups = techniques.by_group(results)
    if not groups:
        return None
    columns = min(4, len(groups))
    height = math.ceil(len(groups) / columns)
    figure = Figure(figsize=(3.1 * columns, 3.5 * height), layout="constrained")
    for index, (group, series) in enumerate(groups.items()):
        axes = figure.add_subplot(height, columns, index + 1)
        lines(axes, series, group, "threads", "" if index % columns else "operations per second")
        axes.legend(frameon=False, fontsize="small", loc="upper center",
                    bbox_to_anchor=(0.5, -0.22))
    return figure


def draw(results: Results, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, chart in (("scaling", scaling), ("overview", overview),
                        ("techniques", technique_panels)):
        if figure := chart(results):
            figure.supxlabel(", ".join(results.machine[key] for key in ("cpu", "kernel")),
                             fontsize="small", color="#555555")
            figure.savefig(directory / f"{name}.png", dpi=100)
