"""The training loop: collect a segment, update on it, then evaluate, log and save when due."""

import logging
import math
import time
from contextlib import suppress

import torch

from rlrun.algos.contract import Algorithm
from rlrun.config.schema import Settings
from rlrun.envs.batch import FINAL_EVALUATION, PERIODIC_EVALUATION
from rlrun.errors import RunError, Stopped
from rlrun.experience.collector import Collector
from rlrun.results.evaluate import Evaluation, Evaluator
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoint, Checkpoints
from rlrun.runs.folder import Row
from rlrun.runs.recorder import Recorder, episode_means
from rlrun.runs.signals import StopRequest

log = logging.getLogger(__name__)

AUTOMATIC_EVAL_SHARE = 0.04  # of the training steps; an evaluation step costs no more than one of those
AUTOMATIC_EVAL_EPISODES = 5
MOST_AUTOMATIC_EVALS = 20


class Trainer:
    def __init__(
        self,
        settings: Settings,
        algorithm: Algorithm,
        collector: Collector,
        evaluator: Evaluator,
        recorder: Recorder,
        stop: StopRequest,
    ) -> None:
        self.settings, self.algorithm, self.collector = settings, algorithm, collector
        self.evaluator, self.recorder, self.stop = evaluator, recorder, stop
        self.policy = collector.policy
        self.checkpoints = Checkpoints(recorder.folder.checkpoints)
        self.step = 0
        self.evaluated_at, self.evaluation_steps = 0, 0
        self.saved_at = time.monotonic()

    def run(self) -> Evaluation | None:
        """Train to the end and evaluate the final policy. Raises `Stopped`, after saving, on a signal."""
        settings, recorder = self.settings, self.recorder
        log_every = settings.log_every or max(1, min(settings.steps // 200, 10_000))
        while not self.is_done():
            before = self.step
            if not self.collect_and_update():
                break
            if _crossed(before, self.step, settings.checkpoint.keep_every):
                self.checkpoints.keep_policy(self.policy_checkpoint())
            if self.is_done():
                break
            evaluation = self._evaluate_if_due(before)
            if evaluation or _crossed(before, self.step, log_every):
                recorder.write_row(self.step, evaluation)
            if time.monotonic() - self.saved_at >= settings.checkpoint.every_seconds:
                self.save()

        self.save()
        self.stop.raise_if_requested()
        final = self._evaluate(settings.eval.episodes, FINAL_EVALUATION) if settings.eval.episodes else None
        recorder.write_row(self.step, _as_row(final) if final else {})
        self.save()  # again, so that an extension knows of that row
        return final

    def is_done(self) -> bool:
        return self.step >= self.settings.steps or self.recorder.has_reached(self.settings.stop_at_return)

    def collect_and_update(self) -> bool:
        """False if a stop was requested before the segment was complete."""
        collected = self.collector.collect(self.settings.algo.rollout_steps, self.stop)
        if collected is None:
            return False
        segment, episodes = collected
        progress = min(1.0, self.step / self.settings.schedule_steps)
        self.step += segment.reward.numel()
        metrics = {name: float(value) for name, value in self.algorithm.update(segment, progress).items()}
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise RunError(f"{name} is {'NaN' if math.isnan(value) else 'infinite'}")
        self.recorder.add(self.step, episodes, metrics)
        return True

    def _evaluate_if_due(self, previous_step: int) -> Row:
        every, episodes = self.settings.eval.every, self.settings.eval.episodes
        if every is None:
            episodes = min(episodes, AUTOMATIC_EVAL_EPISODES)
            cost = episodes * (self.recorder.recent_mean("length") or self.evaluator.max_steps)
            is_affordable = self.evaluation_steps + cost <= AUTOMATIC_EVAL_SHARE * self.step
            is_due = is_affordable and self.step - self.evaluated_at >= self.settings.steps / MOST_AUTOMATIC_EVALS
        else:
            is_due = _crossed(previous_step, self.step, every)
        if is_due and episodes:
            with suppress(Stopped):  # The loop sees the request too, and saves.
                evaluation = self._evaluate(episodes, PERIODIC_EVALUATION)
                self.evaluated_at = self.step
                self.evaluation_steps += int(sum(episode["length"] for episode in evaluation.episodes))
                return _as_row(evaluation)
        return {}

    def _evaluate(self, episodes: int, purpose: int) -> Evaluation:
        evaluation = self.evaluator.run(self.policy, episodes, purpose)
        self.checkpoints.offer_best(self.policy_checkpoint(), evaluation.summary()["eval_return"])
        return evaluation

    def policy_checkpoint(self) -> Checkpoint:
        for name, parameter in self.policy.named_parameters():
            if not torch.isfinite(parameter).all():
                raise RunError(f"the policy's {name} is not finite")
        return {
            "step": self.step,
            "spaces": self.collector.spaces.to_dict(),
            "policy": self.policy.state_dict(),
        }

    def save(self) -> None:
        self.checkpoints.save(
            self.policy_checkpoint()
            | {
                "algorithm": self.algorithm.state_dict(),
                "collector": self.collector.state_dict(),
                "recorder": self.recorder.state_dict(),
                "evaluations": (self.evaluated_at, self.evaluation_steps),
                "random": randomness.get_state(self.policy.device),
            }
        )
        self.recorder.folder.update_summary(step=self.step, seconds=self.recorder.seconds)
        self.saved_at = time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint["step"]
        self.policy.load_state_dict(checkpoint["policy"])
        self.algorithm.load_state_dict(checkpoint["algorithm"])
        self.recorder.load_state_dict(checkpoint["recorder"])
        self.evaluated_at, self.evaluation_steps = checkpoint["evaluations"]
        if obstacle := self.collector.load_state_dict(checkpoint["collector"]):
            log.warning("Starting fresh episodes, so this resume is not exact: %s. All else is restored.", obstacle)
        randomness.set_state(checkpoint["random"], self.policy.device)  # last: replaying may draw from them


def _crossed(before: int, after: int, every: int | None) -> bool:
    return every is not None and every > 0 and before // every < after // every


def _as_row(evaluation: Evaluation) -> Row:
    return episode_means(evaluation.episodes, "eval") | {"eval/return_std": evaluation.summary()["eval_return_std"]}
