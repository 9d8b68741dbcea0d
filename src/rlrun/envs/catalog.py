"""Env ids: which exist, how they are spelt, and which family each belongs to."""

import contextlib
import io
import os
from dataclasses import dataclass

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

import rlrun.envs.registry  # noqa: F401
from rlrun.envs.families import FAMILIES
from rlrun.envs.screen import choose_mujoco_backend
from rlrun.errors import UsageError, did_you_mean, import_extra, nearest
from rlrun.system.imports import import_module


@dataclass(frozen=True)
class EnvName:
    """An env id, resolved."""

    id: str  # with its version, as the run stores it
    family: str | None
    spec: EnvSpec


def identify(env_id: str) -> EnvName:
    """Import what registers an env, and find it. `CartPole` means its latest version."""
    module, colon, local_id = env_id.rpartition(":")
    if colon:
        import_module(module, "env")
    _import_family(local_id)
    try:
        namespace, name, version = parse_env_id(local_id)
    except gym.error.Error:
        raise _unknown(local_id, module) from None

    game = gym.registry.get(f"ALE/{local_id}-v5")
    latest = gym.registry.get(get_env_id(namespace, name, find_highest_version(namespace, name)))
    if game and not colon and (latest is None or latest.entry_point == game.entry_point):  # Blackjack is two envs.
        # A bare game name means the classic protocol, without sticky actions.
        kwargs = game.kwargs | {"repeat_action_probability": 0.0}
        return EnvName(local_id, "atari", EnvSpec(game.id, game.entry_point, kwargs=kwargs))

    if latest and version is None and local_id not in gym.registry:
        local_id = latest.id
    if (spec := gym.registry.get(local_id)) is None:
        raise _unknown(local_id, module)
    creator = getattr(spec.entry_point, "func", spec.entry_point)  # through a functools.partial
    source = creator if isinstance(creator, str) else creator.__module__
    family = next((key for key, each in FAMILIES.items() if source.startswith(each.module)), None)
    if family == "mujoco":
        choose_mujoco_backend()
    if family == "atari":
        name = name.removesuffix("NoFrameskip")
        if not isinstance(spec.kwargs["frameskip"], int):
            raise UsageError(
                f"{local_id} skips frames at random, which rlrun doesn't do.\n"
                f"Use {name} (no sticky actions) or ALE/{name}-v5 (sticky actions)."
            )
    elif source == "gymnasium.envs":
        raise _unknown(local_id, module)  # Gymnasium keeps retired ids registered, only to raise.
    return EnvName(f"{module}{colon}{local_id}", family, spec)


def _import_family(env_id: str) -> None:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if env_id.startswith("dm_control/"):
        choose_mujoco_backend()
    for name, family in FAMILIES.items():
        if family.extra and env_id.startswith(family.id_prefixes):
            # Some of these packages greet on stdout, which is for results alone.
            with contextlib.redirect_stdout(io.StringIO()):
                for module in family.imports:
                    import_extra(module, family.extra, f"the {name} family")


def _unknown(env_id: str, module: str) -> UsageError:
    latest = {}
    for spec in sorted(gym.registry.values(), key=lambda spec: spec.version or 0):
        latest[get_env_id(spec.namespace, spec.name, None)] = spec.id
    latest |= {spec.name: spec.name for spec in gym.registry.values() if spec.namespace == "ALE"}
    name = env_id.rpartition("-v")[0] or env_id
    match = nearest(name, latest)
    hint = f" Did you mean {latest[match]}?" if match else did_you_mean(env_id, gym.registry)
    if module:
        return UsageError(f"unknown env '{env_id}': importing {module} did not register it.{hint}")
    return UsageError(f"unknown env '{env_id}'.{hint}\nFor an env of your own, write env=my_module:MyEnv-v0.")
