"""Returns and advantages, as pure functions. Every argument is [time, env] unless noted."""

import torch
from torch import Tensor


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
