"""Ways in which learning silently goes wrong. Every algorithm in conf/algo runs these."""

import math

import numpy as np
import pytest
import torch
from helpers import checkpoint, every_algorithm, identical, metrics, play, settings_for, summary, train

import rlrun
from rlrun.agent import SavedPolicy
from rlrun.algos.contract import algorithm_class

pytestmark = every_algorithm

LEARN = ["steps=2560", "env.num_envs=8", "algo.lr=5e-3", "eval.episodes=20"]


def if_it_has(algo, **wanted):
    """Overrides for those of the settings that the algorithm has."""
    known = settings_for("Constant", f"algo={algo}").algo.to_dict()
    return [f"algo.{key}={value}" for key, value in wanted.items() if key in known]


@pytest.fixture
def segments_of(monkeypatch):
    """Train, and return the segments that the algorithm was given."""

    def run(algo, env, *overrides):
        algorithm, seen = algorithm_class(settings_for(env, f"algo={algo}").algo), []
        update = algorithm.update
        monkeypatch.setattr(algorithm, "update", lambda self, *args: seen.append(args[0]) or update(self, *args))
        train(env, f"algo={algo}", *overrides)
        return seen

    return run


@pytest.mark.parametrize(("truncate", "low", "high"), [(True, 9.5, 10.5), (False, 2.0, 4.1)])
def test_a_time_limit_bootstraps_and_termination_does_not(algo, truncate, low, high):
    raw = if_it_has(algo, normalize_rewards=False, normalize_observations=False)
    run = train(
        "Constant",
        f"algo={algo}",
        f"env.kwargs.truncate={truncate}",
        "algo.gamma=0.9",
        "algo.lr=1e-2",
        "steps=2560",
        *raw,
    )
    assert low < SavedPolicy(run).policy.value({"observation": torch.ones(1, 1)}).item() < high


@pytest.mark.parametrize("env", ["Counter", "ReusedArray"])
@pytest.mark.parametrize("truncate", [True, False])
def test_samples_hold_what_the_env_showed_and_never_span_episodes(algo, env, truncate, segments_of):
    segments = segments_of(algo, env, f"env.kwargs.truncate={truncate}", "steps=128")
    steps = torch.arange(32)
    expected = torch.stack([steps // 3, steps % 3], 1).float()[:, None].expand(32, 4, 2)
    assert torch.equal(torch.cat([each.observation["observation"] for each in segments]), expected)
    for segment in segments:
        time = segment.observation["observation"][..., 1]
        assert (segment.reward == 1).all()
        assert torch.equal(segment.truncated if truncate else segment.terminated, time == 2)
        assert not (segment.terminated if truncate else segment.truncated).any()
        assert torch.equal(segment.episode_start, time == 0)
        last_seen = segment.observation["observation"][segment.ended]
        assert torch.equal(segment.final_observation["observation"], last_seen + torch.tensor([0, 1]))


def test_stacked_frames_survive_an_env_that_reuses_its_array(algo, segments_of):
    (segment,) = segments_of(algo, "ReusedArray", "env.frame_stack=2", "steps=64")
    assert segment.observation["observation"][:3, 0, :, 1].tolist() == [[0, 0], [0, 1], [1, 2]]


def test_actions_stay_within_uneven_bounds_and_find_both_optima(algo):
    _, (action,) = play(rlrun.load(train("Offside", f"algo={algo}", *LEARN)))  # The env asserts the bounds.
    assert action == pytest.approx([4, -98], abs=0.4)


@pytest.mark.parametrize(("env", "best"), [("Cue", 1), ("Shifted", 1), ("Dials", 2), ("Switches", 3), ("Nested", 1)])
def test_the_optimum_is_learned_in_every_kind_of_space(algo, env, best):
    run = train(env, f"algo={algo}", *LEARN, "steps=1536")
    assert summary(run)["eval_return"] == best
    assert [play(rlrun.load(run), seed)[0] for seed in range(4)] == [best] * 4


def test_an_image_is_learned_from(algo):
    assert summary(train("Marked", f"algo={algo}", "steps=512", "eval.episodes=20"))["eval_return"] == 1


def test_masked_actions_are_never_taken(algo):
    run = train("Masked", f"algo={algo}", *LEARN, "steps=1024", "eval.sample=true")  # The env asserts that.
    agent, observation = rlrun.load(run), np.ones(1, np.float32)
    assert agent.act(observation, {"action_mask": np.int8([1, 1, 1, 0])}) == 2
    assert agent.act(observation, {"action_mask": np.int8([1, 0, 0, 0])}) == 0


def test_the_order_of_a_dicts_keys_does_not_matter(algo):
    first, second = (train("Nested", f"algo={algo}", "steps=64", "algo.net.image_features=8") for _ in range(2))
    assert identical(checkpoint(first)["policy"], checkpoint(second)["policy"])
    saved = SavedPolicy(first)
    observation, _ = rlrun.load(first).make_env().reset(seed=0)
    assert identical(saved.spaces.encode(observation, {}), saved.spaces.encode(dict(reversed(observation.items())), {}))


@pytest.mark.parametrize("rollout", [65, 1])
def test_a_rollout_that_does_not_divide_into_minibatches_gives_finite_losses(algo, rollout):
    shape = ["env.num_envs=1", f"algo.rollout_steps={rollout}", f"steps={3 * rollout}", *if_it_has(algo, batch_size=64)]
    losses = [
        value for row in metrics(train("Drift", f"algo={algo}", *shape)) for key, value in row.items() if "loss/" in key
    ]
    assert losses and all(map(math.isfinite, losses))
