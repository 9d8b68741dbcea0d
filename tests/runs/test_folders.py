import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TESTS, checkpoint, identical, metrics, play, small, summary, train
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rlrun
from rlrun.algos.ppo import PPO
from rlrun.errors import RunError
from rlrun.runs import checkpoints
from rlrun.runs.files import locked


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_folder_holds_what_the_manual_says():
    run = train("CartPole-v1", "checkpoint.every_seconds=0", "checkpoint.keep_every=128")
    assert run.parent == Path("runs").absolute() and run.name.startswith("ppo-CartPole-v1-seed0-")
    assert sorted(path.name.replace("0" * 9, "") for path in (run / "checkpoints").iterdir()) == [
        *("best.pt", "policy-128.pt", "policy-256.pt", "step-192.pt", "step-256.pt")
    ]
    outcome, last_row = summary(run), metrics(run)[-1]
    assert (outcome["status"], outcome["step"], outcome["eval_episodes"], outcome["threads"]) == ("finished", 256, 2, 1)
    assert outcome["eval_return"] == last_row["eval/return"] and outcome["versions"]["torch"] == torch.__version__
    assert {"step", "seconds", "train/return", "loss/policy", "speed/steps_per_second"} <= last_row.keys()
    assert "Finished at step 256" in (run / "train.log").read_text()


def test_stop_at_return_waits_for_twenty_episodes():
    assert summary(train("Constant", "stop_at_return=5", "steps=1e5"))["step"] == 128


def test_a_run_that_reached_its_target_is_extended_only_without_it(cli):
    run = train("Constant", "stop_at_return=5")
    before = contents(run)
    for change in ("steps=320", "stop_at_return=4"):
        outcome = cli("resume", run, change)
        assert outcome.status == 2 and "stop_at_return=null" in outcome.err and contents(run) == before
    assert cli("resume", run, "stop_at_return=null").status == 0 and summary(run)["step"] == 256
    assert "steps=N" in cli("resume", run, "stop_at_return=9").err


def test_another_run_or_other_files_are_never_overwritten(cli):
    train("Cue", "out=run")
    before = contents("run")
    outcome = cli(*small("Cue", "out=run", "seed=1"))
    assert outcome.status == 2 and "different run, with seed=0" in outcome.err
    assert "different run" in cli(*small("Cue", "out=run", "schedule_steps=999")).err
    assert "already finished" in cli(*small("Cue", "out=run")).err
    assert contents("run") == before
    Path("notes").mkdir()
    Path("notes/config.yaml").write_text("mine")
    assert cli(*small("Cue", "out=notes")).status == 2 and Path("notes/config.yaml").read_text() == "mine"


def test_two_processes_cannot_write_one_run(cli):
    run = train("Cue")
    with locked(run):
        outcome = cli("resume", run, "steps=512")
    assert outcome.status == 2 and "another process" in outcome.err


def test_a_run_killed_before_its_first_checkpoint_starts_again(cli):
    run, whole = train("Drift"), train("Drift")
    shutil.rmtree(run / "checkpoints")
    (run / "summary.json").write_text(json.dumps(summary(run) | {"status": "running", "step": 0}))
    assert cli("resume", run).status == 0 and identical(checkpoint(run)["policy"], checkpoint(whole)["policy"])


def test_an_extension_at_a_rate_of_zero_is_refused_with_a_way_out(cli):
    run = train("Cue", "algo.anneal_lr_to=0")
    outcome = cli("resume", run, "steps=512")
    assert outcome.status == 2 and "schedule_steps=512" in outcome.err
    assert cli("resume", run, "steps=512", "schedule_steps=512").status == 0
    assert summary(run)["step"] == 512 and metrics(run)[-1]["train/lr"] > 0
    assert cli("resume", run, "steps=64").status == cli("resume", run, "algo.lr=1").status == 2


@pytest.mark.full
def test_a_run_remembers_its_thread_count(cli, monkeypatch):
    monkeypatch.setattr("rlrun.training.launch.choose_threads", lambda *_: 2)
    run = train("Cue", "steps=64")
    monkeypatch.undo()
    used, update = [], PPO.update
    monkeypatch.setattr(PPO, "update", lambda *arguments: used.append(torch.get_num_threads()) or update(*arguments))
    assert "2 threads" in cli("resume", run, "steps=128").err and used == [2]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["Unrepeatable"], "not deterministic"),
        (["Endless", "checkpoint.max_replay_steps=9", "eval.episodes=0"], "longer than"),
    ],
)
def test_envs_that_cannot_be_restored_start_afresh_and_say_so(arguments, reason, cli):
    run = train(*arguments)
    outcome = cli("resume", run, "steps=320")
    assert outcome.status == 0 and "fresh episodes" in outcome.err and reason in outcome.err
    assert checkpoint(run)["algorithm"]["optimizer"]["steps"][0] == 5 * 8
    assert checkpoint(run)["collector"]["restarts"] == 1  # so the fresh episodes have seeds that weren't played


