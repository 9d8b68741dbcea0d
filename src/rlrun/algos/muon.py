"""Muon (Jordan et al. 2024): a weight matrix moves along its momentum, with all singular values set to about 1."""

import math

import torch
from torch import Tensor

SMALLEST_SIDE = 16  # Thinner matrices, such as those of most output layers, are left to Adam.
UPDATE_SIZE = 0.3  # the root mean square of a step, in learning rates; about Adam's, so one rate serves both
ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


def suits_muon(weight: Tensor) -> bool:
    """A convolution's weight counts as a matrix with a row for each filter."""
    return weight.ndim > 1 and min(weight.flatten(1).shape) >= SMALLEST_SIDE


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, beta: float, lr: float) -> None:
    """With Nesterov momentum. Changes `weight` and `momentum` in place."""
    direction = gradient.lerp(momentum.lerp_(gradient, 1 - beta), beta).flatten(1)
    size = lr * UPDATE_SIZE * math.sqrt(max(direction.shape))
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
