"""Guessing which module would register an unknown env id, from source text alone: nothing is imported."""

import re
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

LONGEST_FILE = 500_000  # bytes


def likely_module(env_id: str) -> str | None:
    name = re.sub(r"-v\d+$", "", env_id)
    # Ids are often put together from pieces, as in f"FetchReach{suffix}-v4" or f"popgym-{name}-v0".
    first_word, camel_words = re.split("[-/]", name)[0], re.match(r"([A-Z][a-z]+){2}", name)
    starts = [f"{name}-v", f"{name}{{", *(f"{first_word}{mark}{{" for mark in "-/")]
    starts += [f"{camel_words[0]}{{"] if camel_words else []
    pattern = re.compile(f"[\"']({'|'.join(map(re.escape, starts))})".encode())
    for module, path in _candidates(first_word.lower()):
        if path.is_file() and path.stat().st_size < LONGEST_FILE:
            text = path.read_bytes()
            if b"register(" in text and pattern.search(text):
                return module
    return None


def _candidates(first_word: str) -> Iterator[tuple[str, Path]]:
    """The user's own files, then the files in which packages of envs usually register them."""
    yield from ((path.stem, path) for path in Path.cwd().glob("*.py"))
    yield from ((path.parent.name, path) for path in Path.cwd().glob("*/__init__.py"))
    for package in filter(lambda package: _may_hold_envs(package, first_word), distributions()):
        for file in package.files or ():
            if file.suffix == ".py" and len(file.parts) <= 3:
                is_apart = file.stem == "gym"  # for optional use, so the package doesn't import it
                module = ".".join(file.with_suffix("").parts[: None if is_apart else 1])
                yield module, Path(str(file.locate()))


def _may_hold_envs(package: Distribution, first_word: str) -> bool:
    # Parsing each package's metadata would take longer than all the rest.
    text = package.read_text("METADATA") or ""
    name = (re.findall(r"^Name: (.*)", text, re.MULTILINE) or [""])[0].lower()
    needs_gymnasium = re.search(r"^Requires-Dist: gymnasium(?!.*extra ==)", text, re.MULTILINE | re.IGNORECASE)
    return name not in ("rlrun", "gymnasium") and bool(needs_gymnasium or name == first_word)
