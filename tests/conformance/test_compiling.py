"""Compiled runs train as eager ones do, and `compile=auto` compiles only where that pays."""

import os
import subprocess
import sys

import pytest
import torch
from adapters import if_it_has, imagines, reads_graphs
from helpers import (
    TORCHRUN,
    assert_same_training,
    checkpoint,
    free_port,
    full,
    metrics,
    quick_on,
    settings_for,
    small,
    spaces_for,
    train,
    untimed,
)

import rlrun
from rlrun.compile.capture import Capture
from rlrun.compile.compiled import Compiled, compile_graph
from rlrun.nets.policy import CPU
from rlrun.training.schedule import CompileSchedule


@pytest.fixture
def graphs(monkeypatch):
    """Captured graphs run as they are, which spares the C++ compiler. Lists them."""
    captured = []
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda graph, *_: captured.append(graph) or graph)
    return captured


def stayed_compiled(run):
    return set(checkpoint(run)["is_compiled"].values()) == {True}


def assert_equal_within_rounding(run, other):
    torch.testing.assert_close(checkpoint(run)["policy"], checkpoint(other)["policy"], rtol=1e-3, atol=1e-4)
    assert untimed(metrics(run)) == [pytest.approx(row, rel=1e-2, abs=1e-3) for row in untimed(metrics(other))]


@quick_on("ppo", "sac")
def test_each_step_is_captured_once_and_trains_as_eager_code_does(algo, graphs, cli, shared_run, monkeypatch):
    arguments = "Drift", f"algo={algo}", *if_it_has(algo, workers=0)
    monkeypatch.setattr("rlrun.compile.guards.Guard.ran_users_code", True)  # so that each call is checked
    outcome = cli(*small(*arguments), "compile=true", "out=captured")
    assert_equal_within_rounding("captured", shared_run(*arguments))
    if reads_graphs(algo):
        assert not graphs and "because graphs change size" in outcome.err
    else:
        steps = (
            2 + len(if_it_has(algo, **{"pool.members": 1}))
            if imagines(algo)
            else 1 + len(if_it_has(algo, actor_every=1))
        )
        assert len(graphs) == 1 + steps and stayed_compiled("captured")


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments",
    [
        ("Masked", "algo.amsgrad=true", "algo.anneal_clip_to=0.1", "algo.warmup_updates=3", "algo.value_clip=0.1"),
        ("Offside", "algo.batch_size=24", "algo.target_kl=1e-4"),
        ("Nested", "algo.epochs=1"),
        ("Drift", "algo=sac", "algo.actor_every=1", "algo.target_every=1"),
        ("Drift", "algo=td3", "algo.actor_every=1", "algo.target_every=1"),
        ("Masked", "algo=dqn", "algo.prioritized=true", "algo.exploration=boltzmann"),
    ],
    ids=" ".join,
)
def test_schedules_and_options_act_within_a_captured_step(arguments, graphs, cli):
    assert cli(*small(*arguments), "compile=true", "out=captured").status == 0 and stayed_compiled("captured")
    assert_equal_within_rounding("captured", train(*arguments))


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "td3", "sac", "dreamer_v3"])
def test_compiled_code_trains_as_eager_code_does_and_resumes_exactly(algo, cli, shared_run):
    arguments = "Drift", f"algo={algo}"
    outcome = cli(*small(*arguments), "compile=true", "out=whole")
    assert "Compiling at step 0" in outcome.err and stayed_compiled("whole")
    assert_equal_within_rounding("whole", shared_run(*arguments))
    halves = train(*arguments, "compile=true", "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256").status == 0
    assert_same_training(halves, "whole")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("is_compiled", [False, full(True)])
