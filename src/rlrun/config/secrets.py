"""Keeping keys, tokens and passwords out of the files that rlrun writes.

A secret is given as `${oc.env:NAME}`. The reference is what is stored, and the variable is read only when the object
that needs it is built.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from rlrun.errors import UsageError

# These three are for names in snake case.
_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)s?\d*|password_(?!file|path|len|var|env)[a-z]+|_pwd|(db|smtp|user|ftp|sql|mail)_?pass"
    r"|secrets?|authorization|token|webhook(_url)?"
    r"|(api|access|private|secret|licen[cs]e|auth|signing|encryption|openai|anthropic|wandb|aws)_?keys?)$"
)
_VOCABULARY = re.compile(r"(^|_)(pad|[bes]o[stn]|unk|sep|cls|mask|start|end|stop|special|action|player|next)_token$")
_SECRET_VARIABLE = re.compile(r"(^|_)(key|token|secret|password|credentials?|webhook)(_|$)")
_SECRET_SHAPE = re.compile(
    r"://[^\s/:@]*:[^\s/@\0]+@|\bBearer [\w.+/=-]{8,}|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|hooks\.slack\.com/services/\w|discord\.com/api/webhooks/\w"
    r"|\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_|AKIA|AIza)(?=[\w-]*\d)[\w-]{16,}|\bhf_[A-Za-z0-9]{30,}"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w-]+)=["']?([^\s&;"'$\0]+)""")  # as in a URL's query, or a line of shell
_ANY_REFERENCE = re.compile(r"""(?<!\\)\$\{\s*oc\.env\s*:\s*["']?(\w*)(\$?)""")
_REFERENCE = re.compile(r"""\$\{\s*oc\.env\s*:\s*["']?(\w+)["']?\s*(?:,\s*((?:[^{}]|\{[^{}]*\})*?)\s*)?\}""")
# No name says whether an argument of the user's own code is a secret, so all references in these stay references.
_ARGUMENTS = re.compile(r"(^|\.)(env\.kwargs|env\.wrappers|algo\.encoder|callbacks|env_set|overrides)\.(?!_target_$)")
_revealed: set[str] = set()


def escape(value: Any, key: str = "", everywhere: bool = False) -> Any:
    """Protect the references to secrets, or else all references, from OmegaConf's interpolation."""

    def protect(key: str, text: str) -> str:
        names = [name for name, _ in _ANY_REFERENCE.findall(text)]
        is_kept = everywhere or _ARGUMENTS.search(key) or _is_secret_key(key) or any(map(_is_secret_variable, names))
        kept_to = 0  # A reference in the default of one that is kept is kept too.

        def escaped(found: re.Match[str]) -> str:
            nonlocal kept_to
            before, whole = text[: found.start()], _REFERENCE.match(text, found.start())
            if whole and is_kept and (found.start() < kept_to or before.count("${") <= before.count("}")):
                kept_to = max(kept_to, whole.end())
                return f"\\{found[0]}"
            if _is_secret_key(key) or _is_secret_variable(found[1]) or found[2]:
                raise UsageError(
                    f"{key}: a secret's reference can't be inside another interpolation, nor take its name from one, "
                    "as the secret would then be stored. Write ${oc.env:NAME} or ${oc.env:NAME,default}."
                )
            return found[0]

        return _ANY_REFERENCE.sub(escaped, text)

    return _map_texts(value, key, protect)


def reveal(value: Any) -> Any:
    """With the variables' values in place of the references. Nothing that this returns may be stored."""

    def look_up(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name in os.environ:
            _revealed.add(os.environ[name])
        elif default is None:
            raise UsageError(f"the settings need the environment variable {name}, which is not set.")
        return os.environ[name] if name in os.environ else _REFERENCE.sub(look_up, default).strip("\"'")

    def fill_in(_: str, text: str) -> str | None:
        whole = _REFERENCE.fullmatch(text)
        is_null = whole and whole[2] == "null" and whole[1] not in os.environ
        return None if is_null else _REFERENCE.sub(look_up, text)

    return _map_texts(value, "", fill_in)


def has_reference(value: Any) -> bool:
    return bool(_REFERENCE.search(str(value)))


def refuse_literal(settings: dict[str, Any]) -> None:
    """For new input only: a run that an earlier release stored must open, whatever it holds."""
    in_variables = [value for name, value in os.environ.items() if len(value) >= 16 and _is_secret_name(name)]
    for key, text in _texts(settings):
        if _is_literal(key, text) or any(secret in text for secret in in_variables):
            raise UsageError(
                f"{key} looks like a secret, or holds one, and settings are stored in the run's folder and in W&B.\n"
                "Put the secret in an environment variable, and write ${oc.env:NAME} in its place, in single quotes."
            )


def redact(text: str) -> str:
    named = {value for name, value in os.environ.items() if _is_secret_variable(name) or "KEY" in name}
    for secret in sorted(_revealed | named, key=len, reverse=True):
        if len(secret) >= 8:  # Shorter values are flags and numbers, which occur in any text.
            text = text.replace(secret, "***")
    return text


@lru_cache(maxsize=4096)  # The jobs of a sweep share most of their settings.
def _is_literal(key: str, text: str) -> bool:
    is_word = "token" in key.lower() and re.fullmatch(r"[<\[].*[>\]]|..?", text)  # as in a language model's vocabulary
    if _is_secret_key(key) and text and "${" not in text and not is_word:
        return True
    rest = " ".join([_REFERENCE.sub("\0", text), *(default for _, default in _REFERENCE.findall(text))])
    return bool(_SECRET_SHAPE.search(rest)) or any(_is_secret_name(name) for name, _ in _ASSIGNMENT.findall(rest))


def _is_secret_key(key: str) -> bool:
    *sections, name = key.split(".")
    is_listed = {"secrets", "api_keys", "passwords", "credentials"} & set(sections)
    is_variable = name.isupper() and re.search(r"(^|_)(KEY|KEY_ID|PASS|AUTH|DSN)$", name)
    return bool(is_listed or is_variable) or _is_secret_name(name) or name in ("pwd", "pass")


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(words := _snake_case(name))) and not _VOCABULARY.search(words)


@lru_cache(maxsize=1024)
def _is_secret_variable(name: str) -> bool:
    return _is_secret_name(name) or bool(_SECRET_VARIABLE.search(_snake_case(name)))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """With their dotted keys. A password or a token may be all digits."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _texts(each, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, str) or (type(value) is int and (value > 10**7 or "passw" in key.lower())):
        yield key, str(value)


def _map_texts(value: Any, key: str, function: Callable[[str, str], Any]) -> Any:
    """A copy in which each text is replaced by `function(its dotted key, it)`."""
    if isinstance(value, str):
        return function(key, value)
    if isinstance(value, dict):
        return {name: _map_texts(each, f"{key}.{name}".lstrip("."), function) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_texts(each, key, function) for each in value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_map_texts(dict(value), key, function))
    return value
