import io
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import metrics, small, train
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def events(run):
    return EventAccumulator(str(run / "tensorboard")).Reload()


def test_it_holds_each_row_of_the_metrics_once_however_the_run_was_resumed(cli):
    run = train("Tens", "checkpoint.every_seconds=0")
    assert not (run / "tensorboard").exists()
    assert "tensorboard --logdir" in cli("resume", run, "steps=384", "tensorboard=true").err
    max(run.glob("checkpoints/step-*")).unlink()
    assert cli("resume", run, "steps=448").status == 0

    rows, written = metrics(run), events(run)
    assert set(written.Tags()["scalars"]) == {key for row in rows for key in row} - {"step"}
    for key in written.Tags()["scalars"]:
        expected = [(row["step"], pytest.approx(row[key], rel=1e-6)) for row in rows if key in row]
        assert [(event.step, event.value) for event in written.Scalars(key)] == expected, key


def test_it_holds_the_pictures():
    run = train("Drift", "algo=dreamer", "tensorboard=true")
    written = events(run)
    (name,), stored = written.Tags()["images"], max(run.glob("pictures/*.png"))
    assert stored.name.startswith(name.removeprefix("pictures/"))
    shown = Image.open(io.BytesIO(written.Images(name)[-1].encoded_image_string))
    assert np.array_equal(shown, Image.open(stored).convert("RGB"))


def test_without_the_extra_it_is_refused_at_the_start(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    outcome = cli(*small("Cue", "tensorboard=true"))
    assert outcome.status == 2 and "[tensorboard]" in outcome.err and not Path("runs").exists()
