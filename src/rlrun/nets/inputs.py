"""From raw observations to what an encoder reads."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.envs.parts import Part, channels_are_last, image_sides
from rlrun.envs.spaces import Spaces
from rlrun.nets.normalizer import GuardedNormalizer, Normalizer
from rlrun.nets.policy import Tensors
from rlrun.nets.robust_normalizer import RobustNormalizer
from rlrun.nets.settings import PolicySettings

VECTOR = "vector"
Shapes = dict[str, tuple[int, ...]]


class Inputs(nn.Module):
    """Gives floats: each image [batch, channel, height, width] under its own name, and all else as `vector`.

    It leaves out the privileged parts, so that no policy reads them by accident. They have `privileged`.
    """

    def __init__(self, spaces: Spaces, normalize: bool, guard_constants: bool = False, robust: bool = False) -> None:
        super().__init__()
        self.parts = spaces.for_actor.parts
        self.privileged: Inputs | None = None
        if spaces.privileged:
            parts = tuple(replace(part, is_privileged=False) for part in spaces.privileged)
            self.privileged = Inputs(replace(spaces, parts=parts), normalize, guard_constants, robust)

        def normalizer(part: Part) -> Normalizer:
            if robust:
                return RobustNormalizer(part.shape, part.name, guard_constants, is_wide=part.dtype == "float64")
            return GuardedNormalizer(part.shape) if guard_constants else Normalizer(part.shape)

        readers = {
            "vector": lambda part: _Vector(part, normalizer(part) if normalize else None),
            "image": lambda part: ImageReader(part, normalize, robust),
            "categories": _Categories,
        }
        self.readers = nn.ModuleList(readers[part.kind](part) for part in self.parts)
        self.shapes: Shapes = {}
        for part in self.parts:
            if part.kind == "image":
                self.shapes[part.name] = _image_shape(part)
            else:
                width = sum(part.sizes) or math.prod(part.shape)
                self.shapes[VECTOR] = (self.shapes.get(VECTOR, (0,))[0] + width,)

    @staticmethod
    def of(spaces: Spaces, settings: PolicySettings) -> "Inputs":
        guard, robust = settings.guard_constant_features, settings.robust_statistics
        return Inputs(spaces, settings.normalize_observations, guard, robust)

    def forward(self, observation: Tensors) -> Tensors:
        inputs, vectors = {}, []
        for part, reader in zip(self.parts, self.readers, strict=True):
            if part.kind == "image":
                inputs[part.name] = reader(observation[part.name])
            else:
                vectors.append(reader(observation[part.name]))
        if vectors:
            inputs[VECTOR] = torch.cat(vectors, 1) if len(vectors) > 1 else vectors[0]
        return inputs

    def update(self, observation: Tensors) -> None:
        """Let the normalisers learn from a batch."""
        for part, reader in zip(self.parts, self.readers, strict=True):
            if isinstance(reader, _Vector | ImageReader) and reader.normalizer:
                reader.normalizer.update(observation[part.name])
        if self.privileged:
            self.privileged.update(observation)

    def image_reader(self, name: str) -> "ImageReader":
        reader = self.readers[[part.name for part in self.parts].index(name)]
        assert isinstance(reader, ImageReader)
        return reader


class _Vector(nn.Module):
    def __init__(self, part: Part, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.width = math.prod(part.shape)
        self.normalizer = normalizer

    def forward(self, values: Tensor) -> Tensor:
        values = self.normalizer(values) if self.normalizer else values.float()
        return values if values.ndim == 2 else values.reshape(-1, self.width)


class ImageReader(nn.Module):
    """Scales or standardises an image, and puts its channels first."""

    def __init__(self, part: Part, normalize: bool, robust: bool = False) -> None:
        super().__init__()
        self.span, self.shape, self.channels_last = part.span, _image_shape(part), channels_are_last(part.shape)
        self.is_colour = len(part.shape) > 2 and part.shape[-1 if self.channels_last else -3] == 3
        # Standardising each pixel removes the background, so that small moving things stand out. The floor,
        # 5 grey levels in 255, keeps a pixel that hardly changes from being amplified.
        limits: dict[str, Any] = {
            "limit": 5.0,
            "variance_floor": (part.span * 5 / 255) ** 2,
            "first_variance": part.span**2,
        }
        self.normalizer: Normalizer | None = None
        if normalize and robust and part.dtype != "uint8":  # Bytes have no outliers.
            self.normalizer = RobustNormalizer(part.shape, part.name, **limits)
        elif normalize:
            self.normalizer = Normalizer(part.shape, **limits)

    def forward(self, image: Tensor) -> Tensor:
        return self._arrange(self.normalizer(image)) if self.normalizer else self.plain(image)

    def plain(self, image: Tensor) -> Tensor:
        """A raw image in the layout that `forward` gives, in units of its range."""
        return self._arrange(image.to(torch.float32, copy=True).div_(self.span))

    def restore(self, read: Tensor) -> Tensor:
        """From what `forward` gives to what `plain` does."""
        if not self.normalizer:
            return read
        return read * self.plain(self.normalizer.deviation[None]) + self.plain(self.normalizer.mean[None])

    def picture(self, plain: Tensor) -> Tensor:
        """The newest frame of a stack as RGB. Of channels that are no colours, the last is shown."""
        return plain[:, -3:] if self.is_colour else plain[:, -1:].expand(-1, 3, -1, -1)

    def _arrange(self, image: Tensor) -> Tensor:
        return (image.movedim(-1, -3) if self.channels_last else image).reshape(-1, *self.shape)


class _Categories(nn.Module):
    """One-hot codes, side by side."""

    element: Tensor
    value: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.width = len(part.sizes)
        ranges = [torch.arange(start, start + size) for start, size in zip(part.starts, part.sizes, strict=True)]
        elements = [torch.full((size,), index) for index, size in enumerate(part.sizes)]
        self.register_buffer("element", torch.cat(elements), persistent=False)
        self.register_buffer("value", torch.cat(ranges), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, self.width).index_select(1, self.element) == self.value).float()


def has_vectors(spaces: Spaces) -> bool:
    """Whether the plain inputs of these spaces include `vector`."""
    return not spaces.has_graphs and any(part.kind != "image" for part in spaces.for_actor.parts)


def _image_shape(part: Part) -> tuple[int, int, int]:
    """Stacked frames become channels."""
    height, width = image_sides(part.shape)
    return math.prod(part.shape) // (height * width), height, width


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
