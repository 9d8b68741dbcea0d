"""Building a trial env before a run: to learn its spaces, and to refuse what can't work."""

import numbers
import pickle
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlrun.config.schema import EnvSettings, Settings
from rlrun.envs import atari
from rlrun.envs.actions import LARGEST_RANGE, describe_actions
from rlrun.envs.adapters.vector_env import SingleEnv, check_batching
from rlrun.envs.catalog import identify
from rlrun.envs.interface import layers, trial_reset, trial_step
from rlrun.envs.make import trial_copy
from rlrun.envs.masks import MASK, Masks, find_masks
from rlrun.envs.parts import describe_parts, dotted
from rlrun.envs.spaces import Arrays, Spaces
from rlrun.errors import RunError, UsageError

QUICK_BUILD = 1.0  # seconds; a slower env isn't built again just to compare copies
COPIES_OF_A_RANDOM_ENV = 4  # Two may be alike by chance.
GRAPHS_INSPECTED = 10
WIDE_AROUND_ZERO, WIDE_RANGE = 100, 1000  # of an action. From 0 to 100 or to 255 is usually meant as it is.


@dataclass(frozen=True)
class EnvFacts:
    """What trying one env showed."""

    spaces: Spaces
    time_limit: int | None  # in agent steps
    observation_space: str  # in a few words
    action_space: str
    can_draw: bool
    notes: tuple[str, ...] = ()  # for the start of a run
    warnings: tuple[str, ...] = ()
    is_in_main: bool = False  # so that the rlrun command can't build it


def inspect_env(settings: EnvSettings) -> EnvFacts:
    """Build an env, reset it and take one step. It is closed before another is built."""
    name, started = identify(settings.id), time.monotonic()
    if settings.workers > settings.num_envs:
        raise UsageError(f"env.workers={settings.workers} is more than env.num_envs={settings.num_envs}.")
    with trial_copy(settings) as (env, is_random):
        is_quick = time.monotonic() - started < QUICK_BUILD
        _refuse_running_statistics(env)
        observation, info = trial_reset(env, settings.id)
        spaces = describe(env, observation, info, settings)
        notes = [spaces.masks.describe(observation, info, spaces.actions)] if spaces.masked else []
        if isinstance(inner := env.unwrapped, SingleEnv):
            notes.append(check_batching(inner.batch, settings))
        first = _encoded(spaces, observation, info, settings.id)
        snapshot = Snapshot.of(env, first, is_random)
        if name.family is None and (result := trial_step(env, settings.id, mild_action(spaces, first))):
            _encoded(spaces, result[0], result[4], settings.id)
        if spaces.has_graphs:
            spaces = replace(spaces, node_actions=actions_are_nodes(env, spaces))
        frames = atari.frame_limit(settings) if name.family == "atari" else _own_time_limit(env)
    warnings = list(wide_bounds(spaces))
    if name.family is None and settings.seed_globals and (is_quick or not name.is_registered):
        warnings += _differing_copies(
            settings, spaces, snapshot, COPIES_OF_A_RANDOM_ENV if is_random and is_quick else 2
        )
    time_limit = settings.time_limit or (-(-frames // settings.action_repeat) if frames else None)
    can_draw = "rgb_array" in env.metadata.get("render_modes", [])
    is_in_main = settings.id.startswith("__main__:")
    described = brief(env.observation_space), brief(env.action_space)
    return EnvFacts(spaces, time_limit, *described, can_draw, tuple(notes), tuple(warnings), is_in_main)


def _encoded(spaces: Spaces, observation: Any, info: dict[str, Any], env_id: str) -> Arrays:
    try:
        return spaces.encode(observation, info)
    except RunError as error:
        raise UsageError(f"{env_id}: {error}.") from error


def _differing_copies(settings: EnvSettings, spaces: Spaces, first: "Snapshot", copies: int) -> list[str]:
    for number in range(1, copies):
        with trial_copy(settings, number) as (env, is_random):
            observation = _encoded(spaces, *trial_reset(env, settings.id), settings.id)
            if warning := first.difference(Snapshot.of(env, observation, is_random)):
                return [warning]
    return []


def _own_time_limit(env: gym.Env[Any, Any]) -> int | None:
    if isinstance(inner := env.unwrapped, SingleEnv):
        return getattr(inner.batch.env.unwrapped, "max_episode_steps", None)
    return min(
        (each._max_episode_steps for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit)), default=None
    )


def _refuse_running_statistics(env: gym.Env[Any, Any]) -> None:
    """No checkpoint holds them, so evaluation, export and a resume would each start from other statistics."""
    for_wrapper = {
        "NormalizeObservation": "algo.normalize_observations=true",
        "NormalizeReward": "algo.normalize_rewards=true (for DQN, TD3 and SAC, algo.scale_rewards=true)",
    }
    inner = env.unwrapped
    for layer in [*layers(env), *(layers(inner.batch.env) if isinstance(inner, SingleEnv) else ())]:
        for wrapper, setting in for_wrapper.items():
            kinds = getattr(gym.wrappers, wrapper), getattr(gym.wrappers.vector, wrapper)
            if isinstance(layer, kinds) and getattr(layer, "update_running_mean", True):
                raise UsageError(
                    f"the env's {wrapper} wrapper keeps statistics that evaluation and a resume would lose.\n"
                    f"Remove it and use {setting}, which is saved with the run."
                )


def describe(env: gym.Env[Any, Any], observation: Any, info: dict[str, Any], settings: EnvSettings) -> Spaces:
    parts, actions = describe_parts(env.observation_space, settings.ignore), describe_actions(env.action_space)
    spaces = Spaces(parts, actions, masked=False, batched=isinstance(env.unwrapped, SingleEnv))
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


class Snapshot(NamedTuple):
    """An env after `reset(seed=0)`."""

    observation: dict[str, bytes]
    attributes: dict[str, bytes]

    @staticmethod
    def of(env: gym.Env[Any, Any], observation: Arrays, with_attributes: bool) -> "Snapshot":
        """Attributes may differ for harmless reasons, such as a port or a time. They count if the env drew them."""
        attributes = {}
        for name, value in vars(env.unwrapped).items() if with_attributes else ():
            if isinstance(value, np.ndarray | numbers.Number | list | tuple | dict) and not name.startswith("_np_"):
                with suppress(Exception):
                    attributes[name] = pickle.dumps(value)
        return Snapshot({name: array.tobytes() for name, array in observation.items()}, attributes)

    def difference(self, other: "Snapshot") -> str | None:
        """As a warning."""
        names = [f"`{name}`" for name, value in self.attributes.items() if other.attributes.get(name, value) != value]
        if not names and self.observation == other.observation:
            return None
        return (
            f"copies of the env differ after the same seeded reset, in {', '.join(names[:3]) or 'the observation'}. "
            "If each copy draws its own layout when it is built, evaluation meets layouts that training never saw. "
            "If it has an unseeded generator, runs won't repeat.\n"
            "Draw from self.np_random in reset(), after super().reset(seed=seed), "
            "or draw the layout from a generator with a fixed seed."
        )


def inspect_eval_env(settings: Settings, training: EnvFacts) -> EnvFacts:
    """Refuse an evaluation that would fail, while there is no training to lose."""
    if settings.eval_env == settings.env:
        return training
    try:
        facts = inspect_env(settings.eval_env)
    except UsageError as error:
        raise UsageError(f"eval.env: {error}") from error
    training.spaces.require_same(facts.spaces, "the policy can't act in the env that eval.env describes")
    return facts
