"""The probe finds carried state, shared simulators and changed envs, and runs get the right result all the same."""

import json
import re
import time
from contextlib import chdir
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from brought_envs import Lamp
from helpers import SMALL, assert_same_training, full, settings_for, summary
from probed_envs import Chaos, Days, Noise, Prices, SharedLamp

import rlrun
from rlrun.checks import probing
from rlrun.checks.env import inspect_env
from rlrun.envs.factories import providing
from rlrun.envs.probe import difference

BRIEF = [*SMALL, "steps=64", "algo.epochs=1", "eval.every=0"]


@pytest.fixture(autouse=True)
def however_busy_the_machine(monkeypatch):
    monkeypatch.setattr(probing, "SECONDS", 60)
    monkeypatch.setattr(probing, "QUICK_BUILD", 60)


def probe_of(factory, *overrides):
    settings = settings_for("CartPole-v1", *overrides).env
    with providing("__main__:probed", factory):
        return inspect_env(settings.model_copy(update={"id": "__main__:probed"})).probe


def train(name, *overrides):
    return rlrun.train([f"env=probed_envs:{name}", *BRIEF, *overrides])


def returns(cli, *arguments):
    return json.loads(cli("eval", *arguments, "--json").out)["returns"]


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("Days", [4 * day for day in range(20)]),
        full("Seasons", [4 * (day // 10) for day in range(20)]),
        full("CommonDays", [4 * day for day in range(20)]),
    ],
)
def test_a_score_depends_neither_on_earlier_evaluations_nor_on_the_number_of_envs(name, truth, cli):
    run = train(name, "steps=128", "eval.every=64", "eval.episodes=20")
    assert summary(run)["eval_return"] == np.mean(truth)
    assert returns(cli, run) == returns(cli, run, "env.num_envs=3") == truth


@pytest.mark.parametrize("copies", [1, 3])
def test_state_that_only_a_good_policy_moves_gives_one_score_too(copies, cli):
    rule = "algo=scripted", "algo.policy=probed_envs:first_switch"
    run = rlrun.train(["env=probed_envs:Ladder", *rule, f"env.num_envs={copies}", "eval.episodes=5"])
    assert summary(run)["eval_return"] == 24 and returns(cli, run, "episodes=5") == [0, 12, 24, 36, 48]


@pytest.mark.parametrize("days", [3, full(2), full(4)])
def test_a_cursor_that_soon_comes_full_circle_is_found(days):
    assert probe_of(lambda: Days(days)).carries_state


def test_a_cursor_is_found_behind_noise():
    assert probe_of(lambda: Noise(Days())).counters == ("day",)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Days", "not exact: the env carries state between episodes (in `day`)"),
        full("Seasons", "(in `day`) starts anew"),
    ],
)
def test_a_resume_says_that_carried_state_starts_anew(name, words, cli):
    outcome = cli("resume", train(name, "schedule_steps=128"), "steps=128")
    assert outcome.status == 0 and words in outcome.err


@pytest.mark.full
def test_carried_state_with_a_state_dict_resumes_exactly(cli):
    half = train("SavedDays", "schedule_steps=128")
    outcome = cli("resume", half, "steps=128")
    assert outcome.is_clean
    assert_same_training(half, train("SavedDays", "steps=128"))


@pytest.mark.full
@pytest.mark.parametrize(
    "place", [[], ["algo=a3c", "algo.workers=1"], ["collector=ray", "collector.workers=1"]], ids=str
)
def test_copies_that_share_a_simulator_train_as_if_they_did_not(place):
    arguments = [*SMALL, "steps=64", "env.num_envs=2", "eval.every=0", "eval.episodes=1", *place]
    shared, own = rlrun.train(arguments, env=lambda: SharedLamp()), rlrun.train(arguments, env=Lamp)
    assert_same_training(shared, own)
    assert summary(shared)["eval_return"] == summary(own)["eval_return"]
    assert summary(shared)["probe"] == summary(own)["probe"]


@pytest.mark.full
def test_a_shared_simulator_is_found_behind_noise():
    assert probe_of(lambda: Noise(SharedLamp())).needs_own_process


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (lambda num_envs: gym.vector.SyncVectorEnv([SharedLamp] * num_envs), "The copies in a vector env can't"),
        full("LampOnDisk", "They do so even from separate processes"),
    ],
)
def test_sharing_that_processes_cannot_mend_is_refused(factory, reason):
    with pytest.raises(ValueError, match=rf"disturb each other.*{reason}.*\n.*env.num_envs=1"):
        train(factory) if isinstance(factory, str) else rlrun.train(BRIEF, env=factory)
    assert not Path("runs").exists()


@pytest.mark.full
def test_one_copy_of_a_simulator_that_all_share_trains_undisturbed():
    arguments = "env.num_envs=1", "eval.every=16"
    assert_same_training(train("LampOnDisk", *arguments), train("Lamp", *arguments))


def test_an_env_that_exists_only_once_takes_no_extra_step():
    train("Robot", "env.num_envs=1", "eval.episodes=0")
    assert len(Path("steps").read_text()) == 64


