"""From settings to one Gymnasium env."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlrun.config.schema import EnvSettings, Target
from rlrun.config.secrets import reveal
from rlrun.envs import atari
from rlrun.envs.catalog import identify
from rlrun.envs.creation import create
from rlrun.envs.masks import MaskFromMethod
from rlrun.envs.vector import FirstOfBatch
from rlrun.envs.wrappers import CopyObservation, RepeatAction, ShrinkImage
from rlrun.errors import UsageError
from rlrun.system.imports import call_target, import_target

DEFAULT_PIXELS_SIDE = 64


def make_env(settings: EnvSettings, render_mode: str | None = None) -> gym.Env[Any, Any]:
    name = identify(settings.id)
    if settings.pixels and render_mode == "human":
        return gym.wrappers.HumanRendering(make_env(settings, "rgb_array"))
    is_atari = name.family == "atari"
    arguments = atari.emulator_arguments(settings) if is_atari else reveal(settings.kwargs)
    mode, own_time_limit = "rgb_array" if settings.pixels else render_mode, not (is_atari or settings.time_limit)
    made = create(name, arguments, mode, own_time_limit, settings.vectorized and not is_atari)
    env = FirstOfBatch(made) if isinstance(made, VectorEnv) else made
    env = _wrap(atari.Preprocessing(env, settings) if is_atari else env, settings.wrappers)
    if settings.action_masks in ("auto", "method") and _has_mask_method(env):
        env = MaskFromMethod(env, overrules_info=settings.action_masks == "method")
    if not is_atari:
        if settings.action_repeat > 1:
            env = RepeatAction(env, settings.action_repeat)
        if settings.pixels:
            env = gym.wrappers.AddRenderObservation(env)
        side = settings.image_size or (DEFAULT_PIXELS_SIDE if settings.pixels else None)
        if side or settings.grayscale:
            env = ShrinkImage(env, side, settings.grayscale)
    if settings.time_limit:
        env = gym.wrappers.TimeLimit(env, settings.time_limit)
    if settings.frame_stack > 1:
        if not env.observation_space.is_np_flattenable and "Graph" in repr(env.observation_space):
            raise UsageError("env.frame_stack can't stack graphs, whose sizes change.")
        padding = "zero" if is_atari else "reset"  # as in ale-py's vector env
        env = gym.wrappers.FrameStackObservation(CopyObservation(env), settings.frame_stack, padding_type=padding)
    return env


def _has_mask_method(env: gym.Env[Any, Any]) -> bool:
    has_method = env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))
    return has_method and not isinstance(env.action_space, gym.spaces.Box)


def _wrap(env: gym.Env[Any, Any], wrappers: list[Target]) -> gym.Env[Any, Any]:
    for wrapper in wrappers:
        kind = import_target(wrapper.target, "env.wrappers")
        if isinstance(kind, type) and issubclass(kind, VectorEnv):
            raise UsageError(
                f"env.wrappers: {wrapper.target} is for vector envs, and these wrappers go around single envs.\n"
                "Apply it in a function that takes num_envs, and use env=my_module:make_envs."
            )
        env = call_target(wrapper.target, "env.wrappers", (env,), reveal(wrapper.arguments))
    return env
