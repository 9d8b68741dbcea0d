"""The remote collector's logic, with rollout_workers in this process. test_ray.py has the real ones."""

import pytest
import torch
from adapters import defaults_of
from helpers import (
    assert_same_training,
    checkpoint,
    collect,
    full,
    identical,
    learn,
    learner_and_collector,
    metrics,
    quick_on,
    settings_for,
    small,
    spaces_for,
    summary,
    train,
)

from rlrun.envs.adapters import make_envs
from rlrun.experience.collector import Collector
from rlrun.experience.segment import side_by_side
from rlrun.training.learner import make_source

pytestmark = pytest.mark.usefixtures("rollout_workers")

RAY = "collector=ray", "collector.workers=3"


@pytest.mark.parametrize("algo", ["ppo_lstm", "ppo_gnn"])
def test_joined_segments_equal_one_of_all_the_envs(algo):
    settings, spaces = settings_for("Drift", f"algo={algo}"), spaces_for("Drift", f"algo={algo}")
    policy = learner_and_collector("Drift", f"algo={algo}")[0].policy
    policy.network.head.sample = lambda parameters, explore: parameters.argmax(-1)

    def segment_of(envs):
        collector = Collector(make_envs(settings.env, spaces, len(envs)), spaces, policy, 0, envs.start)
        collector.start()
        return collect(collector, 61)

    whole, joined = segment_of(range(4)), side_by_side([segment_of(range(1)), segment_of(range(1, 4))])
    assert whole.ended.sum() > 6
    torch.testing.assert_close(vars(joined), vars(whole))


@pytest.mark.full
@quick_on("ppo_lstm", "dqn")
def test_a_run_with_a_lag_resumes_exactly(algo, cli):
    arguments = f"algo={algo}", *RAY, "collector.lag=1", *["algo.workers=0"] * bool(defaults_of(algo)["workers"])
    halves = train("Drift", *arguments, "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256").is_clean
    assert_same_training(halves, train("Drift", *arguments))
    assert [row["collector/lag"] for row in metrics(halves)] == [0, 1, 1, 1]


@pytest.mark.full
@pytest.mark.parametrize(("algo", "lag"), [("ppo", 1), ("dqn", 0)])
def test_the_optimum_is_learned(algo, lag):
    assert summary(learn(algo, "Cue", *RAY, f"collector.lag={lag}"))["eval_return"] == 1


@pytest.mark.parametrize(("lag", "expected"), [(0, [0, 1, 2, 3]), (1, [0, 0, 1, 2])])
def test_a_segment_is_played_with_the_weights_that_its_lag_says(lag, expected):
    settings = settings_for("Constant", *RAY, f"collector.lag={lag}")
    policy = learner_and_collector("Constant")[0].policy
    output = policy.network.value_output.linear.requires_grad_(False)
    output.weight.zero_()
    source, seen = make_source(settings, spaces_for("Constant"), policy, range(4), 1), []
    source.start()
    for _ in expected:
        seen += collect(source, 16).extras["value"].unique().tolist()
        output.bias += 1
    assert seen == expected


def test_each_worker_draws_its_own_actions():
    policy = learner_and_collector("Constant")[0].policy
    source = make_source(settings_for("Constant", *RAY), spaces_for("Constant"), policy, range(3), 1)
    source.start()
    assert len(collect(source, 16).action.T.unique(dim=0)) == 3


@pytest.mark.parametrize("algo", ["ppo_lstm", full("dqn")])
def test_a_workers_death_changes_nothing(algo, rollout_workers, cli):
    undisturbed = train("Drift", f"algo={algo}", *RAY)
    rollout_workers.deaths = (1, 8)
    assert cli(*small("Drift", f"algo={algo}", *RAY), "out=run").err.count("died. Another takes over") == 2
    assert_same_training("run", undisturbed)


def test_a_second_death_starts_fresh_episodes_and_a_third_fails_the_run(rollout_workers, cli):
    rollout_workers.deaths = (4, 5)
    outcome = cli(*small("Drift", *RAY), "out=twice")
    assert outcome.status == 0 and "Worker 2 died again" in outcome.err
    assert [each["restarts"] for each in checkpoint("twice")["collector"]["bookmarks"]] == [0, 0, 1]
    rollout_workers.deaths = (4, 5, 6)
    outcome = cli(*small("Drift", *RAY), "out=thrice")
    assert outcome.status == 1 and "at step 64: worker 2 died 3 times" in outcome.err


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_run_moves_between_collectors(algo, cli):
    run = train("Drift", f"algo={algo}", *RAY)
    for steps, change in [(320, "collector.workers=2"), (384, "collector=local"), (448, "collector=ray")]:
        before = checkpoint(run)["policy"]
        outcome = cli("resume", run, f"steps={steps}", change)
        assert outcome.status == 0 and "divided among processes in another way" in outcome.err
        assert summary(run)["step"] == steps and not identical(before, checkpoint(run)["policy"])
    assert checkpoint(run)["collector"]["restarts"] == 3


def test_workers_without_ray_get_a_warning(cli):
    assert "no effect without collector=ray" in cli(*small("Cue", "collector.workers=2", "steps=1")).err


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["collector=rey"], "Did you mean ray?"),
        (["collector=ray", "collector.workers=5"], "Use env.num_envs=5 or more"),
        (["collector=ray", "env.workers=2"], "Use collector.workers"),
        (["collector=ray", "algo=a3c"], "Use algo.workers=0"),
        (["collector=ray", "collector.lag=2"], "less than or equal to 1"),
        (["collector=ray", "-m", "hydra/launcher=ray"], "Use collector=local"),
    ],
)
def test_what_cannot_be_divided_is_refused(overrides, words, cli):
    outcome = cli(*small("Drift", *overrides))
    assert outcome.status == 2 and words in outcome.err
