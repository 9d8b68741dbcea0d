"""Compiled code on the disk: a folder for each graph, which counts only while it is whole.

Inductor links in place, and trusts any file that exists. Its keys also leave out the CPU that the code was built for.
"""

import hashlib
import json
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from rlrun.system.processes import environment

VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
SIZES = "sizes.json"  # of a folder's files; written last
MOST_BYTES = 2**30


@contextmanager
def cached(description: str, waits: bool = True) -> Iterator[Path]:
    """Point Inductor at the folder for this graph. Of several processes one compiles, and the others then load."""
    root = _root()
    build = sys.version, torch.__version__, torch.backends.cpu.get_cpu_capability(), cpu_model()
    key = hashlib.sha256(repr((description, build)).encode()).hexdigest()[:20]
    with FileLock(root / f"{key}.lock", blocking=waits):
        # A new one gets a new name, as the compiler of a killed run may still be writing to the old.
        folder = next(filter(_is_whole, root.glob(f"{key}-*")), None) or Path(tempfile.mkdtemp(None, f"{key}-", root))
        with environment(**{VARIABLE: str(folder)}):
            yield folder
        (folder / SIZES).write_text(json.dumps(_sizes(folder)))
    _evict(root)


def _root() -> Path:
    chosen = Path(os.environ.get(VARIABLE, ""))
    if not chosen.name or chosen.match(f"{tempfile.gettempdir()}/torchinductor_*"):  # Torch sets that by itself.
        chosen = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with suppress(OSError):
        (chosen / "rlrun").mkdir(parents=True, exist_ok=True)
    if os.access(chosen / "rlrun", os.W_OK):
        return chosen / "rlrun"
    return Path(tempfile.mkdtemp(prefix="rlrun-"))


def cpu_model() -> list[str]:
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        return [line for line in first.splitlines() if line.startswith(("model name", "flags", "Features", "CPU part"))]
    return [platform.machine(), platform.processor()]


def _sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != SIZES and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.stat().st_size for path in files}


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return json.loads((folder / SIZES).read_text()) == _sizes(folder)
    return False


def _evict(root: Path) -> None:
    """Remove what is damaged, and beyond MOST_BYTES what was used longest ago."""
    total = 0
    for folder in sorted(root.glob("*-*/"), key=_last_use, reverse=True):
        with suppress(Timeout, OSError), FileLock(root / f"{folder.name.partition('-')[0]}.lock", blocking=False):
            total += sum(_sizes(folder).values())
            if total > MOST_BYTES or not _is_whole(folder):
                shutil.rmtree(folder)


def _last_use(folder: Path) -> float:
    with suppress(OSError):
        return (folder / SIZES).stat().st_mtime
    return 0
