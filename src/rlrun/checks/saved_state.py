"""Finding what a user's algorithm leaves out of its `state_dict`: it differs after a resume from what it was."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.algos.optimizer import Optimizer
from rlrun.experience.ring import Ring

DEEPEST = 4  # attributes within attributes


def checksums(algorithm: object, policy: nn.Module) -> dict[str, int]:
    """One for each network, optimiser and replay buffer that the algorithm holds, by the path of its attribute."""
    seen = {id(each) for each in (*policy.modules(), *policy.parameters(), getattr(algorithm, "rows", policy))}
    return {path.lstrip("."): _checksum(tensors) for path, tensors in _parts(algorithm, "", seen, DEEPEST)}


def _parts(value: Any, path: str, seen: set[int], depth: int) -> Iterator[tuple[str, list[Tensor]]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, nn.Module):
        yield path, [*value.parameters(), *value.buffers()]
    elif isinstance(value, nn.Parameter) or (isinstance(value, Tensor) and value.is_leaf and value.requires_grad):
        yield path, [value]
    elif isinstance(value, Optimizer):
        yield path, value.moments["mean"]
    elif isinstance(value, torch.optim.Optimizer):
        states = [value.state.get(each, {}) for group in value.param_groups for each in group["params"]]
        yield path, [each for state in states for each in state.values() if isinstance(each, Tensor)]
    elif isinstance(value, Ring):
        yield path, [torch.tensor(value.total)]
    elif depth and not callable(value):
        members = dict(enumerate(value[:100])) if isinstance(value, list | tuple) else value
        members = members if isinstance(members, dict) else getattr(value, "__dict__", {})
        for name, member in members.items():
            yield from _parts(member, f"{path}.{name}", seen, depth - 1)


def _checksum(tensors: list[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes(), total)
    return total
