"""Ways in which learning silently goes wrong. Under --full, every algorithm in conf/algo runs these."""

import math

import numpy as np
import pytest
import torch
from adapters import if_it_has, imagines, is_off_policy
from helpers import (
    checkpoint,
    full,
    identical,
    learn,
    metrics,
    play,
    quick_on,
    skip_if_refused,
    summary,
    train,
)
from torch.nn.utils import parameters_to_vector

import rlrun
from rlrun.agent import SavedPolicy
from rlrun.envs.spaces import stack
from rlrun.nets.policy import to_tensors

OFF_POLICY = ["steps=1536", "algo.gamma=0", "algo.lr=5e-3"]
ON_POLICY = ["steps=2560", "algo.init_log_std=-1.5", "algo.normalize_advantages=true"]


def imagined_value(policy, features):
    return policy.model.scalar.mean(policy.behaviour.critic(features[None, None]))


def mean_value(run):
    """Over the steps of an episode."""
    if "loss/mean_q" in (row := metrics(run)[-1]):
        return row["loss/mean_q"]
    saved, values = SavedPolicy(run), []
    env, state = rlrun.load(run).make_env(), saved.policy.initial_state(1)
    observation, _ = env.reset(seed=0)
    for time in range(5):
        batch = to_tensors(stack([saved.spaces.encode(observation, {})]), torch.device("cpu"))
        _, extras, state = saved.policy(batch, state, torch.tensor([time == 0]), explore=False)
        value = extras["value"] if "value" in extras else imagined_value(saved.policy, extras["features"])
        values.append(value.item())
        observation, *_ = env.step(0)
    return np.mean(values)


@quick_on("ppo", "dqn", "td3", "sac")
@pytest.mark.parametrize(("truncate", "low", "high"), [(True, 9.5, 10.5), full(False, 2.0, 4.1)])
def test_a_time_limit_bootstraps_and_termination_does_not(algo, truncate, low, high):
    raw = if_it_has(algo, normalize_rewards=False, normalize_observations=False, temperature_start=1e-6, n_step=3)
    if not is_off_policy(algo):
        raw += ["algo.rollout_steps=5", "env.num_envs=2", f"steps={480 if if_it_has(algo, epochs=1) else 1500}"]
    if imagines(algo):
        raw += ["algo.horizon=8", "algo.sequence_length=6", "algo.batch_size=8", "steps=1024"]
    run = learn(algo, "Constant", f"env.kwargs.truncate={truncate}", "algo.gamma=0.9", "algo.lr=1e-2", *raw)
    assert low < mean_value(run) < high


@pytest.mark.full
@quick_on("ppo", "dqn", "sac")
def test_the_unit_of_the_rewards_does_not_change_what_is_learned(algo):
    arguments = "ScaledDrift", f"algo={algo}", *if_it_has(algo, workers=0)
    runs = [train(*arguments, f"env.kwargs.scale={scale}") for scale in (2**-9, 2**13, -1)]
    small, large, opposite = (parameters_to_vector(SavedPolicy(run).policy.parameters()) for run in runs)
    assert (small - large).norm() < 0.05 * (small - opposite).norm()


@quick_on("ppo", "sac")
def test_actions_stay_within_uneven_bounds_and_find_both_optima(algo):
    pace = ON_POLICY
    if imagines(algo):
        pace = ["steps=1536", "algo.entropy_coef=0.02", "algo.net.activation=relu", "algo.exploration_noise=0.3"]
    elif is_off_policy(algo):
        pace = [*OFF_POLICY, *if_it_has(algo, exploration_noise=0.2)]
    _, (action,) = play(rlrun.load(learn(algo, "Offside", *pace)))  # The env asserts the bounds.
    assert action == pytest.approx([4, -98], abs=0.4)


@quick_on("ppo")
@pytest.mark.parametrize(
    ("env", "best"), [full("Cue", 1), full("Shifted", 1), ("Dials", 2), full("Switches", 3), full("Nested", 1)]
)
def test_the_optimum_is_learned_in_every_kind_of_space(algo, env, best):
    run = learn(algo, env)
    assert summary(run)["eval_return"] == best
    assert [play(rlrun.load(run), seed)[0] for seed in range(4)] == [best] * 4


def test_q_values_are_learned_for_each_part_of_an_action():
    assert summary(learn("dqn", "Dials"))["eval_return"] == 2


@quick_on("ppo")
@pytest.mark.full
def test_an_image_is_learned_from(algo):
    longer = ["steps=2048", "algo.entropy_coef=0.1", "algo.normalize_rewards=false"]
    if imagines(algo):
        longer = ["algo.batch_size=16", "algo.lr=1e-2", "algo.net.conv_activation=leaky_relu"]
        longer += ["algo.reward_coef=1", "algo.continuation_coef=0.1"]
    elif is_off_policy(algo):
        longer = ["steps=1024", "algo.lr=5e-3"]
    assert summary(learn(algo, "Marked", "algo.net.convs=[[16,8,8]]", *longer))["eval_return"] == 1


@quick_on("ppo", "dqn")
def test_masked_actions_are_never_taken(algo):
    short_sighted = ["algo.sequence_length=3", "algo.lr=5e-3"] if imagines(algo) else ["algo.gamma=0"]
    overrides = "eval.sample=true", "algo.normalize_observations=false", *short_sighted
    agent = rlrun.load(learn(algo, "Masked", *overrides))  # The env asserts that.
    observation, _ = agent.make_env().reset(seed=0)
    assert agent.act(observation, {"action_mask": np.int8([1, 1, 1, 0])}) == 2
    assert agent.act(observation, {"action_mask": np.int8([1, 0, 0, 0])}) == 0


@quick_on("ppo")
def test_the_order_of_a_dicts_keys_does_not_matter(algo):
    skip_if_refused(algo, "Nested")
    arguments = "Nested", f"algo={algo}", "steps=64", "algo.net.image_features=8"
    first, second = (train(*arguments, f"env.kwargs.backwards={each}") for each in (False, True))
    orders = [list(rlrun.load(run).make_env().unwrapped.reset(seed=0)[0]) for run in (first, second)]
    assert orders[0] == orders[1][::-1] != orders[1]
    assert identical(checkpoint(first)["policy"], checkpoint(second)["policy"])
    saved = SavedPolicy(first)
    observation, _ = rlrun.load(first).make_env().reset(seed=0)
    assert identical(saved.spaces.encode(observation, {}), saved.spaces.encode(dict(reversed(observation.items())), {}))


@quick_on("ppo", "ppo_lstm", "a2c", "dqn")
@pytest.mark.parametrize("rollout", [65, 1])
def test_a_rollout_that_does_not_divide_into_minibatches_gives_finite_losses(algo, rollout):
    shape = ["env.num_envs=1", f"algo.rollout_steps={rollout}", f"steps={3 * rollout}"]
    shape += if_it_has(algo, batch_size=64, learning_starts=0, updates_per_step=1)
    losses = [
        value for row in metrics(train("Drift", f"algo={algo}", *shape)) for key, value in row.items() if "loss/" in key
    ]
    assert losses and all(map(math.isfinite, losses))
