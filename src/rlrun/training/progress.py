"""What a run shows of itself: its progress, live in a terminal or as plain lines, and its closing summary."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlrun.checks.env import EnvFacts
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.evaluation.scores import SUCCESS_NAMES, Episodes, episode_means
from rlrun.runs.console import (
    FILE_ONLY,
    SECONDS_BETWEEN_LINES,
    can_be_live,
    console,
    counted,
    duration,
    number,
    printable,
    quoted,
)
from rlrun.system import torchrun
from rlrun.system.machine import cores
from rlrun.system.timing import repeating

if TYPE_CHECKING:
    from rlrun.training.trainer import Trainer

log = logging.getLogger(__name__)


SECONDS_BETWEEN_FRAMES = 0.25
TREND_WIDTH = 40
SECONDS_BETWEEN_LOOKS = 2
SLOW_STEP = 1e-3  # seconds; below this, sending actions to a subprocess costs more than it saves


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


@contextmanager
def reporting_pace(trainer: "Trainer") -> Iterator[None]:
    """From a thread that only reads, since the training loop itself has no turn during a rollout."""
    watcher = _RolloutWatcher(trainer)

    def look() -> None:
        watcher.show_rollout()
        watcher.suggest_workers()

    with repeating(look, lambda: SECONDS_BETWEEN_LOOKS):
        yield


class _RolloutWatcher:
    def __init__(self, trainer: "Trainer") -> None:
        self.trainer, self.settings = trainer, trainer.settings
        self.started = self.line_due = time.monotonic()
        self.first_step = self.step = trainer.step
        self.first_count = trainer.step + trainer.learner.unreported_steps
        self.source: Any = trainer.learner.source
        envs = getattr(self.source, "envs", None)
        self.may_suggest = isinstance(getattr(envs, "games", envs), LocalEnvs) and self.settings.env.num_envs > 1

    def show_rollout(self) -> None:
        now, step, collected = time.monotonic(), self.trainer.step, self.trainer.learner.unreported_steps
        if step != self.step:  # The display follows updates.
            self.step, self.line_due = step, now + SECONDS_BETWEEN_LINES
        if now < self.line_due or self.trainer.is_done() or not (collected or step == self.first_step):
            return
        self.line_due = now + SECONDS_BETWEEN_LINES
        rows = self.settings.env.num_envs * self.trainer.learner.spaces.agents
        rollout, elapsed = rows * self.settings.algo.rollout_steps, now - self.started
        if not (speed := (step + collected - self.first_count) / elapsed):  # Other processes report whole rollouts.
            log.info("Waiting for the first rollout of %s steps, %s elapsed", f"{rollout:,}", duration(elapsed))
            return
        activity = "updating" if collected >= rollout else f"rollout {collected / rollout:.0%}"
        left = duration(max(0, self.settings.steps - step - collected) / speed)
        progress = f"{step + collected:,}/{self.settings.steps:,} steps"
        log.info("%s  %s  %s steps/s  %s elapsed  %s left", progress, activity, number(speed), duration(elapsed), left)

    def suggest_workers(self) -> None:
        trainer, env = self.trainer, self.settings.env
        if not (self.may_suggest and (steps := trainer.step + trainer.learner.unreported_steps)):
            return
        seconds = sum(each.stopwatch.seconds.get("env", 0) for each in (trainer.recorder, self.source))
        share = seconds / trainer.recorder.seconds
        if seconds / steps > SLOW_STEP and share > 0.5:
            self.may_suggest = False
            log.info(
                "A step of the env takes %s ms, which is %s of the time. "
                "env.workers=%d would step the envs in parallel, with the same results; a resume can add it.",
                *(number(1000 * seconds / steps), f"{min(share, 1):.0%}", min(env.num_envs, max(2, cores()))),
            )


def headline(summary: dict[str, Any]) -> str:
    text = f"{summary['status'].capitalize()} at step {summary['step']:,} after {duration(summary['seconds'])}."
    if not summary["eval_episodes"]:
        return text
    mean, deviation = number(summary["eval_return"]), number(summary["eval_return_std"])
    text += f" Evaluation return {mean} ± {deviation} over {counted(summary['eval_episodes'], 'episode')}"
    if summary["eval_success_rate"] is not None:
        text += f", success rate {summary['eval_success_rate']:.0%}"
    if (means := summary.get("eval_metrics", {})).keys() >= {"win_rate", "draw_rate", "loss_rate"}:
        text += ", {win_rate:.1%} won, {draw_rate:.1%} drawn, {loss_rate:.1%} lost".format(**means)
    if summary["eval_metric"] not in ("return", *SUCCESS_NAMES):
        text += f", {summary['eval_metric']} {number(summary['eval_score'])}"
    if summary["best"]["is_clearly_better"]:
        text += (
            f".\nThe policy of step {summary['best']['step']:,} is clearly better than the last on these episodes, "
            f"with {summary['eval_metric']} {number(summary['best']['score'])}. To use it, add checkpoint=best"
        )
    return text + "."


def closing_summary(summary: dict[str, Any], folder: Path, facts: EnvFacts, logged_to: dict[str, str | None]) -> str:
    """The headline, where the time went, where the results are, and the commands that may come next."""
    run = quoted(folder)
    hints = {"Time": _time_shares(summary), "Run": str(folder), **logged_to}
    if summary["status"] == "finished":
        evaluate = f"rlrun eval {run} env=my_module:MyEnv" if facts.is_in_main else f"rlrun eval {run}"
        evaluate += "" if facts.has_env else " env=ID"
        hints |= {"Watch": f"{evaluate} video=true"} if facts.can_draw else {"Evaluate": evaluate}
        hints |= {} if facts.spaces.has_graphs or not summary["step"] else {"Export": f"rlrun export {run}"}
    elif facts.is_in_main:
        hints |= {"Continue": f"call rlrun.train as before, with out={run}"}
    else:
        hints |= {"Continue": f"{torchrun.command()} resume {run}"}
    hints = {label: text for label, text in hints.items() if text}
    width = max(9, *map(len, hints))
    return "\n".join([headline(summary), *(f"  {label:<{width}} {text}" for label, text in hints.items())])


def _time_shares(summary: dict[str, Any]) -> str:
    total = summary["seconds"]
    spent = sorted(summary.get("seconds_in", {}).items(), key=lambda item: -item[1])
    spent.append(("other", total - sum(seconds for _, seconds in spent)))
    return ", ".join(f"{activity} {seconds / total:.0%}" for activity, seconds in spent if seconds > 0.01 * total)
