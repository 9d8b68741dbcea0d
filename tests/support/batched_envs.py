"""One small task, in each form that a batch of envs can take."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Meter(gym.Env):
    """Shows the time, pays 1 more than the action, and reports numbers in every form. Action 1 ends it at step 3."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, broken_at=None, **reported):
        self.broken_at, self.reported, self.price, self.rate = broken_at, reported, 2.0, 1

    def raise_price(self):
        self.price += self.rate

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
        shown = np.float32([np.nan if action and self.time == self.broken_at else self.time])
        return shown, 1.0 + action, bool(action and self.time == 3), self.time == 5, info


def meters(num_envs, mode="NextStep", **arguments):
    return gym.vector.SyncVectorEnv([lambda: Meter(**arguments)] * num_envs, autoreset_mode=mode)


def meters_in_processes(num_envs, **arguments):
    return gym.vector.AsyncVectorEnv([lambda: Meter(**arguments)] * num_envs, shared_memory=False)


class Weighted(gym.RewardWrapper):
    """Needs an array, and doesn't say so."""

    def __init__(self, env, weight):
        super().__init__(env)
        assert weight.shape == (2,), "one weight for each objective"
        self.weight = weight

    def reward(self, reward):
        return self.weight @ [reward, 1]


class Scaled(gym.RewardWrapper):
    def __init__(self, env, weight: np.ndarray):
        super().__init__(env)
        self.weight = weight

    def reward(self, reward):
        return (self.weight * reward).sum()


class Unmarked(gym.vector.VectorEnv):
    """Has only the metadata that it inherits, and a time limit of its own."""

    single_observation_space, single_action_space = Meter.observation_space, Meter.action_space

    def __init__(self, num_envs, writes=False, max_episode_steps=3):
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        if writes:
            self.metadata["autoreset_mode"] = gym.vector.AutoresetMode.SAME_STEP

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(self.num_envs)
        return self.time[:, None], {}

    def step(self, actions):
        self.time += 1
        return self.time[:, None], np.ones(self.num_envs), self.time < 0, self.time == self.max_episode_steps, {}
