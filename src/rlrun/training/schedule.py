"""When a run evaluates, logs, saves and keeps a policy, and from which step on it compiles."""

import logging
import math
import time

import torch

from rlrun.algos.contract import algorithm_class
from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.algos.off_policy import OffPolicySettings
from rlrun.algos.on_policy import OnPolicySettings
from rlrun.algos.ppo import PPOSettings
from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.system import torchrun
from rlrun.system.machine import missing_for_compiling

log = logging.getLogger(__name__)

AUTOMATIC_EVAL_SHARE = 0.04  # of the training steps; an evaluation step costs no more than one of those
STEPS_FOR_A_GRADIENT_STEP = 20  # env steps that cost about as much
AUTOMATIC_EVAL_EPISODES, AUTOMATIC_EVAL_GAMES = 5, 50  # A game against an opponent tells only who has won.
MOST_AUTOMATIC_EVALS = 20
AUTOMATIC_ROWS, MOST_STEPS_BETWEEN_ROWS = 200, 10_000

# Seconds, measured on small networks. Only their ratios matter, and those vary little between machines.
# Dreamer's steps save far more, but their unrolled loops take as much longer to compile.
SAVED_BY_A_GRADIENT_STEP = {
    "PPO": 1.4e-3,
    "A2C": 1.4e-3,
    "DQN": 1.1e-3,
    "TD3": 1.2e-3,
    "SAC": 1.6e-3,
    "Dreamer": 0.8e-3,
}
SAVED_BY_ACTING = 0.25e-3
SAVED_BY_A_SAMPLE = 0.8e-6  # in PPO's minibatch, once that is so large that its arithmetic outweighs the overhead
# A run that saves this much repays its share of compiling with a few other seeds, which find the code in the cache.
LEAST_SAVING, LEAST_SAVING_BY_ACTING = 7, 4
SAVING_FORGONE = 0.2  # by an eager start, in which a run can fail without waiting for the compiler

LONGEST_LOOPS = 32  # Dreamer's sequence and its horizon together. Longer ones haven't been measured.


class Schedule:
    """Answers what is due after an iteration, which is given as the range of steps that it took."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.log_every = settings.log_every or max(1, min(settings.steps // AUTOMATIC_ROWS, MOST_STEPS_BETWEEN_ROWS))
        automatic = AUTOMATIC_EVAL_GAMES if settings.eval.opponent else AUTOMATIC_EVAL_EPISODES
        self.periodic_episodes = (
            settings.eval.episodes if settings.eval.every else min(settings.eval.episodes, automatic)
        )
        self.evaluated_at, self.evaluation_steps = 0, 0
        self.saved_at = time.monotonic()

    def evaluation_episodes(self, steps: range, episode_length: float) -> int:
        """The number of episodes to evaluate now, which is usually 0."""
        every, episodes = self.settings.eval.every, self.periodic_episodes
        if every is not None:
            return episodes if _crosses_multiple(steps, every) else 0
        if steps.stop - self.evaluated_at < self.settings.steps / MOST_AUTOMATIC_EVALS:
            return 0
        spent = steps.stop * (STEPS_FOR_A_GRADIENT_STEP if self.settings.is_offline else 1)
        is_affordable = self.evaluation_steps + episodes * episode_length <= AUTOMATIC_EVAL_SHARE * spent
        return episodes if is_affordable else 0

    def should_log(self, steps: range) -> bool:
        return _crosses_multiple(steps, self.log_every)

    def should_keep_policy(self, steps: range) -> bool:
        return _crosses_multiple(steps, self.settings.checkpoint.keep_every)

    def should_save(self) -> bool:
        return time.monotonic() - self.saved_at >= self.settings.checkpoint.every_seconds

    def note_evaluation(self, step: int, evaluation_steps: int) -> None:
        self.evaluated_at = step
        self.evaluation_steps += evaluation_steps

    def note_save(self) -> None:
        self.saved_at = time.monotonic()


def _crosses_multiple(steps: range, every: int | None) -> bool:
    return every is not None and every > 0 and steps.start // every < steps.stop // every


class CompileSchedule:
    """`first_step` is None in a run that stays eager.

    It follows from the settings, never from a clock or from what is cached, so a command gives the same bits twice.
    """

    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        self.first_step: int | None = None
        self.includes_acting, self.rollout = True, settings.env.num_envs * settings.algo.rollout_steps
        self.is_automatic = self.has_begun = False
        self.device = device
        self.is_slow = isinstance(settings.algo, DreamerSettings)
        if spaces.has_graphs or torchrun.ranks() > 1:
            if settings.compile is True and not torchrun.rank():
                reason = "graphs change size" if spaces.has_graphs else "ranks exchange gradients within a step"
                log.warning("Gradient steps and acting run eagerly in spite of compile=true, because %s.", reason)
        elif settings.compile == "auto":
            self.first_step, self.is_automatic = _first_step_that_pays(settings, spaces, device), True
            self.includes_acting = _saved_by_acting(settings) > 0
        elif settings.compile:
            self.first_step = 0

    def restore(self, stored_first_step: int | None, includes_acting: bool) -> None:
        """With `compile=auto`, a resumed run goes on as it did."""
        if not self.is_automatic:
            return
        self.first_step, self.includes_acting = stored_first_step, includes_acting
        if stored_first_step is not None and (missing := _missing_for_auto(self.device)):
            self.first_step = None
            log.warning("This resume is not exact: the run compiles its steps, and that needs %s.", missing)

    def is_on(self, step: int) -> bool:
        """Also in the rollout before `first_step`, for a rehearsal, unless that is the run's first."""
        if not self.has_begun and self.first_step is not None and step + min(step, self.rollout) >= self.first_step:
            self.has_begun = True
            wait = "up to ten minutes, or about one" if self.is_slow else "10 to 30 seconds, or 3"
            log.info("Compiling at step %s. That takes %s once cached.", f"{step:,}", wait)
        return self.has_begun


