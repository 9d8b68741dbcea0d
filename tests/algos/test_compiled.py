"""What a compiled function may do, and what happens when it does something else."""

import random

import numpy as np
import pytest
import torch

from rlrun.compile.compiled import MOST_VARIANTS, RECHECK_FACTOR, Compiled, compiling


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    captured = []
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda graph, _: captured.append(graph) or graph)
    with compiling():
        yield captured


def test_capturing_changes_no_tensor_and_draws_no_number(graphs):
    def step(amount):
        return {"count": count.add_(amount).clone(), "noise": (torch.randn(2), None)}

    count = torch.zeros(())
    torch.manual_seed(0)
    compiled = Compiled(step)
    results = [compiled(float(amount)) for amount in range(RECHECK_FACTOR + 2)]
    count.zero_()
    torch.manual_seed(0)
    torch.testing.assert_close(results, [step(float(amount)) for amount in range(RECHECK_FACTOR + 2)])
    assert len(graphs) == 1 and not compiled.stays_eager


def test_a_change_through_a_view_is_seen_through_the_weight():
    weight = torch.nn.Parameter(torch.ones(2))
    view = weight.detach()
    step = Compiled(lambda: (view.mul_(2), weight.sum())[1])
    assert [step().item(), step().item()] == [4, 8]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda values: values + np.random.rand(), "random numbers from Python or NumPy"),
        (lambda values: values + random.random(), "random numbers from Python or NumPy"),
        (lambda values: values if values.sum() > 0 else -values, "DataDependentOutputException"),
        (lambda values: values[values > 0], "DynamicOutputShapeException"),
    ],
)
def test_what_a_graph_cannot_repeat_runs_eagerly_with_one_warning(function, reason, graphs, caplog):
    def results(function):
        random.seed(0)
        np.random.seed(0)
        return [function(torch.tensor([value, 0.5])) for value in (1.0, -1.0)]

    torch.testing.assert_close(results(Compiled(function)), results(function))
    assert not graphs and len(caplog.messages) == 1 and reason in caplog.text


@pytest.mark.parametrize(("make", "read"), [(float, float), (float, torch.tensor), (torch.tensor, torch.clone)])
def test_a_changed_number_or_a_replaced_tensor_is_noticed(make, read, caplog):
    coefficient = make(1.0)
    step = Compiled(lambda values: values * read(coefficient))
    for _ in range(RECHECK_FACTOR):
        step(torch.ones(()))
    coefficient = make(2.0)
    assert step(torch.ones(())) == 2 and "a Python value that has changed" in caplog.text


def test_shapes_that_keep_changing_end_the_compiling(graphs, caplog):
    total = Compiled(torch.sum)
    assert [total(torch.ones(size)) for size in range(1, 9)] == list(range(1, 9))
    assert len(graphs) == MOST_VARIANTS and "keep changing" in caplog.text


def test_a_fault_in_the_function_is_raised_as_it_is(caplog):
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        Compiled(torch.dot)(torch.ones(2), torch.ones(3))
    assert not caplog.records
