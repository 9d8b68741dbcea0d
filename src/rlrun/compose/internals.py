"""The few things that Hydra has no public interface for. Check this file when Hydra is upgraded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobRuntime
from hydra.version import VersionBase

__all__ = ["Callbacks", "current_hydra", "outcome_of", "setting_aside_callers_hydra", "swept_values"]


@contextmanager
def setting_aside_callers_hydra() -> Iterator[None]:
    """Hydra is one global object, and a program under `@hydra.main` has initialised it already."""
    callers = {kind: Singleton._instances.pop(kind, None) for kind in (GlobalHydra, JobRuntime, VersionBase)}
    try:
        yield
    finally:
        for kind, instance in callers.items():
            Singleton._instances.pop(kind, None)
            if instance:
                Singleton._instances[kind] = instance


def current_hydra() -> Any:
    """The object behind `@hydra.main`, whose `show_info` and `shell_completion` answer those flags."""
    return GlobalHydra.instance().hydra


def swept_values(override: Override) -> list[Any]:
    """As plain values: Hydra's own iterator wraps quoted text."""
    return [Override._convert_value(value) for value in override.sweep_iterator()]


def outcome_of(job: JobReturn) -> Any:
    """What it returned or raised. The public property raises that again, and writes to stderr."""
    return job._return_value
