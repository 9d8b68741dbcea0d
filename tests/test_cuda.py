"""Skipped without a GPU."""

import pytest
import torch
from adapters import defaults_of, if_it_has
from helpers import every_algorithm, skip_if_refused, summary, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@every_algorithm
@pytest.mark.parametrize("env", ["Offside", "Masked", "Nested"])
def test_a_run_moves_between_the_gpu_and_the_cpu(algo, env, cli):
    if defaults_of(algo)["workers"]:
        pytest.skip("workers use the CPU")
    skip_if_refused(algo, env)
    options = if_it_has(algo, prioritized=env == "Masked")
    run = train(env, f"algo={algo}", "device=cuda", "env.kwargs.truncate=true", "env.kwargs.length=3", *options)
    assert summary(run)["device"] == "cuda:0"
    assert cli("resume", run, "steps=320", "device=cpu").status == 0
    assert cli("resume", run, "steps=384", "device=cuda").status == 0
    assert cli("eval", run, "episodes=2", "device=cuda").status == 0
