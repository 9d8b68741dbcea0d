"""A remote collector's worker: some of the run's envs, and a copy of the policy on the CPU."""

from typing import Any, NamedTuple

import torch

from rlrun.algos.contract import algorithm_class
from rlrun.envs.factory import make_envs
from rlrun.experience.collector import Collected, Collector
from rlrun.parallel import wire
from rlrun.runs import randomness

# A collector's state and its generators'; or only `restarts`, to begin new episodes.
CollectorState = dict[str, Any]


class WorkerResult(NamedTuple):
    """What a rollout worker sends back for each rollout."""

    collected: Collected
    collector_state: CollectorState  # from which another worker can go on
    obstacle: str | None  # why this one could not go on from the state that it was given


class RolloutWorker:
    """Collects a rollout with whatever weights it is sent."""

    def __init__(self, payload: wire.Payload) -> None:
        settings, spaces, envs, collector_state = payload.open()
        torch.set_num_threads(1)
        self.rollout_steps = settings.algo.rollout_steps
        self.policy = policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).eval()
        randomness.seed_worker(settings.seed, envs.start, collector_state["restarts"])
        batch = make_envs(settings.env, spaces, len(envs), 1, settings.checkpoint.max_replay_steps)
        self.collector = Collector(batch, spaces, policy, settings.seed, envs.start)
        self.obstacle = None
        if "random" in collector_state:
            self.obstacle = self.collector.load_state_dict(collector_state)
            randomness.set_state(collector_state["random"], policy.device)
        else:
            self.collector.start(collector_state["restarts"])

    def play(self, weights: bytes) -> bytes:
        self.policy.load_state_dict(wire.loads(weights))
        self.collector.fill(self.rollout_steps, should_pause=lambda: False)
        collected, obstacle, self.obstacle = self.collector.take(), self.obstacle, None
        collector_state = self.collector.state_dict() | {"random": randomness.get_state(self.policy.device)}
        return wire.dumps(WorkerResult(collected, collector_state, obstacle))

    def close(self) -> None:
        self.collector.close()
