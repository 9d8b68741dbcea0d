"""Callbacks, an algorithm's own rows and failing envs, on real ranks and real Ray actors."""

from pathlib import Path

import pytest
from helpers import (
    TESTS,
    TORCHRUN,
    assert_same_training,
    checkpoint,
    free_port,
    metrics,
    small,
    started,
    summary,
)

pytestmark = pytest.mark.full


def test_on_two_ranks():
    with started(
        f"--master-port={free_port()}", TESTS / "support/steered_on_two_ranks.py", program=TORCHRUN
    ) as process:
        assert process.wait(240) == 0, process.log.read_text()
    assert not [
        line for log in Path().glob("*/train.log") for line in log.read_text().splitlines() if "WARNING" in line
    ]
    assert [row["levels"] for row in metrics("callback")] == [10, 14, 18, 22]
    for name in ("callback", "rows"):
        assert_same_training(name, f"{name}-halves")
    assert "rank 1 failed" in summary("failed")["error"] and "the simulator broke" in summary("failed")["error"]
    assert checkpoint("failed")["step"] == 128


def test_with_ray_actors(cli):
    outcome = cli(*small("steered_envs:Brittle-v0", "callbacks=[steered_envs.Harder]", "collector=ray", "out=run"))
    assert outcome.status == 1 and "the simulator broke" in outcome.err and checkpoint("run")["step"] == 128
    assert [row["levels"] for row in metrics("run")] == [10, 14]
