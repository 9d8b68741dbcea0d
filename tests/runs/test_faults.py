import gc
import os
import pty
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import checkpoint, small, summary, train

from rlrun.algos import ppo
from rlrun.system import machine


def faulty(fault, *overrides):
    return small(
        "Drift",
        f"env.kwargs.fault={fault}",
        "env.kwargs.fault_at=41",
        "checkpoint.every_seconds=0",
        "out=run",
        *overrides,
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan_observation", "at step 160: the env's observation is NaN"),
        ("infinite_reward", "at step 160: the env's reward is infinite"),
        ("exit", "called sys.exit(0)"),
    ],
)
def test_a_fault_of_the_env_is_named_and_the_last_good_checkpoint_kept(fault, message, cli):
    outcome = cli(*faulty(fault))
    assert outcome.status == 1 and message in outcome.err and not outcome.has_traceback
    assert summary("run")["status"] == "failed" and message in summary("run")["error"]
    assert checkpoint("run")["step"] == 128


def test_a_nan_loss_stops_the_run_before_its_weights_are_saved(cli, monkeypatch):
    factors, value_loss = iter([1.0] * 15 + [float("nan")] * 99), ppo.value_loss
    monkeypatch.setattr(ppo, "value_loss", lambda *arguments: value_loss(*arguments) * next(factors))
    outcome = cli(*faulty("none"))
    assert outcome.status == 1 and "at step 128: loss/value is NaN" in outcome.err
    assert checkpoint("run")["step"] == 64 and all(
        each.isfinite().all() for each in checkpoint("run")["policy"].values()
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_in_the_env_shows_its_traceback(workers, cli):
    outcome = cli(*faulty("raise", f"env.workers={workers}"))
    assert outcome.status == 1 and summary("run")["status"] == "failed"
    for text in (outcome.err, Path("run/train.log").read_text()):
        assert "tiny_envs.py" in text and "ZeroDivisionError: the simulator broke" in text


def test_a_dead_subprocess_ends_the_run(cli):
    outcome = cli(*faulty("die", "env.workers=2"))
    assert outcome.status == 1 and "subprocess died with exit code 3" in outcome.err


@pytest.mark.parametrize(
    ("own", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_a_cgroups_memory_limit_is_respected(own, file, cli, monkeypatch):
    Path("own").write_text(own)
    Path("cgroup", file).parent.mkdir(parents=True)
    Path("cgroup", file).write_text("1000000000\n")
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(machine, "CGROUPS", Path("cgroup"))
    outcome = cli(*small("Marked", "algo.rollout_steps=20000"))
    assert outcome.status == 2 and "about 1.6 GB of memory, and the limit here is 1.0 GB" in outcome.err


def test_jobs_side_by_side_divide_cores_and_gpus(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(machine, "cores", lambda: 8)
    assert [machine.choose_threads(True, 0, machine.JobSlot(0, jobs)) for jobs in (1, 4, 8, 16)] == [8, 2, 1, 1]
    assert [machine.choose_threads(False, products, machine.JobSlot()) for products in (1e6, 5e7, 1e10)] == [1, 2, 8]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [machine.choose_device("auto", machine.JobSlot(index, 4)).index for index in range(4)] == [0, 1, 0, 1]


@pytest.mark.full
def test_nothing_accumulates_as_a_run_goes_on(monkeypatch):
    held, update = [], ppo.PPO.update

    def measuring(self, segment, progress):
        if progress in (0.5, 0.99):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        elif progress == 0.25:
            tracemalloc.start()
        return update(self, segment, progress)

    monkeypatch.setattr(ppo.PPO, "update", measuring)
    try:
        train("Constant", "steps=6400", "algo.epochs=1", "eval.episodes=0")
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 50_000  # 49 segments, or 600 episodes, would take several times that.


@pytest.mark.full
def test_a_terminal_gets_a_live_display_and_a_closing_summary():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rlrun", *small("Drift", "env.kwargs.delay=0.005", "out=run")]
    process = subprocess.Popen(command, stderr=theirs, stdout=subprocess.PIPE, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    assert process.communicate()[0] == b"" and process.returncode == 0
    assert all(text in screen.decode() for text in ("progress", "steps/s", "left", "\x1b[", "rlrun eval run"))
