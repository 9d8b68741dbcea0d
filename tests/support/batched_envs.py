"""One small task, in each form that a batch of envs can take."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Meter(gym.Env):
    """Shows the time, pays 1 more than the action, and reports numbers in every form. Action 1 ends it at step 3."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, broken_at=None, **reported):
        self.broken_at, self.reported, self.price = broken_at, reported, 2.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {"cost": 100.0}

    def step(self, action):
        self.time += 1
        info = {
            "cost": self.price,
            "power": {"motor": {"left": np.float32(self.time)}, "label": "watts"},
            "is_success": np.array([self.time >= 3]),
            "position": np.zeros(7),
            "length": 9,
            "unknown": float("nan"),
        } | self.reported
        if self.time == 2:
            info["collision"] = 1
        shown = np.float32([np.nan if self.time == self.broken_at else self.time])
        return shown, 1.0 + action, bool(action and self.time == 3), self.time == 5, info


def meters(num_envs, mode="NextStep", **arguments):
    return gym.vector.SyncVectorEnv([lambda: Meter(**arguments)] * num_envs, autoreset_mode=mode)


def meters_in_processes(num_envs, **arguments):
    return gym.vector.AsyncVectorEnv([lambda: Meter(**arguments)] * num_envs, shared_memory=False)