@pytest.mark.full
def test_eval_and_resume_refuse_other_data_until_the_env_is_named(cli):
    np.savetxt("prices.txt", np.ones(100))
    run = train("Prices", "schedule_steps=128")
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        np.savetxt("prices.txt", np.r_[np.ones(99), 1.01])  # No episode gets as far.
        for command in (["eval", run], ["resume", run, "steps=128"]):
            outcome = cli(*command)
            assert outcome.status == 2 and "not the env that the run had: the data in its `prices`" in outcome.err
        assert summary(run)["step"] == 64 and "add env=probed_envs:Prices" in outcome.err
        assert cli("resume", run, "steps=128", "env=probed_envs:Prices").status == 0
        assert returns(cli, run, "episodes=1") == [4]


def test_an_edit_of_data_that_no_episode_reaches_is_a_difference():
    probes = []
    for last in (1, 1, 1.01):
        np.savetxt("prices.txt", np.r_[np.ones(999), last])
        probes.append(probe_of(Prices).stored)
    assert [difference(probes[0], each) for each in probes[1:]] == [None, "the data in its `prices` differs"]


@pytest.mark.full
def test_an_env_that_is_seeded_anew_in_each_process_is_still_the_runs_env(cli):
    run = train("Clocked")
    time.sleep(1)
    assert len(returns(cli, run, "episodes=2")) == 2


@pytest.mark.full
def test_evaluations_own_env_is_recognised_too(cli):
    for name in ("prices.txt", "held-out.txt"):
        np.savetxt(name, np.ones(4))
    run = train("Prices", "eval.env.kwargs.path=held-out.txt", "schedule_steps=128")
    np.savetxt("held-out.txt", 2 * np.ones(4))
    for command in (["eval", run], ["resume", run, "steps=128"]):
        outcome = cli(*command)
        assert outcome.status == 2 and "its rewards differ by step" in outcome.err
    assert returns(cli, run, "episodes=1", "env.kwargs.path=prices.txt") == [4]


@pytest.mark.full
def test_the_probe_is_the_same_for_every_seed_and_number_of_envs():
    assert (
        summary(train("Lamp", "seed=1"))["probe"] == summary(train("Lamp", "env.num_envs=2", "env.workers=1"))["probe"]
    )


@pytest.mark.full
def test_an_edit_at_an_episodes_end_is_a_difference_and_rounding_that_chaos_magnifies_is_not():
    usual = probe_of(Chaos).stored
    assert "its rewards differ" in difference(usual, probe_of(lambda: Chaos(prize=1.1)).stored)
    assert "its observations differ by step 2" in difference(usual, probe_of(lambda: Chaos(error=1e-3)).stored)
    for error in (3e-16, 1e-12, 1e-7):
        rounded = probe_of(lambda error=error: Chaos(error)).stored
        assert rounded != usual and difference(usual, rounded) is None


def test_a_slower_machines_shorter_play_is_no_difference(monkeypatch):
    whole = probe_of(Lamp).stored
    monkeypatch.setattr(probing, "SECONDS", 0)
    short = probe_of(Lamp).stored
    assert len(short["play"]["rewards"]) < len(whole["play"]["rewards"]) and difference(whole, short) is None


def test_an_env_that_is_left_to_chance_stores_nothing_to_compare():
    assert probe_of(lambda: Noise(Lamp())).stored is None
    tosses = iter([1, 1, 1, 1, 1, 2, 1])  # as if by an unseeded coin, when it is built
    assert probe_of(lambda: Lamp(next(tosses))).stored is None


@pytest.mark.parametrize("mode", ["sync", full("async")])
@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeReward, gym.wrappers.NormalizeObservation])
def test_a_normaliser_inside_a_vector_env_is_refused(mode, wrapper):
    with pytest.raises(ValueError, match=f"{wrapper.__name__} wrapper keeps statistics"):
        rlrun.train(BRIEF, env=lambda num_envs: gym.make_vec("Pendulum-v1", num_envs, mode, wrappers=[wrapper]))


def test_check_shows_what_an_env_is_like_and_leaves_nothing(cli):
    outcome = cli("check", "env=probed_envs:Days", "env.num_envs=1")
    found = dict(re.split("  +", line) for line in outcome.out.splitlines()[1:])
    assert outcome.status == 0 and "carries state between episodes (in `day`)" in outcome.err
    assert (found["actions"], found["observation[2]"], found["reward"]) == ("Discrete(3)", "0 to 1", "0 to 19")
    assert found["random policy"] == "return 38.0 ± 23.1 over 20 episodes of 4 steps"
    assert found["algorithms"].startswith("ppo, a2c, dqn") and float(found["step time"].split()[0]) > 0
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("env=probed_envs:Prices", "prices.txt not found"),
        full("env=probed_envs:Robot", "use env.num_envs=1"),
        full("env=steered_envs:Brittle-v0", "the simulator broke"),
        full("env=brought_envs:Clocks env.kwargs.mode=SameStep env.kwargs.fault=no_final", "no 'final_obs'"),
        full("env=CartPole-v1 algo=td3", "td3 needs continuous actions"),
    ],
)
def test_check_ends_with_status_2_and_the_cause(arguments, cause, cli):
    outcome = cli("check", *arguments.split())
    assert outcome.status == 2 and cause in outcome.err
