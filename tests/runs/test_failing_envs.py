"""Envs that raise, hang, can't be closed, or exist only once: no finished update is lost to them."""

from pathlib import Path

import pytest
from adapters import ChildInThisProcess
from helpers import checkpoint, learner_and_collector, metrics, settings_for, small, summary

from rlrun.envs.adapters import make_envs
from rlrun.envs.batch import Restarts
from rlrun.envs.boundary import watchdog

BRITTLE = "steered_envs:Brittle-v0"
DYING = ["env.workers=1", "env.kwargs.fault=die", "eval.episodes=0"]
PLACES = [[], ["collector=ray"], ["algo.workers=1"], ["algo=dqn"]]


@pytest.fixture(autouse=True)
def workers_in_this_process(rollout_workers, monkeypatch):
    monkeypatch.setattr("rlrun.parallel.asynchronous.Child", ChildInThisProcess)


@pytest.mark.parametrize("place", PLACES, ids=str)
def test_the_last_update_is_saved_so_each_resume_gets_further(place, cli):
    outcome = cli(*small(BRITTLE, "out=run", *place))
    assert outcome.status == 1 and "ZeroDivisionError: the simulator broke" in outcome.err
    assert (summary("run")["status"], checkpoint("run")["step"]) == ("failed", 128)
    outcome = cli("resume", "run")
    assert outcome.status == 0 and "the env had failed" in outcome.err
    levels = [row["train/level"] for row in metrics("run")]
    assert len(levels) == 4 and levels == sorted(levels)


@pytest.mark.parametrize(
    "place", [[], *(pytest.param(each, marks=pytest.mark.full) for each in [*PLACES[1:], DYING])], ids=str
)
def test_failed_envs_are_rebuilt_as_often_as_is_allowed(place, cli):
    outcome = cli(*small(BRITTLE, "steps=640", "env.max_restarts=2", "out=run", *place))
    assert outcome.status == 1 and "Rebuilding the envs (2 of env.max_restarts=2)" in outcome.err
    assert checkpoint("run")["step"] == 3 * 39 // 16 * 64
    assert cli("resume", "run", "env.max_restarts=9").status == 0 and summary("run")["step"] == 640


def test_the_steps_before_a_failure_are_kept_as_truncated_episodes():
    _, collector = learner_and_collector(BRITTLE, "env.kwargs.at=3", envs=2)

    collector.rebuild = lambda: make_envs(settings_for(BRITTLE).env, collector.spaces, 2)
    collector.rebuilds = Restarts(1)
    collector.fill(4, lambda: False)
    segment = collector.take().segment
    assert segment.truncated.tolist() == [[False] * 2, [True] * 2, [False] * 2, [False] * 2]
    assert segment.episode_start[:, 0].tolist() == [True, False, True, False]
    positions, levels = segment.observation["observation"].unbind(-1)
    assert levels[:, 0].tolist() == [1, 1, 2, 2]  # The env's own state is carried over.
    final = segment.next_observation()["observation"][1, :, 0]
    assert final.tolist() == pytest.approx((positions[1] + segment.action[1] - 0.5).tolist())


def test_a_failure_in_an_evaluation_loses_no_training_and_a_rebuilt_env_finishes_it(cli):
    arguments = ["env.kwargs.at=0", "eval.env.kwargs.at=12", "eval.episodes=12", "eval.every=128", "out=run"]
    assert cli(*small(BRITTLE, *arguments)).status == 1 and checkpoint("run")["step"] == 128
    assert cli("resume", "run", "env.max_restarts=9").status == 0 and summary("run")["eval_episodes"] == 12


def test_a_hang_is_shown_where_it_is(cli, monkeypatch):
    monkeypatch.setattr(watchdog, "seconds", 0.1)
    outcome = cli(*small(BRITTLE, "env.kwargs.fault=1.3", "env.num_envs=1", "steps=48"))
    assert outcome.status == 0 and "has not answered" in outcome.err and "the place where it hangs" in outcome.err


@pytest.mark.full
def test_a_subprocess_that_hangs_is_timed_out(cli):
    outcome = cli(*small(BRITTLE, "env.kwargs.fault=1000", "env.workers=1", "env.timeout=2", "out=run"))
    assert outcome.status == 1 and "did not answer within env.timeout=2 seconds" in outcome.err
    assert "the place where it hangs" in outcome.err and checkpoint("run")["step"] == 128


def test_a_video_that_fails_costs_no_result(cli, monkeypatch):
    monkeypatch.setattr("rlrun.training.execution.record", lambda *arguments: 1 / 0)
    outcome = cli(*small("CartPole-v1", "steps=64", "eval.video=true", "out=run"))
    assert outcome.status == 0 and "No video was recorded: ZeroDivisionError" in outcome.err
    assert summary("run")["eval_episodes"] == 2


def test_a_close_that_raises_costs_no_result(cli):
    outcome = cli(*small("steered_envs:Unclosable-v0", "out=run"))
    assert outcome.status == 0 and "warning: The env's close() raised OSError: the socket is gone" in outcome.err
    assert (summary("run")["status"], summary("run")["eval_episodes"]) == ("finished", 2)


def test_an_env_that_exists_only_once_trains_is_evaluated_at_the_end_and_goes_on(cli):
    arguments = small("steered_envs:Robot-v0", "eval.every=32", "steps=64")
    outcome = cli(*arguments)
    assert outcome.status == 1 and "use env.num_envs=1" in outcome.err
    assert cli(*arguments, "env.num_envs=1", "out=run").status == 0
    assert [row["step"] for row in metrics("run") if "eval/return" in row] == [64]
    outcome = cli("resume", "run", "steps=96")
    assert outcome.is_clean and summary("run")["eval_episodes"] == 2
    assert cli("eval", "run").status == 0 and not Path("connection").exists()
