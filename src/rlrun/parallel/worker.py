"""An asynchronous worker: a process with its own envs and its own copy of the policy."""

import torch

from rlrun.algos.contract import algorithm_class
from rlrun.algos.optimizer import lasting_views
from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.learner import LocalLearner, Report, make_algorithm
from rlrun.parallel import wire
from rlrun.parallel.shared import Shared, SharedOptimizer, copy, statistics
from rlrun.parallel.sources import make_source
from rlrun.runs import randomness


class Worker:
    def __init__(self, settings: Settings, spaces: Spaces, shared: Shared, envs: range) -> None:
        torch.set_num_threads(1)
        randomness.seed_worker(settings.seed, envs.start)
        self.shared, self.is_first, unclaimed = shared, envs.start == 0, iter(shared.optimizers)
        self.policy = policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).eval()
        self.parameters, self.statistics = lasting_views(policy.parameters()), statistics(policy)
        source = make_source(settings, spaces, policy, envs, threads=1)
        algorithm = make_algorithm(
            settings, spaces, policy, len(envs), lambda own, adam: SharedOptimizer(own, adam, *next(unclaimed))
        )
        self.learner = LocalLearner(settings, spaces, policy, algorithm, source, shared.pause.numpy().item)

    def start(self) -> None:
        self.learner.start()

    def advance(self, step: int) -> list[Report]:
        copy(self.shared.parameters + self.shared.statistics, to=self.parameters + self.statistics)
        reports = self.learner.advance(step)
        if self.is_first:  # One writer, since a mean and a count from different workers would not fit together.
            copy(self.statistics, to=self.shared.statistics)
        return reports

    def state_dict(self) -> bytes:
        """Pickled by value: sent as they are, tensors would move to shared memory."""
        own = {"buffers": dict(self.policy.named_buffers()), "random": randomness.get_state(self.policy.device)}
        return wire.dumps(self.learner.state_dict() | own)

    def load_state_dict(self, pickled: bytes) -> str | None:
        state = wire.loads(pickled)
        self.policy.load_state_dict(state["buffers"], strict=False)
        obstacle = self.learner.load_state_dict(state)
        randomness.set_state(state["random"], self.policy.device)
        return obstacle

    def close(self) -> None:
        self.learner.close()
