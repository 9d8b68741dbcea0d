import math

import pytest
import torch
from helpers import checkpoint, collect, full, learner_and_collector, learner_and_segment, metrics, settings_for, train
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rlrun.algos.off_policy import TargetNetwork
from rlrun.algos.optimizer import Optimizer
from rlrun.experience.replay import Batch
from rlrun.nets.continuous import squashed_sample

ONES = {"observation": torch.ones(1, 1)}


def batch_of(next_observation=ONES, reward=1.0, discount=0.5):
    return Batch(ONES, None, torch.tensor([reward]), torch.tensor([discount]), next_observation, None, None)


def fix_scores(network, scores):
    network.output.weight.data.zero_()
    network.output.bias.data.copy_(torch.tensor(scores))


@pytest.mark.parametrize("algo", ["dqn", "td3", full("sac")])
def test_one_env_and_eight_give_equal_numbers_of_updates_and_target_moves(algo, monkeypatch):
    moves, update = [], TargetNetwork.update
    monkeypatch.setattr(TargetNetwork, "update", lambda self, tau: moves.append(tau) or update(self, tau))
    for envs in (1, 8):
        moves.clear()
        pace = ["algo.updates_per_step=0.3", "algo.learning_starts=56", "algo.target_every=7", "algo.rollout_steps=4"]
        state = checkpoint(train("Drift", f"algo={algo}", f"env.num_envs={envs}", *pace))["algorithm"]
        assert state["buffer"]["updates"] == 60
        assert state["optimizer"]["steps"][0] == (60 if algo == "dqn" else 30)  # Actors take every second turn.
        assert len(moves) == 8 * (2 if algo == "td3" else 1)


def test_a_target_network_follows_weights_of_any_layout():
    online = torch.nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
    target = TargetNetwork(online)
    Optimizer(online.parameters(), settings_for("Cue").algo).step(online.weight.sum(), lr=1)
    target.update(1)
    assert torch.equal(target.network.weight, online.weight)


def test_a_target_network_moves_by_tau():
    online = torch.nn.Linear(1, 1)
    online.weight.data.fill_(1)
    target = TargetNetwork(online)
    online.weight.data.fill_(5)
    target.update(0.25)
    assert (target.network.weight.item(), online.weight.item()) == (2, 5)


@pytest.mark.parametrize(
    ("double", "mask", "expected"),
    [(False, [1, 1, 1, 1], 1 + 8 / 2), (True, [1, 1, 1, 1], 1 + 2 / 2), (True, [1, 0, 1, 0], 1 + 4 / 2)],
)
def test_dqns_target_values_the_best_allowed_action(double, mask, expected):
    dqn, _ = learner_and_segment("Masked", "algo=dqn", f"algo.double={double}", "algo.dueling=false")
    fix_scores(dqn.policy.q, [1.0, 9.0, 5.0, 0.0])
    fix_scores(dqn.target.network, [6.0, 2.0, 4.0, 8.0])
    assert dqn.td_target(batch_of(ONES | {"action_mask": torch.tensor([mask]).bool()})).item() == expected


def test_dueling_adds_the_value_to_centred_advantages():
    dqn, _ = learner_and_segment("Constant", "algo=dqn")
    fix_scores(dqn.policy.q, [10.0, 1.0, 5.0])
    assert dqn.policy.q({"vector": torch.ones(1, 1)}).tolist() == [[8, 12]]


@pytest.mark.parametrize(
    ("exploration", "level", "expected"),
    [("epsilon", 0.3, [0.1, 0.8, 0.1, 0]), ("boltzmann", 0.5, [1 / 14, 9 / 14, 4 / 14, 0])],
)
def test_dqn_explores_among_allowed_actions_in_the_right_proportions(exploration, level, expected):
    dqn, _ = learner_and_segment("Masked", "algo=dqn", f"algo.exploration={exploration}", "algo.dueling=false")
    fix_scores(dqn.policy.q, [0.0, math.log(3), math.log(2), 9.0])
    dqn.policy.exploration.fill_(level)
    observation = {"observation": torch.ones(20_000, 1), "action_mask": torch.tensor([[1, 1, 1, 0]] * 20_000).bool()}
    actions = dqn.policy(observation, (), None, explore=True).action
    assert (actions.bincount(minlength=4) / 20_000).tolist() == pytest.approx(expected, abs=0.012)
    assert (dqn.policy(observation, (), None, explore=False).action == 1).all()


def test_epsilon_falls_in_a_line_and_the_temperature_geometrically_to_exactly_its_end():
    def levels(*overrides):
        settings = settings_for("Constant", "algo=dqn", "algo.exploration_share=0.4", *overrides).algo
        return [settings.exploration_level(progress) for progress in (0, 0.2, 0.4, 1)]

    assert levels("algo.epsilon_end=0.1") == [1, pytest.approx(0.55), 0.1, 0.1]
    assert levels("algo.exploration=boltzmann") == [1.5, pytest.approx(math.sqrt(0.75)), 0.5, 0.5]


def test_td3s_target_is_the_lower_critic_at_an_action_smoothed_element_by_element(monkeypatch):
    td3, _ = learner_and_segment("Offside", "algo=td3", "algo.target_noise=0.4")
    for weight in td3.target_actor.weights:
        weight.zero_()
    seen = []
    both = lambda features, action: seen.append(action) or torch.stack([action[:, 0], -action[:, 0]])  # noqa: E731
    monkeypatch.setattr(td3.critics.target.network.q, "forward", both)
    value = td3.bootstrap(batch_of({"observation": torch.ones(20_000, 1)}))
    (action,) = seen
    assert torch.equal(value, -action[:, 0].abs())
    assert (action.abs() == 0.5).float().mean().item() == pytest.approx(0.211, abs=0.01)  # P(|z| > 1.25)
    assert action.abs().max() == 0.5 and abs(torch.corrcoef(action.T)[0, 1]) < 0.03


def test_td3_explores_uniformly_at_first_and_then_around_its_actor():
    td3, collector = learner_and_collector("Offside", "algo=td3", "algo.exploration_noise=0.1", envs=4)
    segment = collect(collector, 64)
    assert segment.extras["sample"].std().item() == pytest.approx(3**-0.5, abs=0.05)
    td3.update(segment, 0)
    deviations = collect(collector, 64).action.flatten(0, 1).std(0)
    assert deviations.tolist() == pytest.approx([0.25, 0.5], rel=0.2)


def test_sacs_density_is_that_of_a_tanh_gaussian_and_stays_finite_when_saturated():
    torch.manual_seed(0)
    outputs = torch.tensor([[0.3, -0.5, -1.0, -0.2]], dtype=torch.float64).expand(100, 4)
    action, log_density = squashed_sample(outputs)
    reference = TransformedDistribution(Normal(outputs[:, :2], outputs[:, 2:].exp()), TanhTransform())
    torch.testing.assert_close(log_density, reference.log_prob(action).sum(1))
    assert squashed_sample(torch.tensor([[50.0, 0.0]]))[1].isfinite().all()


@pytest.mark.full
@pytest.mark.parametrize("target", [-1.0, 0.3])
def test_sacs_temperature_brings_the_entropy_to_its_target(target):
    pace = ["steps=1024", "algo.updates_per_step=0.5", "algo.actor_every=1", "algo.lr=0.02", "algo.gamma=0"]
    rows = metrics(train("Offside", "algo=sac", f"algo.target_entropy={target}", *pace))
    assert rows[-1]["loss/entropy"] == pytest.approx(2 * target, abs=0.4)
