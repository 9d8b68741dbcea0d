"""Weights and optimiser moments in memory that several processes change without locks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.algos.optimizer import Optimizer, stable_views
from rlrun.config.schema import AdamSettings
from rlrun.errors import RunError
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy


@dataclass(frozen=True)
class Shared:
    """The tensors that the parent and all asynchronous workers hold in shared memory."""

    optimizers: list[tuple[list[Tensor], dict[str, list[Tensor]]]]  # the weights and moments of each, as made in order
    parameters: list[Tensor]
    statistics: list[Tensor]
    pause: Tensor  # set by the parent to have rollouts stop where they are

    @staticmethod
    def of(policy: Policy, optimizers: list[Optimizer]) -> "Shared":
        shared = Shared(
            [(each.weights, each.moments) for each in optimizers],
            stable_views(policy.parameters()),
            statistics(policy),
            torch.tensor(False),
        )
        groups = [group for weights, moments in shared.optimizers for group in (weights, *moments.values())]
        try:
            for group in (*groups, shared.parameters, shared.statistics, [shared.pause]):
                for tensor in group:
                    tensor.share_memory_()
        except RuntimeError as error:
            raise RunError(f"algo.workers needs more shared memory (in Docker: --shm-size): {error}") from error
        return shared


class SharedOptimizer(Optimizer):
    """Applies the gradients of a worker's own copy to the shared weights, then refreshes the copy."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        settings: AdamSettings,
        weights: list[Tensor],
        moments: dict[str, list[Tensor]],
    ) -> None:
        super().__init__(parameters, settings)
        self.own_weights, self.weights, self.moments = self.weights, weights, moments

    def step(self, loss: Tensor, lr: float) -> Tensor:
        norm = super().step(loss, lr)
        copy(self.weights, to=self.own_weights)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {}  # The parent saves it, once.

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def statistics(policy: Policy) -> list[Tensor]:
    return [buffer for module in policy.modules() if isinstance(module, Normalizer) for buffer in module.buffers()]


def copy(sources: list[Tensor], to: list[Tensor]) -> None:
    if sources:
        torch._foreach_copy_(to, sources)
