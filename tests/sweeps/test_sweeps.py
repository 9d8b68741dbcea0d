import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from helpers import assert_same_training, has_reached, live_members, small, started, summary, train, wait_until

from rlrun.config.reading import read_yaml


def statuses(sweep):
    return {path.parent.name: summary(path.parent)["status"] for path in Path(sweep).glob("*/summary.json")}


def test_each_job_has_a_readable_folder_and_equals_a_single_run(cli):
    outcome = cli("seed=1,2", "-m", *small("Drift"), "algo.net.hidden=[4],[4,4]", "out=my sweep")
    assert outcome.status == 0 and "eval return" in outcome.err and "rlrun compare 'my sweep'" in outcome.err
    assert len(statuses("my sweep")) == 4
    assert_same_training("my sweep/algo.net.hidden=4,4,seed=2", train("Drift", "seed=2", "algo.net.hidden=[4,4]"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo.gamma=0.9,2", "algo.gamma=2"),
        ("env=CartPole-v1,Acrobat-v1", "Did you mean Acrobot-v1?"),
        ("env=CartPole-v1,tiny_envs:Mission-v0", "env.ignore"),
        ("seed=1,1", "the same settings"),
        ("algo.lr=interval(0.1,1)", "hydra/sweeper=optuna"),
        ("seed=1,2 hydra/launcher=jobleb", "Did you mean joblib?"),
        ("seed=1,2 hydra/launcher=joblib hydra.launcher.jobs=2", "hydra.launcher.jobs"),
        ("seed=1,2 hydra.sweep.dir=x out=y", "both name the folder"),
        ("hydra/sweeper=optuna", "nothing to search"),
        ("hydra/sweeper=optuna algo.gamma=interval(0.5,2)", "algo.gamma=2"),
        ("hydra/sweeper=optuna algo.epochs=interval(1,4)", "integer"),
        ("hydra/sweeper=optuna algo.lr=choice(1,2) hydra.sweeper.trials=2", "hydra.sweeper.n_trials"),
    ],
)
def test_one_bad_job_refuses_the_sweep_before_anything_starts(arguments, message, cli):
    outcome = cli("-m", *small("Cue"), *arguments.split())
    assert outcome.status == 2 and message in outcome.err and not list(Path().iterdir())


def test_a_failing_job_is_shown_at_once_stops_no_other_and_is_retried_by_a_resume(cli):
    outcome = cli("-m", *small("FailsOnce"), "seed=1,2", "out=sweep")
    assert outcome.status == 1 and outcome.err.index("the simulator broke") < outcome.err.index("seed=2 | Training")
    assert statuses("sweep") == {"seed=1": "failed", "seed=2": "finished"}
    outcome = cli("resume", "sweep")
    assert outcome.status == 0 and "seed=2 |" not in outcome.err


def test_a_resume_skips_continues_and_starts_jobs_as_each_needs(cli):
    arguments = ["-m", *small("Drift"), "env.kwargs.marker=marker", "env.kwargs.fault_at=999,20,998", "out=sweep"]
    Path("marker").touch()
    assert cli(*arguments).status == 128 + signal.SIGTERM
    assert statuses("sweep") == {"env.kwargs.fault_at=999": "finished", "env.kwargs.fault_at=20": "interrupted"}
    assert "not started" in cli("compare", "sweep").out
    assert cli(*arguments, "algo.lr=0.1").status == cli("resume", "sweep", "seed=3").status == 2

    Path("sweep").rename("moved")
    err = cli("resume", "moved").err
    assert "=999 |" not in err and "=20 | Resuming" in err and "=998 | Training" in err
    assert_same_training("moved/env.kwargs.fault_at=20", "moved/env.kwargs.fault_at=998")
    assert cli("resume", "moved", "steps=320").status == 0
    assert {summary(run)["step"] for run in Path("moved").glob("env*")} == {320}


def config(run):
    return read_yaml(Path(run, "config.yaml"))


def test_an_interrupted_extension_is_completed_by_a_plain_resume(cli):
    stopping = ["env.kwargs.marker=marker", "env.kwargs.fault_at=20"]
    assert cli("-m", *small("Drift", "steps=64", *stopping), "seed=1,2", "out=sweep").status == 0
    Path("marker").touch()
    outcome = cli("resume", "sweep", "steps=192", "eval.episodes=1")
    assert outcome.status == 128 + signal.SIGTERM and summary("sweep/seed=2")["step"] == 64
    assert cli("resume", "sweep").status == 0
    assert [(summary(run)["step"], summary(run)["eval_episodes"]) for run in Path("sweep").glob("seed*")] == [
        (192, 1)
    ] * 2

    assert cli("resume", "sweep/seed=1", "steps=256").status == cli("resume", "sweep").status == 0
    assert config("sweep/seed=1")["steps"] == 256


