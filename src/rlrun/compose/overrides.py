"""`key=value` arguments, in Hydra's grammar."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlrun.compose.library import Layer
from rlrun.config import keys, secrets
from rlrun.config.keys import Tree, spell, spell_out
from rlrun.errors import UsageError, did_you_mean

# Their values are text as typed: `out=1e3` is no number, and `out=[red]` is no list.
VERBATIM_KEYS = (
    "out",
    "record",
    *keys.PATHS,
    "eval.opponent",
    "wandb.project",
    "wandb.entity",
    "wandb.group",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
DELETE: Any = object()  # the value of `~key`

Assignments = dict[str, Any]  # by dotted key or config group


def parse(argument: str, sweeping: bool = False) -> Override:
    key, equals, text = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise UsageError(f"'{argument}' is not of the form key=value. See rlrun --help.")
    if key in ("~algo", "~env"):
        raise UsageError(f"{key}: every run needs one. To choose another, write {key[1:]}=NAME.")
    if text == "None":  # as Python users and W&B's sweep agent write it
        text = "null"
    if key.lstrip("+") in VERBATIM_KEYS and text != "null" and not text.startswith(("'", '"')):
        is_list = sweeping and key in (*keys.PATHS, "eval.opponent") and not Path(text).exists()
        text = ",".join(each if each == "null" else quote(each) for each in (text.split(",") if is_list else [text]))
    elif not text.isascii() and not re.search("['\"]", text):
        # Hydra's lexer takes letters outside ASCII only between quotes.
        text = re.sub(r"[^\[\],]+", lambda item: item[0] if item[0].isascii() else quote(item[0]), text)
    try:
        return _parsed(key if key.startswith("~") else f"{key}={text}")
    except RecursionError:
        raise UsageError(f"{key}: its value is nested too deeply.") from None
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"can't read '{argument}': {reason}\nText may need quotes: \"{key}='...'\"") from error


@lru_cache(maxsize=1024)  # Hydra's parser is slow, and the jobs of a sweep share most of their arguments.
def _parsed(argument: str) -> Override:
    return OverridesParser.create().parse_overrides([argument])[0]


def key_of(override: Override) -> str:
    return override.get_key_element().lstrip("+~")


def value_of(override: Override) -> Any:
    return DELETE if override.is_delete() else override.value()


def assignments(arguments: list[str], way_out: str = "Add -m to sweep them.") -> Assignments:
    """The value of each key, for a command that takes no sweeps."""
    values: Assignments = {}
    for argument in arguments:
        override = parse(argument)
        if override.is_sweep_override():
            raise UsageError(f"{argument} gives several values, and a list is written as [a,b].\n{way_out}")
        key, value = key_of(override), value_of(override)
        if key in ("algo", "env") and isinstance(value, dict):  # It adds to `algo=NAME`, and doesn't replace it.
            values |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            values[key] = value
    secrets.refuse_literal(values)
    return values


def as_argument(key: str, value: Any) -> str:
    """The inverse of `assignments`, for one key."""
    if value is DELETE:
        return f"~{key}"
    with suppress(UsageError):
        if assignments([plain := f"{key}={spell(value)}"]) == {key: value}:
            return plain
    return f"{key}={spell(value, quote)}"


def for_hydra(key: str, value: Any, plus: str = "") -> str:
    """An argument that Hydra's own lexer takes."""
    return f"~{key}" if value is DELETE else f"{plus}{parse(as_argument(key, value)).input_line}"


def override_layer(given: Assignments) -> Layer:
    """Over a run's stored settings, `~key` means null."""
    trees = (keys.nest(key, None if value is DELETE else value) for key, value in given.items())
    return Layer(keys.merge(*map(spell_out, trees)))


def with_values(tree: Tree, given: Assignments, defaults: Tree) -> Tree:
    """Apply overrides in order. `~key` removes a key of the user's, which uncovers its default, and nulls others."""
    for key, value in given.items():
        if value is DELETE:
            tree = _without(tree, key, defaults)
        elif found := re.fullmatch(r"(.+?)\.(\d+)(?:\.(.+))?", key):
            tree = _with_item(tree, found[1], int(found[2]), keys.nest(found[3], value))
        else:
            change = spell_out(keys.nest(key, value))  # Only the section that changes is copied.
            tree = tree | keys.merge({name: tree.get(name) for name in change}, change)
    return tree


def _with_item(tree: Tree, key: str, index: int, value: Any) -> Tree:
    """`algo.net.hidden.0=32`"""
    items = keys.flatten(tree).get(key)
    if not isinstance(items, list):
        return keys.merge(tree, keys.nest(f"{key}.{index}", value))
    if index >= len(items):
        raise UsageError(f"{key}.{index}: {key} has only {len(items)} items.")
    item = keys.merge({"": items[index]}, {"": value})[""]
    return keys.merge(tree, keys.nest(key, [*items[:index], item, *items[index + 1 :]]))


def _without(tree: Tree, key: str, defaults: Any, prefix: str = "") -> Tree:
    first, _, rest = key.partition(".")
    if not isinstance(tree, dict) or first not in tree:
        known = keys.flatten(tree, prefix) if isinstance(tree, dict) else []
        raise UsageError(f"~{prefix}{key}: there is no such key to delete.{did_you_mean(prefix + key, known)}")
    defaults = defaults if isinstance(defaults, dict) else {}
    if rest:
        return tree | {first: _without(tree[first], rest, defaults.get(first), f"{prefix}{first}.")}
    if first not in defaults:
        return {name: each for name, each in tree.items() if name != first}
    is_users = tree[first] != defaults[first]
    return tree | {first: defaults[first] if is_users or defaults[first] in ([], {}) else None}


def quote(text: str) -> str:
    # Backslashes are special only before a quote, the closing one included.
    escaped = re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + found[2].replace("'", "\\'"), text)
    return f"'{escaped}'"
