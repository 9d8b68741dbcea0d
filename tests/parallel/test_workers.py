"""Asynchronous learning, in real processes."""

import os
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    checkpoint,
    has_reached,
    learn,
    live_members,
    metrics,
    settings_for,
    small,
    started,
    summary,
    wait_until,
)

from rlrun.algos.optimizer import Optimizer
from rlrun.parallel.asynchronous import SharedOptimizer

TWO = ["algo=a3c", "algo.workers=2"]


def test_two_copies_that_share_weights_and_moments_step_as_one_optimizer_would():
    settings = settings_for("Cue", "algo.amsgrad=true").algo
    alone, shared, *copies = (torch.nn.Parameter(torch.ones(2)) for _ in range(4))
    reference, parent = Optimizer([alone], settings), Optimizer([shared], settings)
    workers = [SharedOptimizer([copy], settings, parent.weights, parent.moments) for copy in copies]
    for turn, gradient in enumerate(torch.tensor([[1.0, -2.0], [0.1, 0.3], [-1.0, 0.2]])):
        reference.step(alone @ gradient, 0.1)
        workers[turn % 2].step(copies[turn % 2] @ gradient, 0.1)
        assert torch.equal(shared, alone) and torch.equal(copies[turn % 2], alone)
        assert not torch.equal(copies[1 - turn % 2], alone)
    assert parent.steps_taken == 3 and shared.grad is None


def test_the_optimizer_equals_torchs_adam_with_clipping():
    settings = settings_for("Cue", "algo.amsgrad=true", "algo.betas=[0.5,0.9]").algo
    ours, theirs = (torch.nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(2))
    optimizer, adam = Optimizer([ours], settings), torch.optim.Adam([theirs], 0.1, (0.5, 0.9), 1e-5, amsgrad=True)
    for scale in (3, 0.01, 1):
        adam.zero_grad()
        (scale * theirs.square().sum()).backward()
        norm = torch.nn.utils.clip_grad_norm_([theirs], 0.5)
        adam.step()
        torch.testing.assert_close(optimizer.step(scale * ours.square().sum(), 0.1), norm)
        torch.testing.assert_close(ours, theirs)


@pytest.mark.full
def test_workers_train_one_graph_network_on_one_step_count(cli):
    run = learn("ppo_gnn", "Pointed", "env.wrappers=[]", "algo.workers=2", "algo.epochs=4", "steps=2048")
    assert (summary(run)["eval_return"], summary(run)["step"], metrics(run)[-1]["train/episodes"]) == (1, 2048, 2048)
    saved = checkpoint(run)
    assert saved["algorithm"][0]["steps"][0] == pytest.approx(
        4 * 2048 / 64, abs=3
    )  # Without locks, a count may be lost.
    streams = [history["stream"] for worker in saved["collector"] for history in worker["collector"]["histories"]]
    assert len(set(streams)) == 8


@pytest.mark.full
@pytest.mark.parametrize(("fault", "message"), [("raise", "the simulator broke"), ("die", "died with exit code 3")])
def test_a_workers_crash_ends_the_run_with_its_cause(fault, message, cli):
    outcome = cli(*small("Drift", *TWO, f"env.kwargs.fault={fault}", "env.kwargs.fault_at=20"), "out=run")
    assert outcome.status == 1 and message in outcome.err
    saved = (32, 64) if fault == "raise" else (0,)  # One worker or both have finished an update by then.
    assert summary("run")["status"] == "failed" and checkpoint("run")["step"] in saved


@pytest.mark.full
def test_no_worker_outlives_its_parent_and_the_run_goes_on_after_a_kill_and_a_stop():
    arguments = small("Drift", *TWO, "steps=1e6", "env.kwargs.delay=0.002", "checkpoint.every_seconds=0.3", "out=run")
    step = 0
    for kill, number, status in [(os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130)]:
        with started(*arguments, "log_every=1") as process:
            wait_until(lambda step=step: has_reached("run", step + 128))
            assert len(live_members(process)) >= 3
            kill(process.pid, number)
            assert process.wait(30) == status, process.log.read_text()
            wait_until(lambda: not live_members(process), 10)
        assert not step or f"Resuming at step {step:,}" in process.log.read_text()
        step = checkpoint("run")["step"]
    steps = [row["step"] for row in metrics("run")]
    assert steps == sorted(set(steps)) and summary(Path("run"))["step"] == step
