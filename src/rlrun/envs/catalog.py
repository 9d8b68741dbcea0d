"""Env ids: which exist, how they are spelt, and which family each belongs to."""

import contextlib
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import Distribution, distributions
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rlrun.config.schema import NO_ENV
from rlrun.envs import factories
from rlrun.envs.boundary import importing
from rlrun.envs.envpool import EnvPool
from rlrun.envs.mjlab import Mjlab, task_config
from rlrun.envs.pettingzoo import find_registered
from rlrun.envs.screen import choose_mujoco_backend
from rlrun.errors import UsageError, import_extra, nearest
from rlrun.system.imports import import_module, import_target

FROM_MAIN = (
    "To evaluate such a run, put the env in a module: rlrun eval RUN env=my_module:MyEnv. To resume it, call "
    "rlrun.train as before, with out=RUN. rlrun export and the agent from rlrun.load need no env."
)

gym.register("GraphCrawl-v0", "rlrun.tasks.crawl.env:GraphCrawl")
gym.register("CartPoleNoVel-v1", "rlrun.tasks.cartpole:cart_pole_without_velocities", max_episode_steps=500)
gym.register("PixelReach-v0", "rlrun.tasks.reach:PixelReach", max_episode_steps=30)
LONGEST_FILE = 500_000  # bytes


@dataclass(frozen=True)
class Family:
    """Envs from one package, which share preprocessing and presets."""

    examples: str
    module: str  # where its envs' entry points are
    extra: str | None = None
    id_prefixes: tuple[str, ...] = ()  # ids that are registered only once `imports` are imported
    imports: tuple[str, ...] = ()


FAMILIES = {
    "atari": Family("Pong, Breakout, ALE/Pong-v5", "ale_py"),
    "classic_control": Family("CartPole, Acrobot, Pendulum", "gymnasium.envs.classic_control"),
    "toy_text": Family("Taxi, FrozenLake", "gymnasium.envs.toy_text"),
    "box2d": Family("LunarLander, BipedalWalker, CarRacing", "gymnasium.envs.box2d", "box2d"),
    "mujoco": Family("HalfCheetah, Hopper", "gymnasium.envs.mujoco", "mujoco"),
    "dm_control": Family(
        "dm_control/cartpole-balance-v0", "shimmy", "dm-control", ("dm_control/",), ("dm_control", "shimmy")
    ),
    "minigrid": Family("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid", ("MiniGrid-", "BabyAI-"), ("minigrid",)),
    "minatar": Family("minatar.gym:MinAtar/Breakout-v1", "minatar"),
    "mjlab": Family("mjlab:Mjlab-Cartpole-Swingup", "mjlab", "mjlab"),
    "graph": Family("GraphCrawl", "rlrun.tasks.crawl"),
    # A game is one of these by how it pays, wherever it comes from.
    "contest": Family("pettingzoo:classic/connect_four-v3", "pettingzoo", "pettingzoo"),
    "team": Family("pettingzoo:mpe/simple_spread-v4", "pettingzoo", "pettingzoo"),
}


@dataclass(frozen=True)
class EnvName:
    """An env id, resolved."""

    id: str  # with its version, as the run stores it
    family: str | None
    spec: EnvSpec
    is_registered: bool = True  # or else a class or function that makes the env
    twin: "EnvName | None" = None  # the env of another family whose presets it gets


def identify(env_id: str) -> EnvName:
    """Import what registers an env, and find it. `CartPole` means its latest version, and so does `cartpole`."""
    with importing(env_id):
        return _identify(env_id)


