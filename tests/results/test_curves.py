import base64
import json
import os
import re
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import train
from matplotlib.figure import Figure
from scipy import stats
from stored_runs import store, store_episodes

from rlrun.evaluation.stored import read_evaluations
from rlrun.results.curves import read_series
from rlrun.runs.folder import RunFolder


@pytest.fixture
def figures(monkeypatch):
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


@pytest.fixture
def drawn(cli, figures):
    """Runs compare, and gives each chart's quantity and its lines as (style, last value)."""

    def run(*arguments):
        assert cli("compare", "runs", *arguments).status == 0
        return [
            (axes.get_ylabel(), [(line.get_linestyle(), line.get_ydata()[-1]) for line in axes.lines])
            for figure in [figures.pop(0) for _ in range(len(figures))]
            for axes in figure.axes
        ]

    return run


def test_unfinished_runs_are_drawn_dashed_and_left_out_of_the_mean(drawn):
    store("going", 50, 2, status="interrupted")
    assert drawn("out=a.png")[0] == ("train: return", [("--", 100)])
    store("a", 1, 0)
    store("b", 3, 1)
    assert drawn("out=a.png")[0] == ("train: return", [("--", 100), ("-", 4)])


def test_an_algorithm_keeps_its_colour_on_every_env(cli, figures):
    for env, ppo, dqn in (("Acrobot-v1", 1, 2), ("CartPole-v1", 4, 3)):
        store(f"ppo-{env}", ppo, 0, env)
        store(f"dqn-{env}", dqn, 0, env, algo_name="dqn")
    store("tuned", 5, 0, lr=0.1, algo_name="sac")
    store("retuned", 6, 0, lr=0.2, algo_name="sac")
    assert cli("compare", "runs", "out=a.png").status == 0
    colour = {line.get_ydata()[-1] / 2: line.get_color() for axes in figures.pop().axes for line in axes.lines}
    assert colour[1] == colour[4] != colour[2] == colour[3] and len(set(colour.values())) == 4


def test_a_baseline_is_a_level_line_in_every_chart_of_its_numbers(drawn):
    run = store_episodes("a", [{"return": 1, "cost": 2, "sum/cost": 160}], 0)
    run.metrics_file.write_text(json.dumps({"step": 9, "train/return": 1, "train/cost": 2, "train/sum/cost": 160}))
    store_episodes("rule", [{"return": 7, "cost": 1, "sum/cost": 80}], 0, algo_name="scripted")
    assert [(label, dict(lines)) for label, lines in drawn("out=a.png", "metric=return,cost,sum/cost")] == [
        ("train: return", {"-": 1, ":": 7}),
        ("train: cost (last step)", {"-": 2, ":": 1}),
        ("train: cost (episode sum)", {"-": 160, ":": 80}),
    ]


def test_a_band_is_students_interval(cli, figures):
    for seed, score in enumerate([1, 2, 6]):
        store(str(seed), score, seed)
    assert cli("compare", "runs", "out=a.png").status == 0
    heights = figures[0].axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(stats.ttest_1samp([2, 4, 12], 0).confidence_interval())


def test_any_logged_key_can_be_drawn(drawn, cli):
    store("a", 1, 0)
    expected = [("loss/value", [("-", 0.5)]), ("train: return", [("-", 2)])]
    assert drawn("out=a.png", "plot=loss/value,train/return") == expected
    assert drawn("out=a.png", "plot=loss/*") == expected[:1]
    for arguments, words in ((["out=a.png", "plot=loss/valeu"], "mean loss/value?"), (["plot=step"], "Add out=")):
        outcome = cli("compare", "runs", *arguments)
        assert outcome.status == 2 and words in outcome.err


def test_the_report_draws_the_curves_the_losses_and_an_episode(cli, figures):
    run = train("Tens", "out=runs/a")
    assert cli("compare", "runs", "out=report.html").status == 0
    (evaluation,) = read_evaluations(RunFolder(Path(run)))
    charts = {axes.get_ylabel(): axes.lines[0].get_ydata() for figure in figures for axes in figure.axes}
    first = evaluation.episodes[0]
    assert len(charts["action"]) == first["length"] and sum(charts["reward"]) == pytest.approx(first["return"])
    assert {"train: return", "eval: return", "loss/policy", "loss/value"} <= set(charts)


def test_a_long_file_is_read_in_little_memory_and_keeps_its_mean():
    count, path = 5_000, Path("metrics.jsonl")
    rows = ({"step": step, "seconds": step} | {f"loss/{key}": step % 7 for key in range(10)} for step in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tracemalloc.start()
    series = read_series(path, ["loss/*"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / count < 400  # bytes a row
    assert len(series) == 10 and np.allclose(series["loss/0"].value, 3, atol=0.2)


def test_control_characters_reach_neither_the_terminal_nor_the_report(cli):
    store("a\x07", 1, 0, env="Env\x01", note="\x1b[2J\x9b\n\ufffe")
    store("b", 2, 0, env="Env\x01", note="plain")
    outcome = cli("compare", "runs", "out=report.html")
    page = Path("report.html").read_text()
    for text in (outcome.out, outcome.err, page):
        assert text.replace("\n", "").isprintable()
    assert r"algo.note=\x1b[2J\x9b\n\ufffe" in outcome.out
    ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]*)', page)[1]))


@pytest.mark.parametrize("out", ["sealed/table.csv", "sealed/below/table.csv", "open/sealed.csv"])
def test_a_read_only_out_gets_a_message(out, cli):
    store("a", 1, 0)
    assert cli("compare", "runs", "out=open/sealed.csv").status == 0
    before = Path("open/sealed.csv").read_bytes()
    Path("sealed").mkdir(0o555)
    for path, mode in ((".", 0o755), ("open", 0o777), ("open/sealed.csv", 0o444)):
        Path(path).chmod(mode)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        outcome = cli("compare", "runs", "goal=min", f"out={out}")
    finally:
        os.seteuid(user)
    assert outcome.status == 2 and f"can't write {out}: Permission denied" in outcome.err
    assert Path("open/sealed.csv").read_bytes() == before
