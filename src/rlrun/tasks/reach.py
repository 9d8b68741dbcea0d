"""A small control task that is seen only as pixels, and whose best return is known."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

SIDE = 32  # pixels
RADIUS, MARGIN = 3.5, 2.5  # of a dot, and between its centre's range and the border; pixels
SPEED = 0.1  # of the range, along each axis
STEPS = 30

Image = NDArray[np.uint8]


class PixelReach(gym.Env[Image, NDArray[np.float32]]):
    """Steer the red dot onto the green one. Each step costs the distance that is left, summed over both axes."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space, self.action_space = Box(0, 255, (SIDE, SIDE, 3), np.uint8), Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(size=(2, 2))
        travelled = SPEED * np.arange(1, STEPS + 1)[:, None]
        self.best_return = -float((np.abs(self.goal - self.position) - travelled).clip(0).sum())
        return self._draw(), {}

    def step(self, action: NDArray[np.float32]) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        self.position = (self.position + SPEED * action.clip(-1, 1)).clip(0, 1)
        cost = float(np.abs(self.goal - self.position).sum())
        return self._draw(), -cost, False, False, {"best_return": self.best_return}

    def render(self) -> Any:
        return self._draw().repeat(8, 0).repeat(8, 1)

    def _draw(self) -> Image:
        """Dots have soft edges, so a position shows to a fraction of a pixel."""
        image, pixels = np.zeros((SIDE, SIDE, 3), np.uint8), np.arange(SIDE)
        for channel, place in enumerate((self.position, self.goal)):
            row, column = MARGIN + place * (SIDE - 1 - 2 * MARGIN)
            image[..., channel] = 255 * (RADIUS - np.hypot(pixels[:, None] - row, pixels - column)).clip(0, 1)
        return image
