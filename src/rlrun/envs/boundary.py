"""The boundary around an env's code. What it does to the process holds within its calls, and never reaches the run."""

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` takes fifty times as long.
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from threading import get_ident
from time import monotonic, sleep
from typing import Any

import numpy as np

from rlrun.envs.batch import SeedKey, episode_seed
from rlrun.envs.randomness import WATCHED_CALLS, EnvRandomness
from rlrun.system.signals import PARENTS_SIGNALS

log = logging.getLogger(__name__)

SECONDS_BEFORE_A_WARNING = 30.0
FRAMES_SHOWN = 6
BEFORE_ANY_EPISODE = 2**31


@dataclass(eq=False)
class _Setting:
    """A part of the process's state."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    is_cheap: bool = True  # to read at every step
    is_kept: bool = True  # The env's value comes back for its next call.
    initial: Any = None  # for when the env itself imports the library


def _folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109 (A Path takes five times as long.)
    except FileNotFoundError:
        return None


def _change_folder(folder: str | None) -> None:
    with suppress(FileNotFoundError):  # An env may delete its own.
        os.chdir(folder or "")


def _set_handlers(handlers: list[Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in zip(PARENTS_SIGNALS, handlers, strict=True):
            if handler is not None:
                _signal.signal(number, handler)


_LOGGER = logging.getLogger("rlrun")


def _logging() -> tuple[Any, ...]:
    return _LOGGER.manager.disable, _LOGGER.level, _LOGGER.disabled, _LOGGER.propagate, _LOGGER.handlers[:]


def _set_logging(values: tuple[Any, ...]) -> None:
    least_level, _LOGGER.level, _LOGGER.disabled, _LOGGER.propagate, _LOGGER.handlers = values
    for name, logger in list(_LOGGER.manager.loggerDict.items()):
        if name.startswith("rlrun.") and isinstance(logger, logging.Logger):
            logger.level, logger.disabled, logger.propagate = logging.NOTSET, False, True
    logging.disable(least_level)


_HANDLERS = _Setting(lambda: [*map(_signal.getsignal, PARENTS_SIGNALS)], _set_handlers, is_kept=False)
_WITHOUT_TORCH = [
    _Setting(_folder, _change_folder),
    _HANDLERS,
    _Setting(_logging, _set_logging, is_kept=False),
    _Setting(np.geterr, lambda modes: np.seterr(**modes), is_cheap=False),
]


@cache
def _with_torch() -> list[_Setting]:
    import torch

    def set_device(device: torch.device) -> None:
        torch.set_default_device(None if device.type == "cpu" else device)  # Naming the CPU would slow each operation.

    return [
        *_WITHOUT_TORCH,
        _Setting(torch.get_default_dtype, torch.set_default_dtype, initial=torch.float32),
        _Setting(torch.is_grad_enabled, torch.set_grad_enabled, initial=True),
        _Setting(torch.get_default_device, set_device, is_cheap=False, initial=torch.device("cpu")),
        _Setting(torch.get_num_threads, torch.set_num_threads, is_cheap=False),
    ]


def _settings() -> list[_Setting]:
    return _with_torch() if "torch" in sys.modules else _WITHOUT_TORCH


class Boundary:
    """Within `with`, an env has its own folder, torch defaults and random generators, and sees no arguments.

    Afterwards these, signal handlers and logging are as they were. A call that takes too long shows where it is.
    Once `WATCHED_CALLS` have shown what the env changes, only that and what is cheap is watched. A batch has a
    boundary for the latter, so that those of its envs, which are `is_nested`, needn't.
    """

    def __init__(self, own: dict[_Setting, Any] | None = None, randomness: EnvRandomness | None = None) -> None:
        self.own = {} if own is None else own  # the env's values of the settings that it has changed
        self.randomness, self.is_nested, self.drew_when_built = randomness, False, False
        self.calls, self.watched = 0, _settings()
        self.outside: list[tuple[list[str], list[Any]]] = []

    def __enter__(self) -> None:
        if self.watched:
            self.outside.append((sys.argv, [each.get() for each in self.watched]))
            sys.argv = sys.argv[:1]
            for setting, value in self.own.items():
                setting.set(value)
        if self.randomness:
            self.randomness.swap_in()
        watchdog.calls[get_ident()] = monotonic()

    def __exit__(self, *exception: object) -> None:
        if self.randomness:
            self.randomness.swap_out()
        if self.watched:
            watchdog.calls.pop(get_ident(), None)
            self._restore()

    def _restore(self) -> None:
        sys.argv, before = self.outside.pop()
        if self.calls < WATCHED_CALLS:
            self.watched = _settings()
            before += [each.get() if each.initial is None else each.initial for each in self.watched[len(before) :]]
        now = [each.get() for each in self.watched]
        if self.own or now != before:
            for setting, usual, value in zip(self.watched, before, now, strict=True):
                if value != usual:
                    setting.set(usual)
                if setting.is_kept and (value != usual or setting in self.own):
                    self.own[setting] = value
        if self.calls < WATCHED_CALLS and not self.outside:
            self.calls += 1
            if self.calls == WATCHED_CALLS:
                always = [] if self.is_nested else [each for each in self.watched if each.is_cheap]
                self.watched = [each for each in self.watched if each in self.own or each in always]

    def aside(self) -> "Boundary":
        """For a call that must not move the env's generators, such as drawing it or asking for its state."""
        return Boundary(self.own)

    def seed(self, seed: int) -> None:
        """Within `with`, before a reset."""
        if self.randomness:
            self.randomness.seed(seed)

    def build(self, make: Callable[[], Any], copy: SeedKey) -> Any:
        """Each copy draws from a seed of its own, so that they don't move in step."""
        watchdog.start()
        with _reinstalling_handlers(), self:
            self.seed(episode_seed(copy, BEFORE_ANY_EPISODE))
            env = make()
        if self.randomness:
            self.drew_when_built = self.randomness.adopt(env)
        return env

    def close(self, env: Any) -> None:
        with self.aside():
            close_env(env)


_changed_by_imports: dict[str, dict[_Setting, Any]] = {}


@contextmanager
def importing(env_id: str) -> Iterator[dict[_Setting, Any]]:
    """A module runs once, so what it changes is kept for all its envs. Gives those changes."""
    own = _changed_by_imports.setdefault(env_id.rpartition(":")[0] or env_id, {})
    with _reinstalling_handlers(), Boundary(own):
        yield own


@contextmanager
def _reinstalling_handlers() -> Iterator[None]:
    """Python doesn't see one that a C library installs."""
    handlers = [each if callable(each) else None for each in _HANDLERS.get()]
    try:
        yield
    finally:
        _set_handlers(handlers)


def close_env(env: Any) -> None:
    """Nothing depends on a clean close, so its failure must not cost a result."""
    try:
        env.close()
    except Exception as error:
        log.warning("The env's close() raised %s: %s", type(error).__name__, error)


class _Watchdog:
    """Warns, once for each place, when a call takes too long."""

    def __init__(self) -> None:
        self.seconds = SECONDS_BEFORE_A_WARNING
        self.calls: dict[int, float] = {}  # when each thread's call began
        self.places: set[str] = set()
        self.thread: threading.Thread | None = None

    def start(self) -> None:
        if self.thread is None:
            self.thread = threading.Thread(target=self._watch, daemon=True)
            self.thread.start()

    def _watch(self) -> None:
        while True:
            sleep(min(1, self.seconds / 4))
            for thread, began in self.calls.copy().items():
                seconds = monotonic() - began
                if seconds > self.seconds:
                    self.calls.pop(thread, None)
                    self._warn(thread, seconds)

    def _warn(self, thread: int, seconds: float) -> None:
        place = "".join(traceback.format_stack(sys._current_frames().get(thread), FRAMES_SHOWN)).rstrip()
        if place not in self.places:
            self.places.add(place)
            log.warning("The env has not answered for %.0f seconds. It is at:\n%s", seconds, place)


watchdog = _Watchdog()
