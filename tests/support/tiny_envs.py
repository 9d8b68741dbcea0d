"""Envs whose right answers are known. Each is registered under its class's name."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, MultiDiscrete, Text, Tuple


class Tiny(gym.Env):
    """By default: a constant observation, reward 1, and termination after `length` steps."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)
    length = 1

    def __init_subclass__(cls):
        gym.register(f"{cls.__name__}-v0", entry_point=cls)

    def __init__(self, length=None, truncate=False, render_mode=None, **options):
        self.length, self.truncate, self.render_mode = length or self.length, truncate, render_mode
        self.episode, self.lifetime = -1, 0
        vars(self).update(options)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episode, self.seed = 0, self.episode + 1, seed
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.reward(action)
        self.time, self.lifetime = self.time + 1, self.lifetime + 1
        ended = self.time >= self.length
        return self.observe(), reward, ended and not self.truncate, ended and self.truncate, self.info()

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return np.ones(1, np.float32)

    def reward(self, action):
        return 1.0

    def info(self):
        return {}


class Constant(Tiny):
    length = 5


class Tens(Tiny):
    length = 3

    def reward(self, action):
        return 10.0

    def info(self):
        return {"is_success": self.time == 3, "note": "text"}


class Counter(Tiny):
    length = 3
    observation_space = Box(0, np.inf, (2,))

    def observe(self):
        return np.array([self.episode, self.time], np.float32)


class ReusedArray(Counter):
    def observe(self):
        self.array = getattr(self, "array", np.zeros(2, np.float32))
        self.array[:] = self.episode, self.time
        return self.array


class Cue(Tiny):
    """Reward 1 for the action that the observation shows."""

    offset = 0.0

    def observe(self):
        return np.array([self.cue + self.offset], np.float32)

    def reward(self, action):
        return float(action == self.cue)


class Drift(Tiny):
    """Random episodes that depend on every action, with room for a signal, a delay or a fault at a set step."""

    delay, fault, fault_at, marker = 0.0, None, 0, None

    def begin(self):
        self.position, self.length = self.np_random.normal(), int(self.np_random.integers(5, 40))

    def observe(self):
        return np.array([np.nan if self.strikes("nan_observation", self.lifetime) else self.position], np.float32)

    def reward(self, action):
        time.sleep(self.delay)
        if self.strikes("raise", self.lifetime + 1):
            raise ZeroDivisionError(f"the simulator broke {getattr(self, 'api_key', '')}")
        if self.strikes("exit", self.lifetime + 1):
            raise SystemExit(0)
        if self.strikes("die", self.lifetime + 1):
            os._exit(3)
        if self.marker and self.lifetime + 1 == self.fault_at and Path(self.marker).exists():
            Path(self.marker).unlink()
            os.kill(os.getpid(), signal.SIGTERM)
        self.position += action - 0.5 + 0.1 * self.np_random.normal()
        return np.inf if self.strikes("infinite_reward", self.lifetime + 1) else -abs(self.position)

    def strikes(self, fault, step):
        return self.fault == fault and step == self.fault_at


class ScaledDrift(Drift):
    scale = 1.0

    def reward(self, action):
        return self.scale * super().reward(action)


class Tidy(Drift):
    """In a Ray worker, it notes how a program of its own ended when told to."""

    def close(self):
        if "default_worker" in sys.argv[0]:
            program = subprocess.Popen(["sleep", "1"])
            program.terminate()
            Path("closed-by-a-worker").write_text(str(program.wait()))


class Unrepeatable(Constant):
    def observe(self):
        return np.random.default_rng().normal(size=1).astype(np.float32)


class GlobalNoise(Constant):
    def reward(self, action):
        return np.random.rand()


class Offside(Tiny):
    """The best action is (4, -98)."""

    action_space = Box(np.float32([0, -100]), np.float32([5, -90]))

    def reward(self, action):
        return -float(abs(action[0] - 4) / 5 + abs(action[1] + 98) / 10)


class Shifted(Tiny):
    observation_space = action_space = Discrete(3, start=-1)

    def begin(self):
        self.cue = int(self.np_random.integers(-1, 2))

    def observe(self):
        return self.cue

    def reward(self, action):
        return float(action == self.cue)


class Dials(Tiny):
    action_space = MultiDiscrete([2, 4], start=[0, 3])

    def reward(self, action):
        return float(action[0] == 1) + float(action[1] == 5)


class Switches(Tiny):
    action_space = MultiBinary(3)

    def reward(self, action):
        return float((action == [1, 0, 1]).sum())


class Masked(Tiny):
    """Higher actions pay more, and some are forbidden."""

    length = 4
    action_space = Discrete(4)

    def info(self):
        self.mask = np.array([1, 1, self.np_random.integers(2), 0], np.int8)
        return {"action_mask": self.mask}

    def reward(self, action):
        assert self.mask[action], "a forbidden action"
        return float(action)


