import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from helpers import (
    SMALL,
    TESTS,
    assert_same_training,
    has_reached,
    live_members,
    small,
    started,
    summary,
    train,
    wait_until,
)

from rlrun.config.reading import read_yaml
from rlrun.sweeps.job import Task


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
    finished = summary("sweep/seed=2")
    assert cli("resume", "sweep").status == 0 and summary("sweep/seed=2") == finished
    assert set(statuses("sweep").values()) == {"finished"}


@pytest.mark.full
def test_a_resume_skips_continues_and_starts_jobs_as_each_needs(cli):
    arguments = ["-m", *small("Drift"), "env.kwargs.marker=marker", "env.kwargs.fault_at=999,20,998", "out=sweep"]
    Path("marker").touch()
    assert cli(*arguments).status == 128 + signal.SIGTERM
    assert statuses("sweep") == {"env.kwargs.fault_at=999": "finished", "env.kwargs.fault_at=20": "interrupted"}
    assert "not started" in cli("compare", "sweep").out
    assert cli(*arguments, "algo.lr=0.1").status == cli("resume", "sweep", "seed=3").status == 2

    Path("sweep").rename("moved")
    err = cli("resume", "moved").err
    assert sorted(re.findall(r"=(\d+) \| (Resuming|Training)", err)) == [("20", "Resuming"), ("998", "Training")]
    assert_same_training("moved/env.kwargs.fault_at=20", "moved/env.kwargs.fault_at=998")
    assert cli("resume", "moved", "steps=320").status == 0
    assert {summary(run)["step"] for run in Path("moved").glob("env*")} == {320}


def config(run):
    return read_yaml(Path(run, "config.yaml"))


@pytest.mark.full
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


@pytest.mark.full
def test_the_same_command_with_other_operational_keys_applies_them_to_jobs_under_way(cli):
    arguments = ["-m", *small("FailsOnce", "steps=64"), "seed=1,2", "out=sweep"]
    assert cli(*arguments).status == 1
    assert cli(*arguments, "eval.episodes=1").status == 0 and summary("sweep/seed=1")["eval_episodes"] == 1


def test_a_job_that_was_resumed_on_its_own_no_longer_fails_the_sweep(cli):
    assert cli("-m", *small("FailsOnce", "steps=64"), "seed=1,2", "out=sweep").status == 1
    assert cli("resume", "sweep/seed=1").status == cli("resume", "sweep").status == 0


@pytest.mark.full
def test_a_resume_refuses_a_swept_key_and_extends_only_jobs_short_of_their_target(cli):
    arguments = small("Constant", "steps=128", "stop_at_return=2")
    assert cli("-m", *arguments, "env.kwargs.length=1,2", "algo.lr=0.1,0.2", "out=sweep").status == 0
    outcome = cli("resume", "sweep", "steps=192", "algo.lr=0.3")
    assert outcome.status == 2 and "algo.lr differs between the jobs" in outcome.err
    assert cli("resume", "sweep", "algo.epochs=1").status == 2
    assert cli("resume", "sweep", "steps=192").status == 0
    assert [config(run)["steps"] for run in sorted(Path("sweep").glob("env*"))] == [192, 192, 128, 128]


@pytest.mark.full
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


def test_a_grid_of_format_1_is_continued_and_extended(cli):
    shutil.copytree(TESTS / "fixtures/format-1-sweeps/grid", "grid")
    command = "-m", "env=CartPole-v1", *SMALL, "steps=64", "algo.net.hidden=[4]", "seed=1,2", "out=grid"
    shutil.rmtree("grid/seed=2")  # as if it had not been started
    outcome = cli(*command)
    assert outcome.status == 2 and "rlrun resume grid" in outcome.err
    assert cli("resume", "grid").status == 0 and config("grid/seed=2")["env"]["seed_globals"] is False
    assert cli("resume", "grid", "steps=128").status == 0
    assert [summary(run)["step"] for run in Path("grid").glob("seed*")] == [128, 128]


