"""A variant is a subclass that overrides one short method, or adds a loss with a head of its own."""

import shutil
import sys
from types import ModuleType

import pytest
import torch
from helpers import (
    ROOT,
    SMALL,
    assert_same_training,
    checkpoint,
    full,
    identical,
    metrics,
    settings_for,
    small,
    spaces_for,
    summary,
    train,
)

import rlrun
from rlrun.algos.contract import algorithm_class
from rlrun.compose.overrides import assignments
from rlrun.compose.plan import Sources, compose
from rlrun.training.schedule import CompileSchedule

BRIEF = "steps=192", "eval.episodes=0"


@pytest.fixture
def variant(monkeypatch):
    """Makes a subclass with these methods, and gives the arguments that choose it."""

    def make(algo, **methods):
        module = ModuleType("subclassed")
        base = algorithm_class(settings_for("Drift", f"algo={algo}").algo)
        module.Variant = type("Variant", (base,), methods | {"__module__": "subclassed"})
        monkeypatch.setitem(sys.modules, "subclassed", module)
        return f"algo={algo}", "algo._target_=subclassed.Variant"

    return make


def predicting(weight):
    def auxiliary_loss(self, features, batch):
        target = self.policy.inputs(batch.next_observation)["vector"].sum(1) + batch.reward
        return weight * (self.head(features)[:, 0] - target).square().mean()

    return {"make_head": lambda self, features, spaces: torch.nn.Linear(features, 1), "auxiliary_loss": auxiliary_loss}


@pytest.mark.parametrize(
    ("algo", "name", "method"),
    [
        ("ppo", "policy_loss", lambda self, ratio, advantage, clip: (ratio * advantage).mean()),
        full("a2c", "policy_loss", lambda self, log_probability, advantage: (log_probability * advantage).mean()),
        full("dqn", "next_value", lambda self, q, target_q: (q.softmax(1) * target_q).sum(1)),
        full("dqn", "value_loss", lambda self, q, target: (q - target).abs()),
        full("td3", "policy_loss", lambda self, q, action, replayed: (action - replayed).square().mean() - q.mean()),
        full("td3", "next_value", lambda self, target_q: target_q.mean(0)),
        full("sac", "policy_loss", lambda self, q, log_probability, alpha: (alpha * log_probability - q[0]).mean()),
        full("sac", "next_value", lambda self, target_q, log_probability, temperature: target_q.mean(0)),
    ],
)
def test_an_overridden_method_is_what_the_run_learns_by(algo, name, method, variant, shared_run):
    base, changed = (
        shared_run("Drift", f"algo={algo}", *BRIEF),
        train("Drift", *variant(algo, **{name: method}), *BRIEF),
    )
    assert not identical(checkpoint(base)["policy"], checkpoint(changed)["policy"])
    assert_same_training(base, train("Drift", *variant(algo), *BRIEF))


@pytest.mark.parametrize("algo", ["ppo", "sac", *map(full, ["a2c", "ppo_lstm", "dqn", "td3"])])
def test_an_auxiliary_loss_trains_the_features_and_its_head_and_resumes_exactly(algo, variant, cli):
    without = checkpoint(train("Drift", *variant(algo, **predicting(0)), *BRIEF))
    arguments = "Drift", *variant(algo, **predicting(1)), *BRIEF
    whole, halves = train(*arguments), train(*arguments, "steps=128", "schedule_steps=192")
    assert cli("resume", halves, "steps=192").is_clean
    assert_same_training(whole, halves)
    assert not identical(checkpoint(whole)["policy"], without["policy"])
    assert not identical(checkpoint(whole)["algorithm"]["head"], without["algorithm"]["head"])
    assert metrics(whole)[-1]["loss/auxiliary"] > 0


@pytest.mark.full
def test_a_head_resumes_exactly_with_an_asynchronous_worker(variant, cli, monkeypatch):
    from adapters import ChildInThisProcess

    monkeypatch.setattr("rlrun.parallel.asynchronous.Child", ChildInThisProcess)
    arguments = "Drift", *variant("a2c", **predicting(1)), "algo.workers=1", *BRIEF
    whole, halves = train(*arguments), train(*arguments, "steps=128", "schedule_steps=192")
    assert cli("resume", halves, "steps=192").status == 0
    assert_same_training(whole, halves)


