"""Robot simulators, through the stand-ins in robot_envs."""

import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import robot_envs
import torch
from helpers import (
    assert_same_training,
    checkpoint,
    collect,
    full,
    learner_and_collector,
    metrics,
    small,
    summary,
    train,
)

import rlrun
from rlrun.envs.simulators import APPROXIMATE, EXACT, NO_TIME_OUTS

FOUR, FIVE, BY_ROWS = (f"env=robot_envs:{name}" for name in ("FourValues", "FiveValues", "ResetByRows"))
FINAL = "env.kwargs.final_obs=true"
POLICY = "observation.policy"


def played(*arguments, envs=4, steps=16):
    _, collector = learner_and_collector("Cue", *arguments, envs=envs)
    with closing(collector):
        collector.fill(steps, lambda: False)
        return collector.take()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([FOUR], APPROXIMATE), ([FOUR, FINAL], EXACT), ([FIVE], APPROXIMATE), ([FIVE, FINAL], EXACT), ([BY_ROWS], EXACT)],
)
def test_a_time_out_bootstraps_as_nearly_as_the_env_allows_and_the_run_says_how(arguments, words, caplog):
    caplog.set_level("INFO", "rlrun")
    segment, episodes, logged, _ = played(*arguments)
    change = (segment.next_observation()[POLICY] - segment.observation[POLICY])[..., 0]
    assert segment.truncated.sum() >= 12 and not segment.terminated.any()
    assert (change[segment.truncated] == (words == EXACT)).all() and (change[~segment.truncated] == 1).all()
    assert (segment.observation[POLICY][segment.episode_start] == 0).all()
    assert {(each["length"], each["return"]) for each in episodes} == {(5, 5), (5, 10), (5, 15), (5, 20)}
    assert (logged["env/speed"], logged["env/Metrics/height"]) == (2, 3)
    assert logged.get("env/Episode/at_reset") == (7 if BY_ROWS in arguments else None)
    assert caplog.messages.count(words) == 1


@pytest.mark.parametrize("env", [FOUR, FIVE])
def test_a_fall_is_terminal_and_the_first_time_outs_do_not_coincide(env):
    segment = played(env, "env.kwargs.falls_at=3", envs=32, steps=3).segment
    assert segment.truncated[0].any() and segment.truncated[1].any()
    assert (segment.observation[POLICY][segment.terminated] == 2).all() and segment.terminated.any()


def test_the_time_limit_of_a_finite_horizon_is_terminal(monkeypatch, caplog):
    caplog.set_level("INFO", "rlrun")
    monkeypatch.setattr(robot_envs, "SimpleNamespace", lambda: SimpleNamespace(is_finite_horizon=True))
    segment = played(FIVE).segment
    assert segment.terminated.sum() >= 12 and not segment.truncated.any() and NO_TIME_OUTS in caplog.messages


@pytest.mark.parametrize("env", [FOUR, full(FIVE), full(BY_ROWS)])
def test_evaluation_plays_whole_episodes_in_one_batch_and_leaves_training_as_it_was(env):
    arguments = env, "eval.episodes=6", "steps=128"
    run = train("Cue", *arguments, "eval.every=64")
    assert summary(run)["eval_return"] == pytest.approx(np.mean([5, 10, 15, 20, 5, 10]))
    assert [row["eval/length"] for row in metrics(run)] == [5, 5]
    assert_same_training(run, train("Cue", *arguments, "eval.every=0"))
    assert rlrun.load(run).act({"policy": [1.0]}).shape == (2,)


@pytest.mark.parametrize("base", [robot_envs.FourValues, full(robot_envs.FiveValues)])
def test_one_instance_serves_the_checks_training_evaluation_and_a_resume(base, monkeypatch, cli):
    built = []

    def once(num_envs):
        if built:
            raise RuntimeError("a simulation context already exists")
        built.append(base(num_envs))
        return built[0]

    monkeypatch.setattr(robot_envs, "once", once, raising=False)
    run = train("Cue", "env=robot_envs:once", "steps=64", "schedule_steps=128")
    assert cli("resume", run, "steps=128").status == 0
    result = summary(run)
    assert (result["step"], result["eval_return"], result["eval_metrics"]["length"]) == (128, 15, 5)
    assert {row["train/length"] for row in metrics(run)} == {5}
    refused = cli(*small("Cue", "env=robot_envs:once", "env.num_envs=2"))
    assert refused.status == 2 and "can exist only once" in refused.err


@pytest.mark.full
def test_a_resume_keeps_the_counter_that_curricula_follow(cli):
    run = train("Cue", FIVE, "steps=64", "schedule_steps=128")
    assert cli("resume", run, "steps=128").status == 0
    assert checkpoint(run)["collector"]["env_states"][0]["layers"] == [{"common_step_counter": 32}]


@pytest.mark.parametrize("arguments", [[FOUR], [FIVE, FINAL], [BY_ROWS]])
@pytest.mark.parametrize("step", [7, full(8), full(9), full(10), full(11)])
def test_an_episode_that_gives_nan_is_dropped_and_the_other_envs_go_on(arguments, step):
    usual = played(*arguments, steps=24)
    segment, episodes, *_ = played(*arguments, f"env.kwargs.nan_at={step}", "env.drop_nan=true", steps=24)
    assert all(each.isfinite().all() for each in (*segment.observation.values(), *segment.final_observation.values()))
    assert torch.equal(segment.next_observation()[POLICY][:, 1:], usual.segment.next_observation()[POLICY][:, 1:])
    is_seen = arguments != [FOUR] or not usual.segment.truncated[step - 1, 0]  # The reset may hide it.
    assert episodes.count({}) == is_seen
    assert {(each["length"], each["return"]) for each in episodes if each} == {(5, 5), (5, 10), (5, 15), (5, 20)}
    assert (segment.reward[-8:, 0] == 1).all()


