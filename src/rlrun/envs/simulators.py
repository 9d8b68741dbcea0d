"""Robot simulators as Gymnasium vector envs: rsl_rl's `VecEnv`, and the five-value form of mjlab and Isaac Lab.

Both step all their envs as tensors, and reset those that end within the same step.
"""

import atexit
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from rlrun.envs.batch import Flags
from rlrun.envs.boundary import close_env
from rlrun.errors import RunError, UsageError

EXACT = "Time-outs bootstrap from the env's true final observations."
APPROXIMATE = "The env gives no final observations, so a time-out bootstraps from the observation before it."
NO_TIME_OUTS = "The env reports no time-outs, so each end of an episode counts as terminal."


def is_simulator(env: Any) -> bool:
    """Isaac Lab's envs inherit from gymnasium.Env, although they are batches."""
    inner = getattr(env, "unwrapped", env)
    marks = ("is_vector_env", "max_episode_length") if isinstance(inner, gym.Env) else ("step",)
    is_another_batch = isinstance(env, VectorEnv) or hasattr(env, "step_async")  # the latter: Stable-Baselines3's
    return not is_another_batch and hasattr(inner, "num_envs") and any(getattr(inner, each, None) for each in marks)


class Simulator(VectorEnv[Any, Any, Any]):
    """It gives copies, as NumPy arrays, and always a `final_obs`: the true one, or else the one before the step."""

    def __init__(self, env: Any) -> None:
        import torch

        self.torch, self.env, self.inner = torch, env, getattr(env, "unwrapped", env)
        self.num_envs, self.device, cfg = int(self._get("num_envs")), self._get("device"), self._get("cfg")
        self.metadata = dict(self._get("metadata") or {}) | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.render_mode = self._get("render_mode")
        limit = self._get("max_episode_length")  # a number, or one for each env
        self.max_episode_steps = None if limit is None else int(self._array(limit).max())
        self.limit_is_terminal = getattr(cfg, "is_finite_horizon", False)
        self.resets_rows = self._takes("reset", "env_ids") and hasattr(cfg, "auto_reset")
        if self.resets_rows:
            cfg.auto_reset = False  # Only then does mjlab show final observations.

        self.exists_once: str | None = None  # why no other instance can be built
        self.is_under_way = np.zeros(self.num_envs, bool)  # Otherwise an episode is at its start.
        self.log: dict[str, float] = {}  # of the last step
        self.bootstrapping: str | None = None  # in words, once an episode's end has shown it
        if not (hasattr(env, "reset") or hasattr(env, "get_observations")):
            raise UsageError(f"{type(env).__name__} has num_envs and step(), but no reset() or get_observations().")
        self.single_observation_space = _space_of(self.reset()[0])
        self.single_action_space = self._action_space()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """rsl_rl's form has no reset, so its episodes are made to time out. Those that don't stay `is_under_way`."""
        takes_seed = self._takes("reset", "seed")
        if seed is not None and not takes_seed and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        if hasattr(self.env, "reset"):
            result = self.env.reset(**{"seed": seed} if takes_seed and seed is not None else {})
            self.is_under_way[:] = False
        elif self.is_under_way.any() and self._advance_clocks(1.0).any():
            return self.step(np.stack([np.zeros_like(self.single_action_space.sample())] * self.num_envs))[0], {}
        if hasattr(self.env, "get_observations"):
            result = self.env.get_observations()
        self.observation = self._arrays(result[0] if isinstance(result, tuple) else result)
        return self.observation, {}

    def stagger(self, seed: int) -> None:
        """Start the clocks at random. Otherwise each short rollout would see one phase of all the episodes."""
        self.is_under_way |= self._advance_clocks(np.random.default_rng(seed).random(self.num_envs))

    def restart(self, rows: Flags) -> None:
        """End those envs' episodes with the next step."""
        self._advance_clocks(rows)

    def step(self, actions: NDArray[Any]) -> tuple[Any, NDArray[Any], Flags, Flags, dict[str, Any]]:
        result = self.env.step(self.torch.as_tensor(actions, device=self.device))
        if not (isinstance(result, tuple) and len(result) in (4, 5) and isinstance(result[-1], Mapping)):
            raise RunError(
                "the simulator's step() must return (observations, rewards, dones, extras) "
                "or (observations, rewards, terminated, truncated, extras), where extras is a dict"
            )
        observation, reward, extras = self._arrays(result[0]), self._array(result[1]), dict(result[-1])
        ends = [self._array(each).astype(bool).ravel() for each in result[2:-1]]
        ended, time_outs = np.any(ends, 0), ends[1] if len(ends) == 2 else extras.pop("time_outs", None)
        has_time_outs = time_outs is not None and not self.limit_is_terminal
        truncated = ended & (self._array(time_outs).astype(bool).ravel() if has_time_outs else False)
        if len(ends) == 2:
            truncated &= ~ends[0]
        log, final = dict(extras.pop("log", None) or {}), extras.pop("final_obs", None)

        if ended.any():
            if self.resets_rows:
                rows = self.torch.as_tensor(np.flatnonzero(ended), device=self.device)
                fresh, at_reset = self.env.reset(env_ids=rows)
                final, observation = observation, _merged(observation, self._arrays(fresh), ended)
                log |= at_reset.get("log", {})
            if truncated.any() or not has_time_outs:
                self.bootstrapping = NO_TIME_OUTS if not has_time_outs else APPROXIMATE if final is None else EXACT
            before = self.observation
            extras["final_obs"] = before if final is None else _merged(before, self._arrays(final), ended)
        self.log = {str(name).strip("/"): mean for name, value in log.items() if np.isfinite(mean := self._mean(value))}
        self.observation, self.is_under_way = observation, ~ended
        return observation, reward, ended & ~truncated, truncated, extras

    def render(self) -> Any:
        frame = self.inner.render()
        return None if frame is None else [frame]

    def close(self, **arguments: Any) -> None:
        if hasattr(self.env, "close") and not self.exists_once:
            self.env.close()

    def state_dict(self) -> dict[str, Any]:
        """The curricula of mjlab and Isaac Lab follow this counter."""
        return {name: int(getattr(self.inner, name)) for name in ["common_step_counter"] if hasattr(self.inner, name)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self.inner, name, value)

    def _advance_clocks(self, share: Any) -> Flags:
        """To at least that share of the time limit. Says which have moved."""
        if (clocks := self._get("episode_length_buf")) is None or self.max_episode_steps is None:
            return np.zeros(self.num_envs, bool)
        now = self._array(clocks)
        later = np.maximum(now, share * self._array(self._get("max_episode_length"))).astype(now.dtype)
        clocks[:] = self.torch.as_tensor(later)
        return later > now

    def _action_space(self) -> gym.Space[Any]:
        """Those of the simulators have a shape and bounds, but are of their own classes."""
        single, batched = self._get("single_action_space"), self._get("action_space")
        if isinstance(single, gym.Space) and not isinstance(single, gym.spaces.Box):
            return single
        count = self._get("num_actions")
        shape = (int(count),) if count else getattr(single, "shape", None) or getattr(batched, "shape", ())[1:]
        if not shape:
            raise UsageError(f"{type(self.inner).__name__} has num_envs, but no num_actions or single_action_space.")
        low, high = getattr(single, "low", -np.inf), getattr(single, "high", np.inf)
        return gym.spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))

    def _get(self, name: str) -> Any:
        return getattr(self.env if hasattr(self.env, name) else self.inner, name, None)

    def _takes(self, method: str, argument: str) -> bool:
        return hasattr(self.env, method) and argument in inspect.signature(getattr(self.env, method)).parameters

    def _array(self, value: Any) -> NDArray[Any]:
        return np.array(value.numpy(force=True) if self.torch.is_tensor(value) else value)

    def _arrays(self, groups: Any) -> Any:
        if hasattr(groups, "items"):
            return {name: self._arrays(each) for name, each in groups.items()}
        return self._array(groups)

    def _mean(self, value: Any) -> float:
        """NaN for what is no number."""
        array = self._array(value)
        return float(array.mean()) if array.dtype.kind in "biuf" and array.size else np.nan


