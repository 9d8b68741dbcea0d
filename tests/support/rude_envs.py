"""An env that changes its process."""

import argparse
import logging.config
import os
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from brought_envs import Lamp


def misbehave():
    argparse.ArgumentParser().parse_args()
    os.chdir(tempfile.mkdtemp(dir="."))
    logging.config.dictConfig({"version": 1})
    logging.disable()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)


class Rude(Lamp):
    """Misbehaves when it is built, or at one step of its life, and then counts on what it did."""

    def __init__(self, at=0, fails_at=None):
        super().__init__()
        self.at, self.fails_at, self.steps, self.folder = at, fails_at, 0, None
        if at == 0:
            misbehave()
            np.seterr(all="raise")
            torch.set_default_device("meta")
            self.folder = Path.cwd()

    def step(self, action):
        self.steps += 1
        if self.steps == self.at:
            misbehave()
        if self.steps >= self.at:
            assert torch.get_default_dtype() == torch.float64 and not torch.is_grad_enabled()
            assert self.folder in (None, Path.cwd())
        observation, *rest = super().step(action)
        return observation + np.float32([0, np.nan, 0]) if self.steps == self.fails_at else observation, *rest

    def close(self):
        misbehave()
