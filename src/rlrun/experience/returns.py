"""Returns and advantages, with the discount and the unit of rewards. Arguments are [time, env] unless noted."""

import logging
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

log = logging.getLogger(__name__)

HORIZONS_PER_EPISODE = 3
LENGTH_WINDOW = 2_000  # steps of each env, over which the length is averaged

# Of each kind of step: how many are remembered, and in one of how many a reward's size must come to be usual.
KINDS_OF_STEP = {"all": (16_384, 600), "terminated": (100, 16), "truncated": (100, 16)}
BY_CHANCE = 3  # so many more are needed, as rare rewards may come close together


def advantages(reward: Tensor, value: Tensor, next_value: Tensor, discount: Tensor, trace: Tensor) -> Tensor:
    """Generalised advantage estimates: A_t = r_t + discount_t V'_t - V_t + discount_t trace_t A_t+1.

    `next_value` is that of the true next observation, which after a time limit is not the next step's.
    `discount` is gamma, and zero after termination. `trace` is lambda, and zero after any episode end.
    """
    td_error, decay = reward + discount * next_value - value, discount * trace
    estimates = [torch.zeros_like(td_error[0])]
    for time in reversed(range(len(td_error))):
        estimates.append(torch.addcmul(td_error[time], decay[time], estimates[-1]))
    return torch.stack(estimates[:0:-1])


def lambda_returns(reward: Tensor, value: Tensor, discount: Tensor, trace: float) -> Tensor:
    """G_t = r_t + discount_t ((1 - trace) V_t+1 + trace G_t+1). `value` has one more step, H, and G_H = V_H."""
    return value[:-1] + advantages(reward, value[:-1], value[1:], discount, torch.full_like(discount, trace))


def survival(discount: Tensor) -> Tensor:
    """The product of all earlier discounts: how much each step counts, seen from the first."""
    return torch.cat([torch.ones_like(discount[:1]), discount[:-1]]).cumprod(0)


def running_returns(reward: Tensor, ended: Tensor, gamma: float, carried: Tensor) -> tuple[Tensor, Tensor]:
    """The discounted sum of each episode's rewards so far, and what to carry [env] to the next segment."""
    sums = []
    for step_reward, continues in zip(reward, ~ended, strict=True):
        sums.append(step_reward.add(carried, alpha=gamma))
        carried = sums[-1] * continues
    return torch.stack(sums), carried


class AdaptiveDiscount:
    """`gamma` is such that 1 / (1 - gamma) is a third of the recent episodes' length, within two limits.

    A long horizon from the start teaches a body that can fall to stand still. It is safe once episodes last.
    """

    def __init__(self, min_gamma: float, max_gamma: float) -> None:
        self.min_gamma, self.max_gamma = min_gamma, max_gamma
        self.steps = self.endings = 0.0  # for each env, fading with age

    @property
    def gamma(self) -> float:
        length = max(1.0, self.steps / self.endings if self.endings else self.steps)
        return min(max(1 - HORIZONS_PER_EPISODE / length, self.min_gamma), self.max_gamma)

    def update(self, ended: Tensor) -> None:
        """`ended` is [time, env]."""
        (steps, envs), kept = ended.shape, math.exp(-len(ended) / LENGTH_WINDOW)
        self.steps, self.endings = kept * self.steps + steps, kept * self.endings + int(ended.sum()) / envs

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "endings": self.endings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.endings = state["steps"], state["endings"]


class RewardScale:
    """The root mean square of all rewards so far that were not zero.

    Without the zeros, a rare reward counts as 1 however rare it is, and a task that pays -1, 0 or 1 stays as it is.
    """

    def __init__(self) -> None:
        self.squares, self.count = 0.0, 0

    @property
    def value(self) -> float:
        return math.sqrt(self.squares / self.count) if self.count else 1.0

    def update(self, rewards: Tensor) -> None:
        self.squares += rewards.double().square().sum().item()
        self.count += int(rewards.count_nonzero())

    def state_dict(self) -> dict[str, Any]:
        return {"squares": self.squares, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.squares, self.count = state["squares"], state["count"]


class RewardLimit:
    """A rare reward of a size that would drown all others counts as `multiple` times the `usual` size.

    A size is usual, for good, once it has come in one of about 500 steps, or at one in ten of the episodes' ends.
    So a glitch is cut down, while a goal, a disaster that keeps happening and a scale that grows all count in full.
    """

    def __init__(self, multiple: float | None) -> None:
        self.multiple, self.has_warned = multiple or 0, False
        self.usual = self.largest = 0.0
        self.counts = dict.fromkeys(KINDS_OF_STEP, 0)
        self.unusual: dict[str, list[tuple[int, float]]] = {kind: [] for kind in KINDS_OF_STEP}  # when, and how large

    def __call__(self, reward: Tensor) -> Tensor:
        limit = self.multiple * self.usual
        return reward.clamp(-limit, limit) if 0 < limit < self.largest else reward

    def update(self, reward: Tensor, terminated: Tensor, truncated: Tensor) -> None:
        """All are on the CPU."""
        if not self.multiple:
            return
        sizes = np.abs(reward.numpy())
        self._count("all", sizes.ravel())
        self._count("terminated", sizes[terminated.numpy()])
        self._count("truncated", sizes[truncated.numpy()])
        largest = float(sizes.max())
        self.largest = max(self.largest, largest)
        if 0 < self.multiple * self.usual < largest and not self.has_warned:
            self.has_warned = True
            log.warning(
                "the env's reward was %.3g, an outlier: others reach %.3g. While such rewards are rare, they are "
                "learned from as %d times that. To count them in full, set algo.robust_statistics=false.",
                *(reward.flatten()[sizes.argmax()], self.usual, self.multiple),
            )

    def _count(self, kind: str, sizes: NDArray[np.float32]) -> None:
        first, (remembered, one_in) = self.counts[kind], KINDS_OF_STEP[kind]
        total = self.counts[kind] = first + len(sizes)
        if not len(new := np.flatnonzero(sizes > self.usual)):
            return
        window = min(total, max(remembered, len(sizes)))
        candidates = [*self.unusual[kind], *zip((first + new).tolist(), sizes[new].tolist(), strict=True)]
        recent = [(when, size) for when, size in candidates if when >= total - window]
        needed = min(math.ceil(window / 10), BY_CHANCE + math.ceil(window / one_in))
        if len(recent) >= needed:
            self.usual = max(self.usual, sorted(size for _, size in recent)[-needed])
        self.unusual[kind] = [(when, size) for when, size in recent if size > self.usual]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("usual", "largest", "counts", "unusual")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
