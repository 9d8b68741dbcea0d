"""Asynchronous learning: workers with their own envs apply their gradients to shared weights, without locks.

The parent hands out rollouts, and alone logs, evaluates and saves.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rlrun.algos.contract import Pictures, make_algorithm, make_policy
from rlrun.algos.optimizer import Optimizer, stable_views
from rlrun.config.schema import AdamSettings, Settings
from rlrun.envs.env_calls import Command
from rlrun.envs.factories import Parcel
from rlrun.envs.spaces import Spaces
from rlrun.errors import EnvFailure, RunError
from rlrun.experience.collector import make_collector
from rlrun.experience.dataset import Dataset
from rlrun.experience.ring import Ring
from rlrun.experience.source import UpdateReport
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy
from rlrun.parallel import wire
from rlrun.parallel.wire import load_own_state, own_state
from rlrun.runs import randomness
from rlrun.system.kernels import copy_all
from rlrun.system.processes import SECONDS_BETWEEN_CHECKS, Child, answers, close_all, shares
from rlrun.system.timing import Seconds

if TYPE_CHECKING:
    from rlrun.training.learner import LocalLearner


@dataclass(frozen=True)
class Shared:
    """The tensors that the parent and all asynchronous workers hold in shared memory."""

    optimizers: list[tuple[list[Tensor], dict[str, list[Tensor]]]]  # the weights and moments of each, as made in order
    parameters: list[Tensor]
    statistics: list[Tensor]
    pause: Tensor  # set by the parent to have rollouts stop where they are

    @staticmethod
    def of(policy: Policy, optimizers: list[Optimizer]) -> "Shared":
        shared = Shared(
            [(each.weights, each.moments) for each in optimizers],
            all_weights(policy, optimizers),
            statistics(policy),
            torch.tensor(False),
        )
        groups = [group for weights, moments in shared.optimizers for group in (weights, *moments.values())]
        try:
            for group in (*groups, shared.parameters, shared.statistics, [shared.pause]):
                for tensor in group:
                    tensor.share_memory_()
        except RuntimeError as error:
            raise RunError(f"algo.workers needs more shared memory (in Docker: --shm-size): {error}") from error
        return shared


class SharedOptimizer(Optimizer):
    """Applies the gradients of a worker's own copy to the shared weights, then refreshes the copy."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        settings: AdamSettings,
        weights: list[Tensor],
        moments: dict[str, list[Tensor]],
    ) -> None:
        super().__init__(parameters, settings)
        self.own_weights, self.weights = self.weights, weights
        self.use_moments(moments)

    def step(self, loss: Tensor, lr: float) -> Tensor:
        norm = super().step(loss, lr)
        copy_all(self.own_weights, self.weights)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {}  # The parent saves it, once.

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def all_weights(policy: Policy, optimizers: Sequence[Optimizer]) -> list[Tensor]:
    """The policy's, then any others that the algorithm trains, such as an auxiliary head's."""
    trained = [parameter for optimizer in optimizers for parameter in optimizer.parameters]
    return stable_views(dict.fromkeys([*policy.parameters(), *trained]))


def statistics(policy: Policy) -> list[Tensor]:
    return [buffer for module in policy.modules() if isinstance(module, Normalizer) for buffer in module.buffers()]


