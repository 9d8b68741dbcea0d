"""A trained policy, loaded from its run."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import ArrayLike

from rlrun.algos.baselines import Rule, RulePolicy
from rlrun.algos.contract import make_policy
from rlrun.compose.named_code import named_code
from rlrun.compose.stored import load_settings
from rlrun.compose.trust import Stored, consent, consenting
from rlrun.config.schema import Settings
from rlrun.envs import factories
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.games import Game
from rlrun.envs.make import make_env
from rlrun.envs.parts import Part
from rlrun.envs.spaces import Spaces, stack
from rlrun.nets.policy import Policy, State, to_tensors
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoints
from rlrun.runs.folder import RunFolder
from rlrun.runs.policy_probe import load_checked

ENV_SECTIONS = ("env", "eval")


class SavedPolicy:
    """A run's policy on the CPU, with the settings and spaces that it was made for."""

    def __init__(
        self,
        run: str | Path,
        which: str | int = "last",
        assignments: dict[str, Any] | None = None,
        needs_env: bool = True,
    ) -> None:
        self.folder, self._consent = RunFolder.open(run), consent()
        needed = ["algo", *ENV_SECTIONS] if needs_env else ["algo"]
        self.stored, self.settings = load_settings(self.folder.config_file, assignments, needed)
        checkpoint = Checkpoints(self.folder.checkpoints).choose(which)
        self.step: int = checkpoint["step"]
        self.spaces = Spaces.from_dict(checkpoint["spaces"])
        with randomness.isolated(0, torch.device("cpu")):  # Loading must not disturb the caller's generators.
            self.policy: Policy = make_policy(self.stored.algo, self.spaces)
        load_checked(self.policy, checkpoint, self.folder.path)
        self.policy.eval().requires_grad_(False)

    def admit_env(self) -> None:
        """For a policy that was loaded without its env."""
        with consenting(self._consent):
            Stored.at(self.folder.path).admit(named_code(self.settings.to_dict()), ENV_SECTIONS)


class Agent:
    """What `rlrun.load` returns."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._settings: Settings = saved.settings
        self._spaces, self._policy = saved.spaces.for_actor, saved.policy
        self._factory = factories.factory_of(saved.folder.path)
        self._admit_env = saved.admit_env
        self._state: State = ()
        self._rules: dict[int, Rule] = {}  # of a baseline, for each env
        self._seat = 0
        self._in_seat: dict[int, Agent] = {}  # in a game, a copy for each agent, with its memory
        self.reset()

    def make_env(self, render_mode: str | None = None, evaluation: bool = False) -> Any:
        """One env as the run had it, with its wrappers and preprocessing: training's, or evaluation's (`eval.env`)."""
        self._admit_env()
        with factories.providing(self._settings.env.id, self._factory):
            env = make_env(self._settings.eval_env if evaluation else self._settings.env, render_mode)
        return env.given if isinstance(env, Game) else env

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Forget the past. Call it at the start of each episode. For a batch, `rows` flags the envs that start one."""
        for agent in self._in_seat.values():
            agent.reset(rows)
        if rows is None:
            self._episode_start = np.ones(0, bool)  # The next call of `act` says how many envs there are.
        elif len(self._episode_start):
            self._episode_start[np.asarray(rows)] = True

    def act(self, observation: Any, info: Any = None, sample: bool = False, name: Any = None) -> Any:
        """The most likely action; with `sample`, one drawn as in training, from torch's global generator.

        `info` may hold an action mask, or tell of a life lost on Atari. A batch of observations and infos, in lists
        or as a Gymnasium vector env gives them, gets a batch of actions. In a game, `name` is the agent that acts.
        """
        if not (roster := self._spaces.roster):
            return self._act(observation, info or {}, sample)
        if (seat := roster.index(name)) not in self._in_seat:
            agent = self._in_seat[seat] = copy(self)
            agent._seat, agent._rules, agent._in_seat = seat, {}, {}
        return self._in_seat[seat]._act(observation, info or {}, sample)

    def _act(self, observation: Any, info: Any, sample: bool) -> Any:
        roster, seat, parts = self._spaces.roster, self._seat, self._spaces.parts
        batch = _unbatched(observation, info, roster.own_parts(seat, parts) if roster else parts)
        rows = batch or [(observation, info)]
        if len(self._episode_start) != len(rows):
            self._begin(len(rows))
        starts = self._episode_start
        self._episode_start = np.zeros(len(rows), bool)
        if isinstance(self._policy, RulePolicy):
            self._rules |= {int(index): self._policy.make_rule(seat) for index in np.flatnonzero(starts)}
            actions = [self._rules[index](*row) for index, row in enumerate(rows)]
            return _batched(actions) if batch else actions[0]
        starts |= [bool(row_info.get(LIFE_LOST)) for _, row_info in rows]
        rows = [roster.view(seat, *row) for row in rows] if roster else rows
        tensors = to_tensors(stack([self._spaces.encode(*row) for row in rows]), self._policy.device)
        action, _, self._state = self._policy(tensors, self._state, torch.from_numpy(starts), explore=sample)
        action = self._spaces.decode(action.numpy() if batch else action.numpy()[0])
        return roster.own_action(seat, action) if roster else action

    def _begin(self, count: int) -> None:
        if len(self._episode_start) and self._state:
            raise ValueError(
                f"this policy remembers the episodes of {len(self._episode_start)} envs, and was now given {count}. "
                "Call agent.reset() first."
            )
        self._state, self._episode_start = self._policy.initial_state(count), np.ones(count, bool)


def _unbatched(observation: Any, info: Any, parts: Sequence[Part]) -> list[tuple[Any, dict[str, Any]]]:
    """Each env's observation and info. There are none if it is a single observation."""
    if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
        observations = observation
    else:
        paths = [part.path for part in parts]
        observations = [_row(observation, index, paths) for index in range(_batch_size(observation, parts[0]))]
    if isinstance(info, Mapping):
        # A vector env says under `_key` which of its envs gave that key.
        info = [
            {key: _row(info[key], index, []) for key in info if f"_{key}" not in info or info[f"_{key}"][index]}
            for index in range(len(observations))
        ]
    return list(zip(observations, info, strict=True))


def _batch_size(observation: Any, part: Part) -> int:
    try:
        value = reduce(getitem, part.path, observation)
        if part.kind == "graph":
            return len(value) if isinstance(value[0], gym.spaces.GraphInstance) else 0
        return len(value) if np.ndim(value) == len(part.shape) + 1 else 0
    except (LookupError, TypeError, ValueError):
        return 0  # Encoding it says what is wrong.


def _row(batch: Any, index: int, paths: list[tuple[Any, ...]]) -> Any:
    """`paths` lead to the leaves, and so tell the parts of a Tuple from a tuple of graphs."""
    if not (isinstance(batch, Mapping) or any(paths)):
        return batch[index] if hasattr(batch, "__len__") else batch
    parts = {
        key: _row(value, index, [path[1:] for path in paths if path[:1] == (key,)])
        for key, value in (batch.items() if isinstance(batch, Mapping) else enumerate(batch))
    }
    return parts if isinstance(batch, Mapping) else tuple(parts.values())


def _batched(actions: Sequence[Any]) -> Any:
    if isinstance(actions[0], dict):
        return {key: _batched([each[key] for each in actions]) for key in actions[0]}
    return tuple(map(_batched, zip(*actions, strict=True))) if isinstance(actions[0], tuple) else np.array(actions)
