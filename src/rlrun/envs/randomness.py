"""Seeding what `reset(seed=)` doesn't reach: the global generators, and those of an env's spaces."""

import pickle
import random
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rlrun.envs.games import Game
from rlrun.envs.interface import layers

# Swapping NumPy's generator is nearly free. Python's and torch's must be copied, which takes as long as a step of
# CartPole, so that ends after this many resets and steps unless the env has drawn from them.
WATCHED_CALLS = 100


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


_PYTHON = _Generator(random.getstate, random.setstate, random.seed)


@cache
def _torch_generator() -> _Generator:
    """For the CPU. Its state is in bytes, which compare as a whole."""
    torch = sys.modules["torch"]
    return _Generator(
        lambda: torch.get_rng_state().numpy().tobytes(),
        lambda state: torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
        torch.default_generator.manual_seed,
    )


class EnvRandomness:
    """One env's own global generators. With them, its draws don't depend on who shares its process."""

    def __init__(self) -> None:
        self.calls = 0
        self.numpy: Any = np.random.MT19937(0)
        self.states: dict[_Generator, Any] = {}
        self.drawn_from: set[_Generator] = set()
        self.env: Any = None
        self.lent: Any = None
        self.spaces: list[gym.Space[Any]] = []
        self._watch_imported()

    def _watch_imported(self) -> None:
        imported = [_PYTHON, _torch_generator()] if "torch" in sys.modules else [_PYTHON]
        self.states = {generator: generator.get() for generator in imported} | self.states

    def swap_in(self) -> None:
        self.usual_numpy = get_bit_generator()
        set_bit_generator(self.numpy)
        self.usual = {generator: generator.get() for generator in self.states}
        for generator, state in self.states.items():
            generator.set(state)

    def swap_out(self) -> None:
        set_bit_generator(self.usual_numpy)
        for generator, usual in self.usual.items():
            state = generator.get()
            if generator not in self.drawn_from and state != self.states[generator]:
                self.drawn_from.add(generator)
            self.states[generator] = state
            generator.set(usual)
        self.calls += 1
        if self.calls == WATCHED_CALLS:
            self.states = {generator: state for generator, state in self.states.items() if generator in self.drawn_from}

    def seed(self, seed: int) -> None:
        """While swapped in. Each generator gets another number, as some share an algorithm."""
        np.random.seed(seed + 1)
        for offset, generator in enumerate(self.states, 2):
            generator.seed(seed + offset)
            self.states[generator] = generator.get()
        for offset, space in enumerate(self.spaces, 1):
            space.seed(seed + (offset << 32))
        if self.env is None:
            self.before_building = pickle.dumps(self.numpy.state)
        elif self.env.np_random is self.lent:  # Its `reset` may ignore the seed.
            self.lent = self.env.np_random = np.random.default_rng(seed)

    def adopt(self, env: Any) -> bool:
        """Find the generators of an env that has just been built. Says whether its constructor drew from any."""
        drew = bool(self.drawn_from) or pickle.dumps(self.numpy.state) != self.before_building
        self.drawn_from = set()
        self._watch_imported()  # Its constructor may have imported torch.
        self.env = env.unwrapped
        self.lent = self.env.np_random
        for layer in layers(env.game.unwrapped if isinstance(env, Game) else env):
            for name in ("action_space", "observation_space"):
                if name not in vars(layer) and isinstance(shared := getattr(type(layer), name, None), gym.Space):
                    setattr(layer, name, deepcopy(shared))  # A class's space serves all its instances.
            self.spaces += [each for each in vars(layer).values() if isinstance(each, gym.Space)]
            if any(_imports_random(kind) for kind in type(layer).__mro__):  # It may draw only now and then.
                self.drawn_from.add(_PYTHON)
        return drew


def _imports_random(kind: type) -> bool:
    names = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    return any(
        value is random or (name in random.__all__ and value is getattr(random, name)) for name, value in names.items()
    )
