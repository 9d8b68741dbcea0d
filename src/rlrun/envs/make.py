"""From settings to one Gymnasium env: calling what makes it, and wrapping it."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlrun.config.schema import EnvSettings, Target
from rlrun.config.secrets import reveal
from rlrun.envs import atari
from rlrun.envs.batch import FIRST_COPY
from rlrun.envs.boundary import Boundary, importing
from rlrun.envs.catalog import FAMILIES, EnvName, identify
from rlrun.envs.envpool import left_to_the_pool
from rlrun.envs.games import Game
from rlrun.envs.interface import is_game, require_env_type, require_spaces
from rlrun.envs.masks import MaskFromMethod
from rlrun.envs.randomness import EnvRandomness
from rlrun.envs.screen import prepare_to_draw
from rlrun.envs.simulators import instances, is_simulator
from rlrun.envs.vector_env import SingleEnv, per_env_options
from rlrun.envs.wrappers import CopyObservation, RepeatAction, ShrinkImage
from rlrun.errors import UsageError, did_you_mean, missing_extra
from rlrun.system.imports import call_target, import_target, refusing_unknown

DEFAULT_PIXELS_SIDE = 64
FOR_GYM = ("max_episode_steps", "disable_env_checker")  # arguments of gym.make, and not of the env
GAMES_OPTIONS = ("env.workers", "env.wrappers", "env.time_limit")

_made: WeakValueDictionary[int, Any] = WeakValueDictionary()


def boundary_for(settings: EnvSettings) -> Boundary:
    """For a new env. Those of known families don't use the global generators."""
    name = identify(settings.id)
    with importing(settings.id) as changed:  # This also brings any torch that the env needs.
        if name.family is None:
            load_creator(name.spec.entry_point or name.spec.vector_entry_point)
    has_own_generators = settings.seed_globals and (name.family is None or settings.wrappers)
    return Boundary(dict(changed), EnvRandomness() if has_own_generators else None)


def make_vector_env(settings: EnvSettings, num_envs: int) -> Any:
    arguments = reveal(left_to_the_pool(settings).kwargs)
    sizes = num_envs, settings.num_envs
    return create(identify(settings.id), arguments, vectorized=settings.vectorized, sizes=sizes)


def make_env(settings: EnvSettings, render_mode: str | None = None) -> gym.Env[Any, Any]:
    name, settings = identify(settings.id), left_to_the_pool(settings)
    if settings.pixels and render_mode == "human":
        return gym.wrappers.HumanRendering(make_env(settings, "rgb_array"))
    is_atari = name.family == "atari"
    arguments = atari.emulator_arguments(settings) if is_atari else reveal(settings.kwargs)
    if is_atari or settings.time_limit:
        name = replace(name, spec=replace(name.spec, max_episode_steps=None))
    mode, steps = "rgb_array" if settings.pixels else render_mode, (settings.time_limit or 0) * settings.action_repeat
    sizes = 1, 1 if per_env_options(settings) else settings.num_envs
    made = create(name, arguments, mode, steps, settings.vectorized and not is_atari, sizes)
    if is_game(type(made)):
        return _as_game(made, settings)
    if mode == "rgb_array" and (name.family == "dm_control" or not settings.pixels):
        _follow_the_body(made.unwrapped)
    env = SingleEnv(made) if isinstance(made, VectorEnv) else made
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


def _as_game(env: Any, settings: EnvSettings) -> Game:
    if options := [each for each in per_env_options(settings) if each not in GAMES_OPTIONS]:
        raise UsageError(
            f"{options[0]} doesn't work with several agents. Do that with a PettingZoo wrapper in env.wrappers."
        )
    env = _wrap(env, settings.wrappers)
    if not is_game(type(env)):
        raise UsageError(f"env.wrappers turn {settings.id} into a {type(env).__name__}, which is no PettingZoo env.")
    return Game(env, settings.time_limit, uses_masks=settings.action_masks == "auto")


def _follow_the_body(env: Any) -> None:
    """Unless it is told another, shimmy draws dm_control from the free camera, which stands still."""
    if type(env).__name__ == "DmControlCompatibilityV0" and env._env.physics.model.ncam:
        env.render_kwargs = {"camera_id": 0} | env.render_kwargs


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
        env = _wrap_once(env, wrapper.target, reveal(wrapper.arguments), inspect.signature(kind))
    return env


