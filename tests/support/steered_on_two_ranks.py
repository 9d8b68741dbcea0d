"""Run by torchrun: runs with callbacks, with rows of their own, and with an env that fails in one rank."""

import os

from helpers import small

from rlrun.cli import main

LEVEL = "steered_envs:Level-v0"
RUNS = {
    "callback": small(LEVEL, "callbacks=[steered_envs.Harder]"),
    "rows": small("Drift", "algo=a2c", "algo._target_=own_algorithms.Hoarder", "algo.rollout_steps=4"),
}

if __name__ == "__main__":
    for name, arguments in RUNS.items():
        assert main([*arguments, f"out={name}"]) == 0
        assert main([*arguments, f"out={name}-halves", "steps=128", "schedule_steps=256"]) == 0
        assert main(["resume", f"{name}-halves", "steps=256"]) == 0
    os.environ["STURDY"] = "yes" * (os.environ["RANK"] == "0")
    assert main(small("steered_envs:Brittle-v0", "out=failed")) == 1
