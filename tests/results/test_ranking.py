import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, summary, train
from scipy import stats
from stored_runs import store

from rlrun.results.statistics import stratified_interval


@pytest.fixture
def report(cli):
    return lambda *arguments: json.loads(cli("compare", "runs", *arguments, "--json").out)


def test_any_metric_ranks_in_either_direction(report, cli):
    for seed in range(2):
        store(f"rich{seed}", 10 + seed, seed, cost=8 - seed, lr=0.1)
        store(f"cheap{seed}", 1 + seed, seed + 2, cost=2 + seed, lr=0.2)

    def ranking(*arguments):
        return [(each["mean"], each["best_run"], each["p_beats_runner_up"]) for each in report(*arguments)["groups"]]

    assert ranking() == [(10.5, "runs/rich1", 1), (1.5, "runs/cheap1", None)]
    assert ranking("metric=cost", "goal=min") == [(2.5, "runs/cheap0", 1), (7.5, "runs/rich1", None)]
    assert ranking("metric=eval/cost") == [(7.5, "runs/rich0", 1), (2.5, "runs/cheap1", None)]
    assert ranking("metric=loss/value", "goal=min") == [(1, "runs/rich0", 1), (3, "runs/cheap0", None)]
    assert report("metric=cost")["groups"][0]["returns"] == [10, 11]
    assert "    runs/rich1  11.0  best\n    runs/rich0  10.0\n" in cli("compare", "runs").out
    outcome = cli("compare", "runs", "metric=loss/valeu")
    assert outcome.status == 2 and "Did you mean loss/value?" in outcome.err


def test_runs_are_ranked_by_their_own_criterion_unless_they_disagree(report):
    train("judged_envs:Costly-v0", "eval.metric=cost", "eval.goal=min", "out=runs/a")
    (group,) = report()["groups"]
    assert (group["metric"], group["goal"], group["mean"]) == ("cost", "min", summary("runs/a")["eval_score"])
    train("judged_envs:Costly-v0", "seed=1", "out=runs/b")
    assert report()["groups"][0]["metric"] == "return" and "differ in eval.metric" in report()["warnings"][0]


def test_the_ranking_across_envs_is_not_decided_by_the_env_with_the_largest_scores(report):
    scores = {"Big": ([900, 1000], [0, 800]), "Small": ([0, 0.2], [0.9, 1]), "Negative": ([-10, -9], [-1, 0])}
    for env, (of_ppo, of_sac) in scores.items():
        for seed in range(2):
            # The presets' learning rates differ by env, which must not keep the groups apart.
            for algo, score in (("ppo", of_ppo[seed]), ("sac", of_sac[seed])):
                store(f"{env}-{algo}-{seed}", score, seed, env=env, lr=len(env), algo_name=algo)
    store("Big-dqn", 5000, 0, env="Big", algo_name="dqn")
    sac, ppo = report()["aggregate"]
    assert (sac["name"], sac["runs"], ppo["name"]) == ("algo=sac", 6, "algo=ppo")
    assert sac["by_env"] == pytest.approx({"Big": 0.4, "Small": 0.95, "Negative": 0.95})
    assert (sac["mean"], ppo["mean"]) == pytest.approx((2.3 / 3, 1.1 / 3))
    assert 1.8 / 3 <= sac["ci_low"] < sac["mean"] < sac["ci_high"] <= 2.8 / 3
    assert any("left out of their joint ranking: algo=dqn" in each for each in report()["warnings"])
    assert [each["name"] for each in report("goal=min")["aggregate"]] == ["algo=ppo", "algo=sac"]


def test_the_stratified_interval_agrees_with_scipy():
    generator = np.random.default_rng(0)
    strata = [generator.normal(centre, 1, count) for centre, count in ((0, 8), (100, 20), (-7, 12))]

    def mean_of_means(*samples, axis):
        return np.mean([each.mean(axis) for each in samples], 0)

    theirs = stats.bootstrap(strata, mean_of_means, n_resamples=50_000, method="percentile", rng=1)
    assert stratified_interval(strata) == pytest.approx(theirs.confidence_interval, abs=0.015)


def test_the_runs_of_the_first_release_are_ranked_by_their_stored_returns(report, cli):
    shutil.copytree(ROOT / "tests/fixtures/format-1", "runs", ignore=shutil.ignore_patterns("checkpoints"))
    ranked = {each["best_run"]: each["mean"] for each in report()["groups"]}
    assert ranked == {str(run): summary(run)["eval_return"] for run in Path("runs").iterdir()}
    assert {each["best_run"]: each["mean"] for each in report("metric=length")["groups"]}["runs/ppo"] == 11