def test_the_same_command_with_other_operational_keys_applies_them_to_jobs_under_way(cli):
    arguments = ["-m", *small("FailsOnce", "steps=64"), "seed=1,2", "out=sweep"]
    assert cli(*arguments).status == 1
    assert cli(*arguments, "eval.episodes=1").status == 0 and summary("sweep/seed=1")["eval_episodes"] == 1


def test_a_job_that_was_resumed_on_its_own_no_longer_fails_the_sweep(cli):
    assert cli("-m", *small("FailsOnce", "steps=64"), "seed=1,2", "out=sweep").status == 1
    assert cli("resume", "sweep/seed=1").status == cli("resume", "sweep").status == 0


def test_a_resume_refuses_a_swept_key_and_extends_only_jobs_short_of_their_target(cli):
    arguments = small("Constant", "steps=128", "stop_at_return=2")
    assert cli("-m", *arguments, "env.kwargs.length=1,2", "algo.lr=0.1,0.2", "out=sweep").status == 0
    outcome = cli("resume", "sweep", "steps=192", "algo.lr=0.3")
    assert outcome.status == 2 and "algo.lr differs between the jobs" in outcome.err
    assert cli("resume", "sweep", "algo.epochs=1").status == 2
    assert cli("resume", "sweep", "steps=192").status == 0
    assert [config(run)["steps"] for run in sorted(Path("sweep").glob("env*"))] == [192, 192, 128, 128]


def test_joblib_runs_jobs_side_by_side_and_a_signal_to_the_parent_saves_them_all():
    arguments = [*small("Drift"), "steps=1e6", "checkpoint.every_seconds=0.2", "seed=1,2,3", "out=sweep"]
    with started("-m", *arguments, "env.workers=1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2") as process:
        wait_until(lambda: has_reached("sweep/seed=1", 64) and has_reached("sweep/seed=2", 64))
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(30) == 128 + signal.SIGTERM, process.log.read_text()
        wait_until(lambda: not live_members(process), 10)
    assert statuses("sweep") == {"seed=1": "interrupted", "seed=2": "interrupted"}


@pytest.mark.full
def test_a_job_whose_process_dies_stops_no_other():
    arguments = [*small("Drift"), "env.kwargs.fault=die,none", "env.kwargs.fault_at=5", "env.kwargs.delay=0.005"]
    with started("-m", *arguments, "out=sweep", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2") as process:
        assert process.wait(240) == 1
    assert statuses("sweep") == {"env.kwargs.fault=die": "failed", "env.kwargs.fault=none": "finished"}


def test_a_search_scores_trials_over_seeds_resumes_and_prints_its_winner(cli):
    space = ["env.kwargs.x=interval(0,5)", "algo.lr=tag(log,interval(1e-4,1e-2))", "algo.net.hidden=choice([2],[2,2])"]
    search = [
        "-m",
        *small("Peak", "steps=64", "algo.epochs=1"),
        *space,
        "seed=4,5",
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_startup_trials=2",
    ]
    assert cli(*search, "hydra.sweeper.n_trials=2", "out=in? 100%").status == 0
    outcome = cli("resume", "in? 100%", "hydra.sweeper.n_trials=4")
    assert outcome.status == 0 and "trial=1" not in outcome.err and Path("in? 100%/study.db").exists()
    assert cli(*search, "hydra.sweeper.n_trials=4", "out=whole").status == 0
    assert statuses("in? 100%") == statuses("whole") and len(statuses("whole")) == 8

    (line,) = [line for line in outcome.err.splitlines() if line.startswith("  rlrun ")]
    assert cli(*shlex.split(line)[1:], "out=winner").status == 0
    groups = json.loads(cli("compare", "whole", "--json").out)["groups"]
    assert summary("winner")["eval_return"] == groups[0]["mean"] and groups[0]["seeds"] == 2


def test_a_search_that_is_stopped_finishes_its_trial_on_resume(cli):
    Path("marker").touch()
    stopping = small("Drift", "env.kwargs.marker=marker", "env.kwargs.fault_at=20", "out=search", "seed=1,2")
    options = ["algo.epochs=range(1,4)", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2"]
    assert cli("-m", *stopping, *options).status == 128 + signal.SIGTERM
    outcome = cli("resume", "search")
    assert outcome.status == 0 and "Resuming" in outcome.err and list(statuses("search").values()) == ["finished"] * 4


@pytest.mark.full
def test_a_trial_whose_values_do_not_go_together_fails_alone(cli):
    space = ["algo.rollout_steps=choice(2,3)", "algo.sequence_length=choice(2,3)", "hydra.sweeper.n_trials=6"]
    outcome = cli(
        "-m", *small("Cue", "algo=ppo_lstm", "steps=1"), *space, "seed=1", "hydra/sweeper=optuna", "out=search"
    )
    left_out = outcome.err.count("should divide algo.rollout_steps")
    assert outcome.status == 0 and 0 < left_out < 6 and len(statuses("search")) == 6 - left_out