def test_large_products_go_to_onednn_and_keep_their_values_and_gradients(is_compiled, monkeypatch):
    monkeypatch.setattr("rlrun.compile.products.USES_ONEDNN", True)
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in [(192, 160), (192,), (2, 192, 176), (2, 1, 176)]]

    def function(inputs):
        hidden = torch.addmm(weights[1], inputs[0], weights[0].T, beta=2, alpha=0.1).tanh()
        outputs = torch.baddbmm(weights[3], hidden.expand(2, -1, -1), weights[2])
        return [outputs.detach(), *torch.autograd.grad(outputs.square().mean(), weights)]

    inputs = [torch.randn(144, 160)]
    capture = Capture(function, inputs)
    graph, arguments = capture.graph(), [*inputs, *(each.detach() for each in capture.state.values())]
    assert "rlrun.linear" in graph.code and "mm.default" not in graph.code
    code = compile_graph(graph, arguments) if is_compiled else graph
    torch.testing.assert_close(list(code(*arguments)), function(inputs), rtol=1e-3, atol=1e-3)


@pytest.mark.full
def test_cached_code_is_found_without_inductor_and_only_for_the_same_constants(monkeypatch):
    def doubled_plus(amount):
        def step(values):
            return total.add_(2 * values + (torch.tensor([amount, 0.0]) if amount else 0)), values[1:]

        total = torch.zeros(2)
        compiled = Compiled(step)
        results = [each.tolist() for each in compiled(torch.ones(2))]
        assert not compiled.stays_eager and results == [total.tolist(), [1]]
        return total.tolist()

    assert [doubled_plus(amount) for amount in (0, 1.0, 5.0)] == [[2, 2], [3, 2], [7, 2]]
    monkeypatch.delattr("torch._inductor.compile")
    assert doubled_plus(0) == [2, 2]


class Sharpening:
    def on_update(self, run):
        run.policy.noise = 0.2 / run.step


@pytest.mark.full
def test_a_value_that_a_callback_changes_reaches_compiled_acting(graphs):
    runs = [rlrun.train(small("Drift", "algo=td3", f"compile={on}"), callbacks=[Sharpening()]) for on in (True, False)]
    assert_equal_within_rounding(*runs)
    assert checkpoint(runs[0])["is_compiled"]["ContinuousPolicy"] is False


@pytest.mark.full
def test_an_asynchronous_worker_changes_the_shared_weights_by_compiled_steps(cli):
    arguments = "Drift", "algo=a2c", "algo.workers=1"
    assert cli(*small(*arguments), "compile=true", "out=compiled").status == 0
    compiled, eager = (checkpoint(run)["policy"] for run in ("compiled", train(*arguments)))
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)
    assert not all(torch.equal(compiled[name], eager[name]) for name in eager)  # or nothing was compiled


@pytest.mark.full
def test_ranks_run_eagerly_and_say_so():
    command = [sys.executable, *TORCHRUN, f"--master-port={free_port()}", "-m", "rlrun"]
    ended = subprocess.run([*command, *small("Drift", "compile=true", "out=run")], capture_output=True, text=True)
    assert ended.stderr.count("because ranks exchange gradients") == 1 and checkpoint("run")["step"] == 256


def first_compiled_step(env, *overrides):
    arguments = env, "steps=1e7", "compile=auto", *overrides
    return CompileSchedule(settings_for(*arguments), spaces_for(*arguments), CPU).first_step


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "td3", "sac"])
def test_auto_compiles_a_long_run_soon_after_its_start_and_never_a_short_one(algo):
    assert 0 < first_compiled_step("Drift", f"algo={algo}") < 200_000
    assert first_compiled_step("Drift", f"algo={algo}", "steps=1e4") is None


def test_auto_compiles_a_few_gradient_steps_if_their_minibatches_are_large():
    assert first_compiled_step("Drift", "env.num_envs=4096", "algo.batch_size=16384", "steps=2e6")


def test_auto_compiles_acting_only_where_that_pays_by_itself():
    def includes_acting(steps):
        arguments = "Drift", "algo=sac", "compile=auto", f"steps={steps}"
        schedule = CompileSchedule(settings_for(*arguments), spaces_for(*arguments), CPU)
        assert schedule.first_step
        return schedule.includes_acting

    assert includes_acting(1e6) and not includes_acting(5e4)


def test_auto_compiles_dreamer_v3_at_its_default_length_but_not_at_half_of_it():
    arguments = "Drift", "algo=dreamer_v3", "algo.updates_per_step=0.25"
    assert 0 < first_compiled_step(*arguments, "steps=50000") < 5000
    assert first_compiled_step(*arguments, "steps=25000") is None