def _identify(env_id: str) -> EnvName:
    module, colon, local_id = env_id.rpartition(":")
    if factory := _no_env if env_id == NO_ENV else factories.lookup(env_id):
        return _unregistered(env_id, factory)
    if module == "envpool":
        return _in_envpool(local_id)
    if module == "mjlab":  # It draws from the global generators, so only its presets are those of a known family.
        task_config(local_id)
        task = _unregistered(env_id, partial(Mjlab, local_id))
        return replace(task, twin=replace(task, family="mjlab"))
    if module == "pettingzoo":
        local_id, creator = find_registered(local_id)
        return _unregistered(f"pettingzoo:{local_id}", creator)
    if colon and _is_unregistered(import_module(module, "env"), local_id):
        return _unregistered(env_id, import_target(env_id, "env"))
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
        if spelling := _registered_spelling(local_id):
            return identify(f"{module}{colon}{spelling}")
        raise _unknown(local_id, module)
    family = _family(spec)
    if family == "mujoco":
        choose_mujoco_backend()
    if family == "atari":
        name = name.removesuffix("NoFrameskip")
        if not isinstance(spec.kwargs["frameskip"], int):
            raise UsageError(
                f"{local_id} skips frames at random, which rlrun doesn't do.\n"
                f"Use {name} (no sticky actions) or ALE/{name}-v5 (sticky actions)."
            )
    elif _source(spec) == "gymnasium.envs":
        raise _unknown(local_id, module)  # Gymnasium keeps retired ids registered, only to raise.
    return EnvName(f"{module}{colon}{local_id}", family, spec)


def _registered_spelling(env_id: str) -> str | None:
    """The one name that differs from this one in letter case alone."""
    matches = {name for name in (*gym.registry, *_latest_versions()) if name.lower() == env_id.lower()}
    return matches.pop() if len(matches) == 1 and env_id not in matches else None


def _latest_versions() -> dict[str, str]:
    """What each name without a version stands for."""
    specs = sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
    latest = {get_env_id(spec.namespace, spec.name, None): spec.id for spec in specs}
    return latest | {spec.name: spec.name for spec in specs if spec.namespace == "ALE"}


def id_of(factory: factories.Factory) -> str:
    """What a run stores: the path that leads other programs to this factory, or else a name in `__main__`."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is factory:
        with contextlib.suppress(UsageError):
            spec = identify(f"{module}:{name}").spec
            if not (spec.kwargs or spec.max_episode_steps):  # The path may lead to a registration that adds these.
                return f"{module}:{name}"
    name = getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__)  # through a partial
    return f"__main__:{re.sub('[^A-Za-z0-9_]', '', name) or 'env'}"


def _unregistered(env_id: str, creator: Any) -> EnvName:
    return EnvName(env_id, None, EnvSpec("Unregistered", creator), is_registered=False)


def _no_env(**arguments: Any) -> NoReturn:
    raise UsageError("this run has only a data set, and no env to play in. Add env=ID.")


def _in_envpool(task: str) -> EnvName:
    """A task that Gymnasium has too gets the same presets."""
    twin = gym.registry.get(task)
    family = _family(twin) if twin and _source(twin).startswith("gymnasium.") else None
    game = identify(f"ALE/{task}") if f"ALE/{task}" in gym.registry else None
    return replace(_unregistered(f"envpool:{task}", partial(EnvPool, task)), family=family, twin=game)


def _family(spec: EnvSpec) -> str | None:
    return next((key for key, each in FAMILIES.items() if _source(spec).startswith(each.module)), None)


def _is_unregistered(module: ModuleType, name: str) -> bool:
    """Whether `module:name` means the module's class or function. An id that it registers comes first."""
    if name.isidentifier() and callable(creator := getattr(module, name, None)):
        spec = gym.registry.get(name) or gym.registry.get(get_env_id(None, name, find_highest_version(None, name)))
        packages = {each.partition(".")[0] for each in (module.__name__, getattr(creator, "__module__", ""))}
        return spec is None or re.split("[.:]", _source(spec))[0] not in packages  # Gymnasium has a CartPole too.
    register = getattr(module, "register_envs", None)
    if getattr(register, "__module__", None) == module.__name__ and not any(name in each for each in gym.registry):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(TypeError):
            module.register_envs()  # MinAtar's way
    return False


