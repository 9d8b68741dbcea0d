import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import rlrun
from rlrun.config.compose import Sources, compose
from rlrun.config.library import Library
from rlrun.config.overrides import assignments
from rlrun.envs.build import inspect_env
from rlrun.runs.checkpoints import Checkpoints

ROOT = Path(__file__).parent.parent
TESTS = ROOT / "tests"

# Each file in conf/algo joins every test that is marked with this.
every_algorithm = pytest.mark.parametrize("algo", Library().options("algo"))

SMALL = ["env.num_envs=4", "algo.rollout_steps=16", "steps=256", "eval.episodes=2"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def small(env, *overrides):
    """The arguments of a very short run. `env` is an id, or the name of a class in tiny_envs."""
    return [f"env={env if '-v' in env or env in ('Pong', 'Breakout') else f'tiny_envs:{env}-v0'}", *SMALL, *overrides]


def train(env, *overrides):
    return rlrun.train(small(env, *overrides))


def settings_for(env, *overrides):
    return compose(assignments(small(env, *overrides)), Sources()).settings


def spaces_for(env, *overrides):
    return inspect_env(settings_for(env, *overrides).env).spaces


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def untimed(rows):
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def checkpoint(run):
    return Checkpoints(Path(run) / "checkpoints").latest()


def identical(left, right):
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(identical(left[key], right[key]) for key in left)
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(identical, left, right))
    if isinstance(left, torch.Tensor | np.ndarray):
        return type(left) is type(right) and left.dtype == right.dtype and np.array_equal(left, right)
    return left == right


def assert_same_training(run, other):
    first, second = checkpoint(run), checkpoint(other)
    for part in ("step", "policy", "algorithm", "collector", "random"):
        assert identical(first[part], second[part]), part


def play(agent, seed=0):
    """One episode through the public interface: its return and its actions."""
    with agent.make_env() as env:
        observation, info = env.reset(seed=seed)
        agent.reset()
        total, actions, ended = 0.0, [], False
        while not ended:
            actions.append(agent.act(observation, info))
            assert env.action_space.contains(actions[-1])
            observation, reward, terminated, truncated, info = env.step(actions[-1])
            total, ended = total + reward, terminated or truncated
    return total, actions


@contextmanager
def started(*arguments, env=None):
    """rlrun in a process group of its own, with its stderr in `process.log`."""
    log = Path(f"stderr-{time.monotonic_ns()}.txt").absolute()
    with log.open("w") as file:
        command = [sys.executable, "-m", "rlrun", *map(str, arguments)]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=file, start_new_session=True, env=os.environ | (env or {})
        )
    process.log = log
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def has_reached(run, step):
    return (Path(run) / "summary.json").exists() and summary(run)["step"] >= step


def live_members(process):
    """The processes left in its group, zombies aside."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, group = path.read_text().rpartition(")")[2].split()[:3]
            if int(group) == process.pid and state != "Z":
                members.append(int(path.parent.name))
    return members


def wandb_records(run):
    records = []
    for path in sorted(Path(run).glob("wandb/*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        records += map(json.loads, lines)
    return records
