"""Callbacks' commands to an env, and the state that an env carries from one episode to the next."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Protocol, runtime_checkable

import gymnasium as gym

from rlrun.envs.interface import layers
from rlrun.envs.vector import FirstOfBatch, members
from rlrun.envs.watchdog import watchdog
from rlrun.errors import UsageError, did_you_mean

log = logging.getLogger(__name__)

CALLS_REMEMBERED = 1000  # of each method

# The `state_dict` of each layer that has one, and the commands that led there. None if there is neither.
EnvState = dict[str, Any] | None


class Command(NamedTuple):
    """Read an env's attribute, and call it if it is a method; or set it to `arguments[0]`, and say if it existed."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    sets: bool = False
    is_storable: bool = True  # in a checkpoint


@runtime_checkable
class Steerable(Protocol):
    """What a batch of envs may offer besides `Envs`. Each argument and result has an entry for each env."""

    def command(self, commands: Sequence[Command]) -> list[Any]: ...

    def states(self) -> list[EnvState]: ...

    def load_states(self, states: Sequence[EnvState]) -> None: ...


class Steering:
    """Carries out commands on one env, and remembers enough of them to bring a new env to the same state."""

    def __init__(self, env: Any) -> None:
        self.layers = list(_layers(env))
        self.stateful = [layer for layer in self.layers if _has_state(layer)]
        self.count = 0  # Commands are numbered, so that none is repeated on an env that has had it.
        self.remembered: dict[str, deque[tuple[int, Command]]] = {}
        self.unstorable: set[str] = set()

    def carry_out(self, command: Command, number: int | None = None) -> Any:
        if isinstance(self.layers[-1], gym.vector.AsyncVectorEnv):
            raise UsageError("run.envs can't reach into an AsyncVectorEnv. Give a plain env, and use env.workers.")
        name = command.name
        owner = next((layer for layer in self.layers if hasattr(layer, name)), self.layers[-1])
        if command.sets:
            result: Any = hasattr(owner, name)
            setattr(owner, name, *command.arguments)
        elif not hasattr(owner, name):
            raise AttributeError(f"the env has no attribute '{name}'.{did_you_mean(name, dir(owner))}")
        elif callable(result := getattr(owner, name)):
            kept = deepcopy(command) if command.is_storable else command
            result, command = result(*command.arguments, **command.keywords), kept
        else:
            return result
        self.count = number or self.count + 1
        if command.is_storable:
            # Calls may add up, as `harder()` would, and only a `state_dict` can tell what they have added up to.
            needed = 1 if command.sets or _has_state(owner) else CALLS_REMEMBERED
            self.remembered.setdefault(name, deque(maxlen=needed)).append((self.count, deepcopy(command)))
            self.unstorable.discard(name)
        else:
            self.remembered.pop(name, None)
            self.unstorable.add(name)
        return result

    def state(self) -> EnvState:
        if not (self.stateful or self.count):
            return None
        commands = sorted(each for commands in self.remembered.values() for each in commands)
        return {"layers": [deepcopy(layer.state_dict()) for layer in self.stateful], "commands": commands}

    def load(self, state: dict[str, Any]) -> None:
        for number, command in state["commands"]:
            if number > self.count:
                self.carry_out(Command(*deepcopy(command)), number)
        for layer, saved in zip(self.stateful, state["layers"], strict=False):  # The env may have gained one since.
            layer.load_state_dict(deepcopy(saved))


def close_env(env: Any) -> None:
    """Nothing depends on a clean close, so its failure must not cost a result."""
    try:
        with watchdog:
            env.close()
    except Exception as error:
        log.warning("The env's close() raised %s: %s", type(error).__name__, error)


def _layers(env: Any) -> Iterator[Any]:
    """Also through a vector env that stands in for a plain one, down to the first env that it holds."""
    yield from layers(env)
    if isinstance(inner := env.unwrapped, FirstOfBatch):
        yield from _layers(members(inner.batch.env)[0])


def _has_state(layer: object) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")
