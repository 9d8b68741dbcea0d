"""rlrun's Python interface: `train` and `load`. They import torch only when called."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlrun.agent import Agent

__all__ = ["load", "train"]


def train(
    arguments: Sequence[str] | Mapping[Any, Any],
    *,
    env: Callable[..., Any] | None = None,
    callbacks: Sequence[object] = (),
) -> Path:
    """Train as the command line would, for example on `["algo=ppo", "env=CartPole-v1"]`.

    A mapping or a `DictConfig` is read as a config file would be. Returns the run's folder, or the sweep's.
    `env` is a class or function that makes an env, in place of an id. `callbacks` are objects, called after those
    that the settings name. Raises `ValueError` if the input is refused.
    """
    import multiprocessing

    from rlrun.cli import train as command
    from rlrun.compose.trust import Consent, consenting, split_trust
    from rlrun.runs.console import show_messages

    if isinstance(arguments, str):
        raise ValueError(f"rlrun.train takes a list of arguments, such as {arguments.split()}.")
    if not isinstance(callbacks, list | tuple):
        raise ValueError("rlrun.train takes a list of callbacks: callbacks=[MyCallback()].")
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise RuntimeError(
            "a subprocess imported the script, which called rlrun.train again. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    show_messages()
    consent, arguments = (Consent(), arguments) if isinstance(arguments, Mapping) else split_trust(map(str, arguments))
    with consenting(consent):
        request = command.request_from(arguments)
        folder = command.train(request, callbacks) if env is None else command.train_on(env, request, callbacks)
    return folder.absolute()


def load(run: str | os.PathLike[str], checkpoint: str | int = "last", trust: bool = False) -> "Agent":
    """A run's policy, on the CPU. `checkpoint` is "last", "best", or the step of a kept policy.

    `trust` lets someone else's run import the code that it names, and any run use the code that it stored.
    """
    from rlrun.agent import Agent, SavedPolicy
    from rlrun.compose.trust import Consent, consenting
    from rlrun.runs.console import show_messages

    show_messages()
    with consenting(Consent(trust is True)):
        return Agent(SavedPolicy(Path(run), checkpoint, needs_env=False))
