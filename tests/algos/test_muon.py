import sys

import pytest
import torch
from helpers import assert_same_training, checkpoint, full, small, train
from torch import nn

from rlrun.algos.optimizer import COEFFICIENTS, ITERATIONS, Optimizer, orthogonalised
from rlrun.config.schema import AdamSettings
from rlrun.system import kernels


@pytest.mark.parametrize("shape", [(16, 200), (200, 16), (32, 32)])
@pytest.mark.parametrize("rank", [1, 16])
def test_the_iteration_acts_on_each_singular_value_and_keeps_the_directions(shape, rank):
    torch.manual_seed(0)
    matrix, (a, b, c) = torch.randn(shape[0], rank) @ torch.randn(rank, shape[1]), COEFFICIENTS
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(ITERATIONS):
        values = a * values + b * values**3 + c * values**5
    torch.testing.assert_close(orthogonalised(matrix), (left * values @ right).float(), atol=5e-3, rtol=0)


def test_a_zero_gradient_gives_a_zero_step():
    assert not orthogonalised(torch.zeros(16, 32)).any()


def test_muon_moves_the_hidden_matrix_by_its_set_size_and_leaves_the_rest_to_adam():
    def changes(muon):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 2))
        before = [each.detach().clone() for each in network.parameters()]
        settings = AdamSettings(betas=(0.9, 0.999), eps=1e-8, amsgrad=False, max_grad_norm=None, muon=muon)
        Optimizer(network.parameters(), settings).step((network(torch.randn(99, 64)) * torch.randn(99, 2)).sum(), 0.01)
        return [each.detach() - old for each, old in zip(network.parameters(), before, strict=True)]

    (hidden, *rest), (_, *by_adam) = changes(True), changes(False)
    assert hidden.square().mean().sqrt() == pytest.approx(0.3 * 0.01, rel=0.3)
    torch.testing.assert_close(rest, by_adam, rtol=0, atol=0)


@pytest.mark.full
def test_a_run_with_muon_resumes_exactly_and_is_captured(cli, monkeypatch):
    whole = train("Drift", "algo.muon=true", "steps=128")
    halves = train("Drift", "algo.muon=true", "steps=64", "schedule_steps=128")
    assert cli("resume", halves, "steps=128").status == 0
    assert_same_training(halves, whole)
    graphs = []
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda graph, *_: graphs.append(graph) or graph)
    captured = train("Drift", "algo.muon=true", "steps=128", "compile=true")
    assert len(graphs) == 2
    torch.testing.assert_close(checkpoint(captured)["policy"], checkpoint(whole)["policy"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("algo", ["ppo", full("sac")])
def test_a_torch_whose_private_parts_have_changed_costs_only_speed(algo, monkeypatch, cli, shared_run):
    usual = checkpoint(shared_run("Drift", f"algo={algo}"))["policy"]
    for name in ("_fused_adam_", "_foreach_copy_", "_foreach_lerp_"):
        monkeypatch.delattr(torch, name)
    monkeypatch.setattr(kernels, "ARE_AVAILABLE", kernels._try_them())
    monkeypatch.setitem(sys.modules, "rlrun.compile.capture", None)
    assert cli(*small("Drift", f"algo={algo}", "compile=true", "out=run")).status == 0
    torch.testing.assert_close(checkpoint("run")["policy"], usual, rtol=1e-3, atol=1e-4)
