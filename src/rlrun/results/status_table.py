"""The table of `rlrun status`, which a sweep also shows live.

It is laid out here because rich takes seconds for some thousand rows, and breaks paths that should be copied whole.
"""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from rlrun.results.status import RunStatus, SweepStatus
from rlrun.runs.console import counted, duration, number, printable

# In the order in which they matter, when not all rows fit.
COLOURS = {
    "running": "green",
    "dead": "red",
    "failed": "red",
    "unreadable": "red",
    "interrupted": "yellow",
    "pending": "dim",
    "finished": "none",
}


def table(
    rows: Sequence[tuple[str, RunStatus]], heading: str, most_rows: int | None = None, width: int | None = None
) -> list[Text]:
    """A line for each run, which ends with the name that is paired with it. A name too wide keeps its end."""
    by_urgency = sorted(range(len(rows)), key=lambda index: list(COLOURS).index(rows[index][1].status))
    shown = [rows[index] for index in sorted(by_urgency[:most_rows])]
    metrics = {run.metric for _, run in rows}
    header = ["state", "steps", "done", "steps/s", "left", "train", "eval"] + ["metric"] * (metrics != {"return"})
    grid = [header, *(_cells(run)[: len(header)] for _, run in shown)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]

    def line(cells: list[str], name: str, colour: str) -> Text:
        figures = "  ".join(cell.rjust(size) for cell, size in zip(cells[1:], widths[1:], strict=True))
        start, name = Text.assemble((cells[0].ljust(widths[0]), colour), f"  {figures}  "), printable(name)
        room = max(width - len(start), 10) if width else len(name)
        return start + (name if len(name) <= room else f"...{name[3 - room :]}")

    lines = [line(header, heading, "none")]
    lines[0].stylize("bold")
    lines += [line(cells, name, COLOURS[run.status]) for cells, (name, run) in zip(grid[1:], shown, strict=True)]
    if len(shown) < len(rows):
        lines.append(Text(f"and {len(rows) - len(shown):,} more", "dim"))
    return lines


def tally(runs: Sequence[RunStatus]) -> str:
    counts = Counter(run.status for run in runs)
    return ", ".join(f"{counts[status]:,} {status}" for status in COLOURS if counts[status])


def sweep_line(sweep: SweepStatus) -> str:
    left = "" if sweep.seconds_left is None else f"; about {duration(sweep.seconds_left)} left"
    return f"{counted(len(sweep.jobs), 'job')}: {tally(sweep.jobs) or 'none yet'}{left}"


def _cells(run: RunStatus) -> list[str]:
    return [
        run.status,
        f"{run.step:,}",
        f"{min(100, 100 * run.step // run.steps)}%" if run.steps and (run.step or run.status != "finished") else "-",
        f"{run.steps_per_second:,.0f}" if run.steps_per_second else "-",
        "-" if run.seconds_left is None else duration(run.seconds_left),
        number(run.train_score),
        number(run.score),
        printable(run.metric),
    ]
