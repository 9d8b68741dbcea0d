import json
import re
import shlex
import shutil
import signal
import sqlite3
import statistics
import threading
from pathlib import Path

import optuna
import pytest
from helpers import TESTS, assert_same_training, quick_on, small, summary, train

from rlrun.runs.console import number as formatted
from rlrun.runs.folder import RunFolder
from rlrun.runs.sweep_folder import Sweep
from rlrun.sweeps.study import should_prune

OPTUNA = "-m", "hydra/sweeper=optuna"


def statuses(sweep):
    return {path.parent.name: summary(path.parent)["status"] for path in Path(sweep).glob("*/summary.json")}


def search_of(sweep):
    return Sweep.open(Path(sweep)).search


@pytest.mark.full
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
    finished = {run: summary(run) for run in Path("in? 100%").glob("trial=*")}
    outcome = cli("resume", "in? 100%", "hydra.sweeper.n_trials=4")
    assert outcome.status == 0 and Path("in? 100%/study.db").exists()
    assert len(finished) == 4 and all(summary(run) == before for run, before in finished.items())
    assert cli(*search, "hydra.sweeper.n_trials=4", "out=whole").status == 0
    assert statuses("in? 100%") == statuses("whole") and len(statuses("whole")) == 8

    (line,) = [line for line in outcome.err.splitlines() if line.startswith("  rlrun ")]
    assert cli(*shlex.split(line)[1:], "out=winner").status == 0
    groups = json.loads(cli("compare", "whole", "--json").out)["groups"]
    assert summary("winner")["eval_return"] == groups[0]["mean"] and groups[0]["seeds"] == 2


@pytest.mark.full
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


@pytest.mark.full
@quick_on("ppo", "dqn")
def test_without_ranges_the_built_in_space_is_searched_from_the_defaults(algo, cli):
    arguments = "Drift", f"algo={algo}", "steps=64", "algo.gamma=0.5"
    options = "hydra.sweeper.n_trials=1", "hydra.sweeper.prune=false"
    assert cli(*OPTUNA, *small(*arguments), *options, "seed=1", "out=search").status == 0
    space = search_of("search")["space"]
    assert "algo.lr" in space and not {"algo.gamma", "algo.rollout_steps"} & space.keys()
    assert algo != "ppo" or "algo.init_log_std" not in space  # The actions are discrete.
    assert_same_training("search/trial=0,seed=1", train(*arguments, "seed=1"))


@pytest.mark.parametrize(("goal", "sign"), [("max", 1), ("min", -1)])
def test_a_trial_is_pruned_by_its_present_stage(goal, sign):
    def is_pruned(scores, completed=([1, 4, 9], [2, 5, 9], [3, 6, 9])):
        trials = [{"state": "COMPLETE", "scores": [sign * score for score in each]} for each in completed]
        trials.append({"state": "RUNNING", "scores": [sign * score for score in scores]})
        return should_prune({"config": {"eval": {"goal": goal}}, "trials": trials}, len(completed))

    assert is_pruned([1]) and is_pruned([8, 4])
    assert not is_pruned([2]) and not is_pruned([2, 5]) and not is_pruned([0], completed=[[3, 6, 9]] * 2)


