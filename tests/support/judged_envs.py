"""Envs whose last info says more than their return."""

import numpy as np
from gymnasium.spaces import Discrete
from tiny_envs import Tiny

from rlrun.envs.batch import FINAL_EVALUATION, PERIODIC_EVALUATION, episode_seed


class Costly(Tiny):
    """The nth episode has the nth return, cost and success of these."""

    RETURNS, COSTS, SUCCESSES = (1, 9, 2, 3), (5, 4, 1, 7), (0, 0, 0, 1)

    def reward(self, action):
        return float(self.RETURNS[self.lifetime % 4])

    def info(self):
        episode = (self.lifetime - 1) % 4
        return {"cost": self.COSTS[episode], "is_success": self.SUCCESSES[episode]}


class Boasting(Tiny):
    """Says nothing of the episodes that failed, which are three in four."""

    def info(self):
        return {"is_success": True, "seconds_to_goal": 2} if self.lifetime % 4 == 0 else {}


class Crashing(Tiny):
    """Reports a crash after action 1, and nothing otherwise."""

    def step(self, action):
        return *super().step(action)[:4], {"crash": 1} if action else {}


class Glitch(Tiny):
    """In its 200th step, its `part` is a million times too large."""

    part, scale = None, 1

    def observe(self):
        return self.np_random.random(1, np.float32) * self.scale * self.factor("observation")

    def reward(self, action):
        return self.factor("reward")

    def factor(self, part):
        return 1e6 if (part, self.lifetime) == (self.part, 200) else 1.0


def never_crash(observation):
    return 0


class Lottery(Tiny):
    """Action 0 pays nothing and 1 pays 1. 2 pays 5 in seed 0's periodic evaluations, and 3 in the test episodes."""

    action_space = Discrete(4)
    VALIDATION = frozenset(episode_seed((0, PERIODIC_EVALUATION, number), 0) for number in range(5))
    TEST = frozenset(episode_seed((0, FINAL_EVALUATION, number), 0) for number in range(20))

    def reward(self, action):
        self.cost = (3, 4, 2, 5)[action]
        return [0, 1, 5 * (self.seed in self.VALIDATION), 5 * (self.seed in self.TEST)][action]

    def info(self):
        return {"cost": self.cost} if self.time else {}


class Layout(Tiny):
    """Draws what it pays when it is built."""

    def __init__(self):
        super().__init__()
        self.prize = np.random.rand()

    def reward(self, action):
        return self.prize