def _wrap_once(env: gym.Env[Any, Any], target: str, arguments: dict[str, Any], signature: inspect.Signature) -> Any:
    """Settings hold lists. They become arrays where a parameter's type asks for one, or if the wrapper fails."""
    lists = [key for key, value in arguments.items() if isinstance(value, list) and _has_only_numbers(value)]
    types = {key: str(each.annotation) for key, each in signature.parameters.items()}
    typed = [
        key for key in lists if re.search("ndarray", types.get(key, ""), re.I) and "list" not in types[key].lower()
    ]

    def wrapped(as_arrays: list[str]) -> Any:
        return call_target(
            target, "env.wrappers", (env,), arguments | {key: np.array(arguments[key]) for key in as_arrays}
        )

    if len(typed) < len(lists):
        with suppress(AttributeError, TypeError, AssertionError):
            return wrapped(typed)
    try:
        return wrapped(lists)
    except (AttributeError, TypeError, AssertionError) as error:
        if not lists:
            raise
        raise UsageError(f"env.wrappers: {target} failed with {error!r}.\nCheck its {' and '.join(lists)}.") from error


def _has_only_numbers(values: list[Any]) -> bool:
    with suppress(ValueError):  # Its rows differ in length.
        return np.array(values).dtype.kind in "biuf"
    return False


def create(
    name: EnvName,
    arguments: dict[str, Any],
    render_mode: str | None = None,
    time_limit: int = 0,
    vectorized: bool = False,
    sizes: tuple[int, int] = (1, 1),
) -> gym.Env[Any, Any] | VectorEnv[Any, Any, Any]:
    """`time_limit` and `sizes`, the number of envs that is wanted and the run's, matter only for a batch."""
    spec = name.spec
    is_batch = spec.vector_entry_point is not None and (vectorized or spec.entry_point is None)
    creator = load_creator(spec.vector_entry_point if is_batch else spec.entry_point)
    if name.family == "mujoco" and name.is_registered:
        _redirect_mujoco_warnings()
    if isinstance(creator, type):
        require_env_type(creator, name.id, may_be_simulator=True)
        is_batch |= issubclass(creator, VectorEnv)
    if not name.is_registered and not (isinstance(creator, type) and "num_envs" in arguments):
        is_batch |= "num_envs" in inspect.signature(creator).parameters
    if is_batch and "num_envs" in arguments:
        raise UsageError(f"env.kwargs.num_envs: rlrun passes that to {name.id}. Set env.num_envs instead.")
    if render_mode:
        arguments = arguments | _render_argument(name, creator, render_mode)

    def make(num_envs: int) -> Any:
        if is_batch:
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            if time_limit and "max_episode_steps" in {*spec.kwargs, *inspect.signature(creator).parameters}:
                limit = {"max_episode_steps": time_limit}  # No wrapper can lengthen the episodes that it ends itself.
            count = {"num_envs": num_envs} if takes(creator, "num_envs") else {}
            return _call(creator, creator, spec.kwargs | limit | arguments | count, name.id)
        if name.is_registered:
            # rlrun checks shapes and finiteness at every step; Gymnasium's checker would warn once for each env.
            for_gym = {"disable_env_checker": True} | {key: arguments[key] for key in FOR_GYM if key in arguments}
            own = {key: value for key, value in arguments.items() if key not in FOR_GYM}
            return _call(lambda **own: gym.make(spec, **own, **for_gym), creator, own, name.id, spec.kwargs)
        return _unregistered(creator, arguments, name.id)

    kind = getattr(creator, "func", creator)  # through a partial
    if name.family or (isinstance(kind, type) and issubclass(kind, VectorEnv)):
        env = make(sizes[0])
    else:
        env = instances.get(make, creator, arguments, *(sizes if is_batch and takes(creator, "num_envs") else (1, 1)))
    require_env_type(type(env), name.id)
    if not is_game(type(env)):
        require_spaces(env, name.id)
    if vectorized and not isinstance(env, VectorEnv):
        raise UsageError(
            f"env.vectorized=true, but {name.id} has no vector_entry_point and is not a VectorEnv.\n"
            "To step a slow env in parallel, use env.workers."
        )
    if render_mode and getattr(env, "render_mode", None) is None and "render_mode" not in arguments:
        raise UsageError(f"{name.id} can't draw itself: it takes no argument render_mode.")
    return env


