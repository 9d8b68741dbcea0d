"""An action space as plain data, and a policy's actions in the env's own types."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from rlrun.envs.parts import Path, dotted, flat
from rlrun.errors import UsageError

LARGEST_RANGE = 1e9  # of a bounded action. Some envs write "no bound" as the largest float.


@dataclass(frozen=True)
class Actions:
    """An action space. A Box has flat bounds; the others are a row of choices, each from `low` to `high`.

    To a policy, a Dict or Tuple is one row: all its choices, then all its numbers. It is a MultiDiscrete if it has
    only choices, a Box if it has only numbers, and otherwise Hybrid.
    """

    kind: Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box", "Hybrid"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    children: tuple["Actions", ...] = ()  # of a Dict or Tuple
    keys: tuple[Any, ...] | None = None  # of a Dict

    @cached_property
    def sizes(self) -> list[int]:
        """The number of values of each choice."""
        row = self.choices if self.kind == "Hybrid" else self
        return [int(high - low) + 1 for low, high in zip(row.low, row.high, strict=True)]

    @property
    def is_bounded(self) -> bool:
        return all(high - low < LARGEST_RANGE for low, high in zip(self.low, self.high, strict=True))

    @property
    def is_integer(self) -> list[bool]:
        """For each element of the row."""
        return [not leaf.dtype.startswith("float") for leaf, _ in self.columns.values() for _ in leaf.low]

    @property
    def choices(self) -> "Actions":
        return _joined(tuple(leaf for _, leaf in self.leaves() if leaf.kind != "Box"))

    @property
    def numbers(self) -> "Actions":
        return _joined(tuple(leaf for _, leaf in self.leaves() if leaf.kind == "Box"))

    @cached_property
    def columns(self) -> dict[Path, tuple["Actions", slice]]:
        """Each leaf with its place in the row, in that order."""
        columns, start = {}, 0
        for path, leaf in sorted(self.leaves(), key=lambda each: each[1].kind == "Box"):
            columns[path] = leaf, slice(start, start := start + len(leaf.low))
        return columns

    def items(self) -> Iterator[tuple[Any, "Actions"]]:
        return zip(self.keys or range(len(self.children)), self.children, strict=True)

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Actions"]]:
        if not self.children:
            yield path, self
        for key, child in self.items():
            yield from child.leaves((*path, key))

    def decode(self, action: NDArray[Any]) -> Any:
        """One action, or a batch of them, in the env's own structure and types."""
        if self.children:
            batch = action.shape[:-1]
            return self._nest(
                {
                    path: leaf.decode(action[..., place].reshape((*batch, *leaf.shape)))
                    for path, (leaf, place) in self.columns.items()
                }
            )
        if self.kind == "Discrete" and not action.ndim:
            return int(action)
        if self.kind == "Box" and self.dtype != "float32":
            # Rounding to float32 may have moved a value past its bound.
            action = np.clip(action.astype(np.float64), *np.reshape([self.low, self.high], (2, *self.shape)))
        return np.array(action, self.dtype)

    def _nest(self, values: dict[Path, Any], path: Path = ()) -> Any:
        if not self.children:
            return values[path]
        nested = {key: child._nest(values, (*path, key)) for key, child in self.items()}
        return nested if self.keys else tuple(nested.values())

    def __str__(self) -> str:
        if self.children:
            return ", ".join(f"{dotted('action', path)} {leaf}" for path, leaf in self.leaves())
        return f"{self.kind} from {list(self.low)} to {list(self.high)}"

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Actions":
        return replace(Actions(**data), children=tuple(map(Actions.from_dict, data.get("children", ()))))


def describe_actions(space: Any) -> Actions:
    if isinstance(space, Dict) and len(space):
        return _joined(tuple(map(describe_actions, space.values())), tuple(space.keys()))
    if isinstance(space, Tuple) and len(space):
        return _joined(tuple(map(describe_actions, space)))
    if isinstance(space, Box):
        kind, low, high = "Box", space.low, space.high
    elif isinstance(space, Discrete):
        kind, low, high = "Discrete", space.start, space.start + space.n - 1
    elif isinstance(space, MultiDiscrete):
        kind, low, high = "MultiDiscrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, MultiBinary):
        kind, low, high = "MultiBinary", np.zeros(space.shape, int), np.ones(space.shape, int)
    else:
        raise UsageError(
            f"can't act in {space}: actions must be Discrete, MultiDiscrete, MultiBinary, Box, "
            "or a Dict or Tuple of these.\nConvert them with env.wrappers."
        )
    return Actions(kind, tuple(map(int, space.shape)), str(space.dtype), flat(low), flat(high))  # type: ignore[arg-type]


def _joined(children: tuple[Actions, ...], keys: tuple[Any, ...] | None = None) -> Actions:
    leaves = sorted((leaf for child in children for _, leaf in child.leaves()), key=lambda leaf: leaf.kind == "Box")
    low, high = (tuple(bound for leaf in leaves for bound in getattr(leaf, side)) for side in ("low", "high"))
    shape = (sum(math.prod(leaf.shape) for leaf in leaves),)
    if leaves[-1].kind != "Box":
        return Actions("MultiDiscrete", shape, "int64", low, high, children, keys)
    return Actions("Box" if leaves[0].kind == "Box" else "Hybrid", shape, "float32", low, high, children, keys)
