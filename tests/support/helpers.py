import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from adapters import adapted, defaults_of, if_it_has, imagines, is_continuous, is_off_policy

import rlrun
from rlrun.algos.contract import Context, algorithm_class
from rlrun.checks.env import inspect_env
from rlrun.compose.library import BUILT_IN, Library
from rlrun.compose.overrides import assignments
from rlrun.compose.plan import Sources, compose
from rlrun.envs.adapters import make_envs
from rlrun.experience.collector import Collector
from rlrun.runs.checkpoints import Checkpoints, read

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"

BASELINES = [path.stem for path in (BUILT_IN / "algo").glob("*.yaml") if "rlrun.algos.baselines." in path.read_text()]
ALGORITHMS = [name for name in Library().options("algo") if name not in [*BASELINES, "bc", "td3_bc"]]  # from scratch
UPDATE_RULES = ["ppo", "a2c", "dqn", "td3", "sac", "dreamer"]
UNSUITED = {
    "dqn": ("Offside", "Pendulum-v1"),
    "sac": ("Dials", "Switches"),
    "td3": ("Dials", "Switches"),
    "td3_smp": ("Dials", "Switches", "Shifted", "Nested", "Marked"),
}


def full(*values, **options):
    """A case of a parametrized test that only `scripts/test --full` runs."""
    return pytest.param(*values, marks=pytest.mark.full, **options)


def quick_on(*quick):
    """Runs a test on these algorithms, and under `--full` on every file in conf/algo."""
    assert set(quick) <= set(ALGORITHMS)
    return pytest.mark.parametrize("algo", [algo if algo in quick else full(algo) for algo in ALGORITHMS])


every_algorithm = quick_on(*ALGORITHMS)
each_update_rule = quick_on(*UPDATE_RULES)

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
SMALL = ["env.num_envs=4", "algo.rollout_steps=16", "steps=256", "eval.episodes=2"]
IMAGINING = [
    *("algo.sequence_length=2", "algo.batch_size=64", "algo.updates_per_step=0.125", "algo.gamma=0.5"),
    *(
        "algo.lr=2e-2",
        "algo.actor_lr=1e-2",
        "algo.value_lr=3e-2",
        "algo.kl_coef=0.01",
        "algo.prior_coef=0.01",
        "algo.tau=1",
    ),
]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str
    records: list  # what rlrun logged

    @property
    def warnings(self):
        return [each.getMessage() for each in self.records if each.levelno == logging.WARNING]

    @property
    def is_clean(self):
        """It succeeded without any warning, whatever the words."""
        return self.status == 0 and not self.warnings

    @property
    def has_traceback(self):
        return any(each.exc_info and not getattr(each, "file_only", False) for each in self.records)


def small(env, *overrides):
    """The arguments of a very short run. `env` is an id, or the name of a class in tiny_envs."""
    algo = next((each.removeprefix("algo=") for each in overrides if str(each).startswith("algo=")), "ppo")
    env_id = env if "-v" in env or env in ("Pong", "Breakout") else f"tiny_envs:{env}-v0"
    is_tiny = env_id.startswith("tiny_envs:") and not any(str(each).startswith("env=") for each in overrides)
    probe = ["env.probe=false"] if is_tiny else []  # It would take as long as the run.
    return [f"env={env_id}", *probe, *SMALL, *adapted(algo, env), *overrides]


def train(env, *overrides):
    return rlrun.train(small(env, *overrides))


def learn(algo, env, *overrides):
    """Settings under which each rule takes some hundred gradient steps."""
    skip_if_refused(algo, env)
    pace = if_it_has(algo, tau=0.2, updates_per_step=0.25)
    if imagines(algo):
        pace = [*IMAGINING, "algo.entropy_coef=0.2", "algo.exploration_noise=0.5", "algo.net.activation=elu"]
        if defaults_of(algo)["bins"]:  # Two-hot heads first spend some hundred steps on emptying the unused bins.
            pace += ["algo.lr=1e-2", "algo.net.hidden=[64]", "algo.updates_per_step=0.5", "algo.entropy_coef=0.05"]
    elif if_it_has(algo, exploration_noise=1):  # Rewards that come in steps give no way back from a hasty start.
        pace += ["algo.exploration_noise=0.5", "algo.target_noise=0.1", "algo.lr=2e-3", "algo.bounds_coef=1"]
    if is_off_policy(algo):
        pace += ["steps=1152", "algo.replay_size=1000", "algo.learning_starts=256"]
    elif not if_it_has(algo, epochs=1):
        pace += ["algo.rollout_steps=2"]
    return train(
        env, f"algo={algo}", "steps=1536", "env.num_envs=8", "algo.lr=5e-3", "eval.episodes=20", *pace, *overrides
    )


def skip_if_refused(algo, env):
    """Only for the pairs in UNSUITED, so that a wrong refusal fails, and so does a missing one."""
    if env == "Masked" and is_continuous(algo):
        pytest.skip("continuous actions have no masks")
    settings, spaces = settings_for(env, f"algo={algo}").algo, spaces_for(env, f"algo={algo}")
    obstacle = settings.obstacle(spaces)
    assert bool(obstacle) == (env in UNSUITED.get(algo, ())), obstacle
    if obstacle:
        pytest.skip(f"{algo} {obstacle}")


def settings_for(env, *overrides):
    return compose(assignments(small(env, *overrides)), Sources()).settings


def spaces_for(env, *overrides):
    return inspect_env(settings_for(env, *overrides, "env.probe=false").env).spaces


def learner_and_collector(env, *overrides, envs=1):
    torch.manual_seed(0)
    settings, spaces = settings_for(env, *overrides), spaces_for(env, *overrides)
    algorithm = algorithm_class(settings.algo)
    policy = algorithm.make_policy(settings.algo, spaces)
    collector = Collector(make_envs(settings.env, spaces, envs), spaces, policy, seed=0)
    learner = algorithm(settings.algo, policy, Context(spaces, envs, settings.env.frame_stack))
    collector.start()
    return learner, collector


def collect(collector, steps):
    collector.fill(steps, lambda: False)
    return collector.take().segment


def learner_and_segment(env, *overrides, steps=4, envs=1):
    learner, collector = learner_and_collector(env, *overrides, envs=envs)
    return learner, collect(collector, steps)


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
    for part in ("step", "policy", "algorithm", "collector", "random", "pieces"):
        assert identical(first[part], second[part]), part
    for start, stop in first["pieces"]:
        name = f"checkpoints/replay/rows-{start:012d}-{stop:012d}.pt"
        assert identical(read(Path(run) / name), read(Path(other) / name)), name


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
def started(*arguments, env=None, program=("-m", "rlrun")):
    """rlrun in a process group of its own, with its stderr in `process.log`."""
    log = Path(f"stderr-{time.monotonic_ns()}.txt").absolute()
    with log.open("w") as file:
        command = [sys.executable, *program, *map(str, arguments)]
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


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
