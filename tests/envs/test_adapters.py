"""The contract of a batch of envs, over every adapter."""

from contextlib import closing

import numpy as np
import pytest
from adapters import ChildInThisProcess
from helpers import metrics, settings_for, summary, train, untimed

from rlrun.checks.env import inspect_env
from rlrun.envs.adapters import make_envs
from rlrun.envs.batch import TRAINING

METER, METERS = "env=batched_envs:Meter", "env=batched_envs:meters"
BATCHES = {
    "local": [METER],
    "workers": [METER, "env.workers=2"],
    "next step": [METERS],
    "same step": [METERS, "env.kwargs.mode=SameStep"],
    "no autoreset": [METERS, "env.kwargs.mode=Disabled"],
    "wrapped vector envs": [METERS, "env.kwargs.mode=SameStep", "env.time_limit=50"],
}
SEED_KEYS = [(0, TRAINING, index, 0) for index in range(2)]
each_adapter = pytest.mark.parametrize("kind", BATCHES)


@pytest.fixture
def batch(monkeypatch):
    """Makes two envs of that kind."""
    monkeypatch.setattr("rlrun.envs.adapters.workers.Child", ChildInThisProcess)
    monkeypatch.setattr("rlrun.envs.adapters.workers.close_all", lambda children: [each.close() for each in children])

    def make(kind, *overrides):
        settings = settings_for("Cue", *BATCHES[kind], *overrides).env
        return closing(make_envs(settings, inspect_env(settings).spaces, 2, max_replay_steps=100))

    return make


def play(envs, steps):
    """The first env's episodes are truncated at step 5, and the second's end at step 3."""
    return [envs.send(np.array([0, 1])) or envs.receive() for _ in range(steps)]


def numbers(length, total_reward):
    """What an episode of Meter reports."""
    last = {"cost": 2, "power.motor.left": length, "is_success": length >= 3, "info/length": 9}
    sums = {"cost": 2 * length, "power.motor.left": sum(range(length + 1)), "is_success": max(0, length - 2)}
    sums |= {"length": 9 * length, "collision": 1}
    return last | {f"sum/{name}": total for name, total in sums.items()} | {"return": total_reward, "length": length}


@each_adapter
def test_an_episode_has_the_last_value_and_the_sum_of_each_number_in_info(kind, batch):
    with batch(kind) as envs:
        envs.reset(SEED_KEYS)
        episodes = [episode for step in play(envs, 8) for episode in step.episodes]
    assert episodes == [numbers(3, 6), numbers(5, 5), numbers(3, 6)]


@each_adapter
def test_so_has_an_episode_that_is_cut(kind, batch):
    with batch(kind) as envs:
        envs.reset(SEED_KEYS)
        play(envs, 4)
        assert envs.episodes_so_far()[0] == numbers(4, 4)


@pytest.mark.parametrize("kind", ["local", "next step"])
def test_sums_count_each_step_of_a_repeated_action(kind, batch):
    with batch(kind, "env.action_repeat=2") as envs:
        envs.reset(SEED_KEYS)
        episodes = [episode for step in play(envs, 3) for episode in step.episodes]
    assert episodes == [numbers(3, 6) | {"length": 2}, numbers(5, 5) | {"length": 3}]


def test_a_sum_can_be_the_score_is_exact_after_a_resume_and_an_envs_gamma_stays_its_own(cli):
    arguments = [METER, "env.kwargs.gamma=7", "env.kwargs.episodes=-1", "eval.metric=sum/cost", "schedule_steps=128"]
    halves, whole = (train("Cue", *arguments, f"steps={steps}") for steps in (64, 128))
    assert cli("resume", halves, "steps=128").status == 0
    last = metrics(whole)[-1]
    assert untimed(metrics(halves))[-1] == untimed([last])[0]
    assert summary(whole)["eval_score"] == 2 * last["eval/length"]
    assert last["train/sum/cost"] == pytest.approx(2 * last["train/length"])
    assert (last["train/gamma"], last["algo/gamma"]) == (7, pytest.approx(0.99, abs=0.02))
    assert last["train/info/episodes"] == -1 < last["train/episodes"]
