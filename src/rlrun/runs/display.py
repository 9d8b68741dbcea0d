"""A run's progress: a live display in a terminal, and plain lines elsewhere."""

import logging
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlrun.runs.console import FILE_ONLY, can_be_live, console, duration, number, printable
from rlrun.runs.scores import SUCCESS_NAMES, Episodes, episode_means

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_FRAMES = 0.25
TREND_WIDTH = 40


class Display:
    """Shows a run's progress, speed, return, success rate and `eval.metric`."""

    def __init__(self, title: str, steps: int, metric: str, may_be_live: bool) -> None:
        self.title, self.steps = printable(title), steps
        is_live = may_be_live and can_be_live()
        self.live = (
            Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) if is_live else None
        )
        self.recent: deque[tuple[float, int]] = deque(maxlen=80)  # times and steps, for the speed
        # For each number that is shown, its value in each slice of the run.
        self.trends: dict[str, dict[int, float]] = {name: {} for name in ("return", *SUCCESS_NAMES, metric)}
        self.line_due = time.monotonic() + SECONDS_BETWEEN_LINES

    def show(self, step: int, seconds: float, episodes: Episodes, evaluation: Mapping[str, float]) -> None:
        now = time.monotonic()
        if self.recent and now - self.recent[-1][0] < SECONDS_BETWEEN_FRAMES:
            return
        self.recent.append((now, step))
        if len(self.recent) < 2:
            return
        speed = (step - self.recent[0][1]) / (now - self.recent[0][0])
        left = duration(max(0, self.steps - step) / speed) if speed else "-"
        progress = f"{step:,}/{self.steps:,} steps"
        timing = f"{speed:,.0f} steps/s  {duration(seconds)} elapsed  {left} left"
        means = episode_means(episodes)
        shown = [name for name in self.trends if name == "return" or name in means or f"eval/{name}" in evaluation]
        if now >= self.line_due:
            self.line_due = now + SECONDS_BETWEEN_LINES
            scores = "  ".join(f"{_label(name)} {_figure(name, means.get(name))}" for name in shown)
            log.info("%s  %s  %s", progress, scores, timing, extra=FILE_ONLY if self.live else None)
        if self.live:
            grid = Table.grid(padding=(0, 2))
            grid.add_row("progress", ProgressBar(self.steps, step, width=TREND_WIDTH), progress)
            for name in shown:
                if name in means:
                    self.trends[name][TREND_WIDTH * step // self.steps] = means[name]
                trend = Text(sparkline(list(self.trends[name].values())[-TREND_WIDTH:]), "cyan")
                figures = f"{_figure(name, means.get(name))}  (eval {_figure(name, evaluation.get(f'eval/{name}'))})"
                grid.add_row(Text(_label(name)), trend, figures)
            self.live.start()
            self.live.update(Group(Text(self.title, "bold"), grid, Text(timing, "dim")), refresh=True)

    def close(self) -> None:
        if self.live:
            self.live.stop()


def _label(name: str) -> str:
    return "success" if name in SUCCESS_NAMES else printable(name)


def _figure(name: str, value: float | None) -> str:
    return f"{value:.0%}" if name in SUCCESS_NAMES and value is not None else number(value)


def sparkline(values: Sequence[float]) -> str:
    bars = "▁▂▃▄▅▆▇█" if console.encoding.startswith("utf") else "_.-=+*#@"
    low, high = min(values, default=0), max(values, default=0)
    return "".join(bars[math.floor((value - low) / (high - low or 1) * (len(bars) - 1))] for value in values)
