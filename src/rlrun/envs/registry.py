"""The envs that come with rlrun. Importing this registers them."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

from rlrun.envs import reach

POSITIONS = [0, 2]  # of the cart and of the pole


def cart_pole_without_velocities(render_mode: str | None = None) -> gym.Env[Any, Any]:
    env = CartPoleEnv(render_mode=render_mode)
    assert isinstance(env.observation_space, Box)
    space = Box(env.observation_space.low[POSITIONS], env.observation_space.high[POSITIONS])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[POSITIONS], space)


gym.register("GraphCrawl-v0", entry_point="rlrun.envs.crawl.env:GraphCrawl")
gym.register("CartPoleNoVel-v1", entry_point=f"{__name__}:cart_pole_without_velocities", max_episode_steps=500)
gym.register("PixelReach-v0", entry_point="rlrun.envs.reach:PixelReach", max_episode_steps=reach.STEPS)
