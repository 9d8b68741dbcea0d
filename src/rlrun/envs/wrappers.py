"""The wrappers behind the `env.*` options."""

from copy import deepcopy
from functools import cache
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlrun.envs.episodes import REPEATED_SUMS, Tally
from rlrun.envs.interface import as_reward
from rlrun.errors import UsageError

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    """Takes each action several times, and sums the rewards and the numbers in `info`."""

    def __init__(self, env: gym.Env[Any, Any], times: int) -> None:
        super().__init__(env)
        self.times = times

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        tally = Tally()
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            tally.add(as_reward(reward), info)
            if terminated or truncated:
                break
        if tally.sums:
            info = {**info, REPEATED_SUMS: tally.sums}
        return observation, tally.total_reward, terminated, truncated, info


class CopyObservation(gym.ObservationWrapper[Any, Any, Any]):
    """For wrappers that keep observations, around an env that may reuse its arrays."""

    def observation(self, observation: Any) -> Any:
        return deepcopy(observation)


class ShrinkImage(gym.ObservationWrapper[Any, Any, Any]):
    """Resizes an image observation, turns it grey, or both."""

    def __init__(self, env: gym.Env[Any, Any], side: int | None, grayscale: bool) -> None:
        super().__init__(env)
        space = env.observation_space
        is_bytes = isinstance(space, Box) and space.dtype == np.uint8
        shape = space.shape or ()
        if not (is_bytes and len(shape) in (2, 3) and shape[2:] in ((), (1,), (3,))):
            raise UsageError(
                f"env.image_size and env.grayscale need a height x width (x 3) image of bytes, not {space}.\n"
                "To learn from what the env draws, add env.pixels=true."
            )
        self.side, self.grayscale = side, grayscale and shape[2:] == (3,)
        self.observation_space = Box(0, 255, self.observation(np.zeros(shape, np.uint8)).shape, np.uint8)

    def observation(self, observation: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return resize(observation @ _LUMINANCE if self.grayscale else observation, self.side)


def resize(image: NDArray[Any], side: int | None) -> NDArray[np.uint8]:
    """Resize [height, width, ...] to a square, each new pixel the mean of the area it covers."""
    if side is not None:
        for _ in range(2):
            image = np.tensordot(_area_weights(len(image), side), image, 1).swapaxes(0, 1)
    return np.rint(image).astype(np.uint8)


@cache
def _area_weights(old: int, new: int) -> NDArray[np.float32]:
    edges, pixels = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (overlap.clip(0) * new / old).astype(np.float32)
