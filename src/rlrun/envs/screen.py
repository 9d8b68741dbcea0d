"""Letting envs draw on a machine without a screen."""

import importlib
import os
import sys
from contextlib import suppress
from ctypes.util import find_library

from rlrun.errors import UsageError

MUJOCO_FAMILIES = ("mujoco", "dm_control")


def has_screen() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def choose_mujoco_backend() -> None:
    """Call before MuJoCo is imported, which is when it looks for a screen."""
    if not has_screen() and "MUJOCO_GL" not in os.environ:
        backends = [name for name, library in (("osmesa", "OSMesa"), ("egl", "EGL_nvidia")) if find_library(library)]
        os.environ["MUJOCO_GL"] = backends[0] if backends else "disable"
    if os.environ.get("MUJOCO_GL") == "osmesa":
        # Each brings an LLVM, and Triton crashes if it comes second. Torch imports it to compile or to export.
        with suppress(ImportError):
            importlib.import_module("triton")


def prepare_to_draw(family: str | None) -> None:
    if not has_screen():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if family in MUJOCO_FAMILIES and os.environ.get("MUJOCO_GL") == "disable":
        raise UsageError("MuJoCo can't draw without a screen here. Install OSMesa (libosmesa6), or set MUJOCO_GL=egl.")
