"""A user's project, written into a test's folder. Importing one of its modules leaves a marker file."""

import importlib
import shutil
import sys
from pathlib import Path

import gymnasium as gym
from helpers import small

import rlrun
from rlrun.system.imports import use_stored_code

MARKING = "import pathlib\npathlib.Path({marker!r}).touch()\n"
ENV = """
from shutil import rmtree

import gymnasium as gym
from tiny_envs import Cue

from maze import rewards


class Maze(Cue):
    def reward(self, action):
        return rewards.STEP


class Unchanged(gym.Wrapper):
    pass


class Watcher:
    def on_update(self, run):
        pass


def make_maze():
    return Maze()
"""
NETWORK = """
import torch


class Encoder(torch.nn.Linear):
    def __init__(self, shapes, net):
        super().__init__(shapes["vector"][0], 8)
        self.features = 8

    def forward(self, inputs):
        return super().forward(inputs["vector"]).tanh()
"""
OWN_NETWORK = "algo.encoder._target_=maze.network.Encoder"


def write_project(folder=".", reward=1):
    package = Path(folder, "maze")
    package.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").write_text(MARKING.format(marker=str(Path("imported").absolute())))
    (package / "env.py").write_text(ENV)
    (package / "rewards.py").write_text(f"STEP = {reward}\n")
    (package / "network.py").write_text(NETWORK)
    as_a_new_process()


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))
    as_a_new_process()


def as_a_new_process():
    use_stored_code(None, gym.registry)
    for cache in list(Path().rglob("__pycache__")):  # An edit within the same second would go unnoticed.
        shutil.rmtree(cache)
    for name in [name for name in sys.modules if name.partition(".")[0] in ("maze", "payload", "local_settings")]:
        del sys.modules[name]
    sys.path[:] = [each for each in sys.path if not any(Path(each, name).exists() for name in ("maze", "payload.py"))]
    gym.registry.pop("Maze-v0", None)
    importlib.invalidate_caches()


def train_maze(*overrides, **objects):
    """A run of one update, on the project's env unless `env=` gives a factory."""
    arguments = [each for each in small("Cue", "steps=64") if not each.startswith("env=")]
    return rlrun.train([*arguments, *([] if "env" in objects else ["env=maze.env:Maze"]), *overrides], **objects)
