"""A comparison as one HTML page that needs no other file and no script."""

import base64
from collections.abc import Sequence
from html import escape

from rlrun.results import curves, tables
from rlrun.results.compare import Comparison
from rlrun.results.groups import Group
from rlrun.runs.console import printable

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rlrun comparison</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
img {{ width: 100%; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .35rem .6rem; border-bottom: 1px solid #ddd; text-align: left; }}
.figures :is(th, td):not(:first-child) {{ text-align: right; white-space: nowrap; }}
details {{ margin: .6rem; }}
dd {{ font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }}
.warning {{ background: #fff6dd; border-left: 4px solid #e0a800; padding: .4rem .8rem; }}
footer {{ color: #666; margin-top: 2rem; font-size: 13px; }}
</style>
</head>
<body>
<h1>Comparison of runs</h1>
{body}
<footer>Tables: one score for each finished seed. IQM: the mean of the middle half.
Intervals and bands: 95% bootstrap of the mean over seeds, stratified by env in the ranking across envs.
P(beats next): how often a seed of this row did better than a seed of the next.
Curves: train/ is the mean of the last 20 training episodes; a dashed line is an unfinished run.</footer>
</body>
</html>
"""


def as_html(comparison: Comparison, charts: list[curves.Curves]) -> str:
    parts = [f'<p class="warning">{_text(warning)}</p>' for warning in comparison.warnings]
    if comparison.aggregate:
        parts += [
            f"<h2>{_text(tables.aggregate_title(comparison))}</h2>",
            "<p>On each env, scores are scaled so that its worst run has 0 and its best 1.</p>",
            _table(tables.AGGREGATE_HEADER, tables.aggregate_cells(comparison), "figures"),
        ]
    ranked = comparison.ranked()
    for chart in charts:
        parts.append(f"<h2>{_text(chart.env)}</h2>")
        if groups := ranked.get(chart.env):
            parts += [
                f"<p>Ranked {_text(tables.criterion_text(groups[0]))}.</p>",
                _table(tables.HEADER, [tables.cells(group) for group in groups], "figures"),
                f"<details><summary>Folders and best runs</summary><dl>{''.join(map(_folders, groups))}</dl></details>",
            ]
        picture = base64.b64encode(curves.draw([chart], "svg", with_titles=False)).decode()
        parts.append(
            f'<p><img alt="Learning curves on {_text(chart.env)}" src="data:image/svg+xml;base64,{picture}"></p>'
        )
    if comparison.unscored:
        parts += [
            "<h2>Runs without a score</h2>",
            _table(tables.UNSCORED_HEADER, tables.unscored_cells(comparison), ""),
        ]
    return _PAGE.format(body="\n".join(parts))


def _text(text: str) -> str:
    return escape(printable(text))


def _folders(group: Group) -> str:
    return f"<dt>{_text(group.name)}</dt>" + "".join(f"<dd>{_text(line)}</dd>" for line in tables.folders(group))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], style: str) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([line(header, "th"), *(line(row, "td") for row in rows)])
    return f'<div class="scroll"><table class="{style}">\n{lines}\n</table></div>'
