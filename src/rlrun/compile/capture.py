"""Recording all that a function does to tensors as one graph, gradients and changes in place included.

Nothing is computed while recording: the function runs on tensors that have a shape and no values.
"""

import random
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch._dynamo  # Recording would import it, and more slowly, as a guard then sees every call.
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from rlrun.compile.guards import CaptureError
from rlrun.compile.products import faster_products
from rlrun.system.compiling import capturing

FlatFunction = Callable[[list[Tensor]], list[Tensor]]


class Capture:
    """`state` holds the tensors that the function reaches by itself, such as weights and Adam's moments."""

    def __init__(self, function: FlatFunction, inputs: list[Tensor]) -> None:
        self.function, self.inputs = function, inputs
        with _recording(), FakeTensorMode(allow_non_fake_inputs=True), _StandIns({}) as stand_ins:
            function([_like(each) for each in inputs])
        self.state = stand_ins.state

    def graph(self) -> torch.fx.GraphModule:
        """It takes the inputs, then the state."""
        from torch.fx.experimental.proxy_tensor import make_fx

        def with_state(*tensors: Tensor) -> list[Tensor]:
            with _StandIns(dict(zip(self.state, tensors[len(self.inputs) :], strict=True))):
                return self.function(list(tensors[: len(self.inputs)]))

        with _recording():
            trace = make_fx(with_state, faster_products(), tracing_mode="fake")
            return trace(*map(_like, [*self.inputs, *self.state.values()]))


class _StandIns(TorchDispatchMode):
    """Puts a tensor without values in the place of each real one."""

    def __init__(self, stand_ins: dict[Hashable, Tensor]) -> None:
        super().__init__()
        self.stand_ins = stand_ins
        self.state: dict[Hashable, Tensor] = {}

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation is torch.ops.aten.lift_fresh.default:  # A tensor made of Python's or NumPy's numbers.
            return operation(*args)
        args, kwargs = tree_map_only(Tensor, self._stand_in, (args, kwargs or {}))
        return operation(*args, **kwargs)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        # By memory, not by identity: an optimiser holds views of the weights.
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if place not in self.stand_ins:
            self.stand_ins[place], self.state[place] = _like(tensor), tensor
        return self.stand_ins[place]


def _like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


@contextmanager
def _recording() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    token, has_gradients = capturing.set(True), torch.is_grad_enabled()
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            yield
        if random.getstate() != python or not all(map(np.array_equal, np.random.get_state(), numpy)):
            raise CaptureError("it draws random numbers from Python or NumPy")
    finally:
        capturing.reset(token)
        random.setstate(python)
        np.random.set_state(numpy)
