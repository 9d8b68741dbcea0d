"""Settings of the process that make training on a CPU faster."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT_BLOCK, MOST_KEPT_BYTES = 2**25, 2**28


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each gradient step would pay again for the pages of its tensors."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)
        libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)


@contextmanager
def one_thread() -> Iterator[None]:
    """Torch's idle threads spin after each small call, on the cores that the envs' threads or processes need."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's moments for a dead unit decay to numbers below 1e-38, on which arithmetic is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