class Marked(Cue):
    """One pixel of a 40 x 60 image is lit, at a place that shows the cue."""

    LAYOUTS: ClassVar = {"first": (3, 40, 60), "last": (40, 60, 3), "grey": (40, 60), "stacked": (2, 40, 60, 3)}

    def __init__(self, layout="last"):
        super().__init__()
        self.layout, self.observation_space = layout, Box(0, 255, self.LAYOUTS[layout], np.uint8)

    def observe(self):
        image, row, column = np.zeros(self.observation_space.shape, np.uint8), 7, 11 + 30 * self.cue
        places = {"first": (2, row, column), "last": (row, column, 2), "stacked": (1, row, column, 2)}
        image[places.get(self.layout, (row, column))] = 255
        return image


class Nested(Cue):
    """Every kind of part, with the keys in a changing order. `backwards` reverses each of those orders."""

    backwards = False
    observation_space = Dict(
        cue=Discrete(2),
        body=Tuple([Box(-1, 1, (2, 2), np.float64), MultiBinary(2), Dict(dials=MultiDiscrete([2, 3]))]),
        camera=Box(0, 255, (16, 20, 3), np.uint8),
    )

    def observe(self):
        body = (np.full((2, 2), 0.5), np.int8([0, 1]), {"dials": np.array([1, 2])})
        items = [("cue", self.cue), ("body", body), ("camera", np.zeros((16, 20, 3), np.uint8))]
        return dict(items[index] for index in self.np_random.permutation(3)[:: -1 if self.backwards else 1])


class Mission(Tiny):
    observation_space = Dict(mission=Text(5), position=Discrete(2))

    def observe(self):
        return {"mission": "go", "position": 0}


class Uneven(Tiny):
    """Instances alternate between episodes of 1 step and of 100."""

    made = 0

    def __init__(self):
        Uneven.made += 1
        super().__init__(length=[1, 100][Uneven.made % 2])


class Endless(Tiny):
    length = np.inf


class SeedLog(Tiny):
    length = 8
    seeds: ClassVar = []

    def begin(self):
        SeedLog.seeds.append(self.seed)


class Drawn(Drift):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def render(self):
        return np.full((33, 47, 3), 5 * self.time, np.uint8)


class ActionPays(Tiny):
    def begin(self):
        self.length = int(self.np_random.integers(3, 9))

    def reward(self, action):
        return float(action)


class FailsOnce(Tiny):
    """Raises in the first run in this folder that goes beyond the trial step."""

    def reward(self, action):
        if self.lifetime and not Path("has_failed").exists():
            Path("has_failed").touch()
            raise ZeroDivisionError("the simulator broke")
        return 1.0


class Peak(Tiny):
    """The return depends on the setting `x` alone, and is highest at 3."""

    def reward(self, action):
        return -((self.x - 3.0) ** 2)


class Numbered(Tiny):
    """No two frames are alike, and each pays its own reward. Episodes end either way, after 1 to 6 steps."""

    observation_space = Box(0, 2**24, (2,))

    def begin(self):
        self.length, self.truncate = int(self.np_random.integers(1, 7)), bool(self.np_random.integers(2))

    def observe(self):
        return np.array([self.seed % 2**24, self.time], np.float32)

    def reward(self, action):
        return float(self.np_random.integers(10))


class Recall(Cue):
    """The cue shows on the first step, and pays on the third, where one action is forbidden."""

    length = 3
    action_space = Discrete(3)

    def observe(self):
        return np.array([(self.time == 0) * (2 * self.cue - 1)], np.float32)

    def reward(self, action):
        assert action != 2, "a forbidden action"
        return float(self.time == 2 and action == self.cue)

    def info(self):
        return {"action_mask": np.int8([1, 1, 0])}


class Pointed(Tiny):
    """A ring of 3 to 6 like nodes, with one edge marked. The node that it points to pays."""

    observation_space = Graph(Discrete(2), Box(0, 1, (1,)))
    action_space = Discrete(6)

    def begin(self):
        self.size = int(self.np_random.integers(3, 7))
        self.cue = int(self.np_random.integers(self.size))

    def observe(self):
        nodes = np.arange(self.size)
        links = np.stack([np.roll(nodes, 1), nodes], 1)
        return GraphInstance(np.ones(self.size, int), np.float32(nodes == self.cue)[:, None], links)

    def reward(self, action):
        return float(action == self.cue)

    def info(self):
        return {"action_mask": np.int8(np.arange(6) < self.size)}


class Unlinked(Tiny):
    """Two graphs without edges, one of which may be empty. Action 1 pays if it isn't."""

    observation_space = Dict(a=Graph(Box(0, 1, (2, 2)), None), b=Graph(Box(0, 1, (1,)), None))

    def observe(self):
        a, b = np.ones((3, 2, 2), np.float32), np.ones((4 * self.cue, 1), np.float32)
        return {"a": GraphInstance(a, None, None), "b": GraphInstance(b, None, None)}

    def reward(self, action):
        return float(action == self.cue)


class Unbounded(Tiny):
    action_space = Box(-np.inf, np.inf, (1,))


class Wheel(Tiny):
    """Action 1 turns it by a quarter, and action 0 leaves it."""

    length = 100
    observation_space = Box(-1, 1, (2,))

    def observe(self):
        return np.float32([[1, 0], [0, 1], [-1, 0], [0, -1]][self.cue % 4])

    def reward(self, action):
        self.cue += action
        return 0.0
