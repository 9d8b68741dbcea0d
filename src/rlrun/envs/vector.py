"""A Gymnasium `VectorEnv` in rlrun's terms: NumPy arrays, a known autoreset mode, and one env of it on its own."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from rlrun.envs.batch import Flags
from rlrun.envs.episodes import is_presence_flag
from rlrun.envs.interface import layers
from rlrun.errors import RunError, UsageError


class HostVectorEnv:
    """Takes and gives NumPy arrays, also when the env works with torch tensors on any device."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.num_envs = env, env.num_envs
        self.device: Any = None  # of the env's tensors
        stated = env.metadata.get("autoreset_mode")
        self.states_its_mode = stated is not None
        try:
            self.mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
        except ValueError:
            raise UsageError(
                f"the env's metadata['autoreset_mode'] is {stated!r}. Use a gymnasium.vector.AutoresetMode."
            ) from None
        self.mask_method = _mask_method(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RunError("the vector env's reset() must return (observations, info), where info is a dict")
        self.device, self.is_over = _device_of(result[0]), np.zeros(self.num_envs, bool)
        return to_numpy(result)

    def reset_only(self, ended: Flags) -> tuple[Any, dict[str, Any]]:
        return self.reset(options={"reset_mask": self._for_env(ended.copy())})

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Flags, Flags, dict[str, Any]]:
        result = to_numpy(self.env.step(self._for_env(actions)))
        if len(result) != 5:
            raise RunError("the vector env's step() must return (observations, rewards, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = result
        for name, values in {"rewards": reward, "terminated": terminated, "truncated": truncated}.items():
            if np.size(values) != self.num_envs or np.asarray(values).dtype == object:
                raise RunError(f"the vector env's {name} should have a number for each env, not {values!r:.100}")
        terminated, truncated = (np.array(each, bool).ravel() for each in (terminated, truncated))
        self.is_over = terminated & (self.mode != AutoresetMode.SAME_STEP)
        return observation, np.array(reward, np.float64).ravel(), terminated, truncated, info

    def masks(self) -> Any:
        assert self.mask_method
        return to_numpy(self.mask_method(self.is_over))

    def last_of_episode(self, observation: Any, info: dict[str, Any], index: int, truncated: bool) -> tuple[Any, Any]:
        """The final observation and info of an env whose episode ended in the step that returned these."""
        own = row(info, index)
        if self.mode != AutoresetMode.SAME_STEP:
            return row(observation, index), own
        final = own.get("final_obs", own.get("final_observation"))
        if final is None and truncated:
            raise RunError(
                "the vector env resets in the same step, but its info has no 'final_obs'. "
                "A truncated episode's value is estimated from that observation, so add it"
            )
        return row(observation, index) if final is None else to_numpy(final), own.get("final_info", own)

    def _for_env(self, value: Any) -> Any:
        if self.device is None:
            return value
        return _mapped(partial(sys.modules["torch"].as_tensor, device=self.device), value)


class FirstOfBatch(gym.Env[Any, Any]):
    """A vector env as a plain env, for inspection, evaluation and wrappers. Any further envs in it are ignored."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.batch = HostVectorEnv(env)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode
        self.shows_next_episode = False
        if self.batch.mask_method:
            self.action_masks = lambda: None if self.shows_next_episode else self.batch.masks()[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.shows_next_episode = False
        return row(self.batch.reset(seed=seed, **{"options": options} if options else {}), 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = _mapped(lambda each: np.stack([each] * self.batch.num_envs), action)
        observation, reward, terminated, truncated, info = self.batch.step(actions)
        if terminated[0] or truncated[0]:
            self.shows_next_episode = self.batch.mode == AutoresetMode.SAME_STEP
            observation, info = self.batch.last_of_episode(observation, info, 0, not terminated[0])
        else:
            observation, info = row((observation, info), 0)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = to_numpy(self.batch.env.render())
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.batch.env.close()


def members(env: VectorEnv[Any, Any, Any]) -> list[Any]:
    """The objects that hold its envs' attributes: one for each env, or one for all."""
    return list(env.unwrapped.envs) if isinstance(env.unwrapped, SyncVectorEnv) else [env]


def row(batch: Any, index: int) -> Any:
    """One env's part of a batch. In an info, `_key` says which envs have `key`."""
    if isinstance(batch, Mapping):
        return {
            key: row(each, index)
            for key, each in batch.items()
            if not is_presence_flag(key, batch) and (f"_{key}" not in batch or batch[f"_{key}"][index])
        }
    if isinstance(batch, tuple):
        return tuple(row(each, index) for each in batch)
    is_batch = isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.ndim)
    return batch[index] if is_batch and index < len(batch) else batch


def to_numpy(value: Any) -> Any:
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
