"""The shared modular policy (Huang et al. 2020): one pair of networks serves every limb of a body.

The weights don't depend on the body, which is held in buffers that no checkpoint stores.
"""

import math
from collections import Counter

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError, did_you_mean
from rlrun.nets.encoders import plain_mlp
from rlrun.nets.settings import Limb, ModularSettings

Body = list[list[Limb]]  # by depth, the root first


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
        inputs = self.width + settings.limb_types + (1 if reads_actions else 0)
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


def arrange_body(limbs: list[Limb], settings: ModularSettings, spaces: Spaces) -> Body:
    if not limbs:
        raise UsageError(
            "algo.body is not set. It comes with BipedalWalker, HalfCheetah, Hopper and Walker2d. "
            "For another env, list its limbs:\n"
            "algo.body=[{name:torso,observations:[0,1]},{name:leg,parent:torso,observations:[2],action:0,type:1}]"
        )
    names = [limb.name for limb in limbs]
    for limb in limbs:
        if problem := _fault_of(limb, limbs, settings, math.prod(spaces.parts[0].shape), len(spaces.actions.low)):
            raise UsageError(f"algo.body: the limb '{limb.name}' {problem}")
    owners = Counter(limb.action for limb in limbs)
    for index in range(len(spaces.actions.low)):
        if owners[index] != 1:
            raise UsageError(f"algo.body: action {index} should belong to one limb, and belongs to {owners[index]}.")

    body = [[limb for limb in limbs if limb.parent is None]]
    if len(body[0]) > 1:
        raise UsageError(f"algo.body: only one limb can be without a parent, not {len(body[0])}.")
    while children := [limb for parent in body[-1] for limb in limbs if limb.parent == parent.name]:
        body.append(children)
    if unreached := [name for name in names if not any(limb.name == name for level in body for limb in level)]:
        raise UsageError(f"algo.body has a cycle: no chain of parents leads from {', '.join(unreached)} to a root.")
    return body


def _fault_of(limb: Limb, limbs: list[Limb], settings: ModularSettings, observations: int, actions: int) -> str | None:
    names = [each.name for each in limbs]
    children = sum(each.parent == limb.name for each in limbs)
    if names.count(limb.name) > 1:
        return "is listed twice."
    if limb.parent is not None and limb.parent not in names:
        return f"has an unknown parent, '{limb.parent}'.{did_you_mean(limb.parent, names)}"
    if max(limb.observations, default=0) >= observations:
        return f"reads index {max(limb.observations)}, but the observation has {observations} numbers."
    if (limb.action or 0) >= actions:
        return f"drives action {limb.action}, but the actions are numbered 0 to {actions - 1}."
    if len(limb.observations) > settings.limb_width:
        return f"reads {len(limb.observations)} numbers, more than algo.modular.limb_width={settings.limb_width}."
    if limb.type >= settings.limb_types:
        return f"has type {limb.type}, which is not below algo.modular.limb_types={settings.limb_types}."
    if children > settings.child_slots:
        return f"has {children} children, more than algo.modular.child_slots={settings.child_slots}."
    return None
