"""Showing progress within a long rollout, and suggesting subprocesses for a slow env."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rlrun.envs.local import LocalEnvs
from rlrun.runs.console import duration, number
from rlrun.runs.display import SECONDS_BETWEEN_LINES
from rlrun.system.machine import cores
from rlrun.system.repeating import repeating
from rlrun.training.trainer import Trainer

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 2
SLOW_STEP = 1e-3  # seconds; below this, sending actions to a subprocess costs more than it saves


@contextmanager
def reporting_pace(trainer: Trainer) -> Iterator[None]:
    """From a thread that only reads, since the training loop itself has no turn during a rollout."""
    pace = _Pace(trainer)

    def look() -> None:
        pace.show_rollout()
        pace.suggest_workers()

    with repeating(look, lambda: SECONDS_BETWEEN_LOOKS):
        yield


class _Pace:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.settings = trainer, trainer.settings
        self.started = self.line_due = time.monotonic()
        self.first_step = self.step = trainer.step
        self.first_count = trainer.step + trainer.learner.unreported_steps
        self.source = getattr(trainer.learner, "source", None)
        self.may_suggest = isinstance(getattr(self.source, "envs", None), LocalEnvs) and self.settings.env.num_envs > 1

    def show_rollout(self) -> None:
        now, step, collected = time.monotonic(), self.trainer.step, self.trainer.learner.unreported_steps
        if step != self.step:  # The display follows updates.
            self.step, self.line_due = step, now + SECONDS_BETWEEN_LINES
        if now < self.line_due or not (collected or step == self.first_step):
            return
        self.line_due = now + SECONDS_BETWEEN_LINES
        rollout, elapsed = self.settings.env.num_envs * self.settings.algo.rollout_steps, now - self.started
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
        assert self.source is not None
        seconds = sum(each.stopwatch.seconds.get("env", 0) for each in (trainer.recorder, self.source))
        share = seconds / trainer.recorder.seconds
        if seconds / steps > SLOW_STEP and share > 0.5:
            self.may_suggest = False
            log.info(
                "A step of the env takes %s ms, which is %s of the time. "
                "env.workers=%d would step the envs in parallel, with the same results; a resume can add it.",
                *(number(1000 * seconds / steps), f"{min(share, 1):.0%}", min(env.num_envs, max(2, cores()))),
            )
