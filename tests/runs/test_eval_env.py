"""An evaluation env that differs from training's, and the choice of a saved policy from Python."""

import json
from pathlib import Path

import pytest
from helpers import metrics, small, summary, train

import rlrun

LEVEL = "steered_envs:Level-v0"
HELD_OUT = ["env.kwargs.level=1", "eval.env.kwargs.level=5", "eval.env.wrappers=[steered_envs.Doubled]"]


def reward_per_step(row, prefix):
    return pytest.approx(row[f"{prefix}/return"] / row[f"{prefix}/length"])


def test_evaluation_has_its_own_arguments_and_wrappers_and_eval_can_override_them(cli):
    run = train(LEVEL, *HELD_OUT, "eval.every=128")
    evaluated = [row for row in metrics(run) if "eval/return" in row]
    assert [(reward_per_step(row, "train"), reward_per_step(row, "eval")) for row in evaluated] == [(1, 10)] * 2
    for overrides, reward in [([], 10), (["env.kwargs.level=3"], 6), (["eval.env.wrappers=[]"], 5)]:
        outcome = cli("eval", run, "--json", *overrides)
        assert reward_per_step(json.loads(outcome.out)["metrics"], "eval") == reward


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.env.kwargs.levle=1", "Did you mean level?"),
        (
            "eval.env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:2}]",
            "the env that eval.env describes",
        ),
        ("eval.env.kwargs.api_key=abcdefghij", "eval.env.kwargs.api_key looks like a secret"),
        ("eval.episodes=1e9", "should be less than or equal to 1000000"),
    ],
)
def test_an_evaluation_that_would_fail_is_refused_before_training(override, message, cli):
    outcome = cli(*small(LEVEL, override))
    assert outcome.status == 2 and message in outcome.err and not Path("runs").exists()


def test_a_secret_reaches_the_evaluation_env_and_no_file(monkeypatch):
    monkeypatch.setenv("MINE", "twelve-chars")
    run = train(LEVEL, "eval.env.kwargs.api_key=${oc.env:MINE}")
    assert summary(run)["eval_metrics"]["key_length"] == 12
    assert not [path for path in run.rglob("*.*") if b"twelve-chars" in path.read_bytes()]


def test_load_takes_a_checkpoint_and_act_can_sample():
    run = train("Pendulum-v1", "checkpoint.keep_every=128", "eval.max_steps=5")
    early, last, best = (rlrun.load(run, checkpoint=which) for which in (128, "last", "best"))
    observation, info = last.make_env().reset(seed=0)
    assert early.act(observation) != last.act(observation) == best.act(observation)
    assert len({last.act(observation, info, sample=True).item() for _ in range(20)}) > 10
    with pytest.raises(ValueError, match="choose from last, best, 128, 256"):
        rlrun.load(run, checkpoint=5)
