"""A bonus for rare observations, for as long as the env's own rewards give nothing to go by."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlrun.experience.segment import Segment

ENOUGH_SIGNALS = 100  # after which the bonus is gone for good
BLOCK = 1024  # the fewest steps that are judged together
ROUNDING = 1e-5  # of a reward, relative to it
BANDWIDTH = 0.1  # of the kernel that counts neighbours, as a share of the mean squared distance
MOST_REFERENCES = 256


class NoveltyBonus:
    """Its `weight` fades as `signals` are seen. Where rewards are dense, the first block has enough, so it stays 0."""

    def __init__(self, size: float) -> None:
        self.size, self.weight, self.signals_seen = size, 0.0, 0.0
        self.pending = torch.zeros(0, 4, dtype=torch.float64)

    def update(self, segment: Segment, gather: Callable[[Tensor], Tensor] = lambda rows: rows) -> None:
        """`gather` joins the rows of ranks that see different segments."""
        if not self.size or self.signals_seen >= ENOUGH_SIGNALS:
            return
        host = segment.on_host
        size = host.action.reshape(host.reward.numel(), -1).double().abs()
        if not host.action.is_floating_point():
            size.zero_()
        columns = [host.reward.flatten(), host.terminated.flatten(), size.sum(1), size.square().sum(1)]
        self.pending = torch.cat([self.pending, gather(torch.stack(columns, 1))])
        if len(self.pending) >= BLOCK:
            steps, self.pending = self.pending, self.pending[:0].clone()
            self.signals_seen += signals(steps[:, 0], steps[:, 1].bool(), steps[:, 2:])
            self.weight = self.size * max(0.0, 1 - self.signals_seen / ENOUGH_SIGNALS)

    @property
    def metrics(self) -> dict[str, float]:
        return {"train/novelty_weight": self.weight} if self.size else {}

    def state_dict(self) -> dict[str, Any]:
        return {"weight": self.weight, "seen": self.signals_seen, "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weight, self.signals_seen, self.pending = state["weight"], state["seen"], state["pending"].cpu()


def signals(reward: Tensor, terminated: Tensor, effort: Tensor) -> float:
    """How many of some steps say where to go. `effort` [step, measure] holds the sizes of continuous actions.

    A constant reward says nothing until a termination cuts it off, and a cost of effort says only to keep still. So
    both are regressed out. Of the residuals r, (sum r^2)^2 / sum r^4 counts those that stand out, whatever their scale.
    """
    known = torch.cat([torch.ones_like(reward)[:, None], effort], 1)
    squares = (reward - known @ (known.pinverse() @ reward)).square()
    is_explained = squares.max() <= (ROUNDING * reward.abs().max()).square()
    surprises = 0.0 if is_explained else (squares.sum().square() / squares.square().sum()).item()
    return max(surprises, (terminated & (reward != 0)).sum().item())


def novelty(vectors: Tensor) -> Tensor:
    """1 / sqrt(n) for each of [batch, width], where n counts its neighbours in the batch.

    It is standardised. With a positive mean, it would be a reason to avoid a goal that ends the episode.
    """
    references = vectors[:: -(-len(vectors) // MOST_REFERENCES)]
    distances = torch.cdist(vectors, references).square()
    neighbours = (-distances / (BANDWIDTH * distances.mean() + 1e-8)).exp().sum(1)
    rarity = neighbours.clamp(min=1).rsqrt()
    return (rarity - rarity.mean()) / (rarity.std(correction=0) + 1e-2)
