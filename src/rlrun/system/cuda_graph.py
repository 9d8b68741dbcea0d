"""Compiled code as a CUDA graph, which launches all of its kernels by one call."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_CALLS = 3  # Libraries allocate and tune on their first calls, which a recording can't hold.


class CudaGraph:
    """Stands in for `code(*inputs, *state)`. A graph is bound to addresses, so inputs and outputs are copied."""

    def __init__(self, code: Callable[..., list[Tensor]], inputs: list[Tensor], state: list[Tensor]) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self.inputs, self.graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
            before = [each.clone() for each in state]
            with torch.random.fork_rng([state[0].device]):
                for _ in range(WARM_UP_CALLS):
                    code(*self.inputs, *state)
                with torch.cuda.graph(self.graph):
                    self.outputs = code(*self.inputs, *state)
            torch._foreach_copy_(state, before)  # The warm-up took real gradient steps.

    def __call__(self, *inputs_and_state: Tensor) -> list[Tensor]:
        for recorded, given in zip(self.inputs, inputs_and_state, strict=False):
            recorded.copy_(given)
        self.graph.replay()
        return [each.clone() for each in self.outputs]
