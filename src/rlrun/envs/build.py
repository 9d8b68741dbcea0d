"""From settings to one Gymnasium env."""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from rlrun.config.schema import EnvSettings, Target
from rlrun.config.secrets import reveal
from rlrun.envs import atari
from rlrun.envs.catalog import EnvName, identify
from rlrun.envs.families import FAMILIES
from rlrun.envs.screen import prepare_to_draw
from rlrun.envs.spaces import MASK, Spaces, describe
from rlrun.envs.wrappers import CopyObservation, RepeatAction, ShrinkImage
from rlrun.errors import UsageError, did_you_mean, missing_extra
from rlrun.system.imports import call_target, refusing_unknown

DEFAULT_PIXELS_SIDE = 64
GRAPHS_INSPECTED = 10


@dataclass(frozen=True)
class EnvFacts:
    """What building and resetting one env showed."""

    spaces: Spaces
    time_limit: int | None  # in agent steps
    observation_space: str  # in a few words
    action_space: str
    can_draw: bool


def make_env(settings: EnvSettings, render_mode: str | None = None) -> gym.Env[Any, Any]:
    name = identify(settings.id)
    if settings.pixels and render_mode == "human":
        return gym.wrappers.HumanRendering(make_env(settings, "rgb_array"))
    if name.family == "atari":
        env = _make(name, atari.emulator_arguments(settings), render_mode, own_time_limit=False)
        env = _wrap(atari.Preprocessing(env, settings), settings.wrappers)
    else:
        mode = "rgb_array" if settings.pixels else render_mode
        env = _make(name, reveal(settings.kwargs), mode, own_time_limit=settings.time_limit is None)
        env = _wrap(env, settings.wrappers)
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
        padding = "zero" if name.family == "atari" else "reset"  # as in ale-py's vector env
        env = gym.wrappers.FrameStackObservation(CopyObservation(env), settings.frame_stack, padding_type=padding)
    return env


def inspect_env(settings: EnvSettings) -> EnvFacts:
    """Build and reset one env, to learn its spaces and to refuse bad settings early."""
    name = identify(settings.id)
    if settings.workers > settings.num_envs:
        raise UsageError(f"env.workers={settings.workers} is more than env.num_envs={settings.num_envs}.")
    try:
        with make_env(settings) as env:
            _refuse_running_statistics(env)
            _, info = env.reset(seed=0)
            spaces = describe(env, info, settings.ignore)
            if spaces.has_graphs:
                spaces = replace(spaces, node_actions=_actions_are_nodes(env, spaces))
            frames = atari.frame_limit(settings) if name.family == "atari" else env.spec and env.spec.max_episode_steps
    except gym.error.DependencyNotInstalled as error:
        extra = FAMILIES[name.family].extra if name.family else None
        if extra or settings.pixels:
            raise missing_extra(settings.id, extra or "video") from error
        raise
    time_limit = settings.time_limit or (-(-frames // settings.action_repeat) if frames else None)
    can_draw = "rgb_array" in env.metadata.get("render_modes", [])
    return EnvFacts(spaces, time_limit, _brief(env.observation_space), _brief(env.action_space), can_draw)


def _brief(space: gym.Space[Any]) -> str:
    if isinstance(space, gym.spaces.Dict):
        return f"Dict({', '.join(f'{key}: {type(each).__name__}' for key, each in space.items())})"
    return str(space) if len(str(space)) < 60 else f"{type(space).__name__}{space.shape or ''}"


def _actions_are_nodes(env: gym.Env[Any, Any], spaces: Spaces) -> bool:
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


def _make(name: EnvName, arguments: dict[str, Any], render_mode: str | None, own_time_limit: bool) -> gym.Env[Any, Any]:
    creator: Any = name.spec.entry_point
    if isinstance(creator, str):
        creator = gym.envs.registration.load_env_creator(creator)
    if name.family == "mujoco":
        _redirect_mujoco_warnings()
    for_gym = ("max_episode_steps", "disable_env_checker")
    _check_arguments(creator, [key for key in arguments if key not in for_gym], "env.kwargs", name.id)
    if render_mode:
        prepare_to_draw(name.family)
        modes = getattr(creator, "metadata", None)
        modes = modes.get("render_modes", []) if isinstance(modes, dict) else ["rgb_array"]
        if render_mode not in modes and "rgb_array" not in modes:
            raise UsageError(f"{name.id} can't draw itself: 'rgb_array' is not among its render_modes.")
        arguments = arguments | {"render_mode": render_mode}
    spec = name.spec if own_time_limit else replace(name.spec, max_episode_steps=None)
    # rlrun checks shapes and finiteness at every step; Gymnasium's checker would warn once for each env.
    with refusing_unknown(arguments, creator, "env.kwargs", name.id):
        return gym.make(spec, **({"disable_env_checker": True} | arguments))


def _redirect_mujoco_warnings() -> None:
    """To Python's. MuJoCo would print them for each env, and write them to a file in the current folder."""
    import mujoco

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(
            lambda text: warnings.warn(text, DeprecationWarning if "deprecated" in text else RuntimeWarning, 1)
        )


def _wrap(env: gym.Env[Any, Any], wrappers: list[Target]) -> gym.Env[Any, Any]:
    for wrapper in wrappers:
        env = call_target(wrapper.target, "env.wrappers", (env,), reveal(wrapper.arguments))
    return env


def _refuse_running_statistics(env: gym.Env[Any, Any]) -> None:
    """No checkpoint holds them, so evaluation, export and a resume would each start from other statistics."""
    for_wrapper = {
        gym.wrappers.NormalizeObservation: "algo.normalize_observations=true",
        gym.wrappers.NormalizeReward: "algo.normalize_rewards=true (PPO, A2C and Dreamer have it)",
    }
    while isinstance(env, gym.Wrapper):
        for wrapper, setting in for_wrapper.items():
            if isinstance(env, wrapper) and getattr(env, "update_running_mean", True):
                raise UsageError(
                    f"the env's {wrapper.__name__} wrapper keeps statistics that evaluation and a resume would lose.\n"
                    f"Remove it and use {setting}, which is saved with the run."
                )
        env = env.env


def _check_arguments(creator: Any, given: list[str], key: str, env_id: str) -> None:
    parameters = inspect.signature(creator).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for name in given:
        if name not in parameters:
            takes = ", ".join(each for each in parameters if each != "render_mode") or "no arguments"
            raise UsageError(f"{key}.{name}: {env_id} takes {takes}.{did_you_mean(name, parameters)}")
