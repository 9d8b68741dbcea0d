"""What defines each on-policy variant."""

import math

import pytest
import torch
from helpers import collect, learn, learner_and_collector, learner_and_segment, metrics, summary, train
from torch.distributions import Normal, kl_divergence

from rlrun.experience.segment import flatten_time
from rlrun.nets.network import LSTMCore
from rlrun.nets.noise import Branches

NOISY = ["a3c_noisy", "sa3c", "fsa3c", "hpa3c"]


def test_a2cs_loss_against_numbers_worked_out_by_hand():
    a2c, _ = learner_and_segment("Constant", "algo=a2c", "algo.entropy_coef=0.1", "algo.value_coef=5")
    for parameter in a2c.policy.parameters():
        torch.nn.init.zeros_(parameter)  # Both actions now have probability 1/2, and the value is 0.
    batch = {
        "sample": torch.tensor([[0], [1]]),
        "advantage": torch.tensor([5.0, -1.0]),
        "target": torch.tensor([1.0, 3.0]),
        "episode_start": torch.ones(2, dtype=torch.bool),
    }
    loss, _ = a2c.loss({"observation": torch.ones(2, 1)}, batch, length=1)
    assert loss.item() == pytest.approx(2 * math.log(2) + 5 * 5 / 2 - 0.1 * math.log(2))


@pytest.mark.parametrize("algo", ["ppo_lstm", *NOISY])
@pytest.mark.parametrize("length", ["null", 4, 1])
def test_the_loss_sees_the_state_and_the_noise_that_acted(algo, length):
    overrides = [f"algo={algo}", f"algo.sequence_length={length}", "algo.noise_log_precision=0", "algo.lr=0.01"]
    learner, collector = learner_and_collector("Numbered", *overrides, envs=3)
    learner.update(collect(collector, 16), 0)
    segment = collect(collector, 16)
    sequences = learner.rollouts.sequences(segment)
    assert len(sequences) == (16 if length == "null" else length)
    observation, extras = (
        {name: each[sequences.flatten()] for name, each in flatten_time(part).items()}
        for part in (segment.observation, segment.extras)
    )
    output = learner.policy.assess(observation, extras, len(sequences))
    torch.testing.assert_close(output.value, extras["value"])
    torch.testing.assert_close(output.log_probability, extras["log_probability"])


def test_gradients_flow_through_time_but_not_across_episodes_or_envs():
    inputs, episode_start = torch.randn(6, 2, 3, requires_grad=True), torch.zeros(6, 2, dtype=torch.bool)
    episode_start[2, 0] = True
    state = tuple(torch.randn(2, 4, requires_grad=True) for _ in range(2))
    outputs = LSTMCore(3, 4)(inputs.flatten(0, 1), state, episode_start)[0].view(6, 2, 4)
    for env, reached in enumerate([[0, 0, 1, 1, 1, 0], [1, 1, 1, 1, 1, 0]]):
        by_input, by_state = torch.autograd.grad(outputs[4, env].sum(), [inputs, state[0]], retain_graph=True)
        assert by_input[:, env].any(1).tolist() == reached and not by_input[:, 1 - env].any()
        assert by_state[env].any() == reached[0]


@pytest.mark.parametrize("steps", [3, 4])
def test_a_time_limit_bootstraps_with_the_memory_of_the_episode_that_it_cut(steps):
    overrides = ["algo=ppo_lstm", "algo.gamma=1", "algo.gae_lambda=0", "algo.normalize_rewards=false"]
    cut, segment = learner_and_segment("Constant", *overrides, "env.time_limit=3", steps=steps)
    _, uncut = learner_and_segment("Constant", *overrides)
    torch.testing.assert_close(cut.rollouts.targets(segment)["target"][2], 1 + uncut.extras["value"][3])


@pytest.mark.full
def test_an_lstm_with_masks_recalls_what_ppo_alone_can_not():
    longer = ["steps=4096", "eval.episodes=40"]
    assert summary(learn("ppo_lstm", "Recall", *longer))["eval_return"] == 1
    assert summary(learn("ppo", "Recall", *longer))["eval_return"] < 0.8


