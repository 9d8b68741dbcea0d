"""Importing code that settings name."""

import importlib
import inspect
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from rlrun.errors import UsageError, did_you_mean

TRUSTED_PACKAGES = ("rlrun.", "gymnasium.wrappers.")

_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


class _Copies(NamedTuple):
    folder: Path
    names: set[str]
    displaced: dict[str, ModuleType]
    registry: dict[str, Any]  # as it was before


_in_use: _Copies | None = None


def search_in(folders: Iterable[str]) -> None:
    # Appended, so that a user's file never shadows an installed package.
    sys.path.extend(folder for folder in dict.fromkeys(folders) if folder not in sys.path)
    importlib.invalidate_caches()


def use_stored_code(folder: Path | None, registry: dict[str, Any]) -> None:
    """Let a run's copies take the place of the modules of their names, until the next call.

    `registry` is Gymnasium's, which those modules write to.
    """
    global _in_use
    if folder == (_in_use and _in_use.folder):
        return
    if _in_use:
        _take_modules(_in_use.names)
        sys.modules.update(_in_use.displaced)
        sys.path[:] = [each for each in sys.path if each != str(_in_use.folder)]
        registry.update(_in_use.registry)
    _in_use = None
    if folder:
        names = {each.stem for each in folder.iterdir()} - {"__main__"}
        _in_use = _Copies(folder, names, _take_modules(names), dict(registry))
        sys.path.insert(0, str(folder))
        warnings.filterwarnings("ignore", ".*Overriding environment")  # The copies register their ids again.
    importlib.invalidate_caches()


def _take_modules(packages: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}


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


def file_of(module: str) -> Path | None:
    """Of a module that is imported. A lazy one is not woken."""
    try:
        file = object.__getattribute__(sys.modules.get(module), "__dict__").get("__file__")
    except AttributeError:
        return None
    return Path(file) if isinstance(file, str) else None


def is_users(file: Path | None) -> bool:
    """Whether it is Python source from outside the standard library, rlrun and the installed packages."""
    if file is None or file.suffix != ".py":
        return False
    return not (_INSTALLED.search(str(file)) or any(map(file.is_relative_to, _LIBRARIES)))


def is_trusted(path: str) -> bool:
    return path.replace(":", ".").startswith(TRUSTED_PACKAGES)
