"""The test episodes: every run plays the same ones, and keeps their numbers."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, summary, train

from rlrun.evaluation.stored import read_evaluations
from rlrun.runs.folder import RunFolder


def returns(run, name="final"):
    (evaluation,) = read_evaluations(RunFolder(Path(run)), name)
    return [episode["return"] for episode in evaluation.episodes]


def test_all_runs_play_the_same_episodes_unless_eval_seed_differs():
    first, other_seed, other_episodes = (train("GlobalNoise", each) for each in ("seed=1", "seed=2", "eval.seed=1"))
    assert returns(first) == returns(other_seed) != returns(other_episodes)
    assert sum(returns(first)) / 2 == summary(first)["eval_return"]


@pytest.mark.full
def test_what_an_env_draws_when_built_depends_on_the_episode_alone():
    runs = [train("judged_envs:Layout-v0", "eval.episodes=4", f"seed={n}", f"env.num_envs={n}") for n in (1, 4)]
    assert returns(runs[0]) == returns(runs[1]) and len(set(returns(runs[0]))) == 4


@pytest.mark.full
def test_sampled_actions_depend_on_the_episode_alone(cli, shared_run):
    def sampled(*arguments):
        outcome = cli("eval", shared_run("Offside"), "eval.sample=true", "env.kwargs.length=3", "--json", *arguments)
        return json.loads(outcome.out)["returns"]

    assert sampled("episodes=3", "env.num_envs=1") == sampled("episodes=6")[:3] != sampled("episodes=3", "seed=1")


def test_a_released_run_keeps_its_own_episodes(cli):
    shutil.copytree(ROOT / "tests/fixtures/format-1/ppo", "run")
    assert read_evaluations(RunFolder(Path("run"))) == []
    result = json.loads(cli("eval", "run", f"episodes={summary('run')['eval_episodes']}", "--json").out)
    assert result["eval_return"] == summary("run")["eval_return"]
