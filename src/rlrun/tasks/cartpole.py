"""CartPole with its velocities hidden, which only a policy with memory can balance."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

POSITIONS = [0, 2]  # of the cart and of the pole


def cart_pole_without_velocities(render_mode: str | None = None) -> gym.Env[Any, Any]:
    env = CartPoleEnv(render_mode=render_mode)
    assert isinstance(env.observation_space, Box)
    space = Box(env.observation_space.low[POSITIONS], env.observation_space.high[POSITIONS])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[POSITIONS], space)
