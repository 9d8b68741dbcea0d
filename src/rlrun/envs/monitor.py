"""Noticing observations that lie outside their space."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.parts import Part

log = logging.getLogger(__name__)

FAINT = 0.1  # of an image's declared range. The normaliser's floor keeps a fainter image faint.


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
