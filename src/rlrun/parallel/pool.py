"""The parent's side of asynchronous learning: it hands out rollouts, and alone logs, evaluates and saves."""

from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import wait
from typing import Any

from torch import nn

from rlrun.algos.contract import Pictures
from rlrun.algos.learner import UpdateReport, make_algorithm
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import AdamSettings, Settings
from rlrun.envs.spaces import Spaces
from rlrun.envs.steering import Command
from rlrun.errors import EnvFailure
from rlrun.experience.ring import Ring
from rlrun.nets.policy import Policy
from rlrun.parallel import wire
from rlrun.parallel.shared import Shared
from rlrun.parallel.worker import Worker
from rlrun.system.processes import SECONDS_BETWEEN_CHECKS, Child, answers, close_all, shares
from rlrun.system.stopwatch import Seconds


class WorkerPool:
    """A `Learner` whose iterations run in `algo.workers` processes at once. `policy` holds the shared weights."""

    rows: Ring | None = None

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, should_pause: Callable[[], bool]) -> None:
        self.settings, self.spaces, self.policy, self.should_pause = settings, spaces, policy, should_pause
        self.optimizers: list[Optimizer] = []
        # Built only to make the optimisers that the workers share.
        make_algorithm(settings, spaces, policy, 1, self._make)
        self.shared = Shared.of(policy, self.optimizers)
        self.rollout_sizes = {
            Child("a worker", Worker, settings, spaces, self.shared, envs): len(envs) * settings.algo.rollout_steps
            for envs in shares(settings.env.num_envs, settings.algo.workers)
        }
        self.workers = list(self.rollout_sizes)
        self.busy: list[Child] = []
        self.held: list[UpdateReport] = []  # that came in while a command waited
        self.failure: EnvFailure | None = None

    @property
    def unreported_steps(self) -> int:
        return sum(self.rollout_sizes[worker] for worker in self.busy) + sum(each.steps for each in self.held)

    def start(self) -> None:
        self._ask_all([("start",)] * len(self.workers))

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
        parts = self._ask_all([("command", wire.dumps(list(commands)))] * len(self.workers))
        return [result for part in parts for result in wire.loads(part)]

    def pictures(self) -> Pictures:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "algorithm": [optimizer.state_dict() for optimizer in self.optimizers],
            "collector": [wire.loads(state) for state in self._ask_all([("state_dict",)] * len(self.workers))],
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        for optimizer, saved in zip(self.optimizers, state["algorithm"], strict=True):
            optimizer.load_state_dict(saved)
        obstacles = self._ask_all([("load_state_dict", wire.dumps(each)) for each in state["collector"]])
        return next(filter(None, obstacles), None)

    def close(self) -> None:
        self.shared.pause.fill_(True)
        close_all(self.workers)

    def _make(self, parameters: Iterable[nn.Parameter], settings: AdamSettings) -> Optimizer:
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

    def _ask_all(self, messages: list[tuple[Any, ...]]) -> list[Any]:
        for worker, message in zip(self.workers, messages, strict=True):
            worker.ask(message)
        return answers(self.workers)
