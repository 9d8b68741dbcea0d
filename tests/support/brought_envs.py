"""Envs as people bring them: unregistered, batched, or at odds with Gymnasium's interface."""

import importlib
import random
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Lamp(gym.Env):
    """One of three lamps is lit, and its switch pays `prize`. The best return is 4 x `prize`."""

    observation_space = Box(0, 1, (3,))
    action_space = Discrete(3)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lit = 0, self.pick()
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.reward(action)
        self.time, self.lit = self.time + 1, self.pick()
        return self.observe(), reward, self.time == 4, False, {}

    def pick(self):
        return int(self.np_random.integers(3))

    def observe(self):
        return np.float32(np.arange(3) == self.lit)

    def reward(self, action):
        return self.prize * (action == self.lit)


def make_lamp(prize):
    return gym.wrappers.TimeLimit(Lamp(prize), 3)


class CartPole(Lamp):
    """Shares its name with one of Gymnasium's envs."""


class Panel(Lamp):
    """Pays for the lit lamp's switch, a dial at 7 and a level of 2."""

    action_space = Dict(
        dial=Box(5, 8, (1,), np.float64), more=Tuple([Box(0, 3, (), np.int32), Discrete(3, start=-1), MultiBinary(2)])
    )

    def reward(self, action):
        level, switch, _ = action["more"]
        return (switch + 1 == self.lit) - abs(action["dial"][0] - 7) - abs(int(level) - 2) / 2


class Switches(Lamp):
    action_space = Dict(lamp=Discrete(3), spare=Tuple([MultiBinary(2)]))

    def reward(self, action):
        return super().reward(action["lamp"])


class Dials(Lamp):
    action_space = Tuple([Box(-1, 1, (2, 1)), Box(0, 3, (1,), np.int64)])

    def reward(self, action):
        return 0.0


class Unlit(Lamp):
    """Shows nothing, so only a mask tells which switch pays."""

    def observe(self):
        return np.zeros(3, np.float32)


class MaskByMethod(Unlit):
    def action_masks(self):
        assert self.time < 4, "the game is over"
        return [index == self.lit for index in range(3)]


class MaskInObservation(Unlit):
    observation_space = Dict(action_mask=Box(0, 1, (3,)), rest=Unlit.observation_space)

    def observe(self):
        return {"action_mask": Lamp.observe(self) * (self.time < 4), "rest": super().observe()}


class Shows(Lamp):
    """Declares `space`, and shows `usual` except at one step of its life."""

    def __init__(self, space, usual, stray=None, at=None):
        super().__init__()
        self.observation_space, self.usual, self.stray, self.at, self.steps = space, usual, stray, at, 0

    def observe(self):
        self.steps += 1
        return self.stray if self.steps == self.at else self.usual


class Draws(Lamp):
    def __init__(self, source):
        super().__init__()
        self.source, self.torch = source, importlib.import_module("torch") if source == "torch" else None
        self.order = np.random.permutation(3) if source == "layout" else np.arange(3)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if self.source == "no_seed" else seed)

    def pick(self):
        sources = {
            "numpy": lambda: np.random.randint(3),
            "python": lambda: random.randrange(3),
            "torch": lambda: self.torch.randint(3, ()),
            "space": self.action_space.sample,
        }
        return int(sources.get(self.source, super().pick)())

    def reward(self, action):
        return super().reward(self.order[action])


class Clocks(VectorEnv):
    """Shows (env, episode, time) and pays 1. Env i's episodes last `lengths[i]`; the odd ones are truncated."""

    single_observation_space = Box(0, np.inf, (3,))
    single_action_space = Discrete(2)
    metadata: ClassVar = {}

    def __init__(self, num_envs, mode="NextStep", tensors=False, lengths=(3, 5), fault=None):
        self.num_envs, self.mode, self.tensors, self.fault = num_envs, AutoresetMode(mode), tensors, fault
        self.metadata = {} if fault == "no_mode" else {"autoreset_mode": self.mode}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.lengths, self.prize = np.resize(lengths, num_envs), 1.0
        self.state = np.zeros((num_envs, 3), np.float32)

    def reset(self, *, seed=None, options=None):
        if options and self.fault != "resets_all":
            self.restart(np.asarray(options["reset_mask"]))
        else:
            self.state[:], self.ended = 0, np.zeros(self.num_envs, bool)
            self.state[:, 0] = np.arange(self.num_envs)
        return self.out(self.state), {}

    def step(self, actions):
        assert isinstance(actions, np.ndarray) != self.tensors and actions.shape == (self.num_envs,)
        idle, info = self.ended & (self.mode == AutoresetMode.NEXT_STEP), {}
        self.state[:, 2] += 1
        self.restart(idle)
        self.ended = self.state[:, 2] == self.lengths
        truncated = self.ended & (self.state[:, 1] % 2 == 1)
        if self.mode == AutoresetMode.SAME_STEP:
            if self.fault != "no_final":
                info = {"final_obs": self.out(self.state.copy()), "_final_obs": self.out(self.ended)}
            self.restart(self.ended)
        return *map(self.out, (self.state, self.prize * ~idle, self.ended & ~truncated, truncated)), info

    def restart(self, which):
        self.state[which, 1] += 1
        self.state[which, 2] = 0

    def out(self, array):
        if not self.tensors:
            return array
        import torch

        return torch.from_numpy(array)


def batch_of(num_envs, name, mode="NextStep"):
    return gym.vector.SyncVectorEnv([globals()[name]] * num_envs, autoreset_mode=mode)


gym.register("OnlyClocks-v0", vector_entry_point=Clocks)


class PartsEncoder:
    """Stands for a user's encoder, and keeps what it was given."""

    reads_parts = True
    seen: ClassVar = {}

    def __new__(cls, shapes, net):
        import torch

        class Encoder(torch.nn.Module):
            features = sum(int(np.prod(shape)) for shape in shapes.values())

            def forward(self, inputs):
                cls.seen = inputs
                assert {name: each.shape[1:] for name, each in inputs.items()} == shapes
                return torch.cat([each.flatten(1) for each in inputs.values()], 1)

        return Encoder()
