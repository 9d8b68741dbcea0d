"""Functions of tensors that become one call of compiled code: a whole gradient step, or a step of acting.

Small networks spend their time in Python and in torch's dispatcher, and one call spares both.
"""

import gc
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic

import numpy as np
import torch
from filelock import Timeout
from torch import Tensor

from rlrun.compile.guards import CaptureError, Guard
from rlrun.compile.inductor import compile_graph
from rlrun.system.compiling import Arguments, Result, compiler
from rlrun.system.kernels import copy_all
from rlrun.system.signals import StopRequest, interruptible

log = logging.getLogger(__name__)


MOST_VARIANTS = 4  # of one function, for arguments of different shapes
NEVER, SELDOM = 0, 200_000  # new objects between two collections of garbage. Compiling makes millions.
CALLS_BETWEEN_CHECKS = 64  # in a run of rlrun's own code alone, where only a bug changes what a function has read
WARM_UP_CALLS = 3  # Libraries allocate and tune on their first calls, which a recording can't hold.


@dataclass
class Compiling:
    """How a run compiles. Within `with`, each `Compilable` runs as a `Compiled`."""

    cuda_graphs: bool = False
    stop: StopRequest = field(default_factory=StopRequest)
    is_compiled: dict[str, bool] = field(default_factory=dict)  # by function, so far. A resume must do the same.
    has_users_code: bool = True  # that runs between the calls, so that each needs a check
    # Functions are then compiled but still run eagerly. So of two runs that need the same two, each compiles one.
    is_rehearsing: bool = False

    def __enter__(self) -> None:
        self.token = compiler.set(partial(Compiled, run=self))

    def __exit__(self, *exception: object) -> None:
        compiler.reset(self.token)


class Compiled(Generic[Arguments, Result]):
    """A function whose effects are all on tensors. One that can't be captured runs eagerly, with a warning.

    Floats and arrays among its arguments arrive as tensors, so they may change freely. Results are detached.
    """

    def __init__(self, function: Callable[Arguments, Result], run: Compiling | None = None) -> None:
        self.function, self.name = function, getattr(function, "__qualname__", type(function).__name__)
        self.variants: dict[Hashable, _Variant] = {}
        self.run, self.calls = run or Compiling(), 0
        self.stays_eager = self.run.is_compiled.get(self.name) is False

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if self.stays_eager:
            return self.function(*args, **kwargs)
        inputs: list[Tensor] = []
        layout = _flatten((args, kwargs), inputs)
        if self.run.cuda_graphs:  # A number on the CPU, such as the learning rate, would be fixed in the recording.
            inputs = [each.to(next(other.device for other in inputs if other.is_cuda)) for each in inputs]
        try:
            variant = self._variant(layout, inputs)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            reason = reason if isinstance(error, CaptureError) else f"{type(error).__name__}: {reason}"
        else:
            return self.function(*args, **kwargs) if self.run.is_rehearsing else variant(inputs)
        if self.run.is_compiled.get(self.name) and not any(each.code for each in self.variants.values()):
            reason += "\nIt was compiled before, so this resume is not exact."
        self.stays_eager, self.run.is_compiled[self.name] = True, False
        result = self.function(*args, **kwargs)  # If the function itself is at fault, this raises in its own words.
        log.warning("%s can't be compiled, and runs eagerly from here on: %s", self.name, reason)
        return result

    def _variant(self, layout: Hashable, inputs: list[Tensor]) -> "_Variant":
        key = layout, *[(each.shape, each.stride(), each.dtype) for each in inputs]
        variant = self.variants.get(key)
        if variant is None and len(self.variants) == MOST_VARIANTS:
            raise CaptureError("the shapes or integers among its arguments keep changing")
        if variant is None or variant.code is None:
            with interruptible(self.run.stop):  # The run then resumes from its last checkpoint.
                with _collecting_garbage(after=NEVER):  # A guard would blame the function for what finalisers do.
                    variant = self.variants[key] = variant or _Variant(self.function, layout, inputs, self.run)
                with _collecting_garbage(after=SELDOM), suppress(Timeout):
                    variant.compile(inputs)
                    self.run.is_compiled[self.name] = True
        self.calls += 1
        if self.run.has_users_code or variant.guard.ran_users_code or self.calls % CALLS_BETWEEN_CHECKS == 0:
            variant.check()
        return variant


