"""What kind of task an env's spaces make it. Presets follow these traits, so they reach envs of any name."""

import math
from collections.abc import Sequence
from contextlib import suppress

from rlrun.config.schema import EnvSettings
from rlrun.envs.actions import describe_actions
from rlrun.envs.make import trial_copy
from rlrun.envs.masks import MASK
from rlrun.envs.parts import Part, describe_parts, image_sides
from rlrun.envs.simulators import Simulator
from rlrun.envs.vector_env import SingleEnv

Traits = frozenset[str]

TRAITS = ("image", "grid", "vector", "categories", "graph", "discrete", "continuous", "few_inputs", "many_inputs")
FEW_INPUTS = 10  # numbers in an observation
SMALLEST_GRID_SIDE = 5  # A convolution would leave too little of a smaller one.


def traits_of(settings: EnvSettings) -> Traits | None:
    """Of one frame, as the policy sees it. A robot simulator has none. None if the env can't be built."""
    unstacked = settings.model_copy(update={"frame_stack": 1})
    # The checks before a run say what is wrong with it.
    with suppress(Exception, SystemExit), trial_copy(unstacked) as (env, _):
        if isinstance(env.unwrapped, SingleEnv) and isinstance(env.unwrapped.batch.env, Simulator):
            return Traits()
        parts = describe_parts(env.observation_space, settings.ignore, settings.privileged)
        seen = [part for part in parts if not part.is_privileged and part.path != (MASK,)]
        is_continuous = describe_actions(env.action_space).kind in ("Box", "Hybrid")
        has_few_inputs = sum(math.prod(part.shape) for part in seen) <= FEW_INPUTS
        actions, inputs = (
            "continuous" if is_continuous else "discrete",
            "few_inputs" if has_few_inputs else "many_inputs",
        )
        return Traits([_observation_kind(seen), actions, inputs])
    return None


def _observation_kind(parts: Sequence[Part]) -> str:
    """That of the part which asks the most of a network."""
    kinds = {"grid" if _is_map(part) else part.kind for part in parts}
    return next((kind for kind in ("graph", "image", "grid", "vector") if kind in kinds), "categories")


def _is_map(part: Part) -> bool:
    """A map's cells all have the same finite range. A table's columns, such as those of prices, seldom do."""
    has_one_range = len(part.low) == len(part.high) == 1 and math.isfinite(part.high[0] - part.low[0])
    return part.is_grid and has_one_range and min(image_sides(part.shape)) >= SMALLEST_GRID_SIDE
