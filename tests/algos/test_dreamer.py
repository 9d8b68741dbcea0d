import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    checkpoint,
    collect,
    learner_and_collector,
    learner_and_segment,
    metrics,
    train,
    wandb_records,
)
from PIL import Image

from rlrun.algos.dreamer.behaviour import ImaginedRollout, imagine
from rlrun.algos.dreamer.diagnostics import imagined_and_real_return, open_loop
from rlrun.algos.dreamer.rule import model_loss
from rlrun.algos.dreamer.world_model import Gaussian
from rlrun.experience.returns import lambda_returns, survival

CPU = torch.device("cpu")
both_kinds_of_action = pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])


def dreamer_and_start(env, *overrides, algo="dreamer"):
    learner, segment = learner_and_segment(env, f"algo={algo}", *overrides, steps=8, envs=4)
    return learner, segment.extras["features"].flatten(0, 1)


def changed_by(action, policy):
    """The parts of the policy whose weights an action changes."""
    before = {name: each.clone() for name, each in policy.named_parameters()}
    action()
    names = [name for name, each in policy.named_parameters() if not torch.equal(each, before[name])]
    return {"model" if name.startswith("model.") else ".".join(name.split(".")[1:-2]) for name in names}


def test_lambda_returns_and_their_weights_by_hand():
    reward, value = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([99.0, 10.0, 20.0, 40.0])
    discount = torch.tensor([0.5, 0.8, 0.25])
    # 3 + 0.25 x 40;  2 + 0.8 (0.25 x 20 + 0.75 x 13);  1 + 0.5 (0.25 x 10 + 0.75 x 13.8)
    assert lambda_returns(reward, value, discount, 0.75).tolist() == pytest.approx([7.425, 13.8, 13])
    assert lambda_returns(reward, value, discount, 0.0).tolist() == pytest.approx([6, 18, 13])
    assert survival(discount).tolist() == pytest.approx([1, 0.5, 0.4])


def test_the_kl_is_that_of_torchs_gaussians():
    first, second = (Gaussian.of(each) for each in torch.randn(2, 5, 6, generator=torch.manual_seed(0)))
    expected = torch.distributions.kl_divergence(*(torch.distributions.Normal(*each) for each in (first, second)))
    assert torch.allclose(first.kl_from(second), expected.sum(1), atol=1e-5)


@pytest.mark.parametrize(("free_nats", "prior_learns"), [(0, True), (1000, False)])
def test_the_prior_learns_by_its_own_weight_beyond_the_free_nats(free_nats, prior_learns):
    learner, segment = learner_and_segment("Drift", "algo=dreamer", f"algo.free_nats={free_nats}", "algo.kl_coef=0")
    learner.update(segment, 0)
    model_loss(learner.policy, learner.sequences.sample(4, 4, CPU), learner.settings)[0].backward()
    assert learner.policy.model.dynamics.to_prior[0].weight.grad.any() == prior_learns


@pytest.mark.parametrize("horizon", [1, 7])
def test_a_horizon_of_h_imagines_h_steps(horizon):
    learner, start = dreamer_and_start("Pendulum-v1", f"algo.horizon={horizon}")
    model, steps = learner.policy.model, []
    model.dynamics.gru.register_forward_hook(lambda *_: steps.append(1))
    learner.behaviour.step(start, 0)
    assert len(steps) == horizon
    dream = imagine(model, learner.policy.behaviour, start, horizon)
    assert (len(dream.action), len(dream.features)) == (horizon, horizon + 1)
    assert torch.equal(dream.features[0, 0], start)


@both_kinds_of_action
def test_the_actors_gradient_comes_through_the_dynamics_and_changes_only_the_actor(env, monkeypatch):
    learner, start = dreamer_and_start(env, "algo.entropy_coef=0", "algo.betas=[0,0.9]")  # The mean is then the last.
    monkeypatch.setattr(learner.behaviour.value_optimizer, "step", lambda *_: None)
    policy, mean_gradients = learner.policy, learner.behaviour.actor_optimizer.moments["mean"]
    assert changed_by(lambda: learner.behaviour.step(start, 0), policy) == {"actor"}
    assert all(each.grad is None for each in [*policy.model.parameters(), *policy.behaviour.critic.parameters()])
    assert all(each.any() for each in mean_gradients)

    policy.model.dynamics.before_gru.weight.data[:, learner.settings.net.latent :] = 0  # Actions now do nothing.
    learner.behaviour.step(start, 0)
    assert not any(each.any() for each in mean_gradients)


