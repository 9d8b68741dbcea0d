"""The unit in which off-policy learners measure rewards."""

import math
from typing import Any

from torch import Tensor


class RewardScale:
    """The root mean square of all rewards so far that were not zero.

    Without the zeros, a rare reward counts as 1 however rare it is, and a task that pays -1, 0 or 1 stays as it is.
    """

    def __init__(self) -> None:
        self.squares, self.count = 0.0, 0

    @property
    def value(self) -> float:
        return math.sqrt(self.squares / self.count) if self.count else 1.0

    def update(self, rewards: Tensor) -> None:
        self.squares += rewards.double().square().sum().item()
        self.count += int(rewards.count_nonzero())

    def state_dict(self) -> dict[str, Any]:
        return {"squares": self.squares, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.squares, self.count = state["squares"], state["count"]
