"""Trying an env before a run: to learn its spaces, to refuse what can't work, and to notice that it has changed."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from numpy.typing import NDArray

from rlrun.checks.probing import in_one_line, probe_env, varies_between_processes
from rlrun.config.schema import FEW_ENVS, EnvSettings, Settings
from rlrun.envs import atari
from rlrun.envs.actions import LARGEST_RANGE, describe_actions
from rlrun.envs.catalog import identify
from rlrun.envs.games import Game
from rlrun.envs.interface import layers, trial_reset, trial_step
from rlrun.envs.make import trial_copy
from rlrun.envs.masks import MASK, Masks, find_masks
from rlrun.envs.parts import Part, describe_parts, dotted, leaves
from rlrun.envs.playing import random_action
from rlrun.envs.probe import Probe, StoredProbe, difference
from rlrun.envs.roster import STATE
from rlrun.envs.simulators import Simulator
from rlrun.envs.spaces import Arrays, Spaces
from rlrun.envs.vector_env import SingleEnv, check_batching, per_env_options
from rlrun.errors import RunError, UsageError
from rlrun.experience.dataset import Dataset

log = logging.getLogger(__name__)

GRAPHS_INSPECTED = 10
WIDE_AROUND_ZERO, WIDE_RANGE = 100, 1000  # of an action. From 0 to 100 or to 255 is usually meant as it is.
LARGE, LARGEST_EXACT_INTEGER = 100, 2**24  # of an observation. Below the first, fine changes are a simulator's noise.
FINE_CHANGE = 5e-6  # relative to the value. float32 has fewer than a hundred levels for it.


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
    probe: Probe = field(default_factory=Probe)
    has_env: bool = True  # or else a data set told the spaces
    data: Dataset | None = None  # the run's data set, checked against these spaces
    is_on_a_gpu: bool = False


def inspect_env(settings: EnvSettings) -> EnvFacts:
    """Build an env and reset it, then close it and take the probe."""
    if settings.workers > settings.num_envs:
        raise UsageError(f"env.workers={settings.workers} is more than env.num_envs={settings.num_envs}.")
    batch = device = None  # that steps its envs as arrays; of its tensors
    with trial_copy(settings) as (env, _):
        _refuse_running_statistics(env, within_batch=settings.probe)
        observation, info = trial_reset(env, settings.id)
        spaces = describe(env, observation, info, settings)
        notes = [spaces.masks.describe(observation, info, spaces.actions)] if spaces.masked else []
        if names := ", ".join(part.name for part in spaces.privileged):
            notes.append(f"Only value functions may read {names}; the policy acts without (env.privileged).")
        if isinstance(inner := env.unwrapped, SingleEnv):
            notes.append(check_batching(inner.batch, settings))
            device = inner.batch.env.device if isinstance(inner.batch.env, Simulator) else inner.batch.device
            if not (per_env_options(settings) or isinstance(inner.batch.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)):
                batch = inner.batch.env
        _encoded(spaces, observation, info, settings.id)
        large = _large_vectors(env, spaces, observation) if settings.keep_precision else ()
        if spaces.has_graphs:
            spaces = replace(spaces, node_actions=actions_are_nodes(env, spaces))
        frames = atari.frame_limit(settings) if identify(settings.id).family == "atari" else _own_time_limit(env)
    time_limit = settings.time_limit or (-(-frames // settings.action_repeat) if frames else None)
    can_draw = "rgb_array" in env.metadata.get("render_modes", [])
    is_in_main = settings.id.startswith("__main__:")
    described = brief(env.observation_space), brief(env.action_space)
    if isinstance(batch, Simulator):  # It is slow to build, and on a GPU it doesn't repeat itself.
        probe = Probe(exists_once=batch.exists_once, is_batch=True)
    else:
        probe = _probe(settings, spaces, 1 if batch else settings.num_envs) if settings.probe else Probe()
        probe = replace(probe, is_batch=bool(batch) and settings.num_envs > FEW_ENVS)
    if large:
        spaces = _with_enough_precision(settings, spaces, large, may_step=not probe.exists_once)
    if probe.needs_own_process:
        notes.append("Copies of this env disturb each other within a process, so each gets a process of its own.")
    warnings = *wide_bounds(spaces), *_findings(probe)
    facts = EnvFacts(spaces, time_limit, *described, can_draw, tuple(notes), warnings, is_in_main, probe)
    return replace(facts, is_on_a_gpu=str(device).startswith("cuda"))


def _encoded(spaces: Spaces, observation: Any, info: dict[str, Any], env_id: str) -> Arrays:
    try:
        return spaces.encode(observation, info)
    except RunError as error:
        raise UsageError(f"{env_id}: {error}.") from error


def _probe(settings: EnvSettings, spaces: Spaces, instances: int) -> Probe:
    try:
        return probe_env(settings, spaces, instances)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        failure = in_one_line(error)
    with trial_copy(settings) as (env, _):  # If the fault is in the interface, one careful step names it.
        first = spaces.encode(*trial_reset(env, settings.id))
        action = spaces.decode(random_action(spaces, first, np.random.RandomState(0)))
        if result := trial_step(env, settings.id, action):
            _encoded(spaces, result[0], result[4], settings.id)
    return Probe(failure=failure)


def _findings(probe: Probe) -> Iterator[str]:
    """As warnings."""
    if probe.failure:
        yield f"the env failed under random actions, so it could not be probed: {probe.failure}"
    if probe.carries_state and not probe.saves_state:
        yield (
            f"the env carries state between episodes{_in_attributes(probe)}: the same seed and actions gave another "
            "episode the second time. Each evaluation starts from a new copy, and plays its episodes in order.\n"
            "If that state is a running normaliser, remove it and use algo.normalize_observations or "
            "algo.normalize_rewards. Otherwise draw it from self.np_random in reset(), "
            "or give the env state_dict and load_state_dict."
        )
    if probe.copies_differ_in:
        yield (
            f"copies of the env differ after the same seed and actions, in {probe.copies_differ_in}. "
            "If each copy draws its own layout when it is built, evaluation meets layouts that training never saw. "
            "If it has an unseeded generator, runs won't repeat.\n"
            "Draw from self.np_random in reset(), after super().reset(seed=seed), "
            "or draw the layout from a generator with a fixed seed."
        )


def report_lost_state(probe: Probe) -> None:
    """At a resume, if the env holds something that no checkpoint does."""
    way_out = "give the env state_dict and load_state_dict"
    if probe.carries_state and not probe.saves_state:
        message = "This resume is not exact: the env carries state between episodes%s. To save it, %s."
        log.warning(message, _in_attributes(probe), way_out)
    elif probe.counters and not probe.saves_state:  # Most only count.
        log.info("The env's own count%s starts anew. If episodes depend on it, %s.", _in_attributes(probe), way_out)


def _in_attributes(probe: Probe) -> str:
    return f" (in {', '.join(f'`{name}`' for name in probe.counters[:3])})" if probe.counters else ""


def check_unchanged(
    stored: StoredProbe | None, settings: EnvSettings, facts: EnvFacts, given: Mapping[str, Any]
) -> None:
    """Refuse an env that isn't the one that a run had, unless the command's overrides name it."""
    found = difference(stored, facts.probe.stored)
    if not found or varies_between_processes(settings, facts.spaces, facts.probe):
        return
    problem = f"this is not the env that the run had: {found}."
    if given.keys() & {"env", "env.id"}:
        log.warning("%s", problem)
        return
    way_out = "env.probe=false" if facts.is_in_main else f"env={settings.id}"
    raise UsageError(
        f"{problem}\nIts code, its data or a package has changed, or a relative path leads elsewhere from this folder."
        f"\nTo use it all the same, add {way_out}"
    )


def _own_time_limit(env: gym.Env[Any, Any]) -> int | None:
    if isinstance(inner := env.unwrapped, SingleEnv):
        return getattr(inner.batch.env.unwrapped, "max_episode_steps", None)
    return min(
        (each._max_episode_steps for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit)), default=None
    )


def _refuse_running_statistics(env: gym.Env[Any, Any], within_batch: bool) -> None:
    """No checkpoint holds them, so evaluation, export and a resume would each start from other statistics."""
    for_wrapper = {
        "NormalizeObservation": ("obs_rms", "algo.normalize_observations=true"),
        "NormalizeReward": (
            "return_rms",
            "algo.normalize_rewards=true (for DQN, TD3 and SAC, algo.scale_rewards=true)",
        ),
    }
    batch = env.unwrapped.batch.env if isinstance(env.unwrapped, SingleEnv) else None
    for wrapper, (statistics, setting) in for_wrapper.items():
        kinds = getattr(gym.wrappers, wrapper), getattr(gym.wrappers.vector, wrapper)
        around = [each for each in (*layers(env), *layers(batch)) if isinstance(each, kinds)]
        is_running = any(getattr(each, "update_running_mean", True) for each in around)
        if batch and within_batch and isinstance(inner := batch.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            has_it = all(all(inner.call("has_wrapper_attr", name)) for name in (statistics, "update_running_mean"))
            is_running |= has_it and any(inner.call("update_running_mean"))
        if is_running:
            raise UsageError(
                f"the env's {wrapper} wrapper keeps statistics that evaluation and a resume would lose.\n"
                f"Remove it and use {setting}, which is saved with the run."
            )


def describe(env: gym.Env[Any, Any], observation: Any, info: dict[str, Any], settings: EnvSettings) -> Spaces:
    roster, privileged = env.roster if isinstance(env, Game) else None, settings.privileged
    if isinstance(env, Game) and env.state_space is not None:
        privileged = [*(privileged or ()), STATE]
    parts = describe_parts(env.observation_space, settings.ignore, privileged)
    actions = describe_actions(_limited(env.action_space, settings.action_limit))
    spaces = Spaces(parts, actions, masked=False, batched=isinstance(env.unwrapped, SingleEnv), roster=roster)
    check_size(spaces, settings.max_categories)
    if spaces.batched and spaces.has_graphs:
        raise UsageError(f"{settings.id} is a vector env with a Graph observation. Give a plain env instead.")
    wanted = Masks(settings.action_masks, settings.binary_masks, settings.frame_stack > 1)
    masks = find_masks(env, observation, info, actions, wanted)
    unused = Masks("none" if wanted.source == "none" else "info")
    return replace(spaces, masked=masks is not None, masks=masks or unused)


def _limited(space: gym.Space[Any], limit: float | None) -> gym.Space[Any]:
    if limit is None:
        return space
    if not (isinstance(space, gym.spaces.Box) and (space.low < limit).all() and (space.high > -limit).all()):
        raise UsageError(f"env.action_limit={limit:g} needs a Box of actions that reaches within it: {brief(space)}.")
    low, high = (np.clip(bound, -limit, limit).astype(space.dtype) for bound in (space.low, space.high))
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


def _large_vectors(env: gym.Env[Any, Any], spaces: Spaces, observation: Any) -> tuple[Part, ...]:
    """As float64: those that have more digits than float32, and large numbers."""
    declared = dict(leaves(env.observation_space))
    precise = tuple(
        replace(part, dtype="float64")
        for part in spaces.parts
        if part.kind == "vector" and not np.can_cast(str(declared[part.path].dtype), np.float32)
    )
    values = replace(spaces, parts=precise).encode_parts(observation)
    return tuple(part for part in precise if (np.abs(values[part.name]) > LARGE).any())


def _with_enough_precision(settings: EnvSettings, spaces: Spaces, large: tuple[Part, ...], may_step: bool) -> Spaces:
    """With float64 for each vector whose changes float32 would round away."""
    exact = replace(spaces, parts=large)
    with trial_copy(settings) as (env, _):
        observation, info = trial_reset(env, settings.id)
        before = after = exact.encode_parts(observation)
        action = random_action(spaces, spaces.encode(observation, info), np.random.RandomState(0))
        if may_step and (result := trial_step(env, settings.id, spaces.decode(action))):
            with suppress(RunError):  # The probe names what is wrong with it.
                after = exact.encode_parts(result[0])
    wide = {part.name: part for part in large if _needs_float64(before[part.name], after[part.name])}
    return replace(spaces, parts=tuple(wide.get(part.name, part) for part in spaces.parts))


def _needs_float64(before: NDArray[np.float64], after: NDArray[np.float64]) -> bool:
    """An element that didn't change may still differ between episodes."""
    size = np.abs(before)
    is_large = size > np.where(before == after, LARGEST_EXACT_INTEGER, LARGE)
    return bool((is_large & np.isclose(after, before, rtol=FINE_CHANGE, atol=0)).any())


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


def check_size(spaces: Spaces, limit: int | None) -> None:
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
