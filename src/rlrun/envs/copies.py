"""Whether two copies of an env are the same task."""

import numbers
import pickle
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlrun.envs.spaces import Arrays


class Snapshot(NamedTuple):
    """An env after `reset(seed=0)`."""

    observation: dict[str, bytes]
    attributes: dict[str, bytes]

    @staticmethod
    def of(env: gym.Env[Any, Any], observation: Arrays, with_attributes: bool) -> "Snapshot":
        """Attributes may differ for harmless reasons, such as a port or a time. They count if the env drew them."""
        attributes = {}
        for name, value in vars(env.unwrapped).items() if with_attributes else ():
            if isinstance(value, np.ndarray | numbers.Number | list | tuple | dict) and not name.startswith("_np_"):
                with suppress(Exception):
                    attributes[name] = pickle.dumps(value)
        return Snapshot({name: array.tobytes() for name, array in observation.items()}, attributes)

    def difference(self, other: "Snapshot") -> str | None:
        """As a warning."""
        names = [f"`{name}`" for name, value in self.attributes.items() if other.attributes.get(name, value) != value]
        if not names and self.observation == other.observation:
            return None
        return (
            f"copies of the env differ after the same seeded reset, in {', '.join(names[:3]) or 'the observation'}. "
            "If each copy draws its own layout when it is built, evaluation meets layouts that training never saw. "
            "If it has an unseeded generator, runs won't repeat.\n"
            "Draw from self.np_random in reset(), after super().reset(seed=seed), "
            "or draw the layout from a generator with a fixed seed."
        )