def test_loading_a_run_leaves_the_callers_random_numbers_alone(shared_run):
    run = shared_run("Drift", "algo=ppo")
    before = torch.get_rng_state()
    rlrun.load(run)
    assert torch.equal(torch.get_rng_state(), before)


def test_init_from_starts_with_another_runs_policy(cli):
    source = train("Cue", "steps=1024", "algo.lr=5e-3", "env.kwargs.offset=7")
    tuned = train("Cue", f"init_from={source}", "steps=64", "algo.lr=1e-9", "env.kwargs.offset=7", "eval.episodes=20")
    assert summary(tuned)["eval_return"] == 1
    assert "observations differ" in cli(*small("Counter", f"init_from={source}")).err
    assert "another network" in cli(*small("Cue", f"init_from={source}", "algo.net.hidden=[3]")).err


def test_init_from_refuses_another_function_of_the_same_shapes(cli):
    source = train("Cue", "steps=64", "algo.net.activation=relu")
    outcome = cli(*small("Cue", f"init_from={source}"))
    assert outcome.status == 2 and "add algo.net.activation=relu" in outcome.err


def test_a_resume_refuses_another_encoder_in_its_short_form(cli):
    outcome = cli("resume", train("Cue", "steps=64"), "steps=128", "algo.encoder=my.Encoder")
    assert outcome.status == 2 and "can't change" in outcome.err


STORED_RUNS = sorted([*TESTS.glob("fixtures/format-1/*"), *TESTS.glob("fixtures/format-1-newer-keys/*")])


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_of_format_1_loads_evaluates_and_resumes(stored, cli):
    shutil.copytree(stored, "moved")
    evaluated = json.loads(cli("eval", "moved", "episodes=2", "--json").out)
    assert evaluated["eval_return"] == pytest.approx(
        summary("moved")["eval_return"], rel=1e-3
    )  # CPUs round differently.
    assert play(rlrun.load("moved"))[1]
    assert cli("resume", "moved", "steps=320").status == 0
    assert [row["step"] for row in metrics("moved")] == [64, 128, 192, 256, 320]


def test_a_newer_format_is_refused(cli):
    run = train("Cue")
    checkpoints.write(max(run.glob("checkpoints/step-*")), {"format_version": 2})
    assert "format version 2" in cli("eval", run).err
    (run / "summary.json").write_text('{"format_version": 3}')
    outcome = cli("resume", run)
    assert outcome.status == 2 and "format version 3" in outcome.err and "upgrade" in outcome.err


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("planted"),)


@pytest.mark.parametrize("dump", [torch.save, pickle.dump])
def test_opening_a_run_unpickles_no_object(dump, cli):
    run = train("Cue")
    for path in run.glob("checkpoints/*"):
        with path.open("wb") as file:
            dump({"format_version": 1, "policy": Planted()}, file)
    assert cli("eval", run).status == cli("resume", run, "steps=512").status == 2
    assert not Path("planted").exists()


tensors = arrays(
    st.sampled_from([np.float32, np.int64, np.uint8, bool]),
    st.tuples(st.integers(0, 3)),
    elements=st.sampled_from([0, 1]),
)
plain = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    tensors,
    tensors.map(torch.from_numpy),
)
trees = st.recursive(
    plain,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(trees)
def test_any_plain_data_survives_saving(tree):
    checkpoints.write(Path("saved.pt"), {"tree": tree})
    assert identical(checkpoints.read(Path("saved.pt"))["tree"], tree)


def test_an_object_that_could_not_be_loaded_is_refused_when_saving():
    with pytest.raises(RunError, match=r"checkpoint.algorithm.cache is a set"):
        checkpoints.write(Path("saved.pt"), {"algorithm": {"cache": set()}})


@pytest.mark.full
def test_time_is_booked_to_what_took_it_and_carries_over_a_resume(cli):
    outcome = cli(*small("Drift", "env.kwargs.delay=0.002", "steps=128", "eval.episodes=1"), "out=run")
    first = summary("run")["seconds_in"]
    assert first.keys() == {"env", "acting", "update", "evaluation", "saving", "logging"}
    assert first["env"] > 128 * 0.002 and first["evaluation"] > 5 * 0.002
    assert sum(first.values()) < summary("run")["seconds"] and "Time " in outcome.err
    cli("resume", "run", "steps=192")
    assert metrics("run")[-1]["seconds_in/env"] > first["env"] + 64 * 0.002


@pytest.mark.full
def test_training_leaves_the_callers_arithmetic_and_imports_no_compiler():
    code = f"""
import sys, torch, rlrun
threads = torch.get_num_threads()
rlrun.train({small("Cue", "steps=64", "threads=2")})
assert torch.tensor(1e-40) * 1 > 0 and torch.get_num_threads() == threads and "torch._dynamo" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
