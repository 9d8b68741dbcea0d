"""What a run was made with: versions, the git commit, and the user's own code."""

import hashlib
import logging
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlrun.config.masking import mask
from rlrun.errors import RunError
from rlrun.runs.folder import RunFolder

log = logging.getLogger(__name__)

PACKAGES = ("rlrun", "torch", "gymnasium", "ale-py", "numpy", "hydra-core", "wandb")
LONGEST_DIFF = 2**21  # bytes

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
# By loader, which is new at each import. After an edit, this process still runs what it read first.
_imported: dict[int, tuple[SourceFileLoader, bytes]] = {}


def provenance() -> dict[str, Any]:
    """The versions in use, and the state of the git repository that the command was run in, if any."""
    import torch

    commit = _git("rev-parse", "HEAD").decode().strip() or None
    torch_build = {"torch": str(torch.__version__)}  # Its package's version leaves out CUDA's.
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES} | torch_build,
        "git_commit": commit,
        "git_dirty": bool(_git("status", "--porcelain", "--untracked-files=no")) if commit else None,
    }


def git_diff() -> bytes:
    """The uncommitted changes to tracked files, as `git apply` takes them."""
    plain = ["--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"]
    diff = _git("diff", *plain, "HEAD")
    return diff if len(diff) <= LONGEST_DIFF else diff[:LONGEST_DIFF].rpartition(b"\n")[0] + b"\n[cut here: too long]\n"


def _git(*arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def record_sources(folder: RunFolder, step: int) -> None:
    """Store the code of the stretch that starts at `step`, and warn if earlier stretches ran other code."""
    summary, sources = folder.summary(), own_sources()
    earlier, changed_at = summary.get("code", {}), summary.get("code_changed_at", [])
    hashes = {name: hashlib.sha256(source).hexdigest() for name, source in sources.items()}
    if changed := differing_files([earlier, hashes]):
        log.warning("The code has changed since this run last trained: %s", ", ".join(changed))
        changed_at = sorted({*changed_at, step} - {0})  # Nothing was learned before step 0.
    copies = folder.path / (f"code-from-step-{changed_at[-1]}" if changed_at else "code")
    if changed or hashes.keys() - earlier.keys():
        for name, source in sources.items():
            _write(copies / name, source)
    if (changed or not (copies / "git.diff").exists()) and summary.get("git_dirty"):
        _write(copies / "git.diff", git_diff())
    if not hashes.items() <= earlier.items():
        folder.update_summary(code=earlier | hashes, code_changed_at=changed_at)


def own_sources() -> dict[str, bytes]:
    """The imported files that belong to no installed package, by names such as `my_package/env.py`."""
    sources = {}
    for module in list(sys.modules.values()):
        loader = _attributes(module).get("__loader__")
        if not isinstance(loader, SourceFileLoader) or not _is_own(loader.name, loader.path):
            continue
        name, path = loader.name, Path(loader.path)
        if id(loader) not in _imported and path.is_file():
            _imported[id(loader)] = loader, path.read_bytes()
        if id(loader) in _imported:
            packages = name.split(".") if path.stem == "__init__" else name.split(".")[:-1]
            sources["/".join([*packages, path.name])] = _imported[id(loader)][1]
    return dict(sorted(sources.items()))


def differing_files(hashes: list[Mapping[str, str]]) -> list[str]:
    """The files of which there are several versions. One that only some runs imported is no difference."""
    versions: dict[str, set[str]] = {}
    for each in hashes:
        for name, digest in each.items():
            versions.setdefault(name, set()).add(digest)
    return sorted(name for name, digests in versions.items() if len(digests) > 1)


def _attributes(module: object) -> dict[str, Any]:
    """Without waking a lazy module."""
    try:
        return object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}


def _is_own(name: str, path: str) -> bool:
    is_library = path.startswith(_STANDARD_LIBRARY) or _INSTALLED.search(path)
    return path.endswith(".py") and not is_library and name.partition(".")[0] not in ("rlrun", "torch")


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape"))
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror}") from error
