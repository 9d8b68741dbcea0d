"""What a run tells the user must fit the screen, and lead somewhere."""

import logging
import re
import shlex

import pytest
from helpers import small, train

from rlrun.cli import help
from rlrun.runs import console


@pytest.mark.full
@pytest.mark.parametrize("arguments", [("Cue",), ("Drawn",), ("GraphCrawl-v0", "algo=ppo_gnn")])
def test_the_closing_hints_are_commands_that_work(arguments, cli, monkeypatch):
    monkeypatch.setattr("rlrun.results.export.export_run", lambda *_: None)  # slow, and tested elsewhere
    outcome = cli(*small(*arguments, "steps=1", "eval.episodes=0"))
    hints = dict(re.findall(r"  (\w+) +rlrun (.*)", outcome.err))
    assert ("Watch" in hints, "Export" in hints) == (arguments[0] == "Drawn", len(arguments) == 1)
    assert cli(*shlex.split(hints.get("Watch") or hints["Evaluate"]), "episodes=1").status == 0


def test_a_run_of_another_algorithm_is_named_by_that_alone(cli):
    train("Cue", "algo=dqn", "steps=1", "out=other")
    assert "holds a different run, with algo=dqn.\n" in cli(*small("Cue", "out=other")).err
    assert "To match it, add algo=dqn\n" in cli(*small("Cue", "init_from=other")).err


def test_a_terminal_gets_prose_broken_between_words_and_commands_whole(capsys, monkeypatch):
    monkeypatch.setattr(
        console, "console", console.Console(stderr=True, force_terminal=True, width=30, color_system=None)
    )
    console.show_messages()
    logging.getLogger("rlrun").error("This sentence is too long for it.\nGo on with: rlrun resume a-folder steps=2")
    assert capsys.readouterr().err.splitlines() == [
        "error: This sentence is too",
        "       long for it.",
        "       Go on with: rlrun resume a-folder steps=2",
    ]
    assert max(map(len, "".join([help.TRAIN, *help.COMMANDS.values()]).splitlines())) <= 80
