"""rlrun's Python interface: `train` and `load`. They import torch only when called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlrun.agent import Agent

__all__ = ["load", "train"]


def train(arguments: Sequence[str]) -> Path:
    """Train as the command line would, for example on `["algo=ppo", "env=CartPole-v1"]`.

    Returns the run's folder, or with `-m` the sweep's. Raises `ValueError` if the input is refused.
    """
    from rlrun.cli import commands
    from rlrun.runs.console import show_messages

    if isinstance(arguments, str):
        raise ValueError(f"rlrun.train takes a list of arguments, such as {arguments.split()}.")
    show_messages()
    return commands.train(commands.parse_training(list(map(str, arguments)))).absolute()


def load(run: str | os.PathLike[str], checkpoint: str | int = "last") -> "Agent":
    """A run's policy, on the CPU. `checkpoint` is "last", "best", or the step of a kept policy."""
    from rlrun.agent import Agent, SavedPolicy
    from rlrun.runs.console import show_messages

    show_messages()
    return Agent(SavedPolicy(Path(run), checkpoint))
