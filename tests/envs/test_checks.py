"""What is wrong with an env is named: before a folder is made if it can be, and else when it shows."""

import re
import time
from statistics import NormalDist

import gymnasium as gym
import numpy as np
import pytest
import torch
from brought_envs import Draws, Lamp, Shows
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from helpers import SMALL, assert_same_training, full, metrics, small, train

import rlrun
from rlrun.errors import RunError
from rlrun.evaluation.scores import evaluation_gap
from rlrun.training import progress

BRIEF = ["steps=1", "algo.epochs=1", "eval.episodes=0"]


def variant(base=Lamp, **members):
    return type("Variant", (base,), members)


def returning(index, value):
    def step(self, action):
        result = list(Lamp.step(self, action))
        result[index] = value
        return tuple(result)

    return variant(step=step)


@pytest.mark.parametrize("wrapped", [full(False), True])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (variant(reset=lambda self: Lamp.reset(self)), r"takes no `(seed|options)`.\n.*seed=None, options=None"),
        (variant(reset=lambda self, **given: Lamp.reset(self)[0]), r"must return \(observation, info\)"),
        (variant(reset=lambda self, **given: (Lamp.reset(self)[0], None)), "info is a dict"),
        (variant(step=lambda self, action: Lamp.step(self, action)[:4]), "returned 4 values, but five are needed"),
        (returning(1, None), "reward is None. It must be one number"),
        (returning(1, np.ones(2)), r"reward is array\(\[1., 1.\]\)"),
        (returning(1, {"red": 1}), "must inherit from pettingzoo.ParallelEnv"),
        (returning(4, None), "None as `info`"),
        (returning(0, np.zeros(2)), r"observation has shape \(2,\)"),
        (variant(observation_space=Dict(a=Discrete(2))), "observation.a is in the env's space, but not in"),
        (variant(action_space=None), "action_space is not set"),
        (variant(action_space=Text(3)), "can't act in Text"),
        (variant(action_space=Discrete(10**9)), "action space is too large"),
        (variant(observation_space=MultiDiscrete([10**5] * 9)), "900,000 categories, more than env.max_categories"),
    ],
)
def test_a_fault_of_the_interface_is_refused(kind, message, wrapped, tmp_path):
    with pytest.raises(ValueError, match=message):
        rlrun.train([*SMALL, *["env.time_limit=9", "env.action_repeat=2"] * wrapped], env=kind)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_registered", [False, True])
@pytest.mark.parametrize(
    ("creator", "message"),
    [
        (variant(type("Env", (), {"__module__": "gym.core"})), "written for the old Gym"),
        (lambda: variant(type("Team", (), {"possible_agents": []}))(), "no PettingZoo env"),
        (variant(object), "must inherit from gymnasium.Env"),
        (lambda size, walls: Lamp(), "needs size and walls. Add env.kwargs.size=VALUE env.kwargs.walls=VALUE"),
        (variant(Shows, __init__=lambda self, **given: Shows.__init__(self, usual=0, **given)), "env.kwargs.space="),
    ],
)
def test_an_env_that_cannot_be_built_is_refused(creator, message, is_registered, monkeypatch):
    monkeypatch.setitem(gym.registry, "Unbuilt-v0", gym.envs.registration.EnvSpec("Unbuilt-v0", creator))
    with pytest.raises(ValueError, match=message):
        rlrun.train(["env=Unbuilt-v0"]) if is_registered else rlrun.train([], env=creator)


def test_continuous_atari_is_refused(cli):
    outcome = cli("env=Pong", "env.kwargs.continuous=true")
    assert outcome.status == 2 and "continuous" in outcome.err


@pytest.mark.parametrize("reward", [np.array([2.0]), np.array([[2]]), [2], torch.tensor([2.0]), np.float32(2)])
def test_a_reward_may_be_any_one_number(reward):
    run = rlrun.train([*SMALL, *BRIEF, "env.action_repeat=2"], env=returning(1, reward))
    assert metrics(run)[-1]["train/return"] == 8


def test_a_reward_of_none_later_on_is_named():
    with pytest.raises(RunError, match="reward is None"):
        rlrun.train(SMALL, env=variant(reward=lambda self, action: None if self.time == 3 else 0))


def image(value, dtype):
    return np.tril(np.full((16, 16), value, dtype))[..., None]


BYTES = Box(0, 255, (16, 16, 1), np.uint8)


