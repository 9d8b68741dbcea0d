"""A PettingZoo env, parallel or turn-based, as a Gymnasium env whose step is one agent's move.

So it is checked, probed, replayed and evaluated like any other. `adapters/games.py` gives each agent a row to learn in.
"""

import math
import warnings
from collections import defaultdict
from contextlib import nullcontext, suppress
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlrun.envs.batch import Episode
from rlrun.envs.episodes import Tally
from rlrun.envs.interface import as_reward, is_game
from rlrun.envs.masks import MASK
from rlrun.envs.roster import common_spaces
from rlrun.errors import RunError, UsageError

LARGEST_STATE = 10_000  # numbers. Each agent's step would keep a copy of a larger one, such as a whole screen.
# They take a third of a board game's time, and rlrun breaks none of their rules while it has masks.
CHECKING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")

Seen = tuple[Any, dict[str, Any]]  # an agent's own observation and info


class Outcome(NamedTuple):
    """What an agent's last move has led to since the last outcome."""

    seat: int
    reward: float
    terminated: bool
    truncated: bool
    seen: Seen


class Game(gym.Env[Any, Any]):
    """It shows the observation of the agent that moves next, and its reward is the change in `score()`.

    A parallel env steps once all its agents have moved. `length` and `time_limit` count the env's own steps.
    """

    def __init__(self, env: Any, time_limit: int | None = None, uses_masks: bool = True) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("the env has no possible_agents. Set that list in __init__ to all that may ever act.")
        self.given = self.game = env
        while uses_masks and type(self.game).__name__ in CHECKING_WRAPPERS:
            self.game = self.game.env
        self.time_limit, self.is_turn_based = time_limit or math.inf, is_game(type(env), "AECEnv")
        self.agents = list(env.possible_agents)
        self.seats = {agent: seat for seat, agent in enumerate(self.agents)}
        self.state_space = _state_space(env)
        self.state: Any = None
        self.roster, self.observation_space, self.action_space = common_spaces(env, self.state_space)
        self.metadata, self.render_mode = dict(getattr(env, "metadata", {})), getattr(env, "render_mode", None)
        self.scored_seat: int | None = None  # the one that plays against the others, if any

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.game.reset(seed=seed)
        self.length, self.paid = 0, 0.0
        self.tallies: dict[int, Tally] = defaultdict(Tally)
        self.waiting: dict[int, Seen] = {}  # the seats that have to move now, in order
        self.moved: dict[int, Seen] = {}  # those whose last move has not yet led to an end
        self.chosen: dict[Any, Any] = {}
        self.outcomes: list[Outcome] = []
        self._read_state()
        if self.is_turn_based:
            self._find_turn()
            infos = self.game.infos
        elif isinstance(result, tuple) and len(result) == 2:
            observations, infos = result
            self._hear_all(observations, {}, {}, {}, infos)
        else:
            raise RunError("its reset() must return (observations, infos), each a dict by agent")
        if not self.waiting:
            raise RunError("the env has no agent that could move after reset()")
        observation, info = self.view(self.mover)
        has_masks = any(isinstance(each, dict) and MASK in each for each in infos.values())
        return observation, {MASK: None, **info} if has_masks else info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        seat, self.outcomes = self.mover, []
        seen = self.moved[seat] = self.waiting.pop(seat)
        self.chosen[self.agents[seat]] = self.roster.own_action(seat, action)
        if not self.waiting:
            self._advance()
        reward = self.score() - self.paid
        self.paid += reward
        if self.waiting:
            observation, info = self.view(self.mover)
            return observation, reward, False, False, info
        truncated = any(each.truncated for each in self.outcomes)
        observation, info = self.view(seat, next((each.seen for each in self.outcomes if each.seat == seat), seen))
        return observation, reward, not truncated, truncated, info

    @property
    def mover(self) -> int:
        return next(iter(self.waiting))

    def view(self, seat: int, seen: Seen | None = None) -> tuple[Any, dict[str, Any]]:
        return self.roster.view(seat, *(seen or self.waiting[seat]), self.state)

    def score(self) -> float:
        """The return of `scored_seat`, or else the mean of all who have taken part."""
        if self.scored_seat is not None:
            return self.tallies[self.scored_seat].total_reward
        return sum(tally.total_reward for tally in self.tallies.values()) / len(self.tallies)

    def episode(self) -> Episode:
        """The numbers of those whom `score` counts, as means; their returns; and how a scored seat has fared."""
        seats = sorted(self.tallies) if self.scored_seat is None else [self.scored_seat]
        episodes = [self.tallies[seat].episode() for seat in seats]
        names = dict.fromkeys(name for each in episodes for name in each)
        numbers = {name: fmean([each[name] for each in episodes if name in each]) for name in names}
        numbers |= {f"return/{self.agents[seat]}": self.tallies[seat].total_reward for seat in seats}
        if self.scored_seat is not None:
            returns = {tally.total_reward for tally in self.tallies.values()}
            lost, drew = self.score() < max(returns), len(returns) == 1  # Partners win together.
            numbers |= {"win_rate": float(not (lost or drew)), "draw_rate": float(drew), "loss_rate": float(lost)}
        return numbers | {"length": self.length}

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _advance(self) -> None:
        chosen, self.chosen = self.chosen, {}
        self.length += 1
        if self.is_turn_based:
            self.game.step(*chosen.values())
            self._read_state()
            self._find_turn()
        else:
            result = self.game.step(chosen)
            if not (isinstance(result, tuple) and len(result) == 5):
                raise RunError("its step() must return (observations, rewards, terminations, truncations, infos)")
            self._read_state()
            self._hear_all(*result)

    def _read_state(self) -> None:
        if self.state_space is not None:
            # A state that lists the agents may fail once some have left, and the one before it has to do.
            with suppress(Exception) if self.length and len(self.game.agents) < len(self.agents) else nullcontext():
                self.state = np.array(self.game.state(), np.float32).reshape(self.state_space.shape)

    def _hear_all(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> None:
        present = dict.fromkeys(self.game.agents)
        others = [*(self.agents[seat] for seat in self.moved), *(agent for agent in rewards if rewards[agent])]
        for agent in present | dict.fromkeys(others):
            truncated = truncations.get(agent) or (agent in present and self.length >= self.time_limit)
            terminated = terminations.get(agent) or not (truncated or agent in present)
            self._hear(agent, observations.get(agent), rewards.get(agent, 0), terminated, truncated, infos.get(agent))

    def _find_turn(self) -> None:
        """Those who have finished come on turn too, with their last rewards, and must be stepped with None."""
        env, finished = self.game, set()
        while env.agents and (agent := env.agent_selection) not in finished:
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated) and self.length >= self.time_limit:
                break
            self._hear(agent, observation, reward, terminated, truncated, info)
            if self.waiting:
                return
            finished.add(agent)
            env.step(None)
        for agent in self.agents:  # The game has been cut, or has dropped agents without a last turn.
            if agent not in finished and ((is_present := agent in env.agents) or self.seats[agent] in self.moved):
                terminated = env.terminations.get(agent) or not (is_present or env.truncations.get(agent))
                observation, reward = env.observe(agent) if is_present else None, env._cumulative_rewards.get(agent, 0)
                self._hear(agent, observation, reward, terminated, True, env.infos.get(agent))

    def _hear(self, agent: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        if (seat := self.seats.get(agent)) is None:
            raise RunError(f"the env's agent {agent!r} is not among its possible_agents")
        reward, info, terminated = as_reward(reward), info or {}, bool(terminated)
        truncated, tally = bool(truncated) and not terminated, self.tallies[seat]
        if seat in self.moved:
            tally.add(reward, info)
            seen = self.moved[seat] if observation is None else (observation, info)
            self.outcomes.append(Outcome(seat, reward, terminated, truncated, seen))
        else:  # It counts in the score, but no move of this agent's has led to it.
            tally.total_reward += reward
        if terminated or truncated:
            self.moved.pop(seat, None)
        elif observation is None:
            raise RunError(f"the env gave no observation for its agent {agent!r}, which has to move")
        else:
            self.waiting[seat] = observation, info


def _state_space(env: Any) -> gym.spaces.Box | None:
    """Of `state()`, if the env has one. Few that do declare it."""
    if all(type(each).state.__module__.startswith("pettingzoo.utils") for each in (env, env.unwrapped)):
        return None
    env.reset(seed=0)
    try:
        with warnings.catch_warnings(action="ignore"):
            state = np.asarray(env.state())
    except NotImplementedError:
        return None
    if state.dtype.kind not in "biuf" or not 0 < state.size <= LARGEST_STATE:
        return None
    return gym.spaces.Box(-np.inf, np.inf, (state.size,))
