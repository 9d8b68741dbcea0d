"""`algo=random` and `algo=scripted`: runs that only evaluate."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import full, metrics, play, summary, wandb_records

import rlrun
from rlrun.evaluation import evaluator
from rlrun.evaluation.stored import read_evaluations
from rlrun.runs.folder import RunFolder

LEDGER = ["env=rules:Ledger-v0", "env.ignore=[note]"]


def scripted(rule, *arguments):
    return rlrun.train(["algo=scripted", f"algo.policy=rules:{rule}", "eval.episodes=4", *arguments])


@pytest.mark.parametrize("workers", [0, full(2)])
def test_a_rule_reads_the_envs_own_observation_and_its_action_arrives_exactly(workers, cli):
    run = scripted("copy", *LEDGER, f"env.workers={workers}")
    assert [summary(run)[key] for key in ("status", "step", "eval_return")] == ["finished", 0, 6]
    assert [(row["step"], row["eval/return"]) for row in metrics(run)] == [(0, 6)]
    assert json.loads(cli("eval", run, "episodes=2", "--json").out)["returns"] == [6, 6]
    assert play(rlrun.load(run))[0] == 6
    assert json.loads(cli("status", run, "--json").out)["runs"][0]["score"] == 6
    assert f"A baseline takes no steps. To evaluate it again: rlrun eval {run}" in cli("resume", run).err


def test_a_class_has_an_instance_for_each_episode():
    run = scripted("CountDays", *LEDGER)
    agent = rlrun.load(run)
    assert summary(run)["eval_return"] == play(agent)[0] == play(agent)[0] == 3
    observations = [agent.make_env().reset(seed=0)[0]] * 2
    agent.reset()
    agent.act(observations)
    agent.reset([False, True])
    assert agent.act(observations)[1].tolist() == [2, 1]


@pytest.mark.full
def test_a_rule_can_ask_for_info():
    assert summary(scripted("first_allowed", "env=tiny_envs:Masked-v0"))["status"] == "finished"  # It asserts its mask.


def test_a_rules_draws_follow_the_episode_and_leave_the_envs_alone():
    def score(env, *arguments):
        return summary(scripted(*arguments, f"env={env}"))["eval_return"]

    assert score("CartPole-v1", "toss", "seed=1", "env.num_envs=1") == score("CartPole-v1", "toss", "seed=2")
    random = rlrun.train(["algo=random", "env=tiny_envs:GlobalNoise-v0", "eval.episodes=4"])
    assert score("tiny_envs:GlobalNoise-v0", "toss") == summary(random)["eval_return"]


@pytest.mark.parametrize(
    "env", ["Masked", "Dials", "Unbounded", *map(full, ("Shifted", "Switches", "Nested", "Pointed"))]
)
def test_random_acts_in_any_space(env):
    """These envs assert that each action is in their space, and allowed."""
    run = rlrun.train(["algo=random", f"env=tiny_envs:{env}-v0"])
    agent = rlrun.load(run)
    assert summary(run)["eval_episodes"] == 20 and len({repr(play(agent, seed)[1]) for seed in range(20)}) > 1


@pytest.mark.full
@pytest.mark.parametrize("env", [["env=Pong"], ["env=CartPole-v1", "env.vectorized=true"]], ids=["atari", "vector"])
def test_random_acts_where_training_would_have_a_vector_env(env):
    run = rlrun.train(["algo=random", *env, "eval.episodes=1", "eval.max_steps=40"])
    (final,) = read_evaluations(RunFolder(run))
    assert len({row["action"] for row in csv.DictReader(final.steps_file.read_text().splitlines())}) > 1


def test_random_is_uniform():
    agent = rlrun.load(rlrun.train(["algo=random", *LEDGER, "eval.episodes=0"]))
    np.random.seed(0)
    prices, days = agent.act([agent.make_env().reset(seed=0)[0]] * 1400)
    assert np.quantile(prices, [0.1, 0.9]) == pytest.approx([1e7, 9e7], abs=3e6)
    assert Counter(days.tolist()) == pytest.approx(dict.fromkeys(range(1, 8), 200), abs=45)


def test_long_episodes_that_do_end_are_not_cut(monkeypatch):
    monkeypatch.setattr(evaluator, "DEFAULT_MAX_STEPS", 10)
    assert summary(scripted("toss", "env=tiny_envs:Constant-v0", "env.kwargs.length=50"))["eval_return"] == 50


@pytest.mark.parametrize(
    ("policy", "status", "message"),
    [
        ("null", 2, "Add algo.policy=my_module:rule"),
        ("rules:cpy", 2, "Did you mean copy?"),
        ("rules:Ledger", 2, "needs a method act(observation)"),
        ("rules:needs_more", 2, "missing a required argument: 'threshold'"),
        ("rules:too_much", 1, "rules:too_much returned 7, but the env's actions are Discrete from [0] to [1]"),
    ],
)
def test_a_rule_that_cannot_act_is_named(policy, status, message, cli):
    outcome = cli("algo=scripted", f"algo.policy={policy}", "env=CartPole-v1", "out=run")
    assert outcome.status == status and message in outcome.err
    assert Path("run").exists() == (status == 1)


@pytest.mark.full
def test_baselines_join_a_sweep_whose_settings_are_not_all_for_them(cli):
    learning = ["steps=32", "algo.rollout_steps=4", "algo.gamma=0.5,0.9"]
    common = ["env=tiny_envs:Cue-v0", "algo.policy=rules:toss", "eval.episodes=2", "out=sweep"]
    assert cli("-m", "algo=ppo,random,scripted", *learning, *common).status == 0
    assert cli("resume", "sweep", "steps=64").status == 0
    assert {path.parent.name: summary(path.parent)["step"] for path in Path("sweep").glob("*/summary.json")} == {
        **{"algo=ppo,algo.gamma=0.5": 64, "algo=ppo,algo.gamma=0.9": 64},
        **{"algo=random": 0, "algo=scripted": 0},
    }
    outcome = cli("-m", "algo=random,ppo", "algo.gama=0.5", "env=CartPole-v1")
    assert outcome.status == 2 and "Did you mean algo.gamma?" in outcome.err


@pytest.mark.full
def test_a_baseline_logs_its_score_to_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    run = scripted("copy", *LEDGER)
    rows = [record["history"]["item"] for record in wandb_records(run) if "history" in record]
    assert len(rows) == 1 and "eval/return" in json.dumps(rows)
