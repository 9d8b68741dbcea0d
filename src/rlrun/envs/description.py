"""From an env that has just been reset to its `Spaces`, and to what a user should hear about them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.config.schema import EnvSettings
from rlrun.envs.actions import LARGEST_RANGE, describe_actions
from rlrun.envs.masks import MASK, Masks, find_masks
from rlrun.envs.parts import describe_parts, dotted
from rlrun.envs.spaces import Arrays, Spaces
from rlrun.envs.vector import FirstOfBatch
from rlrun.errors import UsageError

GRAPHS_INSPECTED = 10
WIDE_AROUND_ZERO, WIDE_RANGE = 100, 1000  # of an action. From 0 to 100 or to 255 is usually meant as it is.


def describe(env: gym.Env[Any, Any], observation: Any, info: dict[str, Any], settings: EnvSettings) -> Spaces:
    parts, actions = describe_parts(env.observation_space, settings.ignore), describe_actions(env.action_space)
    spaces = Spaces(parts, actions, masked=False, batched=isinstance(env.unwrapped, FirstOfBatch))
    _check_size(spaces, settings.max_categories)
    if spaces.batched and spaces.has_graphs:
        raise UsageError(f"{settings.id} is a vector env with a Graph observation. Give a plain env instead.")
    wanted = Masks(settings.action_masks, settings.binary_masks, settings.frame_stack > 1)
    masks = find_masks(env, observation, info, actions, wanted)
    unused = Masks("none" if wanted.source == "none" else "info")
    return replace(spaces, masked=masks is not None, masks=masks or unused)


def actions_are_nodes(env: gym.Env[Any, Any], spaces: Spaces) -> bool:
    """A guess from the first graphs of a few episodes: there is an action for each node, and a mask covers the rest."""
    if spaces.actions.kind != "Discrete":
        return False
    name, (actions,) = next(part.name for part in spaces.parts if part.kind == "graph"), spaces.actions.sizes
    for seed in range(GRAPHS_INSPECTED):
        arrays = spaces.encode(*env.reset(seed=seed))
        nodes = len(arrays[f"{name}.nodes"])
        if nodes > actions or (arrays[MASK][nodes:].any() if spaces.masked else nodes < actions):
            return False
    return True


def mild_action(spaces: Spaces, observation: Arrays) -> Any:
    """The first allowed value of each choice, and the middle of each range."""
    actions = spaces.actions
    low, high = np.array(actions.low, float), np.array(actions.high, float)
    row = np.array(
        [
            (a + b) / 2 if b - a < LARGEST_RANGE else min(max(0, a), b)
            for a, b in zip(actions.low, actions.high, strict=True)
        ]
    )
    if actions.kind != "Box":
        count, first_flags = len(actions.sizes), np.cumsum(actions.sizes[:-1], dtype=int)
        allowed = [flags.argmax() for flags in np.split(observation[MASK], first_flags)] if spaces.masked else 0
        row[:count] = low[:count] + allowed
    return spaces.decode(np.where(actions.is_integer, row.round(), row).clip(low, high).reshape(actions.shape))


def wide_bounds(spaces: Spaces) -> Iterator[str]:
    """A warning, if an action's bounds look as if they meant "no limit"."""
    for path, leaf in spaces.actions.leaves():
        for low, high in zip(leaf.low, leaf.high, strict=True) if leaf.kind == "Box" else ():
            if (WIDE_AROUND_ZERO if low < 0 < high else WIDE_RANGE) <= high - low < LARGEST_RANGE:
                yield (
                    f"the env's {dotted('action', path)} has bounds of {low:g} to {high:g}. A policy explores that "
                    "whole range, so if they only stand for 'no limit', it will hardly learn.\n"
                    "Then narrow the action_space to the useful range, or, for ppo and a2c, make the bounds infinite."
                )
                return


def brief(space: gym.Space[Any]) -> str:
    if isinstance(space, gym.spaces.Dict):
        return f"Dict({', '.join(f'{key}: {type(each).__name__}' for key, each in space.items())})"
    if isinstance(space, gym.spaces.Tuple) and len(str(space)) >= 60:
        return f"Tuple({', '.join(type(each).__name__ for each in space)})"
    return str(space) if len(str(space)) < 60 else f"{type(space).__name__}{space.shape or ''}"


def _check_size(spaces: Spaces, limit: int | None) -> None:
    """A network needs a column of weights for each category, and each sample a number."""
    counts = {part.name: sum(part.sizes) for part in spaces.parts if part.kind in ("categories", "graph")}
    counts["action"] = 0 if spaces.actions.kind == "Box" else sum(spaces.actions.sizes)
    name = max(counts, key=counts.__getitem__)
    if limit and counts[name] > limit:
        raise UsageError(
            f"the env's {name} space is too large to encode one-hot: it has {counts[name]:,} categories, "
            f"more than env.max_categories={limit}.\n"
            "Use a Box for quantities, or split a category into its factors with a MultiDiscrete of small sizes."
        )
