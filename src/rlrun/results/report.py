"""A comparison as one HTML page that needs no other file and no script."""

import base64
from collections.abc import Sequence
from html import escape

from rlrun.results import curves, tables
from rlrun.results.compare import Comparison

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
.warning {{ background: #fff6dd; border-left: 4px solid #e0a800; padding: .4rem .8rem; }}
footer {{ color: #666; margin-top: 2rem; font-size: 13px; }}
</style>
</head>
<body>
<h1>Comparison of runs</h1>
{body}
<footer>Tables: the final policy's evaluation return, one score for each seed. IQM: the mean of the middle half.
Intervals and bands: 95% bootstrap of the mean over seeds. P(beats next): how often a seed of this row scored
above a seed of the next.</footer>
</body>
</html>
"""


def as_html(comparison: Comparison) -> str:
    parts = [f'<p class="warning">{escape(warning)}</p>' for warning in comparison.warnings]
    for env, groups in comparison.by_env.items():
        picture = base64.b64encode(curves.draw({env: groups}, "svg")).decode()
        parts += [
            f"<h2>{escape(env)}</h2>",
            _table(tables.HEADER, [tables.cells(group) for group in groups], "figures"),
            f'<p><img alt="Learning curves on {escape(env)}" src="data:image/svg+xml;base64,{picture}"></p>',
        ]
    if comparison.unscored:
        parts += [
            "<h2>Runs without a score</h2>",
            _table(tables.UNSCORED_HEADER, tables.unscored_cells(comparison), ""),
        ]
    return _PAGE.format(body="\n".join(parts))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], style: str) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([line(header, "th"), *(line(row, "td") for row in rows)])
    return f'<div class="scroll"><table class="{style}">\n{lines}\n</table></div>'
