"""`rlrun eval` on many runs, and what it stores and records."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import full, train

import rlrun
from rlrun.evaluation import evaluator
from rlrun.evaluation.stored import read_evaluations
from rlrun.runs.folder import RunFolder


def stored(run, name):
    evaluations = read_evaluations(RunFolder(Path(run)), name)
    return [(each.settings, [episode["return"] for episode in each.episodes]) for each in evaluations]


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def runs(shared_run):
    return [shutil.copytree(shared_run("Constant"), f"runs/{name}") for name in ("a", "more/b", "z")]


def test_lists_of_values_are_stored_in_each_run_and_a_broken_run_loses_no_other(runs, cli):
    shutil.rmtree("runs/more/b/checkpoints")
    outcome = cli("eval", "runs", "-m", "env.kwargs.length=2,3", "episodes=2", "name=stress", "--json")
    assert outcome.status == 1 and "2 of 6 evaluations failed, in runs/more/b" in outcome.err
    results = json.loads(outcome.out)
    assert [each.get("eval_return") for each in results] == [2, 3, None, None, 2, 3]
    assert "there is no checkpoint" in results[2]["error"]
    expected = [({"eval.env.kwargs.length": length}, [length] * 2) for length in (2, 3)]
    assert stored("runs/a", "stress") == stored("runs/z", "stress") == expected

    outcome = cli("eval", "runs/a", "name=stress", "checkpoint=best", "episodes=1", "--json")
    assert json.loads(outcome.out)["returns"] == [5]
    assert stored("runs/a", "stress") == [({"checkpoint": "best"}, [5])]
    assert len(list(Path("runs/a/evaluations").glob("stress*.csv"))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs", "name=final"], "taken by an evaluation that training stores"),
        (["runs", "name=../up"], "it names a file"),
        (["runs", "env.kwargs.length=2,3"], "Add -m"),
        (["runs", "-m", "name=a,b"], "name takes one value"),
        (["runs", "env.num_env=2"], "Did you mean env.num_envs?"),
        (["runs", "record=steps.csv"], "is for one evaluation"),
        (["runs/a", "record=steps.txt"], "should end in .csv or .npz"),
        (["runs/a/checkpoints"], "is not a run, and holds none"),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, message, runs, cli):
    outcome = cli("eval", *arguments)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.parametrize("workers", [0, full(1)])
def test_record_writes_each_step_in_the_envs_own_units(workers, cli):
    run = rlrun.train(
        ["algo=scripted", "algo.policy=rules:copy", "env=rules:Ledger-v0", "env.ignore=[note]", "steps=1"]
    )
    assert cli("eval", run, "episodes=2", "record=out/steps.csv", f"env.workers={workers}").status == 0
    steps = rows("out/steps.csv")
    assert [(row["episode"], row["step"]) for row in steps] == [(episode, step) for episode in "01" for step in "012"]
    last = steps[-1]
    assert last.pop("observation.price") == last.pop("action.0") != steps[0]["action.0"]
    assert last == {
        **{"episode": "1", "step": "2", "observation.day": "3", "observation.note": "calm", "action.1": "3"},
        **{"reward": "2.0", "terminated": "1", "truncated": "0", "info.costs.fee": "0.25", "info.mood": "so, so"},
    }
    (final,) = read_evaluations(RunFolder(run))
    numbers = [name for name in steps[0] if name not in ("observation.note", "info.mood")]
    assert rows(final.steps_file) == [{name: row[name] for name in numbers} for row in steps[:3]]


def test_the_stored_steps_are_bounded_and_have_no_images(monkeypatch):
    monkeypatch.setattr(evaluator, "PREVIEW_STEPS", 3)
    (final,) = read_evaluations(RunFolder(rlrun.train(["algo=random", "env=PixelReach-v0", "eval.episodes=1"])))
    steps = rows(final.steps_file)
    assert len(steps) == 3 < final.episodes[0]["length"]
    assert {name.partition(".")[0] for name in steps[0]} - {"info"} == {
        *("episode", "step", "action", "reward", "terminated", "truncated")
    }


@pytest.mark.full
def test_a_networks_recorded_actions_are_those_of_its_agent(cli):
    run = train("Pendulum-v1", "steps=1", "eval.episodes=0")
    assert cli("eval", run, "episodes=1", "eval.max_steps=5", "record=steps.csv").status == 0
    steps = rows("steps.csv")
    observations = [[float(row[f"observation.{index}"]) for index in range(3)] for row in steps]
    assert rlrun.load(run).act(observations)[:, 0] == pytest.approx([float(row["action"]) for row in steps], abs=1e-6)