@pytest.mark.parametrize(("noise", "deviations"), [("none", (0, 0)), ("fixed", (0, 1)), ("full", (1, 1))])
def test_noise_of_the_set_size_reaches_the_right_branches(noise, deviations):
    branches = Branches(1, 1, noise, log_precision=4, crelu=True)
    draw = torch.randn(20_000, branches.noise_width) if branches.noise_width else None
    features = branches(torch.ones(20_000, 1), draw, None, torch.zeros(1, 20_000, dtype=torch.bool))[0]
    assert (features >= 0).all() and (features[:, :2] * features[:, 2:] == 0).all()  # CReLU
    x, z = (features[:, :2] - features[:, 2:]).T
    assert [x.std().item(), z.std().item()] == pytest.approx([each * math.exp(-2) for each in deviations], abs=3e-3)
    assert ((x - x.mean()) * (z - z.mean())).mean().abs() < 5e-4


def test_the_hierarchical_kl_has_its_closed_form_and_trains_both_sides():
    branches = Branches(3, 2, "hierarchical", log_precision=6, crelu=False)
    hidden, draw, last_z = torch.randn(3, 3), torch.randn(3, 2), torch.randn(1, 2)
    _, z, kl = branches(hidden, draw, last_z, torch.tensor([[False], [False], [True]]))
    posterior = Normal(branches.means(hidden)[:, 2:], (branches.log_variance(hidden) / 2).exp())
    earlier = torch.nn.functional.leaky_relu(torch.stack([last_z[0], z[0], torch.zeros(2)]))
    torch.testing.assert_close(z, posterior.loc + posterior.scale * draw)
    torch.testing.assert_close(kl, kl_divergence(posterior, Normal(branches.prior_mean(earlier), math.exp(-3))).sum(1))
    kl.sum().backward()
    assert all(layer.weight.grad.any() for layer in (branches.means, branches.log_variance, branches.prior_mean))


@pytest.mark.parametrize("algo", NOISY)
def test_activation_noise_is_redrawn_each_step_and_weight_noise_each_rollout(algo):
    fixed = [f"algo={algo}", "algo.lr=1e-30", "algo.normalize_observations=false", "env.kwargs.length=1"]
    learner, collector = learner_and_collector("Constant", *fixed)
    first = collect(collector, 16)
    quiet = learner.policy.value({"observation": torch.ones(1, 1)}, learner.policy.initial_state(1))
    learner.update(first, 0)
    values = torch.cat([first.extras["value"], collect(collector, 16).extras["value"]])
    assert len(values.unique()) == (2 if algo == "a3c_noisy" else 32)
    decision = learner.policy({"observation": torch.ones(1, 1)}, first.last_state, torch.tensor([True]), explore=False)
    torch.testing.assert_close(decision.extras["value"], quiet)


def test_the_size_of_weight_noise_is_learned():
    learner, segment = learner_and_segment("Cue", "algo=a3c_noisy", steps=16)
    sigma = learner.policy.network.policy_output.sigma
    assert (sigma == 0.017).all()
    learner.update(segment, 0)
    assert (sigma != 0.017).all()


@pytest.mark.parametrize("algo", ["ppo_async", "a3c"])
def test_during_the_warm_up_only_the_value_learns(algo):
    overrides = [f"algo={algo}", "algo.entropy_coef=0", f"algo.warmup_updates={16 if algo == 'ppo_async' else 2}"]
    learner, collector = learner_and_collector("Cue", *overrides)
    network = learner.policy.network
    for is_warm in (False, False, True):
        value, policy = (each.linear.weight.clone() for each in (network.value_output, network.policy_output))
        learner.update(collect(collector, 16), 0)
        assert not torch.equal(network.value_output.linear.weight, value)
        assert torch.equal(network.policy_output.linear.weight, policy) != is_warm


@pytest.mark.full
@pytest.mark.parametrize("algo", NOISY)
def test_the_published_trunk_trains_on_atari(algo):
    tiny = ["preset=published", "env.num_envs=2", "algo.rollout_steps=2", "steps=8", "eval.episodes=0"]
    assert math.isfinite(metrics(train("Pong", f"algo={algo}", *tiny))[-1]["loss/value"])