@pytest.mark.full
@pytest.mark.parametrize("goal", ["max", pytest.param("min", marks=pytest.mark.full)])
def test_poor_trials_are_pruned_and_the_winner_is_confirmed_and_written_down(goal, cli):
    Path("mine/search").mkdir(parents=True)
    Path("mine/algo").mkdir()
    Path("mine/algo/peaked.yaml").write_text("defaults: [ppo, _self_]\nepochs: 1")
    Path("mine/search/peaked.yaml").write_text("env.kwargs.x: interval(0,5)")
    Path("mine/presets/tuned").mkdir(parents=True)
    Path("mine/presets/tuned/peaked.yaml").write_text("all: {env: {kwargs: {x: 1.5}}}")
    arguments = "-cd", "mine", *small("Peak", "algo=peaked", f"eval.goal={goal}")
    options = "hydra.sweeper.n_trials=6", "hydra.sweeper.confirm_seeds=2"
    outcome = cli(*OPTUNA, *arguments, *options, "seed=1", "out=search")
    assert outcome.status == 0, outcome.err

    search, sign = search_of("search"), {"max": 1, "min": -1}[goal]
    complete = []
    for number, trial in enumerate(search["trials"]):
        (run,), score = Path("search").glob(f"trial={number},*"), sign * trial["scores"][0]
        is_poor = len(complete) >= 3 and score < statistics.median(complete)
        assert (trial["state"], summary(run)["step"]) == (("PRUNED", 64) if is_poor else ("COMPLETE", 256))
        complete += [] if is_poor else [score]
    assert 3 <= len(complete) < 6

    confirmation = search["confirmation"]
    assert confirmation["defaults"] == [-(1.5**2)] * 2 and not set(confirmation["seeds"]) & {1}
    assert confirmation["winner"] == [sign * max(complete)] * 2
    lead = formatted(abs(confirmation["winner"][0] - confirmation["defaults"][0]))
    assert f" by {lead} (95% interval {lead} to {lead}), but two seeds can agree by luck" in outcome.err
    episode_seeds = {
        kind: {RunFolder(run).config()["eval"]["seed"] for run in Path("search").glob(f"{kind}=*")}
        for kind in ("trial", "confirm")
    }
    assert episode_seeds == {"trial": {0}, "confirm": {1001}}
    command = re.search("experiment file: rlrun (.*)", outcome.err)[1]
    assert cli(*shlex.split(command), "seed=1", "out=again").status == 0
    assert_same_training("again", next(Path("search").glob(f"trial={confirmation['trial']},*")))  # stages and all
    study = optuna.load_study(study_name="rlrun", storage="sqlite:///search/study.db")
    assert study.best_trial.number == confirmation["trial"]


@pytest.mark.full
def test_a_resumed_search_retries_its_failed_jobs(cli):
    arguments = *small("FailsOnce", "steps=64"), "algo.epochs=range(1,3)", "seed=1,2", "hydra.sweeper.n_trials=1"
    assert cli(*OPTUNA, *arguments, "out=search").status == 1
    assert cli("resume", "search").status == 0 and list(statuses("search").values()) == ["finished"] * 2
    assert [(each["state"], each["scores"]) for each in search_of("search")["trials"]] == [("COMPLETE", [1])]


def test_no_trial_starts_after_the_time_limit(cli):
    arguments = *small("Cue", "steps=64"), "algo.epochs=range(1,3)", "seed=1", "hydra.sweeper.max_minutes=1e-9"
    assert cli(*OPTUNA, *arguments, "out=search").status == 0 and len(statuses("search")) == 1


class Killed(BaseException):
    pass


@pytest.mark.full
@pytest.mark.parametrize("write", [2, *(pytest.param(each, marks=pytest.mark.full) for each in (1, 3, 4, 5, 6, 8))])
def test_a_kill_during_any_write_of_the_searchs_state_loses_no_trial(write, cli, monkeypatch):
    arguments = *OPTUNA, *small("Peak", "steps=64", "algo.epochs=1"), "env.kwargs.x=interval(0,5)", "seed=1"
    arguments += "hydra.sweeper.n_trials=2", "out=search"
    replace, writes = Path.replace, []

    def replace_until_killed(partial, path):
        writes.extend([path] * (path.name in ("sweep.json", "study.db")))
        if len(writes) >= write and threading.current_thread() is threading.main_thread():
            raise Killed
        return replace(partial, path)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", replace_until_killed)
        cli(*arguments)
    assert cli(*arguments).status == 0
    assert [each["state"] for each in search_of("search")["trials"]] == ["COMPLETE"] * 2 and len(
        statuses("search")
    ) == 2


@pytest.mark.parametrize("is_half_made", [False, True])
def test_a_search_of_format_1_goes_on_from_its_study_file(is_half_made, cli):
    shutil.copytree(TESTS / "fixtures/format-1-sweeps/search", "search")
    before = statuses("search")
    if is_half_made:
        Path("search/study.db").unlink()
        with sqlite3.connect("search/study.db") as database:
            database.execute("CREATE TABLE version_info (version_info_id INTEGER)")
    outcome = cli("resume", "search", "hydra.sweeper.n_trials=3")
    assert outcome.status == 0 and outcome.err.count("Training ppo") == 1, outcome.err
    assert before.items() < statuses("search").items() and len(search_of("search")["trials"]) == 3
