"""What the defaults do about rare rewards and long episodes."""

from pathlib import Path

import pytest
import torch
import yaml
from helpers import (
    TESTS,
    assert_same_training,
    checkpoint,
    collect,
    full,
    identical,
    learner_and_collector,
    metrics,
    small,
    train,
)

import rlrun
from rlrun.compose.plan import Sources, compose
from rlrun.compose.stored import stored_layers
from rlrun.compose.validation import validate
from rlrun.config.reading import read_yaml
from rlrun.experience.novelty import NoveltyBonus, informative_rewards, rarity_of_elements
from rlrun.experience.returns import AdaptiveDiscount
from rlrun.nets.noise import initial_noise, repeated
from rlrun.nets.policy import CPU

STEPS = 1024
NEVER = torch.zeros(STEPS, dtype=torch.bool)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_only_rewards_that_depend_on_the_state_are_informative(scale):
    action = torch.rand(STEPS, generator=torch.manual_seed(0), dtype=torch.float64)
    effort, goals = torch.stack([action, action.square()], 1), torch.arange(STEPS) < 3

    def count(reward, terminated=NEVER):
        return informative_rewards((scale * reward).float().double(), terminated, effort)

    assert count(0 * action) == count(0 * action - 1) == count(2 - 0.1 * action.square()) == count(-action) == 0
    assert count(100 * goals - 0.1 * action.square()) == pytest.approx(3, rel=0.05)
    assert count(0 * action - 1, terminated=goals) == 3 and count(0 * action, terminated=goals) == 0
    assert count(torch.randn(STEPS)) > 200


def test_novelty_is_one_over_the_root_of_a_states_count_standardised():
    def novelty(vectors):
        return NoveltyBonus(1).novelty({"vector": vectors})

    states = torch.eye(3)[[0] * 16 + [1] * 4 + [2]]
    rarity = torch.tensor([1 / 4] * 16 + [1 / 2] * 4 + [1])
    expected = (rarity - rarity.mean()) / (rarity.std(correction=0) + 0.01)
    assert novelty(states).tolist() == novelty(states * 1024).tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    assert not novelty(torch.ones(5, 2)).any()


def test_an_element_that_is_lit_once_in_four_adds_three_there_and_a_third_elsewhere():
    cells = torch.tensor([[1.0, 7], [0, 7], [0, 7], [0, 7]])
    assert rarity_of_elements(cells).expm1().tolist() == pytest.approx([3, 1 / 3, 1 / 3, 1 / 3], rel=1e-4)


def test_a_new_place_stands_out_among_many_moving_things():
    traffic = torch.rand(512, 1, 20, 20, generator=torch.manual_seed(0)) < 0.3
    place = torch.eye(20)[[0] * 511 + [1]]
    novelty = NoveltyBonus(1, "elements").novelty({"image": traffic.float(), "vector": place})
    assert novelty.argmax() == 511 and novelty[511] > 3 * novelty[:511].max()


@pytest.mark.full
def test_the_bonus_spreads_visits_over_places_that_only_an_image_shows(monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent / "examples")
    from pixels import Rooms

    places = []

    class WithoutGoal(Rooms):
        goal = None

        def draw(self):
            places.append(self.place)
            return super().draw()

    def share_of_late_steps_in_the_far_room(*overrides):
        rlrun.train(["steps=1e4", "eval.episodes=0", "env.probe=false", *overrides], env=WithoutGoal)
        return sum(row > 7 and column > 6 for row, column in places[-4000:]) / 4000

    assert share_of_late_steps_in_the_far_room() > 0.05 > share_of_late_steps_in_the_far_room("algo.novelty_bonus=0")


