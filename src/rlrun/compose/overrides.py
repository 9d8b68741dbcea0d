"""`key=value` arguments, in Hydra's grammar."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlrun.config.keys import spell
from rlrun.errors import UsageError

# Their values are text as typed: `out=1e3` is no number, and `out=[red]` is no list.
VERBATIM_KEYS = ("out", "init_from", "wandb.project", "wandb.entity", "wandb.group")


def parse(argument: str, sweeping: bool = False) -> Override:
    key, equals, text = argument.partition("=")
    if not equals or key.startswith("~"):
        raise UsageError(f"'{argument}' is not of the form key=value. See rlrun --help.")
    if text == "None":  # as Python users and W&B's sweep agent write it
        text = "null"
    if key.lstrip("+") in VERBATIM_KEYS and text != "null" and not text.startswith(("'", '"')):
        is_list_of_runs = sweeping and key == "init_from" and not Path(text).exists()
        text = ",".join(map(quote, text.split(","))) if is_list_of_runs else quote(text)
    elif not text.isascii() and not re.search("['\"]", text):
        # Hydra's lexer takes letters outside ASCII only between quotes.
        text = re.sub(r"[^\[\],]+", lambda item: item[0] if item[0].isascii() else quote(item[0]), text)
    try:
        return _parsed(f"{key}={text}")
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"can't read '{argument}': {reason}\nText may need quotes: \"{key}='...'\"") from error


@lru_cache(maxsize=1024)  # Hydra's parser is slow, and the jobs of a sweep share most of their arguments.
def _parsed(argument: str) -> Override:
    return OverridesParser.create().parse_overrides([argument])[0]


def assignments(arguments: list[str]) -> dict[str, Any]:
    """The value of each key, for a command that takes no sweeps."""
    values = {}
    for argument in arguments:
        override = parse(argument)
        if override.is_sweep_override():
            raise UsageError(f"{argument} gives several values. Add -m to sweep them, or write a list as [a,b].")
        values[override.key_or_group] = override.value()
    return values


def as_argument(key: str, value: Any) -> str:
    """The inverse of `assignments`, for one key."""
    with suppress(UsageError):
        if assignments([plain := f"{key}={spell(value)}"]) == {key: value}:
            return plain
    return f"{key}={spell(value, quote)}"


def quote(text: str) -> str:
    # Backslashes are special only before a quote, the closing one included.
    escaped = re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + found[2].replace("'", "\\'"), text)
    return f"'{escaped}'"
