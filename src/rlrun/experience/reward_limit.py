"""Rare rewards of a size that would drown all others: a glitch is cut down, and what the policy causes is not."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.experience.segment import Segment, flatten_time
from rlrun.nets.inputs import VECTOR
from rlrun.nets.policy import Tensors

log = logging.getLogger(__name__)

# Of each kind of step: how many are remembered, and in one of how many a reward's size must come to be usual.
KINDS_OF_STEP = {"all": (16_384, 600), "terminated": (100, 16), "truncated": (100, 16)}
BY_CHANCE = 3  # so many more are needed, as rare rewards may come close together
DOUBT = 8  # the odds for a cause at which the limit begins to rise
CERTAIN = 1e40  # odds that lift any limit


class RewardLimit:
    """An outlier counts as at most `multiple` times the `usual` size, and more the likelier it is to have a cause.

    A size is usual, for good, once it has come in one of about 500 steps, or at one in ten of the episodes' ends.
    So a goal, a disaster that keeps happening and a scale that grows all count in full.

    Rarer ones are tested for a cause. Each element of the first one's action and observation is a suspect. Its odds
    double with every further outlier that comes with the same choice or sign there, and vanish with one that doesn't.
    """

    def __init__(
        self,
        multiple: float | None,
        inputs: Callable[[Tensors], Tensors] | None = None,
        gather: Callable[[Tensor], Tensor] = lambda rows: rows,
    ) -> None:
        """`inputs` normalises observations that have vectors. `gather` joins the envs of all ranks."""
        self.multiple, self.inputs, self.gather, self.has_warned = multiple or 0, inputs, gather, False
        self.usual = self.largest = 0.0
        self.counts = dict.fromkeys(KINDS_OF_STEP, 0)
        self.unusual: dict[str, list[tuple[int, float]]] = {kind: [] for kind in KINDS_OF_STEP}  # when, and how large
        self.suspects, self.odds, self.leeway = np.zeros(0), np.zeros(0), 1.0

    def __call__(self, reward: Tensor) -> Tensor:
        limit = self.multiple * self.usual * self.leeway
        return reward.clamp(-limit, limit) if 0 < limit < self.largest else reward

    def update(self, reward: Tensor, terminated: Tensor, truncated: Tensor, segment: Segment) -> None:
        """The first three are those of all ranks, on the CPU."""
        if not self.multiple:
            return
        sizes = np.abs(reward.numpy())
        self._count("all", sizes.ravel())
        self._count("terminated", sizes[terminated.numpy()])
        self._count("truncated", sizes[truncated.numpy()])
        largest = float(sizes.max())
        self.largest = max(self.largest, largest)
        if not 0 < self.multiple * self.usual < largest:
            return
        self._weigh_suspects(segment, int(sizes.argmax()))  # only one, as several may be a single event
        if not self.has_warned:
            self.has_warned = True
            log.warning(
                "the env's reward was %.3g, an outlier: others reach %.3g. Such rewards are learned from as %d times "
                "that, until they turn out to be frequent or to follow from an action or a state. "
                "To count them in full from the start, set algo.robust_statistics=false.",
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

    @torch.no_grad()
    def _weigh_suspects(self, segment: Segment, step: int) -> None:
        sample = segment.extras.get("sample", segment.action).reshape(segment.reward.numel(), -1)
        columns = [sample > 0 if sample.is_floating_point() else sample]
        if self.inputs:
            columns.append(self.inputs(flatten_time(segment.observation))[VECTOR] > 0)
        of_rank = torch.cat(columns, 1).int().cpu().unflatten(0, segment.reward.shape)
        steps = self.gather(of_rank.transpose(0, 1)).transpose(0, 1).flatten(0, 1).numpy()
        if not len(self.suspects):
            self.suspects, self.odds = steps[step].astype(float), np.ones(steps.shape[1])
            return
        # A sign that most steps have proves little. Actions get no such allowance: only a policy that is driven off
        # its habit can show whether that was the cause.
        by_chance = (steps == self.suspects).mean(0).clip(min=0.5)
        by_chance[: sample.shape[1]] = 0.5
        self.odds = np.minimum(self.odds * (steps[step] == self.suspects) / by_chance, CERTAIN)
        self.leeway = max(1.0, float(self.odds.mean()) / DOUBT)

    def state_dict(self) -> dict[str, Any]:
        names = "usual", "largest", "counts", "unusual", "suspects", "odds", "leeway"
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
