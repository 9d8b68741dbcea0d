"""An asynchronous worker: a process with its own envs and its own copy of the policy."""

import pickle

import torch

from rlrun.algos.contract import Context, algorithm_class
from rlrun.config.schema import Settings
from rlrun.envs.batch import TRAINING, episode_seed
from rlrun.envs.factory import make_envs
from rlrun.envs.spaces import Spaces
from rlrun.experience.collector import Collector
from rlrun.learner import LocalLearner, Report
from rlrun.parallel.shared import Shared, SharedOptimizer, copy, statistics
from rlrun.runs import randomness


class Worker:
    def __init__(self, settings: Settings, spaces: Spaces, shared: Shared, envs: range) -> None:
        torch.set_num_threads(1)
        randomness.seed_all(episode_seed((settings.seed, TRAINING), envs.start))
        self.shared, self.is_first = shared, envs.start == 0
        algorithm, unclaimed = algorithm_class(settings.algo), iter(shared.optimizers)
        self.policy = policy = algorithm.make_policy(settings.algo, spaces).eval()
        self.parameters, self.statistics = [each.detach() for each in policy.parameters()], statistics(policy)
        self.envs = make_envs(settings.env, spaces, len(envs), 1, settings.checkpoint.max_replay_steps)
        context = Context(
            spaces, len(envs), settings.env.frame_stack, lambda own, adam: SharedOptimizer(own, adam, *next(unclaimed))
        )
        self.learner = LocalLearner(
            algorithm(settings.algo, policy, context),
            Collector(self.envs, spaces, policy, settings.seed, envs.start),
            settings.algo.rollout_steps,
            settings.schedule_steps,
            should_pause=shared.pause.numpy().item,
        )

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
        return pickle.dumps(self.learner.state_dict() | own)

    def load_state_dict(self, pickled: bytes) -> str | None:
        state = pickle.loads(pickled)
        self.policy.load_state_dict(state["buffers"], strict=False)
        obstacle = self.learner.load_state_dict(state)
        randomness.set_state(state["random"], self.policy.device)
        return obstacle

    def close(self) -> None:
        self.envs.close()
