"""The state of runs and sweeps, from their folders alone, and its table. Nothing here loads torch."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.text import Text

from rlrun.errors import UsageError
from rlrun.evaluation.scores import Criterion
from rlrun.results.stored import find, is_run, read_config, read_summary
from rlrun.runs.console import counted, duration, number, printable, quoted
from rlrun.runs.folder import RunFolder, last_row
from rlrun.runs.heartbeat import Beat, is_alive, last_beat
from rlrun.runs.sweep_folder import Job, Sweep

STOPPED = ("dead", "interrupted", "failed")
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


@dataclass
class RunStatus:
    """A row of the table, and an entry of the JSON's `runs`."""

    path: Path
    status: str  # a stored one, or dead, pending or unreadable
    step: int = 0
    steps: int | None = None
    seconds: float = 0.0
    steps_per_second: float | None = None
    seconds_left: float | None = None
    metric: str = "return"
    train_score: float | None = None  # over the last training episodes
    score: float | None = None  # of the latest evaluation
    host: str | None = None
    error: str | None = None
    command: str | None = None  # that continues it


@dataclass
class SweepStatus:
    """A sweep with its jobs."""

    path: Path
    status: str
    jobs: list[RunStatus]
    seconds_left: float | None = None
    command: str | None = None

    def counts(self) -> dict[str, int]:
        return dict(Counter(job.status for job in self.jobs))


@dataclass
class Overview:
    """All that was found. `runs` are those outside the sweeps."""

    runs: list[RunStatus]
    sweeps: list[SweepStatus]

    def all_runs(self) -> list[RunStatus]:
        return [*self.runs, *(job for sweep in self.sweeps for job in sweep.jobs)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": [vars(run) | {"path": str(run.path)} for run in self.all_runs()],
            "sweeps": [vars(sweep) | {"path": str(sweep.path), "jobs": sweep.counts()} for sweep in self.sweeps],
        }


def overview(folders: list[Path]) -> Overview:
    found = find(folders)
    sweeps = [sweep_status(sweep, [job_status(sweep, job) for job in sweep.jobs]) for sweep in found.sweeps]
    jobs = {job.path.resolve() for sweep in sweeps for job in sweep.jobs}
    runs = [run_status(folder) for folder in found.runs if folder.path.resolve() not in jobs]
    runs += [RunStatus(path, "unreadable", error=error) for path, error in found.unreadable.items()]
    return Overview(runs, sweeps)


def run_status(folder: RunFolder) -> RunStatus:
    beat = last_beat(folder.path)
    try:
        summary = read_summary(folder)
        if summary["status"] == "running" and not is_alive(folder.path, beat):
            summary = read_summary(folder)  # It may have just ended.
            summary["status"] = "dead" if summary["status"] == "running" else summary["status"]
    except UsageError as error:
        return RunStatus(folder.path, "unreadable", error=str(error))
    run = RunStatus(
        folder.path, summary["status"], summary["step"], seconds=summary["seconds"], error=summary.get("error")
    )
    criterion = Criterion()
    try:
        config = read_config(folder)
        run.steps, criterion = config.get("steps"), Criterion.of(config)
    except UsageError as error:
        if run.status != "running":  # A run that is starting writes its config second.
            run.status, run.error = "unreadable", str(error)
    _add_progress(run, folder, beat)
    run.metric, run.score = criterion.metric, criterion.score(summary)
    run.train_score = _latest(folder, f"train/{criterion.metric}")
    if run.score is None:
        run.score = _latest(folder, f"eval/{criterion.metric}")
    if run.status in STOPPED:
        ranks = summary.get("ranks", 1)
        program = "rlrun" if ranks == 1 else f"torchrun --nproc-per-node={ranks} -m rlrun"
        run.command = f"{program} resume {quoted(run.path)}"
    return run


