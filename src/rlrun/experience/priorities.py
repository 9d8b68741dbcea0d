"""Drawing slots in proportion to their weights, in logarithmic time."""

import numpy as np
from numpy.typing import NDArray

from rlrun.experience.ring import Ids

BRANCHES = 32  # A wide tree has few levels, and each level costs a few calls of NumPy.


class SumTree:
    """The priorities of a replay buffer's slots, with their partial sums."""

    def __init__(self, size: int) -> None:
        self.levels: list[NDArray[np.float64]] = []  # leaves first, each [node, branch]
        while not self.levels or size > 1:
            size = -(-size // BRANCHES)
            self.levels.append(np.zeros((size, BRANCHES)))
        self.weights = self.levels[0].reshape(-1)

    def set(self, slots: Ids, weights: NDArray[np.floating] | float) -> None:
        """Sums are computed afresh, so rounding errors never build up."""
        self.weights[slots] = weights
        for below, above in zip(self.levels, self.levels[1:], strict=False):
            slots = np.unique(slots // BRANCHES)
            above.reshape(-1)[slots] = below[slots].sum(1)

    def find(self, shares: NDArray[np.float64]) -> Ids:
        """The slots at these shares, in [0, 1), of the running total. None has a weight of zero."""
        slots, rows = np.zeros(len(shares), np.int64), np.arange(len(shares))
        for level in reversed(self.levels):
            weights = level[slots]
            sums = weights.cumsum(1)
            points = np.minimum(shares * sums[:, -1], np.nextafter(sums[:, -1], 0))
            branch = (sums <= points[:, None]).sum(1)
            shares = (1 - (sums[rows, branch] - points) / weights[rows, branch]).clip(0)
            slots = slots * BRANCHES + branch
        return slots
