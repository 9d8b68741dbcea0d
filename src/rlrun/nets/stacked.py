"""Several MLPs of one shape, computed by the same calls."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from rlrun.nets.encoders import IN_PLACE, standardised
from rlrun.system.capture import is_capturing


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

    def outputs(self, values: Tensor) -> Tensor:
        """[network, batch, input] -> [network, batch, output]. With fewer inputs than networks, of the first ones."""
        count = len(values)
        for depth, (weight, bias) in enumerate(zip(self.weights.parameters(), self.biases.parameters(), strict=True)):
            layer = (weight, bias) if count == self.count else (weight[:count], bias[:count])
            if depth:
                values = self.activation(standardised(values) if self.layer_norm else values)
            if weight.shape[2] == 1 and is_capturing():  # Compiled, this is several times as fast as a thin product.
                values = (values * layer[0].mT).sum(2, keepdim=True) + layer[1]
            else:
                values = torch.baddbmm(layer[1], values, layer[0])
        return values
