"""From layers to typed settings, or to an error that says which key is wrong and where it was set."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rlrun.compose.library import Layer
from rlrun.config import keys, secrets
from rlrun.config.reading import line_of
from rlrun.config.schema import NO_ENV, AlgoSettings, Settings
from rlrun.errors import UsageError, did_you_mean, nearest
from rlrun.system.imports import import_target, is_trusted

Model = TypeVar("Model", bound=BaseModel)

LONGEST_INTERPOLATION = 10_000  # references that one value may expand to, counting those within references
_ANY_ALGORITHM = AlgoSettings.model_validate({"name": "", "_target_": "", "rollout_steps": 1, "lr": 1})


class MissingKey(UsageError):
    """A setting has no value."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key} is not set.")
        self.key = key


def resolve(layers: list[Layer], origins: list[Layer] | None = None) -> keys.Tree:
    """Merge layers and fill in `${...}`, except for references to secrets. Errors are traced to `origins`."""
    tree = keys.merge(*(layer.values for layer in layers))
    if "${" not in repr(tree):
        return tree
    _limit_interpolation(tree)
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(secrets.escape(tree)), resolve=True)
    except OmegaConfBaseException as error:
        key = str(error.full_key)
        raise UsageError(f"{_origin(key, origins or layers)}{key}: {str(error).splitlines()[0]}") from error
    return resolved


def validate(layers: list[Layer], origins: list[Layer] | None = None) -> Settings:
    tree, layers = resolve(layers, origins), origins or layers
    settings = validate_without_algorithm(tree, layers)
    algorithm = import_target(str(tree["algo"].get("_target_")), "algo._target_")
    model = getattr(algorithm, "Settings", None)
    if not (isinstance(model, type) and issubclass(model, AlgoSettings)):
        raise UsageError(f"algo._target_: {algorithm.__name__}.Settings should be a subclass of AlgoSettings.")
    algo = check(model, tree["algo"], layers, "algo.", [*_general_keys(), *_keys_of(model, "algo.")])
    return settings.model_copy(update={"algo": algo})


def validate_without_algorithm(tree: keys.Tree, origins: list[Layer]) -> Settings:
    """All but the algorithm's keys, whose types take seconds to import."""
    tree, known = tree | {"algo": _ANY_ALGORITHM}, [*_general_keys(), *keys.flatten(tree["algo"], "algo.")]
    if "steps" in tree and tree.get("schedule_steps", 0) is None:
        tree["schedule_steps"] = tree["steps"]
    tree |= {key: str(Path(tree[key]).expanduser().absolute()) for key in keys.PATHS if isinstance(tree.get(key), str)}
    if keys.flatten(tree).get("env.id") == NO_ENV:
        tree = keys.merge(tree, {"eval": {"episodes": 0}})
    return check(Settings, tree, origins, "", known)


def refuse_unknown_algo_keys(tree: keys.Tree, defaults: keys.Tree, origins: list[Layer]) -> None:
    """A built-in algorithm's YAML has all its keys, so a misspelt one is found without importing torch."""
    algo, known = tree["algo"], defaults.get("algo", {})
    if algo.get("_target_") == known.get("_target_") and is_trusted(str(known.get("_target_"))):
        # Any further keys of the encoder are its arguments.
        known = dict.fromkeys(_keys_of(AlgoSettings)) | known | {"encoder": None}
        if key := next(absent_keys(algo, known, "algo."), None):
            key = next((each for each in keys.flatten(algo, "algo.") if keys.is_under(each, [key])), key)
            hint = _nearest_key(key, [*keys.flatten(known, "algo."), *_general_keys()])
            raise UsageError(f"{_origin(key, origins)}unknown key '{key}'.{hint}")


def absent_keys(tree: keys.Tree, other: keys.Tree, prefix: str = "") -> Iterator[str]:
    """The dotted keys that `other` lacks. Its sections that are null or empty may hold anything."""
    for key, value in tree.items():
        if key not in other:
            yield f"{prefix}{key}"
        elif isinstance(value, dict) and isinstance(other[key], dict) and other[key]:
            yield from absent_keys(value, other[key], f"{prefix}{key}.")


def check(
    model: type[Model], tree: keys.Tree, layers: list[Layer], prefix: str = "", known: Sequence[str] = ()
) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the more useful to hear of.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "missing":
            raise MissingKey(key) from None
        message = _explain(problem, key.rstrip("."), known or _keys_of(model))
        raise UsageError(_origin(key, layers) + message) from None


def _limit_interpolation(tree: keys.Tree) -> None:
    """A few lines that each refer twice to the one before would take for ever to resolve."""
    references = {key: re.findall(r"\$\{\.*([\w.]+)", str(value)) for key, value in keys.flatten(tree).items()}
    references = {key: names for key, names in references.items() if names}
    counts: dict[str, int] = {}

    def count(key: str) -> int:
        if key not in counts:
            counts[key] = 0  # OmegaConf refuses a circle itself.
            targets = [each for name in references[key] for each in references if f".{name}." in f".{each}."]
            counts[key] = len(references[key]) + sum(map(count, targets))
        return counts[key]

    if key := next((key for key in references if count(key) > LONGEST_INTERPOLATION), None):
        raise UsageError(f"{key} expands to more than {LONGEST_INTERPOLATION:,} interpolations, which is the limit.")


def _explain(problem: ErrorDetails, key: str, known: Sequence[str]) -> str:
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:
            key = next(iter(keys.flatten(value, f"{key}.")), key)
        return f"unknown key '{key}'.{_nearest_key(key, known)}"
    if problem["type"] in ("model_type", "dict_type"):
        example = next((each for each in known if each.startswith(f"{key}.")), f"{key}.NAME")
        return f"{key}={keys.spell(value)}: {key} is a section. Set a key in it, such as {example}."
    reason = re.sub(r"^(Input|Value error,) |, unable to .*", "", problem["msg"])
    if problem["type"] == "value_error" and isinstance(value, dict) and key == "algo":
        return f"{reason}."  # about settings that don't go together, which it names
    if secrets.has_reference(value) and isinstance(value, str):
        return f"{key}={value}: {reason}. By its name this is a secret, so it is not filled in. Rename the variable."
    choices = re.findall(r"'(\w+)'", reason)
    return f"{key}={keys.spell(value)}: {reason}.{did_you_mean(str(value), choices)}"


def _nearest_key(key: str, known: Sequence[str]) -> str:
    last = key.rpartition(".")[2]
    by_last_part = {each.rpartition(".")[2]: each for each in reversed(known)}
    initials = "".join(word[:1] for word in last.split("_"))  # learning_rate -> lr
    match = by_last_part.get(last) or by_last_part.get(initials) or nearest(key, known)
    match = match or by_last_part.get(nearest(last, by_last_part) or "")
    return f" Did you mean {match}?" if match else " rlrun --cfg job env=CartPole-v1 shows every key."


def _general_keys() -> list[str]:
    return [key for key in _keys_of(Settings) if not key.startswith("algo.")]


@cache
def _keys_of(model: type[BaseModel], prefix: str = "") -> list[str]:
    found = []
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        section = get_args(field.annotation)[0] if isinstance(field.annotation, UnionType) else field.annotation
        found += _keys_of(section, f"{key}.") if isinstance(section, type) and issubclass(section, BaseModel) else [key]
    return found


def _origin(key: str, layers: list[Layer]) -> str:
    for layer in reversed(layers):
        if any(keys.is_under(each, [key]) for each in keys.flatten(layer.values)):
            return f"{layer.file}, line {line_of(layer.file, key)}: " if layer.file else ""
    return ""
