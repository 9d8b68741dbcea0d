"""Telling flags, folders and `key=value` arguments apart. Nothing here loads torch, so a mistake is refused at once."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rlrun.compose.overrides import Assignments
from rlrun.compose.validation import check
from rlrun.config import keys
from rlrun.config.schema import MOST_EPISODES, Count, Natural, Section
from rlrun.errors import UsageError, did_you_mean
from rlrun.system.imports import search_in

SHORT_FLAGS = {
    "-m": "--multirun",
    "-r": "--run",
    "-c": "--cfg",
    "-p": "--package",
    "-i": "--info",
    "-sc": "--shell-completion",
    "-cd": "--config-dir",
    "-cp": "--config-path",
    "-cn": "--config-name",
}
RUN_KEYS = ("env", "eval.env", "eval.sample", "eval.max_steps", "eval.seed", "device", "threads")
EVAL_ENV_KEYS = ("env.kwargs", "env.wrappers")


def split_flags(arguments: list[str], switches: list[str], with_value: list[str]) -> tuple[dict[str, str], list[str]]:
    """Unlike argparse, this takes flags anywhere among the other arguments."""
    flags, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        flag = SHORT_FLAGS.get(flag, flag)
        if not flag.startswith("-"):
            rest.append(argument)
        elif flag in switches:
            flags[flag] = value
        elif flag in with_value:
            flags[flag] = value if equals else next(remaining, "")
            if not flags[flag]:
                raise UsageError(f"{flag} needs a value.")
        else:
            hint = did_you_mean(flag, [*switches, *with_value, "--help"]) or " Settings are written key=value."
            raise UsageError(f"unknown flag '{flag}'.{hint}")
    return flags, rest


def split_folders(
    arguments: list[str], usage: str, switches: list[str] | None = None
) -> tuple[dict[str, str], list[Path], list[str]]:
    """Flags, folders and assignments. A sweep's folders have `=` in their names, so existence decides."""
    flags, rest = split_flags(arguments, switches or [], ["--config-dir"])
    if "--config-dir" in flags:
        search_in([str(Path(flags["--config-dir"]).resolve())])
    folders = [each for each in rest if Path(each).is_dir() or _looks_like_path(each)]
    if not folders or (len(folders) > 1 and not usage.endswith("...")):
        raise UsageError(f"expected: rlrun {usage} [key=value ...]")
    return flags, [Path(each).expanduser() for each in folders], [each for each in rest if each not in folders]


def _looks_like_path(argument: str) -> bool:
    key, equals, _ = argument.partition("=")
    if "/" in key:
        return not key.startswith("hydra/")
    return not equals and not key.startswith("~")


class EvalOptions(Section):
    """The keys of `rlrun eval` that are not settings of the run."""

    episodes: Annotated[Count, Field(le=MOST_EPISODES)] = 20
    checkpoint: Literal["last", "best"] | Natural = "last"
    video: bool = False
    render: bool = False


class ExportOptions(Section):
    """The keys of `rlrun export`."""

    out: str | None = None
    checkpoint: Literal["last", "best"] | Natural = "last"


def eval_options(given: Assignments) -> tuple[EvalOptions, Assignments]:
    """The command's own keys, and the overrides of the run's settings."""
    synonyms = {"eval.episodes": "episodes", "eval.video": "video", "seed": "eval.seed"}
    given = {synonyms.get(key, key): value for key, value in given.items()}
    own = {key: value for key, value in given.items() if not keys.is_under(key, RUN_KEYS)}
    options = check(EvalOptions, own, [], known=[*EvalOptions.model_fields, *RUN_KEYS])
    # What the command says of the env holds against the run's own `eval.env`.
    return options, {
        f"eval.{key}" if keys.is_under(key, EVAL_ENV_KEYS) else key: value
        for key, value in given.items()
        if key not in own
    }


def export_options(given: Assignments) -> ExportOptions:
    options = check(ExportOptions, given, [])
    if options.out and Path(options.out).suffix != ".onnx":
        raise UsageError(f"out={options.out}: the name should end in .onnx.")
    return options
