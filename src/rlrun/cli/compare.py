"""`rlrun compare`"""

import json
import logging
from pathlib import Path
from typing import Any

from rlrun.errors import UsageError, did_you_mean
from rlrun.results import curves, report, tables
from rlrun.results.compare import Comparison, compare
from rlrun.runs.console import print_table
from rlrun.runs.files import write_output

log = logging.getLogger(__name__)

FORMATS = ("html", "csv", "png", "pdf", "svg")


def compare_runs(folders: list[Path], assignments: dict[str, Any], as_json: bool) -> None:
    if unknown := [key for key in assignments if key != "out"]:
        raise UsageError(f"unknown key '{unknown[0]}'.{did_you_mean(unknown[0], ['out'])} compare takes only out=.")
    out = Path(assignments["out"]).expanduser() if assignments.get("out") else None
    if out and out.suffix[1:].lower() not in FORMATS:
        raise UsageError(f"out={out}: the name should end in one of {', '.join('.' + each for each in FORMATS)}.")

    comparison = compare(folders)
    content = _render(comparison, out.suffix[1:].lower()) if out else b""
    if as_json:
        print(json.dumps(comparison.to_dict()))
    else:
        for env, groups in comparison.by_env.items():
            print_table(f"\n{env}", tables.HEADER, [tables.cells(group) for group in groups], to_stdout=True)
        if comparison.unscored:
            print_table(
                "\nRuns without a score", tables.UNSCORED_HEADER, tables.unscored_cells(comparison), to_stdout=True
            )
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if out:
        write_output(out, content)
        log.info("Wrote %s", out)


def _render(comparison: Comparison, file_format: str) -> bytes:
    if file_format == "html":
        return report.as_html(comparison).encode()
    if file_format == "csv":
        return tables.as_csv(comparison).encode()
    return curves.draw(comparison.by_env, file_format)