def with_own_metadata(make: Callable[[], Any]) -> Any:
    """Some vector envs, such as ale-py's, write their autoreset mode into the dict that all others inherit."""
    shared, VectorEnv.metadata = VectorEnv.metadata, {}
    try:
        env = make()
        if isinstance(env, VectorEnv) and env.unwrapped.metadata is VectorEnv.metadata:
            env.unwrapped.metadata = VectorEnv.metadata
        return env
    finally:
        VectorEnv.metadata = shared


def load_creator(entry_point: Any) -> Any:
    return gym.envs.registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def takes(creator: Any, argument: str) -> bool:
    parameters = inspect.signature(creator).parameters
    return argument in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _unregistered(creator: Any, arguments: dict[str, Any], env_id: str) -> Any:
    own = {key: value for key, value in arguments.items() if key not in FOR_GYM or takes(creator, key)}
    env = _call(creator, creator, own, env_id)
    if is_simulator(env):
        return env
    require_env_type(type(env), env_id)
    if id(env.unwrapped) in _made:
        raise UsageError(
            f"{env_id} returned the same env twice. Training and evaluation each need envs of their own,\n"
            "so build a new one in each call: write lambda: MyEnv(), and not lambda: env."
        )
    _made[id(env.unwrapped)] = env.unwrapped
    limit = -1 if "max_episode_steps" in own else arguments.get("max_episode_steps") or -1
    if limit > 0 and not isinstance(env, gym.Env):
        raise UsageError(f"env.kwargs.max_episode_steps: {env_id} takes no such argument. Use env.time_limit.")
    return gym.wrappers.TimeLimit(env, limit) if limit > 0 else env


def _call(call: Callable[..., Any], creator: Any, arguments: dict[str, Any], env_id: str, preset: Any = ()) -> Any:
    parameters = inspect.signature(creator).parameters
    for key in arguments:
        if not takes(creator, key):
            known = ", ".join(each for each in parameters if each != "render_mode") or "no arguments"
            raise UsageError(f"env.kwargs.{key}: {env_id} takes {known}.{did_you_mean(key, parameters)}")
    try:
        with refusing_unknown(arguments, creator, "env.kwargs", env_id):
            return with_own_metadata(partial(call, **arguments))
    except TypeError as error:
        if found := re.search(r"missing \d+ required [\w-]+ arguments?: ((?:'\w+'(?:,? and |, )?)+)", str(error)):
            missing = re.findall(r"'(\w+)'", found[1])
            # Otherwise the fault is in a call that the env makes.
            if all(each not in arguments and each not in preset and takes(creator, each) for each in missing):
                example = " ".join(f"env.kwargs.{each}=VALUE" for each in missing)
                raise UsageError(
                    f"{env_id} needs {' and '.join(missing)}. Add {example}\n"
                    f"A mapping is written 'env.kwargs.{missing[0]}={{size:5}}'."
                ) from error
        if "Gym is incompatible" in str(error) or "must inherit from the gymnasium.Env" in str(error):
            require_env_type(type(creator(**dict(preset) | arguments)), env_id)
            raise UsageError(f"{env_id} makes a VectorEnv. Register that as its vector_entry_point.") from error
        raise


def _render_argument(name: EnvName, creator: Any, render_mode: str) -> dict[str, str]:
    prepare_to_draw(name.family)
    modes = getattr(creator, "metadata", None)
    modes = modes.get("render_modes", []) if isinstance(modes, dict) else ["rgb_array"]
    if render_mode not in modes and "rgb_array" not in modes:
        raise UsageError(f"{name.id} can't draw itself: 'rgb_array' is not among its render_modes.")
    return {"render_mode": render_mode} if takes(creator, "render_mode") else {}


def _redirect_mujoco_warnings() -> None:
    """To Python's. MuJoCo would print them for each env, and write them to a file in the current folder."""
    import mujoco

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(
            lambda text: warnings.warn(text, DeprecationWarning if "deprecated" in text else RuntimeWarning, 1)
        )


@contextmanager
def trial_copy(settings: EnvSettings) -> Iterator[tuple[gym.Env[Any, Any], Boundary]]:
    """The block runs within the env's boundary, which is also given, for later calls."""
    boundary, family = boundary_for(settings), identify(settings.id).family
    try:
        env = boundary.build(partial(make_env, settings), FIRST_COPY)
        try:
            with boundary:
                boundary.seed(0)
                yield env, boundary
        finally:
            boundary.close(env)
    except gym.error.DependencyNotInstalled as error:
        extra = FAMILIES[family].extra if family else None
        if extra or settings.pixels:
            raise missing_extra(settings.id, extra or "video") from error
        raise
