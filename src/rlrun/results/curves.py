"""Learning curves: the mean over seeds with its 95% band, against steps and against time."""

import io
from typing import Any

import numpy as np

from rlrun.config.keys import shorten
from rlrun.errors import UsageError, import_extra
from rlrun.results.compare import Group
from rlrun.results.statistics import bootstrap_interval
from rlrun.runs.folder import Row

METRIC = "train/return"
POINTS = 120
COLOURED_GROUPS = 10  # the best; the rest are grey
STYLE = {
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def draw(by_env: dict[str, list[Group]], file_format: str) -> bytes:
    matplotlib = import_extra("matplotlib", "plots", "drawing curves")
    from matplotlib.figure import Figure

    if not by_env:
        raise UsageError("there is nothing to draw: no run has finished with an evaluation.")
    with matplotlib.rc_context(STYLE):
        heights = [3.6 + 0.2 * min(len(groups), COLOURED_GROUPS) for groups in by_env.values()]
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(by_env), 1, squeeze=False, height_ratios=heights)[:, 0]
        for row, (env, groups) in zip(rows, by_env.items(), strict=True):
            _draw_env(row, env, groups)
        picture = io.BytesIO()
        figure.savefig(picture, format=file_format, dpi=110)
    return picture.getvalue()


def _draw_env(figure: Any, env: str, groups: list[Group]) -> None:
    from matplotlib.ticker import EngFormatter

    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    figure.suptitle(env, fontweight="bold")
    by_steps.set(xlabel="steps", ylabel="training return (last 20 episodes)")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel="seconds")
    legend = {}
    for rank, group in enumerate(groups):
        runs = [rows for run in group.runs if (rows := [row for row in run.folder.metrics() if METRIC in row])]
        is_coloured = rank < COLOURED_GROUPS
        for axes, key in ((by_steps, "step"), (by_time, "seconds")) if runs else ():
            grid, curves = _on_one_grid(runs, key)
            style = {"color": f"C{rank}" if is_coloured else "0.8", "zorder": 2 + len(groups) - rank}
            (line,) = axes.plot(grid, curves.mean(0), marker="o" if grid[0] == grid[-1] else "", **style)
            if is_coloured:
                axes.fill_between(grid, *bootstrap_interval(curves, resamples=1000), alpha=0.18, linewidth=0, **style)
                legend[f"{shorten(group.name, 110)}  ({len(runs)} seed{'s' * (len(runs) > 1)})"] = line
    if legend:
        figure.legend(legend.values(), legend.keys(), loc="outside lower left", frameon=False)
    else:
        for axes in (by_steps, by_time):
            axes.set(xticks=[], yticks=[], title="No training episode has ended")


def _on_one_grid(runs: list[list[Row]], key: str) -> tuple[Any, Any]:
    """Curves [seed, point], over the stretch that every seed covers."""
    end = min(rows[-1][key] for rows in runs)
    grid = np.linspace(min(end, max(rows[0][key] for rows in runs)), end, POINTS)
    return grid, np.array([np.interp(grid, [row[key] for row in rows], [row[METRIC] for row in rows]) for rows in runs])