def job_status(sweep: Sweep, job: Job) -> RunStatus:
    folder = sweep.run_folder(job)
    if not is_run(folder):
        error, metric = sweep.errors.get(job.folder), Criterion.of(job.config).metric
        status = "failed" if error else "pending"
        return RunStatus(folder.path, status, steps=job.config["steps"], metric=metric, error=error)
    run = run_status(folder)
    if run.status == "finished" and job.pending and sweep.status(job) != "finished":  # The sweep was extended.
        run.status, run.steps = "pending", job.pending.get("steps", run.steps)
    return run


def sweep_status(sweep: Sweep, jobs: list[RunStatus]) -> SweepStatus:
    statuses, beat = {job.status for job in jobs}, last_beat(sweep.path)
    if "running" in statuses or is_alive(sweep.path, beat):
        left = _seconds_left(jobs + _future_trials(sweep))
        if left and sweep.search and (minutes := sweep.search["options"].get("max_minutes")):
            left = min(left, max(60 * minutes - sweep.search.get("seconds", 0), _seconds_left(jobs) or 0))
        return SweepStatus(sweep.path, "running", jobs, left)
    if beat or "dead" in statuses:  # Only a kill leaves a heartbeat behind.
        status = "dead"
    elif statuses & {"pending", "interrupted"}:
        status = "interrupted"
    else:
        status = "failed" if statuses - {"finished"} else "finished"
    return SweepStatus(
        sweep.path, status, jobs, command=None if status == "finished" else f"rlrun resume {quoted(sweep.path)}"
    )


def _add_progress(run: RunStatus, folder: RunFolder, beat: Beat | None) -> None:
    """A summary is as old as the last checkpoint, so for a run that has not ended, newer signs count."""
    run.steps_per_second = run.step / run.seconds if run.seconds else None
    if run.status not in ("running", "dead"):
        return
    row = last_row(folder.metrics_file)
    run.step = max(run.step, int(row.get("step", 0)), (beat and beat.step) or 0)
    run.seconds, run.host = max(run.seconds, row.get("seconds", 0)), beat.host if beat else None
    run.steps_per_second = (beat and beat.steps_per_second) or row.get("speed/steps_per_second")
    if run.status == "running" and run.steps and run.steps_per_second:
        run.seconds_left = max(0, run.steps - run.step) / run.steps_per_second


def _latest(folder: RunFolder, key: str) -> float | None:
    value = last_row(folder.metrics_file, key).get(key)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _future_trials(sweep: Sweep) -> list[RunStatus]:
    """The runs that a search has yet to add, if none is pruned."""
    if not sweep.search:
        return []
    started = {job.name.split()[0] for job in sweep.jobs if job.name.startswith("trial=")}
    count = (sweep.search["options"]["n_trials"] - len(started)) * len(sweep.search["seeds"])
    return [RunStatus(sweep.path, "pending", steps=sweep.search["config"]["steps"])] * count


def _seconds_left(jobs: list[RunStatus]) -> float | None:
    """Jobs yet to run are taken to be as fast as the others, and as many at a time as now."""
    paces = [1 / job.steps_per_second for job in jobs if job.steps_per_second]
    if not paces:
        return None
    pace, remaining = fmean(paces), [job for job in jobs if job.status in ("running", "pending", "dead", "interrupted")]
    times = [job.seconds_left or max(0, (job.steps or 0) - job.step) * pace for job in remaining]
    return max([sum(times) / max(1, sum(job.status == "running" for job in jobs)), *times])


def table(
    rows: Sequence[tuple[str, RunStatus]], heading: str, most_rows: int | None = None, width: int | None = None
) -> list[Text]:
    """A line for each run, which ends with the name that is paired with it. A name too wide keeps its end.

    It is laid out here because rich takes seconds for some thousand rows, and breaks paths that should be copied whole.
    """
    by_urgency = sorted(range(len(rows)), key=lambda index: list(COLOURS).index(rows[index][1].status))
    shown = [rows[index] for index in sorted(by_urgency[:most_rows])]
    header = ["state", "steps", "done", "steps/s", "left", "train", "eval"]
    if any(run.metric != "return" for _, run in rows):
        header.append("metric")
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
