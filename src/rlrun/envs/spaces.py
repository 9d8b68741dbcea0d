"""An env's spaces as plain data, and the translation of its observations.

Inside rlrun an observation is a flat dict of arrays: `observation` for a simple space, `observation.a.b`
for the parts of a Dict or Tuple, and `action_mask` if the env gives one.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.actions import Actions
from rlrun.envs.graphs import encode_graph, padded
from rlrun.envs.masks import MASK, Masks
from rlrun.envs.parts import Part
from rlrun.envs.roster import Roster
from rlrun.errors import RunError, UsageError

log = logging.getLogger(__name__)

Arrays = dict[str, NDArray[Any]]

FAINT = 0.1  # of an image's declared range. The normaliser's floor keeps a fainter image faint.


@dataclass(frozen=True)
class Spaces:
    """An env's observation and action spaces, in a form that checkpoints can store."""

    parts: tuple[Part, ...]
    actions: Actions
    masked: bool
    node_actions: bool = False  # whether actions seem to pick a node of the first graph
    masks: Masks = field(default=Masks(), compare=False)
    batched: bool = field(default=False, compare=False)  # whether the env is a Gymnasium VectorEnv
    roster: Roster | None = None  # of a game, whose agents all have these spaces

    @property
    def agents(self) -> int:
        return len(self.roster.seats) if self.roster else 1

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts)

    @property
    def has_graphs(self) -> bool:
        return any(part.kind == "graph" for part in self.parts)

    @property
    def for_actor(self) -> "Spaces":
        """Without the privileged parts."""
        return replace(self, parts=tuple(part for part in self.parts if not part.is_privileged))

    @property
    def privileged(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.is_privileged)

    @property
    def observation_bytes(self) -> int:
        return sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in self.parts)

    @cached_property
    def monitor(self) -> "SpaceMonitor":
        return SpaceMonitor(self.parts)

    def encode(self, observation: Any, info: dict[str, Any]) -> Arrays:
        """Copies, so an env may go on changing its arrays."""
        arrays = self.encode_parts(observation)
        if self.masked:
            arrays[MASK] = self.masks.read(observation, info, self.actions)
        elif MASK in info and self.actions.kind != "Box" and self.masks.source != "none":
            raise RunError("the env gave an action_mask from step() but none from reset(); give one from both")
        return arrays

    def encode_parts(self, observation: Any, batch: tuple[int, ...] = ()) -> Arrays:
        arrays: Arrays = {}
        for part in self.parts:
            value = observation
            try:
                for key in part.path:
                    value = value[key]
            except (LookupError, TypeError):
                if self.roster and self.roster.is_anothers(part, observation):
                    arrays[part.name] = np.resize(np.clip(0, part.low, part.high), part.shape).astype(part.dtype)
                    continue
                raise RunError(f"{part.name} is in the env's space, but not in what the env returned") from None
            if part.kind == "graph":
                arrays |= encode_graph(value, part.name, part.shape, part.sizes, part.starts)
                continue
            array = arrays[part.name] = self._converted(part, value)
            if array.shape != batch + part.shape:
                raise RunError(f"{part.name} has shape {array.shape}, but the env's space says {batch + part.shape}")
        return arrays

    def _converted(self, part: Part, value: Any) -> NDArray[Any]:
        try:
            if part.dtype == "float32":
                return np.array(value, np.float32)
            given = np.asarray(value)
            array = given.astype(part.dtype)
        except (TypeError, ValueError) as error:
            raise RunError(f"{part.name} should be an array of shape {part.shape}, not {value!r:.200}") from error
        if given.dtype != array.dtype and not np.can_cast(given.dtype, array.dtype):
            self.monitor.check_conversion(part, given, array)
        return array

    def decode(self, action: NDArray[Any]) -> Any:
        """A policy's action in the env's own type."""
        return self.actions.decode(action)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Spaces":
        parts, actions = tuple(Part(**part) for part in data["parts"]), Actions.from_dict(data["actions"])
        masks, roster = Masks(**data.get("masks", {})), Roster.from_dict(data["roster"]) if data.get("roster") else None
        return replace(Spaces(**data), parts=parts, actions=actions, masks=masks, roster=roster)

    def require_same(self, other: "Spaces", problem: str) -> None:
        """Refuse an env that a policy made for these spaces can't act in."""
        for what, mine, theirs in (
            ("agents", self.roster, other.roster),
            ("observations", _in_float32(self.parts), _in_float32(other.parts)),
            ("actions", self.actions, other.actions),
            ("action masks (env.action_masks)", self.masked, other.masked),
        ):
            if mine != theirs:
                raise UsageError(f"{problem}: the {what} differ.\nPolicy: {_show(mine)}\nEnv: {_show(theirs)}")


