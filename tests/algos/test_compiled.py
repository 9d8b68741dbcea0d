"""What a compiled function may do, and what happens when it does something else."""

import gc
import itertools
import os
import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from rlrun.compile import cache
from rlrun.compile.compiled import MOST_VARIANTS, Compiled, Compiling
from rlrun.errors import Stopped


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    captured = []
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda graph, *_: captured.append(graph) or graph)
    return captured


def test_capturing_changes_no_tensor_and_draws_no_number(graphs):
    def step(amount):
        return {"count": count.add_(amount).clone(), "noise": (torch.randn(2), None)}

    count = torch.zeros(())
    torch.manual_seed(0)
    compiled = Compiled(step)
    results = [compiled(float(amount)) for amount in range(4)]
    count.zero_()
    torch.manual_seed(0)
    torch.testing.assert_close(results, [step(float(amount)) for amount in range(4)])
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


FACTOR, COLLECTIONS = 1.0, 0


class Learner:
    coefficient = 1.0

    def __init__(self):
        self.calls, self.history, self.options = 0, [], {"scales": [1.0]}
        self.layer, self.weight = torch.nn.Sequential(torch.nn.LeakyReLU()), torch.ones(())
        self.parameter = torch.nn.Parameter(torch.ones(()))
        self.counter, self.counts, self.generator = itertools.count(), np.zeros(1), np.random.default_rng(0)

    def reads(self, values):
        return self.layer(-values) * self.coefficient * self.options["scales"][0] * self.weight * FACTOR

    def counts_calls(self, values):
        self.calls += 1
        if self.calls % 3 == 0:
            self.weight.mul_(2)
        return values * self.weight

    def averages(self, values):
        self.average = 0.9 * (self.average if hasattr(self, "average") else values) + values
        return self.average

    def appends(self, values):
        self.history.append(values)
        return values * len(self.history)

    def counts_in_its_class(self, values):
        type(self).coefficient += 1
        return values * self.coefficient

    def counts_in_an_array(self, values):
        self.counts[0] += 1
        return values * float(self.counts[0])

    def counts_with_an_iterator(self, values):
        return values * next(self.counter)

    def counts_under_a_computed_name(self, values):
        name = "calls".upper()
        setattr(self, name, getattr(self, name, 0) + 1)
        return values * getattr(self, name)

    def gives_a_weight_other_data(self, values):
        self.weight.data = 2 * self.weight.data
        return values * self.weight

    def accumulates_gradients(self, values):
        (self.parameter * values).backward()
        return self.parameter.grad.clone()

    def reads_a_variable(self, values):
        return values * float(os.environ["SCALE"])

    def draws(self, values):
        return values * self.generator.random()


@pytest.mark.parametrize(
    "method",
    [
        "counts_calls",
        "averages",
        "appends",
        "counts_in_its_class",
        "counts_in_an_array",
        "counts_with_an_iterator",
        "counts_under_a_computed_name",
        "gives_a_weight_other_data",
        "accumulates_gradients",
        "draws",
    ],
)
def test_a_step_that_changes_python_values_runs_as_it_was_written(method, graphs, caplog):
    def results(wrap):
        step = wrap(getattr(type("Own", (Learner,), {})(), method))
        return [step(torch.ones(())).item() for _ in range(7)]

    assert results(Compiled) == results(lambda step: step)
    assert not graphs and len(caplog.messages) == 1


@pytest.mark.parametrize(
    "change",
    [
        "learner.coefficient = 2.0",
        "Learner.coefficient = 2.0",
        "learner.options['scales'][0] = 2.0",
        "learner.weight = torch.tensor(2.0)",
        "learner.weight.data = torch.tensor(2.0)",
        "learner.layer[0].negative_slope = 0.5",
        "learner.layer.append(torch.nn.ReLU())",
        "learner.layer.register_forward_hook(lambda module, inputs, output: 2 * output)",
        "globals()['FACTOR'] = 2.0",
    ],
)
def test_the_very_next_step_follows_a_changed_value(change, graphs, monkeypatch):
    monkeypatch.setattr(Learner, "coefficient", 1.0)  # so that both are put back
    monkeypatch.setitem(globals(), "FACTOR", 1.0)
    learner, values = Learner(), torch.ones(())
    step = Compiled(learner.reads)
    before = step(values)
    exec(change, globals(), {"learner": learner})
    assert step(values) == learner.reads(values) != before and len(graphs) == 1


