"""Callbacks' commands to an env, and the state that an env carries from one episode to the next."""

import pickle
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym

from rlrun.envs.boundary import Boundary
from rlrun.errors import UsageError, did_you_mean

MOST_BYTES = 1_000_000  # of the calls that are remembered so that a resume can repeat them
BYTES_OF_A_CALL = 400  # besides its arguments
CALLS_IN_OLDER_STATES = 1000  # of each method, at most

# The `state_dict` of each layer that has one, and the commands that led there. None if there is neither.
EnvState = dict[str, Any] | None


class Command(NamedTuple):
    """Read an env's attribute, and call it if it is a method; or set it to `arguments[0]`, and say if it existed."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    sets: bool = False
    is_storable: bool = True  # in a checkpoint

    @property
    def pickled(self) -> bytes:
        return pickle.dumps((self.arguments, self.keywords))


class Member:
    """One env of a batch, or a vector env that is one object for all `indices` of the run.

    It carries out commands, and remembers enough of them to bring a new env to the same state. Of an attribute, or
    a method of a layer with a `state_dict`, that is the latest. Other calls may add up, as `harder()` would, so all
    are remembered, with the numbers that they have changed. Past `MOST_BYTES`, only a method's latest call is.
    """

    def __init__(self, layers: Sequence[Any], indices: range, boundary: Boundary) -> None:
        self.layers, self.indices, self.boundary = layers, indices, boundary
        self.stateful = [layer for layer in layers if _has_state(layer)]
        self.count = 0  # Commands are numbered, so that none is repeated on an env that has had it.
        self.latest: dict[str, tuple[int, Command]] = {}
        self.calls: dict[str, list[tuple[Command, int, int, int]]] = {}  # with the start, stop and step of numbers
        self.bytes: Counter[str] = Counter()
        self.changed: dict[tuple[int, str], None] = {}  # the layer and name of each number that a call has changed
        self.forgotten: set[str] = set()
        self.unstorable: set[str] = set()

    def obey(self, commands: Sequence[Command]) -> list[Any]:
        """Given a command for each env of the run, gives a result for each of its own."""
        own = commands[self.indices.start : self.indices.stop]
        if len(own) > 1 and len({repr(each.arguments) for each in own}) > 1:
            raise UsageError("this vector env is one object, so run.envs.set_attr takes one value for all its envs.")
        return [self.carry_out(own[0])] * len(own)

    def carry_out(self, command: Command, number: int | None = None) -> Any:
        """`command` is kept as it is, and the env gets a copy."""
        if isinstance(self.layers[-1], gym.vector.AsyncVectorEnv):
            raise UsageError("run.envs can't reach into an AsyncVectorEnv. Give a plain env, and use env.workers.")
        name, arguments, keywords, *_ = deepcopy(command) if command.is_storable else command
        with self.boundary:
            owner = next((layer for layer in self.layers if hasattr(layer, name)), self.layers[-1])
            before = self._numbers()
            if command.sets:
                result: Any = hasattr(owner, name)
                setattr(owner, name, *arguments)
            elif not hasattr(owner, name):
                raise AttributeError(f"the env has no attribute '{name}'.{did_you_mean(name, dir(owner))}")
            elif callable(result := getattr(owner, name)):
                result = result(*arguments, **keywords)
            else:
                return result
        self.count = number or self.count + 1
        if not command.is_storable:
            self.latest.pop(name, None)
            self.calls.pop(name, None)
            self.unstorable.add(name)
            return result
        self.unstorable.discard(name)
        self.latest[name] = self.count, command
        if not (command.sets or _has_state(owner)):
            self.changed |= {key: None for key, value in self._numbers().items() if before.get(key) != value}
            self._remember(command)
        return result

    def _remember(self, command: Command) -> None:
        if command.name in self.forgotten:
            return
        calls, pickled = self.calls.setdefault(command.name, []), command.pickled
        if calls and calls[-1][0].pickled == pickled:  # The same call at even intervals takes no more room.
            _, start, stop, step = calls[-1]
            if stop == start + 1 or self.count == stop - 1 + step:
                calls[-1] = command, start, self.count + 1, self.count - stop + 1
                return
        calls.append((command, self.count, self.count + 1, 1))
        if len(calls) > 1:
            self.bytes[command.name] += len(pickled) + BYTES_OF_A_CALL
        if self.bytes.total() > MOST_BYTES:
            ((name, _),) = self.bytes.most_common(1)
            self.calls.pop(name, None)
            del self.bytes[name]
            self.forgotten.add(name)

    def _numbers(self) -> dict[tuple[int, str], float]:
        attributes = enumerate(getattr(layer, "__dict__", {}) for layer in self.layers)
        return {
            (index, name): value
            for index, values in attributes
            for name, value in values.items()
            if isinstance(value, int | float)
        }

    def all_calls(self) -> list[tuple[Command, int, int, int]]:
        return [each for calls in self.calls.values() for each in calls]

    def state(self, with_calls: bool = True) -> EnvState:
        """A state without its calls can be loaded with those of any later one."""
        if not (self.stateful or self.count):
            return None
        state: dict[str, Any] = {"layers": [], "commands": sorted(self.latest.values()), "count": self.count}
        if self.stateful:
            with self.boundary.aside():
                state["layers"] = [deepcopy(layer.state_dict()) for layer in self.stateful]
        if self.changed:
            state["numbers"] = [(*key, value) for key, value in self._numbers().items() if key in self.changed]
        if self.forgotten:
            state["forgotten"] = sorted(self.forgotten)
        return state | {"calls": self.all_calls()} if with_calls else state

    def load(self, state: EnvState) -> None:
        if state is None:
            return
        self.forgotten.update(forgotten_calls(state))
        commands = dict(state["commands"])
        for command, *numbers in state.get("calls", ()):
            commands |= {number: command for number in range(*numbers) if self.count < number <= state["count"]}
        for number in sorted(number for number in commands if number > self.count):
            self.carry_out(Command(*commands[number]), number)
        for index, name, value in state.get("numbers", ()):
            self.changed[index, name] = None
            setattr(self.layers[index], name, value)
        with self.boundary.aside():
            for layer, saved in zip(self.stateful, state["layers"], strict=False):  # The env may have gained one since.
                layer.load_state_dict(deepcopy(saved))

    def states(self) -> dict[int, EnvState]:
        """By its index in the run, if it has one."""
        return {self.indices.start: state} if (state := self.state()) else {}

    def load_states(self, states: dict[int, EnvState]) -> None:
        self.load(states.get(self.indices.start))


def forgotten_calls(state: EnvState) -> list[str]:
    """The methods of which it lacks some calls."""
    if state is None:
        return []
    counts = Counter(command[0] for _, command in state["commands"])
    return state.get("forgotten", [name for name, count in counts.items() if count >= CALLS_IN_OLDER_STATES])


def _has_state(layer: object) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")
