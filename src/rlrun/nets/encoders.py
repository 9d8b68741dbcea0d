"""The built-in encoder, and the convolutional networks and MLPs that all policies are made of."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.config.schema import Target
from rlrun.envs.parts import SMALLEST_IMAGE_SIDE
from rlrun.errors import UsageError
from rlrun.nets.inputs import VECTOR, Inputs, Shapes, Unflatten
from rlrun.nets.policy import Tensors
from rlrun.nets.settings import NetSettings
from rlrun.system.compiling import is_capturing
from rlrun.system.imports import call_target, import_target

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "leaky_relu": nn.LeakyReLU, "silu": nn.SiLU}
IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": functional.elu_,
    "leaky_relu": functional.leaky_relu_,
    "silu": functional.silu,
}
LARGEST_FEATURE_MAP = 100  # positions; larger maps are halved, or the next layer would be huge


class Encoder(nn.Module):
    """Reads each input with a network of its own, and concatenates the features."""

    def __init__(self, shapes: Shapes, net: NetSettings) -> None:
        super().__init__()
        self.names = list(shapes)
        self.branches = nn.ModuleList()
        self.features = 0
        for name, shape in shapes.items():
            if name == VECTOR:
                self.branches.append(mlp([shape[0], *net.hidden], net.activation, net.layer_norm))
                self.features += [shape[0], *net.hidden][-1]
            else:
                self.branches.append(ConvNet(shape, net))
                self.features += net.image_features

    def forward(self, inputs: Tensors) -> Tensor:
        features = [branch(inputs[name]) for name, branch in zip(self.names, self.branches, strict=True)]
        return torch.cat(features, 1) if len(features) > 1 else features[0]


class JointEncoder(Encoder):
    """Its hidden layers read all inputs together, so that the move on a board can depend on whose it is."""

    def __init__(self, shapes: Shapes, net: NetSettings) -> None:
        super().__init__(shapes, net.model_copy(update={"hidden": []}))
        widths = [self.features, *net.hidden]
        self.layers, self.features = mlp(widths, net.activation, net.layer_norm), widths[-1]

    def forward(self, inputs: Tensors) -> Tensor:
        return self.layers(super().forward(inputs))


class ConvNet(nn.Module):
    """Convolutions, then one linear layer."""

    def __init__(self, shape: tuple[int, ...], net: NetSettings) -> None:
        super().__init__()
        channels, height, width = shape
        layers: list[nn.Module] = []
        is_small = net.grid_convs is not None and min(height, width) < SMALLEST_IMAGE_SIDE
        remaining = list((net.grid_convs or []) if is_small else net.convs)
        activation = ACTIVATIONS[net.conv_activation]
        while remaining or height * width > LARGEST_FEATURE_MAP:
            filters, kernel, stride = remaining.pop(0) if remaining else (max(channels, 32), 3, 2)
            padding = min(net.conv_padding, (kernel - 1) // 2)
            height, width = height + 2 * padding, width + 2 * padding
            size = min(kernel, height), min(kernel, width)
            layers += [initialised(nn.Conv2d(channels, filters, size, stride, padding)), activation(inplace=True)]
            channels, height, width = filters, (height - size[0]) // stride + 1, (width - size[1]) // stride + 1
        last = initialised(nn.Linear(channels * height * width, net.image_features))
        norm = [nn.LayerNorm(net.image_features)] if net.image_layer_norm else []
        self.layers = nn.Sequential(*layers, nn.Flatten(), last, *norm, activation(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))  # the faster layout


class MLP(nn.Sequential):
    """Linear layers and activations, called as functions: calling a module costs as much as a small layer."""

    def __init__(
        self, linears: list[nn.Linear], activation: str, activates_last: bool, layer_norm: bool = False
    ) -> None:
        modules = [each for linear in linears for each in (linear, ACTIVATIONS[activation]())]
        super().__init__(*(modules if activates_last else modules[:-1]))
        self.linears, self.activate, self.activated = linears, IN_PLACE[activation], len(self) // 2
        self.layer_norm = layer_norm

    def forward(self, values: Tensor) -> Tensor:
        for depth, linear in enumerate(self.linears):
            values = functional.linear(values, linear.weight, linear.bias)
            if depth < self.activated:
                values = self.activate(standardised(values) if self.layer_norm else values)
        return values


def build_encoder(encoder: Target, inputs: Inputs, net: NetSettings) -> tuple[nn.Module, int]:
    """The encoder that the settings name, and the width of its output."""
    every_part = getattr(import_target(encoder.target, "algo.encoder"), "reads_parts", False)
    unflatten = Unflatten(inputs, every_part, net.grid_convs is not None)
    is_flat = not (every_part or unflatten.grids)
    shapes = inputs.shapes if is_flat else unflatten.shapes
    module = call_target(encoder.target, "algo.encoder", (shapes, net), encoder.arguments)
    features = getattr(module, "features", None)
    if not isinstance(module, nn.Module) or not isinstance(features, int):
        raise UsageError(f"algo.encoder: {encoder.target} should be an nn.Module whose `features` is its output width.")
    return module if is_flat else nn.Sequential(unflatten, module), features


def mlp(widths: list[int], activation: str, layer_norm: bool = False) -> MLP:
    return MLP([initialised(nn.Linear(*pair)) for pair in pairwise(widths)], activation, True, layer_norm)


def plain_mlp(widths: list[int], activation: str, layer_norm: bool = False) -> MLP:
    """With torch's own initialisation, and no activation after the last layer."""
    return MLP([nn.Linear(*pair) for pair in pairwise(widths)], activation, False, layer_norm)


def standardised(values: Tensor) -> Tensor:
    """LayerNorm without weights of its own."""
    return functional.layer_norm(values, values.shape[-1:])


def initialised(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class StackedMLP(nn.Module):
    """`count` MLPs whose weights are stacked, so that a layer of all is one batched product."""

    def __init__(self, count: int, widths: list[int], activation: str, layer_norm: bool = False) -> None:
        super().__init__()
        self.count, self.activation, self.layer_norm = count, IN_PLACE[activation], layer_norm
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise(widths):
            limit = 1 / math.sqrt(before)  # as in nn.Linear
            self.weights.append(torch.empty(count, before, after).uniform_(-limit, limit))
            self.biases.append(torch.empty(count, 1, after).uniform_(-limit, limit))

    def outputs(self, values: Tensor, of_last_hidden: bool = False) -> Tensor:
        """[network, batch, input] -> [network, batch, output]. With fewer inputs than networks, of the first ones."""
        count = len(values)
        for depth, (weight, bias) in enumerate(zip(self.weights.parameters(), self.biases.parameters(), strict=True)):
            layer = (weight, bias) if count == self.count else (weight[:count], bias[:count])
            if depth:
                values = self.activation(standardised(values) if self.layer_norm else values)
            if of_last_hidden and depth == len(self.weights) - 1:
                break
            if weight.shape[2] == 1 and is_capturing():  # Compiled, this is several times as fast as a thin product.
                values = (values * layer[0].mT).sum(2, keepdim=True) + layer[1]
            else:
                values = torch.baddbmm(layer[1], values, layer[0])
        return values
