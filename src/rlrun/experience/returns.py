"""Returns and advantages, with the discount and the unit of rewards. Arguments are [time, env] unless noted."""

import math
from typing import Any

import torch
from torch import Tensor

HORIZONS_PER_EPISODE = 3
LENGTH_WINDOW = 2_000  # steps of each env, over which the length is averaged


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
