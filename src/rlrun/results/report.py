"""A comparison as one HTML page that needs no other file and no script."""

import base64
from collections.abc import Iterator, Sequence
from html import escape

from rlrun.config import keys
from rlrun.results import tables
from rlrun.results.compare import ACROSS_ENVS, Comparison, Ranking
from rlrun.results.curves import Chart, Painter, training_key, with_own_curves
from rlrun.results.groups import Group
from rlrun.results.tables import Table
from rlrun.runs.console import printable

MOST_METRICS = 4  # of the env's own, unless `metric=` lists them

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rlrun comparison</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; background: #fff;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }}
img {{ width: 100%; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .35rem .45rem; border-bottom: 1px solid #ddd; text-align: left; }}
th {{ vertical-align: bottom; }}
.figures {{ font-size: 14px; }}
.figures :is(th, td):not(:first-child) {{ text-align: right; }}
.figures td:not(:first-child) {{ white-space: nowrap; }}
details {{ margin: .6rem 0; }}
dd {{ font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }}
summary {{ cursor: pointer; }}
h2 {{ margin-top: 2.2rem; }}
.verdict {{ background: #eaf3ff; border-left: 4px solid #1f77b4; padding: .6rem .8rem; font-size: 17px; }}
p {{ overflow-wrap: anywhere; }}
.warning {{ background: #fff6dd; border-left: 4px solid #e0a800; padding: .4rem .8rem; }}
footer {{ color: #666; margin-top: 2rem; font-size: 13px; }}
</style>
</head>
<body>
<h1>Comparison of runs</h1>
{body}
<footer>Intervals, ± and bands are 95% intervals of a mean, and allow for the luck of both seeds and episodes.
IQM: the mean of the middle half of the seeds. Curves: "train" is the mean of the last 20 training episodes;
a dotted line is a baseline, and a dashed line an unfinished run.</footer>
</body>
</html>
"""


def as_html(comparison: Comparison, plot: list[str]) -> str:
    verdicts = sorted(comparison.verdicts.items(), key=lambda pair: pair[0] != ACROSS_ENVS)
    parts = [f'<p class="verdict"><b>{_text(title)}:</b> {_text(sentence)}</p>' for title, sentence in verdicts]
    parts += [f'<p class="warning">{_text(warning)}</p>' for warning in comparison.warnings]
    if comparison.aggregate:
        parts += ["<h2>Overall</h2>", _table(tables.aggregate_table(comparison), "figures")]
    rankings = comparison.all_rankings
    wanted = [training_key(each, metric) for each in rankings for metric in _metrics(each)]
    painter = Painter(comparison, plot, [*wanted, "eval/*", "loss/*"], names_envs=False)
    drawn = [each.title for each in with_own_curves(comparison)]
    for ranking in rankings:
        parts.append(f"<h2>{_text(ranking.title)}</h2>")
        if ranking.groups:
            parts.append(_table(tables.ranking_table(comparison, ranking, _metrics(ranking)[1:]), "figures"))
            parts += _differing_settings(ranking.groups)
        parts += _pictures(painter, ranking, plot, with_curves=ranking.title in drawn)
        if ranking.groups:
            parts.append(_folded("Folders and best runs", f"<dl>{''.join(map(_folders, ranking.groups))}</dl>"))
    if comparison.unscored:
        unscored = tables.unscored_table(comparison)
        parts += [f"<h2>{unscored.title}</h2>", _table(unscored._replace(title=""))]
    return _PAGE.format(body="\n".join(parts))


def _metrics(ranking: Ranking) -> list[str]:
    """Those that were asked for; or else the criterion, the return and the env's own numbers, sums first."""
    if len(ranking.metrics) > 1:
        return ranking.metrics
    names = dict.fromkeys(name for group in ranking.groups for run in group.runs for name in run.means)
    own = sorted((name for name in names if name not in ("return", "length")), key=lambda name: f"sum/{name}" in names)
    own = [name for name in own if name not in ("sum/is_success", "sum/success")]
    return list(dict.fromkeys([ranking.metrics[0].removeprefix("eval/"), "return", *own[:MOST_METRICS]]))


def _differing_settings(groups: list[Group]) -> Iterator[str]:
    """The chosen ones in view; and folded, those that follow from an algorithm or its preset."""

    flats = [group.members[0].settings for group in groups]

    def table(title: str, shown: Sequence[str]) -> str:
        rows = [[key, *(keys.spell(each[key]) if key in each else "" for each in flats)] for key in shown]
        return _table(Table(title, ["", *(group.name for group in groups)], rows))

    different = keys.differing_keys(flats)
    if chosen := [key for key in different if any(key in group.settings for group in groups)]:
        yield table("Settings that differ", chosen)
    have_two_values = [key for key in different if len({repr(each[key]) for each in flats if key in each}) > 1]
    if others := [key for key in have_two_values if key not in chosen]:
        yield _folded(f"{len(others)} more that follow from the algorithm or its preset", table("", others))


def _pictures(painter: Painter, ranking: Ranking, plot: list[str], with_curves: bool) -> Iterator[str]:
    def picture(charts: list[Chart], about: str) -> str:
        data = base64.b64encode(painter.draw(charts, "svg", columns=2 if len(charts) == 4 else 3)).decode()
        return f'<img alt="{_text(f"{about} on {ranking.title}")}" src="data:image/svg+xml;base64,{data}">'

    first, *others = (training_key(ranking, metric) for metric in _metrics(ranking))
    curves = painter.curves(ranking, [*plot, first, first.replace("train/", "eval/", 1)])
    curves += painter.curves(ranking, [first], "seconds") + painter.curves(ranking, others)
    if with_curves and curves:
        yield f"<h3>Learning curves</h3>{picture(curves, 'Learning curves')}"
    if episode := painter.episode(ranking):
        yield f"<h3>The first test episode, by each group's best run</h3>{picture(episode, 'One episode')}"
    if with_curves and (losses := painter.curves(ranking, ["loss/*"])):
        yield _folded("Losses", picture(losses, "Losses"))


def _text(text: str) -> str:
    return escape(printable(text))


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"


def _folders(group: Group) -> str:
    return f"<dt>{_text(group.name)}</dt>" + "".join(f"<dd>{_text(line)}</dd>" for line in tables.folders(group))


def _table(table: Table, style: str = "") -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([line(table.header, "th"), *(line(row, "td") for row in table.rows)])
    title = f"<p>{_text(table.title)}:</p>" if table.title else ""
    return f'{title}<div class="scroll"><table class="{style}">\n{lines}\n</table></div>'
