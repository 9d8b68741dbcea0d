"""Telling flags, folders and `key=value` arguments apart. Nothing here loads torch, so a mistake is refused at once."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from rlrun.compose.overrides import Assignments, key_of, parse
from rlrun.compose.trust import consent
from rlrun.compose.validation import check
from rlrun.config import keys
from rlrun.config.schema import MOST_EPISODES, Count, Natural, Section
from rlrun.errors import UsageError, did_you_mean
from rlrun.evaluation.stored import BEST, FINAL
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
RUN_KEYS = ("env", "eval.env", "eval.sample", "eval.opponent", "eval.max_steps", "eval.seed", "device", "threads")
RECORDING_SEED = 1_000_000  # not the test episodes', or a clone would be tested on what it has learned by heart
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
        consent().folders.append(folder := Path(flags["--config-dir"]).expanduser().resolve())
        search_in([str(folder)])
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

    episodes: Annotated[Count, Field(le=MOST_EPISODES)] | None = None
    checkpoint: Literal["last", "best"] | Natural = "last"
    video: bool = False
    render: bool = False
    name: str | None = None
    record: str | None = None

    @property
    def records_data(self) -> bool:
        return bool(self.record) and Path(str(self.record)).suffix != ".csv"


class EvalRequest(NamedTuple):
    """One evaluation to be made of a run."""

    options: EvalOptions
    overrides: Assignments  # of the run's settings


class ExportOptions(Section):
    """The keys of `rlrun export`."""

    out: str | None = None
    checkpoint: Literal["last", "best"] | Natural = "last"


def combinations(arguments: list[str]) -> list[Assignments]:
    """For `rlrun eval -m`."""
    from rlrun.compose.plan import Composer, Sources
    from rlrun.sweeps.grid import values_of

    composer = Composer(Sources())
    overrides = [parse(argument, sweeping=True) for argument in arguments]
    choices = {key_of(override): values_of(override, composer) for override in overrides}
    for key, values in choices.items():
        if len(values) > 1 and not keys.is_under(key, (*RUN_KEYS, "seed", "checkpoint")):
            raise UsageError(f"{key} takes one value. Lists are for checkpoint, seed, and the keys of env and eval.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def eval_options(given: Assignments) -> EvalRequest:
    synonyms = {"eval.episodes": "episodes", "eval.video": "video", "seed": "eval.seed"}
    given = {synonyms.get(key, key): value for key, value in given.items()}
    own = {key: value for key, value in given.items() if not keys.is_under(key, RUN_KEYS)}
    options = check(EvalOptions, own, [], known=[*EvalOptions.model_fields, *RUN_KEYS])
    if options.name is not None and not re.fullmatch(r"\w[\w.+-]{0,99}", options.name):
        raise UsageError(f"name={options.name}: it names a file, so use up to 100 letters, digits, - and _.")
    if str(options.name).lower() in (FINAL, BEST):
        raise UsageError(f"name={options.name} is taken by an evaluation that training stores. Choose another name.")
    if (suffix := Path(options.record or "").suffix)[1:2].isalpha() and suffix not in (".csv", ".npz"):
        raise UsageError(
            f"record={options.record}: the name should end in .csv or .npz, or be a Minari dataset's folder."
        )
    if options.records_data:
        given.setdefault("eval.seed", RECORDING_SEED)
    # What the command says of the env holds against the run's own `eval.env`.
    overrides = {
        f"eval.{key}" if keys.is_under(key, EVAL_ENV_KEYS) else key: value
        for key, value in given.items()
        if key not in own
    }
    return EvalRequest(options, overrides)


def export_options(given: Assignments) -> ExportOptions:
    options = check(ExportOptions, given, [])
    if options.out and Path(options.out).suffix != ".onnx":
        raise UsageError(f"out={options.out}: the name should end in .onnx.")
    return options
