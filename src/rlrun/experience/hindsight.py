"""Hindsight replay (Andrychowicz et al. 2017): a step is replayed as if its goal were one that its episode reached."""

import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.envs.goals import ACHIEVED, DESIRED, GoalRules
from rlrun.experience.replay import Batch, Outcome, Replay
from rlrun.experience.ring import Ids
from rlrun.experience.segment import Segment
from rlrun.nets.policy import to_tensors

log = logging.getLogger(__name__)

RELABELLED_SHARE = 0.8


class HindsightReplay(Replay):
    """The stored rows stay as they were collected. Goals, rewards and endings are replaced as a batch is read."""

    def __init__(self, *arguments: Any, rules: GoalRules, clips_rewards: bool) -> None:
        super().__init__(*arguments)
        self.rules, self.reward_limit = rules, 1 if clips_rewards else np.inf
        self.episode_of: list[list[int]] = [[]] * self.rows.capacity  # by slot: its episode's rows so far
        self.place = np.zeros(self.rows.capacity, np.int64)  # by slot: its index in that list
        self.ends_at_goal = self.has_warned = False

    def add(self, segment: Segment, reward: Tensor) -> None:
        first = self.rows.total
        super().add(segment, reward)
        ids = np.arange(max(first, self.rows.oldest), self.rows.total)
        self._index(ids)
        if len(steps := ids[self.is_whole(ids)]):
            self._check_against_env(steps)

    def sample(self, size: int, n_step: int, gamma: float, importance_exponent: float, device: torch.device) -> Batch:
        ids = self.draw(size)
        is_relabelled = (torch.rand(size) < RELABELLED_SHARE).numpy()
        goals = self.rows.read(ACHIEVED, self._draw_future_steps(ids))
        outcome = partial(self._outcome_for, goals, is_relabelled)
        batch = self._read(ids, n_step, gamma, importance_exponent, device, outcome)
        new = to_tensors({"goal": goals[is_relabelled], "at": np.flatnonzero(is_relabelled)}, device)
        for observation in (batch.observation, batch.next_observation):
            observation[DESIRED][new["at"]] = new["goal"].to(observation[DESIRED].dtype)
        return batch

    def _draw_future_steps(self, steps: Ids) -> Ids:
        """For each step, one from itself to the newest of its episode, drawn uniformly."""
        slots = steps % self.rows.capacity
        episodes, place = [self.episode_of[slot] for slot in slots.tolist()], self.place[slots]
        ahead = torch.rand(len(steps), dtype=torch.float64).numpy() * (list(map(len, episodes)) - place)
        return np.array([episode[index] for episode, index in zip(episodes, place + ahead.astype(int), strict=True)])

    def _outcome_for(self, goals: NDArray[Any], is_relabelled: NDArray[np.bool_], steps: Ids) -> Outcome:
        achieved, (real_reward, real_ending) = self.rows.read(ACHIEVED, steps), self._outcome(steps)
        # An ending that the step's own goal doesn't explain, such as a crash, would have come under any goal.
        crashed = real_ending & ~self._terminates(achieved, self._goal_of(steps))
        terminated = crashed | self._terminates(achieved, goals)
        reward = np.where(is_relabelled, self._reward(achieved, goals), real_reward)
        return reward, np.where(is_relabelled, terminated, real_ending)

    def _goal_of(self, steps: Ids) -> NDArray[Any]:
        return self.rows.read(DESIRED, self.rows.read("earlier", steps)[:, -1])

    def _reward(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[np.float32]:
        return self.rules.reward(achieved, desired).clip(-self.reward_limit, self.reward_limit)

    def _terminates(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[np.bool_]:
        if self.rules.terminated:
            return self.rules.terminated(achieved, desired) > 0
        return self._reaches(achieved, desired) if self.ends_at_goal else np.zeros(len(achieved), bool)

    def _reaches(self, achieved: NDArray[Any], desired: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether the step pays as much as an exact hit does."""
        return self.rules.reward(achieved, desired) >= self.rules.reward(desired, desired)

    def _index(self, ids: Ids) -> None:
        capacity = self.rows.capacity
        for row, previous in zip(ids.tolist(), self.rows.read("earlier", ids)[:, -1].tolist(), strict=True):
            episode = self.episode_of[previous % capacity] if previous >= self.rows.oldest else []
            self.episode_of[row % capacity], self.place[row % capacity] = episode, len(episode)
            episode.append(row)

    def _check_against_env(self, steps: Ids) -> None:
        """Infer from real steps whether reaching the goal ends an episode, and check the env's reward function."""
        achieved, desired = self.rows.read(ACHIEVED, steps), self._goal_of(steps)
        reward, terminated = self._outcome(steps)
        if (reached := self._reaches(achieved, desired)).any():
            self.ends_at_goal = bool(terminated[reached].all())
        differs = ~np.isclose(computed := self._reward(achieved, desired), reward, rtol=1e-3, atol=1e-4)
        if differs.any() and not self.has_warned:
            self.has_warned = True
            log.warning(
                "A step paid %g where compute_reward gives %g. Hindsight replay learns mostly from compute_reward.",
                *(reward[differs][0], computed[differs][0]),
            )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"ends_at_goal": self.ends_at_goal}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.ends_at_goal = state["ends_at_goal"]
        self._index(np.arange(self.rows.oldest, self.rows.total))
