"""algo=bc, on data and with a teacher."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import assert_same_training, checkpoint, full, metrics, small, summary, train

import rlrun

CLONE = "algo=bc", "algo.net.hidden=[32]", "algo.batch_size=32", "algo.lr=2e-2", "eval.episodes=10"
GRAPH = "algo.net.graph={units:16,message_units:16,rounds:1,edge_features:true,node_actions:true}"


def scripted(env, rule, *overrides):
    return train(env, "algo=scripted", f"algo.policy=taught_envs:{rule}", *overrides)


def recorded(cli, env, rule, *overrides, name="logs.npz"):
    assert cli("eval", scripted(env, rule, *overrides), f"record={name}").status == 0
    return f"data={name}"


@pytest.mark.parametrize(
    ("env", "rule", "best", "overrides"),
    [
        ("Mixed", "mixed", 4, ["env=taught_envs:Mixed-v0", "steps=150"]),
        full("Marked", "marked", 1, ["steps=150", "algo.net.convs=[[8,8,8]]", "algo.lr=2e-3"]),
        full("Pointed", "pointed", 1, ["steps=100", GRAPH]),
        full("Recall", "Remember", 1, ["steps=100", "algo.net.lstm=16"]),
    ],
)
def test_a_rule_is_cloned_in_every_kind_of_space(env, rule, best, overrides, cli):
    data = recorded(cli, env, rule, *(each for each in overrides if each.startswith("env")))
    run = train(env, *CLONE, data, *overrides)
    assert summary(run)["eval_return"] == best
    assert metrics(run)[-1]["loss/held_out"] < metrics(run)[0]["loss/held_out"] / 2


@pytest.mark.full
def test_the_held_out_loss_tells_learning_by_heart():
    generator = np.random.default_rng(0)
    noise = {"observations": generator.normal(size=(60, 20)), "actions": generator.integers(2, size=60)}
    np.savez("noise.npz", **noise, timeouts=np.arange(60) % 2)
    last = metrics(rlrun.train([*CLONE, "data=noise.npz", "steps=100", "log_every=25"]))[-1]
    assert last["loss/imitation"] < 0.1 < 1 < last["loss/held_out"]


def test_without_an_env_there_is_a_policy_and_no_score(cli):
    observations = np.linspace(-1, 1, 200)[:, None] * [1, 1, 8]
    np.savez("logs.npz", observations=observations, actions=0.5 + observations[:, :1])
    assert cli("algo=bc", "data=logs.npz", "steps=101", "algo.held_out=0", "out=run").is_clean
    assert (summary("run")["step"], summary("run")["eval_return"], summary("run")["eval_score"]) == (101, None, None)
    assert rlrun.load("run").act([0.5, 0.5, 4]) == pytest.approx([1], abs=0.1)
    assert "Add env=ID" in cli("eval", "run").err
    assert json.loads(cli("eval", "run", "env=Pendulum-v1", "episodes=1", "--json").out)["eval_return"] < 0
    assert "the observations differ" in cli("eval", "run", "env=MountainCarContinuous-v0").err


@pytest.mark.full
def test_a_clone_is_exported(cli, quick_export):
    run = rlrun.train([*CLONE, recorded(cli, "Cue", "cue"), "steps=50"])
    assert cli("export", run, "out=clone.onnx").status == 0
    (actions,) = onnxruntime.InferenceSession("clone.onnx").run(None, {"observation": np.float32([[0], [1]])})
    assert actions.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("env", "teacher", "student"),
    [
        ("Hinted", ["algo=scripted", "algo.policy=taught_envs:hint"], ["env.ignore=[hint]"]),
        full("Hinted", ["env.ignore=[echo]"], ["env.ignore=[hint]", "env.workers=1"]),
        full("Hinted", ["env.ignore=[echo]"], ["env.privileged=[hint]"]),
        full("Cue", ["algo=scripted", "algo.policy=taught_envs:cue"], ["env.wrappers=[taught_envs.Flipped]"]),
        full("Cue", [], ["env.wrappers=[taught_envs.Flipped]", "env.frame_stack=2"]),
        full("Recall", ["algo=scripted", "algo.policy=taught_envs:Remember"], ["algo.net.lstm=16", "steps=768"]),
    ],
)
def test_a_student_learns_from_a_teacher_that_sees_what_it_does_not(env, teacher, student):
    own = ["env=taught_envs:Hinted-v0", "env.probe=false"] if env == "Hinted" else []
    teacher = train(env, *own, *teacher, *([] if "algo=scripted" in teacher else ["algo.lr=1e-2", "steps=512"]))
    assert summary(teacher)["eval_return"] == 1
    assert summary(train(env, *own, *CLONE, f"teacher={teacher}", *student))["eval_return"] == 1


@pytest.mark.full
def test_what_cannot_work_is_refused(cli):
    teacher, data = f"teacher={scripted('Cue', 'cue')}", recorded(cli, "Cue", "cue")
    wrapped = f"teacher={scripted('Cue', 'cue', 'env.wrappers=[taught_envs.Flipped]')}"
    for env, arguments, message in [
        ("Cue", ["algo=bc"], "Add data=PATH or teacher=RUN"),
        ("Cue", ["algo=ppo", teacher], "teacher= is for algo=bc"),
        ("Cue", ["algo=dreamer", data], "can't learn from data="),
        ("Numbered", ["algo=bc", teacher], "reads observation [1], which neither this env"),
        ("Cue", ["algo=bc", wrapped], "sees its env through taught_envs.Flipped"),
        ("Masked", ["algo=bc", teacher], "the actions differ"),
    ]:
        outcome = cli(*small(env, *arguments, "out=run"))
        assert outcome.status == 2 and message in outcome.err and not Path("run").exists()
    assert "learns in an env" in cli("algo=ppo", data).err


@pytest.mark.parametrize("memory", ["null", full(8)])
def test_cloning_resumes_exactly_and_only_on_the_same_data(memory, cli):
    arguments = "Drift", *CLONE, recorded(cli, "Drift", "towards_zero"), f"algo.net.lstm={memory}", "eval.episodes=0"
    arguments += "algo.sequence_length=4", "schedule_steps=12"
    halves, whole = train(*arguments, "steps=5"), train(*arguments, "steps=12")
    shutil.move("logs.npz", "moved.npz")
    recorded(cli, "Drift", "towards_zero", "env.time_limit=3")
    outcome = cli("resume", halves, "steps=12")
    assert outcome.status == 2 and "is not the one that" in outcome.err and summary(halves)["status"] == "finished"
    assert cli("resume", halves, "steps=12", "data=moved.npz").is_clean
    assert_same_training(halves, whole)


@pytest.mark.full
@pytest.mark.parametrize("teacher", [["algo=ppo_lstm"], ["algo=scripted", "algo.policy=taught_envs:Remember"]])
def test_a_stop_within_a_rollout_keeps_the_teachers_memory(teacher, cli):
    stop = "env.kwargs.marker=marker", "env.kwargs.fault_at=21"
    arguments = small("Drift", *CLONE, f"teacher={train('Drift', *teacher)}", "algo.net.lstm=8", *stop)
    Path("marker").touch()
    assert cli(*arguments, "out=stopped").status == 128 + signal.SIGTERM
    assert len(checkpoint("stopped")["collector"]["unfinished"]) == 5
    assert cli("resume", "stopped").status == cli(*arguments, "out=whole").status == 0
    assert_same_training("stopped", "whole")


def test_runs_are_pooled_by_what_their_data_hold(cli):
    def clone(name, seed):
        train("Cue", *CLONE, f"data={name}", "steps=1", "eval.episodes=1", f"seed={seed}", f"out=all/{seed}")

    recorded(cli, "Cue", "cue")
    clone("logs.npz", 1)
    clone(shutil.copy("logs.npz", "copy.npz"), 2)
    np.savez("logs.npz", observations=np.zeros(4), actions=np.ones(4))
    clone("logs.npz", 3)
    groups = json.loads(cli("compare", "all", "--json").out)["groups"]
    assert sorted(group["seeds"] for group in groups) == [1, 2]


@pytest.mark.full
def test_a_sweep_takes_several_data_sets_and_none(cli):
    recorded(cli, "Cue", "cue"), recorded(cli, "Cue", "cue", name="minari")
    arguments = small("Cue", "algo.cloning_updates=5", "steps=64")
    assert cli("-m", *arguments, "algo=ppo,random", "data=null,logs.npz,minari", "out=sweep").status == 0
    assert len(json.loads(cli("compare", "sweep", "--json").out)["groups"]) == 4


@pytest.mark.full
def test_in_a_sweep_the_teacher_goes_to_the_clone_alone():
    teacher = scripted("Cue", "cue")
    sweep = rlrun.train(["-m", *small("Cue", "steps=64"), "algo=bc,ppo", f"teacher={teacher}"])
    assert ["digests" in summary(sweep / f"algo={algo}") for algo in ("bc", "ppo")] == [True, False]


@pytest.mark.full
def test_memory_reaches_back_beyond_one_sequence():
    """The cue stays in view for a while, which teaches the memory to hold it. Later sequences have only their state."""
    cues = np.repeat([[-1], [1]] * 10, 12, axis=1)
    shown = cues * (np.arange(12) < np.tile([1, 1, 3, 3], 5)[:, None])
    np.savez(
        "logs.npz",
        observations=np.float32(shown.ravel()),
        actions=(cues > 0).ravel(),
        timeouts=np.arange(240) % 12 == 11,
    )
    agent = rlrun.load(rlrun.train([*CLONE, "data=logs.npz", "steps=200", "algo.net.lstm=8", "algo.sequence_length=4"]))
    for cue in (-1, 1):
        agent.reset()
        assert [agent.act(cue * (time == 0)) for time in range(12)] == [cue > 0] * 12
    assert metrics(next(Path("runs").iterdir()))[-1]["loss/imitation"] < 0.05
