"""Atari, twice with one protocol: ale-py's threaded vector env, and a Gymnasium wrapper.

The wrapper is slower, but can render and take the user's wrappers. In both, a game starts with some idle
frames and FIRE, a step shows the brighter of its last two frames, rewards are raw, and the step after a
lost life presses FIRE, without which games such as Breakout wait for ever.
"""

import logging
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from ale_py import Action
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.catalog import identify
from rlrun.envs.wrappers import resize
from rlrun.errors import UsageError

log = logging.getLogger(__name__)

LIFE_LOST = "rlrun_life_lost"  # in `info`: terminal for the learner, though the game goes on
_VECTOR_ENV_ARGUMENTS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def emulator_arguments(settings: EnvSettings) -> dict[str, Any]:
    if settings.pixels or settings.kwargs.keys() & {"frameskip", "obs_type"}:
        raise UsageError(
            "on Atari, env.pixels, env.kwargs.frameskip and env.kwargs.obs_type don't apply.\n"
            "Use env.action_repeat, env.image_size and env.grayscale."
        )
    if settings.kwargs.get("continuous"):
        raise UsageError("env.kwargs.continuous: rlrun plays Atari with discrete actions only. Leave it out.")
    return identify(settings.id).spec.kwargs | settings.kwargs | {"frameskip": 1, "obs_type": "ram"}


def frame_limit(settings: EnvSettings) -> int:
    if settings.time_limit:
        return settings.time_limit * settings.action_repeat
    return emulator_arguments(settings)["max_num_frames_per_episode"]


def uses_vector_env(settings: EnvSettings) -> bool:
    is_plain = not (settings.wrappers or settings.workers) and settings.kwargs.keys() <= _VECTOR_ENV_ARGUMENTS
    return is_plain and identify(settings.id).family == "atari"


def protocol(settings: EnvSettings) -> dict[str, Any] | None:
    """What a score on this game means, or None for other envs."""
    if identify(settings.id).family != "atari":
        return None
    arguments = emulator_arguments(settings)
    return {
        "sticky_actions": arguments["repeat_action_probability"],
        "full_action_space": arguments["full_action_space"],
        "frame_skip": settings.action_repeat,
        "noop_max": settings.noop_max,
        "max_frames": frame_limit(settings),
        "life_loss_is_terminal": settings.life_loss_is_terminal,
        "fire_after_life_loss": True,
        "scores": "raw, whole games",
        "emulator": "vector" if uses_vector_env(settings) else "gymnasium",
    }


class Preprocessing(gym.Wrapper[Any, Any, Any, Any]):
    """The vector env's protocol, around an `AtariEnv` that skips no frames."""

    def __init__(self, env: gym.Env[Any, Any], settings: EnvSettings) -> None:
        super().__init__(env)
        self.settings = settings
        self.ale = env.get_wrapper_attr("ale")
        self.fire = fire_index(env.get_wrapper_attr("_action_set"))
        self.observation_space = Box(0, 255, resize(self._screen(), settings.image_size).shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        idle = [0] * int(self.np_random.integers(self.settings.noop_max + 1))
        for action in idle if self.fire is None else [self.fire, *idle]:
            _, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                _, info = self.env.reset()
        self.life_lost = False
        return resize(self._screen(), self.settings.image_size), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self.life_lost and self.fire is not None:
            action = self.fire
        lives, total, screens = self.ale.lives(), 0.0, []
        for frames_left in reversed(range(self.settings.action_repeat)):
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if frames_left < 2 or terminated or truncated:
                screens.append(self._screen())
            if terminated or truncated:
                break
        self.life_lost = self.ale.lives() < lives and not (terminated or truncated)
        if self.life_lost and self.settings.life_loss_is_terminal:
            info[LIFE_LOST] = True
        return resize(np.max(screens, axis=0), self.settings.image_size), total, terminated, truncated, info

    def _screen(self) -> NDArray[np.uint8]:
        return self.ale.getScreenGrayscale() if self.settings.grayscale else self.ale.getScreenRGB()


def fire_index(actions: Sequence[Action]) -> int | None:
    return list(actions).index(Action.FIRE) if Action.FIRE in actions else None
