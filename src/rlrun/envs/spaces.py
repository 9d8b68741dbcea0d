"""Gymnasium's spaces as plain data, and the translation of observations and actions.

Inside rlrun an observation is a flat dict of arrays: `observation` for a simple space, `observation.a.b`
for the parts of a Dict or Tuple, and `action_mask` if the env gives one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from rlrun.envs.graphs import encode_graph, feature_layout, padded
from rlrun.errors import RunError, UsageError, did_you_mean

Arrays = dict[str, NDArray[Any]]

MASK = "action_mask"
LARGEST_RANGE = 1e9  # of a bounded action. Some envs write "no bound" as the largest float.
SMALLEST_IMAGE_SIDE = 16  # Smaller grids learn better, and faster, as vectors.


@dataclass(frozen=True)
class Part:
    """One array of an observation, or a graph. Its shape, sizes and starts are for a node, then for an edge."""

    path: tuple[str | int, ...]
    kind: Literal["vector", "image", "categories", "graph"]
    shape: tuple[int, ...]
    dtype: str
    span: float = 1.0  # image: the width of its range of values
    sizes: tuple[int, ...] = ()  # categories: how many values each element has
    starts: tuple[int, ...] = ()  # categories: the first value of each

    @cached_property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])


@dataclass(frozen=True)
class Actions:
    """An action space. A Box has flat bounds; the others are a row of choices, each from `low` to `high`."""

    kind: Literal["Discrete", "MultiDiscrete", "MultiBinary", "Box"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def sizes(self) -> list[int]:
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def is_bounded(self) -> bool:
        return all(high - low < LARGEST_RANGE for low, high in zip(self.low, self.high, strict=True))


@dataclass(frozen=True)
class Spaces:
    """An env's observation and action spaces, in a form that checkpoints can store."""

    parts: tuple[Part, ...]
    actions: Actions
    masked: bool
    node_actions: bool = False  # whether actions seem to pick a node of the first graph

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts)

    @property
    def has_graphs(self) -> bool:
        return any(part.kind == "graph" for part in self.parts)

    @property
    def observation_bytes(self) -> int:
        return sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in self.parts)

    def encode(self, observation: Any, info: dict[str, Any]) -> Arrays:
        """Copies, so an env may go on changing its arrays."""
        arrays: Arrays = {}
        for part in self.parts:
            value = observation
            for key in part.path:
                value = value[key]
            if part.kind == "graph":
                arrays |= encode_graph(value, part.name, part.shape, part.sizes, part.starts)
                continue
            array = arrays[part.name] = np.array(value, part.dtype)
            if array.shape != part.shape:
                raise RunError(f"{part.name} has shape {array.shape}, but the env's space says {part.shape}")
        if self.masked:
            arrays[MASK] = self._encode_mask(info.get(MASK))
        elif MASK in info and self.actions.kind != "Box":
            raise RunError("the env gave an action_mask from step() but none from reset(); give one from both")
        return arrays

    def _encode_mask(self, mask: Any) -> NDArray[np.bool_]:
        """One flag for each value of each choice."""
        total = sum(self.actions.sizes)
        if mask is None:
            return np.ones(total, bool)
        flags = np.concatenate([np.ravel(each) for each in mask]) if isinstance(mask, tuple | list) else mask
        flags = np.array(flags, bool).ravel()
        if self.actions.kind == "MultiBinary" and 2 * len(flags) == total:
            flags = np.stack([np.ones_like(flags), flags], -1).ravel()  # Off is always allowed.
        if len(flags) != total:
            raise RunError(f"the env's action_mask has {len(flags)} flags, but its actions need {total}")
        return flags

    def decode(self, action: NDArray[Any]) -> Any:
        """A policy's action in the env's own type."""
        actions = self.actions
        if actions.kind == "Discrete":
            return int(action)
        if actions.kind == "Box" and actions.dtype != "float32":
            # Rounding to float32 may have moved a value past its bound.
            flat = np.clip(action.ravel().astype(np.float64), actions.low, actions.high)
            action = flat.reshape(actions.shape)
        return np.array(action, actions.dtype)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Spaces":
        parts = tuple(Part(**part) for part in data["parts"])
        return Spaces(parts, Actions(**data["actions"]), data["masked"], data["node_actions"])

    def require_same(self, other: "Spaces", problem: str) -> None:
        """Refuse an env that a policy made for these spaces can't act in."""
        for what, mine, theirs in (
            ("observations", self.parts, other.parts),
            ("actions", self.actions, other.actions),
            ("action masks", self.masked, other.masked),
        ):
            if mine != theirs:
                raise UsageError(f"{problem}: the {what} differ.\nPolicy: {_show(mine)}\nEnv: {_show(theirs)}")


