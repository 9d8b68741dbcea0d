"""From a latent state back to what an encoder reads."""

import math

import torch
from torch import Tensor, nn

from rlrun.nets.encoders import ACTIVATIONS, LARGEST_FEATURE_MAP, plain_mlp
from rlrun.nets.inputs import VECTOR, Shapes
from rlrun.nets.policy import Tensors
from rlrun.nets.settings import NetSettings


class Decoder(nn.Module):
    """Predicts each input of the encoder from a world model's features."""

    def __init__(self, features: int, shapes: Shapes, net: NetSettings) -> None:
        super().__init__()
        self.names = list(shapes)
        self.branches = nn.ModuleList(
            plain_mlp([features, *net.hidden, *shape], net.activation, net.layer_norm)
            if name == VECTOR
            else ImageDecoder(features, shape, net)
            for name, shape in shapes.items()
        )

    def forward(self, features: Tensor) -> Tensors:
        return {name: branch(features) for name, branch in zip(self.names, self.branches, strict=True)}


class ImageDecoder(nn.Module):
    """The encoder's convolutions, transposed and in reverse. Sizes are rounded up, and the image is cropped."""

    def __init__(self, features: int, shape: tuple[int, ...], net: NetSettings) -> None:
        super().__init__()
        channels, height, width = self.shape = shape
        layers: list[nn.Module] = []
        remaining = list(net.convs)
        while remaining or height * width > LARGEST_FEATURE_MAP:
            filters, kernel, stride = remaining.pop(0) if remaining else (max(channels, 32), 4, 2)
            kernel = max(kernel, stride)
            widen = nn.ConvTranspose2d(filters, channels, kernel, stride, padding=(kernel - stride) // 2)
            layers = [ACTIVATIONS[net.conv_activation](), widen, *layers]
            channels, height, width = filters, math.ceil(height / stride), math.ceil(width / stride)
        self.first_map = (height, width, channels)
        self.first, self.layers = nn.Linear(features, math.prod(self.first_map)), nn.Sequential(*layers)
        for parameter in (layers[-1] if layers else self.first).parameters():
            nn.init.zeros_(parameter)  # It starts at the mean image, so the background has nothing to teach.

    def forward(self, features: Tensor) -> Tensor:
        maps = torch.movedim(self.first(features).view(-1, *self.first_map), 3, 1)  # channels last, the faster layout
        return self.layers(maps)[:, :, : self.shape[1], : self.shape[2]]
