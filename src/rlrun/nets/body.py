"""A body as a tree of limbs, checked against an env's spaces."""

import math
from collections import Counter

from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError, did_you_mean
from rlrun.nets.settings import Limb, ModularSettings

Body = list[list[Limb]]  # by depth, the root first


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
