"""The user's callbacks: building them, calling them, keeping their state, and what they see of their run."""

import io
import logging
import math
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import GeneratorType
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeGuard

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch

from rlrun.config.schema import Settings
from rlrun.config.secrets import reveal
from rlrun.envs.env_calls import Command
from rlrun.errors import RunError, UsageError, did_you_mean
from rlrun.experience.source import Commandable
from rlrun.nets.policy import Policy
from rlrun.runs import randomness
from rlrun.runs.checkpoints import is_storable
from rlrun.system.imports import call_target, is_trusted

log = logging.getLogger(__name__)


HOOKS = ("on_start", "on_update", "on_evaluation", "on_end")
CHANGED = "__changed_attributes__"  # in the state of a callback that has no `state_dict`
if TYPE_CHECKING:
    from rlrun.training.trainer import Trainer


class Callbacks:
    """Those that the settings name, followed by any objects that were given from Python."""

    def __init__(self, settings: Settings, objects: Sequence[object] = ()) -> None:
        with randomness.isolated(settings.seed, torch.device("cpu")):
            named = [call_target(each.target, "callbacks", (), reveal(each.arguments)) for each in settings.callbacks]
        self.by_name: dict[str, Any] = {}
        for callback in [*named, *objects]:
            _check(callback)
            # Without its module, which is another when a script's class is imported.
            name = type(callback).__name__
            twins = sum(type(each).__name__ == name for each in self.by_name.values())
            self.by_name[f"{name} {twins + 1}" if twins else name] = callback
        self.first_checksums = {name: _checksums(each) for name, each in self.by_name.items()}

    def having(self, hook: str) -> list[Any]:
        return [getattr(callback, hook) for callback in self.by_name.values() if hasattr(callback, hook)]

    def state_dict(self) -> dict[str, Any]:
        users = {name: each for name, each in self.by_name.items() if not is_trusted(type(each).__module__)}
        return {name: self._state_of(name, each) for name, each in users.items()}

    def _state_of(self, name: str, callback: Any) -> Any:
        """Without a `state_dict`, the attributes that have changed: their values if all are plain numbers."""
        if hasattr(callback, "state_dict"):
            return callback.state_dict()
        now, first = _checksums(callback), self.first_checksums[name]
        if not (changed := {key: each for key, each in now.items() if each != first.get(key)}):
            return None
        values = {key: getattr(callback, key) for key in changed}
        is_plain = all(each is None or isinstance(each, int | float | np.number) for each in values.values())
        return {CHANGED: changed, "values": values if is_plain else {}}

    def check_resumable(self, state: dict[str, Any]) -> None:
        """Objects from Python are not in config.yaml, so a resume may come without them."""
        way_out = "call rlrun.train again with the same arguments, out= and callbacks"
        for name in [name for name in state if name not in self.by_name]:
            if state[name] is not None and not _is_of_attributes(state[name]):
                raise UsageError(f"this run holds the state of the callback {name}.\nTo continue it, {way_out}.")
            log.warning("Going on without the callback %s, which was given from Python. To keep it, %s.", name, way_out)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, callback in self.by_name.items():
            if _is_of_attributes(saved := state.get(name)):
                self.first_checksums[name] |= dict.fromkeys(saved[CHANGED])
                for key, value in saved["values"].items():
                    setattr(callback, key, value)
            elif saved is not None:
                callback.load_state_dict(saved)

    def warn_of_lost_state(self, state: dict[str, Any]) -> None:
        """After a resume's `on_start`, which may rebuild attributes or reset them."""
        for name, callback in self.by_name.items():
            if _is_of_attributes(saved := state.get(name)):
                now = _checksums(callback)
                if lost := [key for key, each in saved[CHANGED].items() if now.get(key) != each]:
                    log.warning(
                        "This resume is not exact: the callback %s did not get back its %s. "
                        "Give it state_dict and load_state_dict.",
                        *(name, ", ".join(lost)),
                    )


def _is_of_attributes(state: Any) -> TypeGuard[dict[str, Any]]:
    return isinstance(state, dict) and CHANGED in state


