"""Callbacks, and the state of their own that they and envs keep."""

import shutil
from pathlib import Path

import pytest
from adapters import ChildInThisProcess
from helpers import ROOT, assert_same_training, checkpoint, identical, metrics, small, summary, train
from steered_envs import Harder

import rlrun
from rlrun.errors import RunError, Stopped, UsageError

LEVEL, CLIMBING = "steered_envs:Level-v0", "steered_envs:Climbing-v0"
SUBPROCESSES = ["env.workers=2", "eval.episodes=0"]
PLACES = [[], ["collector=ray"], ["algo.workers=1"]]


@pytest.fixture(autouse=True)
def workers_in_this_process(rollout_workers, monkeypatch):
    monkeypatch.setattr("rlrun.parallel.asynchronous.Child", ChildInThisProcess)


def harder(way):
    return f"callbacks=[{{_target_:steered_envs.Harder,way:{way}}}]"


class Witness:
    def __init__(self):
        self.seen = []

    def on_start(self, run):
        run.envs.set_attr("level", 7)
        self.seen.append(("start", run.step, run.progress))

    def on_update(self, run):
        self.seen.append(("update", run.step, run.progress))
        self.metrics, self.folder, self.policy = run.metrics, run.folder, run.policy

    def on_evaluation(self, run, result):
        self.seen.append(("evaluation", run.step, result["eval/level"]))
        if run.step == 128:
            run.stop()

    def on_end(self, run):
        self.seen.append(("end", run.step, run.envs.call("harder", by=3)))
        run.log({"mine/last": 5})


def test_a_callback_sees_each_stage_steers_the_first_episode_and_can_stop_the_run():
    witness = Witness()
    run = rlrun.train(small(LEVEL, "eval.every=128"), callbacks=[witness])
    assert witness.seen == [
        *(("start", 0, 0), ("update", 64, 0.25), ("update", 128, 0.5)),
        *(("evaluation", 128, 0), ("evaluation", 128, 0), ("end", 128, (10, 10, 10, 10))),
    ]
    first, last = metrics(run)
    assert first["train/return"] == pytest.approx(7 * first["train/length"]) and last["mine/last"] == 5
    assert witness.metrics["loss/value"] == last["loss/value"] and witness.metrics["train/level"] == 7
    assert witness.folder.samefile(run) and witness.policy.state_dict().keys() == checkpoint(run)["policy"].keys()
    assert (summary(run)["status"], summary(run)["step"]) == ("finished", 128)


@pytest.mark.parametrize(
    ("way", "place"),
    [("call", []), *(("set", each) for each in PLACES), pytest.param("call", SUBPROCESSES, marks=pytest.mark.full)],
    ids=str,
)
def test_commands_reach_the_envs_and_a_resume_is_exact(way, place, cli):
    levels = {"set": [10, 14, 18, 22], "call": [8, 16, 24, 32]}[way]
    arguments = small(LEVEL, harder(way), *place)
    Path("interrupt").touch()
    assert cli(*arguments, "out=run").status == 143
    outcome = cli("resume", "run")
    assert outcome.is_clean
    assert cli(*arguments, "out=whole").status == 0
    assert [row["levels"] for row in metrics("run")] == levels
    assert [row["train/return"] for row in metrics("run")] == [row["train/return"] for row in metrics("whole")]
    assert_same_training("run", "whole")


@pytest.mark.full
@pytest.mark.parametrize("place", PLACES, ids=str)
def test_an_envs_own_state_survives_a_resume(place, cli):
    halves = train(CLIMBING, "steps=128", "schedule_steps=256", *place)
    assert cli("resume", halves, "steps=256").is_clean
    assert_same_training(halves, train(CLIMBING, *place))


@pytest.mark.full
@pytest.mark.parametrize(("env", "callbacks"), [(CLIMBING, "callbacks=[]"), (LEVEL, harder("call"))])
def test_the_state_also_survives_a_resume_that_is_not_exact(env, callbacks, cli):
    run = train(env, callbacks, "steps=512")
    before = metrics(run)[-1]["train/level"]
    assert "fresh episodes" in cli("resume", run, "steps=768", "collector=ray").err
    assert metrics(run)[-1]["train/level"] > before + 5


def busy(arguments):
    return LEVEL, f"callbacks=[{{_target_:steered_envs.Busy,{arguments}}}]", "env.num_envs=2", "schedule_steps=96"


@pytest.mark.full
def test_a_resume_is_exact_after_any_number_of_calls_and_with_a_counter_in_a_callback(cli):
    run = train(*busy("calls:600"), "steps=64")
    assert cli("resume", run, "steps=96").status == 0
    assert (metrics(run)[-1]["level"], metrics(run)[-1]["updates"]) == (1800, 3)
    assert_same_training(run, train(*busy("calls:600"), "steps=96"))


