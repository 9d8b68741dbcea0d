"""Envs that only the calling program knows: a factory passed to `rlrun.train`, or an id that it registered.

Whoever starts another process for a run hands it a `Parcel`, which that process opens before it makes the env.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlrun.errors import UsageError

Factory = Callable[..., Any]

_in_use: dict[str, Factory | None] = {}  # by id, as settings hold nothing but plain data
_trained: dict[Path, Factory] = {}  # by the folder of the run or sweep, for `Agent.make_env`


@contextmanager
def providing(env_id: str, factory: Factory | None) -> Iterator[None]:
    before, _in_use[env_id] = _in_use.get(env_id), factory
    try:
        yield
    finally:
        _in_use[env_id] = before


def lookup(env_id: str) -> Factory | None:
    return _in_use.get(env_id)


def remember(folder: Path, factory: Factory) -> None:
    _trained[folder.resolve()] = factory


def factory_of(run: Path) -> Factory | None:
    """If this program trained that run."""
    return next((_trained[each] for each in (run.resolve(), *run.resolve().parents) if each in _trained), None)


def require_portable(env_id: str, key: str) -> None:
    """Before `key` starts processes that need the env."""
    try:
        cloudpickle.dumps(_in_use.get(env_id))
    except Exception as error:
        raise UsageError(
            f"{key} needs the env's factory in other processes, but it can't be pickled: {error}.\n"
            "Create such objects inside the factory, or move it to a module and use env=my_module:make_env."
        ) from error


@dataclass(frozen=True)
class Parcel:
    """An env's factory or registration, pickled, so that its modules are imported only when it is opened."""

    env_id: str
    content: bytes

    @staticmethod
    def of(env_id: str) -> "Parcel":
        try:
            return Parcel(env_id, cloudpickle.dumps(_in_use.get(env_id) or _own_registration(env_id)))
        except Exception:  # The other process may be able to do without, and otherwise says what it lacks.
            return Parcel(env_id, pickle.dumps(None))

    def open(self) -> None:
        value = pickle.loads(self.content)
        if isinstance(value, EnvSpec):
            gym.registry[self.env_id] = value
        else:
            _in_use[self.env_id] = value

    def open_for(self, build: Callable[..., Any], *arguments: Any) -> Any:
        """As the first thing that a child process does."""
        self.open()
        return build(*arguments)


def _own_registration(env_id: str) -> EnvSpec | None:
    spec = gym.registry.get(env_id)
    if spec is None or str(spec.entry_point).startswith(("gymnasium.", "ale_py", "rlrun.")):
        return None
    creator: Any = spec.entry_point
    if str(creator).startswith("__main__:"):
        creator = load_env_creator(creator)
    return replace(spec, entry_point=creator)
