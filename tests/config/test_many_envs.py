"""PPO's defaults for many envs, and the learning rate that follows the KL."""

import pytest
from helpers import assert_same_training, collect, full, learner_and_collector, train

from rlrun.compose.overrides import assignments
from rlrun.compose.plan import Sources, compose


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("env.num_envs=32", (128, 256)),
        ("env.num_envs=4096", (16, 4096)),
        ("env.num_envs=1024 algo.rollout_steps=128", (128, 8192)),
        ("env.num_envs=1024 algo.batch_size=256", (16, 256)),
        full("env.num_envs=64", (64, 256)),
        full("env.num_envs=1024 algo=ppo_lstm", (32, 2048)),
        full("env.num_envs=1024 algo=ppo_lstm algo.sequence_length=64", (64, 4096)),
        full("env.num_envs=1024 preset=published", (32, 256)),
    ],
)
def test_rollout_and_minibatch_follow_the_number_of_envs_unless_they_were_set(arguments, expected):
    plan = compose(assignments(["env=CartPole-v1", *arguments.split()]), Sources())
    assert (plan.settings.algo.rollout_steps, plan.settings.algo.batch_size) == expected
    assert ("rollout_steps" in plan.group) == ("rollout_steps" in arguments)


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 0.01), (1e3, 10)])
def test_the_learning_rate_follows_the_kl_within_limits(target, factor):
    arguments = f"algo.adaptive_kl={target}", "algo.lr=1e-3", "algo.batch_size=16"
    learner, collector = learner_and_collector("Cue", *arguments, envs=4)
    assert learner.update(collect(collector, 16), 0)["train/lr"] == pytest.approx(1e-3 * factor)


@pytest.mark.full
def test_a_resume_goes_on_with_the_rate_that_it_had(cli):
    arguments = "algo.adaptive_kl=0.01", "schedule_steps=256"
    halves, whole = (train("Cue", *arguments, f"steps={steps}") for steps in (128, 256))
    assert cli("resume", halves, "steps=256").status == 0
    assert_same_training(halves, whole)
