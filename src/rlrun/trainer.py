"""The training loop: collect a segment, update on it, then evaluate, log and save when due."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from rlrun.config.schema import Settings
from rlrun.envs.batch import FINAL_EVALUATION, PERIODIC_EVALUATION
from rlrun.errors import RunError, Stopped
from rlrun.learner import Learner, Report
from rlrun.results.evaluate import Evaluation, Evaluator
from rlrun.runs import randomness
from rlrun.runs.archives import Checkpoint
from rlrun.runs.checkpoints import Checkpoints
from rlrun.runs.folder import Row
from rlrun.runs.recorder import Recorder, episode_means
from rlrun.signals import StopRequest

log = logging.getLogger(__name__)

AUTOMATIC_EVAL_SHARE = 0.04  # of the training steps; an evaluation step costs no more than one of those
AUTOMATIC_EVAL_EPISODES = 5
MOST_AUTOMATIC_EVALS = 20


class Trainer:
    def __init__(
        self,
        settings: Settings,
        learner: Learner,
        evaluator: Evaluator,
        recorder: Recorder,
        stop: StopRequest,
    ) -> None:
        self.settings, self.learner = settings, learner
        self.evaluator, self.recorder, self.stop = evaluator, recorder, stop
        self.policy, self.timing = learner.policy, recorder.stopwatch.timing
        self.checkpoints = Checkpoints(recorder.folder.checkpoints)
        self.step = self.settled_at = 0
        self.evaluated_at, self.evaluation_steps = 0, 0
        self.saved_at = time.monotonic()

    def run(self) -> Evaluation | None:
        """Train to the end and evaluate the final policy. Raises `Stopped`, after saving, on a signal."""
        settings, recorder = self.settings, self.recorder
        log_every = settings.log_every or max(1, min(settings.steps // 200, 10_000))
        checked, keep_every = self.step, settings.checkpoint.keep_every
        while not self.is_done() and self._record(self.learner.advance(self.step)):
            has_passed = partial(_crossed, checked, self.step)
            checked = self.step
            episodes = self._evaluation_episodes_due(has_passed)
            should_save = time.monotonic() - self.saved_at >= settings.checkpoint.every_seconds
            if episodes or should_save or has_passed(keep_every):
                self._settle()
            if self.is_done():
                break
            evaluation = self._evaluate_periodically(episodes) if episodes else {}
            if evaluation:
                self._write_pictures()
            if evaluation or has_passed(log_every):
                recorder.write_row(self.step, evaluation)
            if should_save:
                self.save()

        self._settle()
        self.save()
        self.stop.raise_if_requested()
        final = self._evaluate(settings.eval.episodes, FINAL_EVALUATION) if settings.eval.episodes else None
        self._write_pictures()
        recorder.write_row(self.step, _as_row(final) if final else {})
        self.save()  # again, so that an extension knows of that row
        return final

    def is_done(self) -> bool:
        return self.step >= self.settings.steps or self.recorder.has_reached(self.settings.stop_at_return)

    def _record(self, reports: list[Report]) -> bool:
        for report in reports:
            self.step += report.steps
            self.recorder.add(self.step, report.episodes, report.metrics, report.seconds)
        return bool(reports)

    def _settle(self) -> None:
        """Have the weights hold still, and keep the policy if that is due."""
        self._record(self.learner.settle())
        if _crossed(self.settled_at, self.step, self.settings.checkpoint.keep_every):
            self.checkpoints.keep_policy(self.policy_checkpoint())
        self.settled_at = self.step

    def _evaluation_episodes_due(self, has_passed: Callable[[int | None], bool]) -> int:
        every, episodes = self.settings.eval.every, self.settings.eval.episodes
        if every is not None:
            return episodes * has_passed(every)
        if self.step - self.evaluated_at < self.settings.steps / MOST_AUTOMATIC_EVALS:
            return 0
        episodes = min(episodes, AUTOMATIC_EVAL_EPISODES)
        cost = episodes * (self.recorder.recent_mean("length") or self.evaluator.max_steps)
        return episodes * (self.evaluation_steps + cost <= AUTOMATIC_EVAL_SHARE * self.step)

    def _evaluate_periodically(self, episodes: int) -> Row:
        with suppress(Stopped):  # The loop sees the request too, and saves.
            evaluation = self._evaluate(episodes, PERIODIC_EVALUATION)
            self.evaluated_at = self.step
            self.evaluation_steps += int(sum(episode["length"] for episode in evaluation.episodes))
            return _as_row(evaluation)
        return {}

    def _evaluate(self, episodes: int, purpose: int) -> Evaluation:
        with self.timing("evaluation"):
            evaluation = self.evaluator.run(self.policy, episodes, purpose)
        with self.timing("saving"):
            self.checkpoints.offer_best(self.policy_checkpoint(), evaluation.summary()["eval_return"])
        return evaluation

    def _write_pictures(self) -> None:
        with self.timing("logging"), randomness.isolated(self.step, self.policy.device):
            self.recorder.write_pictures(self.step, self.learner.pictures())

    def policy_checkpoint(self) -> Checkpoint:
        for name, parameter in self.policy.named_parameters():
            if not torch.isfinite(parameter).all():
                raise RunError(f"the policy's {name} is not finite")
        return {
            "step": self.step,
            "spaces": self.learner.spaces.to_dict(),
            "policy": self.policy.state_dict(),
        }

    def save(self) -> None:
        own = {
            "recorder": self.recorder.state_dict(),
            "evaluations": (self.evaluated_at, self.evaluation_steps),
            "random": randomness.get_state(self.policy.device),
        }
        with self.timing("saving"):
            checkpoint = self.policy_checkpoint() | self.learner.state_dict() | own
            self.checkpoints.save(checkpoint, self.learner.rows, self.settings.checkpoint.replay_buffer)
            self.recorder.folder.update_summary(step=self.step, seconds=self.recorder.seconds)
        self.saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step = self.settled_at = checkpoint["step"]
        self.policy.load_state_dict(checkpoint["policy"])
        if not self.checkpoints.resume_from(checkpoint, self.learner.rows, self.settings.checkpoint.replay_buffer):
            log.warning(
                "Refilling the replay buffer (checkpoint.replay_buffer=false), so this resume is not exact. "
                "Updates go on after algo.learning_starts steps."
            )
        self.recorder.load_state_dict(checkpoint["recorder"])
        self.evaluated_at, self.evaluation_steps = checkpoint["evaluations"]
        if obstacle := self.learner.load_state_dict(checkpoint):
            log.warning("Starting fresh episodes, so this resume is not exact: %s. All else is restored.", obstacle)
        randomness.set_state(checkpoint["random"], self.policy.device)  # last: replaying may draw from them


def _crossed(before: int, after: int, every: int | None) -> bool:
    return every is not None and every > 0 and before // every < after // every


def _as_row(evaluation: Evaluation) -> Row:
    return episode_means(evaluation.episodes, "eval") | {"eval/return_std": evaluation.summary()["eval_return_std"]}
