"""What an env does to its process stays within its own calls."""

import logging
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import checkpoint, full, identical, small, train

from rlrun.envs.batch import TRAINING, episode_seed


def process():
    torchs = torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()
    return Path.cwd(), sys.argv, signal.getsignal(signal.SIGTERM), logging.root.manager.disable, np.geterr(), *torchs


@pytest.fixture(autouse=True)
def with_arguments_and_loggers_of_its_own(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["rlrun", "steps=5"])
    for logger in logging.root.manager.loggerDict.values():
        monkeypatch.setattr(logger, "disabled", getattr(logger, "disabled", False), raising=False)


@pytest.mark.parametrize("at", [0, full(3), full(110)])
def test_a_run_is_the_same_whatever_its_env_does_to_the_process_and_whenever(at):
    before, arguments = process(), ["env.num_envs=2", "steps=256"]
    run = train("Cue", "env=rude_envs:Rude", f"env.kwargs.at={at}", "out=run", *arguments)
    assert process() == before and run.samefile("run")
    assert identical(checkpoint(run)["policy"], checkpoint(train("Cue", "env=brought_envs:Lamp", *arguments))["policy"])


def test_what_its_module_does_when_imported_holds_for_each_env_and_not_for_the_run():
    Path("rude_module.py").write_text(
        "from rude_envs import *\nmisbehave()\nHOME = Path.cwd()\n"
        "class Resident(Lamp):\n"
        "    def reward(self, action):\n"
        "        return float(Path.cwd() == HOME and torch.get_default_dtype() == torch.float64)\n"
    )
    before = process()
    run = train("Cue", "env=rude_module:Resident", "steps=64")
    assert process() == before and {each["return"] for each in checkpoint(run)["recorder"]["recent"]} == {4}


@pytest.mark.full
def test_its_failure_is_still_told_with_the_element_and_the_seed(cli):
    outcome = cli(
        *small(
            "Cue",
            "env=rude_envs:Rude",
            "env.kwargs.fails_at=1000",
            "env.num_envs=1",
            "steps=2000",
            "algo.rollout_steps=1024",
            "out=run",
        )
    )
    seed = episode_seed((0, TRAINING, 0, 0), 249)
    message = f"the env's observation is NaN at element [1], in the episode with seed {seed}"
    assert outcome.status == 1 and message in outcome.err and message in Path("run/train.log").read_text()
