"""The spaces of a run that has a data set and no env."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.data.formats import ACTIONS, MASKS, OBSERVATIONS, Recording
from rlrun.data.loading import Table
from rlrun.envs.actions import Actions, describe_actions
from rlrun.envs.masks import MASK, Masks
from rlrun.envs.parts import describe_parts, dotted
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError

MOST_CATEGORIES = 1000  # of an integer observation. With more, it is a quantity.


def spaces_of(recording: Recording, settings: EnvSettings) -> Spaces:
    """For a run without an env: those that the data set names, or else the narrowest that hold its actions."""
    if isinstance(recording.spaces, Spaces):
        return recording.spaces
    table = Table(recording.arrays, recording.unknown)
    if any(name.endswith(".edge_links") for name in table.names):
        raise UsageError("its observations have graphs, whose spaces only the env can tell. Add env=ID.")
    observation_space, action_space = recording.spaces or (_space_of(table, OBSERVATIONS), _space_of(table, ACTIONS))
    parts = describe_parts(observation_space, settings.ignore, settings.privileged)
    actions = describe_actions(action_space)
    sources = {"observation": table.has(dotted(OBSERVATIONS, (MASK,))), "info": table.has(MASKS)}
    source = next(filter(sources.get, sources), None)
    if not source or actions.kind == "Box" or settings.action_masks == "none":
        return Spaces(parts, actions, masked=False, masks=Masks("none"))
    return Spaces(parts, actions, masked=True, masks=Masks(source, settings.binary_masks))


def _space_of(table: Table, name: str) -> Space[Any]:
    if keys := sorted({each[len(name) + 1 :].split(".")[0] for each in table.names if each.startswith(f"{name}.")}):
        children = {key: _space_of(table, f"{name}.{key}") for key in keys}
        places = list(map(str, range(len(keys))))
        return Tuple([children[each] for each in places]) if children.keys() == set(places) else Dict(children)
    array = table.raw(name)
    shape, is_whole = array.shape[1:], array.dtype.kind != "f"
    if name.startswith(OBSERVATIONS):
        if is_whole and not shape and 0 <= array.min() <= array.max() < MOST_CATEGORIES:
            return Discrete(int(array.max()) + 1)
        return Box(0, 255, shape, np.uint8) if array.dtype == np.uint8 else Box(-np.inf, np.inf, shape)
    low, high = (np.nan_to_num(each(array, 0).astype(float), posinf=0, neginf=0) for each in (np.min, np.max))
    if not is_whole:
        return Box(low.astype(np.float32), high.astype(np.float32), shape)
    start = np.minimum(low, 0).astype(np.int64)
    if math.prod(shape) > 1:
        return MultiDiscrete(high.astype(np.int64) - start + 1, start=start)
    flagged = math.prod(table.raw(MASKS).shape[1:]) if name == ACTIONS and table.has(MASKS) else 0
    return Discrete(max(int(high.item()) - start.item() + 1, flagged), start=start.item())


def require_within(spaces: Spaces, of_env: Spaces, problem: str) -> None:
    """Refuse an env that a policy can't act in whose spaces came from data, which needn't reach the env's bounds."""
    own, theirs = spaces.actions, of_env.actions
    parts = {(part.path, part.shape) for part in of_env.parts}
    is_seen = all((part.path, part.shape) in parts for part in spaces.for_actor.parts)
    is_alike = (list(own.columns), own.is_integer, own.shape) == (list(theirs.columns), theirs.is_integer, theirs.shape)
    is_within = is_alike and not of_env.masked and (_bounds(own) <= _bounds(theirs)).all()
    fitted = replace(spaces, parts=of_env.parts if is_seen else spaces.parts, actions=theirs if is_within else own)
    fitted.require_same(of_env, problem)


def _bounds(actions: Actions) -> NDArray[np.float32]:
    return np.array([np.negative(actions.low), actions.high], np.float32)