@pytest.mark.full
def test_compiling_prints_none_of_torchs_warnings_about_itself():
    arguments = small("Drift", "algo=dqn", "compile=true", "out=run")
    command = [sys.executable, "-W", "always::DeprecationWarning", "-m", "rlrun", *arguments]  # as dm_control sets it
    ended = subprocess.run(command, capture_output=True, text=True)
    assert checkpoint("run")["step"] == 256 and "Compiling" in ended.stderr and "torch" not in ended.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("Marked",),
        ("Drift", "algo=dreamer_v3", "algo.sequence_length=64"),
        ("Drift", "algo=dreamer_v3_pool"),
        ("Drift", "algo=ppo_lstm"),
        ("Drift", "algo=ppo_async"),
        ("Drift", "stop_at_return=0"),
        ("Drift", "algo=dqn", "algo.learning_starts=9_990_000"),
        ("Drift", "algo.encoder._target_=my_module.Encoder"),
        ("Drift", "compile=false"),
    ],
    ids=" ".join,
)
def test_auto_leaves_eager_what_is_not_known_to_gain(arguments):
    assert first_compiled_step(*arguments) is None


def test_auto_is_stored_so_that_a_resume_is_exact_whatever_it_would_choose_now(graphs, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rlrun.training.schedule._first_step_that_pays", lambda *_: 128)
        patch.setattr("rlrun.training.schedule.LEAST_SAVING_BY_ACTING", 0)
        whole = train("Drift", "compile=auto", "algo.epochs=1")
        assert len(graphs) == 2
        halves = train("Drift", "compile=auto", "algo.epochs=1", "steps=64", "schedule_steps=256")
        assert len(graphs) == 2
    assert cli("resume", halves, "steps=256").status == 0 and len(graphs) == 4
    assert_same_training(halves, whole)


@pytest.mark.full
def test_a_run_that_began_eagerly_stays_so_until_it_is_told_to_compile(graphs, cli, monkeypatch):
    run = train("Drift", "compile=false", "steps=64", "schedule_steps=256")
    monkeypatch.setattr("rlrun.training.schedule._first_step_that_pays", lambda *_: 0)
    assert cli("resume", run, "steps=128", "compile=auto").status == 0 and not graphs
    assert cli("resume", run, "steps=192", "compile=true").status == 0 and graphs


@pytest.mark.full
def test_a_resume_that_can_not_compile_says_that_it_is_not_exact(graphs, cli, monkeypatch):
    monkeypatch.setattr("rlrun.training.schedule._first_step_that_pays", lambda *_: 0)
    run = train("Cue", "steps=64", "algo.epochs=1", "schedule_steps=256")
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda *_: 1 / 0)
    assert "not exact" in cli("resume", run, "steps=128").warnings[0]
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "not exact: the run compiles" in cli("resume", run, "steps=192").warnings[0]


@pytest.mark.full
def test_a_resume_is_exact_after_the_cache_was_cut(tmp_path, monkeypatch):
    def run(*arguments):
        subprocess.run([sys.executable, "-m", "rlrun", *arguments], check=True)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    arguments = small("Drift", "algo=dqn", "compile=true", "schedule_steps=256")
    run(*arguments, "out=whole")
    run(*arguments, "steps=128", "out=halves")
    for size, library in enumerate(tmp_path.glob("cache/**/*.so")):
        os.truncate(library, size % 2 * 9000)
    run("resume", "halves", "steps=256")
    assert_same_training("halves", "whole")


def test_without_a_compiler_auto_runs_eagerly_and_true_is_refused(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert first_compiled_step("Drift") is None
    assert cli(*small("Drift", "compile=auto", "device=cpu")).status == 0
    outcome = cli(*small("Drift", "compile=true", "device=cpu"))
    assert outcome.status == 2 and "no-such-compiler was not found" in outcome.err


def test_another_word_for_compile_is_refused(cli):
    outcome = cli(*small("Drift", "compile=always"))
    assert outcome.status == 2 and "compile=always: should be auto, true or false" in outcome.err
