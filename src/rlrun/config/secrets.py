"""Keeping keys and tokens out of the files that rlrun writes.

An env, wrapper or callback gets a secret as `${oc.env:NAME}`. The reference is what is stored, and the variable is
read only when that object is built.
"""

import os
import re
from typing import Any

from rlrun.config.keys import Tree, flatten, is_under
from rlrun.errors import UsageError

_SECRET_NAME = re.compile(r"((api|access|private)_?key|secret(_key)?|password|(^|(api|access|auth|hf)_)token)$", re.I)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.I)
_REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
_ARGUMENTS = ("env.kwargs", "env.wrappers", "eval.env.kwargs", "eval.env.wrappers", "callbacks")
_revealed: set[str] = set()


def escape(tree: Tree, prefix: str = "") -> Tree:
    """Protect the references in those objects' arguments from OmegaConf's interpolation."""
    escaped = dict(tree)
    for key, value in tree.items():
        if f"{prefix}{key}" in _ARGUMENTS:
            escaped[key] = _substitute(value, lambda found: f"\\{found[0]}")
        elif isinstance(value, dict):
            escaped[key] = escape(value, f"{prefix}{key}.")
    return escaped


def reveal(arguments: dict[str, Any]) -> dict[str, Any]:
    def look_up(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise UsageError(f"the settings need the environment variable {found[1]}, which is not set.")
        _revealed.add(os.environ[found[1]])
        return os.environ[found[1]]

    return _substitute(arguments, look_up)


def refuse_literal(tree: Tree) -> None:
    listed = [{key: each} for key, value in flatten(tree).items() if isinstance(value, list) for each in value]
    sections = [tree, *listed]
    for key, value in (item for section in sections for item in flatten(section).items()):
        is_literal = isinstance(value, str) and value and not _REFERENCE.search(value)
        if is_under(key, _ARGUMENTS) and is_literal and _SECRET_NAME.search(key.rpartition(".")[2]):
            raise UsageError(
                f"{key} looks like a secret, and settings are stored in the run's folder and in W&B.\n"
                f"Put it in an environment variable and write '{key}=${{oc.env:NAME}}'."
            )


def redact(text: str) -> str:
    secrets = _revealed | {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    for secret in secrets:
        if len(secret) >= 8:  # Shorter values are flags and numbers, which occur in any text.
            text = text.replace(secret, "***")
    return text


def _substitute(value: Any, replacement: Any) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(each, replacement) for key, each in value.items()}
    if isinstance(value, list):
        return [_substitute(each, replacement) for each in value]
    return _REFERENCE.sub(replacement, value) if isinstance(value, str) else value
