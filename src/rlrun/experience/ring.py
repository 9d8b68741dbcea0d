"""A table of limited size whose rows never change, so that a checkpoint need only write the new ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.spaces import Arrays

Layout = dict[str, tuple[tuple[int, ...], str]]  # each column's shape and dtype
Ids = NDArray[np.int64]


class Ring:
    """Rows are numbered from the first ever added. Those from `oldest` up to `total` are held."""

    def __init__(self, capacity: int, layout: Layout) -> None:
        self.capacity, self.row_bytes = capacity, row_bytes(layout)
        self.columns: Arrays = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in layout.items()}
        self.oldest = self.total = 0

    def __len__(self) -> int:
        return self.total - self.oldest

    def next_ids(self, count: int) -> Ids:
        return np.arange(self.total, self.total + count)

    def next_slots(self, count: int) -> Ids | slice:
        """A slice where that will do, as it is several times quicker."""
        first = self.total % self.capacity
        return slice(first, first + count) if first + count <= self.capacity else self.next_ids(count) % self.capacity

    def append(self, count: int, rows: dict[str, Any]) -> None:
        slots = self.next_slots(count)
        for name, column in self.columns.items():
            column[slots] = rows[name]
        self.total += count
        self.oldest = max(self.oldest, self.total - self.capacity)

    def read(self, name: str, ids: Ids) -> NDArray[Any]:
        return self.columns[name].take(ids % self.capacity, axis=0)

    def restart(self, first_id: int) -> None:
        """Forget all rows, and number the next from here."""
        self.oldest = self.total = first_id


def row_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