class _Variant:
    """The code for arguments of one layout and one set of shapes."""

    def __init__(self, function: Callable[..., Any], layout: Hashable, inputs: list[Tensor], run: Compiling) -> None:
        from rlrun.compile.capture import Capture  # A torch that has moved its private modules fails here.

        def flat_function(tensors: list[Tensor]) -> list[Tensor]:
            args, kwargs = _unflatten(layout, iter(tensors))
            outputs: list[Tensor] = []
            self.result_layout = _flatten(function(*args, **kwargs), outputs)
            afterwards: list[Tensor] = []
            if _flatten((args, kwargs), afterwards) != layout or [*map(id, afterwards)] != [*map(id, tensors)]:
                raise CaptureError("it changes a dict or a list among its arguments")
            return [each.detach() for each in outputs]

        self.run, self.guard = run, Guard(function, layout)
        with self.guard.recording():
            capture = Capture(flat_function, inputs)
        self.originals = list(capture.state.values())
        self.state, self.places = [each.detach() for each in self.originals], self._places()
        self.graph = capture.graph()
        self.code: Any = None

    def compile(self, inputs: list[Tensor]) -> None:
        """In a rehearsal, it raises `Timeout` if another process is compiling the same."""
        code = compile_graph(self.graph, [*inputs, *self.state], not self.run.is_rehearsing)
        self.code = CudaGraph(code, inputs, self.state) if self.run.cuda_graphs else code

    def __call__(self, inputs: list[Tensor]) -> Any:
        return _unflatten(self.result_layout, iter(self.code(*inputs, *self.state)))

    def check(self) -> None:
        self.guard.check()
        if self._places() != self.places:
            raise CaptureError("one of its tensors has been frozen, unfrozen or given other memory")

    def _places(self) -> list[tuple[int, bool]]:
        return [(each.data_ptr(), each.requires_grad) for each in self.originals]


@contextmanager
def _collecting_garbage(after: int) -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(after)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _flatten(value: Any, tensors: list[Tensor]) -> Hashable:
    """Append the tensors within `value`, and describe the rest. Torch's own pytrees cost as much as acting does."""
    if type(value) is Tensor:
        tensors.append(value)
        return Tensor
    if isinstance(value, dict):
        return dict, tuple(value), *[_flatten(each, tensors) for each in value.values()]
    if isinstance(value, (tuple, list)):
        return type(value), None, *[_flatten(each, tensors) for each in value]
    if isinstance(value, float):
        value = torch.scalar_tensor(value)
    elif isinstance(value, np.ndarray):
        value = torch.from_numpy(value)
    elif not isinstance(value, Tensor):
        return None, value
    tensors.append(value)
    return Tensor


def _unflatten(layout: Any, tensors: Iterator[Tensor]) -> Any:
    if layout is Tensor:
        return next(tensors)
    kind, detail, *parts = layout
    if kind is None:
        return detail
    values = [_unflatten(part, tensors) for part in parts]
    return dict(zip(detail, values, strict=True)) if kind is dict else getattr(kind, "_make", kind)(values)


class CudaGraph:
    """Stands in for `code(*inputs, *state)`. A graph is bound to addresses, so inputs and outputs are copied."""

    def __init__(self, code: Callable[..., list[Tensor]], inputs: list[Tensor], state: list[Tensor]) -> None:
        with torch.inference_mode(False), torch.no_grad(), torch.cuda.device(state[0].device):
            self.inputs, self.graph = [each.clone() for each in inputs], torch.cuda.CUDAGraph()
            before = [each.clone() for each in state]
            with torch.random.fork_rng([state[0].device]):
                for _ in range(WARM_UP_CALLS):
                    code(*self.inputs, *state)
                with torch.cuda.graph(self.graph):
                    self.outputs = code(*self.inputs, *state)
            copy_all(state, before)  # The warm-up took real gradient steps.

    def __call__(self, *inputs_and_state: Tensor) -> list[Tensor]:
        for recorded, given in zip(self.inputs, inputs_and_state, strict=False):
            recorded.copy_(given)
        self.graph.replay()
        return [each.clone() for each in self.outputs]
