"""A comparison as tables: cells for the terminal and the report, LaTeX and Markdown for a paper, and tidy CSV."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple
from unicodedata import lookup

from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.evaluation.stored import FINAL
from rlrun.results.compare import Comparison, Ranking
from rlrun.results.groups import Group, Run
from rlrun.results.statistics import Estimate
from rlrun.runs.console import duration, number, printable
from rlrun.runs.folder import read_rows

log = logging.getLogger(__name__)

GROUP_COLUMNS = ["env", "name", "seeds", "mean", "iqm", "ci_low", "ci_high", "steps", "seconds", "p_beats_runner_up"]
GROUP_COLUMNS += ["runner_up", "status", "metric", "goal", "best_run"]
GROUP_COLUMNS += ["difference", "difference_low", "difference_high"]
LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": "{`}",  # Braces stop ligatures, and keep a row's first character from becoming an argument of \\.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa mu pi rho sigma tau phi omega"  # which pdfLaTeX refuses
LATEX |= {lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$" for name in GREEK.split()} | {"λ": r"$\lambda$"}


class Table(NamedTuple):
    """Plain text, for whatever shows it."""

    title: str
    header: list[str]
    rows: list[list[str]]


def ranking_table(comparison: Comparison, ranking: Ranking, other_metrics: Sequence[str]) -> Table:
    criterion, on = ranking.groups[0].criterion, comparison.options.on
    title = f"{ranking.title}, by {comparison.metric_label(criterion.metric)}"
    if criterion.metric.removeprefix("eval/") in ranking.groups[0].runs[0].means:
        title += " in the final evaluation" if on == FINAL else f" in the evaluation {on}"
    if criterion.goal == "min":
        title += ", lowest first"
    others = map(comparison.metric_label, other_metrics)
    header = ["settings", "seeds", "mean", "95% interval", "IQM", "lead over next", *others, "steps", "time"]
    rows = [
        [
            group.name,
            str(figures["seeds"]),
            *_score_cells(figures),
            *(_plus_minus(group.mean(metric)) for metric in other_metrics),
            f"{figures['steps']:,.0f}",
            duration(figures["seconds"]),
        ]
        for group, figures in zip(ranking.groups, ranking.figures(), strict=True)
    ]
    return Table(title, header, rows)


def aggregate_table(comparison: Comparison) -> Table:
    count = len(comparison.aggregate[0]["by_env"])
    title = f"Across the {count} rankings, each scaled from 0 (its worst run) to 1 (its best)"
    rows = [
        [each["name"], str(each["runs"]), *_score_cells(each), number(each["worst"])] for each in comparison.aggregate
    ]
    return Table(title, ["settings", "runs", "mean", "95% interval", "IQM", "lead over next", "worst env"], rows)


def unscored_table(comparison: Comparison) -> Table:
    header = ["run", "status", "reason"]
    rows = [[" ".join(each[column].splitlines()) for column in header] for each in comparison.unscored]
    return Table("Runs without a score", header, rows)


def folders(group: Group) -> list[str]:
    """A line for each run, best first."""
    best, *others = (
        f"{run.folder.path}  {number(run.score)}"
        for run in sorted(group.runs, key=lambda run: group.criterion.rank(run.score))
    )
    return [f"{best}  best", *others]


def _score_cells(figures: dict[str, Any]) -> list[str]:
    low, high, lead = figures["ci_low"], figures["ci_high"], figures["difference"]
    margin = None if figures["difference_high"] is None else figures["difference_high"] - lead
    return [
        number(figures["mean"]),
        "-" if low is None else f"{number(low)} to {number(high)}",
        number(figures["iqm"]),
        "-" if lead is None else _plus_minus(Estimate(lead, margin)),
    ]


def _plus_minus(found: Estimate | None) -> str:
    """With as many decimals as give the margin two digits."""
    if found is None:
        return "-"
    size = max(found.margin or abs(found.value) / 10, abs(found.value) / 1e5)
    decimals = min(8, max(0, 1 - math.floor(math.log10(size)))) if size else 0
    return " ± ".join(f"{each:z.{decimals}f}" for each in (found.value, found.margin) if each is not None)


class _Cell(NamedTuple):
    text: str
    is_bold: bool = False


def _paper_rows(comparison: Comparison) -> dict[str, list[_Cell]]:
    """For each method, a cell for each env and metric."""
    if not comparison.rankings:
        raise UsageError("there is nothing to put in a table: no run has a score.")
    methods = [each["name"] for each in comparison.aggregate]
    methods += [group.method for ranking in comparison.rankings for group in ranking.groups]
    rows: dict[str, list[_Cell]] = {method: [] for method in methods}
    for ranking in comparison.rankings:
        best, groups = ranking.groups[0].contender, {group.method: group for group in ranking.groups}
        for method, cells in rows.items():
            group = groups.get(method)
            is_bold = group is not None and len(groups) > 1 and not best.beats(group.contender)
            for index, metric in enumerate(ranking.metrics):
                cells.append(_Cell(_plus_minus(group.mean(metric) if group else None), is_bold and index == 0))
    return rows


def _paper_note(comparison: Comparison) -> str:
    groups = [group for ranking in comparison.rankings for group in ranking.groups]
    counts = [len(group.sample) for group in groups if not group.runs[0].is_baseline]
    seeds = " to ".join(map(str, sorted({min(counts), max(counts)}))) + " seeds and " if counts else ""
    return f"Means with 95% intervals over {seeds}the test episodes. Bold: the best, and those not shown to be worse."


def as_latex(comparison: Comparison) -> str:
    """A `tabular` that needs no package."""

    def text(plain: str) -> str:
        return re.sub(r"([-'])(?=\1)", r"\1{}", printable(plain).translate(str.maketrans(LATEX)))

    def figure(cell: _Cell) -> str:
        formula = cell.text.replace("±", r"\pm")
        return "--" if cell.text == "-" else rf"$\mathbf{{{formula}}}$" if cell.is_bold else f"${formula}$"

    rows, rankings = _paper_rows(comparison), comparison.rankings
    envs = [rf"\multicolumn{{{len(each.metrics)}}}{{c}}{{{text(each.title)}}}" for each in rankings]
    metrics = [text(comparison.metric_label(metric)) for each in rankings for metric in each.metrics]
    head = [" & ".join(["", *envs]), " & ".join(["Method", *metrics])]
    body = [" & ".join([text(method), *map(figure, cells)]) for method, cells in rows.items()]
    lines = [f"% {_paper_note(comparison)}", rf"\begin{{tabular}}{{l{'c' * len(metrics)}}}", r"\hline"]
    for part in (head, body):
        lines += [*(rf"{line} \\" for line in part), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_markdown(comparison: Comparison) -> str:
    def text(plain: str) -> str:
        escaped = re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(plain))
        return escaped.replace("&", "&amp;").replace("<", "&lt;")

    rows, label = _paper_rows(comparison), comparison.metric_label
    header = [text(f"{each.title}: {label(metric)}") for each in comparison.rankings for metric in each.metrics]
    lines = [["Method", *header], ["---", *("---:" for _ in header)]]
    for method, cells in rows.items():
        lines.append([text(method), *(f"**{each.text}**" if each.is_bold else each.text for each in cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_paper_note(comparison)}\n"


def as_csv(comparison: Comparison, rows: str, plot: list[str]) -> str:
    """A row for each group, seed, episode or point of a curve."""
    if rows == "groups":
        found = list(_group_rows(comparison))
        return _csv(dict.fromkeys(chain(GROUP_COLUMNS, *found)), found)
    runs = list(_described_runs(comparison, is_for_curves=rows == "curves"))
    columns = dict.fromkeys(["env", "name", *(column for about, _ in runs for column in about)])
    if rows == "curves":
        points = (about | point for about, run in runs for point in _points(run, plot or ["*"]))
        return _csv([*columns, "step", "seconds", "metric", "value"], points)

    def row(own: dict[str, Any], numbers: dict[str, Any]) -> dict[str, Any]:
        return own | {f"info/{key}" if key in own or key in columns else key: value for key, value in numbers.items()}

    found = []
    for about, run in runs:
        if rows == "seeds":
            own = {"steps": run.summary["step"], "seconds": run.summary["seconds"], "score": run.score}
            found.append(row(about | own, run.means))
        elif evaluation := run.evaluation:
            about = about | {"eval_seed": evaluation.seed}
            found += [row(about | {"episode": index}, each) for index, each in enumerate(evaluation.episodes)]
    if rows == "episodes" and (older := sum(not run.evaluation for _, run in runs)):
        problem = f"{older} run(s) have no stored episodes. Get them with rlrun eval DIR name=test, and add on=test."
        if not found:
            raise UsageError(problem)
        log.warning("%s", problem)
    return _csv(dict.fromkeys(chain(columns, *found)), found)


def _group_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for figures in comparison.to_dict()["groups"]:
        row = {column: figures.get(column) for column in GROUP_COLUMNS} | {"status": "finished"}
        yield row | _conditions(figures["conditions"]) | keys.flatten(figures["metrics"])
    yield from ({"name": each["run"], "status": each["status"]} for each in comparison.unscored)


def _conditions(given: dict[str, Any]) -> dict[str, Any]:
    """Prefixed, as training may have varied the same key."""
    return {f"eval.{key.removeprefix('eval.')}": value for key, value in given.items()}


def _described_runs(comparison: Comparison, is_for_curves: bool) -> Iterator[tuple[dict[str, Any], Run]]:
    """With the columns that say which run it is. Curves are training's, so each run's come once, finished or not."""
    groups = [(ranking, group) for ranking in comparison.all_rankings for group in ranking.all_groups]
    shown, seen = dict.fromkeys(["algo.name", *(key for _, group in groups for key in group.settings)]), set()
    for ranking, group in groups:
        for run in group.members if is_for_curves else group.runs:
            about = {"env": ranking.env, "name": group.name} | {key: run.settings.get(key) for key in shown}
            about |= {"seed": run.seed, "run": str(run.folder.path)}
            if not is_for_curves:
                yield about | _conditions(ranking.conditions), run
            elif run.folder.path not in seen:
                seen.add(run.folder.path)
                yield about | {"env": run.settings["env.id"], "status": run.summary["status"]}, run


def _points(run: Run, patterns: list[str]) -> Iterator[dict[str, Any]]:
    for row in read_rows(run.folder.metrics_file):
        when = {"step": row.pop("step"), "seconds": row.pop("seconds", None)}
        for key, value in row.items():
            if any(matches(key, pattern) for pattern in patterns):
                yield when | {"metric": key, "value": value}


def matches(key: str, pattern: str) -> bool:
    return key == pattern or fnmatchcase(key, pattern)


def _csv(columns: Iterable[str], rows: Iterable[dict[str, Any]]) -> str:
    text, columns = io.StringIO(), list(columns)
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, int | float | None):
        return value
    text = keys.spell(value)
    return printable(f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text)
