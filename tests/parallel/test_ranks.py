"""Data-parallel learning, on two real CPU ranks."""

import contextlib
import shutil
from pathlib import Path

import pytest
import torch
from helpers import (
    TESTS,
    TORCHRUN,
    assert_same_training,
    checkpoint,
    free_port,
    identical,
    learner_and_collector,
    metrics,
    settings_for,
    started,
    summary,
    train,
)
from on_two_ranks import ONE_UPDATE

from rlrun.checks.resources import check_division
from rlrun.errors import UsageError
from rlrun.experience.segment import side_by_side

pytestmark = [pytest.mark.xdist_group("ranks"), pytest.mark.full]

ALGORITHMS = ["ppo", "dqn", "ppo_lstm", "ppo_gnn", "a2c", "sac", "dreamer"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder in which on_two_ranks.py has run. That ends with the death of a rank."""
    folder = tmp_path_factory.mktemp("ranks")
    script = TESTS / "support/on_two_ranks.py", *ALGORITHMS
    with contextlib.chdir(folder):
        train("Drift", "algo=dqn", "out=alone")
        with started(f"--master-port={free_port()}", *script, program=TORCHRUN) as process:
            assert process.wait(240) == 1 and Path("killed").exists(), process.log.read_text()
    return folder


def ranks_of(runs, name):
    return [torch.load(runs / f"{name}.rank-{rank}.pt", weights_only=False) for rank in (0, 1)]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_weights_and_normalisers_stay_identical_and_a_resume_is_exact(algo, runs):
    first, second = ranks_of(runs, algo)
    assert identical(first["after"], second["after"]) and not identical(first["before"], first["after"])
    assert_same_training(runs / algo, runs / f"{algo}-halves")
    assert [row["step"] for row in metrics(runs / algo)] == [64, 128, 192, 256]


def test_all_ranks_have_one_discount_and_one_novelty_weight(runs):
    first, second = (each["algorithm"]["rollouts"] for each in checkpoint(runs / "sparse")["collector"]["ranks"])
    assert identical(first["bonus"], second["bonus"]) and 0 < first["bonus"]["weight"] < 0.1
    assert first["horizon"] == second["horizon"] and first["horizon"]["endings"] > 0


def test_an_update_equals_that_of_one_process_on_the_joined_batch(runs):
    first, second = ranks_of(runs, "one-update")
    assert not identical(first["segment"].action, second["segment"].action)
    alone, _ = learner_and_collector("Drift", *ONE_UPDATE, envs=4)
    alone.policy.load_state_dict(first["before"])
    alone.update(side_by_side([first["segment"], second["segment"]]), progress=0)
    # A normaliser holds its first rows in the order that they came in, which no statistic depends on.
    actual, expected = (
        {name: each.sort(0).values if name.endswith(".sample") else each for name, each in weights.items()}
        for weights in (first["after"], alone.policy.state_dict())
    )
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def test_there_is_one_folder_and_one_wandb_run(runs):
    (run,) = (runs / "runs").iterdir()
    assert {Path((runs / f"folder-{rank}").read_text()) for rank in (0, 1)} == {run}
    assert len(list(run.glob("wandb/offline-run-*"))) == 1 and summary(run)["ranks"] == 2


def test_ranks_agree_on_early_stops(runs):
    first, second = ranks_of(runs, "early-stop")
    assert identical(first["after"], second["after"])
    assert 4 * 4 < checkpoint(runs / "early-stop")["algorithm"]["optimizer"]["steps"][0] < 4 * 8 * 4
    assert summary(runs / "target")["status"] == "finished" and summary(runs / "target")["step"] < 1000


def test_a_signal_to_one_rank_stops_both_and_loses_nothing(runs):
    assert "Interrupted at step 128" in (runs / "stopped/train.log").read_text()
    assert_same_training(runs / "stopped", runs / "ppo")


def test_a_rank_that_fails_or_dies_fails_the_run(runs):
    assert "rank 1 failed: ZeroDivisionError" in summary(runs / "failed")["error"]
    assert "another rank has ended" in summary(runs / "killed")["error"]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_run_goes_on_with_another_number_of_ranks(algo, runs, cli):
    assert (summary(runs / "alone")["step"], summary(runs / "alone")["ranks"]) == (320, 2)
    outcome = cli("resume", shutil.copytree(runs / algo, "copy"), "steps=320")
    assert outcome.status == 0 and "divided among processes in another way" in outcome.err


@pytest.mark.parametrize(
    ("override", "words"),
    [("env.num_envs=5", "Use 6"), ("algo.batch_size=7", "Use 8"), ("algo=a3c", "workers=0"), ("device=cuda:0", "own")],
)
def test_what_ranks_cannot_divide_is_refused(override, words, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words):
        check_division(settings_for("Drift", override))
