"""What a user's algorithm may count on."""

import shutil
from pathlib import Path

import pytest
from adapters import ChildInThisProcess
from helpers import ROOT, SMALL, assert_same_training, checkpoint, summary, train

import rlrun

CORRIDOR = ["--config-dir=mine", "env=corridor:Corridor-v0", "env.kwargs.length=3", *SMALL]


@pytest.fixture(autouse=True)
def examples_outside_the_repository():
    shutil.copytree(ROOT / "examples", "mine")


@pytest.mark.full
def test_the_off_policy_example_learns_and_resumes_exactly(cli):
    arguments = [*CORRIDOR, "algo=double_q", "algo.learning_starts=128", "algo.prioritized=true", "schedule_steps=768"]
    arguments += ["algo.net.hidden=[32]", "algo.batch_size=32", "algo.epsilon=0.8", "algo.lr=1e-2", "algo.tau=0.2"]
    halves = rlrun.train([*arguments, "steps=384"])
    assert cli("resume", halves, "steps=768").is_clean
    assert_same_training(halves, rlrun.train([*arguments, "steps=768"]))
    assert summary(halves)["eval_return"] == -3


def test_the_reinforce_example_updates_its_normaliser():
    policy = checkpoint(rlrun.train([*CORRIDOR, "algo=reinforce"]))["policy"]
    assert [each.item() for name, each in policy.items() if "inputs" in name and name.endswith("count")] == [256]


def test_a_network_that_is_left_out_of_the_state_is_named_on_resume(cli):
    yaml = "defaults: [parts/off_policy@_here_, _self_]\n_target_: own_algorithms.Forgetful\nlearning_starts: 64\n"
    Path("mine/algo/forgetful.yaml").write_text(yaml)
    run = rlrun.train(["--config-dir=mine", "algo=forgetful", "env=Pendulum-v1", *SMALL, "eval.episodes=0"])
    assert "not exact: Forgetful did not get back its target.network. " in cli("resume", run, "steps=320").err


@pytest.mark.full
def test_an_asynchronous_workers_rows_are_saved(cli, monkeypatch):
    monkeypatch.setattr("rlrun.parallel.asynchronous.Child", ChildInThisProcess)
    arguments = ["algo=a2c", "algo._target_=own_algorithms.Hoarder", "algo.workers=1", "algo.rollout_steps=4"]
    halves = train("Drift", *arguments, "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256").is_clean
    assert_same_training(halves, train("Drift", *arguments))
