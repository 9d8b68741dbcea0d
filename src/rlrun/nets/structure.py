"""Giving an encoder the parts of `vector` in their own shapes."""

import math

import torch
from torch import Tensor, nn

from rlrun.envs.parts import Part, channels_are_last, image_sides
from rlrun.nets.inputs import VECTOR, Inputs, Shapes
from rlrun.nets.policy import Tensors


class Unflatten(nn.Module):
    """Cuts parts out of `vector`: each grid as an image, [batch, channel, height, width], or every part as it is."""

    def __init__(self, inputs: Inputs, every_part: bool, grids: bool) -> None:
        super().__init__()
        self.parts = [part for part in inputs.parts if part.kind != "image"]
        self.widths = [math.prod(_own_shape(part)) for part in self.parts]
        self.grids = {part.name for part in self.parts if grids and part.is_grid}
        self.shapes: Shapes = {name: shape for name, shape in inputs.shapes.items() if name != VECTOR}
        for part, width in zip(self.parts, self.widths, strict=True):
            if part.name in self.grids:
                sides = part.shape if part.sizes else image_sides(part.shape)
                self.shapes[part.name] = (width // math.prod(sides), *sides)
            elif every_part:
                self.shapes[part.name] = _own_shape(part)
            else:
                self.shapes[VECTOR] = (self.shapes.get(VECTOR, (0,))[0] + width,)

    def forward(self, inputs: Tensors) -> Tensors:
        outputs, rest = {name: each for name, each in inputs.items() if name != VECTOR}, []
        for part, values in zip(self.parts, inputs[VECTOR].split(self.widths, 1) if self.parts else (), strict=True):
            if part.name in self.grids:
                outputs[part.name] = _channels_first(values, part).reshape(-1, *self.shapes[part.name])
            elif part.name in self.shapes:
                outputs[part.name] = values.reshape(-1, *self.shapes[part.name])
            else:
                rest.append(values)
        return outputs | ({VECTOR: torch.cat(rest, 1)} if rest else {})


def _own_shape(part: Part) -> tuple[int, ...]:
    """Categories gain an axis for their one-hot codes, unless those differ in length."""
    if not part.sizes:
        return part.shape
    return (*part.shape, part.sizes[0]) if len(set(part.sizes)) == 1 else (sum(part.sizes),)


def _channels_first(values: Tensor, part: Part) -> Tensor:
    values = values.reshape(-1, *_own_shape(part))
    return values.movedim(-1, -3) if part.sizes or channels_are_last(part.shape) else values
