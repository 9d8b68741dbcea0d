"""Goal-conditioned envs whose every step can be told from all others."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

CLIFF, LENGTH = -2, 6


def registered(env):
    gym.register(f"{env.__name__}-v0", env)
    return env


@registered
class Walk(gym.Env):
    """Left or right on a line, until the goal, the cliff or the time limit. `clock` is the episode's name and time."""

    ends_at_goal = True

    def __init__(self):
        line = Box(-LENGTH, LENGTH, (1,))
        self.observation_space = Dict(achieved_goal=line, desired_goal=line, clock=Box(0, 1e7, (2,)))
        self.action_space = Discrete(2)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def show(self):
        parts = {"achieved_goal": [self.position], "desired_goal": [self.goal], "clock": [self.name, self.time]}
        return {name: np.float32(each) for name, each in parts.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.goal = self.np_random.integers([0, 1], [10**7, 4])
        self.position = self.time = 0
        return self.show(), {}

    def step(self, action):
        self.position, self.time = self.position + 2 * int(action) - 1, self.time + 1
        arrived = bool(self.position == self.goal)
        terminated = self.position == CLIFF or (arrived and self.ends_at_goal)
        return self.show(), arrived - 1.0, terminated, self.time == LENGTH, {}


@registered
class WalkThatGoesOn(Walk):
    ends_at_goal = False


@registered
class WalkThatSaysWhenItEnds(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(achieved_goal[0] in (desired_goal[0], CLIFF))


@registered
class WalkForOneGoal(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0)


@registered
class WalkThatReadsInfo(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


@registered
class WalkWithoutRule(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


@registered
class WalkWithBonus(Walk):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 5, *rest


@registered
class March(Walk):
    """Always to the right, and the goal is on the left."""

    def reset(self, **arguments):
        super().reset(**arguments)
        self.goal = -1
        return self.show(), {}

    def step(self, action):
        return super().step(1)
