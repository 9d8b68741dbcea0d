"""Games as a batch in which each agent has a row. A row is idle while its agent is absent or not on turn."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.adapters.local import LocalEnvs, RecordedEnv
from rlrun.envs.adapters.workers import WorkerEnvs
from rlrun.envs.batch import Envs, Episode, Flags, History, SeedKey, VecStep, check_observation, check_step
from rlrun.envs.spaces import MASK, Arrays, Spaces, stack
from rlrun.errors import RunError

LONGEST_WAIT = 10_000  # steps of one episode. A rollout needs steps of every row, and the others pile up meanwhile.

Movers = dict[int, Arrays]  # the observations of those who have to move, by their rows within the game


class _Played(NamedTuple):
    movers: Movers
    outcomes: list[tuple[int, float, bool, Arrays | None]]  # a row, its reward, whether it terminated, any final one
    episode: Episode | None


class GameEnvs(Envs):
    """A step is the env's own: one move, or one of each agent. A move's reward and end may come while its row is idle.

    The agents change rows with each episode, so that all rows fill at one pace, whoever moves most.
    """

    def __init__(self, games: LocalEnvs | WorkerEnvs, spaces: Spaces, first_game: int, timeout: float | None) -> None:
        self.games, self.spaces, self.first_game, self.timeout = games, spaces, first_game, timeout
        self.num_envs = games.num_envs * spaces.agents
        self.is_idle: Flags = np.zeros(self.num_envs, bool)
        self.waited = np.zeros((games.num_envs, spaces.agents), int)

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        self.games.reset(seed_keys[: self.games.num_envs])
        observation = self._show(self.games.apply(_movers))
        check_observation(observation, self.spaces, self._place)
        return observation

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions.reshape(-1, self.spaces.agents, *actions.shape[1:])

    def receive(self) -> VecStep:
        played: list[_Played] = self.games.apply(_play, self.actions, self.first_game, timeout=self.timeout)
        count, observation = self.num_envs, self._show([each.movers for each in played])
        result = VecStep(observation, np.zeros(count, np.float32), np.zeros(count, bool), np.zeros(count, bool))
        self.waited = (self.waited + 1) * self.is_idle.reshape(self.waited.shape)
        for number, (_, outcomes, episode) in enumerate(played):
            for offset, reward, terminated, final in outcomes:
                row = number * self.spaces.agents + offset
                result.reward[row] = reward
                if final is not None:
                    result.terminated[row], result.truncated[row] = terminated, not terminated
                    result.final_observations.append(final)
            if episode:
                result.episodes.append(episode)
                self.waited[number] = 0
        check_step(result, self.spaces, self._place)
        if self.waited.max() > LONGEST_WAIT:
            raise RunError(
                f"one of the env's possible_agents has not moved for {LONGEST_WAIT:,} steps, in "
                f"{self._place(int(self.waited.argmax()), True)}. Shorten the episodes with env.time_limit"
            )
        return result

    def episodes_so_far(self) -> list[Episode]:
        return self.games.episodes_so_far()

    def apply(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.games.apply(function, *arguments)

    def histories(self) -> list[History]:
        return self.games.histories()

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        if any(each is None for each in self.games.restore(histories)):
            return [None] * self.num_envs
        observation = self._show(self.games.apply(_movers))
        return [{name: batch[row] for name, batch in observation.items()} for row in range(self.num_envs)]

    def close(self) -> None:
        self.games.close()

    def _show(self, movers: list[Movers]) -> Arrays:
        """An idle row repeats another's observation, on which any policy can act."""
        size = self.spaces.agents
        rows = [number * size + offset for number, each in enumerate(movers) for offset in each]
        source = np.zeros(self.num_envs, int)
        source[rows] = np.arange(len(rows))
        self.is_idle = np.ones(self.num_envs, bool)
        self.is_idle[rows] = False
        observations = stack([observation for each in movers for observation in each.values()])
        return {name: batch[source] for name, batch in observations.items()}

    def _place(self, row: int, is_next: bool) -> str:
        return self.games.apply(methodcaller("place", is_next))[row // self.spaces.agents]


def _row(env: RecordedEnv, seat: int) -> int:
    return (seat + env.episode) % env.spaces.agents


def _movers(env: RecordedEnv, first: Arrays | None = None) -> Movers:
    """`first` is the first mover's observation, if that is at hand."""
    assert env.game
    return {
        _row(env, seat): first if first and not number else env.spaces.encode(*env.game.view(seat))
        for number, seat in enumerate(env.game.waiting)
    }


def _play(env: RecordedEnv, actions: NDArray[Any], first_game: int) -> _Played:
    """One step of one game, wherever that runs."""
    game = env.game
    assert game
    for seat in list(game.waiting):
        observation, *_ = env.step(actions[env.indices.start - first_game, _row(env, seat)])
    outcomes = []
    for seat, reward, terminated, truncated, seen in game.outcomes:
        final = env.spaces.encode(*game.view(seat, seen)) if terminated or truncated else None
        if final and MASK in final and not final[MASK].any():  # Games allow nothing to an agent that is not on turn.
            final[MASK][:] = True
        outcomes.append((_row(env, seat), reward, terminated, final))
    outcomes.sort(key=lambda each: each[0])
    episode = None if game.waiting else game.episode()
    return _Played(
        _movers(env, env.start(env.seed_key, env.episode + 1) if episode else observation), outcomes, episode
    )
