"""DreamerV3's parts, against numbers worked out by hand."""

import math

import pytest
import torch
from helpers import learner_and_segment

from rlrun.algos.dreamer.behaviour import ImaginedRollout, ReturnRange, clip_to_median, imagine
from rlrun.algos.dreamer.rule import beyond_free_nats
from rlrun.algos.dreamer.twohot import Regression, TwoHot, symexp, symlog
from rlrun.algos.dreamer.world_model import Categoricals

LOG_2 = math.log(2)


def learner_and_start(env, *overrides):
    learner, segment = learner_and_segment(env, "algo=dreamer_v3", *overrides, steps=8, envs=4)
    return learner, segment.extras["features"].flatten(0, 1)


def test_symlog_and_its_inverse():
    values = torch.tensor([-7.0, 0, 1])
    assert symlog(values).tolist() == pytest.approx([-3 * LOG_2, 0, LOG_2])
    assert symexp(symlog(values)).tolist() == pytest.approx(values.tolist())


def test_vectors_are_encoded_and_reconstructed_as_their_symlog():
    model = learner_and_start("Pendulum-v1", "algo.normalize_observations=false")[0].policy.model
    _, targets = model.embed({"observation": torch.tensor([[1.0, 0, -7]])})
    assert targets["vector"][0].tolist() == pytest.approx([LOG_2, 0, -3 * LOG_2])


@pytest.mark.parametrize(
    ("target", "weights"),
    [(1.5, [0, 0, 0, 0.75, 0.25]), (0, [0, 0, 1, 0, 0]), (-0.25, [0, 0.25, 0.75, 0, 0]), (-99, [1, 0, 0, 0, 0])],
)
def test_two_hot_splits_a_target_between_its_neighbours(target, weights):
    two_hot, probabilities = TwoHot(5, 2 * LOG_2), torch.tensor([0.1, 0.1, 0.2, 0.2, 0.4])
    assert two_hot.bins.tolist() == pytest.approx([-3, -1, 0, 1, 3])
    assert two_hot.mean(probabilities.log()).item() == pytest.approx(1)
    loss = two_hot.loss(probabilities.log()[None], torch.tensor([float(target)]))
    assert loss.item() == pytest.approx(-(torch.tensor(weights) * probabilities.log()).sum().item())


def test_first_rewards_and_values_are_zero_even_with_huge_bins():
    learner, start = learner_and_start("Pendulum-v1", "algo.bins=255", "algo.bin_limit=20")
    model, critic = learner.policy.model, learner.policy.behaviour.critic
    assert not model.scalar.mean(model.outcome(start)[0]).any()
    assert not model.scalar.mean(critic(start[None, None])).any()


def test_categoricals_mix_in_a_hundredth_of_uniform_and_pass_gradients_straight_through():
    # Two variables of two classes: the first is certain of class 0, and the second has 1/4 and 3/4.
    outputs = torch.tensor([99.0, 0, 0, math.log(3)], requires_grad=True)
    latent = Categoricals.of(outputs, classes=2)
    assert latent.probabilities.flatten().tolist() == pytest.approx([0.995, 0.2525, 0.005, 0.7475])
    assert latent.sample(torch.zeros(4)).tolist() == [1, 0, 0, 1]
    sample = latent.sample(torch.tensor([0, 2.0, 0, 0]))
    assert sample.tolist() == [1, 1, 0, 0]
    slope = 0.99 * 0.25 * 0.75
    assert torch.autograd.grad(sample[1], outputs)[0].tolist() == pytest.approx([0, slope, 0, -slope])


def test_the_models_noise_samples_classes_by_their_probabilities():
    dynamics = learner_and_start("Pendulum-v1")[0].policy.model.dynamics
    probabilities = torch.tensor([0.2, 0.7, 0.1])
    samples = Categoricals(probabilities[:, None].expand(20_000, 3, 1)).sample(dynamics.noise(20_000, probabilities))
    assert samples.mean(0).tolist() == pytest.approx([0.2, 0.7, 0.1], abs=0.015)


def test_the_kl_of_categoricals_is_summed_over_variables():
    posterior, prior = Categoricals(torch.full((2, 2), 0.5)), Categoricals(torch.tensor([[0.25, 0.2], [0.75, 0.8]]))
    assert posterior.kl_from(prior).item() == pytest.approx(0.5 * math.log(4 / 3) + math.log(1.25))


@pytest.mark.parametrize(("per_state", "loss", "gradient"), [(True, 2.25, [0, 0.5]), (False, 2, [0.5, 0.5])])
def test_free_bits_spare_each_state_and_free_nats_the_mean(per_state, loss, gradient):
    settings = learner_and_start("Pendulum-v1", "algo.free_nats=1", f"algo.free_nats_per_state={per_state}")[0].settings
    kl = torch.tensor([0.5, 3.5], requires_grad=True)
    result = beyond_free_nats(kl, settings)
    assert result.item() == loss and torch.autograd.grad(result, kl)[0].tolist() == gradient