def _source(spec: EnvSpec) -> str:
    creator = spec.entry_point or spec.vector_entry_point
    creator = getattr(creator, "func", creator)  # through a functools.partial
    return creator if isinstance(creator, str) else creator.__module__


def _import_family(env_id: str) -> None:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if env_id.lower().startswith("dm_control/"):
        choose_mujoco_backend()
    for name, family in FAMILIES.items():
        if family.extra and env_id.lower().startswith(tuple(map(str.lower, family.id_prefixes))):
            # Some of these packages greet on stdout, which is for results alone.
            with contextlib.redirect_stdout(io.StringIO()):
                for module in family.imports:
                    import_extra(module, family.extra, f"the {name} family")


def _unknown(env_id: str, module: str) -> UsageError:
    if module == "__main__":
        return UsageError(
            f"the env {module}:{env_id} is defined in the script or notebook that trained on it.\n{FROM_MAIN}"
        )
    latest = _latest_versions()
    if module:
        latest = {name: name for name, value in vars(sys.modules[module]).items() if callable(value)} | latest
    name = env_id.rpartition("-v")[0] or env_id
    if name not in latest and (owner := likely_module(env_id)) and owner != module:
        return UsageError(f"unknown env '{env_id}'. {owner} seems to register it, so write env={owner}:{env_id}")
    match = nearest(name, latest, cutoff=0.75)  # Looser, it takes FetchReach for PixelReach.
    hint = f" Did you mean {latest[match]}?" if match else ""
    if module:
        return UsageError(
            f"unknown env '{env_id}': importing {module} did not register it, "
            f"and it has no class or function of that name.{hint}"
        )
    return UsageError(
        f"unknown env '{env_id}'.{hint}\nIf a package or a file of yours registers it, write env=my_module:{env_id}. "
        "For a class or function, write env=my_module:MyEnv."
    )


def likely_module(env_id: str) -> str | None:
    name = re.sub(r"-v\d+$", "", env_id)
    # Ids are often put together from pieces, as in f"FetchReach{suffix}-v4" or f"popgym-{name}-v0".
    first_word, camel_words = re.split("[-/]", name)[0], re.match(r"([A-Z][a-z]+){2}", name)
    starts = [f"{name}-v", f"{name}{{", *(f"{first_word}{mark}{{" for mark in "-/")]
    starts += [f"{camel_words[0]}{{"] if camel_words else []
    pattern = re.compile(f"[\"']({'|'.join(map(re.escape, starts))})".encode())
    for module, path in _candidates(first_word.lower()):
        if path.is_file() and path.stat().st_size < LONGEST_FILE:
            text = path.read_bytes()
            if b"register(" in text and pattern.search(text):
                return module
    return None


def _candidates(first_word: str) -> Iterator[tuple[str, Path]]:
    """The user's own files, then the files in which packages of envs usually register them."""
    yield from ((path.stem, path) for path in Path.cwd().glob("*.py"))
    yield from ((path.parent.name, path) for path in Path.cwd().glob("*/__init__.py"))
    for package in filter(lambda package: _may_hold_envs(package, first_word), distributions()):
        for file in package.files or ():
            if file.suffix == ".py" and len(file.parts) <= 3:
                is_apart = file.stem == "gym"  # for optional use, so the package doesn't import it
                module = ".".join(file.with_suffix("").parts[: None if is_apart else 1])
                yield module, Path(str(file.locate()))


def _may_hold_envs(package: Distribution, first_word: str) -> bool:
    # Parsing each package's metadata would take longer than all the rest.
    text = package.read_text("METADATA") or ""
    name = (re.findall(r"^Name: (.*)", text, re.MULTILINE) or [""])[0].lower()
    needs_gymnasium = re.search(r"^Requires-Dist: gymnasium(?!.*extra ==)", text, re.MULTILINE | re.IGNORECASE)
    return name not in ("rlrun", "gymnasium") and bool(needs_gymnasium or name == first_word)
