"""Where a gradient goes. Algorithms change weights through this alone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Optimizer:
    """Adam with gradient clipping."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], max_grad_norm: float | None = None, amsgrad: bool = False
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.max_grad_norm = max_grad_norm or float("inf")
        self.adam = torch.optim.Adam(self.parameters, eps=1e-5, amsgrad=amsgrad, fused=True)

    def step(self, loss: Tensor, lr: float) -> Tensor:
        """Descend on `loss`. Returns the gradient's norm before clipping."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm, foreach=True)
        self.adam.param_groups[0]["lr"] = lr
        self.adam.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        return self.adam.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state)
