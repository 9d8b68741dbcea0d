"""The ways a command can end early, and the wording that errors share."""

import difflib
import importlib
import signal
import sys
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """The user's input was refused. Exit status 2."""


class RunError(RuntimeError):
    """The work failed for a reason that the message explains in full. Exit status 1."""


class EnvFailure(RunError):
    """An env failed between two updates, so the run can still be saved. Any `__cause__` is what the env raised."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work, after saving. Exit status 128 + the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number


def is_explained(error: BaseException) -> bool:
    """Whether its message says all, so that it needs no traceback."""
    return isinstance(error, UsageError | RunError)


def message_of(error: BaseException) -> str:
    return str(error) if is_explained(error) else f"{type(error).__name__}: {error}"


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    match = nearest(word, choices)
    return f" Did you mean {match}?" if match else ""


def missing_extra(purpose: str, extra: str) -> UsageError:
    return UsageError(
        f"{purpose} needs the extra '{extra}'. Install it with:\n{sys.executable} -m pip install \"rlrun[{extra}]\""
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error
