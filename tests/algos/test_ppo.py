import math

import pytest
import torch
from helpers import checkpoint, learner_and_segment, metrics, train

from rlrun.algos.ppo import PPO, approximate_kl, clip_fraction, value_loss


def test_the_surrogate_clips_only_changes_that_would_pay():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    loss = PPO.policy_loss(None, ratio, torch.tensor([2.0, -2.0, 1.0, -1.0, 1.0]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(2.4 - 3.0 + 0.5 - 0.8 + 1.1) / 5)
    assert ratio.grad.tolist() == pytest.approx([0, 0.4, -0.2, 0, -0.2])


def test_the_value_loss_with_and_without_clipping():
    value, old, target = torch.tensor([2.0, -1.0]), torch.zeros(2), torch.tensor([3.0, 1.0])
    assert value_loss(value, old, target, None).item() == pytest.approx((1 + 4) / 2)
    assert value_loss(value, old, target, 0.5).item() == pytest.approx((2.5**2 + 4) / 2)


def test_the_whole_loss_against_numbers_worked_out_by_hand():
    ppo, _ = learner_and_segment("Constant", "algo.entropy_coef=0.1", "algo.value_coef=0.5")
    for parameter in ppo.policy.parameters():
        torch.nn.init.zeros_(parameter)  # Both actions now have probability 1/2, and the value is 0.
    batch = {
        "sample": torch.tensor([[0], [1]]),
        "log_probability": torch.tensor([0.25, 0.5]).log(),  # ratios 2 and 1
        "advantage": torch.tensor([5.0, 3.0]),  # standardised: +-1/sqrt(2)
        "value": torch.zeros(2),
        "episode_start": torch.ones(2, dtype=torch.bool),
        "target": torch.tensor([1.0, 3.0]),
    }
    loss, log_ratio, _ = ppo.loss({"observation": torch.ones(2, 1)}, batch, length=1, clip=0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1) / math.sqrt(2) / 2 + 0.5 * 5 - 0.1 * math.log(2))
    assert approximate_kl(log_ratio).item() == pytest.approx((1 - math.log(2)) / 2)
    assert clip_fraction(log_ratio, 0.2).item() == 0.5


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["env.kwargs.truncate=true", "algo.gae_lambda=0"], [1.5, 2, 2.5, 1.5]),
        (["env.kwargs.truncate=false", "algo.gae_lambda=0"], [1.5, 2, 1, 1.5]),
        (["env.kwargs.truncate=true", "algo.gae_lambda=0", "algo.value_target=n_step"], [2.125, 2.25, 2.5, 1.5]),
    ],
)
def test_value_targets_bootstrap_from_the_true_final_observation(overrides, expected):
    ppo, segment = learner_and_segment("Counter", "algo.gamma=0.5", "algo.normalize_rewards=false", *overrides)
    ppo.policy.value = lambda observation, state=(): observation["observation"][..., 1]  # V(s) is the step count.
    segment.extras["value"] = ppo.policy.value(segment.observation)
    assert ppo.rollouts.targets(segment)["target"].flatten().tolist() == expected


@pytest.mark.parametrize("env", ["Offside", "Dials", "Masked", "Marked"])
def test_the_ratio_is_one_on_the_first_minibatch(env):
    rows = metrics(train(env, "algo.epochs=1", "algo.lr=0.01"))
    assert all(row["loss/approx_kl"] < 1e-6 and row["loss/clip_fraction"] == 0 for row in rows)


def test_a_kl_stop_ends_the_update_early():
    def gradient_steps(*overrides):
        run = train("Cue", "steps=64", "algo.epochs=20", "algo.lr=0.01", *overrides)
        return checkpoint(run)["algorithm"]["optimizer"]["steps"][0]

    assert gradient_steps() == 20
    assert gradient_steps("algo.target_kl=1e-6") == 2


def test_the_rate_anneals_over_the_schedule_and_then_holds():
    run = train("Cue", "algo.lr=0.01", "algo.anneal_lr_to=0.5", "schedule_steps=128", "algo.amsgrad=true")
    assert [row["train/lr"] for row in metrics(run)] == pytest.approx([0.01, 0.0075, 0.005, 0.005])
    assert checkpoint(run)["algorithm"]["optimizer"]["largest_square"][0].max() > 0


def test_clipped_rewards_are_what_the_learner_sees():
    ppo, segment = learner_and_segment("Tens", "algo.clip_rewards=true", "algo.normalize_rewards=false", "algo.gamma=0")
    assert ppo.rollouts.targets(segment)["target"].flatten().tolist() == pytest.approx([1] * 4)
