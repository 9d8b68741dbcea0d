"""Recurrent state belongs to one episode: in training, after a resume, in evaluation and in an export."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TESTS, assert_same_training, play, summary, train
from remembering import Remembering

import rlrun

REMEMBERING = [f"--config-dir={TESTS / 'fixtures'}", "algo=remembering"]


def test_state_starts_afresh_with_each_training_episode():
    Remembering.segments.clear()
    train("Counter", *REMEMBERING)
    for segment in Remembering.segments:
        assert torch.equal(segment.extras["count"], segment.observation["observation"][..., 1] + 1)
    assert Remembering.segments[1].first_state[0].flatten().tolist() == [1] * 4  # 16 steps into episodes of 3


def test_state_survives_a_resume(cli):
    halves = train("Drift", *REMEMBERING, "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256").status == 0
    assert_same_training(halves, train("Drift", *REMEMBERING))


def test_state_starts_afresh_in_evaluation_and_in_the_agent():
    run = train("ActionPays", *REMEMBERING, "env.num_envs=2", "eval.episodes=7")
    assert (summary(run)["eval_return"], summary(run)["eval_return_std"]) == (1, 0)
    agent = rlrun.load(run)
    assert play(agent)[1][:3] == play(agent)[1][:3] == [0, 1, 0]


def test_state_starts_afresh_after_an_evaluation_episode_that_is_cut():
    run = train("ActionPays", *REMEMBERING, "env.num_envs=1", "steps=1", "eval.episodes=3", "eval.max_steps=2")
    assert (summary(run)["eval_return"], summary(run)["eval_episodes_cut"]) == (1, 3)


@pytest.mark.full
def test_the_export_takes_and_gives_the_state(cli, quick_export):
    run = train("ActionPays", *REMEMBERING)
    assert cli("export", run).status == 0
    session = onnxruntime.InferenceSession(run / "policy.onnx")
    feed = {"observation": np.ones((2, 1), np.float32), "state_0": np.float32([[0], [1]])}
    action, state = session.run(["action", "next_state_0"], feed)
    assert (action.tolist(), state.tolist()) == ([0, 1], [[1], [2]])