def _in_float32(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """A policy reads either precision."""
    return tuple(replace(part, dtype="float32") if part.dtype == "float64" else part for part in parts)


def stack(observations: Sequence[Arrays]) -> Arrays:
    return {name: _stack([each[name] for each in observations]) for name in observations[0]}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {name: _stack([row for batch in batches for row in batch[name]]) for name in batches[0]}


def _stack(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    try:
        return np.array(arrays)
    except ValueError:  # Only graphs change their shape.
        return padded(arrays)


def _show(description: tuple[Part, ...] | Actions | Roster | bool | None) -> str:
    if isinstance(description, tuple):
        return ", ".join(
            f"{part.name} {part.dtype}{list(part.sizes or part.shape)}{' (env.privileged)' * part.is_privileged}"
            for part in description
        )
    if not isinstance(description, bool):
        return str(description or "one agent")
    return "masks" if description else "no masks"


class SpaceMonitor:
    """Warns once for each part. Whole rollouts are checked at once, which costs next to nothing."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.warned: set[str] = set()
        self.bounded = [(part, *bounds) for part in parts if (bounds := _bounds(part))]
        self.unseen_images = [part for part in parts if part.kind == "image"]

    def check_rollout(self, observations: Mapping[str, NDArray[Any]], finals: Mapping[str, NDArray[Any]]) -> None:
        self.check(observations)
        self.check(finals)
        self._check_brightness(observations)

    def check(self, observations: Mapping[str, NDArray[Any]]) -> None:
        """Each array has any number of leading axes."""
        for part, low, high in self.bounded:
            values = observations[part.name]
            if not values.size or part.name in self.warned:
                continue
            if np.count_nonzero(is_outside := (values < low) | (values > high)):  # quicker than any()
                place = tuple(np.argwhere(is_outside)[0])
                element = list(map(int, place[len(place) - len(part.shape) :]))
                low, high = (np.broadcast_to(bound, values.shape)[place] for bound in (low, high))
                effect = "The policy can't tell such values apart. " if part.kind == "categories" else ""
                self._warn(
                    part,
                    f"{part.name}{element or ''} is {values[place]!s}, outside its space ({low!s} to {high!s}). "
                    f"{effect}Correct the env's observation_space, or its observations.",
                )

    def _check_brightness(self, observations: Mapping[str, NDArray[Any]]) -> None:
        """On the first rollout that isn't blank. Later ones may be dark by right."""
        for part in list(self.unseen_images):
            least, most = (float(each(observations[part.name])) for each in (np.min, np.max))
            if most > least:
                self.unseen_images.remove(part)
                if most - least < FAINT * part.span:
                    self._warn(
                        part,
                        f"{part.name} only ranges from {least:g} to {most:g}, but its space says {min(part.low):g} "
                        f"to {max(part.high):g}, so the policy sees a nearly blank image. "
                        "Declare the true range in the env's observation_space, or scale the image.",
                    )

    def check_conversion(self, part: Part, given: NDArray[Any], stored: NDArray[Any]) -> None:
        """For a part whose space holds integers, when the env gave another type."""
        if part.name not in self.warned and (is_changed := given != stored).any():
            self._warn(
                part,
                f"{part.name} holds the {given.dtype} value {given[is_changed][0]!s}, which its space ({part.dtype}) "
                f"turns into {stored[is_changed][0]!s}. Correct the env's observation_space, or its observations.",
            )

    def _warn(self, part: Part, message: str) -> None:
        if part.name not in self.warned:
            self.warned.add(part.name)
            log.warning("the env's %s", message)


def _bounds(part: Part) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """In the type that observations are stored in; None if that type can't leave them."""
    least, most = (0, 255) if part.dtype == "uint8" else (np.finfo("float32").min, np.finfo("float32").max)
    low, high = (np.clip(np.array(bound, np.float64), least, most) for bound in (part.low, part.high))
    if (low == least).all() and (high == most).all():
        return None
    low, high = (each.astype(part.dtype).reshape(part.shape if each.size > 1 else ()) for each in (low, high))
    return low, high
