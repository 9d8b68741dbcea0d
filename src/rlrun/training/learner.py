"""One iteration of training: collect a segment, and update on it."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from rlrun.algos.baselines import RulePolicy
from rlrun.algos.contract import Algorithm, Pictures, make_algorithm
from rlrun.checks.saved_state import checksums
from rlrun.config.schema import Settings
from rlrun.envs.env_calls import Command
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError
from rlrun.experience.collector import make_collector
from rlrun.experience.dataset import Dataset
from rlrun.experience.ring import Ring
from rlrun.experience.source import Collected, Commandable, NoEnvs, Source, UpdateReport
from rlrun.nets.policy import Policy
from rlrun.system import torchrun
from rlrun.system.imports import is_trusted
from rlrun.system.machine import keep_freed_memory, without_denormals
from rlrun.system.signals import StopRequest
from rlrun.training.schedule import CompileSchedule
from rlrun.training.teacher import TaughtCollector, Teacher

if TYPE_CHECKING:
    from rlrun.compile.compiled import Compiling

log = logging.getLogger(__name__)

EAGERLY: AbstractContextManager[None] = nullcontext()


class Learner(Protocol):
    """What the trainer drives: an algorithm with its envs, in this process or in several."""

    policy: Policy
    spaces: Spaces
    rows: Ring | None  # experience that checkpoints store shard by shard

    @property
    def source(self) -> Commandable:
        """What reaches every env of the run."""

    @property
    def unreported_steps(self) -> int: ...

    def start(self) -> None:
        """Begin a new run."""

    def advance(self, step: int) -> list[UpdateReport]:
        """Go on from the run's `step`. Gives no report if a stop was requested first."""

    def wait_for_workers(self) -> list[UpdateReport]:
        """Wait for iterations that are under way. Nothing changes after that until the next `advance`."""

    def pictures(self) -> Pictures: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Says why the envs had to start fresh episodes, if they had to."""

    def close(self) -> None: ...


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
        has_callbacks: bool = True,
    ) -> None:
        self.spaces, self.policy, self.algorithm, self.source = spaces, policy, algorithm, source
        self.rollout_steps, self.schedule_steps = settings.algo.rollout_steps, settings.schedule_steps
        self.should_pause, self.device = should_pause, policy.device
        self.rows: Ring | None = getattr(algorithm, "rows", None)
        self.steps_in_update = 0
        self.compile_schedule = CompileSchedule(settings, spaces, self.device)
        self.cuda_graphs = settings.cuda_graphs and self.device.type == "cuda"
        self.is_compiled: dict[str, bool] = {}
        self.has_callbacks, self.is_ours = has_callbacks, is_trusted(type(algorithm).__module__)
        keep_freed_memory()

    @property
    def unreported_steps(self) -> int:
        return self.steps_in_update + self.source.unfinished_steps

    def start(self) -> None:
        self.source.start()

    def advance(self, step: int) -> list[UpdateReport]:
        schedule, compiling = self.compile_schedule, EAGERLY
        if schedule.is_on(step):
            self._compiling.is_rehearsing, compiling = step < (schedule.first_step or 0), self._compiling
        with compiling if schedule.includes_acting else EAGERLY:
            if not self.source.fill(self.rollout_steps, self.should_pause):
                return []
        with compiling:
            return [self.learn(self.source.take(), step)]

    @cached_property
    def _compiling(self) -> "Compiling":
        from rlrun.compile.compiled import Compiling

        stop = self.should_pause if isinstance(self.should_pause, StopRequest) else StopRequest()
        return Compiling(self.cuda_graphs, stop, self.is_compiled, self.has_callbacks or not self.is_ours)

    def learn(self, collected: Collected, step: int) -> UpdateReport:
        started, steps = time.perf_counter(), collected.segment.reward.numel() or 1  # without envs: a gradient step
        self.steps_in_update = steps
        progress = min(1.0, step / self.schedule_steps)
        with without_denormals():
            metrics = _finite_numbers(self.algorithm.update(collected.segment.to(self.device), progress))
        self.steps_in_update = 0
        seconds = collected.seconds | {"update": time.perf_counter() - started}
        return UpdateReport(steps, collected.episodes, metrics | collected.metrics, seconds)

    def wait_for_workers(self) -> list[UpdateReport]:
        return []

    def pictures(self) -> Pictures:
        return getattr(self.algorithm, "pictures", dict)()

    def state_dict(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.state_dict(),
            "checksums": {} if self.is_ours else checksums(self.algorithm, self.policy),
            "collector": self.source.state_dict(),
            "compiled_from": self.compile_schedule.first_step,
            "compiles_acting": self.compile_schedule.includes_acting,
            "is_compiled": self.is_compiled,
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
        self.compile_schedule.restore(state.get("compiled_from"), state.get("compiles_acting", True))
        self.is_compiled |= state.get("is_compiled", {})
        return self.source.load_state_dict(state["collector"])

    def close(self) -> None:
        self.source.close()


class IdleLearner:
    """A baseline's `Learner`: it has no envs, and takes no step."""

    rows: Ring | None = None
    unreported_steps = 0

    def __init__(self, spaces: Spaces, policy: Policy) -> None:
        self.spaces, self.policy, self.source = spaces, policy, self

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return []

    def advance(self, step: int) -> list[UpdateReport]:
        return []

    def wait_for_workers(self) -> list[UpdateReport]:
        return []

    def pictures(self) -> Pictures:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"algorithm": {}}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def start(self) -> None: ...

    def close(self) -> None: ...


def _finite_numbers(metrics: Mapping[str, Tensor | float]) -> dict[str, float]:
    """Those on a GPU come over in one copy."""
    away = {name: each.reshape(()) for name, each in metrics.items() if isinstance(each, Tensor) and not each.is_cpu}
    fetched = dict(zip(away, torch.stack(list(away.values())).cpu(), strict=True)) if away else {}
    numbers = {name: float(value) for name, value in {**metrics, **fetched}.items()}
    for name, value in numbers.items():
        if not math.isfinite(value):
            raise RunError(f"{name} is {'NaN' if math.isnan(value) else 'infinite'}")
    return numbers


def make_learner(
    settings: Settings,
    spaces: Spaces,
    policy: Policy,
    threads: int,
    stop: StopRequest,
    data: Dataset | None = None,
    teacher: Teacher | None = None,
    has_callbacks: bool = True,
) -> Learner:
    if isinstance(policy, RulePolicy):
        return IdleLearner(spaces, policy)
    if settings.algo.workers:
        from rlrun.parallel.asynchronous import WorkerPool

        return WorkerPool(settings, spaces, policy, stop, LocalLearner, data)
    if torchrun.ranks() > 1:
        from rlrun.parallel.ranks import FirstRank

        return FirstRank(settings, spaces, policy, threads, stop, LocalLearner, make_source, data)
    algorithm = make_algorithm(settings, spaces, policy, settings.env.num_envs, data=data)
    if settings.is_offline:
        source: Source = NoEnvs()
    elif teacher:
        source = TaughtCollector(settings, spaces, policy, teacher, threads)
    else:
        source = make_source(settings, spaces, policy, range(settings.env.num_envs), threads)
    return LocalLearner(settings, spaces, policy, algorithm, source, stop, has_callbacks)


def make_source(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Source:
    """For these of the run's envs."""
    if settings.collector.name == "local":
        return make_collector(settings, spaces, policy, envs, threads)
    from rlrun.parallel.ray import RayWorkers
    from rlrun.parallel.remote import RemoteCollector

    return RemoteCollector(settings, spaces, policy, envs, RayWorkers(settings.collector))
