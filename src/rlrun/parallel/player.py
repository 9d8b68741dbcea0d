"""A remote collector's worker: some of the run's envs, and a copy of the policy on the CPU."""

from typing import Any, NamedTuple

import torch

from rlrun.algos.contract import algorithm_class
from rlrun.envs.factory import make_envs
from rlrun.experience.collector import Collected, Collector
from rlrun.parallel import wire
from rlrun.runs import randomness

# A collector's state and its generators'; or only `restarts`, to begin new episodes.
Bookmark = dict[str, Any]


class Played(NamedTuple):
    collected: Collected
    bookmark: Bookmark  # from which another player can go on
    obstacle: str | None  # why this one could not go on from the bookmark that it was given


class Player:
    def __init__(self, brief: wire.Parcel) -> None:
        settings, spaces, envs, bookmark = brief.open()
        torch.set_num_threads(1)
        self.rollout_steps = settings.algo.rollout_steps
        self.policy = policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).eval()
        randomness.seed_worker(settings.seed, envs.start, bookmark["restarts"])
        batch = make_envs(settings.env, spaces, len(envs), 1, settings.checkpoint.max_replay_steps)
        self.collector = Collector(batch, spaces, policy, settings.seed, envs.start)
        self.obstacle = None
        if "random" in bookmark:
            self.obstacle = self.collector.load_state_dict(bookmark)
            randomness.set_state(bookmark["random"], policy.device)
        else:
            self.collector.start(bookmark["restarts"])

    def play(self, weights: bytes) -> bytes:
        self.policy.load_state_dict(wire.loads(weights))
        self.collector.fill(self.rollout_steps, should_pause=lambda: False)
        collected, obstacle, self.obstacle = self.collector.take(), self.obstacle, None
        bookmark = self.collector.state_dict() | {"random": randomness.get_state(self.policy.device)}
        return wire.dumps(Played(collected, bookmark, obstacle))

    def close(self) -> None:
        self.collector.close()
