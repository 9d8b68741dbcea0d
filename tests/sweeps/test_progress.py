import re
from pathlib import Path

import pytest
from helpers import small

from rlrun.runs.console import console


@pytest.mark.full
def test_a_terminal_gets_one_live_table_and_the_jobs_errors_but_not_their_log(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_force_terminal", True)
    monkeypatch.setattr(console, "is_interactive", True)
    monkeypatch.setattr("rlrun.sweeps.progress.SECONDS_BETWEEN_FRAMES", 0.02)
    outcome = cli("-m", *small("FailsOnce", "seed=1,2,3", "steps=512", "out=sweep"))
    screen = re.sub(r"\x1b\[[\d;?]*\w", "", outcome.err)
    assert re.search(r"3 jobs: 1 running, 1 failed, 1 (pending|finished); about 0:\d\d left", screen)
    assert re.search(r"running +\d+ +\d+% .* seed=[23]", screen)
    assert screen.index("seed=1 | error:") < screen.index("3 jobs: 1 failed, 2 finished") < screen.index("Results")
    assert "Training ppo" not in screen and "Training ppo" in Path("sweep/seed=2/train.log").read_text()


@pytest.mark.full
def test_the_closing_table_goes_by_the_metric_and_escapes_control_characters(cli):
    lengths = ["env.kwargs.length=2,1", "env.kwargs.note='a\x1b[2J','b'", "steps=64"]
    outcome = cli("-m", *small("Constant", *lengths, "eval.metric=length", "eval.goal=min"))
    header, *rows = outcome.err.partition("Results\n")[2].splitlines()[:5]
    assert header.endswith("eval length") and [row.split()[-1] for row in rows] == ["1", "1", "2", "2"]
    assert "\x1b" not in outcome.err and r"a\x1b[2J" in rows[0]
