"""A wrapper of your own, which makes any env as slow as a simulator: env.wrappers=[waiting.Waiting]"""

import time

import gymnasium as gym


class Waiting(gym.Wrapper):
    def __init__(self, env: gym.Env, seconds: float = 0.01) -> None:
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)