@pytest.mark.parametrize("algo", ["ppo", full("sac")])
def test_the_bonus_changes_nothing_where_rewards_are_dense(algo):
    arguments = "Pendulum-v1", f"algo={algo}", "steps=1536", "eval.episodes=0"
    with_bonus, without = (checkpoint(train(*arguments, f"algo.novelty_bonus={size}"))["policy"] for size in (1, 0))
    torch.testing.assert_close(with_bonus, without, rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_a_run_resumes_exactly_while_it_searches_for_a_reward(algo, cli):
    env = "MountainCarContinuous-v0" if algo == "sac" else "MountainCar-v0"
    arguments = env, f"algo={algo}", "schedule_steps=1e5", "eval.episodes=0", "log_every=256"
    whole, halves = train(*arguments, "steps=1536"), train(*arguments, "steps=1280")
    assert cli("resume", halves, "steps=1536").status == 0
    assert_same_training(whole, halves)
    without = checkpoint(train(*arguments, "steps=1536", "algo.novelty_bonus=0"))["policy"]
    assert not all(map(torch.equal, checkpoint(whole)["policy"].values(), without.values()))


def test_a_draw_lasts_k_steps_with_probability_one_in_k_and_no_longer_than_the_limit():
    torch.manual_seed(0)
    envs, draws = 20_000, []
    noise, continues = initial_noise(envs, 1, 4, CPU), torch.zeros(envs, dtype=torch.bool)
    for _ in range(5):
        draw, noise = repeated(torch.rand(envs, 1) + len(draws), noise, 4, continues)
        draws.append(draw)
    shares = [(each == draws[0]).float().mean().item() for each in draws]
    assert shares == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4, 0], abs=0.015)
    fresh = torch.full((envs, 1), -1.0)
    assert torch.equal(repeated(fresh, noise, 4, ~continues)[0], fresh)


@pytest.mark.parametrize(("epsilon", "longest"), [(1.0, 32), (0.25, 8), (0.02, 1)])
def test_dqn_holds_a_draw_for_fewer_steps_as_epsilon_falls(epsilon, longest):
    policy = learner_and_collector("MountainCar-v0", "algo=dqn")[0].policy
    policy.exploration.fill_(epsilon)
    envs, ages = 1000, []
    observation = {part.name: torch.zeros(envs, *part.shape) for part in policy.inputs.parts}
    noise = policy.initial_noise(envs)
    for _ in range(40):
        noise = policy(observation, noise, torch.zeros(envs, dtype=torch.bool), explore=True).state
        ages.append(noise[1].max().item())
    assert max(ages) == longest


@pytest.mark.parametrize(("env", "is_held"), [("MountainCarContinuous-v0", True), ("Pendulum-v1", False)])
def test_random_continuous_actions_are_held_only_while_rewards_say_nothing(env, is_held):
    learner, collector = learner_and_collector(env, "algo=sac", "algo.learning_starts=2000", envs=4)
    learner.update(collect(collector, 256), 0)
    action = collect(collector, 64).action
    assert ((action[1:] == action[:-1]).float().mean() > 0.5) == is_held


@pytest.mark.parametrize(("length", "gamma"), [(20, 0.99), (200, 0.99), (600, 0.995), (5000, 0.997), (None, 0.997)])
def test_the_horizon_is_a_third_of_an_episode_within_its_limits(length, gamma):
    horizon, fixed = AdaptiveDiscount(0.99, 0.997), AdaptiveDiscount(0.99, 0.99)
    ended = (
        torch.arange(12_000)[:, None] % length == torch.arange(10) * length // 10
        if length
        else NEVER.repeat(2)[:, None]
    )
    for segment in ended.split(100):
        horizon.update(segment)
        fixed.update(segment)
    assert horizon.gamma == pytest.approx(gamma, abs=2e-4) and fixed.gamma == 0.99


