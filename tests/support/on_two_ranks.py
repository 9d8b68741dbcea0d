"""Run by torchrun, with algorithms as arguments: several runs in one pair of processes.

Each rank leaves what it had in `RUN.rank-N.pt`.
"""

import os
import signal
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import torch
from helpers import small

import rlrun
from rlrun.cli import main
from rlrun.errors import RunError, Stopped
from rlrun.training.learner import LocalLearner

ONE_UPDATE = ["steps=64", "algo.epochs=3", "algo.batch_size=64"]
EARLY_STOP = ["algo.target_kl=1e-3", "algo.batch_size=16", "algo.lr=3e-3", "algo.anneal_lr_to=1"]
SPARSE = ["env=MountainCarContinuous-v0", "env.wrappers=[on_two_ranks.Uneven]", "steps=2560", "algo.epochs=1"]


class Uneven(gym.Wrapper):
    """Only rank 1 sees episodes end, each with a reward."""

    steps = 0

    def step(self, action):
        observation, *_, info = self.env.step(action)
        self.steps += 1
        ends = os.environ.get("RANK") == "1" and self.steps % 300 == 0
        return observation, float(ends), ends, False, info


def train(name, *overrides, at_second_turn=None):
    learn, close, seen = LocalLearner.learn, LocalLearner.close, {"turns": 0}

    def watched_learn(self, collected, step):
        seen.setdefault("before", deepcopy(self.policy.state_dict()))
        seen.update(segment=collected.segment, turns=seen["turns"] + 1)
        if seen["turns"] == 2 and at_second_turn and os.environ["RANK"] == "1":
            at_second_turn()
        return learn(self, collected, step)

    def watched_close(self):
        torch.save(seen | {"after": self.policy.state_dict()}, f"{name}.rank-{os.environ['RANK']}.pt")
        close(self)

    LocalLearner.learn, LocalLearner.close = watched_learn, watched_close
    try:
        return rlrun.train(small("Drift", *overrides))
    finally:
        LocalLearner.learn, LocalLearner.close = learn, close


if __name__ == "__main__":
    for algo in sys.argv[1:]:
        train(algo, f"algo={algo}", f"out={algo}")
        train("unused", f"algo={algo}", f"out={algo}-halves", "steps=128", "schedule_steps=256")
        assert main(["resume", f"{algo}-halves", "steps=256"]) == 0
    folder = train("one-update", *ONE_UPDATE, "wandb.mode=offline")
    Path(f"folder-{os.environ['RANK']}").write_text(str(folder))
    train("unused", *SPARSE, "out=sparse")
    train("early-stop", *EARLY_STOP, "out=early-stop")
    train("target", "stop_at_return=-1e9", "steps=1e6", "out=target")
    with suppress(Stopped):
        train("unused", "out=stopped", at_second_turn=lambda: os.kill(os.getpid(), signal.SIGUSR1))
    assert main(["resume", "stopped"]) == 0
    with suppress(RunError, ZeroDivisionError):
        train("unused", "out=failed", at_second_turn=lambda: 1 / 0)
    assert main(["resume", "alone", "steps=320"]) == 0
    train("unused", "out=killed", at_second_turn=lambda: os.kill(os.getpid(), signal.SIGKILL))