def test_the_return_range_follows_the_percentiles_and_never_amplifies():
    returns = torch.arange(101.0)[torch.randperm(101)] * torch.tensor([[10], [0.1]])  # two members
    return_range = ReturnRange(2, torch.device("cpu"))
    assert return_range(returns[None]).flatten().tolist() == pytest.approx([9, 1])  # a hundredth of 950 - 50
    assert return_range(returns[None]).flatten().tolist() == pytest.approx([9 + 8.91, 1])


def test_the_actors_and_the_values_losses_by_hand(monkeypatch):
    overrides = "algo.gamma=0.5", "algo.gae_lambda=0.5", "algo.entropy_coef=0.1", "algo.slow_value_coef=2"
    learner, start = learner_and_start("CartPole-v1", *overrides)
    behaviour = learner.behaviour

    def over_time(*numbers):
        return torch.tensor(numbers).view(-1, 1, 1)

    log_probability, value = over_time(-1.0, -2.0).requires_grad_(), over_time(0.5, 4.0, 16.0).requires_grad_()
    reward, continuation, entropy = over_time(1.0, 2.0, 99.0), over_time(1.0, 0.5, 0.0), over_time(10.0, 20.0)
    monkeypatch.setattr(behaviour.model, "scalar", Regression())
    monkeypatch.setattr(behaviour.behaviours.critic, "forward", lambda _: value[..., None])
    monkeypatch.setattr(behaviour.target.network, "forward", lambda _: over_time(1.5, 7.0)[..., None])
    monkeypatch.setattr(behaviour.return_range, "forward", lambda _: 4.0)
    dream = ImaginedRollout(start[:3, None, None], reward, continuation, None, entropy, log_probability)
    actor_loss, value_loss = behaviour.losses(dream)
    # From the online value, G_1 = 2 + 0.25 x 16 = 6 and G_0 = 1 + 0.5 (2 + 3) = 3.5.
    # So the advantages are 3 and 2, with weights 1 and 0.5.
    assert actor_loss.item() == pytest.approx(-((-3 / 4 + 1) + 0.5 * (-4 / 4 + 2)) / 2)
    assert value_loss.item() == pytest.approx(((3**2 + 2 * 1**2) + 0.5 * (2**2 + 2 * 3**2)) / 4)
    gradients = torch.autograd.grad(actor_loss, [log_probability, value], allow_unused=True)
    assert gradients[0].flatten().tolist() == pytest.approx([-3 / 8, -1 / 8]) and gradients[1] is None


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_reinforce_takes_no_gradient_through_the_dynamics(env):
    learner, start = learner_and_start(env, "algo.actor_gradient=reinforce")
    dream = imagine(learner.policy.model, learner.policy.behaviour, start, 3, reinforce=True)
    assert dream.log_probability.requires_grad
    assert not any(each.requires_grad for each in (dream.features, dream.reward, dream.continuation, dream.action))


def test_outlying_gradients_are_shortened_to_a_multiple_of_their_own_members_median():
    gradient = torch.tensor([[[3.0, 4], [0, 0], [60, 80]], [[0, 100], [100, 0], [0, -150]], [[0, 0], [0, 0], [0, 0]]])
    expected = [[[3, 4], [0, 0], [6, 8]], [[0, 100], [100, 0], [0, -150]], [[0, 0], [0, 0], [0, 0]]]
    assert clip_to_median(gradient, 2).tolist() == expected


def test_the_gradient_limit_keeps_one_trajectory_from_drowning_the_others():
    learner, start = learner_and_start("Pendulum-v1")
    policy, weight = learner.policy, torch.ones(len(start), 1)
    weight[0] = 1e6

    def actors_gradient(weight, limit):
        torch.manual_seed(0)
        dream = imagine(policy.model, policy.behaviour, start, 3, gradient_limit=limit)
        return torch.autograd.grad((weight * dream.features[-1]).square().sum(), policy.behaviour.actor.weights[0])[0]

    usual = actors_gradient(1, None)
    assert torch.equal(actors_gradient(1, 1e6), usual)
    assert actors_gradient(weight, 10).norm() < 100 * usual.norm() < actors_gradient(weight, None).norm() / 100


def test_a_policy_that_does_not_explore_acts_on_the_posteriors_probabilities():
    learner, segment = learner_and_segment("Pendulum-v1", "algo=dreamer_v3", steps=8, envs=4)
    policy, net = learner.policy, learner.settings.net
    observation = {name: each[0] for name, each in segment.observation.items()}
    decision = policy(observation, policy.initial_state(4), torch.ones(4, dtype=torch.bool), explore=False)
    latent = decision.extras["features"][:, net.gru :].view(4, net.classes, net.latent)
    assert torch.allclose(latent.sum(1), torch.ones(())) and latent.min() > 0 and latent.max() < 1


def test_reinforces_gaussian_keeps_its_deviation_in_range():
    head = learner_and_start("Pendulum-v1", "algo.actor_gradient=reinforce")[0].policy.behaviour.head
    parameters = head(torch.tensor([[99.0, -99], [0, 99]]), None)
    assert parameters.flatten().tolist() == pytest.approx([1, 0.1, 0, 1])
    densities = head.log_probability(parameters, torch.tensor([[1.2], [0]])) + 0.5 * math.log(2 * math.pi)
    assert densities.tolist() == pytest.approx([math.log(10) - 2, 0], abs=1e-4)