def _space_of(observation: Any) -> gym.Space[Any]:
    if isinstance(observation, dict):
        return gym.spaces.Dict({name: _space_of(each) for name, each in observation.items()})
    if observation.dtype == np.uint8:
        return gym.spaces.Box(0, 255, observation.shape[1:], np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, observation.shape[1:], np.float32)


def _merged(usual: Any, others: Any, rows: Flags) -> Any:
    """With those rows of `others`, in the groups that it has."""
    if isinstance(usual, dict):
        return {name: _merged(each, others[name], rows) if name in others else each for name, each in usual.items()}
    merged = usual.copy()
    merged[rows] = others[rows]
    return merged


class Instances:
    """Builds envs, and keeps a simulator that allows no second instance for all who ask for it.

    So an unknown function is first asked for all of the run's envs: what it returns may be all there will be.
    """

    def __init__(self) -> None:
        self.repeatable: list[Any] = []  # the classes and functions that can be called again
        self.unrepeatable: list[Any] = []  # those that have given an only instance
        self.only: tuple[Any, Simulator] | None = None  # with what it was built from
        atexit.register(self.release)

    def get(self, make: Callable[[int], Any], creator: Any, arguments: Any, num_envs: int, run_envs: int) -> Any:
        """`make` calls `creator` with `arguments` and a number of envs."""
        request = creator, arguments, run_envs
        if self.only and self.only[0] == request:
            return self.only[1]
        self.release()
        if creator in self.repeatable:
            return _adapted(make(num_envs))
        try:
            first = _adapted(make(size := run_envs if num_envs == 1 else num_envs))
        except Exception as error:
            if creator not in self.unrepeatable:
                raise
            raise UsageError(
                f"the simulator can exist only once in a process, so it can't be built with other settings: {error}"
            ) from error
        if isinstance(first, Simulator) and (reason := _why_only_one(first, make)):
            first.exists_once, self.only = reason, (request, first)
            self.unrepeatable.append(creator)
            return first
        if isinstance(first, Simulator) or size != num_envs:
            self.repeatable.append(creator)
        if size == num_envs:
            return first
        close_env(first)
        return _adapted(make(num_envs))

    def release(self) -> None:
        """Close the only instance, if there is one."""
        if self.only:
            (_, simulator), self.only = self.only, None
            simulator.exists_once = None
            close_env(simulator)


def _adapted(env: Any) -> Any:
    return Simulator(env) if is_simulator(env) else env


def _why_only_one(first: Simulator, make: Callable[[int], Any]) -> str | None:
    if any(each.__module__.startswith("isaaclab") for each in type(first.inner).__mro__):
        return "Isaac Lab allows one in a process"
    try:
        second = make(1)
    except Exception as error:
        return f"{type(error).__name__}: {error}".strip().splitlines()[-1]
    if getattr(second, "unwrapped", second) is first.inner:
        return "each call returns the same one"
    if hasattr(second, "close"):
        close_env(second)
    return None


instances = Instances()
