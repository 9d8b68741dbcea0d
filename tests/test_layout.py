"""The tree shows the design: a package imports only from the rows below its own."""

import ast
import re
import subprocess
import sys

import pytest
from helpers import ROOT, small

SOURCE = ROOT / "src/rlrun"
ROWS = ["cli", "sweeps", "training", "checks", "results", "evaluation", "parallel", "agent", "data", "runs"]
ROWS += ["compose", "algos", "experience", "nets", "tasks", "envs", "compile", "config", "system", "errors"]
MODULES = {path: ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def imported_packages(node):
    """Imports inside functions count. Those for the type checker alone don't."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "a relative import"
        for alias in node.names:
            first, *rest = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            if first == "rlrun":
                yield rest[0] if rest else "cli"  # rlrun.train is the command line
    for child in ast.iter_child_nodes(node):
        yield from imported_packages(child)


def test_no_package_imports_upward():
    upward = []
    for path, tree in MODULES.items():
        package = path.relative_to(SOURCE).with_suffix("").parts[0]
        if package not in ("__init__", "__main__"):
            upward += [(path, each) for each in imported_packages(tree) if ROWS.index(each) < ROWS.index(package)]
    assert not upward


def test_learning_code_loads_neither_hydra_nor_wandb_nor_rich():
    files = [path for part in ("algos", "nets", "experience") for path in (SOURCE / part).rglob("[!_]*.py")]
    modules = [".".join(path.relative_to(SOURCE.parent).with_suffix("").parts) for path in files]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(loaded) & {"hydra", "wandb", "rich"}


@pytest.mark.full
def test_a_local_eager_run_or_sweep_loads_neither_parallel_nor_compile():
    run = small("Drift", "steps=64", "eval.episodes=1")
    code = f"import sys, rlrun; rlrun.train({run}); rlrun.train({['-m', *run, 'seed=1,2']}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "rlrun.sweeps.job" in loaded
    assert not [name for name in loaded if name.startswith(("rlrun.parallel", "rlrun.compile", "torch._dynamo"))]


def test_the_architecture_page_lists_the_packages_in_this_order():
    assert re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE) == ROWS


def test_public_classes_have_docstrings():
    classes = [node for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert not [each.name for each in classes if not each.name.startswith("_") and not ast.get_docstring(each)]


def test_hydras_private_parts_stay_in_one_file():
    def uses_private_parts(tree):
        imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
        hydras = [line for line in imports if re.match(r"(from|import) (hydra|omegaconf)", line)]
        others = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)]
        others = [node for node in others if ast.unparse(node.value) not in ("self", "cls", "os")]
        return hydras and (others or any(re.search(r"[. ]_", line) for line in hydras))

    assert [path for path, tree in MODULES.items() if uses_private_parts(tree)] == [SOURCE / "compose/internals.py"]
