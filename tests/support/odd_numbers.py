"""An env whose readings and rewards can have any size."""

import gymnasium as gym
import numpy as np


class Sign(gym.Env):
    """Ten steps, each paying 1 for naming the sign of a reading. With `disaster`, action 1 is a gamble."""

    def __init__(
        self, scale=1.0, offset=0.0, glitch=1.0, pay=1.0, spike=0.0, disaster=0.0, risk=0.01, continuous=False
    ):
        self.scale, self.offset, self.glitch, self.pay = scale, offset, glitch, pay
        self.spike, self.disaster, self.risk = spike, disaster, risk
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def read(self):
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.2, 1)
        return np.array([self.offset + self.scale * self.x * (self.glitch if self.np_random.random() < 5e-4 else 1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.hits = 0
        return self.read(), {}

    def step(self, action):
        says_positive, chance = np.ravel(action)[0] > 0, self.np_random.random()
        is_hit = not says_positive if self.disaster else says_positive == (self.x > 0)
        reward = self.spike if self.spike and chance < 5e-4 else self.pay * is_hit
        if self.disaster and says_positive:
            reward = 2 - self.disaster * (chance < self.risk)
        self.time, self.hits = self.time + 1, self.hits + int(is_hit)
        return self.read(), float(reward), self.time == 10, False, {"hits": self.hits}