@pytest.mark.full
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_gymnasium_vector_env_can_drop_episodes_too(mode):
    arguments = "env=batched_envs:meters", f"env.kwargs.mode={mode}", "env.probe=false", "env.drop_nan=true"
    _, collector = learner_and_collector("Cue", *arguments, envs=4)
    collector.envs.members[0].layers[-1].broken_at = 2
    collector.envs.send(np.ones(4, int))
    collector.envs.receive()
    step = collector.envs.receive()
    assert step.observation["observation"][:, 0].tolist() == [1, 2, 2, 2] and step.episodes == [{}]
    assert (step.truncated.tolist(), step.reward.tolist()) == ([True, False, False, False], [0, 2, 2, 2])
    assert len(collector.envs.receive().episodes) == 3


def test_dropped_episodes_are_counted():
    assert (
        metrics(train("Cue", FIVE, FINAL, "env.kwargs.nan_at=7", "env.drop_nan=true"))[-1]["train/dropped_episodes"]
        == 1
    )


@pytest.mark.full
@pytest.mark.parametrize("more", [[], ["env.drop_nan=true", "env.kwargs.nan_rows=3"]])
def test_nan_ends_the_run_without_the_setting_or_if_most_envs_give_it(cli, more):
    outcome = cli(*small("Cue", FIVE, FINAL, "env.kwargs.nan_at=7", *more))
    assert outcome.status == 1 and "is NaN" in outcome.err and ("env.drop_nan=true" in outcome.err) == (not more)


@pytest.mark.parametrize(
    ("argument", "message"),
    [("algo=sac", "env.action_limit=1"), full("env.frame_stack=2", "can't take env.frame_stack")],
)
def test_what_a_simulator_cannot_do_is_refused(cli, argument, message):
    outcome = cli(*small("Cue", FOUR, argument, "env.wrappers=[]"))
    assert outcome.status == 2 and message in outcome.err


def test_an_action_limit_bounds_the_actions():
    action = played(FOUR, "algo=sac", "env.wrappers=[]", "env.action_limit=3").segment.action
    assert 2 < action.abs().max() <= 3


def test_a_step_makes_no_more_python_calls_for_more_envs():
    def calls(envs):
        _, collector = learner_and_collector("Cue", FOUR, FINAL, "env.drop_nan=true", envs=envs)
        collect(collector, 8)
        events = []
        sys.setprofile(lambda frame, event, _: events.append(event))
        collect(collector, 8)
        sys.setprofile(None)
        return len(events)

    assert calls(1024) < 1.1 * calls(64)


@pytest.mark.full
def test_the_training_mean_covers_all_episodes_of_a_rollout():
    *_, last = metrics(train("Cue", FOUR, "env.num_envs=100", "algo.rollout_steps=5", "steps=1500"))
    assert last["train/return"] == pytest.approx(5 * 50.5)


@pytest.mark.full
def test_many_envs_of_a_gymnasium_vector_env_are_evaluated_as_one_batch(monkeypatch):
    monkeypatch.delattr("rlrun.evaluation.evaluator.Evaluator._play")
    result = summary(train("CartPole-v1", "env.vectorized=true", "env.num_envs=64", "eval.episodes=100"))
    assert result["eval_episodes"] == 100 and result["eval_return"] == result["eval_metrics"]["length"] > 7


@pytest.fixture
def mjlab(monkeypatch):
    def load_env_cfg(task):
        return {"Mjlab-Walk": SimpleNamespace(scene=SimpleNamespace(), events={"fall": SimpleNamespace(at=9)})}[task]

    def build(cfg, device):
        return robot_envs.ResetByRows(cfg.scene.num_envs, falls_at=cfg.events["fall"].at)

    registry = SimpleNamespace(load_env_cfg=load_env_cfg, list_tasks=lambda: ["Mjlab-Walk"])
    monkeypatch.setitem(sys.modules, "mjlab.tasks.registry", registry)
    monkeypatch.setitem(sys.modules, "mjlab.envs", SimpleNamespace(ManagerBasedRlEnv=build))


def test_an_mjlab_task_runs_with_its_config_changed_by_env_kwargs(mjlab):
    run = train("Cue", "env=mjlab:Mjlab-Walk", "env.kwargs.events.fall.at=2", "algo.net.hidden=[8]", "steps=64")
    assert summary(run)["eval_metrics"]["length"] == 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("argument", "message"),
    [("env=mjlab:Mjlab-Wlak", "Did you mean Mjlab-Walk?"), ("env.kwargs.events.fal.at=2", "Did you mean fall?")],
)
def test_a_misspelt_task_or_setting_of_mjlab_is_refused(mjlab, cli, argument, message):
    outcome = cli(*small("Cue", *["env=mjlab:Mjlab-Walk"] * ("kwargs" in argument), argument))
    assert outcome.status == 2 and message in outcome.err
