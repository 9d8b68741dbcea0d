"""Whether an env has Gymnasium's interface, and if not, what it must change.

Gymnasium's own checker reports most of these faults as warnings, and resets and steps an env many times.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlrun.errors import RunError, UsageError

FROM_GYM = (
    "To port an env from the old Gym: inherit from gymnasium.Env, use gymnasium.spaces, define "
    "reset(self, *, seed=None, options=None) to return (observation, info), and return "
    "(observation, reward, terminated, truncated, info) from step."
)
SEVERAL_AGENTS = "An env with several agents must inherit from pettingzoo.ParallelEnv or pettingzoo.AECEnv."


def is_game(kind: type, *bases: str) -> bool:
    """Whether it is one of PettingZoo's kinds of env."""
    pettingzoo = sys.modules.get("pettingzoo")
    return issubclass(kind, tuple(getattr(pettingzoo, each, ()) for each in bases or ("AECEnv", "ParallelEnv")))


def require_env_type(kind: type, env_id: str, may_be_simulator: bool = False) -> None:
    """A simulator has no base class, so only an instance can show that it is one."""
    if issubclass(kind, gym.Env | VectorEnv) or is_game(kind):
        return
    packages = {each.__module__.partition(".")[0] for each in kind.__mro__}
    if hasattr(kind, "possible_agents"):
        raise UsageError(f"{env_id} has possible_agents, but is no PettingZoo env.\n{SEVERAL_AGENTS}")
    if "gym" in packages:
        raise UsageError(f"{env_id} is written for the old Gym, and rlrun needs Gymnasium.\n{FROM_GYM}")
    if "stable_baselines3" in packages:
        raise UsageError(
            f"{env_id} gives a Stable-Baselines3 VecEnv. Give one plain env instead: rlrun makes env.num_envs of them."
        )
    if may_be_simulator and hasattr(kind, "step"):
        return
    raise UsageError(
        f"{env_id} gives a {kind.__name__}, which is not a gymnasium.Env.\n"
        "An env's class must inherit from gymnasium.Env or gymnasium.vector.VectorEnv, and a function must return one."
        " A robot simulator needs no base class, but an attribute num_envs."
    )


def require_spaces(env: Any, env_id: str) -> None:
    for name in ("observation_space", "action_space"):
        name = f"single_{name}" if isinstance(env, VectorEnv) else name
        if not isinstance(space := getattr(env, name, None), gym.Space):
            if hasattr(env.unwrapped, "possible_agents"):
                raise UsageError(f"{env_id} has possible_agents, but is no PettingZoo env.\n{SEVERAL_AGENTS}")
            found = "is not set" if space is None else f"is a {type(space).__module__}.{type(space).__name__}"
            raise UsageError(f"{env_id}: its {name} {found}. Set it in __init__ to a space from gymnasium.spaces.")


def trial_reset(env: gym.Env[Any, Any], env_id: str) -> tuple[Any, dict[str, Any]]:
    return _blaming_a_layer(env, env_id, _reset)


def trial_step(env: gym.Env[Any, Any], env_id: str, action: Any) -> tuple[Any, ...] | None:
    """None if the env raised. That may be the fault of the action; if not, training will meet it and report it."""
    try:
        return _blaming_a_layer(env, env_id, lambda layer: check_step_result(layer.step(action)))
    except UsageError:
        raise
    except Exception:
        return None


def as_reward(value: Any) -> float:
    """Arrays, tensors and lists of one number count."""
    if isinstance(value, float):
        return float(value)
    with suppress(TypeError, ValueError, RuntimeError):
        if not isinstance(number := (value if hasattr(value, "item") else np.asarray(value)).item(), str):
            return float(number)
    advice = SEVERAL_AGENTS.removesuffix(".") if isinstance(value, Mapping) else "It must be one number, on every step"
    raise RunError(f"the env's reward is {value!r:.100}. {advice}")


def layers(env: Any) -> Iterator[Any]:
    """Its wrappers from the outside in, then the env itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def _blaming_a_layer(env: gym.Env[Any, Any], env_id: str, attempt: Callable[[Any], Any]) -> Any:
    """A wrapper trips over what the layer within it returns, so that layer is then tried alone."""
    try:
        try:
            return attempt(env)
        except (TypeError, ValueError, AttributeError):
            for layer in reversed(list(layers(env))[1:]):
                with suppress(TypeError, ValueError, LookupError, AttributeError, AssertionError):
                    attempt(layer)
            raise
    except RunError as error:
        raise UsageError(f"{env_id}: {error}.") from error


def _reset(env: Any) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=0)
    except TypeError as error:
        if not (found := re.search(r"unexpected keyword argument '(seed|options)'", str(error))):
            raise
        raise RunError(
            f"its reset() takes no `{found[1]}`.\n"
            "Define it as reset(self, *, seed=None, options=None), and call super().reset(seed=seed) in it"
        ) from error
    if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1], env)):
        raise RunError(
            f"its reset() must return (observation, info), where info is a dict, but it returned {result!r:.100}.\n"
            "The old Gym returned the observation alone: write `return observation, {}`"
        )
    return result[0], result[1]


def _is_info(value: Any, env: Any) -> bool:
    """A Tuple observation of a space and a Dict looks like the pair that `reset` should return."""
    space = env.observation_space
    last = space[1] if isinstance(space, gym.spaces.Tuple) and len(space) == 2 else None
    return isinstance(value, Mapping) and not (isinstance(last, gym.spaces.Dict) and value.keys() == last.keys())


def check_step_result(result: Any) -> tuple[Any, ...]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        found = f"{len(result)} values" if isinstance(result, tuple | list) else repr(result)[:100]
        raise RunError(
            f"its step() returned {found}, but five are needed: (observation, reward, terminated, truncated, info).\n"
            "The old Gym's `done` is now `truncated` at a time limit, and otherwise `terminated`"
        )
    _, reward, terminated, truncated, info = result
    as_reward(reward)
    for name, flag in {"terminated": terminated, "truncated": truncated}.items():
        if not isinstance(flag, bool) and (isinstance(flag, Mapping) or np.prod(np.shape(flag)) != 1):
            raise RunError(f"its step() returned {flag!r:.100} as `{name}`, which must be one bool")
    if not isinstance(info, Mapping):
        raise RunError(f"its step() returned {info!r:.100} as `info`, which must be a dict, such as {{}}")
    return tuple(result)