@pytest.mark.full
def test_a_signal_ends_a_large_sweep_without_visiting_its_other_jobs(cli, monkeypatch):
    visited, call = [], Task.__call__
    monkeypatch.setattr(Task, "__call__", lambda task, config: visited.append(config.job) or call(task, config))
    Path("marker").touch()
    stopping = small("Drift", "env.kwargs.marker=marker", "env.kwargs.fault_at=20")
    assert cli("-m", *stopping, "seed=range(200)", "out=sweep").status == 128 + signal.SIGTERM
    assert visited == [0] and statuses("sweep") == {"seed=0": "interrupted"}


@pytest.mark.parametrize("name", ["summary.json", "config.yaml"])
@pytest.mark.full
def test_a_job_with_an_empty_file_is_named_and_the_others_go_on(name, cli):
    assert cli("-m", *small("Cue", "steps=64"), "seed=1,2", "out=sweep").status == 0
    Path("sweep/seed=1", name).write_text("")
    outcome = cli("resume", "sweep", "steps=128")
    assert outcome.status == 1 and f"seed=1/{name}" in outcome.err and not outcome.has_traceback
    assert summary("sweep/seed=2")["step"] == 128


def run_advice(cli, outcome):
    assert outcome.status == 2
    return cli(*shlex.split(outcome.err.rpartition(": rlrun ")[2]))


def test_a_repeated_command_runs_only_the_jobs_that_are_new(cli, monkeypatch):
    monkeypatch.setattr("rlrun.sweeps.start.cores", lambda: 16)
    command = ["-m", *small("Cue", "steps=64", "eval.episodes=0", "out=my sweep")]
    assert "To use all 16 cores, add hydra/launcher=joblib" in cli(*command, "algo.lr=0.1", "seed=1,2").err
    first = summary("my sweep/seed=1")
    outcome = cli(*command, "algo.lr=0.2,0.3", "seed=1,2")
    assert outcome.status == 2 and "different sweep, with algo.lr=0.1." in outcome.err

    outcome = cli(*command, "algo.lr=0.2,0.1", "seed=1")
    assert outcome.status == 0 and re.findall(r"(\S+) \| Training", outcome.err) == ["algo.lr=0.2"]
    outcome = run_advice(cli, cli("resume", "my sweep", "seed=1,2"))
    assert outcome.status == 0 and re.findall(r"(.+) \| Training", outcome.err) == ["algo.lr=0.2 seed=2"]
    assert summary("my sweep/seed=1") == first
    groups = [summary(run)["group"] for run in Path("my sweep").glob("[!.]*/")]
    assert sorted(map(groups.count, groups)) == [2] * 4


@pytest.mark.full
def test_new_jobs_get_the_defaults_that_their_sweep_began_with(cli):
    command = ["-m", *small("Cue", "steps=64", "eval.episodes=0", "out=sweep")]
    assert cli(*command, "seed=1,2").status == 0
    stored = json.loads(Path("sweep/sweep.json").read_text())
    for job in stored["jobs"]:
        job["config"]["algo"]["epochs"] = 3
    Path("sweep/sweep.json").write_text(json.dumps(stored))
    outcome = cli(*command, "seed=1", "steps=64,128")
    assert outcome.status == 0 and "other defaults: algo.epochs=3" in outcome.err
    assert (config("sweep/steps=128")["algo"]["epochs"], config("sweep/steps=128")["schedule_steps"]) == (3, 128)


@pytest.mark.full
@pytest.mark.parametrize("folder", ["grid", "grid/seed=1"])
def test_the_advice_for_more_seeds_of_an_older_sweep_or_of_one_run_works(folder, cli):
    shutil.copytree(TESTS / "fixtures/format-1-sweeps/grid", "grid")
    assert run_advice(cli, cli("resume", folder, "seed=4,5")).status == 0
    assert [group["seeds"] for group in json.loads(cli("compare", "grid", "runs", "--json").out)["groups"]] == [4]


@pytest.mark.full
def test_jobs_that_differ_only_in_how_they_run_are_told_apart(cli):
    command = ["-m", *small("Cue", "steps=64", "out=sweep", "hydra.sweep.subdir=${hydra.job.num}")]
    assert cli(*command, "eval.episodes=1,2").status == cli(*command, "eval.episodes=3,2,1").status == 0
    assert [summary(run)["eval_episodes"] for run in sorted(Path("sweep").glob("[!.]*/"))] == [1, 3, 2]
