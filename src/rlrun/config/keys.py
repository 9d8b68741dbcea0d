"""Settings as dotted keys: merging, comparing and naming them."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

Tree = dict[str, Any]

NETWORK = ("algo.net", "algo.encoder", "algo.modular")
CONTENTS = ("data", "teacher")  # paths of which a run stores a digest: it is what they hold that counts
PATHS = ("init_from", *CONTENTS)

# Keys that say where and how a run is carried out, and not what it learns.
OPERATIONAL = (
    "out",
    "device",
    "threads",
    "compile",
    "cuda_graphs",
    "log_every",
    "tensorboard",
    "env.workers",
    "env.timeout",
    "env.max_restarts",
    "env.drop_nan",
    "env.probe",
    "eval",
    "checkpoint",
    "wandb",
    "collector.name",
    "collector.workers",
    "collector.address",
)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(key: str, value: Any) -> Tree:
    """`a.b`, 1 -> {a: {b: 1}}"""
    for part in reversed(key.split(".") if key else []):
        value = {part: value}
    return value


def merge(*trees: Mapping[str, Any]) -> Tree:
    """Later trees win. Mappings are joined, and all else is replaced."""
    merged: Tree = {}
    for tree in trees:
        for key, value in tree.items():
            if isinstance(value, dict):
                earlier = merged.get(key)
                value = merge(earlier if isinstance(earlier, dict) else {}, value)
            merged[key] = value
    return merged


def is_under(key: str, sections: Iterable[str]) -> bool:
    return f"{key}.".startswith(_prefixes(tuple(sections)))


@lru_cache(maxsize=256)
def _prefixes(sections: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{section}." for section in sections)


def learning_settings(tree: Tree) -> dict[str, Any]:
    """The flat settings that decide what a run learns."""
    flat = {key: value for key, value in flatten(tree).items() if not is_under(key, OPERATIONAL)}
    if flat.get("schedule_steps") == flat.get("steps"):
        flat.pop("schedule_steps", None)
    return flat


def differing_keys(flats: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for flat in flats for key in flat)
    differing = {key for flat in flats[1:] for key in keys if flat.get(key) != flats[0].get(key)}
    return [key for key in keys if key in differing]


def spell(value: Any, text: Callable[[str], str] = str) -> str:
    """A value as the command line writes it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(spell(each, text) for each in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{spell(each, text)}' for key, each in value.items())}}}"
    if isinstance(value, str):
        return text(value)
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def describe(flat: Mapping[str, Any]) -> str:
    """`algo.lr=0.001 env=Pong`"""
    short = {"env.id": "env", "algo.name": "algo", "collector.name": "collector"}
    return " ".join(f"{short.get(key, key)}={spell(value)}" for key, value in flat.items())


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters; different texts stay different."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - 7]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def folder_name(text: str) -> str:
    return shorten(re.sub(r"[^\w.=,+-]+", "-", re.sub(r"[][]", "", text).replace(" ", ",")).strip("-."), 100)


def spell_out(tree: Tree) -> Tree:
    """Expand `algo: NAME`, `env: ID`, `collector: NAME`, and a lone wrapper."""
    tree = dict(tree)
    for section, key in (("algo", "name"), ("env", "id"), ("collector", "name")):
        if section in tree and not isinstance(tree[section], dict):
            tree[section] = {key: tree[section]}
    if isinstance(tree.get("env", {}).get("wrappers"), dict):
        tree["env"] = tree["env"] | {"wrappers": [tree["env"]["wrappers"]]}
    if "steps" in tree and tree.get("schedule_steps") == tree["steps"]:
        tree["schedule_steps"] = None  # so that a stored config, run again for longer, anneals for longer
    return tree
