"""Envs that callbacks steer, that keep state of their own, or that fail; and the callbacks."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Level(gym.Env):
    """Episodes of 3 to 9 steps, in which each step pays the level at that moment."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def __init__(self, level=0, api_key=None):
        self.level, self.api_key, self.lifetime = level, api_key, 0

    def harder(self, by=1):
        self.level += by
        return self.level

    def load(self, table):
        self.level += float(table[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length, self.position = 0, self.np_random.integers(3, 10), self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        self.time, self.lifetime, self.position = self.time + 1, self.lifetime + 1, self.position + action - 0.5
        info = {"level": self.level, "key_length": len(self.api_key or "")}
        return self.observe(), self.reward(), self.time == self.length, False, info

    def reward(self):
        return float(self.level)

    def observe(self):
        return np.float32([self.position, self.level])


class Climbing(Level):
    """Each reset raises the level."""

    def reset(self, **arguments):
        self.level += 1
        return super().reset(**arguments)

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Worn(Level):
    """Its use so far shows only in an episode's last reward."""

    def reward(self):
        return float(self.lifetime * (self.time == self.length))


class Brittle(Climbing):
    """Each instance fails at one step of its life."""

    def __init__(self, fault="raise", at=40):
        super().__init__()
        self.fault, self.at = fault, at

    def reward(self):
        if self.lifetime == self.at and not os.environ.get("STURDY"):
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "die":
                os._exit(3)
            time.sleep(float(self.fault))  # the place where it hangs
        return 1.0


class Unclosable(Level):
    def close(self):
        raise OSError("the socket is gone")


class Robot(Level):
    """A file stands for the one connection that there is."""

    def __init__(self):
        Path("connection").touch(exist_ok=False)
        super().__init__()

    def close(self):
        Path("connection").unlink()


for each in (Level, Climbing, Worn, Brittle, Unclosable, Robot):
    gym.register(f"{each.__name__}-v0", entry_point=each)


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Harder:
    """Raises the envs' level after each update, in the middle of their episodes."""

    def __init__(self, way="set", api_key=None):
        self.way, self.api_key, self.updates = way, api_key, 0

    def on_update(self, run):
        self.updates += 1
        if self.way == "set":
            run.envs.set_attr("level", [self.updates + index for index in range(len(run.envs.get_attr("level")))])
        else:
            run.envs.call("harder", by=2)
        run.log({"levels": sum(run.envs.get_attr("level")), "key_length": len(self.api_key or "")})
        if Path("interrupt").exists() and self.updates == 2:
            Path("interrupt").unlink()
            signal.raise_signal(signal.SIGTERM)

    def state_dict(self):
        return {"updates": self.updates}

    def load_state_dict(self, state):
        self.updates = state["updates"]


class Busy:
    """Calls the envs often, and counts without a state_dict."""

    def __init__(self, calls, size=None):
        self.calls, self.size, self.updates, self.tables = calls, size, 0, []

    def on_update(self, run):
        self.updates += 1
        for number in range(self.calls):
            if self.size:
                self.tables = [np.full(self.size, number)]
                run.envs.call("load", *self.tables)
            else:
                run.envs.call("harder")
        run.log({"level": run.envs.get_attr("level")[0], "updates": self.updates})


class Stages:
    def __init__(self):
        self.stages = (stage for stage in range(9))

    def on_update(self, run):
        next(self.stages)
