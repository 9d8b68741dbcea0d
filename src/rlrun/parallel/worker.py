"""An asynchronous worker: a process with its own envs and its own copy of the policy."""

from collections.abc import Iterable

import torch
from torch import nn

from rlrun.algos.contract import algorithm_class
from rlrun.algos.learner import LocalLearner, UpdateReport, make_algorithm
from rlrun.algos.optimizer import stable_views
from rlrun.config.schema import AdamSettings, Settings
from rlrun.envs.spaces import Spaces
from rlrun.parallel import wire
from rlrun.parallel.own_state import load_own_state, own_state
from rlrun.parallel.shared import Shared, SharedOptimizer, copy, statistics
from rlrun.parallel.sources import make_source
from rlrun.runs import randomness


class Worker:
    """Collects and updates on its own envs, applying its gradients to the shared weights."""

    def __init__(self, settings: Settings, spaces: Spaces, shared: Shared, envs: range) -> None:
        torch.set_num_threads(1)
        randomness.seed_worker(settings.seed, envs.start)
        self.shared, self.is_first = shared, envs.start == 0
        self.saves_rows = settings.checkpoint.replay_buffer
        self.policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).eval()
        self.parameters, self.statistics = stable_views(self.policy.parameters()), statistics(self.policy)
        shared_optimizers = iter(shared.optimizers)  # An algorithm makes its optimisers in the same order everywhere.

        def make_optimizer(parameters: Iterable[nn.Parameter], adam: AdamSettings) -> SharedOptimizer:
            weights, moments = next(shared_optimizers)
            return SharedOptimizer(parameters, adam, weights, moments)

        source = make_source(settings, spaces, self.policy, envs, threads=1)
        algorithm = make_algorithm(settings, spaces, self.policy, len(envs), make_optimizer)
        self.learner = LocalLearner(settings, spaces, self.policy, algorithm, source, lambda: bool(shared.pause))

    def start(self) -> None:
        self.learner.start()

    def advance(self, step: int) -> list[UpdateReport]:
        copy(self.shared.parameters + self.shared.statistics, to=self.parameters + self.statistics)
        reports = self.learner.advance(step)
        if self.is_first:  # One writer, since a mean and a count from different workers would not fit together.
            copy(self.statistics, to=self.shared.statistics)
        return reports

    def command(self, commands: bytes) -> bytes:
        return wire.dumps(self.learner.command(wire.loads(commands)))

    def state_dict(self) -> bytes:
        """Pickled by value: sent as they are, tensors would move to shared memory."""
        return wire.dumps(own_state(self.learner, self.saves_rows))

    def load_state_dict(self, pickled: bytes) -> str | None:
        return load_own_state(self.learner, wire.loads(pickled), with_rows=True)

    def close(self) -> None:
        self.learner.close()
