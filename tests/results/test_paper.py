import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from stored_runs import store, store_episodes

AWKWARD = r"[50%] a_b & $x^2$ #1 {\input|~} <--> * λ"


@pytest.fixture
def written(cli):
    """Two methods on two envs, and a baseline on one. Runs compare, and gives the file."""
    for seed in range(3):
        for env, algo, score in (("A", "ppo", 10), ("A", "sac", 100), ("B_1", "ppo", -4), ("B_1", "sac", -5)):
            episodes = [{"return": score + seed, "sum/cost": 2 * seed, "seed": 9}] * 2
            store_episodes(f"{env}{algo}{seed}", episodes, seed, env=env, algo_name=algo)
    store_episodes("random", [{"return": 3, "sum/cost": 7}] * 2, 0, env="A", algo_name="random")

    def run(name, *arguments):
        outcome = cli("compare", "runs", f"out={name}", *arguments)
        assert outcome.status == 0, outcome.err
        return Path(name).read_bytes().decode("utf-8" if name[-3:] != "pdf" else "latin-1")

    return run


def test_the_table_has_a_row_for_each_method_and_a_column_for_each_env_and_metric(written):
    labels = "labels={algo=sac: SAC (ours), A: Maze, sum/cost: Cost}"
    assert written("table.md", labels, "metric=return,sum/cost").splitlines()[:5] == [
        "| Method | Maze: return | Maze: Cost | B_1: return | B_1: Cost |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| SAC (ours) | **101.0 ± 2.5** | 2.0 ± 5.0 | **-4.0 ± 2.5** | 2.0 ± 5.0 |",
        "| algo=ppo | 11.0 ± 2.5 | 2.0 ± 5.0 | **-3.0 ± 2.5** | 2.0 ± 5.0 |",
        "| algo=random | 3.00 ± 0.00 | 7.00 ± 0.00 | - | - |",
    ]
    assert r"algo=ppo & $11.0 \pm 2.5$ & $\mathbf{-3.0 \pm 2.5}$ \\" in written("table.tex").splitlines()


def test_text_stays_text_in_latex_and_markdown(written):
    Path("labels.yaml").write_text(f"algo=ppo: '{AWKWARD}'")
    latex = written("table.tex", "labels=labels.yaml")
    assert r"{B\_1}" in latex
    assert (
        r"{[}50\%{]} a\_b \& \$x\textasciicircum{}2\$ \#1 \{\textbackslash{}input\textbar{}\textasciitilde{}\} "
        r"\textless{}-{}-\textgreater{} {*} $\lambda$ & "
    ) in latex
    assert r"| \[50%\] a_b &amp; \$x^2\$ #1 {\\input\|\~} &lt;--> \* λ |" in written("table.md", "labels=labels.yaml")


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_takes_the_table_without_any_package(written):
    written("table.tex", f"labels={{algo=ppo: '{AWKWARD}'}}", "metric=return,sum/cost")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    assert subprocess.run(["pdflatex", "-interaction=batchmode", "-draftmode", "paper.tex"]).returncode == 0


def test_every_seed_episode_and_point_is_a_row_of_a_tidy_file(written):
    store("going", 3, 7, env="A", status="interrupted")

    def rows(*arguments):
        return list(csv.DictReader(written("tidy.csv", *arguments).splitlines()))

    seeds, episodes, points = rows("rows=seeds"), rows("rows=episodes"), rows("rows=curves", "plot=train/*")
    assert (len(seeds), len(episodes), len(points)) == (13, 26, 28)
    about = {"env": "A", "name": "algo=sac", "algo.name": "sac", "seed": "1", "run": "runs/Asac1"}
    own = {"steps": "200", "seconds": "4", "score": "101.0"}
    assert seeds[1] == about | own | {"return": "101.0", "sum/cost": "2.0", "info/seed": "9.0"}
    assert episodes[3] == about | {
        "eval_seed": "0",
        "episode": "1",
        "return": "101.0",
        "sum/cost": "2.0",
        "info/seed": "9.0",
    }
    point = {"status": "finished", "step": "200", "seconds": "4", "metric": "train/return", "value": "202.0"}
    assert points[3] == about | point
    best = rows("metric=return,sum/cost")[0]
    assert (best["difference"], best["sum/cost.mean"]) == ("90.0", "2.0")


def test_a_figure_has_the_width_of_a_column_and_no_type_3_font(written):
    figure = written("curves.pdf", "width=3.25")
    assert float(re.search(r"/MediaBox \[ 0 0 ([\d.]+)", figure)[1]) == 3.25 * 72
    assert set(re.findall(r"/Subtype /(\w*Type\d)", figure)) == {"Type0", "CIDFontType2"}


def test_the_report_leads_with_the_verdict_and_folds_the_losses_away(written):
    page = written("report.html", "env=A")
    order = ["algo=sac wins: it beats algo=ppo by 90", "cost (episode sum)", "Settings that differ", "Learning curves"]
    places = [page.index(each) for each in (*order, "<details><summary>Losses</summary><img")]
    assert places == sorted(places)
