"""A GPU for whole commands, on a machine without one.

Its tensors live on the CPU, and carry a mark on their storage. So they have values, while the rules about mixing
devices still hold. It says nothing about kernels, rounding or speed.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

UNCHECKED = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device", "untyped_storage"}
MAY_MIX = {"copy_", "_foreach_copy_", "view_as", "expand_as"}


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


class SimulatedGPU(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            answers = {"device": self.device, "is_cpu": False, "is_cuda": self.device.type == "cuda"}
            wanted = getattr(function.__self__, "__name__", "")
            return answers[wanted] if wanted in answers and is_on_gpu(args[0]) else function(*args)
        if name in UNCHECKED or str(kwargs.get("device")) == "meta":
            return function(*args, **kwargs)
        if name in ("to", "cpu", "pin_memory"):
            return self.moved(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if kwargs.get("device") is not None:
            made = function(*args, **kwargs | {"device": "cpu"})
            return made if torch.device(kwargs["device"]).type == "cpu" else self.marked(made.clone())
        tensors = tensors_in(args[0] if name == "__deepcopy__" else (args, kwargs))
        if name in MAY_MIX or not any(map(is_on_gpu, tensors)):
            return function(*args, **kwargs)
        self.check(name, tensors, args, kwargs)
        return self.marked(function(*args, **kwargs))

    def check(self, name, tensors, args, kwargs):
        assert name not in ("numpy", "__array__") or kwargs.get("force"), "NumPy can't read a tensor on a GPU"
        if name in ("__getitem__", "__setitem__") and is_on_gpu(args[0]):
            tensors = tensors_in(args[2:]) if tensors_in(args[1]) else []  # Indices may be on the CPU.
        elif name.endswith("_") and not name.endswith("__"):
            assert is_on_gpu(tensors[0]), f"{name} changes a tensor on the CPU by one on the GPU"
        numbers_may_stay = name not in ("cat", "stack")
        assert all(is_on_gpu(each) or (numbers_may_stay and not each.ndim) for each in tensors), f"{name} mixes devices"

    def moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        goes_to_gpu = is_on_gpu(tensor) if device is None else device.type != "cpu"
        result = tensor.to(dtype or tensor.dtype, copy=copy or goes_to_gpu != is_on_gpu(tensor))
        return self.marked(result) if goes_to_gpu else result

    def marked(self, result):
        for tensor in tensors_in(result):
            assert self.device.type != "mps" or tensor.dtype != torch.float64, "MPS has no float64"
            tensor.untyped_storage().is_on_gpu = True
        return result


@contextmanager
def simulated_gpu(kind):
    """`kind` is cuda or mps."""
    backend = torch.get_device_module(kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend if kind == "cuda" else torch.backends.mps, "is_available", lambda: True)
        patch.setattr(backend, "get_rng_state", lambda device=None: torch.zeros(8, dtype=torch.uint8))
        patch.setattr(backend, "set_rng_state", lambda state, device=None: None)
        patch.setattr(torch.cuda, "device_count", lambda: int(kind == "cuda"))
        patch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=10**10))
        with SimulatedGPU(torch.device("cuda:0" if kind == "cuda" else "mps")):
            yield


class WithTensors(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.counts = [torch.zeros(1), torch.zeros(1, device="cuda")]

    def reset(self, **arguments):
        self.counts = [self.counts[0] + torch.ones(1), self.counts[1] + torch.ones(1, device="cuda")]
        return super().reset(**arguments)

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts = state["counts"]
