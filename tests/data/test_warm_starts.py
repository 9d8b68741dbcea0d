"""Data beside a learner's own steps, and td3_bc."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, assert_same_training, checkpoint, full, metrics, small, summary, train
from own_code import MARKING, as_a_new_process

import rlrun
from rlrun.compose.migration import GENERATIONS
from rlrun.config import keys


def demonstrations(cli, env, rule, *overrides):
    run = train(env, *overrides, "algo=scripted", f"algo.policy=taught_envs:{rule}")
    assert cli("eval", run, "episodes=5", "record=logs.npz").status == 0
    return "data=logs.npz"


@pytest.mark.parametrize("algo", ["dqn", full("sac"), full("td3"), "ppo", full("a2c"), full("ppo_lstm"), full("a3c")])
def test_demonstrations_open_a_lock_that_trials_do_not(algo, cli):
    lock = "env=taught_envs:Lock-v0", f"env.kwargs.continuous={algo in ('sac', 'td3')}", "env.probe=false"
    quicker = ["algo.lr=1e-2", "steps=768"] if algo in ("dqn", "sac", "td3") else ["algo.cloning_updates=100"]
    arguments = "Lock", *lock, f"algo={algo}", *quicker
    assert summary(train(*arguments, demonstrations(cli, "Lock", "turn", *lock)))["eval_return"] == 1
    assert summary(train(*arguments))["eval_return"] == 0


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_poor_demonstrations_are_outgrown(algo):
    cue = np.arange(64) % 2
    np.savez("wrong.npz", observations=cue, actions=1 - cue, rewards=np.zeros(64), terminals=np.ones(64))
    pace = "steps=2048", "algo.lr=5e-3", "algo.imitation_updates=40", "eval.every=128", "eval.episodes=10"
    cloning = ["algo.cloning_updates=50"] if algo == "ppo" else []
    run = train("Cue", f"algo={algo}", "data=wrong.npz", *pace, *cloning)
    assert next(row["eval/return"] for row in metrics(run) if "eval/return" in row) == 0
    assert summary(run)["eval_return"] == 1


def test_td3_bc_finds_the_best_of_the_datas_actions_where_cloning_takes_their_mean():
    actions = np.random.default_rng(0).uniform([0, -100], [5, -90], (500, 2))
    rewards = 1 - abs(actions[:, 0] - 4) / 5 - abs(actions[:, 1] + 98) / 10
    np.savez("logs.npz", observations=np.ones(500), actions=actions, rewards=rewards, terminals=np.ones(500))
    shared = ["data=logs.npz", "algo.net.hidden=[32]", "algo.batch_size=64", "algo.lr=1e-2"]
    offline, clone = rlrun.train(["algo=td3_bc", *shared, "steps=301"]), rlrun.train(["algo=bc", *shared, "steps=50"])
    assert rlrun.load(offline).act(1.0) == pytest.approx([4, -98], abs=0.7)
    assert rlrun.load(clone).act(1.0) == pytest.approx([2.5, -95], abs=0.7)
    assert (summary(offline)["step"], summary(offline)["eval_return"]) == (301, None)
    assert checkpoint(offline)["algorithm"]["buffer"]["updates"] == 301


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        full("td3_bc", []),
        full("sac", ["algo.prioritized=true"]),
        full("dqn", ["env.frame_stack=2"]),
        full("ppo_lstm", ["algo.cloning_updates=3"]),
    ],
)
def test_a_run_on_another_runs_buffer_resumes_exactly(algo, options, cli):
    shared = [each for each in options if each.startswith("env.")]
    source = train("Drift", "algo=sac" if algo in ("sac", "td3_bc") else "algo=dqn", "steps=64", *shared)
    half = 8 if algo == "td3_bc" else 128
    arguments = "Drift", f"algo={algo}", f"data={source}", f"schedule_steps={2 * half}", "eval.episodes=0", *options
    halves = train(*arguments, f"steps={half}")
    assert cli("resume", halves, f"steps={2 * half}").is_clean
    assert_same_training(halves, train(*arguments, f"steps={2 * half}"))


@pytest.mark.full
def test_rewards_that_a_buffer_holds_clipped_are_not_taken_for_the_envs(cli):
    source = train("Tens", "algo=dqn", "algo.clip_rewards=true", "steps=64", "algo.learning_starts=64")
    outcome = cli(*small("Tens", "algo=dqn", f"data={source}"))
    assert outcome.status == 2 and "stored its rewards clipped" in outcome.err


def test_older_runs_get_todays_defaults_of_what_only_data_brings_into_play():
    """Or `compare` would keep them apart from newer runs."""
    for part, beside in (("on_policy", "algo.value_target"), ("off_policy", "algo.importance_exponent")):
        lines = (ROOT / f"conf/algo/parts/{part}.yaml").read_text().splitlines()
        defaults = yaml.safe_load("\n".join(line for line in lines if "# with data=" in line))
        old = {each.key: each.old_value for added in GENERATIONS for each in added if each.beside == beside}
        assert keys.flatten(defaults, "algo.").items() <= old.items()


@pytest.mark.full
def test_someone_elses_teacher_runs_no_code_without_trust(cli, monkeypatch, tmp_path_factory):
    teacher = train("CartPole-v1", "algo=scripted", "algo.policy=taught_envs:towards_zero", "out=theirs/teacher")
    student = train("CartPole-v1", "algo=bc", f"teacher={teacher}", "steps=64", "out=theirs/student")
    payload = MARKING.format(marker=str(Path("imported").absolute()))
    (teacher / "code/payload.py").write_text(f"{payload}\ndef rule(observation):\n    return 0\n")
    config = yaml.safe_load((teacher / "config.yaml").read_text())
    (teacher / "config.yaml").write_text(json.dumps(keys.merge(config, {"algo": {"policy": "payload:rule"}})))
    claims = {"code_folders": [str(teacher.absolute() / "code")]}
    (teacher / "summary.json").write_text(json.dumps(summary(teacher) | claims))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    as_a_new_process()
    for command in (["resume", student, "steps=128"], ["--config-path", student, "out=again"]):
        outcome = cli(*command)
        assert outcome.status == 2 and "trust=true" in outcome.err
    assert cli("eval", student, "episodes=1").status == 0 and not Path("imported").exists()
    assert cli("--config-path", student, "out=again", "trust=true").status == 0 and Path("imported").exists()
    as_a_new_process()
