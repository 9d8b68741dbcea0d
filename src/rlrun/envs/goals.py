"""Goal-conditioned envs: what a step would have paid, and whether it would have ended, under another goal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.boundary import Boundary
from rlrun.envs.make import trial_copy
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError

ACHIEVED, DESIRED = "observation.achieved_goal", "observation.desired_goal"
PROBES = 5


def has_goals(spaces: Spaces) -> bool:
    shapes = {part.name: part.shape for part in spaces.parts}
    return ACHIEVED in shapes and shapes[ACHIEVED] == shapes.get(DESIRED)


class GoalRule:
    """An env's method of (achieved_goal, desired_goal, info), as a function of two batches."""

    def __init__(self, env: gym.Env[Any, Any], name: str, boundary: Boundary) -> None:
        self.boundary = boundary
        self.method: Callable[..., Any] = env.get_wrapper_attr(name)
        space = env.observation_space["desired_goal"]  # type: ignore[index]
        self.dtype, self.takes_batches = space.dtype, False
        space.seed(0)
        goals = np.array([space.sample() for _ in range(PROBES)])
        achieved, desired = np.concatenate([goals, goals]), np.concatenate([goals, goals[::-1]])
        one_by_one = self(achieved, desired)
        # A method written for one goal may take a batch without complaint, and give a wrong answer.
        with suppress(Exception):
            together = self._of_batch(achieved, desired)
            self.takes_batches = together.shape == one_by_one.shape and np.allclose(together, one_by_one)

    def __call__(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[np.float32]:
        achieved, desired = achieved.astype(self.dtype), desired.astype(self.dtype)
        with self.boundary:
            if self.takes_batches:
                return self._of_batch(achieved, desired)
            results = [self.method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        return np.array(results, np.float32).reshape(len(achieved))

    def _of_batch(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[np.float32]:
        return np.array(self.method(achieved, desired, np.array([{} for _ in achieved])), np.float32)


class GoalRules:
    """The methods of a copy of the env, which is closed again so that it doesn't hold a simulator."""

    def __init__(self, settings: EnvSettings) -> None:
        for key in ("frame_stack", "action_repeat"):
            if getattr(settings, key) > 1:
                raise UsageError(f"algo.hindsight can't go with env.{key}: it recomputes one frame's reward at a time.")
        with trial_copy(settings) as (env, boundary):
            env.reset(seed=0)
            reward, self.terminated = (_rule(env, f"compute_{name}", boundary) for name in ("reward", "terminated"))
        if reward is None:
            raise UsageError(f"algo.hindsight needs {settings.id} to have compute_reward(achieved, desired, info).")
        self.reward = reward


def _rule(env: gym.Env[Any, Any], name: str, boundary: Boundary) -> GoalRule | None:
    try:
        return GoalRule(env, name, boundary.aside()) if env.has_wrapper_attr(name) else None
    except NotImplementedError:  # A base class declares it.
        return None
    except Exception as error:
        raise UsageError(
            f"algo.hindsight: the env's {name}(achieved, desired, info) failed with {error!r}.\n"
            "It must give one number from the two goals alone, as `info` is empty in a replay."
        ) from error
