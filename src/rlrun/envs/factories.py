"""Envs that only the calling program knows: a factory passed to `rlrun.train`, or an id that it registered.

They travel to a run's other processes inside its pickled `EnvSettings`, and to a sweep's jobs as `Parcels`.
"""

import copyreg
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlrun.config.schema import EnvSettings
from rlrun.errors import UsageError

Factory = Callable[..., Any]
Parcels = dict[str, bytes]  # a pickled factory or EnvSpec for each id

_factories: dict[str, Factory] = {}  # by id, while they are in use
_received: Parcels = {}  # from the process that started this one
_trained: dict[Path, Factory] = {}  # by the folder of the run or sweep


@contextmanager
def providing(env_id: str, factory: Factory | None) -> Iterator[None]:
    before = dict(_factories)
    _received.pop(env_id, None)
    _factories.update({env_id: factory} if factory else {})
    try:
        yield
    finally:
        _factories.clear()
        _factories.update(before)


def remember(folder: Path, factory: Factory) -> None:
    _trained[folder.resolve()] = factory


def factory_of(run: Path) -> Factory | None:
    """If this program trained that run."""
    return next((_trained[each] for each in (run.resolve(), *run.resolve().parents) if each in _trained), None)


def lookup(env_id: str) -> Factory | None:
    """The factory with this id. An id that another process registered is registered here too."""
    if env_id in _received:
        value = pickle.loads(_received.pop(env_id))
        if isinstance(value, EnvSpec):
            gym.registry.setdefault(env_id, value)
        else:
            _factories[env_id] = value
    return _factories.get(env_id)


def require_portable(env_id: str, key: str) -> None:
    """Before `key` starts processes that need the env."""
    try:
        cloudpickle.dumps(_factories.get(env_id))
    except Exception as error:
        raise UsageError(
            f"{key} needs the env's factory in other processes, but it can't be pickled: {error}.\n"
            "Create such objects inside the factory, or move it to a module and use env=my_module:make_env."
        ) from error


def parcels_for(env_ids: Iterable[str]) -> Parcels:
    """What another process needs in order to make these envs."""
    parcels = {}
    for env_id in set(env_ids):
        spec = gym.registry.get(env_id)
        with suppress(Exception):  # That process may be able to do without, and otherwise says what it lacks.
            if env_id in _received:
                parcels[env_id] = _received[env_id]
            elif env_id in _factories:
                parcels[env_id] = cloudpickle.dumps(_factories[env_id])
            elif spec and not str(spec.entry_point).startswith(("gymnasium.", "ale_py", "rlrun.")):
                creator: Any = spec.entry_point
                if str(creator).startswith("__main__:"):
                    creator = load_env_creator(creator)
                parcels[env_id] = cloudpickle.dumps(replace(spec, entry_point=creator))
    return parcels


def receive(parcels: Parcels) -> None:
    """They are opened later, when their modules can be imported."""
    _received.update(parcels)


def _unpickle(state: dict[Any, Any], parcels: Parcels) -> EnvSettings:
    receive(parcels)
    settings = EnvSettings.__new__(EnvSettings)
    settings.__setstate__(state)
    return settings


def _reduce(settings: EnvSettings) -> tuple[Any, ...]:
    return _unpickle, (settings.__getstate__(), parcels_for([settings.id]))


copyreg.pickle(EnvSettings, _reduce)
