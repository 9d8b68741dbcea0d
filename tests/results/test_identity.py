"""Which runs are seeds of one experiment."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from helpers import full, summary, train
from own_code import edit, train_maze, write_project
from tiny_envs import Constant

from rlrun.runs.objects import Description


@pytest.fixture
def compared(cli):
    def compare(*arguments):
        result = json.loads(cli("compare", *arguments, "--json").out)
        return sorted(sorted(Path(run).name for run in each["runs"]) for each in result["groups"]), str(result)

    return compare


def as_if_older(run):
    newer = ("code_meanings", "given", "stretches", "init_from_experiment", "probe", "eval_probe")
    Path(run, "summary.json").write_text(
        json.dumps({key: each for key, each in summary(run).items() if key not in newer})
    )


@pytest.mark.parametrize("oddity", ["part=null", *map(full, ["part=reward", "part=observation", "scale=1e-6"])])
def test_a_safeguard_parts_newer_runs_from_older_ones_only_if_it_acted(oddity, compared):
    common = ["judged_envs:Glitch-v0", f"env.kwargs.{oddity}", "env.num_envs=1", "env.probe=false"]
    train(*common, "eval.seed=null", "algo.robust_statistics=false", "env.keep_precision=false", "out=runs/old")
    train(*common, "seed=1", "out=runs/new")
    groups, said = compared("runs")
    if oddity == "part=null":
        assert groups == [["new", "old"]]
    else:
        assert groups == [["new"], ["old"]] and "the default or the meaning of algo.robust_statistics has" in said
        assert compared("runs", "pool=algo.robust_statistics")[0] == [["new", "old"]]


def test_an_edit_makes_another_experiment_and_a_comment_does_not(compared):
    write_project()
    train_maze("seed=1", "out=runs/a")
    edit("maze/rewards.py", "STEP = 1", '"""Rewards."""\n\nSTEP = 1  # for each step')
    train_maze("seed=2", "out=runs/b")
    edit("maze/rewards.py", "STEP = 1", "STEP = 5")
    train_maze("seed=3", "out=runs/c")
    for older in "abc":
        groups, said = compared("runs")
        assert groups == [["a", "b"], ["c"]] and "their code differs (maze/rewards.py)" in said
        assert compared("runs", "pool=code")[0] == compared("runs", "pool=true")[0] == [["a", "b", "c"]]
        as_if_older(f"runs/{older}")
    assert compared("runs")[0] == [["a", "b"], ["c"]]


@pytest.mark.full
def test_an_edited_data_file_makes_another_experiment(compared):
    write_project()
    Path("maze/rewards.py").write_text("import pathlib\n\nSTEP = float(pathlib.Path('price').read_text())\n")
    for name, price in zip("abc", "112", strict=True):
        Path("price").write_text(price)
        edit("price", price, price)
        train_maze(f"seed={ord(name)}", f"out=runs/{name}", "env.probe=true")
    groups, said = compared("runs")
    assert groups == [["a", "b"], ["c"]] and "rewards differ" in said
    assert compared("runs", "pool=task")[0] == [["a", "b", "c"]]


@pytest.mark.full
def test_a_resume_that_changed_a_setting_makes_another_experiment(compared, cli):
    for name, first_rate in (("a", 0.001), ("b", 0.01)):
        train("Cue", "steps=64", f"algo.lr={first_rate}", f"seed={ord(name)}", f"out=runs/{name}")
        cli("resume", f"runs/{name}", "steps=128", "algo.lr=0.001")
    groups, said = compared("runs")
    assert groups == [["a"], ["b"]] and "resumed.algo.lr=0.01 until step 64" in said
    assert compared("runs", "pool=resumed")[0] == [["a", "b"]]
    assert "Did you mean resumed?" in cli("compare", "runs", "pool=resume").err


class Decay:
    def __init__(self, rate, log):
        self.rate, self.log, self.calls = rate, log, 0

    def on_update(self, run):
        self.calls += 1
        self.log.append(run.step)


@pytest.mark.full
def test_objects_from_python_count_by_their_arguments(compared):
    log = []
    reused = Decay(0.5, log)
    cases = {"a": (2, reused), "b": (2, reused), "c": (3, reused), "d": (2, Decay(0.9, log))}
    for name, (length, callback) in cases.items():
        train_maze(f"seed={ord(name)}", f"out=runs/{name}", env=partial(Constant, length=length), callbacks=[callback])
    groups, said = compared("runs")
    assert groups == [["a", "b"], ["c"], ["d"]] and "given.env.length=3" in said and "given.Decay.rate=0.9" in said


def test_a_scripts_factory_is_described_by_what_it_runs_and_reads():
    def facts(script):
        exec(script, names := {"__name__": "__main__"})
        return Description({"env": names["make"]}).facts

    script = "SIZE = 5\nseed = 1\nclass Env:\n  def step(self): return 'left', SIZE\nmake = lambda: Env(seed, 'hush')"
    for old, new in (("seed = 1", "seed = 2  # and\nOTHER = 3"), ("self): ", "self):\n    'What.'\n    ")):
        assert facts(script.replace(old, new)) == facts(script)
    for old, new in (("5", "6"), ("left", "right"), ("hush", "other")):
        assert facts(script.replace(old, new)) != facts(script)
    reading = "import argparse\nargs = argparse.Namespace(size=5, out='a')\nmake = lambda: dict(size=args.size)"
    assert facts(reading) == facts(reading.replace("'a'", "'b'")) != facts(reading.replace("5", "6"))
    assert "hush" not in str(facts(script + "\nWORD = 'hush'\nmake = lambda: Env(WORD)"))


@pytest.mark.full
def test_seeds_that_were_fine_tuned_from_one_group_belong_together(compared):
    for name, rate in (("a", 0.001), ("b", 0.001), ("c", 0.01)):
        source = train("Cue", "steps=64", f"algo.lr={rate}", f"seed={ord(name)}", f"out=sources/{name}")
        train("Cue", "steps=64", f"seed={ord(name)}", f"init_from={source}", f"out=runs/{name}")
    shutil.copytree("runs", "older")
    for name in "ac":
        as_if_older(f"older/{name}")
    assert compared("older")[0] == [["a", "b"], ["c"]]
    shutil.rmtree("sources")
    groups, said = compared("runs")
    assert groups == [["a", "b"], ["c"]] and "sources/a and its other seeds" in said
