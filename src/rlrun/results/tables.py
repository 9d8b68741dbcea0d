"""A comparison's figures as table cells."""

import csv
import io
from typing import Any

from rlrun.results.compare import Comparison, Group
from rlrun.runs.console import duration, number

HEADER = ("settings", "seeds", "mean", "IQM", "95% interval", "steps", "time", "P(beats next)")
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
)


def cells(group: Group) -> list[str]:
    figures = group.figures()
    beats, low, high = figures["p_beats_runner_up"], figures["ci_low"], figures["ci_high"]
    return [
        group.name,
        str(figures["seeds"]),
        number(figures["mean"]),
        number(figures["iqm"]),
        "-" if low is None else f"{number(low)} to {number(high)}",
        f"{figures['steps']:,.0f}",
        duration(figures["seconds"]),
        "-" if beats is None else f"{beats:.2f}",
    ]


def unscored_cells(comparison: Comparison) -> list[list[str]]:
    return [[each[column] for column in UNSCORED_HEADER] for each in comparison.unscored]


def as_csv(comparison: Comparison) -> str:
    rows = [group | {"status": "finished"} for group in comparison.to_dict()["groups"]]
    rows += [{"name": each["run"], "status": each["status"]} for each in comparison.unscored]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_COLUMNS)
    writer.writerows([_inert(row.get(column)) for column in CSV_COLUMNS] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
