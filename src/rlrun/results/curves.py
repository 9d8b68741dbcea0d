"""Learning curves: the mean over finished seeds with its 95% band, and a dashed line for each unfinished run."""

import io
import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlrun.config.keys import shorten
from rlrun.errors import UsageError, did_you_mean, import_extra
from rlrun.results.groups import Group
from rlrun.results.statistics import bootstrap_interval
from rlrun.runs.console import counted, printable
from rlrun.runs.folder import last_row, read_rows

log = logging.getLogger(__name__)

POINTS = 120
COLOURED_GROUPS = 10  # the best; the rest are grey
STYLE = {
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlesize": "medium",
    "figure.constrained_layout.h_pad": 0.1,
    "grid.alpha": 0.25,
}

MOST_POINTS = 240


class Panel(NamedTuple):
    """One chart: a key of the metrics, or a pattern for several, against `step` or `seconds`."""

    key: str
    against: str = "step"


class Curves:
    """The charts of one env's groups. The keys in `plot` replace the usual ones, or in a report precede them."""

    def __init__(self, env: str, by_env: dict[str, list[Group]], plot: list[str], for_report: bool = False) -> None:
        groups = by_env[env]
        self.env, self.groups, self.colours = env, groups, _colours(env, by_env)
        wanted = [Panel(key) for key in plot]
        if for_report or not plot:
            wanted += _usual_panels(groups[0].criterion.metric, for_report)
        patterns = [panel.key for panel in wanted]
        runs = [run for group in groups for run in group.members]
        self.series: dict[Path, dict[str, Series]] = {
            run.folder.path: read_series(run.folder.metrics_file, patterns) for run in runs
        }
        logged = dict.fromkeys(key for each in self.series.values() for key in each)
        found = (Panel(key, panel.against) for panel in wanted for key in logged if matches(key, panel.key))
        self.panels = list(dict.fromkeys(found))
        self.columns = 3 if len(self.panels) == 3 or len(self.panels) > 4 else min(2, len(self.panels) or 1)
        self.rows = math.ceil(len(self.panels) / self.columns) or 1

    @property
    def height(self) -> float:
        return 0.6 + self.rows * (2.5 if self.columns == 3 else 3.0) + 0.2 * min(len(self.groups), COLOURED_GROUPS)

    def draw_on(self, figure: Any, with_title: bool) -> None:
        from matplotlib.lines import Line2D

        if with_title:
            figure.suptitle(printable(self.env), fontweight="bold")
        if not self.panels:
            figure.text(0.5, 0.5, "Nothing has been logged that could be drawn", ha="center")
            return
        for index, panel in enumerate(self.panels, 1):
            self._draw_panel(figure.add_subplot(self.rows, self.columns, index), panel)
        legend = [
            Line2D([], [], color=colour, linestyle="-" if any(run.is_finished for run in group.members) else "--")
            for colour, group in zip(self.colours, self.groups, strict=False)
        ]
        labels = [_label(group) for group in self.groups[:COLOURED_GROUPS]]
        figure.legend(legend, labels, loc=f"outside {'lower' if with_title else 'upper'} left", frameon=False)

    def _draw_panel(self, axes: Any, panel: Panel) -> None:
        from matplotlib.ticker import EngFormatter, MaxNLocator

        axes.set(title=printable(panel.key), xlabel="steps" if panel.against == "step" else panel.against)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if panel.against == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for rank, group in enumerate(self.groups):
            is_coloured = rank < COLOURED_GROUPS
            style = {"color": self.colours[rank] if is_coloured else "0.8", "zorder": 2 + 1 / (rank + 1)}
            finished = []
            for run in group.members:
                if series := self.series[run.folder.path].get(panel.key):
                    line = getattr(series, panel.against), series.value
                    if run.is_finished:
                        finished.append(line)
                    else:
                        axes.plot(*line, "x--", markevery=[-1], linewidth=1, **style)
            if finished:
                grid, curves = _on_one_grid(finished)
                axes.plot(grid, curves.mean(0), marker="o" if grid[0] == grid[-1] else "", markevery=[-1], **style)
                if is_coloured:
                    band = bootstrap_interval(curves, resamples=1000)
                    axes.fill_between(grid, *band, alpha=0.18, linewidth=0, **style)
        axes.set_xlim(0, 1.04 * axes.dataLim.x1 or 1)


