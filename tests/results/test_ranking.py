import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, summary, train
from scipy import stats
from stored_runs import store, store_episodes

from rlrun.evaluation.stored import StoredEvaluation, write_evaluations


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
    assert sac["worst"] == pytest.approx(0.4)
    assert sac["by_env"] == pytest.approx({"Big": 0.4, "Small": 0.95, "Negative": 0.95})
    assert (sac["mean"], ppo["mean"]) == pytest.approx((2.3 / 3, 1.1 / 3))
    variances = [0.16, 0.0025, 0.0025]  # of the three means
    margin = stats.t.ppf(0.975, sum(variances) ** 2 / sum(each**2 for each in variances)) * sum(variances) ** 0.5 / 3
    assert (sac["ci_low"], sac["ci_high"]) == pytest.approx((2.3 / 3 - margin, 2.3 / 3 + margin))
    assert sac["difference_low"] < 0 < sac["difference"] == pytest.approx(0.4) and ppo["difference"] is None
    assert any("left out of their joint ranking: algo=dqn" in each for each in report()["warnings"])
    assert [each["name"] for each in report("goal=min")["aggregate"]] == ["algo=ppo", "algo=sac"]


@pytest.mark.parametrize("goal", ["max", "min"])
def test_runs_that_played_the_same_episodes_are_compared_episode_by_episode(goal, report):
    episodes = [10, 500, 90, 250]
    store_episodes("rule", [each + 1 for each in episodes], 0, algo_name="scripted")
    for seed in range(3):
        store_episodes(f"clone{seed}", [each + seed / 10 for each in episodes], seed)
    found = report(f"goal={goal}")
    first, second = found["groups"]
    paired = stats.ttest_1samp([1, 0.9, 0.8], 0).confidence_interval()
    assert (first["difference"], first["difference_low"], first["difference_high"]) == pytest.approx((0.9, *paired))
    assert first["ci_low"] < 0 and second["ci_high"] > 500 and second["difference"] is None
    assert found["verdicts"]["CartPole-v1"].startswith({"max": "algo=scripted wins", "min": "algo=ppo wins"}[goal])

    for seed in range(3):  # as an older release stored them
        shutil.rmtree(f"runs/clone{seed}/evaluations")
    assert report(f"goal={goal}")["groups"][0]["difference_low"] < -300


def test_a_run_that_was_repeated_is_no_second_seed(report):
    for name in "abc":
        store(name, 7, 0)
    (group,) = report()["groups"]
    assert (group["seeds"], group["mean"], group["ci_low"]) == (3, 7, None)


def test_a_stress_test_is_ranked_under_each_of_its_settings(report, cli):
    def stress(run, returns, step=200):
        stored = [
            StoredEvaluation("stress", {"eval.env.kwargs.noise": noise}, 0, step, [{"return": each, "sum/cost": 4}] * 2)
            for noise, each in zip((2, 10), returns, strict=True)
        ]
        write_evaluations(run, "stress", stored)

    for seed in range(3):
        stress(store_episodes(f"brittle{seed}", [9, 9], seed, lr=1), (8 + seed, seed))
        stress(store_episodes(f"robust{seed}", [5, 5], seed, lr=2), (5 + seed, 5 + seed))
    stress(store_episodes("resumed", [9, 9], 3, lr=1), (99, 99), step=100)
    store("older", 1, 4, lr=1)
    found = report("on=stress", "metric=return,sum/cost")
    rows = [(*each["conditions"].values(), each["name"], each["mean"]) for each in found["groups"]]
    assert rows == [(2, "algo.lr=1", 9), (2, "algo.lr=2", 6), (10, "algo.lr=2", 6), (10, "algo.lr=1", 1)]
    assert found["groups"][0]["metrics"] == {"sum/cost": {"mean": 4, "ci_low": 4, "ci_high": 4}}
    reasons = [each["reason"] for each in found["unscored"]]
    assert reasons == ["no evaluation named stress", "trained on after its evaluation stress, at step 100"]
    robust = found["aggregate"][0]  # Its three seeds stay three, though each was tested twice.
    assert robust["ci_high"] - robust["mean"] == pytest.approx(stats.t.ppf(0.975, 2) * (1 / 5 + 1 / 7) / 2 / 3**0.5)
    assert "CartPole-v1 env.kwargs.noise=10, by return in the evaluation" in cli("compare", "runs", "on=stress").out
    for key in ("env.kwargs.noise", "eval.env.kwargs.noise"):
        assert [each["mean"] for each in report("on=stress", f"{key}=10", "seed=0")["groups"]] == [5, 0]
    assert (
        "no run has env.kwargs.noise=3. They have: 2, 10."
        in cli("compare", "runs", "on=stress", "env.kwargs.noise=3").err
    )


def test_an_event_that_is_never_reported_counts_as_zero(report, cli):
    crashes = [0, 4, 0, 2]
    reckless = [{"return": 0} | ({"sum/crash": each} if each else {}) for each in crashes]
    store_episodes("reckless", reckless, 0, algo_name="random")
    store_episodes("careful", [0] * 4, 0, algo_name="scripted")
    careful, other = report("metric=sum/crash", "goal=min")["groups"]
    assert (careful["name"], careful["mean"], other["mean"]) == ("algo=scripted", 0, 1.5)
    paired = stats.ttest_1samp(crashes, 0).confidence_interval()
    assert (careful["difference_low"], careful["difference_high"]) == pytest.approx(paired)
    assert "Did you mean sum/crash?" in cli("compare", "runs", "metric=sum/crush").err


def test_a_filter_keeps_runs_by_their_settings(report):
    for seed in range(3):
        store(f"slow{seed}", 1, seed, lr=0.001)
        store(f"fast{seed}", 2, seed, lr=0.01)
    store("random", 0, 0, algo_name="random")
    store("other", 0, 0, env="Acrobot-v1", lr=0.001)

    def kept(*filters):
        return [Path(run).name for each in report(*filters)["groups"] for run in each["runs"]]

    assert kept("algo.lr=1e-3", "seed=0,2", "env=CartPole-v1") == ["slow0", "slow2", "random"]
    assert kept("algo=random") == ["random"]


def test_the_runs_of_the_first_release_are_ranked_by_their_stored_returns(report, cli):
    shutil.copytree(ROOT / "tests/fixtures/format-1", "runs", ignore=shutil.ignore_patterns("checkpoints"))
    ranked = {each["best_run"]: each["mean"] for each in report()["groups"]}
    assert ranked == {str(run): summary(run)["eval_return"] for run in Path("runs").iterdir()}
    assert {each["best_run"]: each["mean"] for each in report("metric=length")["groups"]}["runs/ppo"] == 11
