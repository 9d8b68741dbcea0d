"""Large matrix products in compiled steps go to oneDNN. Torch's usual library, MKL, leaves AMD's AVX-512 unused."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

# For each matrix, and for each sum in it. Below these, oneDNN's overhead outweighs the gain.
LEAST_MULTIPLICATIONS, LEAST_TERMS = 2**22, 128


def faster_products() -> dict[Any, Callable[..., Any]]:
    """A table of replacements for `make_fx`. Each returns NotImplemented for operands that it doesn't suit."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return {}
    return {aten.mm.default: _product, aten.bmm.default: _product, aten.addmm.default: _sum, aten.baddbmm.default: _sum}


def _product(left: Tensor, right: Tensor) -> Any:
    rows, (terms, columns) = left.shape[-2], right.shape[-2:]
    is_large = terms >= LEAST_TERMS and rows * terms * columns >= LEAST_MULTIPLICATIONS
    if not (is_large and left.is_cpu and left.dtype == torch.float32):
        return NotImplemented
    if left.ndim == 3:
        return torch.stack([_product(*pair) for pair in zip(left, right, strict=True)])
    return torch.ops.rlrun.linear(left, right.T)


def _sum(addend: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    product = _product(left, right) if beta else NotImplemented
    return product if product is NotImplemented else beta * addend + alpha * product


def _linear(values: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(values, weight, None, "none", [], "")


# Inductor accepts oneDNN's own operator only with constant weights, so it gets one that it doesn't know.
torch.library.define("rlrun::linear", "(Tensor values, Tensor weight) -> Tensor")
torch.library.impl("rlrun::linear", "cpu", _linear)
torch.library.register_fake("rlrun::linear", lambda values, weight: values.new_empty(len(values), len(weight)))
