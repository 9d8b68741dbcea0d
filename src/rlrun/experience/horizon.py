"""A discount that follows the length of the episodes."""

import math
from typing import Any

from torch import Tensor

HORIZONS_PER_EPISODE = 3
MEMORY = 2_000  # steps of each env, over which the length is averaged


class Horizon:
    """`gamma` is such that 1 / (1 - gamma) is a third of the recent episodes' length, within two limits.

    A long horizon from the start teaches a body that can fall to stand still. It is safe once episodes last.
    """

    def __init__(self, least_gamma: float, most_gamma: float | None) -> None:
        self.least_gamma, self.most_gamma = least_gamma, max(least_gamma, most_gamma or 0)
        self.steps = self.endings = 0.0  # for each env, fading with age

    @property
    def gamma(self) -> float:
        length = max(1.0, self.steps / self.endings if self.endings else self.steps)
        return min(max(1 - HORIZONS_PER_EPISODE / length, self.least_gamma), self.most_gamma)

    def update(self, ended: Tensor) -> None:
        """`ended` is [time, env]."""
        (steps, envs), kept = ended.shape, math.exp(-len(ended) / MEMORY)
        self.steps, self.endings = kept * self.steps + steps, kept * self.endings + int(ended.sum()) / envs

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "endings": self.endings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.endings = state["steps"], state["endings"]
