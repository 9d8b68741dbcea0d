"""Adam and Muon. Algorithms change weights only through an `Optimizer`, which is how ranks and workers share them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.config.schema import AdamSettings
from rlrun.system import kernels
from rlrun.system.compiling import is_capturing

ADAM_MOMENTS = "mean", "square", "largest_square", "steps"  # in the order that its kernel takes them
MUON_SMALLEST_SIDE = 16  # Thinner matrices, such as those of most output layers, are left to Adam.
MUON_STEP_SIZE = 0.3  # its root mean square, in learning rates; about Adam's, so one rate serves both
ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


def stable_views(parameters: Iterable[Tensor]) -> list[Tensor]:
    """Of weights, outside autograd. They first get the layout that Adam's kernel needs, so none moves afterwards."""
    views = []
    for parameter in parameters:
        parameter.data = parameter.data.contiguous()
        views.append(parameter.detach())
    return views


class Optimizer:
    """Adam with gradient clipping, by torch's fused kernel. With `muon`, the weight matrices follow Muon instead.

    On a small network the public `torch.optim.adam.adam(fused=True)` takes twice as long as that private kernel.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], settings: AdamSettings) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self.settings = settings
        self.weights = stable_views(self.parameters)  # what a step changes
        self.matrices = [index for index, weight in enumerate(self.weights) if settings.muon and suits_muon(weight)]
        size = sum(weight.numel() for weight in self.weights)
        self.gradient = self.weights[0].new_zeros(size)  # One vector, to be clipped or averaged by one call.
        self.gradient_parts = self._parts(self.gradient)
        self.largest_norm = self.gradient.new_full((), settings.max_grad_norm or 0)  # A tensor is the quicker operand.
        moments = {
            "mean": self._parts(torch.zeros_like(self.gradient)),
            "square": self._parts(torch.zeros_like(self.gradient)),
            "largest_square": self._parts(torch.zeros_like(self.gradient)) if settings.amsgrad else [],
            "steps": [torch.zeros((), device=self.weights[0].device)] * len(self.weights),
        }
        self.use_moments(moments)

    def use_moments(self, moments: dict[str, list[Tensor]]) -> None:
        """The parts of each share one vector. That compiles to one loop, and much sooner than a loop for each."""
        self.moments = moments
        firsts = {name: parts[0] for name, parts in moments.items() if parts and name != "steps"}
        self.joined_moments = {name: first.as_strided(self.gradient.shape, (1,)) for name, first in firsts.items()}

    @property
    def steps_taken(self) -> Tensor:
        return self.moments["steps"][0]

    def gather(self, values: Tensor) -> Tensor:
        """These values and those of any other ranks, along the first axis: for statistics that they must agree on."""
        return values

    def differentiate(self, loss: Tensor) -> None:
        """Fill `gradient`."""
        kernels.copy_all(self.gradient_parts, torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    def step(self, loss: Tensor, lr: float) -> Tensor:
        """Descend on `loss`, which other weights may take part in. Returns the gradient's norm before clipping."""
        if is_capturing():
            return self._plain_step(torch.autograd.grad(loss, self.parameters, materialize_grads=True), lr)
        settings, moments, gradient = self.settings, self.moments, self.gradient
        self.differentiate(loss)
        if not kernels.ARE_AVAILABLE:
            return self._plain_step(self.gradient_parts, lr)
        norm = gradient.dot(gradient).sqrt_()
        if settings.max_grad_norm:
            gradient *= self.largest_norm / torch.maximum(norm, self.largest_norm)
        self.steps_taken.add_(1)
        groups = [self.weights, self.gradient_parts, *(moments[name] for name in ADAM_MOMENTS)]
        if self.matrices:
            for index in self.matrices:
                momentum = moments["mean"][index].lerp_(self.gradient_parts[index], 1 - settings.betas[0])
                muon_step(self.weights[index], self.gradient_parts[index], momentum, settings.betas[0], lr)
            groups = [[each for index, each in enumerate(group) if index not in self.matrices] for group in groups]
        kernels.fused_adam(groups, lr, settings.betas, settings.eps, settings.amsgrad)
        return norm

    def _plain_step(self, gradients: Sequence[Tensor], lr: float) -> Tensor:
        """The same in plain operations, which a compiler can fuse with those of the gradient."""
        settings, moments, (beta1, beta2) = self.settings, self.joined_moments, self.settings.betas
        gradient = torch.cat([each.flatten() for each in gradients])
        norm = gradient.square().sum().sqrt()
        scale = self.largest_norm / norm.maximum(self.largest_norm) if settings.max_grad_norm else norm.new_ones(())
        steps = self.steps_taken.add_(1).double()
        # Stacked, these are computed once. Otherwise the compiler repeats the powers for every single weight.
        scale, rate, correction = torch.stack([scale, lr / (1 - beta1**steps), (1 - beta2**steps).rsqrt()]).float()
        mean = moments["mean"].lerp_(scale * gradient, 1 - beta1)
        square = moments["square"].lerp_((scale * gradient).square(), 1 - beta2)
        if settings.amsgrad:
            square = moments["largest_square"].clamp_(min=square)
        changes, means = self._parts(rate * mean / (square.sqrt() * correction + settings.eps)), self._parts(mean)
        for index, weight in enumerate(self.weights):
            if index in self.matrices:
                muon_step(weight, scale * gradients[index], means[index], beta1, lr)
            else:
                weight.sub_(changes[index])
        return norm

    def _parts(self, vector: Tensor) -> list[Tensor]:
        """Views of it, shaped as the weights are."""
        return list(map(Tensor.view_as, vector.split([weight.numel() for weight in self.weights]), self.weights))

    def state_dict(self) -> dict[str, Any]:
        return self.moments

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self.moments.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


def suits_muon(weight: Tensor) -> bool:
    """A convolution's weight counts as a matrix with a row for each filter."""
    return weight.ndim > 1 and min(weight.flatten(1).shape) >= MUON_SMALLEST_SIDE


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, beta: float, lr: float) -> None:
    """With Nesterov momentum, which has taken in this gradient. Changes `weight` in place."""
    direction = gradient.lerp(momentum, beta).flatten(1)
    size = lr * MUON_STEP_SIZE * math.sqrt(max(direction.shape))
    weight.sub_(orthogonalised(direction).mul_(size).reshape(weight.shape))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration: X <- (a + b S + c S^2) X, with S = X X^T.

    It is carried out on S, which is square and for a wide layer much smaller, and applied to X once.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), matrix = COEFFICIENTS, matrix / (matrix.norm() + 1e-12)
    gram, product = matrix @ matrix.T, None
    for left in reversed(range(ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if left:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix
