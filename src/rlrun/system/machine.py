"""This machine's devices, cores and memory, and the settings of a process that use them well."""

import ctypes
import os
import platform
import shutil
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from rlrun.errors import UsageError
from rlrun.system import torchrun

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
MOST_AUTOMATIC_THREADS = 8
PRODUCTS_FOR_A_THREAD = 20_000_000
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT_BLOCK, MOST_KEPT_BYTES = 2**25, 2**28


@dataclass(frozen=True)
class JobSlot:
    """A job's place among those that share the machine."""

    index: int = 0
    jobs: int = 1

    @staticmethod
    def of_rank() -> "JobSlot":
        """Without torchrun, the only one."""
        return JobSlot(torchrun.local_rank(), torchrun.local_ranks())


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str, slot: JobSlot) -> torch.device:
    gpus = gpu_count()
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise UsageError("device=mps: torch finds no Apple GPU here. Use device=cpu.")
        return torch.device("mps")
    if not gpus:
        raise UsageError(f"device={name}: torch {torch.__version__} finds no CUDA GPU here. Use device=cpu.")
    index = int(name.partition(":")[2] or slot.index % gpus)
    if index >= gpus:
        raise UsageError(f"device={name}: the CUDA GPUs here are numbered 0 to {gpus - 1}.")
    return torch.device("cuda", index)


def missing_for_compiling() -> str | None:
    """What this machine lacks to compile for its CPU, and the way out."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        return f"a C++ compiler, and {compiler} was not found. Install it, or set CXX"
    if not (header := Path(sysconfig.get_path("include"), "Python.h")).is_file():
        return f"Python's headers, and {header} was not found. Install them (on Debian, python3-dev)"
    return None


def check_can_compile(device: torch.device) -> None:
    if device.type == "cpu" and (missing := missing_for_compiling()):
        raise UsageError(f"compile=true needs {missing}.")


def choose_threads(has_images: bool, products: int, slot: JobSlot) -> int:
    """`products` are a minibatch's samples times the weights. Few of them gain nothing from threads."""
    useful = cores() if has_images else products // PRODUCTS_FOR_A_THREAD
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(useful, cores() // slot.jobs, int(limit) if limit.isdigit() else MOST_AUTOMATIC_THREADS))


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [text.split() for text in _cgroup_values("", "cpu.max")]
    version_1 = _cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us")
    quotas += map(list, zip(*version_1, strict=False))
    return max(1, min([count, *(int(quota) // int(period) for quota, period in quotas if quota.isdigit())]))


def memory_limit() -> int:
    """Bytes: the machine's, or a container's or scheduler's limit if that is lower. On Windows, no limit."""
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else sys.maxsize
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroup_values(controller: str, file_name: str) -> Iterator[str]:
    """A file's text in this process's control group and each one above. Version 2 has no controller name."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.is_file() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (path := CGROUPS / controller / folder / file_name).is_file():
                    yield path.read_text().strip()


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each gradient step would pay again for the pages of its tensors."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)
        libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _without_spinning() if count > 1 else nullcontext():
            yield
    finally:
        torch.set_num_threads(usual)


@contextmanager
def _without_spinning() -> Iterator[None]:
    """Make OpenMP's threads sleep while they wait for each other. Spinning, they hold the core that the other needs.

    GNU OpenMP reads OMP_WAIT_POLICY only when torch is imported. But it also stops spinning while it has more threads
    than there are cores, so this keeps a team of that size asleep.
    """
    symbols = ctypes.CDLL(None) if sys.platform == "linux" else None
    if symbols is None or not hasattr(symbols, "GOMP_parallel") or "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    is_over = threading.Event()

    def keep_team() -> None:
        symbols.GOMP_parallel(symbols.getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
        is_over.wait()

    threading.Thread(target=keep_team, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


@contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's moments for a dead unit decay to numbers below 1e-38, on which arithmetic is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
