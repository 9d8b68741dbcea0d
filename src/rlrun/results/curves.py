"""Charts: the mean over finished seeds with its 95% band, baselines, unfinished runs, and the steps of an episode."""

import csv
import io
import logging
import math
import textwrap
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlrun.config.keys import shorten
from rlrun.errors import UsageError, did_you_mean, import_extra
from rlrun.results.compare import Comparison, Ranking
from rlrun.results.groups import Group
from rlrun.results.statistics import band
from rlrun.results.tables import matches
from rlrun.runs.console import counted, printable
from rlrun.runs.folder import last_row, read_rows

log = logging.getLogger(__name__)

POINTS, MOST_POINTS = 120, 240  # of a mean curve, and of one run's
MOST_COLOURS = 20  # for the best methods; the rest are grey
SCREEN_WIDTH, LEAST_CHART_WIDTH = 10.0, 2.2  # inches
EPISODE_GROUPS, EPISODE_CHARTS = 4, 9
STYLE = {
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlesize": "medium",
    "grid.alpha": 0.25,
}


class Chart(NamedTuple):
    """What one pair of axes shows."""

    groups: list[Group]
    draw_on: Callable[[Any], None]


class Painter:
    """Draws a comparison's charts. A method has the same colour in all of them."""

    def __init__(self, comparison: Comparison, plot: list[str], other_keys: Iterable[str], names_envs: bool) -> None:
        self.names_envs = names_envs
        self.comparison, rankings = comparison, comparison.all_rankings
        self.matplotlib = import_extra("matplotlib", "plots", "drawing curves")
        by_place = (group for place in zip_longest(*(each.all_groups for each in rankings)) for group in place if group)
        methods = sorted(list(dict.fromkeys(group.method for group in by_place))[:MOST_COLOURS])
        pairs = self.matplotlib.colormaps["tab20"].colors
        self.colours = dict(zip(methods, pairs[::2] + pairs[1::2], strict=False))
        folders = {
            run.folder.path: run.folder for each in rankings for group in each.all_groups for run in group.members
        }
        patterns = [*plot, *other_keys]
        self.series = {path: read_series(folder.metrics_file, patterns) for path, folder in folders.items()}
        for pattern in plot:
            if not any(matches(key, pattern) for each in self.series.values() for key in each):
                known = dict.fromkeys(key for each in folders.values() for key in last_row(each.metrics_file))
                hint = did_you_mean(pattern, known)
                raise UsageError(f"plot={pattern}: no run has logged it.{hint} They have: {', '.join(known)}.")

    def curves(self, ranking: Ranking, patterns: Iterable[str], against: str = "step") -> list[Chart]:
        """A chart for each logged key that matches."""
        groups = ranking.all_groups
        logged = dict.fromkeys(key for group in groups for run in group.members for key in self.series[run.folder.path])
        found = dict.fromkeys(key for pattern in patterns for key in logged if matches(key, pattern))
        return [Chart(groups, partial(self._draw_curves, groups, key, against)) for key in found]

    def episode(self, ranking: Ranking) -> list[Chart]:
        """The first test episode of the leading groups' best runs."""
        shown = [(group, steps) for group in ranking.groups[:EPISODE_GROUPS] if (steps := _read_steps(group))]
        names = dict.fromkeys(name for _, steps in shown for name in steps)
        by_kind = [[name for name in names if name.startswith(kind)] for kind in ("reward", "action", "info", "obs")]
        in_turn = [name for place in zip_longest(*by_kind) for name in place if name][:EPISODE_CHARTS]

        def draw_on(name: str, axes: Any) -> None:
            axes.set(xlabel="step", ylabel=printable(name))
            for group, steps in shown:
                values = steps.get(name, [])
                # A line between discrete values would fill the chart.
                dashes = "" if all(each.is_integer() for each in values) else _dashes(group)
                axes.plot(values, f".{dashes}", markersize=3, linewidth=1, **self._style(group))

        groups = [group for group, _ in shown]
        return [Chart(groups, partial(draw_on, name)) for kind in by_kind for name in kind if name in in_turn]

    def draw(self, charts: list[Chart], file_format: str, width: float | None = None, columns: int = 3) -> bytes:
        """With a width, it is for print: the text has 8 points at that size, and the legend holds only names."""
        from matplotlib.figure import Figure
        from matplotlib.lines import Line2D

        inches, points = (width, 8) if width else (SCREEN_WIDTH, 10)
        columns = max(1, min(columns, len(charts), int(inches / LEAST_CHART_WIDTH)))
        rows = math.ceil(len(charts) / columns)
        methods: dict[str, list[Group]] = defaultdict(list)
        for group in (group for chart in charts for group in chart.groups if group.method in self.colours):
            methods[group.method].append(group)
        letters = int(inches * 72 / (0.62 * points))
        labels = [shorten(name, 100) if width else _with_counts(name, groups) for name, groups in methods.items()]
        labels = [textwrap.fill(label, letters - 6) for label in labels]
        across = max(1, letters // (max(map(len, labels), default=0) + 7))
        legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
        height = rows * min(3.2, 0.7 * inches / columns + 0.2) + (legend_lines + 1) * 1.5 * points / 72
        with self.matplotlib.rc_context(STYLE | {"font.size": points}):
            figure = Figure(figsize=(inches, height), layout="constrained")
            for index, chart in enumerate(charts, 1):
                chart.draw_on(figure.add_subplot(rows, columns, index))
            lines = [Line2D([], [], linestyle=_dashes(each[0]), **self._style(each[0])) for each in methods.values()]
            figure.legend(lines, labels, loc="outside lower center", ncols=across, frameon=False, columnspacing=1)
            picture = io.BytesIO()
            figure.savefig(picture, format=file_format, dpi=300 if width else 110)
        return picture.getvalue()

    def _style(self, group: Group) -> dict[str, Any]:
        return {"color": self.colours.get(group.method, "0.8"), "zorder": 3 if group.method in self.colours else 2}

    def _draw_curves(self, groups: list[Group], key: str, against: str, axes: Any) -> None:
        from matplotlib.ticker import EngFormatter, MaxNLocator

        labels = self.comparison.options.labels
        envs = dict.fromkeys(run.settings["env.id"] for group in groups for run in group.members)
        section, _, name = key.partition("/")
        is_of_episodes = section in ("train", "eval")
        quantity = f"{section}: {self.comparison.metric_label(name)}" if is_of_episodes else key
        axes.set(
            title=printable(", ".join(labels.get(env, env) for env in envs)) if self.names_envs else "",
            xlabel="steps" if against == "step" else against,
            ylabel=textwrap.fill(printable(quantity), 28),
        )
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if against == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        ends = []
        for group in groups[::-1]:  # so that the best is on top
            style, finished = self._style(group), []
            if group.members[0].is_baseline:
                levels = [run.final_means.get(name) for run in group.members if is_of_episodes and run.is_finished]
                if known := [level for level in levels if level is not None]:
                    axes.axhline(fmean(known), linestyle=":", **style)
                continue
            for run in group.members:
                if series := self.series[run.folder.path].get(key):
                    line = getattr(series, against), series.value
                    if run.is_finished:
                        finished.append(line)
                    else:
                        axes.plot(*line, "x--", markevery=[-1], linewidth=1, **style)
                        ends.append(line[0][-1])
            if finished:
                grid, curves = _on_one_grid(finished)
                mean = curves.mean(0)
                ends.append(grid[-1])
                axes.plot(grid, mean, marker="o" if grid[0] == grid[-1] else "", markevery=[-1], **style)
                if len(curves) > 1 and group.method in self.colours:
                    axes.fill_between(grid, mean - band(curves), mean + band(curves), alpha=0.18, linewidth=0, **style)
        axes.set_xlim(0, 1.04 * max(ends, default=0) or 1)


def as_picture(comparison: Comparison, plot: list[str], file_format: str, width: float | None) -> bytes:
    usual = {each.title: [training_key(each, metric) for metric in each.metrics] for each in comparison.all_rankings}
    other_keys = [] if plot else [*chain(*usual.values()), "eval/*"]
    painter = Painter(comparison, plot, other_keys, names_envs=True)
    by_env = []
    for ranking in with_own_curves(comparison):
        wanted = plot or usual[ranking.title]
        charts = painter.curves(ranking, wanted)
        if not (plot or width or len(wanted) > 1):
            charts += painter.curves(ranking, wanted, "seconds")
        by_env.append(charts or painter.curves(ranking, [key.replace("train/", "eval/", 1) for key in wanted]))
    if not (charts := [chart for each in by_env for chart in each]):
        raise UsageError("there is nothing to draw: no run that can be read has logged a curve.")
    are_pairs = len(charts) == 4 or {len(each) for each in by_env} == {2}
    return painter.draw(charts, file_format, width, columns=2 if are_pairs else 3)


def training_key(ranking: Ranking, metric: str) -> str:
    """The key of `metrics.jsonl` that follows a metric through training."""
    name = metric.removeprefix("eval/")
    if "/" in name and not any(name in run.means for group in ranking.all_groups for run in group.members):
        return name
    return "train/return" if name in ("step", "seconds") else f"train/{name}"


def with_own_curves(comparison: Comparison) -> list[Ranking]:
    """The rankings of a stress test hold the same runs, whose training is drawn once."""
    found: dict[frozenset[Path], Ranking] = {}
    for each in comparison.all_rankings:
        found.setdefault(frozenset(run.folder.path for group in each.all_groups for run in group.members), each)
    return list(found.values())


def _dashes(group: Group) -> Literal["-", "--", ":"]:
    return ":" if group.members[0].is_baseline else "-" if any(run.is_finished for run in group.members) else "--"


def _with_counts(name: str, groups: list[Group]) -> str:
    finished = sorted({sum(run.is_finished for run in group.members) for group in groups})
    notes = []
    if finished[-1] and not groups[0].members[0].is_baseline:
        notes.append(counted(finished[0], "seed") if len(finished) == 1 else f"{finished[0]} to {finished[-1]} seeds")
    if unfinished := {run.folder.path for group in groups for run in group.members if not run.is_finished}:
        notes.append(f"{len(unfinished)} unfinished, dashed")
    return f"{shorten(name, 100)} ({'; '.join(notes)})" if notes else shorten(name, 100)


def _read_steps(group: Group) -> dict[str, list[float]]:
    """The columns of numbers in its best run's recorded episode."""
    evaluation, columns = group.best_run.evaluation, {}
    if evaluation and evaluation.steps_file:
        with suppress(OSError, UnicodeError, csv.Error), evaluation.steps_file.open(newline="") as file:
            for name, *values in zip(*csv.reader(file), strict=False):
                with suppress(ValueError):
                    columns[name] = [float({"": "nan", "True": "1", "False": "0"}.get(each, each)) for each in values]
    return columns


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