def discounts_and_entropy_weights(settings):
    return *settings.algo.gamma_range, settings.algo.entropy_weight(True), settings.algo.entropy_weight(False)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (0.99, 0.997, 0.01, 0)),
        ({"algo.gamma": 0.99, "algo.entropy_coef": 0}, (0.99, 0.99, 0, 0)),
        ({"algo.min_gamma": 0.9, "algo.max_gamma": 0.95, "algo.discrete_entropy_coef": 0.5}, (0.9, 0.95, 0.5, 0)),
        ({"algo.max_gamma": None, "algo.discrete_entropy_coef": None}, (0.99, 0.99, 0, 0)),
        ({"preset": "published", "env": "Acrobot"}, (0.99, 0.99, 0, 0)),
        ({"algo": "a2c"}, (0.99, 0.99, 0.001, 0.001)),
    ],
)
def test_a_number_is_used_as_it_is_and_auto_as_the_other_keys_say(given, expected):
    plan = compose({"algo": "ppo", "env": "MountainCarContinuous"} | given, Sources())
    assert discounts_and_entropy_weights(plan.settings) == expected


@pytest.mark.parametrize(
    ("is_older", "beside", "expected"),
    [
        (False, {}, (0.9, 0.9, 0.5, 0.5)),
        (True, {}, (0.9, 0.997, 0.01, 0.5)),
        (True, {"max_gamma": None, "discrete_entropy_coef": None}, (0.9, 0.9, 0.5, 0.5)),
    ],
)
def test_numbers_in_a_saved_config_mean_what_they_did_when_it_was_saved(is_older, beside, expected):
    config = compose({"algo": "ppo", "env": "MountainCar"}, Sources()).settings.to_dict()
    if is_older:
        config = read_yaml(TESTS / "fixtures/format-1-newer-keys/ppo/config.yaml")
    config["algo"] |= {"gamma": 0.9, "entropy_coef": 0.5, "max_gamma": 0.997, "discrete_entropy_coef": 0.01} | beside
    Path("saved.yaml").write_text(yaml.safe_dump(config))
    from_file = compose({}, Sources(config_file=Path("saved.yaml").absolute())).settings
    assert discounts_and_entropy_weights(from_file) == expected
    assert discounts_and_entropy_weights(validate(stored_layers(config))) == expected


@pytest.mark.full
def test_an_entropy_bonus_that_is_given_counts_in_a_run_a_resume_and_a_search(cli):
    usual, given = train("Cue"), train("Cue", "algo.entropy_coef=0")
    assert_same_training(usual, train("Cue", "algo.entropy_coef=0.01"))
    assert not identical(checkpoint(usual)["policy"], checkpoint(given)["policy"])
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "algo.entropy_coef=choice(0.0)", "seed=0"]
    assert cli(*search, *small("Cue"), "out=search").status == 0
    assert_same_training(given, next(Path("search").glob("trial=0*")))
    assert cli("resume", usual, "steps=320", "algo.entropy_coef=0.5").status == 0
    assert read_yaml(usual / "config.yaml")["algo"]["entropy_coef"] == 0.5


def test_advantages_are_recomputed_by_the_present_value_from_the_same_rewards():
    for algo in ("ppo", "ppo_lstm"):
        learner, collector = learner_and_collector(
            "CartPole-v1", f"algo={algo}", "algo.gamma=0.99", "algo.gae_lambda=0", envs=3
        )
        segment, rollouts = collect(collector, 32), learner.rollouts
        first = rollouts.targets(segment)
        torch.testing.assert_close(rollouts.recomputed_targets(segment), first)
        learner.policy.network.value_output.linear.bias.data += 100
        shift = rollouts.recomputed_targets(segment)["advantage"] - first["advantage"]
        torch.testing.assert_close(shift, torch.where(segment.terminated, -100.0, -1.0), atol=1e-3, rtol=0)


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_defaults_find_a_distant_goal_in_spite_of_a_cost_of_effort(algo):
    run = rlrun.train(
        [f"algo={algo}", "env=MountainCarContinuous-v0", "steps=3e4", "schedule_steps=1e5", "eval.episodes=5"]
    )
    assert metrics(run)[-1]["eval/return"] > 80
