"""The agents of a game as plain data, and the one pair of spaces in which a single network plays them all.

Where the agents' spaces differ, each distinct space gets a part of its own, named after the first agent that has it.
Discrete actions instead become one range, of which a mask allows each agent its own stretch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete
from numpy.typing import NDArray

from rlrun.envs.actions import Actions, describe_actions
from rlrun.envs.masks import MASK, Masks
from rlrun.envs.parts import Part
from rlrun.errors import UsageError, did_you_mean

AGENT, STATE, OWN = "agent_index", "env_state", "own"  # parts of the common observation
AGENT_PART = f"observation.{AGENT}"


@dataclass(frozen=True)
class Seat:
    """One of a game's possible agents."""

    name: str
    observation_key: str | None  # the part that holds its observation; None: its Dict's parts stand as they are
    action_key: str | None  # the part that holds its action; None: the whole action is its own
    actions: Actions  # its own


@dataclass(frozen=True)
class Roster:
    """Translates between an agent's own spaces and the common ones."""

    seats: tuple[Seat, ...]
    actions: Actions  # the common ones

    def index(self, name: Any) -> int:
        names = [seat.name for seat in self.seats]
        if str(name) not in names:
            raise UsageError(
                f"name={name!r} should be the agent that acts: {', '.join(names)}.{did_you_mean(str(name), names)}"
            )
        return names.index(str(name))

    def view(self, index: int, observation: Any, info: dict[str, Any], state: Any = None) -> tuple[Any, dict[str, Any]]:
        """An agent's observation and info in the common form. It lacks the parts of other agents."""
        seat = self.seats[index]
        own = observation if seat.observation_key is None else {seat.observation_key: observation}
        has_mask = isinstance(observation, Mapping) and MASK in observation
        mask = info.get(MASK, observation[MASK] if has_mask else None)
        if self.needs_masks:
            info = {**info, MASK: self._flags(seat, mask)}
        elif has_mask and seat.observation_key:
            info = {**info, MASK: mask}
        return {**own, AGENT: index, STATE: state}, info

    def own_action(self, index: int, action: Any) -> Any:
        key = self.seats[index].action_key
        return action if key is None else action[key]

    def common_action(self, index: int, action: Any) -> Any:
        key = self.seats[index].action_key
        return action if key is None else {key: action}

    def own_parts(self, index: int, parts: Sequence[Part]) -> list[Part]:
        """As they lie within that agent's own observation."""
        if key := self.seats[index].observation_key:
            return [replace(part, path=part.path[1:]) for part in parts if part.path[0] == key]
        return [part for part in parts if part.path[0] not in (AGENT, STATE)]

    def is_anothers(self, part: Part, observation: Any) -> bool:
        """Whether the agent whose common observation this is has no such part."""
        key = self.seats[observation[AGENT]].observation_key
        return key is not None and part.path[0] != key

    def __str__(self) -> str:
        return ", ".join(f"{seat.name} ({seat.actions})" for seat in self.seats)

    @cached_property
    def needs_masks(self) -> bool:
        return self.actions.kind != "Box" and any(seat.actions != self.actions for seat in self.seats)

    def _flags(self, seat: Seat, mask: Any) -> NDArray[np.bool_]:
        """Other agents' choices are held at their first value, so that they add no noise to the policy's gradient."""
        if seat.action_key is None:
            flags, first = np.zeros(self.actions.sizes[0], bool), int(seat.actions.low[0] - self.actions.low[0])
            flags[first : first + seat.actions.sizes[0]] = Masks().read(None, {MASK: mask}, seat.actions)
            return flags
        return np.concatenate(
            [
                Masks().read(None, {MASK: mask}, child)
                if key == seat.action_key
                else np.concatenate([np.arange(size) == 0 for size in child.sizes])
                for key, child in self.actions.items()
                if child.kind != "Box"
            ]
        )

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Roster":
        seats = tuple(Seat(**seat | {"actions": Actions.from_dict(seat["actions"])}) for seat in data["seats"])
        return Roster(seats, Actions.from_dict(data["actions"]))


def common_spaces(env: Any, state_space: gym.Space[Any] | None) -> tuple[Roster, Dict, gym.Space[Any]]:
    """Of a PettingZoo env: its roster, and the spaces of observations and actions."""
    names = [str(agent) for agent in env.possible_agents]
    observed = [env.observation_space(agent) for agent in env.possible_agents]
    acted = [env.action_space(agent) for agent in env.possible_agents]

    observation_keys: list[Any] = [names[observed.index(space)] for space in observed]
    if len(set(observation_keys)) == 1:
        is_free = isinstance(observed[0], Dict) and not {AGENT, STATE} & set(observed[0])
        observation_keys = [None if is_free else OWN] * len(names)
    elif "Graph(" in repr(observed):
        raise UsageError("agents that observe graphs must all have the same observation space.")
    parts = dict(zip(observation_keys, observed, strict=True)) if observation_keys[0] else dict(observed[0])
    parts |= {AGENT: Discrete(len(names))} | ({} if state_space is None else {STATE: state_space})

    action_keys: list[Any] = [None] * len(names)
    if all(space == acted[0] for space in acted):
        action_space = acted[0]
    elif all(isinstance(space, Discrete) for space in acted):
        start, stop = min(space.start for space in acted), max(space.start + space.n for space in acted)
        action_space = Discrete(stop - start, start=start)
    else:
        action_keys = [names[acted.index(space)] for space in acted]
        action_space = Dict(dict(zip(action_keys, acted, strict=True)))
    seats = tuple(map(Seat, names, observation_keys, action_keys, map(describe_actions, acted)))
    return Roster(seats, describe_actions(action_space)), Dict(parts), action_space
