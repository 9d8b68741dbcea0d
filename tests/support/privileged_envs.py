import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict


class Secret(gym.Env):
    """One step, which pays a number that only the part `name` shows."""

    def __init__(self, name="critic", images=False):
        self.name = name
        seen = Box(0, 255, (16, 16, 1), np.uint8) if images else Box(-1, 1, (2,))
        self.observation_space = Dict({"actor": seen, name: Box(-1, 1, (1,))})
        self.action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        return self.observation, float(self.observation[self.name][0]), True, False, {}