def test_an_environment_variable_is_read_each_time(monkeypatch):
    step = Compiled(Learner().reads_a_variable)
    for scale in (1, 2):
        monkeypatch.setenv("SCALE", str(scale))
        assert step(torch.ones(())) == scale


def test_a_change_to_a_dict_among_the_arguments_reaches_the_caller():
    def add(totals, values):
        totals["sum"] = totals["sum"] + values

    step, totals = Compiled(add), {"sum": torch.zeros(())}
    for _ in range(3):
        step(totals, torch.ones(()))
    assert totals["sum"] == 3


def test_a_variable_of_a_closure_is_followed_even_in_a_run_that_names_no_code():
    coefficient = 1.0
    step = Compiled(lambda values: values * coefficient, Compiling(has_users_code=False))
    step(torch.ones(()))
    coefficient = 2.0
    assert step(torch.ones(())) == 2


def test_values_that_it_does_not_read_or_that_stay_equal_leave_it_compiled():
    learner = Learner()
    step = Compiled(learner.reads)
    for learner.calls in range(3):
        step(torch.ones(()))
        learner.note, learner.options["scales"][0] = learner.calls, float("1")
    assert not step.stays_eager


def test_what_the_garbage_collector_sets_off_is_not_blamed_on_the_function(request):
    def note(*_):
        global COLLECTIONS
        COLLECTIONS += 1

    gc.callbacks.append(note)
    request.addfinalizer(lambda: gc.callbacks.remove(note))
    step = Compiled(lambda values: values + len([[] for _ in range(50_000)]))
    assert step(torch.ones(())) == 50_001 and not step.stays_eager


def test_a_rehearsal_runs_eagerly_and_passes_over_what_another_process_is_compiling(monkeypatch, tmp_path):
    def compile_graph(graph, examples, waits):
        with cache.cached(str(examples[0].shape), waits):
            built.append(len(examples[0]))
        return lambda *tensors: [each + 100 for each in graph(*tensors)]

    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", compile_graph)
    built, run = [], Compiling(is_rehearsing=True)
    total = Compiled(torch.sum, run)
    with cache.cached(str(torch.Size([1]))), pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, str(tmp_path))
        assert [total(torch.ones(size)) for size in (1, 2, 2)] == [1, 2, 2] and built == [2]
    run.is_rehearsing = False
    assert [total(torch.ones(size)) for size in (1, 2)] == [101, 102] and built == [2, 1]


def test_a_stop_does_not_wait_for_the_compiler(monkeypatch):
    run, started = Compiling(), time.monotonic()
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda *_: (run.stop.request(15), time.sleep(60)))
    with pytest.raises(Stopped, match="SIGTERM"):
        Compiled(torch.sum, run)(torch.ones(2))
    assert time.monotonic() - started < 30


@pytest.mark.parametrize("damage", [b"", b"half", None])
def test_the_cache_forgets_a_graph_whose_files_are_not_whole(damage, monkeypatch, tmp_path):
    def build():
        with cache.cached("graph"):
            library = Path(os.environ[cache.VARIABLE], "code.so")
            found = library.exists() and library.read_bytes()
            library.write_bytes(b"the whole code")
        return library, found

    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    library, _ = build()
    assert build() == (library, b"the whole code")
    (library.parent / cache.SIZES).unlink() if damage is None else library.write_bytes(damage)
    assert build()[1] is False and len(list(tmp_path.rglob("*.so"))) == 1


def test_the_cache_keeps_to_its_size_and_apart_for_each_cpu(monkeypatch, tmp_path):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    for cpu in "abac":
        monkeypatch.setattr(cache, "cpu_model", lambda cpu=cpu: cpu)
        with cache.cached("graph"):
            Path(os.environ[cache.VARIABLE], f"{cpu}.so").write_bytes(bytes(100))
        time.sleep(0.02)
    assert sorted(path.name for path in tmp_path.rglob("*.so")) == ["a.so", "c.so"]


def test_shapes_that_keep_changing_end_the_compiling(graphs, caplog):
    total = Compiled(torch.sum)
    assert [total(torch.ones(size)) for size in range(1, 9)] == list(range(1, 9))
    assert len(graphs) == MOST_VARIANTS and "keep changing" in caplog.text


def test_a_fault_in_the_function_is_raised_as_it_is(caplog):
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        Compiled(torch.dot)(torch.ones(2), torch.ones(3))
    assert not [each for each in caplog.records if each.name.startswith("rlrun")]
