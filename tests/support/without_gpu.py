"""Torch's meta device as a strict GPU: it refuses to mix devices, and counts the times that the host would wait."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten


class StrictDevice(TorchDispatchMode):
    """Values that are read back are zeros. A shape that depends on values raises, as the meta device has none."""

    def __init__(self):
        super().__init__()
        self.waits, self.has_work, self.uploads = 0, False, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if operation is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            if args[0].is_meta:
                self.wait()
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            self.uploads.append(args[0])
            if not kwargs.get("non_blocking"):
                self.wait()
        elif any(each.is_meta for each in tensors):
            if operation is aten._local_scalar_dense.default:
                self.wait()
                return torch.zeros((), dtype=args[0].dtype).item()
            assert all(each.is_meta or each.ndim == 0 for each in tensors), f"{operation} mixes devices"
            self.has_work = True
        return operation(*args, **kwargs)

    def wait(self):
        self.waits, self.has_work = self.waits + self.has_work, False
