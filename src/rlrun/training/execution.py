"""Carrying out a run in its folder: building its parts, and recording how it ended."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from rlrun.algos.baselines import BaselineSettings
from rlrun.algos.bc import Demonstrations
from rlrun.algos.contract import make_policy
from rlrun.algos.on_policy import OnPolicySettings
from rlrun.checks.data import data_note
from rlrun.checks.env import EnvFacts, inspect_eval_env, report_lost_state
from rlrun.checks.resources import automatic_device
from rlrun.checks.suitability import additions_note, hindsight_advice
from rlrun.config.schema import NO_ENV, Settings
from rlrun.config.secrets import redact
from rlrun.envs import atari
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError, Stopped, UsageError
from rlrun.evaluation.evaluator import Evaluation, Evaluator
from rlrun.evaluation.games import scoring_note
from rlrun.evaluation.scores import Criterion, evaluation_gap
from rlrun.evaluation.stored import BEST, FINAL, StoredEvaluation, write_evaluations
from rlrun.evaluation.video import record
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import CPU, Policy, load_weights, to_device
from rlrun.nets.robust_normalizer import RobustNormalizer
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoint, Checkpoints
from rlrun.runs.console import FILE_ONLY, counted, logging_to
from rlrun.runs.folder import RunFolder
from rlrun.runs.heartbeat import beating
from rlrun.runs.loggers import Loggers
from rlrun.runs.policy_probe import has_users_layers, load_checked
from rlrun.runs.provenance import Stretch
from rlrun.system import torchrun
from rlrun.system.imports import is_trusted
from rlrun.system.machine import JobSlot, choose_device, using_threads
from rlrun.system.signals import StopRequest, handling_signals
from rlrun.system.streams import surviving_closed_output
from rlrun.training.callbacks import Callbacks
from rlrun.training.learner import make_learner
from rlrun.training.progress import Display, closing_summary, headline, reporting_pace
from rlrun.training.recorder import Recorder
from rlrun.training.teacher import Teacher
from rlrun.training.trainer import Trainer

log = logging.getLogger(__name__)

NOT_EVALUATED: dict[str, Any] = {
    "eval_return": None,
    "eval_return_std": None,
    "eval_episodes": 0,
    "eval_episodes_cut": 0,
    "eval_success_rate": None,
    "eval_metrics": {},
    "eval_score": None,
}


def initial_policy(settings: Settings, spaces: Spaces) -> Policy:
    policy = make_policy(settings.algo, spaces)
    if settings.init_from:
        source = RunFolder.open(settings.init_from)
        checkpoint = Checkpoints(source.checkpoints).choose("last")
        theirs, weights = Spaces.from_dict(checkpoint["spaces"]), checkpoint["policy"]
        if policy.portable and theirs != spaces:
            portable = {name: each for name, each in weights.items() if name.startswith(policy.portable)}
            weights = policy.state_dict() | portable
        else:
            replace(theirs, masked=spaces.masked).require_same(spaces, f"init_from={settings.init_from}")
        if policy.portable or not has_users_layers(policy):  # Other settings may then be why it answers differently.
            load_weights(policy, weights, f"init_from={settings.init_from}")
        else:
            load_checked(policy, checkpoint, source.path)
        for module in policy.modules():
            if isinstance(module, RobustNormalizer):
                module.look_again()
    return policy


class Execution:
    """One stretch of a run, from its start or its newest checkpoint. The caller holds the folder's lock."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        facts: EnvFacts,
        callbacks: Callbacks,
        slot: JobSlot | None,
        stop: StopRequest | None,
        earlier: Settings | None = None,  # those of the stretch before
    ) -> None:
        self.folder, self.settings, self.facts, self.callbacks = folder, settings, facts, callbacks
        self.eval_facts = inspect_eval_env(settings, facts)
        self.slot, self.stop = slot, stop or StopRequest()
        device, self.reason_for_device = automatic_device(settings, facts, folder.summary().get("device"))
        self.device = choose_device(device, slot or JobSlot.of_rank())
        self.threads = settings.threads or folder.summary()["threads"]
        self.loggers = Loggers(settings, folder, self.stop, in_sweep=slot is not None)
        self.stretch = Stretch(folder, settings, earlier or settings, callbacks.by_name)
        self.trainer: Trainer | None = None
        self.teacher = Teacher(settings, facts.spaces) if settings.teacher else None
        self.digests = {key: each.digest for key, each in (("data", facts.data), ("teacher", self.teacher)) if each}
        for key, digest in folder.summary().get("digests", {}).items():
            if self.digests.get(key) != digest and folder.summary()["step"]:
                raise UsageError(
                    f"{key}={getattr(settings, key)} is not the one that {folder.path} has learned from.\n"
                    f"If that has moved, add {key}=PATH. To go on with this one, start a new run with init_from=RUN."
                )

    def run(self) -> None:
        with ExitStack() as cleanup:
            cleanup.enter_context(handling_signals(self.stop.handle))
            cleanup.enter_context(surviving_closed_output())
            cleanup.enter_context(logging_to(self.folder.log_file))
            cleanup.enter_context(beating(self.folder.path, lambda: self.trainer.step if self.trainer else None))
            checkpoint = self._checkpoint()
            self._begin(checkpoint)
            try:
                with ExitStack() as parts:
                    outcome = self._train(checkpoint, parts)
            except Stopped as stopped:
                self._end({"status": "interrupted"}, 128 + stopped.signal_number)
                raise
            except SystemExit as exit_request:
                failure = RunError(f"the env or the algorithm called sys.exit({exit_request.code!r})")
                self._fail(failure)
                raise failure from exit_request
            except Exception as error:
                self._fail(error)
                raise
            self._end(outcome | {"status": "finished"}, 0)

    def _checkpoint(self) -> Checkpoint | None:
        checkpoint = Checkpoints(self.folder.checkpoints).latest(self.device, self.settings.checkpoint.replay_buffer)
        if checkpoint:
            Spaces.from_dict(checkpoint["spaces"]).require_same(self.facts.spaces, "the env has changed")
            with randomness.isolated(0, CPU):
                load_checked(make_policy(self.settings.algo, self.facts.spaces), checkpoint, self.folder.path)
            checkpoint["algorithm"] = to_device(checkpoint["algorithm"], self.device)  # It may come from a CPU.
            self.callbacks.check_resumable(checkpoint.get("callbacks", {}))
        elif self.folder.summary()["step"]:
            raise UsageError(f"{self.folder.path} can't be resumed: its checkpoints are gone.")
        return checkpoint

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        settings, folder = self.settings, self.folder
        machine = {"device": str(self.device), "threads": self.threads, "ranks": torchrun.ranks()}
        about = machine | {"atari_protocol": atari.protocol(settings.env)}
        about |= {"eval_metric": settings.eval.metric, "eval_goal": settings.eval.goal}
        about |= {"digests": self.digests} if self.digests else {}
        if settings.env.probe:
            about["probe"] = self.facts.probe.stored or folder.summary().get("probe")
            about["eval_probe"] = None if self.eval_facts is self.facts else self.eval_facts.probe.stored
        folder.update_summary(status="running", error=None, best=None, **NOT_EVALUATED, **about)
        for name in (FINAL, BEST):
            write_evaluations(folder, name, [])
        self.stretch.begin(checkpoint["step"] if checkpoint else 0)
        folder.write_config(settings.to_dict())
        verb = f"Resuming at step {checkpoint['step']:,}:" if checkpoint else "Training"
        if isinstance(settings.algo, BaselineSettings):
            verb = "Evaluating"
        threads = counted(self.threads, "thread")
        if torchrun.ranks() > 1:
            threads += f" in each of {torchrun.ranks()} ranks"
        place = "" if self.slot else f" -> {folder.path}"  # A sweep has named its own folder.
        device = f"{self.device} ({self.reason_for_device})" if self.reason_for_device else self.device
        task = settings.data if settings.env.id == NO_ENV else settings.env.id
        log.info("%s %s on %s, %s, %s%s", verb, settings.algo.name, task, device, threads, place)
        inputs = data_note(self.facts), self.teacher and self.teacher.note
        advice = settings.algo.startup_note(self.facts.spaces, settings.steps), hindsight_advice(settings, self.facts)
        scoring = scoring_note(settings.eval, self.facts.spaces)
        for note in filter(None, [additions_note(settings, self.facts), *self.facts.notes, *inputs, *advice, scoring]):
            log.info("%s", note)
        for warning in dict.fromkeys([*self.facts.warnings, *self.eval_facts.warnings]):
            log.warning("%s", warning)
        if checkpoint and checkpoint["step"]:
            report_lost_state(self.facts.probe)
        self.loggers.open(checkpoint["recorder"]["logged"][0] if checkpoint else 0)

    def _train(self, checkpoint: Checkpoint | None, parts: ExitStack) -> dict[str, Any]:
        settings, spaces = self.settings, self.facts.spaces
        parts.enter_context(using_threads(self.threads))
        parts.enter_context(randomness.isolated(settings.seed, self.device))

        policy = make_policy(settings.algo, spaces) if checkpoint else initial_policy(settings, spaces)
        # Dropout and batch statistics stay off: a policy must be the same function in acting and in learning.
        policy.to(self.device).eval()
        if (data := self.facts.data) and isinstance(algo := settings.algo, OnPolicySettings) and not checkpoint:
            assert isinstance(policy, ActorCritic)
            log.info("Cloning the data set's policy first, in %s.", counted(algo.cloning_updates, "gradient step"))
            Demonstrations(data, policy).clone(algo.cloning_updates, algo.label_smoothing, self.stop.raise_if_requested)
        separated = settings.model_copy(update={"env": self.facts.probe.separated(settings.env)})
        has_callbacks = not all(is_trusted(type(each).__module__) for each in self.callbacks.by_name.values())
        learner = make_learner(separated, spaces, policy, self.threads, self.stop, data, self.teacher, has_callbacks)
        parts.enter_context(closing(learner))
        evaluator = parts.enter_context(
            closing(
                Evaluator(
                    settings, self.eval_facts.spaces, self.eval_facts.time_limit, self.stop, self.eval_facts.probe
                )
            )
        )
        alone = self.slot is None or self.slot.jobs == 1
        display = Display(self.folder.summary()["name"], settings.steps, settings.eval.metric, alone)
        recorder = Recorder(self.folder, self.loggers, parts.enter_context(closing(display)))
        recorder.env_names.update(self.facts.probe.info_names)  # so that they count before any episode has ended
        self.trainer = trainer = Trainer(settings, learner, evaluator, recorder, self.callbacks, self.stop)
        if checkpoint:
            trainer.restore(checkpoint)
        else:
            trainer.start()
        with reporting_pace(trainer):
            tested = trainer.run()
        if tested:
            self._store(FINAL, trainer.step, tested.last)
            self._store(BEST, tested.best_step, tested.best)
            if not settings.eval.opponent and (gap := evaluation_gap(recorder.recent, tested.last.episodes)):
                log.warning("%s", gap)
        self._attach_results(trainer)
        self.stretch.end()
        scores = tested.summary(trainer.criterion) if tested else {}
        return scores | {"idle_safeguards": self._idle_safeguards(policy)}

    def _idle_safeguards(self, policy: Policy) -> list[str]:
        """Those that never acted, so that the run has learned as it would have without them."""
        # The log has the outliers of every stretch, in rewards and in observations.
        has_met_outlier = not self.folder.log_file.is_file() or b"an outlier" in self.folder.log_file.read_bytes()
        has_own_scale = any(
            not each.deviation.equal((each.variance + each.variance_floor).sqrt())
            for each in policy.modules()
            if isinstance(each, RobustNormalizer)
        )
        has_acted = {
            "algo.robust_statistics": has_met_outlier or has_own_scale or self.settings.init_from,
            "env.keep_precision": any(part.dtype == "float64" for part in self.facts.spaces.parts),
        }
        return [key for key in has_acted if not has_acted[key]]

    def _store(self, name: str, step: int, evaluation: Evaluation) -> None:
        stored = StoredEvaluation(name, {}, self.settings.eval.seed, step, evaluation.episodes)
        write_evaluations(self.folder, name, [stored], [evaluation.preview()])

    def _attach_results(self, trainer: Trainer) -> None:
        if self.settings.eval.video:
            video = self.folder.videos / f"step-{trainer.step}.mp4"
            try:
                record(trainer.evaluator, trainer.policy, video)
            except Exception as error:  # It must not cost the run its result.
                log.warning("No video was recorded: %s: %s", type(error).__name__, error)
            else:
                self.loggers.write_video(trainer.step, video)
        if self.settings.wandb.save_policy:
            self.loggers.write_policy(trainer.checkpoints.keep_policy(trainer.policy_checkpoint()))

    def _fail(self, error: Exception) -> None:
        step = 0
        if self.trainer:
            step = self.trainer.step + self.trainer.learner.unreported_steps
        is_explained = isinstance(error, RunError | UsageError)
        message = f"at step {step}: {error if is_explained else f'{type(error).__name__}: {error}'}"
        if isinstance(error, RunError):
            error.args = (message,)
        log.error("%s", message, exc_info=not is_explained, extra=FILE_ONLY)
        self._end({"status": "failed", "error": redact(message)}, 1)

    def _end(self, outcome: dict[str, Any], exit_code: int) -> None:
        if self.trainer:
            recorder = self.trainer.recorder
            outcome |= {
                "step": self.trainer.step,
                "seconds": recorder.seconds,
                "seconds_in": recorder.stopwatch.seconds,
            }
        summary = self.folder.summary() | outcome
        summary["eval_score"] = Criterion(self.settings.eval.metric).score(summary)
        try:
            self.folder.write_summary(summary)
        except RunError:
            if not exit_code:  # Otherwise the first failure is the one to report.
                raise
        finally:
            shown = ("status", "step", "seconds", *NOT_EVALUATED)
            self.loggers.close({key: summary[key] for key in shown}, exit_code)
        if self.slot:  # The sweep closes with a table of its own.
            log.info("%s", headline(summary))
        else:
            log.info("%s", closing_summary(summary, self.folder.path, self.facts, self.loggers.hints()))
