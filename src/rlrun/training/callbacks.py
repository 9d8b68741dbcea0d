"""The user's callbacks: building them, calling them, and keeping their state."""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from rlrun.config.schema import Settings
from rlrun.config.secrets import reveal
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs import randomness
from rlrun.system.imports import call_target, is_trusted

log = logging.getLogger(__name__)

HOOKS = ("on_start", "on_update", "on_evaluation", "on_end")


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

    def having(self, hook: str) -> list[Any]:
        return [getattr(callback, hook) for callback in self.by_name.values() if hasattr(callback, hook)]

    def state_dict(self) -> dict[str, Any]:
        users = {name: each for name, each in self.by_name.items() if not is_trusted(type(each).__module__)}
        return {name: each.state_dict() if hasattr(each, "state_dict") else None for name, each in users.items()}

    def check_resumable(self, state: dict[str, Any]) -> None:
        """Objects from Python are not in config.yaml, so a resume may come without them."""
        way_out = "call rlrun.train again with the same arguments, out= and callbacks"
        for name in [name for name in state if name not in self.by_name]:
            if state[name] is not None:
                raise UsageError(f"this run holds the state of the callback {name}.\nTo continue it, {way_out}.")
            log.warning("Going on without the callback %s, which was given from Python. To keep it, %s.", name, way_out)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, callback in self.by_name.items():
            if state.get(name) is not None:
                callback.load_state_dict(state[name])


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
