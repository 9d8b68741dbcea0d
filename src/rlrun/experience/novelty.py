"""While rewards are sparse, a count-based exploration bonus is added to them."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from rlrun.envs.spaces import Spaces
from rlrun.experience.segment import Segment
from rlrun.nets.inputs import VECTOR, has_vectors
from rlrun.nets.policy import Tensors

Measure = Literal["neighbours", "elements"]

ENOUGH_REWARDS = 100  # after which the bonus is gone for good
BLOCK = 1024  # the fewest steps that are judged together
ROUNDING = 1e-5  # of a reward, relative to it
BANDWIDTH = 0.1  # of the kernel that counts neighbours, as a share of the mean squared distance
MOST_REFERENCES = 256


class NoveltyBonus:
    """Its `weight` decays with the count of `informative_rewards`. With dense rewards it is 0 from the start."""

    def __init__(self, size: float, measure: Measure = "neighbours") -> None:
        self.size, self.measure, self.weight, self.rewards_seen = size, measure, 0.0, 0.0
        self.pending = torch.zeros(0, 4, dtype=torch.float64)

    @staticmethod
    def of(size: float, measure: Measure, spaces: Spaces) -> "NoveltyBonus":
        return NoveltyBonus(size if can_measure(measure, spaces) else 0, measure)

    def update(self, segment: Segment, gather: Callable[[Tensor], Tensor] = lambda rows: rows) -> None:
        """`gather` joins the rows of ranks that see different segments."""
        if not self.size or self.rewards_seen >= ENOUGH_REWARDS:
            return
        host = segment.on_host
        size = host.action.reshape(host.reward.numel(), -1).double().abs()
        if not host.action.is_floating_point():
            size.zero_()
        columns = [host.reward.flatten(), host.terminated.flatten(), size.sum(1), size.square().sum(1)]
        self.pending = torch.cat([self.pending, gather(torch.stack(columns, 1))])
        if len(self.pending) >= BLOCK:
            steps, self.pending = self.pending, self.pending[:0].clone()
            self.rewards_seen += informative_rewards(steps[:, 0], steps[:, 1].bool(), steps[:, 2:])
            self.weight = self.size * max(0.0, 1 - self.rewards_seen / ENOUGH_REWARDS)

    def novelty(self, inputs: Tensors) -> Tensor:
        """Of each observation in a batch, to be multiplied by `weight`.

        It is standardised. With a positive mean, it would be a reason to avoid a goal that ends the episode.
        """
        if self.measure == "neighbours":
            rarity = rarity_among_neighbours(inputs[VECTOR])
        else:
            rarity = rarity_of_elements(torch.cat([each.flatten(1) for each in inputs.values()], 1))
        return (rarity - rarity.mean()) / (rarity.std(correction=0) + 1e-2)

    @property
    def metrics(self) -> dict[str, float]:
        return {"train/novelty_weight": self.weight} if self.size else {}

    def state_dict(self) -> dict[str, Any]:
        return {"weight": self.weight, "seen": self.rewards_seen, "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weight, self.rewards_seen, self.pending = state["weight"], state["seen"], state["pending"].cpu()


def informative_rewards(reward: Tensor, terminated: Tensor, effort: Tensor) -> float:
    """How many of these rewards depend on the state. `effort` [step, measure] holds the sizes of continuous actions.

    A constant reward and a control cost are regressed out. Of the residuals r, (sum r^2)^2 / sum r^4 counts those that
    stand out, whatever their scale. A termination that cuts off a constant reward counts too.
    """
    regressors = torch.cat([torch.ones_like(reward)[:, None], effort], 1)
    squares = (reward - regressors @ (regressors.pinverse() @ reward)).square()
    is_explained = squares.max() <= (ROUNDING * reward.abs().max()).square()
    standing_out = 0.0 if is_explained else (squares.sum().square() / squares.square().sum()).item()
    return max(standing_out, (terminated & (reward != 0)).sum().item())


def can_measure(measure: Measure, spaces: Spaces) -> bool:
    return has_vectors(spaces) if measure == "neighbours" else not spaces.has_graphs


def rarity_among_neighbours(vectors: Tensor) -> Tensor:
    """1 / sqrt(n) for each of [batch, width], where n counts its neighbours in the batch."""
    references = vectors[:: math.ceil(len(vectors) / MOST_REFERENCES)]
    distances = torch.cdist(vectors, references).square()
    neighbours = (-distances / (BANDWIDTH * distances.mean() + 1e-8)).exp().sum(1)
    return neighbours.clamp(min=1).rsqrt()


def rarity_of_elements(vectors: Tensor) -> Tensor:
    """log(1 + sum z^2) for each of [batch, width], where z is an element's standard score in the batch.

    A cell or a pixel that is lit in a share p of the batch adds about 1 / p where it is lit. So a new place stands out
    even among many moving things, where no observation has a neighbour.
    """
    squares = (vectors - vectors.mean(0)).square_()
    return (squares @ (squares.mean(0) + 1e-6).reciprocal()).log1p()