def test_the_actors_and_the_values_losses_by_hand(monkeypatch):
    learner, start = dreamer_and_start("Pendulum-v1", "algo.gamma=0.5", "algo.gae_lambda=0.5", "algo.entropy_coef=0.1")
    behaviour, losses = learner.behaviour, []

    def over_time(*numbers):
        return torch.tensor(numbers).view(-1, 1, 1).requires_grad_()

    continuation = over_time(1.0, 0.5, 0.0)
    dream = ImaginedRollout(start[:3, None, None], over_time(1.0, 2.0, 99.0), continuation, None, over_time(10.0, 20.0))
    monkeypatch.setattr("rlrun.algos.dreamer.behaviour.imagine", lambda *_: dream)
    monkeypatch.setattr(behaviour.target.network, "forward", lambda _: over_time(99.0, 4.0, 16.0)[..., None])
    monkeypatch.setattr(behaviour.behaviours.critic, "forward", lambda _: over_time(0.5, 2.0)[..., None])
    for optimizer in (behaviour.actor_optimizer, behaviour.value_optimizer):
        monkeypatch.setattr(optimizer, "step", lambda loss, _: losses.append(loss))
    behaviour.step(start, 0)
    # G_1 = 2 + 0.25 x 16 = 6 and G_0 = 1 + 0.5 (2 + 3) = 3.5, with weights 0.5 and 1.
    assert [each.item() for each in losses] == pytest.approx([-(4.5 + 0.5 * 8) / 2, (3**2 + 0.5 * 4**2) / 4])
    # Through the returns, and not through the weights.
    assert torch.autograd.grad(losses[0], continuation)[0].flatten().tolist() == pytest.approx([-1.25, -3, 0])


def test_the_actor_gets_no_gradient_through_what_it_reads_and_keeps_to_the_predicted_mask():
    learner, start = dreamer_and_start("Masked")
    model, behaviour, read = learner.policy.model, learner.policy.behaviour, []
    model.mask_head[-1].bias.data = torch.tensor([-99.0, 99, 99, -99])
    behaviour.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0].requires_grad))
    assert imagine(model, behaviour, start, 3).action.flatten(0, 2).any(0).tolist() == [False, True, True, False]
    assert read == [False] * 3


def test_a_mask_that_forbids_everything_gives_no_chance_to_padding():
    head = dreamer_and_start("Dials")[0].policy.behaviour.head
    assert head(torch.zeros(1, 6), torch.zeros(1, 6, dtype=torch.bool)).tolist() == [[0.5, 0.5, 0, 0] + [0.25] * 4]


def test_a_rare_reward_and_a_flag_that_only_an_ending_shows_stay_moderate():
    learner, segment = learner_and_segment("Counter", "algo=dreamer", "env.kwargs.length=1", steps=8)
    learner.update(segment, 0)
    model = learner.policy.model
    assert model.inputs(segment.final_observation)["vector"][:, 1].tolist() == pytest.approx([1] * 8)
    model.adapt_to_rewards(torch.zeros(20_000))
    assert model.reward_unit == pytest.approx(0.1)


def test_an_image_weighs_at_most_its_share_and_a_first_state_has_no_reward():
    def losses(*overrides):
        learner, segment = learner_and_segment(
            "PixelReach-v0", "algo=dreamer", "algo.normalize_observations=false", *overrides
        )
        learner.update(segment, 0)
        batch = learner.sequences.sample(8, 2, CPU)
        first_rewards_changed = batch._replace(reward=batch.reward + 99 * batch.is_first)
        pixels = batch.observation["observation"].flatten(0, 1) / 255
        torch.manual_seed(0)
        plain = model_loss(learner.policy, batch, learner.settings)[2]
        torch.manual_seed(0)
        assert model_loss(learner.policy, first_rewards_changed, learner.settings)[2] == plain
        variance = pixels.var(0, correction=0).sum().item()
        return plain["loss/observation"].item(), pixels.square().sum().item() / 32, variance

    loss, unweighted, variance = losses("algo.image_weight=2")  # The decoder starts at zero.
    assert loss == pytest.approx(2 * unweighted / variance, rel=1e-4)
    assert losses("algo.image_weight=null")[0] == losses("algo.image_weight=1e6")[0] == pytest.approx(unweighted)


@both_kinds_of_action
def test_member_k_holds_its_action_for_exactly_k_steps(env):
    learner, start = dreamer_and_start(env, algo="dreamer_pool")
    action = imagine(learner.policy.model, learner.policy.behaviour.pool, start, 13).action
    changes = (action[1:] != action[:-1]).flatten(2).any(2)
    assert [(each.nonzero().flatten() + 1).tolist() for each in changes.T] == [list(range(k, 13, k)) for k in (1, 2, 3)]


@both_kinds_of_action
def test_the_merging_actor_reads_the_pool_and_its_update_leaves_the_pool_unchanged(env):
    learner, start = dreamer_and_start(env, algo="dreamer_pool")
    policy = learner.policy
    assert changed_by(lambda: learner.behaviour.step(start, 0), policy) == {"actor", "critic"}
    before = policy.behaviour(start[None], None)
    assert changed_by(lambda: learner.pool.step(start, 0), policy) == {"pool.actor", "pool.critic"}
    assert not torch.equal(policy.behaviour(start[None], None), before)


def test_each_member_takes_its_updates_for_each_one_of_the_model():
    saved = checkpoint(train("Drift", "algo=dreamer_pool", "algo.pool.updates=3", "steps=64"))["algorithm"]
    optimizers = saved["optimizer"], saved["behaviour"]["actor_optimizer"], saved["pool"]["actor_optimizer"]
    assert [int(each["steps"][0]) for each in optimizers] == [2, 2, 6]


