"""The training loop: collect a segment, update on it, then evaluate, log and save when due."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rlrun.algos.baselines import RulePolicy
from rlrun.algos.contract import make_policy
from rlrun.config.schema import Settings
from rlrun.envs.batch import FINAL_EVALUATION, PERIODIC_EVALUATION, SELECTION
from rlrun.errors import EnvFailure, RunError, Stopped
from rlrun.evaluation.evaluator import Evaluation, Evaluator
from rlrun.evaluation.scores import Criterion, episode_means, fill_absent
from rlrun.evaluation.selection import Shortlist, Tested
from rlrun.experience.source import UpdateReport
from rlrun.nets.policy import Policy
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoint, Checkpoints
from rlrun.runs.folder import Row
from rlrun.runs.policy_probe import probe_policy
from rlrun.system.signals import StopRequest
from rlrun.training.callbacks import Callbacks, Run
from rlrun.training.learner import Learner
from rlrun.training.recorder import Recorder
from rlrun.training.schedule import Schedule

log = logging.getLogger(__name__)


class Trainer:
    """The one training loop, for every algorithm and every way of collecting."""

    def __init__(
        self,
        settings: Settings,
        learner: Learner,
        evaluator: Evaluator,
        recorder: Recorder,
        callbacks: Callbacks,
        stop: StopRequest,
    ) -> None:
        self.settings, self.learner, self.callbacks = settings, learner, callbacks
        self.evaluator, self.recorder, self.stop = evaluator, recorder, stop
        self.policy, self.timing = learner.policy, recorder.stopwatch.timing
        self.checkpoints, self.schedule = Checkpoints(recorder.folder.checkpoints), Schedule(settings)
        self.criterion = Criterion(settings.eval.metric, settings.eval.goal)
        self.shortlist = Shortlist(self.checkpoints.best, self.criterion)
        self.step = 0
        self.scheduled_to = 0  # the step up to which evaluations and rows have been considered
        self.kept_to = 0  # the same for kept policies
        self.is_stopped = False  # by a callback
        self.is_baseline = isinstance(self.policy, RulePolicy)
        self.last_metrics: Row = {}
        self.closed_learner: Checkpoint = {}  # its state, if it had to be closed before the last save
        self.view = Run(self)

    def start(self) -> None:
        self._call_back("on_start")  # before the first reset, so that the first episodes are the callbacks' too
        self.learner.start()
        self.save()

    def run(self) -> Tested | None:
        """Train to the end and test the result. Raises `Stopped`, after saving, on a signal."""
        self._do_what_is_due()  # A stop may have cut an evaluation short.
        while not self.is_done() and self._collect_and_update():
            self._do_what_is_due()
        return self._finish()

    def is_done(self) -> bool:
        has_reached_goal = self.recorder.has_reached(self.settings.stop_at_return)
        return self.step >= self.settings.steps or has_reached_goal or self.is_stopped or self.is_baseline

    def _collect_and_update(self) -> bool:
        """False if a stop was requested first."""
        reports = self._advance()
        self._record(reports)
        return bool(reports)

    def _do_what_is_due(self) -> None:
        if not (steps := range(self.scheduled_to, self.step)):
            return
        try:
            evaluation = self._evaluate_if_due(steps)
        except Stopped:
            self.save()  # with these steps still to be considered
            raise
        self.scheduled_to = steps.stop
        self._log_if_due(steps, evaluation)
        self._save_if_due(steps)

    def _advance(self) -> list[UpdateReport]:
        try:
            return self.learner.advance(self.step)
        except EnvFailure as failure:
            error = failure.__cause__ or failure
        self._save_after_failure()
        raise error

    def _evaluate_if_due(self, steps: range) -> Row:
        episode_length = self.recorder.recent_mean("length") or self.evaluator.max_steps
        step_cost = self.evaluator.step_cost(self.schedule.periodic_episodes)
        if episodes := self.schedule.evaluation_episodes(steps, step_cost * episode_length):
            self._pause_updates()
        if not episodes or self.is_done() or not self._can_evaluate_beside_training:
            return {}
        evaluation = self._evaluate(self.policy, episodes, PERIODIC_EVALUATION)
        self.criterion.check_reported(evaluation.episodes, self.recorder.recent)
        with self.timing("saving"):
            self.shortlist.offer(self._candidate(evaluation))
        self._call_back("on_evaluation", _as_row(evaluation))
        self.schedule.note_evaluation(self.step, int(step_cost * sum(each["length"] for each in evaluation.episodes)))
        self._write_pictures()
        return _as_row(evaluation)

    def _log_if_due(self, steps: range, evaluation: Row) -> None:
        if (evaluation or self.schedule.should_log(steps)) and not self.is_done():
            self.recorder.write_row(self.step, evaluation)

    def _save_if_due(self, steps: range) -> None:
        should_save = self.schedule.should_save()
        if should_save or self.schedule.should_keep_policy(steps):
            self._pause_updates()
        if should_save and not self.is_done():
            self.save()

    def _finish(self) -> Tested | None:
        self._pause_updates()
        self.save()
        self.stop.raise_if_requested()
        episodes = self.settings.eval.episodes
        if episodes and not self._can_evaluate_beside_training:
            self.closed_learner = self.learner.state_dict()
            self.learner.close()
        tested, row = self._test(episodes) if episodes else (None, {})
        self._call_back("on_end")
        self._write_pictures()
        self.recorder.write_row(self.step, row)
        self.save()  # again, so that an extension knows of that row
        return tested

    def _test(self, episodes: int) -> tuple[Tested, Row]:
        """Choose `best.pt`, and play the test episodes with it and with the last policy."""
        if self.is_baseline:
            with self.timing("evaluation"):
                self.recorder.longest_episode = self.evaluator.find_episode_length(self.policy, SELECTION)
        last = self._evaluate(self.policy, episodes, FINAL_EVALUATION)
        self.criterion.check_reported(last.episodes, self.recorder.recent)
        validation = None
        if self.schedule.evaluated_at:  # The curve ends on the episodes that it has had all along.
            validation = self._evaluate(self.policy, self.schedule.periodic_episodes, PERIODIC_EVALUATION)
        winner = self.shortlist.winner(
            self._candidate(validation), lambda each: self._evaluate(self._policy_of(each), episodes, SELECTION)
        )
        is_last = winner["step"] == self.step
        best = last if is_last else self._evaluate(self._policy_of(winner), episodes, FINAL_EVALUATION)
        with self.timing("saving"):
            self.shortlist.close(winner | best.summary())
        self._call_back("on_evaluation", _as_row(last))
        return Tested(last, best, winner["step"]), _as_row(validation or last) | _as_row(last, "test/")

    def _record(self, reports: list[UpdateReport]) -> None:
        for report in reports:
            self.step += report.steps
            self.recorder.add(self.step, report.episodes, report.metrics, report.seconds, self.settings.env.num_envs)
            self.last_metrics = report.metrics
            self._call_back("on_update")

    def _call_back(self, hook: str, *arguments: Any) -> None:
        for method in self.callbacks.having(hook):
            with self.timing("callbacks"):
                method(self.view, *arguments)

    def _pause_updates(self) -> None:
        """Wait for any asynchronous workers, so that the weights hold still. Keep the policy if that is due."""
        self._record(self.learner.wait_for_workers())
        if self.schedule.should_keep_policy(range(self.kept_to, self.step)):
            self.checkpoints.keep_policy(self.policy_checkpoint())
        self.kept_to = self.step

    def _evaluate(self, policy: Policy, episodes: int, purpose: int) -> Evaluation:
        self.evaluator.longest_episode = self.recorder.longest_episode
        try:
            with self.timing("evaluation"):
                evaluation = self.evaluator.run(policy, episodes, purpose)
        except Exception:
            self._save_after_failure()
            raise
        metric = self.criterion.metric
        if {metric, metric.removeprefix("sum/")} & self.recorder.env_names:  # so it is no typing error
            fill_absent(evaluation.episodes, metric)
        return evaluation

    def _candidate(self, validation: Evaluation | None) -> Checkpoint:
        return self.policy_checkpoint() | {"validation": validation.summary() if validation else {}}

    def _policy_of(self, candidate: Checkpoint) -> Policy:
        with randomness.isolated(0, self.policy.device):
            policy = make_policy(self.settings.algo, self.learner.spaces)
        policy.load_state_dict(candidate["policy"])
        return policy.to(self.policy.device).eval()

    @cached_property
    def _can_evaluate_beside_training(self) -> bool:
        if obstacle := self.evaluator.obstacle(self.policy):
            log.info("A second env can't be opened (%s), so the only evaluation comes after training.", obstacle)
        return obstacle is None

    def _write_pictures(self) -> None:
        with self.timing("logging"), randomness.isolated(self.step, self.policy.device):
            self.recorder.write_pictures(self.step, self.learner.pictures())

    def policy_checkpoint(self) -> Checkpoint:
        for name, parameter in self.policy.named_parameters():
            if not torch.isfinite(parameter).all():
                raise RunError(f"the policy's {name} is not finite")
        _refuse_nan("the policy's ", dict(self.policy.named_buffers()))
        return {
            "step": self.step,
            "spaces": self.learner.spaces.to_dict(),
            "policy": self.policy.state_dict(),
            "probe": probe_policy(self.policy, self.learner.spaces),
        }

    def save(self) -> None:
        own = {
            "recorder": self.recorder.state_dict(),
            "evaluations": (self.schedule.evaluated_at, self.schedule.evaluation_steps),
            "unscheduled_steps": self.step - self.scheduled_to,
            "callbacks": self.callbacks.state_dict(),
            "stopped_short_of": self.settings.steps if self.is_stopped else None,
            "random": randomness.get_state(self.policy.device),
        }
        with self.timing("saving"):
            checkpoint = self.policy_checkpoint() | (self.closed_learner or self.learner.state_dict()) | own
            _refuse_nan("the algorithm's ", checkpoint["algorithm"])
            self.checkpoints.save(checkpoint, self.learner.rows, self.settings.checkpoint.replay_buffer)
            self.recorder.folder.update_summary(
                step=self.step, seconds=self.recorder.seconds, longest_episode=self.recorder.longest_episode
            )
        self.schedule.note_save()

    def _save_after_failure(self) -> None:
        try:
            self._pause_updates()
            self.save()
        except RunError as error:  # The first failure is the one to report.
            log.warning("The last update could not be saved: %s", error)
        else:
            hint = "" if self.settings.env.max_restarts else " With env.max_restarts=N, a failed env is rebuilt."
            log.info("Saved at step %s.%s", f"{self.step:,}", hint)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step = self.scheduled_to = self.kept_to = checkpoint["step"]
        self.scheduled_to -= checkpoint.get("unscheduled_steps", 0)
        self.policy.load_state_dict(checkpoint["policy"])
        if not self.checkpoints.resume_from(checkpoint, self.learner.rows, self.settings.checkpoint.replay_buffer):
            log.warning(
                "Refilling the replay buffer (checkpoint.replay_buffer=false), so this resume is not exact. "
                "Updates go on after algo.learning_starts steps."
            )
        self.recorder.load_state_dict(checkpoint["recorder"])
        self.schedule.evaluated_at, self.schedule.evaluation_steps = checkpoint["evaluations"]
        if obstacle := self.learner.load_state_dict(checkpoint):
            log.warning("Starting fresh episodes, so this resume is not exact: %s. All else is restored.", obstacle)
        self.is_stopped = checkpoint.get("stopped_short_of") == self.settings.steps  # Other steps mean: go on.
        self.callbacks.load_state_dict(callbacks := checkpoint.get("callbacks", {}))
        self._call_back("on_start")
        self.callbacks.warn_of_lost_state(callbacks)
        randomness.set_state(checkpoint["random"], self.policy.device)  # last: all the above may draw from them


def _refuse_nan(path: str, state: Any) -> None:
    """So the last good checkpoint stays the newest."""
    if isinstance(state, dict | list | tuple):
        for name, part in state.items() if isinstance(state, dict) else enumerate(state):
            _refuse_nan(f"{path}{name}.", part)
    elif isinstance(state, torch.Tensor | np.ndarray | float) and torch.as_tensor(state != state).any():
        raise RunError(f"{path.rstrip('.')} is NaN")


def _as_row(evaluation: Evaluation, prefix: str = "eval/") -> Row:
    return episode_means(evaluation.episodes, prefix) | {f"{prefix}return_std": evaluation.summary()["eval_return_std"]}