def _missing_for_auto(device: torch.device) -> str | None:
    return missing_for_compiling() if device.type == "cpu" else "compile=true on a GPU"


def _first_step_that_pays(settings: Settings, spaces: Spaces, device: torch.device) -> int | None:
    if not _is_known_to_gain(settings, spaces) or _missing_for_auto(device):
        return None
    by_a_gradient_step = SAVED_BY_A_GRADIENT_STEP[_nearest_built_in(algorithm_class(settings.algo))]
    if isinstance(settings.algo, PPOSettings):
        rollout = settings.env.num_envs * settings.algo.rollout_steps
        by_a_gradient_step = max(by_a_gradient_step, SAVED_BY_A_SAMPLE * min(settings.algo.batch_size, rollout))
    saved_by_a_step = by_a_gradient_step * _gradient_steps_per_step(settings) + _saved_by_acting(settings)
    if _steps_that_gain(settings) * saved_by_a_step < LEAST_SAVING:
        return None
    return getattr(settings.algo, "learning_starts", 0) + round(SAVING_FORGONE / saved_by_a_step)


def _saved_by_acting(settings: Settings) -> float:
    """For each step. Zero if acting had better stay eager."""
    saved = SAVED_BY_ACTING / settings.env.num_envs
    is_here = settings.collector.name == "local" and not settings.is_offline
    return saved if is_here and _steps_that_gain(settings) * saved >= LEAST_SAVING_BY_ACTING else 0


def _steps_that_gain(settings: Settings) -> int:
    return max(settings.steps, settings.schedule_steps) - getattr(settings.algo, "learning_starts", 0)


def _is_known_to_gain(settings: Settings, spaces: Spaces) -> bool:
    """Convolutions gain nothing, an LSTM is unrolled into a huge graph, and `stop_at_return` may end a run soon."""
    algo = settings.algo
    if isinstance(algo, DreamerSettings) and algo.sequence_length + algo.horizon > LONGEST_LOOPS:
        return False
    return (
        _nearest_built_in(algorithm_class(algo)) in SAVED_BY_A_GRADIENT_STEP
        and isinstance(algo, OnPolicySettings | OffPolicySettings | DreamerSettings)
        and algo.has_built_in_encoder
        and not (spaces.has_images or getattr(algo.net, "lstm", None) or algo.workers)
        and settings.stop_at_return is None
    )


def _nearest_built_in(rule: type) -> str:
    """A user's subclass counts as its base."""
    return next((each.__name__ for each in rule.__mro__ if each.__module__.startswith("rlrun.algos.")), "")


def _gradient_steps_per_step(settings: Settings) -> float:
    algo, rollout = settings.algo, settings.env.num_envs * settings.algo.rollout_steps
    if settings.is_offline:
        return 1
    if isinstance(algo, OffPolicySettings | DreamerSettings):
        return algo.updates_per_step
    if isinstance(algo, PPOSettings):
        return algo.epochs * math.ceil(rollout / algo.batch_size) / rollout
    return 1 / rollout
