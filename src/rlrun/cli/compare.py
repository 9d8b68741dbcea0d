"""`rlrun compare`"""

import json
import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from rlrun.compose.validation import check
from rlrun.config.reading import parse_yaml, read_yaml
from rlrun.config.schema import Section
from rlrun.errors import UsageError
from rlrun.evaluation.stored import FINAL
from rlrun.results import curves, report, tables
from rlrun.results.compare import ACROSS_ENVS, Comparison, Options, compare
from rlrun.runs.console import print_table, printable
from rlrun.runs.files import write_output

log = logging.getLogger(__name__)

PICTURES = ("png", "pdf", "svg")
FORMATS = ("html", "csv", "tex", "md", *PICTURES)
SHORT_KEYS = {"algo": "algo.name", "env": "env.id"}


class CompareKeys(Section):
    """The command's own keys. Any other is a setting to filter the runs by."""

    metric: str = ""
    goal: Literal["max", "min"] | None = None
    on: str = FINAL
    pool: str = ""
    labels: str = "{}"
    out: str | None = None
    plot: str = ""
    rows: Literal["groups", "seeds", "episodes", "curves"] = "groups"
    width: Annotated[float, Field(ge=2, le=30, strict=False)] | None = None

    @property
    def file_format(self) -> str:
        return Path(self.out or "").suffix[1:].lower()


def compare_runs(folders: list[Path], arguments: list[str], as_json: bool) -> None:
    given, only = _parse(arguments)
    comparison = compare(
        folders, Options(_names(given.metric), given.goal, given.on, _labels(given.labels), only, _names(given.pool))
    )
    content = _render(comparison, given) if given.out else b""
    if as_json:
        print(json.dumps(comparison.to_dict()))
    else:
        _print_tables(comparison)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if given.out:
        write_output(Path(given.out).expanduser(), content)
        log.info("Wrote %s", given.out)


def _parse(arguments: list[str]) -> tuple[CompareKeys, dict[str, list[Any]]]:
    """Not by Hydra's grammar, which would take `plot=a,b` for a sweep."""
    texts = {key.lstrip("+"): value.strip("'\"") for key, _, value in (each.partition("=") for each in arguments)}
    own = {key: text for key, text in texts.items() if key in CompareKeys.model_fields and text not in ("", "null")}
    given = check(CompareKeys, own, [])
    if given.out and given.file_format not in FORMATS:
        raise UsageError(f"out={given.out}: the name should end in one of {', '.join('.' + each for each in FORMATS)}.")
    if given.plot and given.file_format not in ("html", *PICTURES) and given.rows != "curves":
        raise UsageError("plot= needs a file to draw in. Add out=curves.png or out=report.html.")
    if "rows" in own and given.file_format != "csv":
        raise UsageError(f"rows= says what a CSV file holds. Add out={given.rows}.csv.")
    if given.width and given.file_format not in PICTURES:
        raise UsageError("width= is that of a picture, in inches. Add out=curves.pdf.")
    filters = {key: text for key, text in texts.items() if key not in CompareKeys.model_fields}
    return given, {SHORT_KEYS.get(key, key): _parsed(key, f"[{text}]") for key, text in filters.items()}


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(name for each in text.strip("[]").split(",") if (name := each.strip(" '\""))))


def _parsed(key: str, text: str) -> Any:
    try:
        return parse_yaml(text)
    except yaml.YAMLError as error:
        raise UsageError(
            f"{key}={text} can't be read as YAML. Put a name with commas or brackets in quotes."
        ) from error


def _labels(text: str) -> dict[str, str]:
    is_file = text.endswith((".yaml", ".yml"))
    labels = read_yaml(Path(text).expanduser()) if is_file else _parsed("labels", text)
    if not isinstance(labels, dict) or not all(isinstance(each, str | int | float) for each in labels.values()):
        raise UsageError(f"labels={text}: should be like 'labels={{algo=ppo: PPO, algo=sac: SAC}}', or a YAML file.")
    return {str(name): str(label) for name, label in labels.items()}


def _print_tables(comparison: Comparison) -> None:
    def show(table: tables.Table, verdict: str | None = None) -> None:
        print_table(f"\n{table.title}", table.header, table.rows, to_stdout=True)
        if verdict:
            print(f"\n{verdict}")

    for ranking in comparison.rankings:
        show(tables.ranking_table(comparison, ranking, ranking.metrics[1:]), comparison.verdicts.get(ranking.title))
        print()
        for group in ranking.groups:
            print(f"  {group.name}", *(f"    {printable(line)}" for line in tables.folders(group)), sep="\n")
    if comparison.aggregate:
        show(tables.aggregate_table(comparison), comparison.verdicts[ACROSS_ENVS])
    if comparison.unscored:
        show(tables.unscored_table(comparison))


def _render(comparison: Comparison, given: CompareKeys) -> bytes:
    plot = _names(given.plot)
    match given.file_format:
        case "csv":
            return tables.as_csv(comparison, given.rows, plot).encode()
        case "tex":
            return tables.as_latex(comparison).encode()
        case "md":
            return tables.as_markdown(comparison).encode()
        case "html":
            return report.as_html(comparison, plot).encode()
    return curves.as_picture(comparison, plot, given.file_format, given.width)
