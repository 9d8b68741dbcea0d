"""EnvPool's envs: env=envpool:Hopper-v5"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlrun.config.schema import EnvSettings
from rlrun.errors import UsageError, did_you_mean, import_extra


def left_to_the_pool(settings: EnvSettings) -> EnvSettings:
    """EnvPool preprocesses Atari games itself, so those options become its arguments.

    Without `env.image_size`, which the Atari family sets, they wrap the pool as they do any env.
    """
    source, _, task = settings.id.partition(":")
    if not (source == "envpool" and f"ALE/{task}" in gym.registry and settings.image_size):
        return settings
    if settings.frame_stack > 1 and not settings.grayscale:
        raise UsageError("EnvPool's Atari games can't stack frames in colour. Use env.frame_stack=1, or env.grayscale.")
    arguments = {
        "frame_skip": settings.action_repeat,
        "stack_num": settings.frame_stack,
        "img_height": settings.image_size,
        "img_width": settings.image_size,
        "gray_scale": settings.grayscale,
    }
    if taken := arguments.keys() & settings.kwargs.keys():
        raise UsageError(
            f"env.kwargs.{min(taken)} doesn't apply on Atari.\n"
            "Use env.action_repeat, env.frame_stack, env.image_size and env.grayscale."
        )
    off = {"action_repeat": 1, "frame_stack": 1, "image_size": None, "grayscale": False}
    return settings.model_copy(update=off | {"kwargs": arguments | settings.kwargs})


class EnvPool(VectorEnv[Any, Any, Any]):
    """A pool that obeys `reset(seed=)`. EnvPool takes a seed only when a pool is built, so that builds another."""

    def __init__(self, task: str, num_envs: int, max_episode_steps: int | None = None, **options: Any) -> None:
        self.envpool = import_extra("envpool", "envpool", "EnvPool")
        if task not in (tasks := self.envpool.list_all_envs()):
            raise UsageError(f"unknown env: EnvPool has no '{task}'.{did_you_mean(task, tasks)}")
        if fixed := options.keys() & {"seed", "batch_size"}:
            raise UsageError(f"env.kwargs.{min(fixed)}: rlrun sets that for EnvPool, so that one seed gives one run.")
        if max_episode_steps:
            options["max_episode_steps"] = max_episode_steps
        self.task, self.num_envs, self.options = task, num_envs, options
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}
        self.render_mode, self.pool = options.get("render_mode"), self._build(0)
        self.max_episode_steps = self.pool.config.get("max_episode_steps")
        self.single_observation_space, self.single_action_space = self.pool.observation_space, self.pool.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.pool.close()
            self.pool = self._build(seed)
        return self.pool.reset(options=options) if options else self.pool.reset()  # Before 1.2.2, it takes none.

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.pool.step(actions)
        info = {key: value for key, value in info.items() if key not in ("env_id", "players", "elapsed_step")}
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.pool.render()

    def close_extras(self, **arguments: Any) -> None:
        self.pool.close()

    def _build(self, seed: int) -> Any:
        seed %= np.iinfo(np.int32).max - self.num_envs  # It adds each env's index.
        return self.envpool.make_gymnasium(self.task, num_envs=self.num_envs, seed=seed, **self.options)
