"""A data set in memory, and the ways to draw from it. Its steps never change, so no checkpoint holds them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.envs.spaces import Arrays
from rlrun.experience.replay import Batch
from rlrun.experience.ring import Ids
from rlrun.experience.segment import Segment
from rlrun.nets.policy import CPU, State, Tensors, to_device, to_tensors

CALIBRATION_BATCHES, CALIBRATION_BATCH = 128, 256
STRETCH = 2048  # steps
FEWEST_TO_SPARE = 3  # episodes. Of fewer, none can be held out whole.
FEWEST_LANES = 8


@dataclass(frozen=True)
class Dataset:
    """Episodes laid end to end. Rewards and final observations are there only if the algorithm needs them."""

    observation: Arrays  # [step, ...]
    sample: NDArray[Any]  # [step, width]: the actions as a policy records them
    reward: NDArray[np.float32]  # [step]
    starts: Ids  # [episode]: its first step
    stops: Ids  # [episode]: one past its last
    terminated: NDArray[np.bool_]  # [episode]
    final_observation: Arrays  # [episode, ...]
    digest: str  # of the files

    @cached_property
    def totals(self) -> Ids:
        return (self.stops - self.starts).cumsum()

    @property
    def steps(self) -> int:
        return int(self.totals[-1])

    def draw(self, size: int) -> tuple[Ids, Ids]:
        """Steps, all equally likely, and their episodes."""
        points = torch.randint(self.steps, (size,)).numpy()
        episodes = self.totals.searchsorted(points, "right")
        return self.stops[episodes] - self.totals[episodes] + points, episodes

    def observe(self, steps: Ids) -> Arrays:
        return {name: each[steps] for name, each in self.observation.items()}

    def calibrate(self, update: Callable[[Tensors], None], device: torch.device) -> None:
        """Let a policy's normalisers learn from the observations."""
        for _ in range(CALIBRATION_BATCHES):
            update(to_tensors(self.observe(self.draw(CALIBRATION_BATCH)[0]), device))

    def stretches(self) -> Iterator[Segment]:
        """All steps in order, with what the statistics of rewards read, as if one env had played them."""
        terminated, truncated = np.zeros((2, len(self.reward)), bool)
        terminated[self.stops[self.terminated] - 1] = truncated[self.stops[~self.terminated] - 1] = True
        for start in range(0, len(self.reward), STRETCH):
            observation, rest = (
                {name: torch.from_numpy(each[start : start + STRETCH])[:, None] for name, each in arrays.items()}
                for arrays in (
                    self.observation,
                    {"action": self.sample, "reward": self.reward, "terminated": terminated, "truncated": truncated},
                )
            )
            yield replace(Segment.empty(), observation=observation, **rest)  # type: ignore[arg-type]

    def transitions(self, size: int, n_step: int, gamma: float, device: torch.device) -> Batch:
        first, episodes = self.draw(size)
        last = self.stops[episodes] - 1
        steps = first[:, None] + np.arange(n_step)
        is_real = steps <= last[:, None]
        reward = (self.reward[np.minimum(steps, last[:, None])] * is_real) @ gamma ** np.arange(n_step)
        ends = first + n_step > last
        discount = gamma ** is_real.sum(1) * ~(ends & self.terminated[episodes])
        following = self.observe(np.minimum(first + n_step, last))
        for name, each in following.items():
            each[ends] = self.final_observation[name][episodes[ends]]
        numbers = {"reward": reward, "discount": discount, "weight": np.ones(size)}
        numbers = {name: each.astype(np.float32) for name, each in numbers.items()}
        return Batch(
            observation=to_tensors(self.observe(first), device),
            next_observation=to_tensors(following, device),
            ids=first,
            **to_tensors(numbers | {"sample": self.sample[first]}, device),
        )

    def split(self, share: float) -> tuple["Dataset", "Dataset | None"]:
        """For cloning: the episodes to train on, and those held out, which are the same under every seed."""
        count = len(self.starts)
        if count < FEWEST_TO_SPARE:
            cuts = self.stops - (share * (self.stops - self.starts)).astype(np.int64)
            kept, held = replace(self, stops=cuts), replace(self, starts=cuts)._of(np.flatnonzero(cuts < self.stops))
        else:
            order = np.random.default_rng(0).permutation(count)
            held, kept = map(self._of, np.split(order, [min(math.ceil(share * count), count - 1)]))
        return kept, held if len(held.starts) else None

    def _of(self, episodes: Ids) -> "Dataset":
        return replace(self, starts=self.starts[episodes], stops=self.stops[episodes])


def imitation_weight(coef: float, updates: int | None, done: float) -> float:
    """It falls from `coef` to 0 over so many updates, unless that is None."""
    return coef if updates is None else coef * max(0.0, 1 - done / updates) ** 2


class Examples(NamedTuple):
    """Observations and the actions to take on them, flattened from [time, sequence]."""

    observation: Tensors
    sample: Tensor
    weight: Tensor  # sums to 1, and is 0 for padding
    episode_start: Tensor  # [time, sequence]
    state: State  # [sequence, ...], before the first step


class ExampleSampler:
    """Draws single steps. For a policy with memory, each lane goes through an episode, a sequence at a time.

    The caller then sets `state` to what the policy had at the sequences' ends, so that memory spans whole episodes.
    """

    def __init__(self, data: Dataset, size: int, length: int, initial_state: Callable[[int], State]) -> None:
        self.data, self.length, lanes = data, 1, size
        if initial_state(1):
            self.length = min(length, int((data.stops - data.starts).max()))
            lanes = max(size // self.length, FEWEST_LANES)
        self.state = initial_state(lanes)
        self.next_steps, self.episodes = data.draw(lanes)  # anywhere, or all lanes would keep in step
        self.is_fresh = np.ones(lanes, bool)

    def take(self, device: torch.device) -> Examples:
        data = self.data
        if not self.state:
            self.next_steps, self.episodes = data.draw(len(self.episodes))
        steps, stops = self.next_steps + np.arange(self.length)[:, None], data.stops[self.episodes]
        is_real, steps = (steps < stops).ravel(), np.minimum(steps, stops - 1).ravel()
        episode_start = np.zeros((self.length, len(stops)), bool)
        episode_start[0] = self.is_fresh
        if self.state:
            others = torch.randint(len(data.starts), (len(stops),)).numpy()
            self.is_fresh = self.next_steps + self.length >= stops
            self.episodes = np.where(self.is_fresh, others, self.episodes)
            self.next_steps = np.where(self.is_fresh, data.starts[others], self.next_steps + self.length)
        weight = (is_real / is_real.sum()).astype(np.float32)
        rest = to_tensors({"sample": data.sample[steps], "weight": weight, "episode_start": episode_start}, device)
        return Examples(to_tensors(data.observe(steps), device), state=to_device(self.state, device), **rest)

    def state_dict(self) -> dict[str, Any]:
        lanes = {name: getattr(self, name) for name in ("next_steps", "episodes", "is_fresh")}
        return lanes | {"state": to_device(self.state, CPU)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
