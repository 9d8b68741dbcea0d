"""What a run was made with."""

import platform
import subprocess
from importlib.metadata import version
from typing import Any

PACKAGES = ("rlrun", "torch", "gymnasium", "ale-py", "numpy", "hydra-core", "wandb")
LONGEST_DIFF = 2**21  # bytes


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
