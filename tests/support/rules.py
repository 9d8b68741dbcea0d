"""Rules for algo=scripted, and an env whose observation no tensor holds exactly."""

import random

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from tiny_envs import Tiny


class Ledger(Tiny):
    """Pays for repeating the price, to the last bit, and the day."""

    observation_space = Dict(price=Box(0, 1e8, (1,), np.float64), day=Discrete(7, start=1), note=Text(5))
    action_space = Tuple([Box(0, 1e8, (1,), np.float64), Discrete(7, start=1)])
    length = 3

    def observe(self):
        self.shown = {"price": 1e7 + self.np_random.random(1), "day": 1 + self.time, "note": "calm"}
        return self.shown

    def reward(self, action):
        return float(action[0][0] == self.shown["price"][0]) + (action[1] == self.shown["day"])

    def info(self):
        return {"costs": {"fee": np.float32([0.25])}, "mood": "so, so", "picture": np.zeros((8, 8, 3), np.uint8)}


def copy(observation):
    assert observation["note"] == "calm"
    return observation["price"][0], observation["day"]


class CountDays:
    def reset(self):
        self.day = 0

    def act(self, observation):
        self.day += 1
        return [0], self.day


def first_allowed(observation, info):
    return np.argmax(info["action_mask"])


def toss(observation):
    return (np.random.randint(2) + random.randrange(2)) % 2


def too_much(observation):
    return 7


def needs_more(observation, threshold):
    return 0
