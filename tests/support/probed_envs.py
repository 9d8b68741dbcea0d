"""Envs with state that outlasts an episode, that copies share, or that comes from a file."""

import itertools
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from brought_envs import Lamp
from gymnasium.spaces import Box

WORLD = {}
TICKETS = itertools.count()


class Days(Lamp):
    """Each reset takes the next day, and day d pays d a step, whatever the action."""

    def __init__(self, days=20):
        self.days, self.day = days, -1

    def reset(self, **arguments):
        self.day = (self.day + 1) % self.days
        return super().reset(**arguments)

    def reward(self, action):
        return self.day


class SavedDays(Days):
    def state_dict(self):
        return {"day": self.day}

    def load_state_dict(self, state):
        self.day = state["day"]


class Seasons(Days):
    """The day shows only from the tenth on."""

    def reward(self, action):
        return self.day // 10


class CommonDays(Days):
    """All copies in a process move one cursor."""

    def reset(self, **arguments):
        self.day = next(TICKETS) - 1
        return super().reset(**arguments)


class SharedLamp(Lamp):
    """All copies in a process look at one lamp."""

    lit = property(lambda self: WORLD["lit"], lambda self, value: WORLD.update(lit=value))


class LampOnDisk(Lamp):
    """All copies anywhere look at one lamp."""

    lit = property(lambda self: int(Path("lit").read_text()), lambda self, value: Path("lit").write_text(str(value)))


class Noise(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.float32(np.random.default_rng().uniform(0, 0.01, 3))


class Clocked(Lamp):
    """Takes its seed from the clock."""

    def reset(self, **arguments):
        return super().reset(seed=int(time.time()))


class Prices(Lamp):
    """Pays the first four of a file's prices."""

    def __init__(self, path="prices.txt"):
        self.prices = np.loadtxt(path)

    def reward(self, action):
        return self.prices[self.time]


class Chaos(gym.Env):
    """The logistic map, whose growth rate is off by `error`. Its 300 steps end with a `prize`."""

    observation_space = Box(0, 1, (1,))
    action_space = Lamp.action_space

    def __init__(self, error=0.0, prize=1.0):
        self.rate, self.prize = 3.9 * (1 + error), prize

    def reset(self, *, seed=None, options=None):
        self.x, self.time = 0.3, 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.time = self.rate * self.x * (1 - self.x), self.time + 1
        return np.float32([self.x]), self.x + self.prize * (self.time == 300), self.time == 300, False, {}


class Robot(Lamp):
    """Only one can exist, and it keeps a log of its steps."""

    def __init__(self):
        super().__init__()
        os.close(os.open("connection", os.O_CREAT | os.O_EXCL))

    def reward(self, action):
        with Path("steps").open("a") as log:
            log.write(".")
        return 0

    def close(self):
        Path("connection").unlink()


class Ladder(Lamp):
    """Pays one more a step after each episode whose 12 steps all chose the same switch, which chance never does."""

    level = 0

    def reset(self, **arguments):
        self.chosen = set()
        return super().reset(**arguments)

    def step(self, action):
        observation, *_ = super().step(action)
        self.chosen.add(int(action))
        reward = self.level
        self.level += self.time == 12 and len(self.chosen) == 1
        return observation, reward, self.time == 12, False, {}


def first_switch(observation):
    return 0
