"""Wrappers and child processes with awkward habits."""

import ctypes
import os
import subprocess
import sys

from rlrun.errors import RunError


class Helper:
    def terminate_a_program(self):
        program = subprocess.Popen(["sleep", "5"])
        program.terminate()
        return program.wait()

    def has_torch(self):
        return "torch" in sys.modules

    def fail(self):
        raise RunError("failed as asked")

    def die(self):
        os._exit(3)

    def close(self):
        pass


def noisy(env):
    print("from Python")
    ctypes.CDLL(None).printf(b"from C")
    subprocess.run(["echo", "from a subprocess"], check=True)
    return env


def learning(env):
    import gymnasium as gym
    import torch

    return gym.wrappers.TransformReward(
        env, lambda _: torch.autograd.grad(3 * (w := torch.ones((), requires_grad=True)), w)[0]
    )
