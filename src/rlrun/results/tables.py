"""A comparison's figures as table cells."""

import csv
import io
from collections.abc import Callable
from typing import Any

from rlrun.results.compare import Comparison
from rlrun.results.groups import Group
from rlrun.runs.console import duration, number, printable

HEADER = ("settings", "seeds", "mean", "IQM", "95% interval", "steps", "time", "P(beats next)")
AGGREGATE_HEADER = ("settings", "runs", "mean", "IQM", "95% interval")
UNSCORED_HEADER = ("run", "status", "reason")
CSV_COLUMNS = (
    "env",
    "name",
    "seeds",
    "mean",
    "iqm",
    "ci_low",
    "ci_high",
    "steps",
    "seconds",
    "p_beats_runner_up",
    "runner_up",
    "status",
    "metric",
    "goal",
    "best_run",
)


def criterion_text(group: Group) -> str:
    metric = group.criterion.metric
    name = metric if "/" in metric or metric in ("step", "seconds") else f"evaluation {metric}"
    return f"by {name}" + ", lowest first" * (group.criterion.goal == "min")


def cells(group: Group) -> list[str]:
    figures = group.figures()
    beats = figures["p_beats_runner_up"]
    return [
        group.name,
        str(figures["seeds"]),
        number(figures["mean"]),
        number(figures["iqm"]),
        _interval(figures),
        f"{figures['steps']:,.0f}",
        duration(figures["seconds"]),
        "-" if beats is None else f"{beats:.2f}",
    ]


def folders(group: Group) -> list[str]:
    """A line for each run, best first."""
    runs = sorted(group.runs, key=lambda run: group.criterion.rank(run.score))
    return [f"{run.folder.path}  {number(run.score)}" + "  best" * (run is runs[0]) for run in runs]


def aggregate_title(comparison: Comparison) -> str:
    return f"Across {', '.join(comparison.aggregate[0]['by_env'])}"


def aggregate_cells(comparison: Comparison) -> list[list[str]]:
    return [
        [each["name"], str(each["runs"]), f"{each['mean']:.2f}", f"{each['iqm']:.2f}", _interval(each, "{:.2f}".format)]
        for each in comparison.aggregate
    ]


def unscored_cells(comparison: Comparison) -> list[list[str]]:
    return [[" ".join(each[column].splitlines()) for column in UNSCORED_HEADER] for each in comparison.unscored]


def as_csv(comparison: Comparison) -> str:
    rows = [group | {"status": "finished"} for group in comparison.to_dict()["groups"]]
    rows += [{"name": each["run"], "status": each["status"]} for each in comparison.unscored]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_COLUMNS)
    writer.writerows([_inert(row.get(column)) for column in CSV_COLUMNS] for row in rows)
    return text.getvalue()


def _interval(figures: dict[str, Any], spell: Callable[[float], str] = number) -> str:
    return "-" if figures["ci_low"] is None else f"{spell(figures['ci_low'])} to {spell(figures['ci_high'])}"


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
