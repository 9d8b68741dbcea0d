"""Envs and rules for learning from data and from teachers."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from tiny_envs import Cue, Tiny


class Mixed(Cue):
    """Every kind of action in one. Each part pays for a value that depends on the cue."""

    action_space = Dict(
        gear=Discrete(3, start=-1), dials=MultiDiscrete([2, 4]), lamps=MultiBinary(2), push=Box(10, 20, (1,))
    )

    def reward(self, action):
        best = mixed(self.observe())
        return float(sum(np.allclose(action[key], best[key], atol=0.5) for key in best))


def mixed(observation):
    cue = int(observation[0])
    return {"gear": cue - 1, "dials": [1 - cue, 3 * cue], "lamps": [cue, 1], "push": [12 + 8 * cue]}


class Hinted(Cue):
    """`hint` is the cue, and `echo` shows it in another form."""

    observation_space = Dict(hint=Discrete(2), echo=Box(-9, 9, (1,)))

    def observe(self):
        return {"hint": self.cue, "echo": np.float32([3 - 5 * self.cue])}


def hint(observation):
    return observation["hint"]


class Flipped(gym.ObservationWrapper):
    """It keeps the space, so only the settings tell that a teacher must look beneath it."""

    def observation(self, observation):
        return 1 - observation


def cue(observation):
    return int(observation[0])


class Remember:
    """For Recall, whatever its length."""

    first = None

    def act(self, observation):
        self.first = observation[0] if self.first is None else self.first
        return int(self.first > 0)


def pointed(observation):
    return int(observation.edges.argmax())


def marked(observation):
    return int(observation[7, 41].any())


def towards_zero(observation):
    return int(observation[0] < 0)


class Lock(Tiny):
    """Pays once, after ten right actions in a row: -1 and 1 in turn. A wrong one ends the episode."""

    observation_space = Discrete(11)
    length = 10

    def __init__(self, continuous=False):
        super().__init__()
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(3, start=-1)

    def observe(self):
        return self.time

    def step(self, action):
        is_right = abs(np.sum(action) - turn(self.time)) < 0.5
        observation, _, ended, _, info = super().step(action)
        return observation, float(ended and is_right), ended or not is_right, False, info


def turn(observation):
    return 1 - 2 * (observation % 2)
