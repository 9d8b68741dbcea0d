"""A Gymnasium vector env in NumPy, and as one plain env for evaluation and wrappers."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.batch import (
    Flags,
)
from rlrun.envs.env_calls import Member
from rlrun.envs.envpool import left_to_the_pool
from rlrun.envs.episodes import is_presence_flag
from rlrun.envs.games import Game
from rlrun.envs.interface import layers
from rlrun.envs.simulators import Simulator
from rlrun.errors import RunError, UsageError


class NumpyVectorEnv:
    """It gives NumPy arrays, also when the env works with torch tensors, and has a known autoreset mode."""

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
        own = row_of(info, index)
        if self.mode != AutoresetMode.SAME_STEP:
            return row_of(observation, index), own
        final = own.get("final_obs", own.get("final_observation"))
        if final is None and truncated:
            raise RunError(
                "the vector env resets in the same step, but its info has no 'final_obs'. "
                "A truncated episode's value is estimated from that observation, so add it"
            )
        return row_of(observation, index) if final is None else _to_numpy(final), own.get("final_info", own)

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


class SingleEnv(gym.Env[Any, Any]):
    """A vector env as a plain env. Any further envs in it are ignored."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.batch = NumpyVectorEnv(env)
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
        return row_of(self.batch.reset(seed=seed, **{"options": options} if options else {}), 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.actions = _mapped(lambda each: np.stack([each] * self.batch.env.num_envs), action)
        observation, reward, terminated, truncated, info = self.batch.step(self.actions)
        self.has_ended = terminated[0] or truncated[0]
        if self.has_ended:
            observation, info = self.batch.last_of_episode(observation, info, 0, not terminated[0])
        else:
            observation, info = row_of((observation, info), 0)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = _to_numpy(self.batch.env.render())
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.env.close()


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


def check_batching(batch: NumpyVectorEnv, settings: EnvSettings) -> str:
    """For a vector env that was asked for one env. Says how a run will step it."""
    if batch.env.num_envs > 1:
        require_size(batch.env, settings.num_envs, settings.id)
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


def require_size(env: VectorEnv[Any, Any, Any], num_envs: int, env_id: str) -> None:
    if env.num_envs != num_envs:
        raise UsageError(
            f"{env_id} makes {env.num_envs} envs, but {num_envs} are needed here.\n"
            f"Let it take an argument num_envs, or use env.num_envs={env.num_envs} in one process."
        )


def all_layers(env: Any) -> Iterator[Any]:
    """Also through a vector env that stands in for a plain one, down to the first env that it holds."""
    yield from [env.game.unwrapped] if isinstance(env, Game) else layers(env)
    if isinstance(inner := env.unwrapped, SingleEnv):
        yield from all_layers(owners_of(inner.batch.env)[0])
    elif isinstance(inner, Simulator):
        yield from {id(each): each for each in (inner.env, inner.inner)}.values()


def owners_of(env: VectorEnv[Any, Any, Any]) -> list[Any]:
    """The objects that hold its envs' attributes: one for each env, or one for all."""
    return list(env.unwrapped.envs) if isinstance(env.unwrapped, SyncVectorEnv) else [env]


def row_of(batch: Any, index: int) -> Any:
    """One env's part of a batch. In an info, `_key` says which envs have `key`."""
    if isinstance(batch, Mapping):
        return {
            key: row_of(each, index)
            for key, each in batch.items()
            if not is_presence_flag(key, batch) and (f"_{key}" not in batch or batch[f"_{key}"][index])
        }
    if isinstance(batch, tuple):
        return tuple(row_of(each, index) for each in batch)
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
