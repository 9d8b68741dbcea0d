"""Describing what a program gives to a run in place of settings: an env's factory, and callback objects."""

import dis
import inspect
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rlrun.runs.sources import short_hash
from rlrun.system.imports import file_of, is_users

DEEPEST = 8


class Description:
    """Flat facts, such as `env.size: 5`, and the modules that the objects come from.

    Numbers are kept. Text may be a secret, so like all else it becomes a hash. Code in a script is described function
    by function, since the rest of a script differs from seed to seed. For the same reason a `seed` is left out.
    """

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.modules: set[str] = set()
        self.facts: dict[str, Any] = {}
        self._seen: dict[int, Any] = {}
        for name, each in objects.items():
            self.facts |= self._facts(name, each, 0)

    def _facts(self, key: str, value: Any, depth: int) -> dict[str, Any]:
        with suppress(Exception):  # An object may refuse to be looked at, which must not stop its run.
            return self._look_at(key, value, depth)
        return {}

    def _look_at(self, key: str, value: Any, depth: int) -> dict[str, Any]:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int) or (type(value) is float and np.isfinite(value)):
            return {key: value}
        if isinstance(value, str | bytes | float | PurePath | Enum | range):
            return {key: _hashed(value)}
        if hasattr(type(value), "tolist"):  # an array or a tensor
            array = value.numpy(force=True) if hasattr(value, "requires_grad") else np.asarray(value)
            return {key: _hashed(array.tolist() if array.dtype == object else short_hash(array.tobytes()))}
        if depth > DEEPEST or id(value) in self._seen or isinstance(value, logging.Logger):
            return {}
        self._seen[id(value)] = value
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            pairs = value.items() if isinstance(value, Mapping) else ((None, each) for each in value)
            items = [
                repr((self._facts("", name, depth + 1), self._facts("", each, depth + 1)))
                for name, each in pairs
                if name != "seed"
            ]
            return {key: _hashed(items if isinstance(value, list | tuple) else sorted(items))}
        kind, parts = self._parts(value)
        facts = {key: kind}
        for name, part in parts.items():
            if name != "seed":
                facts |= self._facts(f"{key}.{name}", part, depth + 1)
        return facts

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        """What kind of thing it is, and what it is made of."""
        if isinstance(value, partial):
            return "partial", {"func": value.func, "args": value.args} | value.keywords
        if isinstance(value, MethodType):
            return value.__name__, {"self": value.__self__}
        if isinstance(value, staticmethod | classmethod | property):
            return "method", {"function": value.fget if isinstance(value, property) else value.__func__}
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__, {}
        if not (isinstance(value, type) or inspect.isroutine(value)):
            return type(value).__name__, {"class": type(value)} | _arguments(value)
        module, name = str(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")
        is_importable = module != "__main__" and "<" not in name
        if isinstance(value, FunctionType) and not is_importable:
            return _hashed(list(_instructions(value.__code__))), _variables(value)
        if isinstance(value, type) and not is_importable:
            self.modules.add(module)
            members = {key: each for key, each in vars(value).items() if callable(each) or not key.startswith("__")}
            return value.__name__, {"bases": value.__bases__} | members
        self.modules.add(module)
        return f"{module}.{name}", {}


def _hashed(value: Any) -> str:
    return f"#{short_hash(repr(value).encode())}"


def _arguments(instance: Any) -> dict[str, Any]:
    """The attributes that hold its constructor's arguments, or all if those can't be told from its running state."""
    kind = type(instance)
    held = dict(getattr(instance, "__dict__", {}))
    held |= {name: getattr(instance, name, None) for name in getattr(kind, "__slots__", ())}
    attributes = {name.lstrip("_"): each for name, each in held.items()}
    if isinstance(kind.__init__, FunctionType):
        parameters = list(inspect.signature(kind.__init__).parameters)[1:]
        if attributes.keys() >= set(parameters):
            return {name: attributes[name] for name in parameters}
    is_own = kind.__module__ == "__main__" or is_users(file_of(kind.__module__))
    if hasattr(instance, "items") or hasattr(instance, "__array__"):  # such as a DictConfig or a DataFrame
        with suppress(Exception):
            return {"items": dict(instance.items()) if hasattr(instance, "items") else np.asarray(instance)}
    # A library's object, such as a logger or a connection, keeps its running state in private attributes.
    return attributes if is_own else {name: each for name, each in held.items() if not name.startswith("_")}


def _instructions(code: CodeType) -> Iterator[Any]:
    """Without line numbers and docstrings."""
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _instructions(each.argval)
        elif each.opname != "NOP":
            yield each.opname, sorted(map(repr, each.argval)) if isinstance(each.argval, frozenset) else each.argval


def _variables(function: FunctionType) -> dict[str, Any]:
    """The globals, enclosing variables and default arguments that it reads. Of `args.size`, only that attribute."""
    in_scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            in_scope[name] = cell.cell_contents
    found = {}
    for (operation, name), (following, attribute) in pairwise(_instructions(function.__code__)):
        if operation in ("LOAD_GLOBAL", "LOAD_DEREF") and name in in_scope:
            value = in_scope[name]
            reads_attribute = following == "LOAD_ATTR" and not isinstance(value, ModuleType)
            if not (reads_attribute and hasattr(value, attribute) and not callable(getattr(value, attribute))):
                found[name] = value
            elif attribute != "seed":
                found[f"{name}.{attribute}"] = getattr(value, attribute)
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return found | {each.name: each.default for each in parameters if each.default is not each.empty}
