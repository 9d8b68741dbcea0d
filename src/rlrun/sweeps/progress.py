"""A sweep's progress: in a terminal a live table of its jobs, and at the end a table of their results."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Group
from rich.live import Live
from rich.text import Text

from rlrun.evaluation.scores import Criterion
from rlrun.results.status import RunStatus, job_status, sweep_line, sweep_status, table
from rlrun.runs.console import can_be_live, console, duration, number, print_table
from rlrun.runs.heartbeat import beating
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.system.streams import surviving_closed_output
from rlrun.system.timing import repeating

SECONDS_BETWEEN_FRAMES = 1


def messages_file(sweep: Path) -> Path:
    """While this exists the table is live, and jobs append their warnings to it instead of printing."""
    return sweep / ".messages"


@contextmanager
def showing_progress(sweep: Sweep) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(beating(sweep.path))
        messages_file(sweep.path).unlink(missing_ok=True)
        if can_be_live():
            stack.enter_context(surviving_closed_output())
            stack.enter_context(_LiveTable(sweep).shown())
        yield


def print_results(sweep: Sweep) -> None:
    """Best first, among the jobs of each env."""
    criteria = {Criterion.of(job.config) for job in sweep.jobs}
    envs = list(dict.fromkeys(job.config["env"]["id"] for job in sweep.jobs))
    rows = []
    for job in sweep.jobs:
        run, criterion = job_status(sweep, job), Criterion.of(job.config)
        score = run.score if run.status == "finished" else None
        place = envs.index(job.config["env"]["id"]), criterion, criterion.rank(score)
        status = "not started" if run.status == "pending" else run.status
        rows.append((place, [job.name, status, f"{run.step:,}", duration(run.seconds), number(score)]))
    header = ("job", "status", "steps", "time", f"eval {criteria.pop().metric}" if len(criteria) == 1 else "score")
    print_table("\nResults", header, [cells for _, cells in sorted(rows, key=lambda row: row[0])])


class _LiveTable:
    """It reads the jobs' folders, so it works wherever they run."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.known: dict[str, tuple[int, RunStatus]] = {}  # by folder, with the time of the summary that was read

    @contextmanager
    def shown(self) -> Iterator[None]:
        path = messages_file(self.sweep.path)
        path.touch()
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty())

        def draw() -> None:
            if news := messages.read().decode(errors="replace"):
                console.print(Text(news.removesuffix("\n")), soft_wrap=True)
            live.update(self._frame(), refresh=True)

        with path.open("rb") as messages, live:
            draw()
            try:
                with repeating(draw, lambda: SECONDS_BETWEEN_FRAMES):
                    yield
            finally:
                draw()
                path.unlink(missing_ok=True)

    def _frame(self) -> Group:
        rows = [(job.name, self._status(job)) for job in self.sweep.jobs]
        summary = Text(sweep_line(sweep_status(self.sweep, [run for _, run in rows])), "bold")
        return Group(*table(rows, "job", max(1, console.height - 5), console.width), summary)

    def _status(self, job: Job) -> RunStatus:
        """Only jobs that are running, or whose summary has changed, are read again."""
        changed = 0
        with suppress(OSError):
            changed = self.sweep.run_folder(job).summary_file.stat().st_mtime_ns
        known = self.known.get(job.folder)
        if known is None or known[0] != changed or known[1].status in ("running", "unreadable"):
            known = self.known[job.folder] = changed, job_status(self.sweep, job)
        return known[1]
