"""Where a gradient goes. Algorithms change weights through this alone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rlrun.config.schema import AdamSettings


class Optimizer:
    """Adam with gradient clipping, in its functional form: `torch.optim.Adam` costs as much as a small network."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: AdamSettings) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self.settings = settings
        self.weights = [parameter.detach() for parameter in self.parameters]  # what a step changes
        self.memory = {
            "mean": [torch.zeros_like(weight) for weight in self.weights],
            "square": [torch.zeros_like(weight) for weight in self.weights],
            "largest_square": [torch.zeros_like(weight) for weight in self.weights if settings.amsgrad],
            "steps": [torch.zeros((), device=weight.device) for weight in self.weights],
        }

    @property
    def steps_taken(self) -> Tensor:
        return self.memory["steps"][0]

    def gather(self, values: Tensor) -> Tensor:
        """These values and those of any other ranks, along the first axis: for statistics that they must agree on."""
        return values

    def gradients(self, loss: Tensor) -> list[Tensor]:
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=self.parameters)
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]

    def step(self, loss: Tensor, lr: float) -> Tensor:
        """Descend on `loss`, which other weights may take part in. Returns the gradient's norm before clipping."""
        gradients = self.gradients(loss)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        settings, memory = self.settings, self.memory
        if settings.max_grad_norm:
            torch._foreach_mul_(gradients, (settings.max_grad_norm / (norm + 1e-6)).clamp_(max=1))
        adam(
            *(self.weights, gradients, memory["mean"], memory["square"], memory["largest_square"], memory["steps"]),
            fused=True,
            amsgrad=settings.amsgrad,
            beta1=settings.betas[0],
            beta2=settings.betas[1],
            lr=lr,
            weight_decay=0.0,
            eps=settings.eps,
            maximize=False,
        )
        return norm

    def state_dict(self) -> dict[str, Any]:
        return self.memory

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self.memory.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)
