"""Gymnasium's vector envs: as a batch for training, and as one plain env for evaluation and wrappers."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from rlrun.config.schema import FEW_ENVS, EnvSettings
from rlrun.envs.batch import (
    DROPPED,
    TRAINING,
    Envs,
    Episode,
    Flags,
    SeedKey,
    VecStep,
    check_observation,
    check_step,
    episode_seed,
)
from rlrun.envs.env_calls import Member
from rlrun.envs.envpool import left_to_the_pool
from rlrun.envs.episodes import Tallies, is_presence_flag
from rlrun.envs.games import Game
from rlrun.envs.interface import layers
from rlrun.envs.make import boundary_for, make_vector_env
from rlrun.envs.masks import MASK
from rlrun.envs.simulators import Simulator
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.errors import RunError, UsageError

log = logging.getLogger(__name__)


class VectorEnvs(Envs):
    """A batch that is one `VectorEnv`. In next-step mode, a row is idle for the step that only resets it.

    For evaluation, it may hold more envs than were asked for.
    """

    def __init__(self, settings: EnvSettings, spaces: Spaces, num_envs: int, first: SeedKey) -> None:
        self.spaces, self.boundary, self.drops_nan = spaces, boundary_for(settings), settings.drop_nan
        env = self.boundary.build(partial(make_vector_env, settings, num_envs), first)
        self.is_training, self.simulator = first[1] == TRAINING, env if isinstance(env, Simulator) else None
        if self.is_training:
            _require_size(env, num_envs, settings.id)
        self.num_envs = num_envs = env.num_envs
        self.said: set[str | None] = {None}
        with self.boundary.aside():
            self.batch = _InNumpy(env)
        self.is_idle = np.zeros(num_envs, bool) if self.batch.mode == AutoresetMode.NEXT_STEP else None
        owners = _owners(env)
        rows, share = range(first[-1], first[-1] + num_envs), num_envs // len(owners)
        self.members = [
            Member(list(all_layers(each)), rows[index : index + share], self.boundary)
            for index, each in enumerate(owners)
        ]

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        self.tallies, self.seed = Tallies(self.num_envs), episode_seed(seed_keys[0], 0)
        if self.is_idle is not None:
            self.is_idle = np.zeros(self.num_envs, bool)
        # The episodes that won't be reported began before the reset, were shortened, or have given NaN.
        self.is_partial, self.is_broken = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        with self.boundary:
            self.boundary.seed(self.seed)
            self.observation = self._encode(*self.batch.reset(seed=self.seed))
            if self.simulator and self.is_training:
                self.simulator.stagger(self.seed)
        if self.simulator:
            self.is_partial |= self.simulator.is_under_way
        check_observation(self.observation, self.spaces, self._place)
        return self.observation

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> VecStep:
        with self.boundary:
            result = self._step()
        check_step(result, self.spaces, self._place)
        self.observation = result.observation
        if self.simulator and self.is_training:
            result.log = self.simulator.log
            if self.simulator.bootstrapping not in self.said:
                self.said.add(self.simulator.bootstrapping)
                log.info("%s", self.simulator.bootstrapping)
        return result

    def episodes_so_far(self) -> list[Episode]:
        return self.tallies.episodes(np.ones(self.num_envs, bool))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(member, *arguments) for member in self.members]

    def close(self) -> None:
        self.boundary.close(self.batch.env)

    def _place(self, index: int, is_next: bool) -> str:
        way_out = ". To drop such episodes and go on, set env.drop_nan=true"
        is_one_of_many = (self.simulator or self.num_envs > FEW_ENVS) and not (self.drops_nan or self.spaces.masked)
        return f"env {index} of the vector env that was reset with seed {self.seed}{way_out if is_one_of_many else ''}"

    def _step(self) -> VecStep:
        observation, reward, terminated, truncated, info = self.batch.step(self.spaces.decode(self.actions))
        is_real = np.ones(self.num_envs, bool) if self.is_idle is None else ~self.is_idle
        if not self.batch.states_its_mode and (~is_real & (terminated | (reward != 0))).any():
            raise RunError(
                "the vector env has no metadata['autoreset_mode'], which means that the step after an episode's end "
                "only resets, but that step gave a reward or an end. State the mode, such as AutoresetMode.SAME_STEP"
            )
        terminated, truncated = terminated & is_real, truncated & ~terminated & is_real
        reward, ended = np.where(is_real, reward, 0), terminated | truncated
        result = VecStep(self._encode(observation, info), reward.astype(np.float32), terminated, truncated)
        finals = self._final_observations(observation, info, result) if ended.any() else {}
        finals, dropped = self._drop_broken(result, finals, is_real) if self.drops_nan else (finals, 0)
        result.final_observations = [dict(zip(finals, row, strict=True)) for row in zip(*finals.values(), strict=True)]

        self.has_reported = ended & ~self.is_partial
        if ended.any():  # There, `info` may be the next episode's.
            self.tallies.add(reward, self.batch.final_info(info), ended)
            result.episodes = self.tallies.episodes(self.has_reported)
            self.tallies.clear(ended)
            self.is_partial[ended] = self.is_broken[ended] = False
        result.episodes += [DROPPED] * dropped
        self.tallies.add(reward, info, is_real & ~ended)
        if self.is_idle is not None:
            self.is_idle = ended
        elif self.batch.mode == AutoresetMode.DISABLED and ended.any():
            self._reset_ended(ended, result.observation)
        return result

    def _final_observations(self, observation: Any, info: dict[str, Any], result: VecStep) -> Arrays:
        """With a row for each env that ended."""
        ended, spaces = result.terminated | result.truncated, self.spaces
        if self.batch.mode != AutoresetMode.SAME_STEP:
            finals = {name: batch[ended] for name, batch in result.observation.items()}
            if spaces.masked:
                result.observation[MASK][ended] = True  # Nothing is chosen there, and the env may allow nothing.
            return finals
        final = info.get("final_obs", info.get("final_observation", None if result.truncated.any() else observation))
        is_batch = isinstance(final, Mapping) or (isinstance(final, np.ndarray) and final.dtype != object)
        if is_batch and not spaces.masked:
            return {name: batch[ended] for name, batch in spaces.encode_parts(final, (self.num_envs,)).items()}
        indices = np.flatnonzero(ended).tolist()
        rows = [self.batch.last_of_episode(observation, info, index, result.truncated[index]) for index in indices]
        return stack([spaces.encode(each, {MASK: None, **own} if spaces.masked else own) for each, own in rows])

    def _drop_broken(self, result: VecStep, finals: Arrays, is_real: Flags) -> tuple[Arrays, int]:
        """A step that gives NaN becomes one that pays nothing, changes nothing, and is truncated.

        Gives the final observations, and how many episodes are newly dropped. If most envs fail, none is dropped.
        """
        ended, is_unusable = result.terminated | result.truncated, _has_nan(result.observation)
        is_broken = is_unusable | ~np.isfinite(result.reward)
        is_broken[ended] |= _has_nan(finals)
        if not 0 < is_broken.mean() <= 0.5:
            return finals, 0
        is_broken &= is_real
        result.reward[is_broken] = 0
        result.terminated, result.truncated = result.terminated & ~is_broken, result.truncated | is_broken
        for name, before in self.observation.items():
            result.observation[name][is_unusable] = before[is_unusable]
            whole = before.copy()
            whole[ended & ~is_broken] = finals.get(name, before[:0])[~is_broken[ended]]
            finals[name] = whole[ended | is_broken]
        if self.simulator:
            self.simulator.restart(is_broken & ~ended)
        count = int((is_broken & ~self.is_broken).sum())
        self.is_broken |= is_broken
        self.is_partial |= is_broken
        return finals, count

    def _reset_ended(self, ended: Flags, observation: Arrays) -> None:
        options, kept = {"reset_mask": self.batch.for_env(ended.copy())}, ~(ended | self.is_broken)
        for name, fresh in self._encode(*self.batch.reset(options=options)).items():
            if name != MASK and not np.array_equal(fresh[kept], observation[name][kept], equal_nan=True):
                raise RunError(
                    "the vector env doesn't reset by itself, so its reset(options={'reset_mask': ended}) must reset "
                    "only those envs, but the observations of the others changed too"
                )
            observation[name][ended] = fresh[ended]

    def _encode(self, observation: Any, info: dict[str, Any]) -> Arrays:
        spaces = self.spaces
        arrays = spaces.encode_parts(observation, (self.num_envs,))
        if spaces.masked:
            source = spaces.masks.source
            given = (
                {MASK: self.batch.masks()} if source == "method" else observation if source == "observation" else info
            )
            given = {key: given[key] for key in (MASK, f"_{MASK}") if key in given}
            if getattr(given.get(MASK), "shape", None) == (self.num_envs, sum(spaces.actions.sizes)):
                arrays[MASK] = given[MASK].astype(bool) | ~np.reshape(given.get(f"_{MASK}", True), (-1, 1))
            else:
                masks = [_row(given, index) for index in range(self.num_envs)]
                arrays[MASK] = np.array([spaces.masks.read(mask, mask, spaces.actions) for mask in masks])
        return arrays


class SingleEnv(gym.Env[Any, Any]):
    """A vector env as a plain env. Any further envs in it are ignored."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.batch = _InNumpy(env)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode
        self.has_ended = False
        if self.batch.mask_method:
            resets_at_once = self.batch.mode == AutoresetMode.SAME_STEP
            self.action_masks = lambda: None if self.has_ended and resets_at_once else self.batch.masks()[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        inner = self.batch.env.unwrapped
        keeps_pending_reset = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        if self.has_ended and keeps_pending_reset and self.batch.mode == AutoresetMode.NEXT_STEP:
            self.batch.step(self.actions)  # Otherwise that reset would take the next episode's first step.
        self.has_ended = False
        return _row(self.batch.reset(seed=seed, **{"options": options} if options else {}), 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.actions = _mapped(lambda each: np.stack([each] * self.batch.env.num_envs), action)
        observation, reward, terminated, truncated, info = self.batch.step(self.actions)
        self.has_ended = terminated[0] or truncated[0]
        if self.has_ended:
            observation, info = self.batch.last_of_episode(observation, info, 0, not terminated[0])
        else:
            observation, info = _row((observation, info), 0)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = _to_numpy(self.batch.env.render())
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.env.close()


class _InNumpy:
    """What both need: NumPy arrays, also when the env works with torch tensors, and a known autoreset mode."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.mask_method = env, _mask_method(env)
        self.device: Any = None  # of the env's tensors
        stated = env.metadata.get("autoreset_mode")
        self.states_its_mode = stated is not None
        try:
            self.mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise UsageError(
                f"the env's metadata['autoreset_mode'] is {stated!r}. Use a gymnasium.vector.AutoresetMode."
            ) from None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RunError("the vector env's reset() must return (observations, info), where info is a dict")
        self.device, self.is_over = _device_of(result[0]), np.zeros(self.env.num_envs, bool)
        return _to_numpy(result)

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Flags, Flags, dict[str, Any]]:
        result = _to_numpy(self.env.step(self.for_env(actions)))
        if len(result) != 5:
            raise RunError("the vector env's step() must return (observations, rewards, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = result
        for name, values in {"rewards": reward, "terminated": terminated, "truncated": truncated}.items():
            if np.size(values) != self.env.num_envs or np.asarray(values).dtype == object:
                raise RunError(f"the vector env's {name} should have a number for each env, not {values!r:.100}")
        terminated, truncated = (np.array(each, bool).ravel() for each in (terminated, truncated))
        self.is_over = terminated & (self.mode != AutoresetMode.SAME_STEP)
        return observation, np.array(reward, np.float64).ravel(), terminated, truncated, info

    def masks(self) -> Any:
        assert self.mask_method
        return _to_numpy(self.mask_method(self.is_over))

    def last_of_episode(self, observation: Any, info: dict[str, Any], index: int, truncated: bool) -> tuple[Any, Any]:
        """The final observation and info of an env whose episode ended in the step that returned these."""
        own = _row(info, index)
        if self.mode != AutoresetMode.SAME_STEP:
            return _row(observation, index), own
        final = own.get("final_obs", own.get("final_observation"))
        if final is None and truncated:
            raise RunError(
                "the vector env resets in the same step, but its info has no 'final_obs'. "
                "A truncated episode's value is estimated from that observation, so add it"
            )
        return _row(observation, index) if final is None else _to_numpy(final), own.get("final_info", own)

    def final_info(self, info: dict[str, Any]) -> Mapping[str, Any]:
        """That of the envs whose episodes ended, with an array or a list for each key."""
        final = info.get("final_info", info) if self.mode == AutoresetMode.SAME_STEP else info
        if isinstance(final, Mapping):
            return final
        keys = dict.fromkeys(key for each in final for key in each or ())
        return {key: [(each or {}).get(key) for each in final] for key in keys}

    def for_env(self, value: Any) -> Any:
        if self.device is None:
            return value
        return _mapped(partial(sys.modules["torch"].as_tensor, device=self.device), value)


def per_env_options(settings: EnvSettings) -> list[str]:
    """The options in use that work on single envs. With any, a vector env is built once for each env."""
    settings = left_to_the_pool(settings)
    in_use = {
        "workers": settings.workers,
        "wrappers": settings.wrappers,
        "time_limit": settings.time_limit,
        "action_repeat": settings.action_repeat > 1,
        "frame_stack": settings.frame_stack > 1,
        "pixels": settings.pixels,
        "image_size": settings.image_size,
        "grayscale": settings.grayscale,
    }
    return [f"env.{key}" for key, value in in_use.items() if value]


def check_batching(batch: _InNumpy, settings: EnvSettings) -> str:
    """For a vector env that was asked for one env. Says how a run will step it."""
    if batch.env.num_envs > 1:
        _require_size(batch.env, settings.num_envs, settings.id)
    options = " and ".join(per_env_options(settings))
    if isinstance(batch.env, Simulator):
        if options:
            raise UsageError(f"a simulator steps all its envs at once, so it can't take {options}. Do that in the env.")
        return f"Stepping the simulator as one batch of {settings.num_envs:,}, on {batch.env.device or 'cpu'}."
    if not options:
        return f"Stepping the envs as one vector env, with autoreset mode {batch.mode.name}."
    if settings.vectorized:
        raise UsageError(f"env.vectorized=true doesn't go with {options}, which works on single envs.")
    return f"Building the vector env once for each env, which is slower, because of {options}."


def has_spare_envs(member: Member) -> bool:
    """Whether it is the first env of a vector env of a fixed size."""
    return any(isinstance(layer, SingleEnv) and layer.batch.env.num_envs > 1 for layer in member.layers)


def _require_size(env: VectorEnv[Any, Any, Any], num_envs: int, env_id: str) -> None:
    if env.num_envs != num_envs:
        raise UsageError(
            f"{env_id} makes {env.num_envs} envs, but {num_envs} are needed here.\n"
            f"Let it take an argument num_envs, or use env.num_envs={env.num_envs} in one process."
        )


def all_layers(env: Any) -> Iterator[Any]:
    """Also through a vector env that stands in for a plain one, down to the first env that it holds."""
    yield from [env.game.unwrapped] if isinstance(env, Game) else layers(env)
    if isinstance(inner := env.unwrapped, SingleEnv):
        yield from all_layers(_owners(inner.batch.env)[0])
    elif isinstance(inner, Simulator):
        yield from {id(each): each for each in (inner.env, inner.inner)}.values()


def _has_nan(batches: Arrays) -> Any:
    """Or an infinity, for each row."""
    return np.any([~np.isfinite(each).all(tuple(range(1, each.ndim))) for each in batches.values()], 0)


def _owners(env: VectorEnv[Any, Any, Any]) -> list[Any]:
    """The objects that hold its envs' attributes: one for each env, or one for all."""
    return list(env.unwrapped.envs) if isinstance(env.unwrapped, SyncVectorEnv) else [env]


def _row(batch: Any, index: int) -> Any:
    """One env's part of a batch. In an info, `_key` says which envs have `key`."""
    if isinstance(batch, Mapping):
        return {
            key: _row(each, index)
            for key, each in batch.items()
            if not is_presence_flag(key, batch) and (f"_{key}" not in batch or batch[f"_{key}"][index])
        }
    if isinstance(batch, tuple):
        return tuple(_row(each, index) for each in batch)
    is_batch = isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.ndim)
    return batch[index] if is_batch and index < len(batch) else batch


def _to_numpy(value: Any) -> Any:
    return _mapped(lambda each: each.numpy(force=True) if _is_tensor(each) else each, value)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(function, each) for key, each in value.items()}
    return tuple(_mapped(function, each) for each in value) if isinstance(value, tuple) else function(value)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _device_of(observation: Any) -> Any:
    if isinstance(observation, Mapping | tuple):
        children = observation.values() if isinstance(observation, Mapping) else observation
        return next(filter(None, map(_device_of, children)), None)
    return observation.device if _is_tensor(observation) else None


def _mask_method(env: VectorEnv[Any, Any, Any]) -> Callable[[Flags], Any] | None:
    """A function of which games are over, as such an env may have no answer."""
    if owner := next((layer for layer in layers(env) if callable(getattr(layer, "action_masks", None))), None):
        return lambda is_over: owner.action_masks()
    inner = env.unwrapped
    if not (isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", "action_masks"))):
        return None
    if isinstance(inner, AsyncVectorEnv):
        return lambda is_over: list(inner.call("action_masks"))
    methods = [each.get_wrapper_attr("action_masks") for each in inner.envs]
    return lambda is_over: [None if over else method() for method, over in zip(methods, is_over, strict=True)]
