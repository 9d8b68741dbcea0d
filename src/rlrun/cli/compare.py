"""`rlrun compare`"""

import json
import logging
from pathlib import Path

from rlrun.errors import UsageError, did_you_mean
from rlrun.results import curves, report, tables
from rlrun.results.compare import Comparison, compare
from rlrun.runs.console import print_table, printable
from rlrun.runs.files import write_output

log = logging.getLogger(__name__)

KEYS = ("out", "metric", "goal", "plot")
FORMATS = ("html", "csv", "png", "pdf", "svg")


def compare_runs(folders: list[Path], arguments: list[str], as_json: bool) -> None:
    options = _options(arguments)
    out = Path(options["out"]).expanduser() if "out" in options else None
    file_format = out.suffix[1:].lower() if out else None
    plot = [key.strip(" '\"") for key in options["plot"].strip("[]").split(",")] if "plot" in options else []
    if out and file_format not in FORMATS:
        raise UsageError(f"out={out}: the name should end in one of {', '.join('.' + each for each in FORMATS)}.")
    if plot and file_format in (None, "csv"):
        raise UsageError("plot= needs a file to draw in. Add out=curves.png or out=report.html.")
    if options.get("goal") not in (None, "max", "min"):
        raise UsageError(f"goal={options['goal']}: should be max or min.")

    comparison = compare(folders, options.get("metric"), options.get("goal"))
    content = _render(comparison, file_format, plot) if file_format else b""
    if as_json:
        print(json.dumps(comparison.to_dict()))
    else:
        _print_tables(comparison)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if out:
        write_output(out, content)
        log.info("Wrote %s", out)


def _options(arguments: list[str]) -> dict[str, str]:
    """All are text, and Hydra's grammar would take `plot=a,b` for a sweep."""
    options = {key.lstrip("+"): value.strip("'\"") for key, _, value in (each.partition("=") for each in arguments)}
    if unknown := [key for key in options if key not in KEYS]:
        known = ", ".join(f"{key}=" for key in KEYS)
        raise UsageError(f"unknown key '{unknown[0]}'.{did_you_mean(unknown[0], KEYS)} compare takes {known}.")
    return {key: value for key, value in options.items() if value not in ("", "null")}


def _print_tables(comparison: Comparison) -> None:
    for env, groups in comparison.ranked().items():
        title = f"\n{env}, {tables.criterion_text(groups[0])}"
        print_table(title, tables.HEADER, [tables.cells(group) for group in groups], to_stdout=True)
        print()
        for group in groups:
            print(f"  {group.name}", *(f"    {printable(line)}" for line in tables.folders(group)), sep="\n")
    if comparison.aggregate:
        title = f"\n{tables.aggregate_title(comparison)}, from 0 (an env's worst run) to 1 (its best)"
        print_table(title, tables.AGGREGATE_HEADER, tables.aggregate_cells(comparison), to_stdout=True)
    if comparison.unscored:
        print_table("\nRuns without a score", tables.UNSCORED_HEADER, tables.unscored_cells(comparison), to_stdout=True)


def _render(comparison: Comparison, file_format: str, plot: list[str]) -> bytes:
    if file_format == "csv":
        return tables.as_csv(comparison).encode()
    charts = [curves.Curves(env, comparison.by_env, plot, file_format == "html") for env in comparison.by_env]
    curves.require_logged(plot, charts)
    return report.as_html(comparison, charts).encode() if file_format == "html" else curves.draw(charts, file_format)