class _ContentPickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        """Leaves out the run itself, and where a tensor is stored."""
        if isinstance(value, Run | TrainingEnvs | Policy):
            return "run"
        if isinstance(value, GeneratorType):
            return os.urandom(8)  # How far it has come can't be seen, so it counts as changed.
        return value.numpy(force=True).tobytes() if isinstance(value, torch.Tensor) else None


def _checksums(callback: Any) -> dict[str, int | None]:
    """Without a `state_dict`, one for each attribute that can be pickled, unlike a file or a connection."""
    checksums: dict[str, int | None] = {}
    names = [*getattr(callback, "__dict__", ()), *getattr(callback, "__slots__", ())]
    for key in () if hasattr(callback, "state_dict") else names:
        with suppress(Exception):
            value = getattr(callback, key)
            _ContentPickler(content := io.BytesIO()).dump(value.item() if isinstance(value, np.number) else value)
            checksums[key] = zlib.crc32(content.getvalue())
    return checksums


def _check(callback: object) -> None:
    if isinstance(callback, type):
        raise UsageError(f"callbacks: {callback.__name__} is a class. Give an object: {callback.__name__}().")
    name = type(callback).__name__
    if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
        raise UsageError(f"callbacks: {name} needs both state_dict and load_state_dict, or neither.")
    strays = [each for each in dir(type(callback)) if each.startswith("on_") and each not in HOOKS]
    if not any(hasattr(callback, each) for each in (*HOOKS, "state_dict")):
        raise UsageError(f"callbacks: {name} has none of the methods {', '.join(HOOKS)}.")
    for stray in strays:
        log.warning("rlrun never calls %s.%s.%s", name, stray, did_you_mean(stray, HOOKS))


class TrainingEnvs:
    """The methods of Gymnasium's vector envs, for all of a run's training envs, wherever they are."""

    def __init__(self, source: Commandable, count: int) -> None:
        self._source, self._count = source, count

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Call a method of each env. An attribute that is no method gives its value."""
        if name in ("reset", "step", "close"):
            raise RunError(f"run.envs.call('{name}') would break the episodes that are being collected")
        command = Command(name, arguments, keywords, is_storable=is_storable((arguments, keywords)))
        return tuple(self._source.command([command] * self._count))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or a tuple has a value for each env. Anything else is the value for all."""
        values = values if isinstance(values, list | tuple) else [values] * self._count
        if len(values) != self._count:
            raise ValueError(f"run.envs.set_attr('{name}') got {len(values)} values for {self._count} envs.")
        existed = self._source.command([Command(name, (each,), {}, True, is_storable(each)) for each in values])
        if not all(existed):
            log.warning("run.envs.set_attr: the env had no attribute '%s'. Is that the name that it reads?", name)


class Run:
    """The argument of a callback's methods."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self.folder: Path = trainer.recorder.folder.path
        self.policy: Policy = trainer.policy
        self.envs = TrainingEnvs(trainer.learner.source, trainer.settings.env.num_envs)

    @property
    def step(self) -> int:
        return self._trainer.step

    @property
    def progress(self) -> float:
        """From 0 to 1 over `schedule_steps`."""
        return min(1.0, self.step / self._trainer.settings.schedule_steps)

    @property
    def metrics(self) -> dict[str, float]:
        """Those of the last update, and the means of the latest training episodes."""
        return self._trainer.recorder.with_episodes(self._trainer.last_metrics)

    def log(self, values: Mapping[str, SupportsFloat]) -> None:
        """Put numbers in the next row of metrics. A name's latest value counts."""
        for name, value in values.items():
            if not isinstance(name, str) or name in ("step", "seconds"):
                raise RunError(f"run.log: {name!r} can't be the name of a metric")
            if not (isinstance(value, SupportsFloat) and math.isfinite(value)):
                raise RunError(f"run.log: {name} is {value!r}, and not a finite number")
            self._trainer.recorder.totals[name] = float(value), 1

    def stop(self) -> None:
        """End training here. The run is then evaluated, and counts as finished."""
        self._trainer.is_stopped = True
