"""Skipped without a GPU. scripts/gpu runs them."""

import warnings

import pytest
import torch
from adapters import defaults_of, if_it_has
from helpers import (
    TORCHRUN,
    checkpoint,
    every_algorithm,
    free_port,
    metrics,
    skip_if_refused,
    small,
    started,
    summary,
    train,
)

from rlrun.training.learner import LocalLearner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUT = "env.kwargs.truncate=true", "env.kwargs.length=3"


def on_cuda(algo):
    return f"algo={algo}", "device=cuda", *["algo.workers=0"] * bool(defaults_of(algo)["workers"])


@every_algorithm
@pytest.mark.parametrize("env", ["Offside", "Masked", "Nested"])
def test_a_run_moves_between_the_gpu_and_the_cpu(algo, env, cli):
    skip_if_refused(algo, env)
    run = train(env, *on_cuda(algo), *CUT, *if_it_has(algo, prioritized=env == "Masked"))
    assert summary(run)["device"] == "cuda:0"
    assert cli("resume", run, "steps=320", "device=cpu").status == 0
    assert cli("resume", run, "steps=384", "device=cuda").status == 0
    assert cli("eval", run, "episodes=2", "device=cuda").status == 0


@every_algorithm
def test_an_update_waits_for_the_gpu_once(algo, monkeypatch):
    learn, waits = LocalLearner.learn, []

    def counted(*arguments):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                return learn(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")
                waits.append(sum("called a synchronizing" in str(each.message) for each in caught))

    monkeypatch.setattr(LocalLearner, "learn", counted)
    train("Drift", *on_cuda(algo), "env.kwargs.truncate=true")
    assert waits[-1] == 1


@pytest.mark.parametrize("algo", ["ppo", "dqn", "td3", "sac", "dreamer"])
def test_each_family_trains_compiled(algo):
    torch.compiler.reset()
    assert "loss/value" in metrics(train("Drift", *on_cuda(algo), "compile=true"))[-1]


@pytest.mark.parametrize("algo", ["ppo", "dqn", "td3", "sac", "dreamer_v3"])
def test_cuda_graphs_train_as_compiled_code_does(algo, cli):
    outcome = cli(*small("Drift", *on_cuda(algo)), "compile=true", "cuda_graphs=true", "out=graphs")
    assert outcome.is_clean
    compiled = train("Drift", *on_cuda(algo), "compile=true")
    torch.testing.assert_close(checkpoint("graphs")["policy"], checkpoint(compiled)["policy"], rtol=1e-3, atol=1e-4)


def test_a_learner_on_the_gpu_takes_segments_from_workers_on_the_cpu(rollout_workers, cli):
    run = train("Drift", *on_cuda("ppo_lstm"), "collector=ray", "collector.lag=1")
    assert cli("resume", run, "steps=320").status == 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_two_ranks_take_a_gpu_each(algo):
    for arguments in (small("Drift", *on_cuda(algo), "out=run"), ["resume", "run", "steps=320"]):
        with started(f"--master-port={free_port()}", "-m", "rlrun", *arguments, program=TORCHRUN) as process:
            assert process.wait(120) == 0, process.log.read_text()
    first, second = checkpoint("run")["collector"]["ranks"]
    torch.testing.assert_close(first["algorithm"]["optimizer"], second["algorithm"]["optimizer"], rtol=0, atol=0)
