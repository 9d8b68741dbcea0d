"""Watching the Python values that a captured function depends on.

A graph repeats tensor operations and skips all Python. It is right only while every attribute, global and container
that the function read stays as it was, and only if the function changes none of them itself.
"""

import dis
import random
import sys
import types
import weakref
from array import array
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from operator import call, is_
from types import BuiltinMethodType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "pydantic", "sympy", "optree", "typing_extensions"}
OWN_MACHINERY = "rlrun.compile.", "rlrun.system.signals"  # A signal may come at any moment.
GENERATORS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
# What these hold changes without a trace in any attribute.
OPAQUE = Iterator, MappingView, types.MappingProxyType, np.ndarray, array, bytearray, *GENERATORS
OUTSIDE_WORLD = ("os", "posix", "time", "datetime")
# These reach attributes without naming them, or change what neither an attribute nor a tensor's values show.
UNFOLLOWED = {"getattr", "setattr", "vars", "globals", "__dict__", "asdict", "astuple", "attrgetter", "open"}
UNFOLLOWED |= {"backward", "manual_seed", "data =", "grad ="}
PLAIN = bool, int, float, str, bytes, type(None)
MODULE_PARTS = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
MISSING = object()


class CaptureError(Exception):
    """The function does something that a graph can't repeat."""


class Guard:
    """All that can be reached from some roots by the names in the code that ran within `recording`.

    Code has to name an attribute in order to reach it, so each value is noted before anything could have changed it.
    """

    ran_users_code = False

    def __init__(self, *roots: object) -> None:
        self.names: set[str] = set()
        self.reached: dict[int, object] = {}
        self.namespaces: list[_Namespace] = []
        self.containers: list[tuple[str, Any, list[Any]]] = []  # each with its name and its items
        self.codes: set[CodeType] = set()
        self._reach(roots, "an argument")

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Raises if the code within changes one of the values, which then gets its old value back."""
        usual = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(usual)
            if changed := self._find_change():
                self._restore()
                raise CaptureError(f"it changes the Python value `{changed}`")
        self._index()

    def check(self) -> None:
        """Before each call, so it first compares identities in one pass."""
        now = self._values()
        if len(now) != len(self.values) or not all(map(is_, now, self.values)) or self._sizes() != self.sizes:
            if changed := self._find_change():
                raise CaptureError(f"it reads the Python value `{changed}`, which has changed")
            self._index()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if code in self.codes or _is_library(frame.f_globals.get("__name__")) or self._is_machinery(frame):
            return
        self.codes.add(code)
        self.ran_users_code |= not str(frame.f_globals.get("__name__")).startswith(("rlrun.", "namedtuple_"))
        assigned = {f"{each.argval} =" for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}
        if found := UNFOLLOWED & {*code.co_names, *assigned}:
            raise CaptureError(f"{code.co_name} uses `{min(found)}`, whose effects a graph would miss")
        self.names.update(code.co_names, (each for each in code.co_consts if isinstance(each, str)))  # for hasattr
        self._watch(frame.f_globals, frame.f_globals)
        for namespace in list(self.namespaces):
            self._follow(namespace)

    def _is_machinery(self, frame: FrameType | None) -> bool:
        """Whether an import or torch's dispatcher made the call. Both use packages with state of their own."""
        while frame and frame.f_globals.get("__name__") != "rlrun.compile.compiled":
            if frame.f_code.co_name in ("_find_and_load", "__torch_dispatch__"):
                return True
            frame = frame.f_back
        return False

    def _reach(self, value: Any, name: str) -> None:
        if isinstance(value, (*PLAIN, Tensor)) or id(value) in self.reached:
            return
        if isinstance(value, OPAQUE):
            raise CaptureError(f"it uses `{name}`, a {type(value).__name__} whose changes a graph would miss")
        if isinstance(value, ModuleType | type | FunctionType | BuiltinMethodType) and _home(value) in OUTSIDE_WORLD:
            raise CaptureError(f"it uses `{name}`, which may give another answer each time")
        if isinstance(value, dict | list | set | deque | CellType):
            self.containers.append((name, value, _items(value)))
        self.reached[id(value)] = value
        for part in _parts(value):
            self._reach(part, name)
        if isinstance(value, FunctionType | MethodType) and not getattr(value, "__dict__", None):
            return
        if hasattr(value, "__dict__") and not _is_library_code(value):
            self._watch(value, vars(value))
        elif getattr(value, "__slots__", None) and not _is_library(type(value).__module__):
            raise CaptureError(f"it uses `{name}`, whose __slots__ can't be watched")

    def _watch(self, owner: Any, members: Mapping[str, Any]) -> None:
        if not any(each.members is members for each in self.namespaces):
            self.namespaces.append(namespace := _Namespace(owner, members))
            self._follow(namespace)

    def _follow(self, namespace: "_Namespace") -> None:
        for key in namespace.watched(self.names):
            self._reach(namespace.before.get(key), key)

    def _find_change(self) -> str | None:
        for namespace in self.namespaces:
            if changed := namespace.changed(self.names):
                return changed[0]
        return next((name for name, container, items in self.containers if not _same(_items(container), items)), None)

    def _restore(self) -> None:
        for namespace in self.namespaces:
            namespace.restore(self.names)
        for _, container, items in self.containers:
            if not _same(_items(container), items):
                _refill(container, items)

    def _index(self) -> None:
        slots = [(each.members, key) for each in self.namespaces for key in each.watched(self.names)]
        self.getters, self.keys = [members.get for members, _ in slots], [key for _, key in slots]
        containers = [container for _, container, _ in self.containers]
        self.cells = [each for each in containers if isinstance(each, CellType)]
        self.sized = [each for each in containers if not isinstance(each, CellType)]
        self.views = [each.values() if isinstance(each, dict) else each for each in self.sized if each]
        self.sized += [each.members for each in self.namespaces]
        self.values, self.sizes = self._values(), self._sizes()

    def _values(self) -> list[Any]:
        return [*map(call, self.getters, self.keys), *chain(*self.views, *map(_items, self.cells))]

    def _sizes(self) -> list[int]:
        return list(map(len, self.sized))