def describe(env: gym.Env[Any, Any], reset_info: dict[str, Any], ignore: Sequence[str] = ()) -> Spaces:
    leaves = {".".join(map(str, path)): (path, space) for path, space in _leaves(env.observation_space, ())}
    for name in ignore:
        if not any(f"{leaf}.".startswith(f"{name}.") for leaf in leaves):
            raise UsageError(f"env.ignore: the observation has no part '{name}'.{did_you_mean(name, leaves)}")
    kept = {leaf: each for leaf, each in leaves.items() if not f"{leaf}.".startswith(tuple(f"{n}." for n in ignore))}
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
    actions = _actions(env.action_space)
    parts = tuple(_part(path, space) for path, space in kept.values())
    return Spaces(parts, actions, masked=MASK in reset_info and actions.kind != "Box")


def channels_are_last(shape: Sequence[int]) -> bool:
    """Of an image's last three axes, the channels are the shorter of the outer two."""
    return len(shape) >= 3 and shape[-1] <= shape[-3]


def image_sides(shape: Sequence[int]) -> tuple[int, int]:
    return (shape[-3], shape[-2]) if channels_are_last(shape) else (shape[-2], shape[-1])


def stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: _stack([each[name] for each in observations]) for name in observations[0]}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {name: _stack([row for batch in batches for row in batch[name]]) for name in batches[0]}


def _stack(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    try:
        return np.array(arrays)
    except ValueError:  # Only graphs change their shape.
        return padded(arrays)


def _leaves(space: gym.Space[Any], path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], gym.Space[Any]]]:
    if isinstance(space, Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    else:
        yield path, space


def _part(path: tuple[Any, ...], space: Any) -> Part:
    if isinstance(space, Graph):
        name = ".".join(["observation", *map(str, path)])
        widths, sizes, starts = zip(
            *(feature_layout(each, name) for each in (space.node_space, space.edge_space)), strict=True
        )
        is_plain_link = sizes[1] == 1  # Gymnasium has no links without features, so envs give them all the same.
        return Part(path, "graph", (widths[0], 0 if is_plain_link else widths[1]), "float32", 1.0, sizes, starts)
    shape = tuple(map(int, space.shape))
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        return Part(path, "categories", shape, "int64", sizes=_flat(counts), starts=_flat(space.start))
    is_bytes = space.dtype == np.uint8
    has_image_rank = len(shape) in (3, 4) or (len(shape) == 2 and is_bytes)
    if isinstance(space, Box) and has_image_rank and min(image_sides(shape)) >= SMALLEST_IMAGE_SIDE:
        span = float(space.high.max()) - float(space.low.min())
        return Part(path, "image", shape, "uint8" if is_bytes else "float32", span if 0 < span < 1e6 else 1.0)
    return Part(path, "vector", shape, "uint8" if is_bytes else "float32")


def _actions(space: Any) -> Actions:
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
            f"can't act in {space}: actions must be Discrete, MultiDiscrete, MultiBinary or Box.\n"
            "Convert them with env.wrappers."
        )
    return Actions(kind, tuple(map(int, space.shape)), str(space.dtype), _flat(low), _flat(high))  # type: ignore[arg-type]


def _flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())


def _show(description: tuple[Part, ...] | Actions | bool) -> str:
    if isinstance(description, tuple):
        return ", ".join(f"{part.name} {part.dtype}{list(part.sizes or part.shape)}" for part in description)
    if isinstance(description, Actions):
        return f"{description.kind} from {list(description.low)} to {list(description.high)}"
    return "masks" if description else "no masks"
