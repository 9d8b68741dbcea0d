"""Natively vectorised envs: every step that is trained on is real, in each autoreset mode."""

import json

import gymnasium as gym
import pytest
import torch
from brought_envs import Clocks
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from helpers import assert_same_training, full, metrics, play, settings_for, small, summary, train

import rlrun
from rlrun.algos.contract import algorithm_class
from rlrun.checks.env import inspect_env
from rlrun.experience.collector import MOST_STEPS_AHEAD, make_collector

MODES = ["NextStep", "SameStep", "Disabled"]
CLOCKS = "env=brought_envs:Clocks"


def segments(count, length, *overrides):
    settings = settings_for("Cue", CLOCKS, "compile=false", *overrides)
    spaces = inspect_env(settings.env).spaces
    policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces)
    collector = make_collector(settings, spaces, policy, range(2), 1)
    collector.start()
    return policy, [collector.fill(length, lambda: False) and collector.take().segment for _ in range(count)]


@pytest.mark.parametrize("tensors", [full(False), True])
@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("mode", MODES)
def test_segments_hold_each_real_step_once_with_true_final_observations(mode, length, tensors):
    _, played = segments(35 // length, length, f"env.kwargs.mode={mode}", f"env.kwargs.tensors={tensors}")
    lengths, steps = torch.tensor([3, 5]), torch.arange(36)[:, None]
    shown = torch.stack([torch.arange(2).expand(36, 2), steps // lengths, steps % lengths], 2).float()
    ends, is_odd = shown[:-1, :, 2] == lengths - 1, shown[:-1, :, 1] % 2 == 1

    def joined(read):
        return torch.cat([read(segment) for segment in played])

    assert torch.equal(joined(lambda each: each.observation["observation"]), shown[:-1])
    assert torch.equal(joined(lambda each: each.next_observation()["observation"]), shown[:-1] + torch.eye(3)[2])
    assert torch.equal(joined(lambda each: each.last_observation["observation"][None]), shown[length::length])
    assert torch.equal(joined(lambda each: each.terminated), ends & ~is_odd)
    assert torch.equal(joined(lambda each: each.truncated), ends & is_odd)
    assert torch.equal(joined(lambda each: each.episode_start), shown[:-1, :, 2] == 0)
    assert joined(lambda each: each.reward).eq(1).all()


def test_an_env_that_gets_far_ahead_is_truncated_where_its_surplus_is_dropped():
    _, (first, second) = segments(2, 2 * MOST_STEPS_AHEAD, "env.kwargs.lengths=[1,1000]")
    assert first.truncated[:, 1].nonzero().tolist() == [[2 * MOST_STEPS_AHEAD - 1]] and second.episode_start[0, 1]
    assert second.observation["observation"][0, 1, 2] == 4 * MOST_STEPS_AHEAD
    for segment in (first, second):
        moved = segment.next_observation()["observation"] - segment.observation["observation"]
        assert moved.eq(torch.eye(3)[2]).all()


def test_dummy_steps_leave_no_trace_in_a_recurrent_state():
    results = []
    for mode in MODES[:2]:
        torch.manual_seed(0)
        _, played = segments(4, 6, "algo=ppo_lstm", "algo.sequence_length=2", f"env.kwargs.mode={mode}")
        results.append([(each.first_state, each.last_state, each.extras["state_0"]) for each in played])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("mode", [MODES[0], *map(full, MODES[1:])])
def test_gymnasiums_own_vector_env_gives_its_masks(mode):
    for name in ("MaskByMethod", "MaskInObservation"):
        run = train(
            "Cue", "steps=64", "env=brought_envs:batch_of", f"env.kwargs.name={name}", f"env.kwargs.mode={mode}"
        )
        assert metrics(run)[0]["train/return"] == summary(run)["eval_return"] == play(rlrun.load(run))[0] == 4


@pytest.mark.parametrize("algo", ["ppo", full("dqn"), full("dreamer"), full("a3c")])
def test_a_vector_entry_point_is_used_when_it_is_all_there_is(algo, cli):
    run = train("Cue", f"algo={algo}", "env=brought_envs:OnlyClocks-v0", "env.kwargs.lengths=[4]")
    assert metrics(run)[-1]["train/return"] == summary(run)["eval_return"] == 4
    assert "fresh episodes" in cli("resume", run, "steps=512").err and summary(run)["step"] >= 512


def test_an_env_with_both_entry_points_is_batched_on_request(monkeypatch):
    sizes, kind = set(), CartPoleVectorEnv
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda self, actions: sizes.add(len(actions)) or step(self, actions))
    train("CartPole-v1", "steps=64", "eval.episodes=1")
    assert not sizes
    assert_same_training(
        train("CartPole-v1", "steps=64", "eval.episodes=1", "env.vectorized=true"),
        train("CartPole-v1", "steps=64", "eval.episodes=1", "env.vectorized=true"),
    )
    assert sizes == {1, 4}


def test_options_for_single_envs_work_on_a_vector_env(cli):
    outcome = cli(*small("Cue", CLOCKS, "env.time_limit=2", "env.frame_stack=2", "out=run"))
    assert "once for each env" in outcome.err and metrics("run")[-1]["train/length"] == 2
    assert json.loads(cli("eval", "run", "--json").out)["eval_return"] == 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (f"{CLOCKS} env.kwargs.mode=SameStep env.kwargs.fault=no_mode", 1, "has no metadata['autoreset_mode']"),
        (f"{CLOCKS} env.kwargs.mode=SameStep env.kwargs.fault=no_final", 1, "its info has no 'final_obs'"),
        (f"{CLOCKS} env.kwargs.mode=Disabled env.kwargs.fault=resets_all", 1, "must reset only those envs"),
        (f"{CLOCKS} env.kwargs.num_envs=4", 2, "Set env.num_envs instead"),
        (f"{CLOCKS} env.wrappers=gymnasium.wrappers.vector.ClipReward", 2, "is for vector envs"),
        ("env.vectorized=true", 2, "has no vector_entry_point"),
        ("env=CartPole-v1 env.vectorized=true env.frame_stack=2", 2, "doesn't go with env.frame_stack"),
    ],
)
def test_what_would_spoil_the_data_is_named(arguments, status, message, cli):
    outcome = cli(*small("Cue", *arguments.split()))
    assert outcome.status == status and message in outcome.err, outcome.err


