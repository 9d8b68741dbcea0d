"""A config says who set its values, and a repeated command is held to what the user asked for."""

import json
import re
from pathlib import Path

import pytest
import yaml
from helpers import small, summary

from rlrun.config.keys import flatten
from rlrun.config.reading import read_yaml, to_yaml

SHORT = small("Cue", "steps=64", "eval.episodes=0", "out=run")
SEARCH = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "algo.clip=interval(0.1,0.3)", "seed=1"]


def comments(text):
    found, sections = {}, []
    for indent, name, comment in re.findall(r"^( *)(\w+):.*?(?:  # (.*))?$", text, re.MULTILINE):
        sections[len(indent) // 2 :] = [name]
        found[".".join(sections)] = comment
    return {key: comment for key, comment in found.items() if comment}


def write_algo(text, base="ppo"):
    Path("mine/algo").mkdir(parents=True, exist_ok=True)
    Path("mine/algo/mine.yaml").write_text(f"defaults: [{base}]\n{text}")
    return ["-cd", "mine", "algo=mine"]


def test_cfg_names_the_file_or_argument_behind_each_value_that_is_no_default(cli):
    Path("job.yaml").write_text("env: Pong\nseed: 3\nlog_every: 5")
    arguments = [
        *write_algo("muon: true"),
        "-cp",
        ".",
        "-cn",
        "job",
        "seed=4",
        "algo.betas.0=0.5",
        "~algo.max_grad_norm",
    ]
    found = comments(cli(*arguments, "--cfg", "job").out)
    assert {key: origin for key, origin in found.items() if not origin.startswith("rlrun's")} == {
        "seed": "command line",
        "log_every": "job.yaml",
        "env.id": "job.yaml",
        "algo.name": "command line",
        "algo.muon": "mine/algo/mine.yaml",
        "algo.betas": "command line",
        "algo.max_grad_norm": "command line",
    }
    assert found["env.frame_stack"] == "rlrun's conf/family/atari.yaml"
    assert found["algo.lr"] == "rlrun's conf/presets/tuned/ppo.yaml, for image"
    assert found["algo.entropy_coef"] == "rlrun's conf/presets/tuned/ppo.yaml"
    assert comments(cli(*arguments, "--cfg", "job", "-p", "algo").out)["muon"] == "mine/algo/mine.yaml"

    plain, shown = (flatten(yaml.safe_load(cli(*each, "--cfg", "job").out)) for each in (["preset=none"], arguments))
    assert {key for key in shown if shown[key] != plain[key]} - {"preset"} <= found.keys()


@pytest.mark.parametrize("value", ["a # b", "a\nb\n", "a\u2028b", "é" * 200, [{"a": "b\nc"}, "d " * 99], {}, None])
def test_a_comment_changes_no_value(value):
    tree = {"first": value, "section": {"second": value, "third": 1}}
    text = to_yaml(tree, {"first": "a\nfile", "section.second": "another"})
    assert yaml.safe_load(text) == tree and "  # afile\nsection:" in text and "  # another\n  third: 1\n" in text


def test_the_stored_comments_follow_a_resume(cli):
    assert cli(*write_algo("muon: false"), *SHORT).status == cli("resume", "run", "steps=128").status == 0
    found = comments(Path("run/config.yaml").read_text())
    assert [found[key] for key in ("steps", "algo.muon", "eval.episodes")] == [
        "rlrun resume",
        "mine/algo/mine.yaml",
        "command line",
    ]


@pytest.mark.full
def test_a_sweeps_jobs_have_the_comments_too(cli):
    Path("job.yaml").write_text("hydra: {sweeper: {params: {algo.lr: '0.1,0.2', seed: '1,2'}}}")
    assert cli("-m", "-cn", "job.yaml", *SHORT, "seed=3").status == cli("resume", "run", "steps=128").status == 0
    found = comments(Path("run/algo.lr=0.2/config.yaml").read_text())
    assert [found[key] for key in ("algo.lr", "seed", "steps")] == ["job.yaml", "command line", "rlrun resume"]


def change_a_default(path):
    """As if the folder were from a release with other defaults."""
    if path.name == "config.yaml":
        path.write_text(re.sub(r"  epochs: \d+", "  epochs: 3", path.read_text()))
        path.with_name("summary.json").write_text(json.dumps(summary(path.parent) | {"status": "interrupted"}))
    else:
        path.write_text(re.sub(r'"epochs": \d+', '"epochs": 3', path.read_text()))


@pytest.mark.parametrize(
    ("mode", "file"),
    [
        ([], "config.yaml"),
        pytest.param(["-m", "seed=1,2"], "sweep.json", marks=pytest.mark.full),
        pytest.param(SEARCH, "sweep.json", marks=pytest.mark.full),
    ],
)
def test_a_repeated_command_is_refused_after_an_edit_but_not_after_a_change_of_defaults(mode, file, cli):
    command = [*write_algo("lr: 0.01"), *SHORT, "eval.episodes=1", *mode]
    assert cli(*command).is_clean and cli(*command).is_clean
    for edited, named in [("lr: 0.02\nmuon: true", ["algo.lr=0.01", "algo.muon=false"]), ("", ["algo.lr=0.01"])]:
        write_algo(edited)
        outcome = cli(*command)
        assert outcome.status == 2 and sorted(re.findall(r"algo\.\w+=[\w.]*\w", outcome.err)) == named

    write_algo("lr: 0.01", base="ppo_lstm")
    assert "holds a different" in cli(*command).err

    write_algo("# a remark\nlr: 1e-2")
    change_a_default(Path("run", file))
    outcome = cli(*command)
    assert outcome.status == 0 and "algo.epochs=3" in outcome.warnings[0]
    assert re.search(r'epochs"?: 3', Path("run", file).read_text())
    assert "with algo.epochs=3" in cli(*command, "algo.epochs=4").err


def test_a_default_in_the_users_own_class_is_theirs(cli):
    Path("own_default.py").write_text(
        "from rlrun.algos.ppo import PPO\nclass Mine(PPO):\n    class Settings(PPO.Settings):\n        knob: int = 1\n"
    )
    found = comments(cli(*write_algo("_target_: own_default.Mine"), "--cfg", "job").out)
    assert found["algo.knob"] == "the default in own_default.Mine"


@pytest.mark.parametrize("text", ["algo: SAC", "algo: {name: Sac}", "defaults: [{override /algo: SAC}]"])
def test_an_algorithms_name_may_be_in_any_case(text, cli):
    Path("job.yaml").write_text(text)
    calls = [["algo=sac"], ["algo=SAC"], ["algo.name=SAC"], ["-cn", "job.yaml"]]
    for number, call in enumerate(calls):
        Path(f"{number}.yaml").write_text(cli(*call, "env=Pendulum-v1", "--cfg", "job").out)
        assert read_yaml(Path(f"{number}.yaml")) == read_yaml(Path("0.yaml")) != {}
