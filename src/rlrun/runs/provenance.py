"""What a run was made with."""

import platform
import subprocess
from importlib.metadata import version
from typing import Any

import torch

PACKAGES = ("rlrun", "torch", "gymnasium", "ale-py", "numpy", "hydra-core", "wandb")


def provenance() -> dict[str, Any]:
    """The versions in use, and the state of the git repository that the command was run in, if any."""
    commit = _git("rev-parse", "HEAD")
    torch_build = {"torch": str(torch.__version__)}  # Its package's version leaves out CUDA's.
    return {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES} | torch_build,
        "git_commit": commit,
        "git_dirty": bool(_git("status", "--porcelain", "--untracked-files=no")) if commit else None,
    }


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
