"""Torch's private kernels for lists of tensors. Where a release lacks one, or has changed it, plain code serves."""

from collections.abc import Sequence

import torch
from torch import Tensor


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if targets and ARE_AVAILABLE:
        torch._foreach_copy_(list(targets), list(sources))
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def lerp_all(targets: Sequence[Tensor], sources: Sequence[Tensor], weight: float) -> None:
    if ARE_AVAILABLE:
        torch._foreach_lerp_(list(targets), list(sources), weight)
    else:
        for target, source in zip(targets, sources, strict=True):
            target.lerp_(source, weight)


def fused_adam(groups: list[list[Tensor]], lr: float, betas: tuple[float, float], eps: float, amsgrad: bool) -> None:
    """`groups` are the weights, their gradients, means, squares, largest squares and counts of steps."""
    torch._fused_adam_(
        *groups, lr=lr, beta1=betas[0], beta2=betas[1], weight_decay=0.0, eps=eps, amsgrad=amsgrad, maximize=False
    )


def _try_them() -> bool:
    """Whether they give the known result: Adam's first step moves a weight by the learning rate."""
    weight, gradient, mean, square, steps = (torch.tensor(each) for each in (0.0, 0.0, 0.0, 0.0, 1.0))
    try:
        torch._foreach_copy_([gradient], [steps])
        fused_adam([[weight], [gradient], [mean], [square], [], [steps]], 0.5, (0.9, 0.99), 1e-9, False)
        torch._foreach_lerp_([weight], [steps], 0.5)
    except (AttributeError, TypeError, RuntimeError):
        return False
    return abs(weight.item() - 0.25) < 1e-4


ARE_AVAILABLE = _try_them()
