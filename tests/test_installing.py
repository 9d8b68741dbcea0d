"""Installing and starting on machines unlike this one."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, small, summary
from packaging.requirements import Requirement

# Stands in for an interpreter: it reports the given version, and its venvs' pip installs nothing.
PYTHON = """#!{real} -IS
import shutil, sys
from pathlib import Path

sys.version_info = (3, {minor}, 0)
match sys.argv[1:]:
    case ["--version"]:
        print("Python 3.{minor}.0")
    case ["-c", code]:
        exec(code)
    case ["-m", "venv", *options, folder]:
        if "--clear" in options:
            shutil.rmtree(folder)
        Path(folder, "bin").mkdir(parents=True, exist_ok=True)
        Path(folder, "pyvenv.cfg").touch()
        for program in (Path(folder, "bin/python"), Path(folder, "bin/pip")):
            if not program.exists():
                shutil.copy(__file__, program)
    case ["-m", "pip", *_]:
        with open("installs", "a") as installs:
            print("3.{minor}", file=installs)
"""
# The libraries are imported first, as they choose by the platform's name and not by what it has.
LIKE_WINDOWS = """
import ctypes, multiprocessing.resource_tracker, os, signal, sys
import ale_py, filelock, gymnasium, hydra, torch

for name in set(dir(signal)) - {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}:
    if name.startswith(("SIG", "pthread_", "sigwait")) or name in ("alarm", "pause", "setitimer", "siginterrupt"):
        delattr(signal, name)
for name in ("fork", "getloadavg", "getpgid", "getuid", "killpg", "sched_getaffinity", "setsid", "sysconf"):
    delattr(os, name)
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "termios"]))
sys.modules["platform"].libc_ver = lambda: ("", "")
multiprocessing.resource_tracker._HAVE_SIGMASK = False
load = ctypes.CDLL
ctypes.CDLL = lambda name, *rest, **options: load(os.fspath(name), *rest, **options)  # None is a TypeError there.

from rlrun.cli import main

if __name__ == "__main__":
    print([main(command.split()) for command in sys.argv[1:]])
"""


def python(minor):
    path = Path(f"python3.{minor}").absolute()
    path.write_text(PYTHON.format(real=sys.executable, minor=minor))
    path.chmod(0o755)
    return path


def set_up(interpreter):
    Path("scripts").mkdir(exist_ok=True)
    for name in ("scripts/setup", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    return subprocess.run("scripts/setup", env=os.environ | {"PYTHON": interpreter}, capture_output=True, text=True)


@pytest.mark.parametrize("minor", [10, 14])
def test_an_unsupported_python_is_refused_before_a_venv_is_made(minor):
    done = set_up(python(minor))
    assert done.returncode == 2 and f"is Python 3.{minor}.0" in done.stderr and "PYTHON=python3.12" in done.stderr
    assert not Path(".venv").exists()


def test_a_python_that_does_not_exist_is_named():
    done = set_up("no-such-python")
    assert done.returncode == 2 and "no-such-python is not found" in done.stderr


def test_a_venv_of_an_unsupported_python_is_replaced_and_a_good_one_is_kept():
    subprocess.run([python(10), "-m", "venv", ".venv"], check=True)
    assert set_up(python(14)).returncode == 2 and Path(".venv/bin/python").exists()
    assert "Replacing .venv" in set_up(python(13)).stderr
    assert set_up(python(10)).returncode == set_up(python(11)).returncode == 0
    assert Path("installs").read_text() == "3.13\n"


@pytest.mark.parametrize(
    ("system", "machine", "has_box2d"),
    [("linux", "x86_64", True), ("linux", "aarch64", False), ("darwin", "arm64", True), ("win32", "AMD64", True)],
)
def test_all_leaves_out_box2d_only_where_it_cannot_be_installed(system, machine, has_box2d):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    parts = map(Requirement, project["optional-dependencies"]["all"])
    platform = {"sys_platform": system, "platform_machine": machine}
    extras = {extra for part in parts if not part.marker or part.marker.evaluate(platform) for extra in part.extras}
    assert ("box2d" in extras) == has_box2d and "mujoco" in extras


@pytest.mark.full
def test_commands_work_without_the_signals_and_calls_that_windows_lacks():
    Path("like_windows.py").write_text(LIKE_WINDOWS)
    training = " ".join(small("Drift", "steps=64", "eval.episodes=1"))
    commands = [
        f"{training} env.kwargs.marker=marker env.kwargs.fault_at=5 out=run",
        "resume run env.workers=1 eval.episodes=0",
        f"-m {training} seed=1,2 out=sweep",
        *("eval run episodes=1 --json", "status run sweep", "compare sweep", "list"),
    ]
    Path("marker").touch()
    done = subprocess.run([sys.executable, "like_windows.py", *commands], capture_output=True, text=True)
    assert done.stdout.endswith(f"{[128 + 15, 0, 0, 0, 0, 0, 0]}\n") and "Traceback" not in done.stderr, done.stderr
    assert [summary(run)["status"] for run in ("run", "sweep/seed=1", "sweep/seed=2")] == ["finished"] * 3
    assert '"eval_return"' in done.stdout