def test_large_arguments_do_not_swell_a_checkpoint_and_a_resume_names_what_it_may_lack(cli):
    run = train(*busy("calls:20,size:10000"), "steps=64")
    assert max(path.stat().st_size for path in run.glob("checkpoints/*.pt")) < 1_500_000  # of 6,400,000
    told = cli("resume", run, "steps=96").err
    assert metrics(run)[-1]["level"] == 3 * sum(range(20))
    assert "not exact if the calls of the env's load add up" in told
    assert "not exact: the callback Busy did not get back its updates, tables" in told


@pytest.mark.full
def test_a_resume_names_a_callbacks_generator_which_no_checkpoint_holds(cli):
    run = train(LEVEL, "callbacks=[{_target_:steered_envs.Stages}]", "steps=64", "schedule_steps=128")
    assert "not exact: the callback Stages did not get back its stages" in cli("resume", run, "steps=128").err


def test_objects_from_python_get_their_state_back_and_are_missed_by_the_command_line(cli):
    arguments = small(LEVEL, "out=run")
    Path("interrupt").touch()
    with pytest.raises(Stopped):
        rlrun.train(arguments, callbacks=[Harder()])
    outcome = cli("resume", "run")
    assert outcome.status == 2 and "holds the state of the callback Harder" in outcome.err
    rlrun.train(arguments, callbacks=[Harder()])
    assert_same_training("run", rlrun.train(small(LEVEL), callbacks=[Harder()]))
    with pytest.raises(UsageError, match="name them in callbacks="):
        rlrun.train(["-m", *small(LEVEL, "seed=1,2")], callbacks=[Harder()])


def test_a_value_that_no_checkpoint_can_hold_reaches_the_env_and_the_resume_says_so(cli):
    class Give:
        def on_start(self, run):
            run.envs.set_attr("api_key", range(3))

    run = rlrun.train(small(LEVEL), callbacks=[Give()])
    assert metrics(run)[-1]["train/key_length"] == 3
    told = cli("resume", run, "steps=320").err
    assert "gave the env's api_key a value that a checkpoint can't hold" in told and "without the callback Give" in told


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("steered_envs.Hardr", "Did you mean Harder?"),
        ("{_target_:steered_envs.Harder,wai:1}", "unexpected keyword argument 'wai'"),
        ("{_target_:steered_envs.Harder,api_key:abcdefghij}", "callbacks.api_key looks like a secret"),
        ("steered_envs.Level", "Level has none of the methods on_start"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_before_there_is_a_folder(callback, message, cli):
    outcome = cli(*small(LEVEL, f"callbacks=[{callback}]"))
    assert outcome.status == 2 and message in outcome.err and not Path("runs").exists()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda run: run.log({"x": float("nan")}), RunError, "x is nan, and not a finite number"),
        (lambda run: run.envs.get_attr("levl"), AttributeError, "no attribute 'levl'. Did you mean level"),
        (lambda run: run.envs.set_attr("level", [1, 2]), ValueError, "2 values for 4 envs"),
    ],
)
def test_a_callbacks_mistake_is_named(action, error, message):
    with pytest.raises(error, match=message):
        rlrun.train(small(LEVEL), callbacks=[type("Wrong", (), {"on_start": staticmethod(action)})()])


def test_envs_that_are_a_rollout_ahead_are_out_of_reach(cli):
    outcome = cli(*small(LEVEL, harder("set"), "collector=ray", "collector.lag=1"))
    assert outcome.status == 2 and "Use collector.lag=0" in outcome.err


def test_a_secret_reaches_a_callback_and_no_file(monkeypatch):
    monkeypatch.setenv("MINE", "twelve-chars")
    run = train(LEVEL, "callbacks=[{_target_:steered_envs.Harder,api_key:'${oc.env:MINE}'}]")
    assert metrics(run)[-1]["key_length"] == 12
    assert not [path for path in run.rglob("*.*") if b"twelve-chars" in path.read_bytes()]


@pytest.mark.full
def test_the_example_curriculum_reaches_its_longest_corridor_across_a_resume(cli):
    shutil.copytree(ROOT / "examples", "mine")
    arguments = ["--config-dir=mine", "env=corridor:Corridor-v0", "eval.env.kwargs.length=6", "schedule_steps=3072"]
    arguments += ["callbacks=[{_target_:curriculum.Lengthen,longest:6}]", "algo.rollout_steps=32", "env.num_envs=8"]
    run = rlrun.train([*arguments, "steps=768"])
    assert 2 < metrics(run)[-1]["curriculum/length"] < 6 and cli("resume", run, "steps=3072").status == 0
    lengths = [row["curriculum/length"] for row in metrics(run)]
    assert lengths == sorted(lengths) and (lengths[-1], summary(run)["eval_return"]) == (6, -6)
    assert identical(checkpoint(run)["policy"], checkpoint(rlrun.train([*arguments, "steps=3072"]))["policy"])
