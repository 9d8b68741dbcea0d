import errno
import shutil
from pathlib import Path

import pytest
from helpers import assert_same_training, checkpoint, full, small, train

from rlrun.experience.replay import Replay
from rlrun.runs import checkpoints
from rlrun.runs.checkpoints import ShardFiles
from rlrun.runs.folder import RunFolder

EVERY_SEGMENT = ["algo=dqn", "algo.prioritized=true", "checkpoint.every_seconds=0"]


def stored_rows(run):
    spans = [path.stem.split("-")[1:] for path in Path(run).glob("checkpoints/replay/*")]
    return sum(int(stop) - int(start) for start, stop in spans)


@pytest.fixture
def writes(monkeypatch):
    """For each shard written to the run: its rows, and all rows on the disk after it."""
    seen, write = [], ShardFiles.write

    def record(self, rows, shard):
        write(self, rows, shard)
        seen.append((shard[1] - shard[0], stored_rows(self.folder.parent.parent)))

    monkeypatch.setattr(ShardFiles, "write", record)
    return seen


@pytest.mark.full
def test_a_save_writes_little_more_than_the_new_rows(writes):
    run = train("Drift", *EVERY_SEGMENT, "steps=2048", "algo.replay_size=800", "algo.rollout_steps=32")
    assert sum(rows for rows, _ in writes) < 1.5 * checkpoint(run)["rows_added"]


@pytest.mark.full
@pytest.mark.parametrize("size", [40, full(100), 150, full(400)])
def test_the_disk_never_holds_the_buffer_more_than_twice(size, writes):
    train("Drift", *EVERY_SEGMENT, "steps=768", f"algo.replay_size={size}")
    assert size < max(total for _, total in writes) <= 2 * size


@pytest.mark.parametrize("failing", [15, *map(full, (12, 18, 21, 24, 27))])
def test_a_save_that_is_cut_short_loses_nothing(failing, cli, monkeypatch, shared_run):
    arguments, write, written = small("Drift", *EVERY_SEGMENT, "env.frame_stack=2"), checkpoints.write, []

    def die(path, content):
        written.append(path)
        if len(written) >= failing:
            raise OSError(errno.EIO, "as good as killed")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write", die)
        assert cli(*arguments, "out=run").status == 1
    assert cli("resume", "run").is_clean
    assert_same_training("run", shared_run("Drift", *EVERY_SEGMENT, "env.frame_stack=2"))


@pytest.mark.full
def test_a_damaged_piece_falls_back_to_the_checkpoint_that_does_not_need_it(cli):
    arguments = small("Drift", *EVERY_SEGMENT, "schedule_steps=256", "algo.replay_size=1000")
    assert cli(*arguments, "steps=192", "out=run").status == cli(*arguments, "out=whole").status == 0
    max(Path("run/checkpoints/replay").iterdir()).write_bytes(b"torn")
    assert "Resuming at step 128" in cli("resume", "run", "steps=256").err
    assert_same_training("run", "whole")


def test_without_its_buffer_a_run_refills_it_and_says_so(cli):
    run = train("Drift", "algo=dqn", "checkpoint.replay_buffer=false")
    assert stored_rows(run) == 0 and checkpoint(run)["algorithm"]["buffer"]["updates"] == (256 - 32) / 8
    assert "Refilling the replay buffer" in cli("resume", run, "steps=384", "checkpoint.replay_buffer=true").err
    assert checkpoint(run)["algorithm"]["buffer"]["updates"] == (384 - 2 * 32) / 8
    assert cli("resume", run, "steps=448").is_clean
    assert checkpoint(run)["algorithm"]["buffer"]["updates"] == (448 - 2 * 32) / 8


def test_a_save_with_an_empty_buffer_keeps_the_count_of_rows(cli):
    run = train("Drift", "algo=dqn", "checkpoint.replay_buffer=false")
    added = checkpoint(run)["rows_added"]
    RunFolder(run).update_summary(status="running")  # as after a kill during the final evaluation
    assert cli("resume", run).status == 0 and checkpoint(run)["rows_added"] == added > 256


def test_a_run_too_short_to_learn_says_so(cli):
    assert "Nothing will be learned" in cli(*small("Drift", "algo=dqn", "algo.learning_starts=256")).err


@pytest.mark.full
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_buffer_that_is_gone_is_named_with_the_way_out_and_evaluation_needs_none(seconds, cli, monkeypatch):
    run = train("Drift", "algo=dqn", f"checkpoint.every_seconds={seconds}")
    shutil.rmtree(run / "checkpoints" / "replay")
    outcome = cli("resume", run, "steps=320")
    assert outcome.status == 2 and "is missing" in outcome.err and "checkpoint.replay_buffer=false" in outcome.err
    assert cli("resume", run, "steps=320", "checkpoint.replay_buffer=false").status == 0
    monkeypatch.delattr(Replay, "__init__")
    assert cli("eval", run, "episodes=1").status == 0
