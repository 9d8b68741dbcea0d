"""docs/tutorial.md, from its first command to its last."""

import csv
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, summary

PAGE = (ROOT / "docs/tutorial.md").read_text()
COMMANDS = [shlex.split(line)[1:] for line in PAGE.splitlines() if line.startswith("rlrun ")]


@pytest.fixture(autouse=True)
def with_its_files(in_an_empty_folder):
    for name in ("battery.py", "make_prices.py"):
        shutil.copy(ROOT / "examples" / name, name)
    runpy.run_path("make_prices.py", run_name="__main__")


def table_of(text):
    return {name: float(mean) for name, mean in re.findall(r"^\| `algo=(\w+)` \| (-?[\d.]+) \|", text, re.MULTILINE)}


def test_the_rule_earns_what_the_prices_say(cli):
    assert cli(*COMMANDS[0]).status == 0
    assert f"It earns {summary('runs/rule')['eval_return']:.0f} a day" in PAGE
    held_out = ["env.kwargs.prices=this_year.csv", "episodes=100", "--json"]
    result = json.loads(cli("eval", "runs/rule", *held_out).out)
    days = np.loadtxt("this_year.csv", delimiter=",")
    profits = days[:, 18:21].sum(1) - days[:, 12:15].sum(1) - 3 * 5
    assert all(np.isclose(profits, each, atol=1e-3).any() for each in result["returns"])
    assert table_of(PAGE)["scripted"] == round(result["eval_return"], 1)
    assert table_of((ROOT / "README.md").read_text()) == table_of(PAGE)


@pytest.mark.full
def test_the_commands_reach_the_pages_verdicts(cli):
    outcomes = [cli(*arguments) for arguments in COMMANDS]
    assert [outcome.status for outcome in outcomes] == [0] * len(COMMANDS)
    groups = json.loads(cli("compare", "runs/battery", "on=held_out", "--json").out)["groups"]
    assert [group["mean"] for group in groups] == pytest.approx(list(table_of(PAGE).values()), abs=5)
    assert groups[0]["difference_low"] > 30
    worn = outcomes[COMMANDS.index(["compare", "runs/battery", "on=wear"])]
    assert re.findall(r"algo=(\w+) wins", worn.out)[:2] == ["ppo", "scripted"]
    assert summary("runs/clone")["eval_return"] == summary("runs/rule")["eval_return"]
    assert re.findall(r"algo=(\w+) wins", outcomes[-1].out) == ["ppo"]
    steps = list(csv.DictReader(Path("steps.csv").read_text().splitlines()))
    assert sum(int(row["info.sold"]) for row in steps if int(row["observation.hour"]) < 12) > 2 * 20
