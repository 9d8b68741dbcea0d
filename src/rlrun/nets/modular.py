"""The shared modular policy (Huang et al. 2020): one pair of networks serves every limb of a body.

The weights don't depend on the body, which is held in buffers that no checkpoint stores.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.nets.body import Body
from rlrun.nets.encoders import plain_mlp
from rlrun.nets.settings import ModularSettings


class _Level(nn.Module):
    """How the limbs at one depth are joined to those below."""

    child: Tensor  # [limb * slot]: a limb below, counted from 1; 0 for an empty slot
    outlet: Tensor  # [limb below]: its place among this level's limb * slot messages

    def __init__(self, body: Body, depth: int, slots: int) -> None:
        super().__init__()
        self.size = len(body[depth])
        parents = [limb.parent for limb in body[depth + 1]] if depth + 1 < len(body) else []
        names = [limb.name for limb in body[depth]]
        outlet = [names.index(str(name)) * slots + parents[:index].count(name) for index, name in enumerate(parents)]
        child = [outlet.index(place) + 1 if place in outlet else 0 for place in range(self.size * slots)]
        self.register_buffer("child", torch.tensor(child), persistent=False)
        self.register_buffer("outlet", torch.tensor(outlet, dtype=torch.int64), persistent=False)


class LimbTree(nn.Module):
    """Messages pass from the leaves to the root and back. Each limb then gives one number."""

    source: Tensor
    types: Tensor
    driven: Tensor

    def __init__(self, body: Body, settings: ModularSettings, reads_actions: bool) -> None:
        super().__init__()
        limbs = [limb for level in body for limb in level]
        self.width, self.units, slots = settings.limb_width, settings.message_units, settings.child_slots
        self.levels = nn.ModuleList(_Level(body, depth, slots) for depth in range(len(body)))
        # Indices count from 1, and 0 is a padding of zero.
        source = [[index + 1 for index in limb.observations] + [0] * self.width for limb in limbs]
        driven = [0 if limb.action is None else limb.action + 1 for limb in limbs]
        types = torch.tensor([limb.type for limb in limbs])[:, None] == torch.arange(settings.limb_types)
        self.register_buffer("source", torch.tensor([row[: self.width] for row in source]).flatten(), persistent=False)
        self.register_buffer("driven", torch.tensor(driven), persistent=False)
        self.register_buffer("types", types.float(), persistent=False)
        inputs = self.width + settings.limb_types + reads_actions
        self.up = plain_mlp([inputs + slots * self.units, *settings.hidden, self.units], "relu")
        self.down = plain_mlp([2 * self.units, *settings.hidden, 1 + slots * self.units], "relu")

    def forward(self, observation: Tensor, action: Tensor | None = None) -> Tensor:
        """[batch, limb], with the limbs in order of depth."""
        batch = observation.shape[0]
        parts = [_pick(observation, self.source).view(batch, -1, self.width), self.types.expand(batch, -1, -1)]
        if action is not None:
            parts.append(_pick(action, self.driven)[..., None])
        levels = [level for level in self.levels if isinstance(level, _Level)]
        states = torch.cat(parts, 2).split([level.size for level in levels], 1)

        upward = [observation.new_zeros(batch, 1, self.units)]  # below the leaves, where no slot is filled
        for level, state in zip(reversed(levels), reversed(states), strict=True):
            from_children = _pick(upward[0], level.child).view(batch, level.size, -1)
            upward.insert(0, functional.normalize(self.up(torch.cat([state, from_children], 2)), dim=2))

        from_parent, outputs = upward[-1], []
        for level, message in zip(levels, upward, strict=False):
            result = self.down(torch.cat([message, from_parent], 2))
            outputs.append(result[..., 0])
            if level is not levels[-1]:
                to_children = result[..., 1:].reshape(batch, -1, self.units).index_select(1, level.outlet)
                from_parent = functional.normalize(to_children, dim=2)
        return torch.cat(outputs, 1)


class ModularActor(nn.Module):
    """Gives each limb's action from one `LimbTree`."""

    limb_of_action: Tensor

    def __init__(self, body: Body, settings: ModularSettings) -> None:
        super().__init__()
        self.tree = LimbTree(body, settings, reads_actions=False)
        actions = [limb.action for level in body for limb in level]
        limbs = [actions.index(index) for index in range(len(actions) - actions.count(None))]
        self.register_buffer("limb_of_action", torch.tensor(limbs), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        return self.tree(observation).index_select(1, self.limb_of_action)


class ModularCritics(nn.Module):
    """Two critics, each the sum of its limbs' values."""

    def __init__(self, body: Body, settings: ModularSettings) -> None:
        super().__init__()
        self.trees = nn.ModuleList(LimbTree(body, settings, reads_actions=True) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor, count: int = 2) -> Tensor:
        return torch.stack([tree(observation, action).sum(1) for tree in list(self.trees)[:count]])


def _pick(values: Tensor, index: Tensor) -> Tensor:
    """Along the second axis, counting from 1, with zeros for index 0."""
    return torch.cat([torch.zeros_like(values[:, :1]), values], 1).index_select(1, index)
