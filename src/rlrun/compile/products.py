"""Matrix products in compiled steps on a CPU.

Torch's usual library, MKL, leaves AMD's AVX-512 unused, so there large ones go to oneDNN. It is also several times
slower for a few columns than for a few rows, so those are transposed. A bias is added apart from its product, where it
shares a loop with the activation.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlrun.compile.cache import cpu_model

aten = torch.ops.aten

# For each matrix, and for each sum in it. Below these, oneDNN's overhead outweighs the gain.
LEAST_MULTIPLICATIONS, LEAST_TERMS = 2**22, 128
MOST_NARROW_COLUMNS = 16
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
USES_ONEDNN = torch.backends.mkldnn.is_available() and HAS_AVX512 and "AMD" in str(cpu_model())


def faster_products() -> dict[Any, Callable[..., Any]]:
    """A table of replacements for `make_fx`. Each returns NotImplemented for operands that it doesn't suit."""
    return {aten.mm.default: _product, aten.bmm.default: _product, aten.addmm.default: _sum, aten.baddbmm.default: _sum}


def _product(left: Tensor, right: Tensor) -> Any:
    rows, (terms, columns) = left.shape[-2], right.shape[-2:]
    is_large = terms >= LEAST_TERMS and rows * terms * columns >= LEAST_MULTIPLICATIONS
    if left.is_cpu and columns <= MOST_NARROW_COLUMNS < rows:
        return _plain_product(right.mT, left.mT).mT.contiguous()
    if not (USES_ONEDNN and is_large and left.is_cpu and left.dtype == torch.float32):
        return NotImplemented
    if left.ndim == 3:
        return torch.stack([_product(*pair) for pair in zip(left, right, strict=True)])
    return torch.ops.rlrun.linear(left, right.T)


def _plain_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left, right) if left.ndim == 2 else torch.bmm(left, right)


def _sum(addend: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if not (beta and left.is_cpu):
        return NotImplemented
    product = _product(left, right)
    if product is NotImplemented:
        product = _plain_product(left, right)
    return (addend if beta == 1 else beta * addend).add(product, alpha=alpha)


def _linear(values: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(values, weight, None, "none", [], "")


# Inductor accepts oneDNN's own operator only with constant weights, so it gets one that it doesn't know.
torch.library.define("rlrun::linear", "(Tensor values, Tensor weight) -> Tensor")
torch.library.impl("rlrun::linear", "cpu", _linear)
torch.library.register_fake("rlrun::linear", lambda values, weight: values.new_empty(len(values), len(weight)))
