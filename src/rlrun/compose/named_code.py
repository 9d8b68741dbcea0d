"""The code that settings name: finding it in them, and on the disk, without running any of it."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, requires
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from rlrun.config import keys
from rlrun.system.imports import file_of

WRAPPERS = ("env.wrappers", "eval.env.wrappers")
# The keys whose text is an import path, and a method by which a class shows that it is made for that key.
METHODS = {
    "algo._target_": ["make_policy"],
    "algo.encoder": ["forward"],
    "algo.policy": ["act"],
    "eval.opponent": ["act"],
    "callbacks": ["on_start", "on_update", "on_evaluation", "on_end"],
}
BUILT_IN = {"algo._target_": "rlrun.algos.", "algo.encoder": "rlrun.nets."}
ADAPTERS = ("envpool", "mjlab", "pettingzoo")  # Before the colon of an env's id, these name no module.
_HARMLESS_OVERRIDE = re.compile(
    r"hydra/launcher=(basic|joblib|ray|submitit_local|submitit_slurm)"
    r"|\+*hydra\.(launcher|job\.env_set)\.[\w.]+='?(-?[\d.]+|true|false|null)'?"
    r"|\+*hydra\.launcher\.(partition|qos|account|constraint|gres|name|comment|exclude|nodelist|mem\w*|backend|prefer)"
    r"='?[\w.:,-]+'?"
)


class Code(NamedTuple):
    """A setting that imports or runs something."""

    key: str
    text: str
    module: str = ""  # empty for what is no import, such as a launcher's shell commands
    name: str = ""


def named_code(tree: Any, key: str = "") -> Iterator[Code]:
    """In settings that need not be valid. rlrun's own algorithms and networks are left out."""
    if isinstance(tree, dict):
        for name, value in tree.items():
            is_class = name == "_target_" and key in (*METHODS, *WRAPPERS)
            yield from named_code(value, key if is_class else f"{key}.{name}".lstrip("."))
    elif isinstance(tree, list | tuple):
        for value in tree:
            yield from named_code(value, key)
    elif isinstance(tree, bytes):  # YAML's !!binary, which validation takes for text
        yield from named_code(tree.decode(errors="replace"), key)
    elif isinstance(tree, str) and (code := _as_code(key, tree)):
        yield code


def _as_code(key: str, text: str) -> Code | None:
    module, colon, name = text.rpartition(":")
    if key in ("env", "env.id"):
        return Code("env", text, module, name) if (colon and module not in ADAPTERS) or "${" in text else None
    if key in ("algo", "eval", "eval.env", "collector"):  # An interpolation may bring in a whole section.
        return Code(key, text) if "${" in text else None
    if key == "collector.address":  # Whoever answers there sends pickles.
        return Code(key, text) if text != "auto" else None
    if key == "eval.opponent" and not colon:
        return None
    if key in (*METHODS, *WRAPPERS) or key.endswith("_target_"):
        module, _, name = text.replace(":", ".").rpartition(".")
        is_built_in = key in BUILT_IN and text.startswith(BUILT_IN[key]) and "${" not in text
        return None if is_built_in else Code(key, text, module, name)
    if key.endswith(("wrappers.video_folder", "wrappers.name_prefix")) and re.search(r"^[/~]|\.\.|\$", text):
        return Code(key, text)  # Gymnasium's RecordVideo would write outside the working folder.
    # An env may import what an argument names, as shimmy's do.
    is_argument = keys.is_under(key, ["env", "eval.env", "algo", "callbacks"])
    if is_argument and re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_][\w./-]*", text) and locate(module, [Path.cwd()]):
        return Code(key, text, module, name)
    return None


def launcher_code(overrides: list[str]) -> list[Code]:
    """Of a sweep's overrides for Hydra, all but numbers and a few plain words. Others may be commands or paths."""
    return [Code("launcher", each) for each in overrides if not _HARMLESS_OVERRIDE.fullmatch(each)]


def locate(module: str, folders: list[Path]) -> Path | None:
    """The file that an import would run if these folders were searched last. Nothing is imported."""
    if module in sys.modules:
        return (file_of(module) or Path(module)).absolute()
    first, *rest = module.split(".")
    if not all(part.isidentifier() for part in (first, *rest)):
        return None
    spec = None
    with suppress(ValueError):
        spec = find_spec(first)
    if spec is None or spec.origin is None:
        spec = PathFinder.find_spec(first, [*sys.path, *map(str, folders)])
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return Path(spec.origin).absolute() if spec and spec.origin else None


def is_for_rl(module: str) -> bool:
    """Whether it is in Gymnasium, or in an installed package that builds on Gymnasium or rlrun."""
    package, *rest = module.split(".")
    if "__main__" in rest:
        return False
    if package == "gymnasium" or module.startswith(("rlrun.tasks.", "rlrun.envs.")):
        return True
    needs = [need for each in packages_distributions().get(package, []) for need in requires(each) or []]
    return any(re.match(r"(gymnasium|gym|rlrun)\b(?!.*extra ==)", need, re.IGNORECASE) for need in needs)


def is_made_for(key: str, target: Any) -> bool:
    """Whether it is a class of the kind that this key takes."""
    if not isinstance(target, type):
        return False
    if key in ("env", *WRAPPERS):
        return issubclass(target, gym.Env | gym.vector.VectorEnv)
    return not target.__module__.startswith("rlrun.") and any(hasattr(target, name) for name in METHODS.get(key, []))
