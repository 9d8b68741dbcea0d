"""The user's source files: which of them a run is made of, and what they mean apart from their comments."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rlrun.system.imports import file_of, is_users

# By the module's spec, which is new at each import. After an edit, this process still runs what it read first.
_first_read: dict[int, tuple[object, bytes]] = {}


class Source(NamedTuple):
    """A module's file."""

    name: str  # such as my_package/env.py
    path: Path
    content: bytes


def imported_source(module: str) -> Source | None:
    """Of one of the user's modules, if this process has imported it."""
    if not (path := file_of(module)) or not is_users(path):
        return None
    spec = sys.modules[module].__spec__ or sys.modules[module]  # A script has no spec.
    if id(spec) not in _first_read:
        if not path.is_file():
            return None
        _first_read[id(spec)] = spec, path.read_bytes()
    packages = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    return Source("/".join([*packages, path.name]), path, _first_read[id(spec)][1])


def stored_source(folder: Path, module: str) -> Source | None:
    """Among a run's copies."""
    if all(part.isidentifier() for part in module.split(".")):
        stem = module.replace(".", "/")
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            if (folder / name).is_file():
                return Source(name, folder / name, (folder / name).read_bytes())
    return None


def with_imports(modules: Iterable[str], source_of: Callable[[str], Source | None]) -> list[Source]:
    """The sources of these modules and of all that they import. The script that imports them is not among those."""
    waiting, found = list(modules), {}
    while waiting:
        module = waiting.pop()
        if module and module not in found:
            source = found[module] = source_of(module)
            waiting += [module.rpartition(".")[0], *(_imports(source) if source else ())]
    return sorted(source for source in found.values() if source)


@lru_cache(maxsize=256)
def meaning(content: bytes) -> str:
    """A hash that ignores comments, docstrings, layout, and what runs only when the file is a script."""
    tree = _parsed(content)
    return short_hash(ast.unparse(tree).encode() if tree else content)


def methods_of(content: bytes, class_name: str, names: tuple[str, ...]) -> list[str]:
    """Those of a class's methods, as plain code."""
    classes = (node for node in ast.walk(_parsed(content) or ast.Pass()) if isinstance(node, ast.ClassDef))
    bodies = (node for each in classes if each.name == class_name for node in each.body)
    return sorted(ast.unparse(node) for node in bodies if isinstance(node, ast.FunctionDef) and node.name in names)


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _imports(source: Source) -> Iterator[str]:
    """Names that may be modules."""
    for node in ast.walk(_parsed(source.content) or ast.Pass()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = source.name.split("/")[: -node.level]
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Constant) and (entry_point := re.fullmatch(r"([\w.]+):\w+", str(node.value))):
            yield entry_point[1]
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("import_module"):
            yield from _imported_by_name(node.args[0])


def _imported_by_name(argument: ast.expr) -> list[str]:
    """`import_module("levels")`, or `import_module(f"levels.{name}")`, which may be any module that starts so."""
    start = argument.values[0] if isinstance(argument, ast.JoinedStr) and argument.values else argument
    if not isinstance(start, ast.Constant):
        return []
    return (
        [name for name in sys.modules if name.startswith(str(start.value))]
        if start is not argument
        else [str(start.value)]
    )


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:  # A docstring may take its place.
        return None

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if ast.unparse(node.test) == "__name__ == '__main__'" else node


@lru_cache(maxsize=256)
def _parsed(content: bytes) -> ast.AST | None:
    try:
        return _WithoutProse().visit(ast.parse(content))
    except (SyntaxError, ValueError):
        return None
