"""The parts of an observation: the leaves of its space, as plain data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Tuple

from rlrun.envs.graphs import feature_layout
from rlrun.errors import UsageError, did_you_mean

Path = tuple[Any, ...]  # the keys and indices that lead to a leaf of a Dict or Tuple

SMALLEST_IMAGE_SIDE = 16  # Smaller grids learn better, and faster, as vectors.
PRIVILEGED_NAMES = ("critic", "privileged", "privileged_state", "teacher")  # as robot simulators call those groups


@dataclass(frozen=True)
class Part:
    """One array of an observation, or a graph. Its shape, sizes and starts are for a node, then for an edge."""

    path: Path
    kind: Literal["vector", "image", "categories", "graph"]
    shape: tuple[int, ...]
    dtype: str
    span: float = 1.0  # image: the width of its range of values
    sizes: tuple[int, ...] = ()  # categories: how many values each element has
    starts: tuple[int, ...] = ()  # categories: the first value of each
    # The bounds of each element, or one for all. A policy can act within other bounds too.
    low: tuple[float, ...] = field(default=(-math.inf,), compare=False)
    high: tuple[float, ...] = field(default=(math.inf,), compare=False)
    is_privileged: bool = False  # Only value functions may read it.

    @cached_property
    def name(self) -> str:
        return dotted("observation", self.path)

    @property
    def is_grid(self) -> bool:
        """Whether it has rows and columns, but doesn't count as an image."""
        if self.kind == "categories":
            return len(self.shape) == 2 and len(set(self.sizes)) == 1
        return self.kind == "vector" and len(self.shape) in (2, 3, 4)


def describe_parts(
    observation_space: gym.Space[Any], ignore: Sequence[str], privileged: Sequence[str] | None = ()
) -> tuple[Part, ...]:
    """With `privileged=None`, the usual names count as such."""
    named = {".".join(map(str, path)): (path, space) for path, space in leaves(observation_space)}
    for key, names in {"env.ignore": ignore, "env.privileged": privileged or ()}.items():
        for name in names:
            if not any(_is_within(leaf, [name]) for leaf in named):
                raise UsageError(f"{key}: the observation has no part '{name}'.{did_you_mean(name, named)}")
    kept = {leaf: each for leaf, each in named.items() if not _is_within(leaf, ignore)}
    supported = Box | Discrete | MultiDiscrete | MultiBinary | Graph
    if refused := [leaf for leaf, (_, space) in kept.items() if not isinstance(space, supported)]:
        kind = type(kept[refused[0]][1]).__name__
        if refused == [""]:
            raise UsageError(f"can't encode observations from a {kind} space. Convert them with env.wrappers.")
        raise UsageError(
            f"can't encode the observation's part '{refused[0]}', a {kind}.\n"
            f"Leave it out with 'env.ignore=[{','.join([*ignore, *refused])}]'."
        )
    if not kept:
        raise UsageError("no part of the observation is left to learn from. Check env.ignore.")
    hidden = [leaf for leaf in kept if _is_within(leaf, PRIVILEGED_NAMES if privileged is None else privileged)]
    if len(hidden) == len(kept):
        raise UsageError("every part of the observation is privileged, so the policy has none. Check env.privileged.")
    if graphs := [leaf for leaf in hidden if isinstance(kept[leaf][1], Graph)]:
        raise UsageError(f"env.privileged: value functions can't read '{graphs[0]}', a Graph. Use env.ignore.")
    return tuple(replace(_part(*each), is_privileged=leaf in hidden) for leaf, each in kept.items())


def _is_within(leaf: str, names: Sequence[str]) -> bool:
    return any(f"{leaf}.".startswith(f"{name}.") for name in names)


def leaves(space: gym.Space[Any], path: Path = ()) -> Iterator[tuple[Path, gym.Space[Any]]]:
    if isinstance(space, Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], (*path, key))
    elif isinstance(space, Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, (*path, index))
    else:
        yield path, space


def dotted(root: str, path: Path) -> str:
    return ".".join([root, *map(str, path)])


def flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())


def channels_are_last(shape: Sequence[int]) -> bool:
    """Of an image's last three axes, the channels are the shorter of the outer two."""
    return len(shape) >= 3 and shape[-1] <= shape[-3]


def image_sides(shape: Sequence[int]) -> tuple[int, int]:
    return (shape[-3], shape[-2]) if channels_are_last(shape) else (shape[-2], shape[-1])


def _part(path: Path, space: Any) -> Part:
    if isinstance(space, Graph):
        layouts = (feature_layout(each, dotted("observation", path)) for each in (space.node_space, space.edge_space))
        widths, sizes, starts = zip(*layouts, strict=True)
        is_plain_link = sizes[1] == 1  # Gymnasium has no links without features, so envs give them all the same.
        return Part(path, "graph", (widths[0], 0 if is_plain_link else widths[1]), "float32", 1.0, sizes, starts)
    shape = tuple(map(int, space.shape))
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        low, high = _bounds(space.start), _bounds(space.start + counts - 1)
        return Part(path, "categories", shape, "int64", 1.0, flat(counts), flat(space.start), low, high)
    if isinstance(space, MultiBinary):
        return Part(path, "vector", shape, "float32", low=(0,), high=(1,))
    dtype = "uint8" if space.dtype == np.uint8 else "float32"
    low, high = _bounds(space.low), _bounds(space.high)
    has_image_rank = len(shape) in (3, 4) or (len(shape) == 2 and dtype == "uint8")
    if has_image_rank and min(image_sides(shape)) >= SMALLEST_IMAGE_SIDE:
        span = float(max(high)) - float(min(low))
        return Part(path, "image", shape, dtype, span if 0 < span < 1e6 else 1.0, low=low, high=high)
    return Part(path, "vector", shape, dtype, low=low, high=high)


def _bounds(values: Any) -> tuple[float, ...]:
    values = np.ravel(values)
    return flat(values[:1] if (values == values[:1]).all() else values)
