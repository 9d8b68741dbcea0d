"""Making the episodes of Gymnasium's Box2D envs depend on their seed and actions alone."""

from typing import Any

import gymnasium as gym

_KEEP_THEIR_WORLD = {"gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing"}


def keeps_its_world(env: gym.Env[Any, Any]) -> bool:
    return any(each.__module__ in _KEEP_THEIR_WORLD for each in type(env.unwrapped).__mro__)


def renew_world(env: gym.Env[Any, Any]) -> None:
    """Before a reset. A used world resolves contacts in an order that depends on the bodies that it once held."""
    inner: Any = env.unwrapped
    inner._destroy()
    inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))
