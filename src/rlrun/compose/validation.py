"""From layers to typed settings, or to an error that says which key is wrong and where it was set."""

import re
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
from rlrun.config.schema import AlgoSettings, Settings
from rlrun.errors import UsageError, did_you_mean, nearest
from rlrun.system.imports import import_target

Model = TypeVar("Model", bound=BaseModel)


def resolve(layers: list[Layer]) -> keys.Tree:
    """Merge layers and fill in `${...}`, except for references to secrets."""
    tree = keys.merge(*(layer.values for layer in layers))
    if "${" not in repr(tree):
        return tree
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(secrets.escape(tree)), resolve=True)
    except OmegaConfBaseException as error:
        key = str(error.full_key)
        raise UsageError(f"{_origin(key, layers)}{key}: {str(error).splitlines()[0]}") from error
    return resolved


def validate(layers: list[Layer]) -> Settings:
    tree = resolve(layers)
    secrets.refuse_literal(tree)
    if tree["schedule_steps"] is None:
        tree["schedule_steps"] = tree["steps"]
    if isinstance(tree["init_from"], str):
        tree["init_from"] = str(Path(tree["init_from"]).expanduser().absolute())
    algorithm = import_target(str(tree["algo"].get("_target_")), "algo._target_")
    model = getattr(algorithm, "Settings", None)
    if not (isinstance(model, type) and issubclass(model, AlgoSettings)):
        raise UsageError(f"algo._target_: {algorithm.__name__}.Settings should be a subclass of AlgoSettings.")
    known = [key for key in _keys_of(Settings) if not key.startswith("algo.")] + _keys_of(model, "algo.")
    algo = check(model, tree["algo"], layers, "algo.", known)
    return check(Settings, {**tree, "algo": algo}, layers, "", known)


def check(
    model: type[Model], tree: keys.Tree, layers: list[Layer], prefix: str = "", known: list[str] | None = None
) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the more useful to hear of.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))
        message = _explain(problem, key.rstrip("."), known or _keys_of(model))
        raise UsageError(_origin(key, layers) + message) from None


def _explain(problem: ErrorDetails, key: str, known: list[str]) -> str:
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:
            key = next(iter(keys.flatten(value, f"{key}.")), key)
        return f"unknown key '{key}'.{_nearest_key(key, known)}"
    if problem["type"] == "missing":
        return f"{key} is not set."
    if problem["type"] in ("model_type", "dict_type"):
        example = next((each for each in known if each.startswith(f"{key}.")), f"{key}.NAME")
        return f"{key}={keys.spell(value)}: {key} is a section. Set a key in it, such as {example}."
    reason = re.sub(r"^(Input|Value error,) |, unable to .*", "", problem["msg"])
    if problem["type"] == "value_error" and isinstance(value, dict) and key == "algo":
        return f"{reason}."  # about settings that don't go together, which it names
    choices = re.findall(r"'(\w+)'", reason)
    return f"{key}={keys.spell(value)}: {reason}.{did_you_mean(str(value), choices)}"


def _nearest_key(key: str, known: list[str]) -> str:
    last = key.rpartition(".")[2]
    by_last_part = {each.rpartition(".")[2]: each for each in reversed(known)}
    initials = "".join(word[:1] for word in last.split("_"))  # learning_rate -> lr
    match = by_last_part.get(last) or by_last_part.get(initials) or nearest(key, known)
    match = match or by_last_part.get(nearest(last, by_last_part) or "")
    return f" Did you mean {match}?" if match else " rlrun --cfg job env=CartPole-v1 shows every key."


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