@pytest.mark.parametrize(
    ("space", "usual", "stray", "message"),
    [
        (Discrete(3, start=1), 1, 4, r"observation is 4, outside its space \(1 to 3\)"),
        (Dict(a=MultiDiscrete([2, 9])), {"a": [1, 8]}, {"a": [2, 8]}, r"observation.a\[0\] is 2, outside"),
        (Discrete(3), 1, 1.5, "value 1.5, which its space .int64. turns into 1"),
        (Box(0, 1, (2,)), [0, 1], [0, -3], r"observation\[1\] is -3.0, outside"),
        (BYTES, image(255, np.uint8), image(0.5, float), "value 0.5, which its space .uint8. turns into 0"),
        (BYTES, image(255, int), image(256, int), "value 256"),
        (BYTES, image(1, float), image(1, float), "only ranges from 0 to 1, but its space says 0 to 255"),
        (Box(0, 1, (16, 16, 1)), image(1, float), image(255, float), "is 255.0, outside"),
        (Box(0, 0.1, (1,), np.float64), [0.1], [0], None),
        (BYTES, image(255, float), image(0, float), None),
    ],
)
def test_an_observation_outside_its_space_is_named_once(space, usual, stray, message, capfd):
    at = 30 if isinstance(space, Discrete) else 28  # in the second rollout: a final observation, or another
    rlrun.train([*SMALL, "steps=128", "algo.epochs=1", "eval.episodes=0"], env=lambda: Shows(space, usual, stray, at))
    warnings = re.findall("warning: the env's.*", capfd.readouterr().err)
    assert len(warnings) == bool(message) and all(re.search(message, each) for each in warnings)


@pytest.mark.parametrize(("bound", "is_warned"), [(2, False), (1e3, True), (1e6, True), (np.inf, False), (3e38, False)])
def test_bounds_that_stand_for_no_limit_are_warned_of(bound, is_warned, capfd):
    kind = variant(action_space=Dict(push=Box(-bound, bound, (1,))), reward=lambda self, action: 0)
    rlrun.train([*SMALL, *BRIEF], env=kind)
    assert ("action.push has bounds" in capfd.readouterr().err) == is_warned


@pytest.mark.parametrize("source", ["numpy", *map(full, ["python", "space", "layout", "no_seed", "torch"])])
def test_one_seed_gives_one_run_whatever_the_env_draws_from(source):
    def run(*overrides):
        return train("Cue", "env=brought_envs:Draws", f"env.kwargs.source={source}", "steps=128", *overrides)

    assert_same_training(run("eval.every=64"), run("env.workers=2", "eval.episodes=0"))


@pytest.mark.full
@pytest.mark.parametrize("source", ["numpy", "python", "space", "torch"])
def test_an_env_that_draws_globally_resumes_exactly(source, cli):
    arguments = ["env=brought_envs:Draws", f"env.kwargs.source={source}", "schedule_steps=120", "algo.rollout_steps=15"]
    half = train("Cue", *arguments, "steps=60")
    assert cli("resume", half, "steps=120").is_clean
    assert_same_training(half, train("Cue", *arguments, "steps=120"))


def test_envs_of_one_run_draw_different_numbers():
    seen = []
    rlrun.train([*SMALL, *BRIEF], env=variant(pick=lambda self: seen.append(np.random.rand()) or 0))
    assert len(set(seen[-64:])) == 64


@pytest.mark.parametrize(
    ("factory", "named"),
    [
        (lambda: Draws("layout"), "`order`"),
        (lambda: Shows(Box(0, 1, (1,)), np.random.default_rng().random(1)), "the observation"),
        (lambda: Draws("numpy"), None),
        (lambda: Draws("no_seed"), None),
    ],
)
def test_copies_that_differ_are_warned_of(factory, named, capfd):
    rlrun.train([*SMALL, *BRIEF], env=factory)
    assert re.findall(r"copies of the env differ .*?, in (.*?)\. ", capfd.readouterr().err) == [named] * bool(named)


@pytest.mark.parametrize(
    ("training", "evaluation", "is_warned"),
    [((10, 1), (3, 1), True), ((-5, 1), (-9, 1), True), ((10, 0), (9, 0), False), ((10, 9), (6, 9), False)],
)
def test_a_gap_counts_if_it_is_large_and_beyond_chance(training, evaluation, is_warned):
    def returns(mean, deviation):
        return [{"return": mean + deviation * NormalDist().inv_cdf((index + 0.5) / 20)} for index in range(20)]

    assert bool(evaluation_gap(returns(*training), returns(*evaluation))) == is_warned


def test_a_final_evaluation_far_below_training_is_warned_of(cli):
    outcome = cli(*small("Constant", "eval.env.kwargs.length=2", "eval.episodes=5"))
    assert "evaluation's return, 2, is far below training's, 5" in outcome.err


def test_a_slow_env_shows_progress_within_its_first_rollout_and_suggests_workers(capfd, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOOKS", 0.2)
    slow = variant(reward=lambda self, action: time.sleep(0.02) or 0)
    rlrun.train([*SMALL, "steps=64", "eval.episodes=0"], env=slow)
    output = capfd.readouterr().err
    assert 0 < int(re.search(r"(\d+)/64 steps  rollout", output)[1]) < 64 and output.count("env.workers=") == 1
