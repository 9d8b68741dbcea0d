"""Building a trial env before a run: to learn its spaces, and to refuse what can't work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from rlrun.config.schema import EnvSettings
from rlrun.envs import atari
from rlrun.envs.assembly import make_env
from rlrun.envs.batch import TRAINING
from rlrun.envs.catalog import identify
from rlrun.envs.copies import Snapshot
from rlrun.envs.description import actions_are_nodes, brief, describe, mild_action, wide_bounds
from rlrun.envs.families import FAMILIES
from rlrun.envs.interface import layers, trial_reset, trial_step
from rlrun.envs.native import check_batching
from rlrun.envs.randomness import EnvRandomness
from rlrun.envs.spaces import Arrays, Spaces
from rlrun.envs.steering import close_env
from rlrun.envs.vector import FirstOfBatch
from rlrun.errors import RunError, UsageError, missing_extra

QUICK_BUILD = 1.0  # seconds; a slower env isn't built again just to compare copies
COPIES_OF_A_RANDOM_ENV = 4  # Two may be alike by chance.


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
        if isinstance(inner := env.unwrapped, FirstOfBatch):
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


@contextmanager
def trial_copy(settings: EnvSettings, number: int = 0) -> Iterator[tuple[gym.Env[Any, Any], bool]]:
    """With whether its constructor drew from a global generator."""
    randomness, family = EnvRandomness(settings), identify(settings.id).family
    try:
        with randomness.building((0, TRAINING, number)):
            env = make_env(settings)
        randomness.adopt(env)
        try:
            with randomness.episode(0):
                yield env, randomness.drew_when_built
        finally:
            close_env(env)
    except gym.error.DependencyNotInstalled as error:
        extra = FAMILIES[family].extra if family else None
        if extra or settings.pixels:
            raise missing_extra(settings.id, extra or "video") from error
        raise


def _encoded(spaces: Spaces, observation: Any, info: dict[str, Any], env_id: str) -> Arrays:
    try:
        return spaces.encode(observation, info)
    except RunError as error:
        raise UsageError(f"{env_id}: {error}.") from error


def _differing_copies(settings: EnvSettings, spaces: Spaces, first: Snapshot, copies: int) -> list[str]:
    for number in range(1, copies):
        with trial_copy(settings, number) as (env, is_random):
            observation = _encoded(spaces, *trial_reset(env, settings.id), settings.id)
            if warning := first.difference(Snapshot.of(env, observation, is_random)):
                return [warning]
    return []


def _own_time_limit(env: gym.Env[Any, Any]) -> int | None:
    if isinstance(inner := env.unwrapped, FirstOfBatch):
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
    for layer in [*layers(env), *(layers(inner.batch.env) if isinstance(inner, FirstOfBatch) else ())]:
        for wrapper, setting in for_wrapper.items():
            kinds = getattr(gym.wrappers, wrapper), getattr(gym.wrappers.vector, wrapper)
            if isinstance(layer, kinds) and getattr(layer, "update_running_mean", True):
                raise UsageError(
                    f"the env's {wrapper} wrapper keeps statistics that evaluation and a resume would lose.\n"
                    f"Remove it and use {setting}, which is saved with the run."
                )
