"""The contract of a batch of envs, over every adapter."""

from contextlib import closing
from functools import cache
from operator import methodcaller

import numpy as np
import pytest
from adapters import ChildInThisProcess
from helpers import full, identical, metrics, settings_for, summary, train, untimed

from rlrun.checks.env import inspect_env
from rlrun.envs.adapters import make_envs, make_one_env
from rlrun.envs.batch import FINAL_EVALUATION, TRAINING, episode_seed
from rlrun.envs.env_calls import Command
from rlrun.envs.spaces import stack
from rlrun.errors import RunError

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
each_adapter = pytest.mark.parametrize("kind", [*BATCHES, full("atari")])
each_with_a_meter = pytest.mark.parametrize("kind", BATCHES)


@cache
def described(*arguments):
    settings = settings_for("Cue", *arguments).env
    return settings, inspect_env(settings).spaces


@pytest.fixture
def batch(monkeypatch):
    """Makes two envs of that kind."""
    monkeypatch.setattr("rlrun.envs.adapters.workers.Child", ChildInThisProcess)
    monkeypatch.setattr("rlrun.envs.adapters.workers.close_all", lambda children: [each.close() for each in children])

    def make(kind, *overrides):
        arguments = BATCHES.get(kind, ["env=Pong", "env.time_limit=5", "env.noop_max=0"])
        settings = settings_for("Cue", *arguments, *overrides).env if overrides else described(*arguments)[0]
        return closing(make_envs(settings, described(*arguments)[1], 2, max_replay_steps=100))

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
def test_real_steps_come_as_whole_arrays_and_an_idle_row_holds_none(kind, batch):
    with batch(kind) as envs:
        first, lengths, ends = envs.reset(SEED_KEYS)["observation"], np.zeros(2, int), []
        for _ in range(12):
            is_real = np.ones(2, bool) if envs.is_idle is None else ~envs.is_idle
            (step,) = play(envs, 1)
            observation, ended = step.observation["observation"], step.terminated | step.truncated
            assert (observation.shape, observation.dtype, step.reward.dtype) == (first.shape, first.dtype, np.float32)
            assert not (step.terminated & step.truncated).any() and not (ended | (step.reward != 0))[~is_real].any()
            lengths += is_real
            assert [each["length"] for each in step.episodes] == lengths[ended].tolist()
            assert [each["observation"].shape for each in step.final_observations] == [first.shape[1:]] * ended.sum()
            lengths[ended] = 0
            assert [each["length"] for each in envs.episodes_so_far()] == lengths.tolist()
            ends += np.flatnonzero(ended).tolist()
    assert ends.count(0) >= 2 and ends.count(1) >= 2


@each_adapter
def test_a_new_batch_goes_on_exactly_or_says_why_it_cannot(kind, batch):
    with batch(kind) as used, batch(kind) as new:
        used.reset(SEED_KEYS)
        last, histories = play(used, 7)[-1], used.histories()
        if kind in ("next step", "same step", "no autoreset"):
            assert histories == ["the state of a vector env can't be saved"] * 2
        else:
            assert identical(stack(new.restore(histories)), last.observation)
            assert identical(*([vars(step) for step in play(envs, 6)] for envs in (used, new)))


@each_with_a_meter
def test_an_episode_ends_with_its_true_final_observation(kind, batch):
    with batch(kind) as envs:
        envs.reset(SEED_KEYS)
        steps = play(envs, 5)
    assert (steps[2].terminated.tolist(), steps[2].final_observations[0]["observation"]) == ([False, True], 3)
    assert (steps[4].truncated.tolist(), steps[4].final_observations[0]["observation"]) == ([True, False], 5)


@each_with_a_meter
def test_commands_reach_each_env_and_their_states_bring_new_envs_to_the_same_point(kind, batch):
    with batch(kind) as used, batch(kind) as new:
        used.apply(methodcaller("obey", [Command("price", (price,), {}, sets=True) for price in (5, 7)]))
        first, second = used.apply(methodcaller("states"))
        new.apply(methodcaller("load_states", first | second))
        assert new.apply(methodcaller("obey", [Command("price", (), {})] * 2)) == [[5], [7]]


def test_a_call_keeps_its_effect_when_the_attribute_that_it_read_is_set_again(batch):
    with batch("local") as used, batch("local") as new:
        for rate in (10, 100):
            for command in (Command("rate", (rate,), {}, sets=True), Command("raise_price", (), {})):
                used.apply(methodcaller("obey", [command] * 2))
        first, second = used.apply(methodcaller("states"))
        new.apply(methodcaller("load_states", first | second))
        assert new.apply(methodcaller("obey", [Command("price", (), {})] * 2)) == [[112], [112]]


@each_with_a_meter
def test_a_value_that_is_not_finite_is_refused_with_its_element_and_seed(kind, batch):
    with batch(kind, "env.kwargs.broken_at=3") as envs, pytest.raises(RunError) as error:
        envs.reset(SEED_KEYS)
        play(envs, 3)
    seeds = [episode_seed(key, 0) for key in SEED_KEYS]
    places = f"the episode with seed {seeds[1]}", f"env 1 of the vector env that was reset with seed {seeds[0]}"
    assert str(error.value) in [f"the env's observation is NaN at element [0], in {place}" for place in places]


@pytest.mark.parametrize("kind", ["local", "next step"])
def test_an_evaluation_episode_is_not_followed_by_a_reset(kind):
    with closing(make_one_env(*described(*BATCHES[kind]), (0, FINAL_EVALUATION, 0))) as envs:
        envs.reset([(0, FINAL_EVALUATION, 0)])
        steps = [envs.send(np.array([1])) or envs.receive() for _ in range(3)]
        assert steps[-1].episodes == [numbers(3, 6)]
        assert envs.apply(methodcaller("obey", [Command("time", (), {})])) == [[3]]


@each_with_a_meter
def test_an_episode_has_the_last_value_and_the_sum_of_each_number_in_info(kind, batch):
    with batch(kind) as envs:
        envs.reset(SEED_KEYS)
        episodes = [episode for step in play(envs, 8) for episode in step.episodes]
    assert episodes == [numbers(3, 6), numbers(5, 5), numbers(3, 6)]


@each_with_a_meter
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


@pytest.mark.full
def test_an_envs_gamma_has_its_name_to_itself_before_any_episode_has_ended():
    first, *_ = metrics(train("Cue", METER, "env.kwargs.gamma=7", "algo.rollout_steps=2", "steps=32"))
    assert {key for key in first if "gamma" in key} == {"algo/gamma"}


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
