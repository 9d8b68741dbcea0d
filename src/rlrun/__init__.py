"""rlrun's Python interface: `train` and `load`. They import torch only when called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlrun.agent import Agent

__all__ = ["load", "train"]


def train(arguments: Sequence[str] | Mapping[Any, Any], *, callbacks: Sequence[object] = ()) -> Path:
    """Train as the command line would, for example on `["algo=ppo", "env=CartPole-v1"]`.

    A mapping or a `DictConfig` is read as a config file would be. Returns the run's folder, or the sweep's.
    `callbacks` are objects, called after those that the settings name. Raises `ValueError` if the input is refused.
    """
    from rlrun.cli import train as command
    from rlrun.runs.console import show_messages

    if isinstance(arguments, str):
        raise ValueError(f"rlrun.train takes a list of arguments, such as {arguments.split()}.")
    if not isinstance(callbacks, list | tuple):
        raise ValueError("rlrun.train takes a list of callbacks: callbacks=[MyCallback()].")
    show_messages()
    return command.train(command.request_from(arguments), callbacks).absolute()


def load(run: str | os.PathLike[str], checkpoint: str | int = "last") -> "Agent":
    """A run's policy, on the CPU. `checkpoint` is "last", "best", or the step of a kept policy."""
    from rlrun.agent import Agent, SavedPolicy
    from rlrun.runs.console import show_messages

    show_messages()
    return Agent(SavedPolicy(Path(run), checkpoint))