def test_an_auxiliary_loss_is_refused_where_there_is_no_row_of_features(variant, cli):
    outcome = cli(*small("Drift", *variant("ppo_gnn", **predicting(1))))
    assert outcome.status == 2 and "Variant.auxiliary_loss needs one row of features" in outcome.err


@pytest.mark.parametrize("name", ["policy_los", "next_value", "make_head"])
def test_a_variant_whose_methods_are_never_called_is_refused(name, variant, cli):
    outcome = cli(*small("Drift", *variant("ppo", **{name: lambda self, *_: None}), *BRIEF))
    assert outcome.status == 2 and f"Variant would train just as PPO does, as nothing calls its {name}" in outcome.err
    assert "Override one of: policy_loss, auxiliary_loss." in outcome.err


@pytest.mark.parametrize("algo", ["dqn", full("td3"), full("sac")])
def test_next_values_that_would_be_broadcast_are_refused(algo, variant, cli):
    arguments = variant(algo, next_value=lambda self, q, *_: q.amax(-1, keepdim=True))
    outcome = cli(*small("Drift", *arguments, *BRIEF))
    assert outcome.status == 2 and ", 1]. It should be [batch]" in outcome.err


@pytest.mark.parametrize("example", ["spo", "predictive_ppo"])
def test_a_variant_has_its_bases_presets_and_compiles_when_that_does(example, monkeypatch):
    monkeypatch.setattr("rlrun.training.schedule.missing_for_compiling", lambda: None)
    base, own = (
        compose(assignments([f"algo={algo}", "env=CartPole-v1", "steps=1e7"]), Sources(config_dir=ROOT / "examples"))
        for algo in ("ppo", example)
    )
    assert own.settings.algo.gamma == base.settings.algo.gamma == 0.997
    spaces, cpu = spaces_for("CartPole-v1"), torch.device("cpu")
    first_steps = {CompileSchedule(each.settings, spaces, cpu).first_step for each in (base, own)}
    assert len(first_steps) == 1 and first_steps != {None}


@pytest.mark.full
@pytest.mark.parametrize("example", ["spo", "predictive_ppo"])
def test_each_example_learns_is_captured_whole_and_exports(example, cli, monkeypatch, caplog):
    shutil.copytree(ROOT / "examples", "mine")
    graphs = []
    monkeypatch.setattr("rlrun.compile.compiled.compile_graph", lambda graph, *_: graphs.append(graph) or graph)
    task = ["env=corridor:Corridor-v0", "env.kwargs.length=3", *SMALL, "steps=2e3", "compile=true"]
    run = rlrun.train(["--config-dir=mine", f"algo={example}", *task])
    assert summary(run)["eval_return"] == -3
    assert len(graphs) >= 2 and not [each for each in caplog.records if each.levelname == "WARNING"]
    assert cli("export", run).status == 0 and (run / "policy.onnx").exists()


@pytest.mark.parametrize("algo", ["ppo", "dqn", *map(full, ["a2c", "td3", "sac", "dreamer", "dreamer_v3"])])
def test_a_run_names_what_it_adds_and_the_overrides_that_leave_it_out(algo, cli):
    env = "MountainCar-v0" if algo == "dqn" else "MountainCarContinuous-v0"
    outcome = cli(*small(env, f"algo={algo}", "preset=none", "steps=64", "eval.episodes=0"))
    (line,) = [each for each in outcome.err.splitlines() if "Beyond the paper" in each]
    assert ("novelty bonus" in line) == ("dreamer" not in algo) and ("discount" in line) == (algo == "ppo")
    plain = settings_for(env, f"algo={algo}", "preset=none", *line.rpartition(": ")[2].split())
    assert list(plain.algo.additions(spaces_for(env))) == []
    assert list(settings_for(env, f"algo={algo}", "preset=published").algo.additions(spaces_for(env))) == []


def test_the_bonuss_weight_is_logged():
    rows = metrics(train("MountainCar-v0", "steps=1280", "algo.epochs=1", "algo.novelty_bonus=0.2", "eval.episodes=0"))
    assert (rows[0]["train/novelty_weight"], rows[-1]["train/novelty_weight"]) == (0, pytest.approx(0.2))