def test_a_vector_env_of_a_fixed_size_must_match_the_run():
    arguments = ["steps=64", "algo.rollout_steps=8", "eval.episodes=1"]
    with pytest.raises(ValueError, match=r"use env.num_envs=2"):
        rlrun.train(arguments, env=lambda: Clocks(2))
    assert summary(rlrun.train([*arguments, "env.num_envs=2"], env=lambda: Clocks(2)))["eval_return"] == 3


def test_running_statistics_around_a_vector_env_are_refused():
    with pytest.raises(ValueError, match="NormalizeReward wrapper keeps statistics"):
        rlrun.train([], env=lambda num_envs: gym.wrappers.vector.NormalizeReward(Clocks(num_envs)))


class Raise:
    def on_start(self, run):
        run.envs.set_attr("prize", 2.0)
        assert list(run.envs.get_attr("prize")) == [2.0] * 4


@pytest.mark.parametrize(
    "arguments",
    [
        [CLOCKS, "env.kwargs.lengths=[4]"],
        [CLOCKS, "env.kwargs.lengths=[4]", "env.time_limit=9"],
        ["env=brought_envs:batch_of", "env.kwargs.name=MaskByMethod"],
    ],
)
def test_callbacks_reach_a_vector_env(arguments):
    assert metrics(rlrun.train(small("Cue", "steps=64", *arguments), callbacks=[Raise()]))[-1]["train/return"] == 8


@pytest.mark.full
def test_envpool_follows_the_runs_seed():
    pytest.importorskip("envpool")
    pool = ["env=envpool:CartPole-v1"]
    assert_same_training(train("Cue", *pool), train("Cue", *pool))
    with rlrun.load(train("Cue", *pool)).make_env() as env:
        first, again, other = (env.reset(seed=seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other