def test_the_model_forgets_at_an_episodes_start_and_only_there():
    learner, segment = learner_and_segment("Counter", "algo=dreamer", steps=7)
    learner.update(segment, 0)
    batch = learner.sequences.sample(16, 9, CPU)
    shown = batch.observation["observation"]
    other = batch._replace(observation={"observation": torch.cat([shown[:1] + 1, shown[1:]])})
    features, changed = (learner.policy.observe(each, noisy=False)[0] for each in (batch, other))
    assert torch.equal((features != changed).any(2), batch.is_first.cumsum(0) == 1)


def test_imagined_and_real_returns_cover_the_same_steps():
    learner, segment = learner_and_segment(
        "Tens",
        "algo=dreamer",
        "algo.gamma=0.5",
        "algo.horizon=9",
        "env.kwargs.truncate=true",
    )
    last_layer = learner.policy.model.outcome_head[-1]
    last_layer.weight.data.zero_()
    last_layer.bias.data = torch.tensor([0.4, 100.0])  # a reward of 4 in units of 10, and no end
    learner.policy.model.rewards.update(segment.reward.flatten())
    check = imagined_and_real_return(learner.policy, segment, segment.reward, learner.settings)
    assert {name: each.item() for name, each in check.items()} == {
        "train/imagined_return": 7,
        "train/real_return": 17.5,
    }


@pytest.mark.full
def test_the_model_predicts_a_deterministic_env_many_steps_ahead():
    settings = "algo.horizon=1", "algo.sequence_length=8", "algo.batch_size=32", "algo.lr=1e-2", "algo.free_nats=0"
    learner, collector = learner_and_collector("Wheel", "algo=dreamer", "algo.replay_size=2000", *settings, envs=4)
    learner.update(collect(collector, 400), 0)
    batch = learner.sequences.sample(200, 20, CPU)
    real = learner.policy.model.inputs({"observation": batch.observation["observation"][-1]})["vector"]
    predicted = open_loop(learner.policy, batch, context_steps=2)["vector"].view(20, 200, 2)[-1]
    batch.observation["observation"][2:] = 0
    assert torch.equal(open_loop(learner.policy, batch, context_steps=2)["vector"].view(20, 200, 2)[-1], predicted)
    unbroken = ~batch.is_first[1:].any(0)
    assert unbroken.sum() > 50
    # The two numbers have variance 1. The four places lie 2 apart, and 18 turns either way were not seen.
    assert (predicted - real)[unbroken].norm(dim=1).max() < 1


@pytest.mark.full
def test_pictures_reach_the_run_folder_and_wandb():
    run = train(
        "PixelReach-v0", "algo=dreamer", "env.frame_stack=2", "steps=128", "eval.every=64", "wandb.mode=offline"
    )
    names = [f"open_loop.observation-step-{step:012d}.png" for step in (64, 128)]
    assert sorted(path.name for path in (run / "pictures").iterdir()) == names
    real_frame = np.asarray(Image.open(run / "pictures" / names[1]))[:64, :64]
    assert real_frame.max((0, 1)).tolist() == [255, 255, 0]  # a red dot and a green one
    assert len(list(run.glob("wandb/*/files/media/images/pictures/*.png"))) == 2
    assert "pictures/open_loop.observation" in str(wandb_records(run))
    logged = {"loss/observation", "loss/reward", "loss/continuation", "loss/kl", "loss/policy", "loss/value"}
    assert logged | {"train/imagined_return", "train/real_return"} <= set(metrics(run)[-1])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("layout", ["first", "last", "grey", "stacked"])
def test_a_perfect_prediction_of_any_image_would_be_drawn_as_the_image(layout, normalize):
    overrides = "algo=dreamer", f"env.kwargs.layout={layout}", f"algo.normalize_observations={normalize}"
    learner, segment = learner_and_segment("Marked", *overrides, steps=8)
    learner.update(segment, 0)
    model, frames = learner.policy.model, segment.observation["observation"][:, 0]
    reader = model.inputs.image_reader("observation")
    assert torch.allclose(reader.restore(reader(frames)), reader.plain(frames), atol=1e-5)
    assert model.decoder(segment.extras["features"][:, 0])["observation"].shape == reader(frames).shape
    (picture,) = learner.pictures().values()
    assert picture[7, [11, 41]].max(0).tolist() == ([255] * 3 if layout == "grey" else [0, 0, 255])


def test_pixel_reachs_best_return_is_that_of_going_straight():
    env = gym.make("PixelReach-v0")
    for seed in range(5):
        env.reset(seed=seed)
        total, truncated, task = 0, False, env.unwrapped
        while not truncated:
            _, reward, _, truncated, info = env.step(np.float32(10 * (task.goal - task.position)).clip(-1, 1))
            total += reward
        assert total == pytest.approx(info["best_return"], abs=1e-5)
