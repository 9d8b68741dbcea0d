"""Importing code that settings name."""

import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from rlrun.errors import UsageError, did_you_mean

TRUSTED_PACKAGES = ("rlrun.", "gymnasium.wrappers.")
TARGET_LISTS = ("env.wrappers", "eval.env.wrappers", "callbacks")


def search_in(folders: Iterable[str]) -> None:
    # Appended, so that a user's file never shadows an installed package.
    sys.path.extend(folder for folder in dict.fromkeys(folders) if folder not in sys.path)
    importlib.invalidate_caches()


def import_module(name: str, key: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{key}: '{name}' is not a module name. Write it as in an import statement.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there and one of its own imports failed: its traceback says which.
        raise UsageError(
            f"{key}: no module named '{name}'. Run from the folder that holds it, or name that with --config-dir."
        ) from error


def import_target(path: str, key: str) -> Any:
    """The class or function at `module.Name` or `module:Name`; `key` is the setting that names it."""
    module_name, _, name = path.replace(":", ".").rpartition(".")
    if not module_name:
        raise UsageError(f"{key}: '{path}' is not an import path such as my_module.MyClass.")
    module = import_module(module_name, key)
    if not hasattr(module, name):
        raise UsageError(f"{key}: {module_name} has no '{name}'.{did_you_mean(name, dir(module))}")
    target = getattr(module, name)
    # A trusted path is imported unannounced, so it must not lead to what its module merely imported.
    if is_trusted(path) and not (isinstance(target, type) and is_trusted(f"{target.__module__}.")):
        raise UsageError(f"{key}: {path} is not a class of that package.")
    if not callable(target):
        raise UsageError(f"{key}: {path} is not a class or function.")
    return target


def call_target(path: str, key: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    target = import_target(path, key)
    try:
        inspect.signature(target).bind(*arguments, **keywords)
    except TypeError as error:
        raise UsageError(f"{key}: {path}: {error}.") from error
    with refusing_unknown(keywords, target, key, path):
        return target(*arguments, **keywords)


@contextmanager
def refusing_unknown(keywords: Iterable[str], target: Any, key: str, name: str) -> Iterator[None]:
    """A constructor with `**kwargs` passes a misspelt argument on, so only calling it shows the mistake."""
    try:
        yield
    except TypeError as error:
        found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if not found or found[1] not in keywords:
            raise
        hint = did_you_mean(found[1], inspect.signature(target).parameters)
        raise UsageError(f"{key}: {name} takes no argument '{found[1]}'.{hint}") from error


def is_trusted(path: str) -> bool:
    return path.replace(":", ".").startswith(TRUSTED_PACKAGES)


def outside_code(settings: dict[str, Any]) -> list[str]:
    """The modules and classes outside rlrun and Gymnasium that unvalidated settings would import."""
    env, algo = (each if isinstance(each := settings.get(key), dict) else {"id": each} for key in ("env", "algo"))
    named = [algo, algo.get("encoder")]
    for key in TARGET_LISTS:
        listed: Any = settings
        for part in key.split("."):
            listed = listed.get(part) if isinstance(listed, dict) else None
        named += listed if isinstance(listed, list) else [listed]
    targets = [each.get("_target_") if isinstance(each, dict) else each for each in named]
    if ":" in str(env.get("id")):
        targets.append(str(env["id"]).rpartition(":")[0])
    return list(dict.fromkeys(str(target) for target in targets if target and not is_trusted(str(target))))
