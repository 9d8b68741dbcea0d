"""One iteration of training: collect a segment, and update on it."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rlrun.algos.audit import checksums
from rlrun.algos.compiling import CompileSchedule
from rlrun.algos.contract import Algorithm, Context, MakeOptimizer, Pictures, algorithm_class
from rlrun.algos.off_policy import uses_hindsight
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import Settings
from rlrun.envs.batch import Episode
from rlrun.envs.goals import GoalRules
from rlrun.envs.spaces import Spaces
from rlrun.envs.steering import Command
from rlrun.errors import RunError
from rlrun.experience.ring import Ring
from rlrun.experience.source import Collected, Source
from rlrun.nets.policy import Policy
from rlrun.system.compiled import compiling
from rlrun.system.cpu import keep_freed_memory, without_denormals
from rlrun.system.imports import is_trusted
from rlrun.system.stopwatch import Seconds

log = logging.getLogger(__name__)


class UpdateReport(NamedTuple):
    """What one rollout and its update added to the run."""

    steps: int
    episodes: list[Episode]
    metrics: dict[str, float]
    seconds: Seconds


class Learner(Protocol):
    """What the trainer drives: an algorithm with its envs, in this process or in several."""

    policy: Policy
    spaces: Spaces
    rows: Ring | None  # experience that checkpoints store shard by shard

    @property
    def unreported_steps(self) -> int: ...

    def start(self) -> None:
        """Begin a new run."""

    def advance(self, step: int) -> list[UpdateReport]:
        """Go on from the run's `step`. Gives no report if a stop was requested first."""

    def wait_for_workers(self) -> list[UpdateReport]:
        """Wait for iterations that are under way. Nothing changes after that until the next `advance`."""

    def command(self, commands: Sequence[Command]) -> list[Any]:
        """Carry out one on each env of the run."""

    def pictures(self) -> Pictures: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Says why the envs had to start fresh episodes, if they had to."""

    def close(self) -> None: ...


def make_algorithm(
    settings: Settings, spaces: Spaces, policy: Policy, num_envs: int, make_optimizer: MakeOptimizer = Optimizer
) -> Algorithm:
    rules = GoalRules(settings.env) if uses_hindsight(settings.algo) else None
    context = Context(spaces, num_envs, settings.env.frame_stack, make_optimizer, settings.compile is True, rules)
    return algorithm_class(settings.algo)(settings.algo, policy, context)


class LocalLearner:
    """A `Learner` whose updates run in this process."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        policy: Policy,
        algorithm: Algorithm,
        source: Source,
        should_pause: Callable[[], bool],
    ) -> None:
        self.spaces, self.policy, self.algorithm, self.source = spaces, policy, algorithm, source
        self.rollout_steps, self.schedule_steps = settings.algo.rollout_steps, settings.schedule_steps
        self.should_pause, self.device = should_pause, policy.device
        self.rows: Ring | None = getattr(algorithm, "rows", None)
        self.steps_in_update = 0
        self.compile_schedule = CompileSchedule(settings, spaces, self.device)
        self.cuda_graphs = settings.cuda_graphs and self.device.type == "cuda"
        keep_freed_memory()

    @property
    def unreported_steps(self) -> int:
        return self.steps_in_update + self.source.unfinished_steps

    def start(self) -> None:
        self.source.start()

    def advance(self, step: int) -> list[UpdateReport]:
        with compiling(self.compile_schedule.is_on(step), self.cuda_graphs):
            is_ready = self.source.fill(self.rollout_steps, self.should_pause)
            return [self.learn(self.source.take(), step)] if is_ready else []

    def learn(self, collected: Collected, step: int) -> UpdateReport:
        started, steps = time.perf_counter(), collected.segment.reward.numel()
        self.steps_in_update = steps
        progress = min(1.0, step / self.schedule_steps)
        with without_denormals():
            metrics = _finite_numbers(self.algorithm.update(collected.segment.to(self.device), progress))
        self.steps_in_update = 0
        seconds = collected.seconds | {"update": time.perf_counter() - started}
        return UpdateReport(steps, collected.episodes, metrics | collected.metrics, seconds)

    def wait_for_workers(self) -> list[UpdateReport]:
        return []

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return self.source.command(commands)

    def pictures(self) -> Pictures:
        return getattr(self.algorithm, "pictures", dict)()

    def state_dict(self) -> dict[str, Any]:
        is_ours = is_trusted(type(self.algorithm).__module__)
        return {
            "algorithm": self.algorithm.state_dict(),
            "checksums": {} if is_ours else checksums(self.algorithm, self.policy),
            "collector": self.source.state_dict(),
            "compiled_from": self.compile_schedule.first_step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        self.algorithm.load_state_dict(state["algorithm"])
        if saved := state.get("checksums"):
            restored = checksums(self.algorithm, self.policy)
            if lost := [name for name in saved if restored.get(name) != saved[name]]:
                log.warning(
                    "This resume is not exact: %s did not get back its %s. Add that to state_dict and load_state_dict.",
                    *(type(self.algorithm).__name__, ", ".join(lost)),
                )
        self.compile_schedule.restore(state.get("compiled_from"))
        return self.source.load_state_dict(state["collector"])

    def close(self) -> None:
        self.source.close()


def _finite_numbers(metrics: Mapping[str, Tensor | float]) -> dict[str, float]:
    """Those on a GPU come over in one copy."""
    away = {name: each.reshape(()) for name, each in metrics.items() if isinstance(each, Tensor) and not each.is_cpu}
    fetched = dict(zip(away, torch.stack(list(away.values())).cpu(), strict=True)) if away else {}
    numbers = {name: float(value) for name, value in {**metrics, **fetched}.items()}
    for name, value in numbers.items():
        if not math.isfinite(value):
            raise RunError(f"{name} is {'NaN' if math.isnan(value) else 'infinite'}")
    return numbers