class Worker:
    """Collects and updates on its own envs, applying its gradients to the shared weights."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        shared: Shared,
        envs: range,
        learner: "type[LocalLearner]",
        data: Dataset | None,
    ) -> None:
        torch.set_num_threads(1)
        randomness.seed_worker(settings.seed, envs.start)
        self.shared, self.is_first = shared, envs.start == 0
        self.saves_rows = settings.checkpoint.replay_buffer
        self.policy = make_policy(settings.algo, spaces).eval()
        optimizers: list[Optimizer] = []
        shared_optimizers = iter(shared.optimizers)  # An algorithm makes its optimisers in the same order everywhere.

        def make_optimizer(parameters: Iterable[nn.Parameter], adam: AdamSettings) -> Optimizer:
            weights, moments = next(shared_optimizers)
            optimizers.append(SharedOptimizer(parameters, adam, weights, moments))
            return optimizers[-1]

        source = make_collector(settings, spaces, self.policy, envs, threads=1)
        algorithm = make_algorithm(settings, spaces, self.policy, len(envs), make_optimizer, data)
        self.parameters, self.statistics = all_weights(self.policy, optimizers), statistics(self.policy)
        self.learner = learner(settings, spaces, self.policy, algorithm, source, lambda: bool(shared.pause))

    def advance(self, step: int) -> list[UpdateReport]:
        copy_all(self.parameters + self.statistics, self.shared.parameters + self.shared.statistics)
        reports = self.learner.advance(step)
        if self.is_first:  # One writer, since a mean and a count from different workers would not fit together.
            copy_all(self.shared.statistics, self.statistics)
        return reports

    def state_dict(self) -> dict[str, Any]:
        return own_state(self.learner, self.saves_rows)

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        return load_own_state(self.learner, state, with_rows=True)

    def call(self, path: str, arguments: bytes) -> bytes:
        """The method at a dotted path. Pickled by value: sent as they are, tensors would move to shared memory."""
        return wire.dumps(attrgetter(path)(self)(*wire.loads(arguments)))

    def close(self) -> None:
        self.learner.close()


class WorkerPool:
    """A `Learner` whose iterations run in `algo.workers` processes at once. `policy` holds the shared weights."""

    rows: Ring | None = None

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        policy: Policy,
        should_pause: Callable[[], bool],
        learner: "type[LocalLearner]",
        data: Dataset | None = None,
    ) -> None:
        self.settings, self.spaces, self.policy, self.should_pause = settings, spaces, policy, should_pause
        self.optimizers: list[Optimizer] = []
        # Built only to make the optimisers that the workers share.
        make_algorithm(settings, spaces, policy, 1, self._make_optimizer)
        self.shared = Shared.of(policy, self.optimizers)
        self.other_weights = self.shared.parameters[len(list(policy.parameters())) :]
        parcel = Parcel.of(settings.env.id)
        self.rollout_sizes: dict[Child, int] = {}
        for envs in shares(settings.env.num_envs, settings.algo.workers):
            worker = Child("a worker", parcel.open_for, Worker, settings, spaces, self.shared, envs, learner, data)
            self.rollout_sizes[worker] = len(envs) * settings.algo.rollout_steps
        self.workers, self.source = list(self.rollout_sizes), self
        self.busy: list[Child] = []
        self.held: list[UpdateReport] = []  # that came in while a command waited
        self.failure: EnvFailure | None = None

    @property
    def unreported_steps(self) -> int:
        return sum(self.rollout_sizes[worker] for worker in self.busy) + sum(each.steps for each in self.held)

    def start(self) -> None:
        self._call_all("learner.start")

    def advance(self, step: int) -> list[UpdateReport]:
        if self.failure:
            raise self.failure
        for worker in self.workers:
            first_step = step + self.unreported_steps
            if worker not in self.busy and first_step < self.settings.steps and not self.should_pause():
                worker.ask(("advance", first_step))
                self.busy.append(worker)
        reports, self.held = self.held or self._next_reports(), []
        if self.failure and not reports:
            raise self.failure
        return reports

    def wait_for_workers(self) -> list[UpdateReport]:
        reports, self.held = self.held, []
        while self.busy:
            reports += self._next_reports()
        return reports

    def command(self, commands: Sequence[Command]) -> list[Any]:
        self.held = self.wait_for_workers()
        parts = self._call_all("learner.source.command", [list(commands)] * len(self.workers))
        return [result for part in parts for result in part]

    def pictures(self) -> Pictures:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "algorithm": [optimizer.state_dict() for optimizer in self.optimizers],
            "other_weights": self.other_weights,
            "collector": self._call_all("state_dict"),
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        for optimizer, saved in zip(self.optimizers, state["algorithm"], strict=True):
            optimizer.load_state_dict(saved)
        copy_all(self.other_weights, state.get("other_weights", []))
        return next(filter(None, self._call_all("load_state_dict", state["collector"])), None)

    def close(self) -> None:
        self.shared.pause.fill_(True)
        close_all(self.workers)

    def _make_optimizer(self, parameters: Iterable[nn.Parameter], settings: AdamSettings) -> Optimizer:
        self.optimizers.append(Optimizer(parameters, settings))
        return self.optimizers[-1]

    def _next_reports(self) -> list[UpdateReport]:
        while self.busy:
            if self.should_pause():
                self.shared.pause.fill_(True)
            ready = wait([worker.pipe for worker in self.busy], SECONDS_BETWEEN_CHECKS)
            for worker in self.busy:  # longest waiting first
                if worker.pipe in ready or (not ready and not worker.process.is_alive()):
                    try:
                        reports: list[UpdateReport] = worker.answer()
                    except EnvFailure as failure:  # It is raised by `advance`, so that waiting for a save goes on.
                        reports, self.failure = [], self.failure or failure
                    self.busy.remove(worker)
                    return [each._replace(seconds=self._per_worker(each.seconds)) for each in reports]
        return []

    def _per_worker(self, seconds: Seconds) -> Seconds:
        return {activity: spent / len(self.workers) for activity, spent in seconds.items()}

    def _call_all(self, path: str, *per_worker: list[Any]) -> list[Any]:
        for worker, *arguments in zip(self.workers, *per_worker, strict=True):
            worker.ask(("call", path, wire.dumps(arguments)))
        return list(map(wire.loads, answers(self.workers)))
