"""The keys of `rlrun eval` and `rlrun export`. Nothing here loads torch, so a misspelt one is refused at once."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rlrun.compose.overrides import Assignments
from rlrun.compose.validation import check
from rlrun.config import keys
from rlrun.config.schema import MOST_EPISODES, Count, Natural, Section
from rlrun.errors import UsageError

RUN_KEYS = ("env", "eval.env", "eval.sample", "eval.max_steps", "seed", "device", "threads")
EVAL_ENV_KEYS = ("env.kwargs", "env.wrappers")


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
    synonyms = {"eval.episodes": "episodes", "eval.video": "video"}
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
