"""Reading text and YAML as editors save them."""

import codecs
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from rlrun.config.keys import Tree
from rlrun.errors import UsageError

DEEPEST_NESTING, MOST_VALUES = 30, 100_000

_FastLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "There is a no-break space here or on the line before: type a plain one.",
    "```": "Remove the ``` lines.",
}


class _Loader(_FastLoader):
    """Safe YAML in which `1e-3` is a number, a date stays text and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes text that `_Loader` would take for a number, keeps lists on one line, and writes no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d_]*(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
    )
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}.") from error
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from error


def read_yaml(path: Path) -> Tree:
    text = read_text(path)
    try:
        tree = deepcopy(parse_yaml(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = "".join(text.split("\n")[max(0, line - 2) : line])
        hint = next((f" {advice}" for mistake, advice in _HINTS.items() if mistake in nearby), "")
        raise UsageError(f"{path}, line {line}: invalid YAML: {error.problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UsageError(f"{path}, line {line}: invalid YAML: {error.reason}.") from error
    if not isinstance(tree, dict | None):
        raise UsageError(f"{path}, line 1: expected lines of the form 'key: value'.")
    return tree or {}


def read_one_of_many(path: Path) -> Tree:
    """`read_yaml` for thousands of similar files. A section that they share is parsed once, so don't change it."""
    with suppress(yaml.YAMLError):
        sections = [parse_yaml(each) for each in re.split(r"^(?=[a-z])", read_text(path), flags=re.MULTILINE) if each]
        if all(isinstance(each, dict) for each in sections):
            return {key: value for each in sections for key, value in each.items()}
    return read_yaml(path)


@lru_cache(maxsize=128)  # Composing one config reads each of its files several times.
def parse_yaml(text: str) -> Any:
    _check_size(text)
    return yaml.load(text, _Loader)


def _check_size(text: str) -> None:
    """From the parser's events, before anything is built: a few nested aliases can stand for billions of values."""
    values, sizes = 0, {}  # sizes: of each anchor that has ended
    open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and the values before it
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 0)
            if any(anchor == event.anchor for anchor, _ in open_collections):
                problem = f"*{event.anchor} is inside its own anchor"
        values += 1
        if len(open_collections) > DEEPEST_NESTING:
            problem = f"it is nested more than {DEEPEST_NESTING} levels deep"
        if values > MOST_VALUES:
            problem = f"it holds more than {MOST_VALUES:,} values, counting aliases in full"
        if problem:
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def to_yaml(tree: Tree, comments: Mapping[str, str] | None = None) -> str:
    """`comments` are for the lines of values, by dotted key."""
    text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    if not comments:
        return text
    lines = text.splitlines(keepends=True)
    for key, line in _last_lines(yaml.compose(text, _Loader)):
        if comment := "".join(filter(str.isprintable, comments.get(key, ""))):
            lines[line] = f"{lines[line].rstrip()}  # {comment}\n"
    return "".join(lines)


def _last_lines(section: Any, prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, node in section.value:
        if isinstance(node, yaml.MappingNode) and node.value:
            yield from _last_lines(node, f"{prefix}{name.value}.")
        else:
            yield f"{prefix}{name.value}", node.end_mark.line


def line_of(path: Path, key: str) -> int:
    """The line that sets a dotted key, or the nearest section around it."""
    node, line = yaml.compose(read_text(path), _Loader), 0
    for part in key.split("."):
        for name, value in node.value if isinstance(node, yaml.MappingNode) else []:
            if name.value == part:
                node, line = value, name.start_mark.line
    return line + 1