class _Namespace:
    """The attributes of an object, a class or a module, with a copy of how they were."""

    def __init__(self, owner: Any, members: Mapping[str, Any]) -> None:
        self.owner, self.members, self.before = owner, members, dict(members)
        self.read_by_torch: set[str] = set()  # Its code isn't followed.
        if isinstance(owner, nn.Module):
            self.read_by_torch = {*MODULE_PARTS, "training"}
        if type(owner).__module__.startswith(("torch.nn", "torch.optim")):
            self.read_by_torch |= {key for key in members if not key.startswith("_")}

    def watched(self, names: set[str]) -> list[str]:
        return [key for key in {**self.before, **self.members} if key in names or key in self.read_by_torch]

    def changed(self, names: set[str]) -> list[str]:
        before, now = self.before, self.members
        return [key for key in self.watched(names) if not _same([before.get(key, MISSING)], [now.get(key, MISSING)])]

    def restore(self, names: set[str]) -> None:
        members: Any = self.members
        is_class = isinstance(self.owner, type)  # Its members are read-only.
        for key in self.changed(names):
            if key in self.before:
                (partial(setattr, self.owner) if is_class else members.__setitem__)(key, self.before[key])
            else:
                (partial(delattr, self.owner) if is_class else members.pop)(key)


def _parts(value: Any) -> list[Any]:
    """What code gets from a value without naming it."""
    if isinstance(value, dict | list | set | deque | CellType | tuple | frozenset):
        return _items(value)
    if isinstance(value, FunctionType):
        own = [] if _is_library_code(value) else [value.__closure__, value.__defaults__, value.__kwdefaults__]
        return [*own, getattr(value, "__wrapped__", None)]
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    return list(value.__mro__[1:]) if isinstance(value, type) else [type(value)]


def _items(container: Any) -> list[Any]:
    if isinstance(container, CellType):
        with suppress(ValueError):  # It is empty.
            return [container.cell_contents]
        return []
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    if isinstance(container, CellType):
        container.cell_contents = items[0] if items else None
        return
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True)))
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _same(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(
        a is b or (type(a) is type(b) and isinstance(a, PLAIN) and a == b) for a, b in zip(left, right, strict=True)
    )


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return (package in LIBRARIES and package != "__main__") or str(module).startswith(OWN_MACHINERY)


def _is_library_code(value: Any) -> bool:
    return isinstance(value, ModuleType | type | FunctionType) and _is_library(_home(value))


def _home(code: Any) -> str | None:
    return code.__name__ if isinstance(code, ModuleType) else code.__module__