def draw(envs: list[Curves], file_format: str, with_titles: bool = True) -> bytes:
    matplotlib = import_extra("matplotlib", "plots", "drawing curves")
    from matplotlib.figure import Figure

    if not envs:
        raise UsageError("there is nothing to draw: no run that can be read has started.")
    with matplotlib.rc_context(STYLE):
        heights = [each.height for each in envs]
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(envs), 1, squeeze=False, height_ratios=heights)[:, 0]
        for row, curves in zip(rows, envs, strict=True):
            curves.draw_on(row, with_titles)
        picture = io.BytesIO()
        figure.savefig(picture, format=file_format, dpi=110)
    return picture.getvalue()


def require_logged(plot: list[str], envs: list[Curves]) -> None:
    for pattern in plot:
        if not any(matches(panel.key, pattern) for each in envs for panel in each.panels):
            runs = (run for each in envs for group in each.groups for run in group.members)
            known = dict.fromkeys(key for run in runs for key in last_row(run.folder.metrics_file))
            raise UsageError(
                f"plot={pattern}: no run has logged it.{did_you_mean(pattern, known)} They have: {', '.join(known)}."
            )


def _usual_panels(metric: str, for_report: bool) -> list[Panel]:
    name = metric.removeprefix("eval/")
    key = name if "/" in name else f"train/{name}" if name not in ("step", "seconds") else "train/return"
    if not for_report:
        return [Panel(key), Panel(key, "seconds")]
    returns = [Panel("train/return"), Panel("eval/return")]
    return [Panel(key), Panel(f"eval/{name}"), Panel(key, "seconds"), *returns, Panel("loss/*")]


def _colours(env: str, by_env: dict[str, list[Group]]) -> list[str]:
    """Of an env's best groups. The same settings keep their colour on every env, if there are enough colours."""
    names = list(dict.fromkeys(group.name for groups in by_env.values() for group in groups))
    own = [group.name for group in by_env[env][:COLOURED_GROUPS]]
    can_be_shared = len(names) <= COLOURED_GROUPS and len(set(own)) == len(own)
    return [f"C{names.index(name) if can_be_shared else rank}" for rank, name in enumerate(own)]


def _label(group: Group) -> str:
    unfinished = sum(not run.is_finished for run in group.members)
    finished = len(group.members) - unfinished
    counts = [counted(finished, "seed")] * bool(finished) + [f"{unfinished} unfinished, dashed"] * bool(unfinished)
    return f"{shorten(group.name, 100)}  ({'; '.join(counts)})"


def _on_one_grid(lines: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Curves [seed, point], over the stretch that every seed covers."""
    end = min(x[-1] for x, _ in lines)
    grid = np.linspace(min(end, max(x[0] for x, _ in lines)), end, POINTS)
    return grid, np.array([np.interp(grid, x, y) for x, y in lines])


class Series(NamedTuple):
    """One key of one run. Its fields are named after the keys of a row."""

    step: NDArray[np.float64]
    seconds: NDArray[np.float64]
    value: NDArray[np.float64]


def matches(key: str, pattern: str) -> bool:
    return key == pattern or fnmatchcase(key, pattern)


def read_series(path: Path, patterns: Sequence[str]) -> dict[str, Series]:
    """The keys that match a pattern such as `loss/*`. Until they are thinned, a value takes 16 bytes."""
    is_wanted = cache(lambda key: any(matches(key, pattern) for pattern in patterns))
    clock = array("d")  # each row's step and seconds
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))  # each value's row number, and the value
    try:
        for number, row in enumerate(read_rows(path)):
            clock.extend((row["step"], row.get("seconds") or 0))
            for key, value in row.items():
                if is_wanted(key) and isinstance(value, int | float) and math.isfinite(value):
                    columns[key].extend((number, value))
    except UsageError as error:
        log.warning("%s Its curves end there.", error)
    steps, seconds = np.frombuffer(clock).reshape(-1, 2).T
    found = {}
    for key, column in columns.items():
        numbers, values = np.frombuffer(column).reshape(-1, 2).T
        rows = numbers.astype(int)
        found[key] = Series(*map(_thinned, (steps[rows], seconds[rows], values)))
    return found


def _thinned(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Means of consecutive values, as picking some would show a loss's noise and miss its spikes."""
    starts = np.linspace(0, len(values), min(len(values), MOST_POINTS), endpoint=False).astype(int)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
