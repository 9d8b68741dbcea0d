"""Observations on which an export is checked. They are made from the spaces, so that no env is needed."""

import numpy as np
import torch
from torch import Tensor

from rlrun.envs.masks import MASK
from rlrun.envs.parts import Part
from rlrun.envs.spaces import Spaces
from rlrun.nets.inputs import Inputs
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy, Tensors

STEPS = 32
FAR = 30


def probe_observations(spaces: Spaces, policy: Policy, batch: int) -> list[Tensors]:
    """[batch, ...] at each step: values like those of training, then far out of range, to saturate the actions."""
    generator = np.random.default_rng(0)
    normalizers = {
        part.name: getattr(reader, "normalizer", None)
        for inputs in policy.modules()
        if isinstance(inputs, Inputs)
        for part, reader in zip(inputs.parts, inputs.readers, strict=True)
    }
    steps = []
    for _ in range(STEPS):
        step = {part.name: _draw(part, normalizers.get(part.name), batch, generator) for part in spaces.parts}
        steps.append(step | ({MASK: _draw_mask(spaces.actions.sizes, batch, generator)} if spaces.masked else {}))
    return steps + [
        {name: each * factor if each.is_floating_point() else each for name, each in steps[-1].items()}
        for factor in (FAR, -FAR)
    ]


def _draw(part: Part, normalizer: Normalizer | None, batch: int, generator: np.random.Generator) -> Tensor:
    shape = (batch, *part.shape)
    if part.kind == "categories":
        values = np.reshape(part.starts, part.shape) + generator.integers(
            np.reshape(part.sizes, part.shape), size=shape
        )
    elif normalizer:
        values = generator.normal(normalizer.mean.numpy(), normalizer.deviation.numpy(), shape)
    else:
        values = generator.uniform(0, part.span, shape) if part.kind == "image" else generator.normal(size=shape)
    return torch.from_numpy((values.clip(0, 255) if part.dtype == "uint8" else values).astype(part.dtype))


def _draw_mask(sizes: list[int], batch: int, generator: np.random.Generator) -> Tensor:
    scores = [generator.random((batch, size)) for size in sizes]
    return torch.from_numpy(np.hstack([each >= each.max(1, keepdims=True) / 2 for each in scores]))  # never empty
