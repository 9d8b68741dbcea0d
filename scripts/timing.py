"""What the scripts that measure speed share. Run them with the Python that has rlrun, on a quiet machine."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent
RLRUN = ("-m", "rlrun")
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


@dataclass(frozen=True)
class Timed:
    seconds: float  # of the whole process
    rows: list[dict[str, float]]  # of metrics; none for a sweep

    def since(self, step: int) -> dict[str, float]:
        """How much each number grew from the first row at or after `step` to the last."""
        first, last = next(row for row in self.rows if row["step"] >= step), self.rows[-1]
        return {key: last[key] - first.get(key, 0) for key in last}

    def rate(self, after: int = 0) -> float:
        """Steps a second, once under way."""
        grown = self.since(after)
        return grown["step"] / grown["seconds"]


def seconds_of(*arguments: str | Path, variables: dict[str, str] | None = None) -> float:
    """Of Python with these arguments and further environment variables."""
    started, env = time.monotonic(), os.environ | OFFLINE | (variables or {})
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)
    if ended.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{ended.stdout}{ended.stderr}")
    return time.monotonic() - started


def timed(*arguments: str, program: Sequence[str | Path] = RLRUN, variables: dict[str, str] | None = None) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_of(*program, *arguments, f"out={folder}", variables=variables)
        metrics = Path(folder, "metrics.jsonl")
        return Timed(seconds, list(map(json.loads, metrics.read_text().splitlines())) if metrics.exists() else [])


def training(arguments: str, program: Sequence[str | Path] = RLRUN) -> Timed:
    """Without evaluation, and on the CPU unless the arguments say otherwise."""
    return timed("eval.episodes=0", "device=cpu", *arguments.split(), program=program)


def spread(values: Sequence[float], style: str = ".2f") -> str:
    """The median, and the range."""
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def largest_child_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000


def run_chosen(measures: Sequence[Callable[[], None]], usage: str | None) -> None:
    """Those that the command line names, or all."""
    by_name = {measure.__name__.replace("_", "-"): measure for measure in measures}
    if not by_name.keys() >= set(sys.argv[1:]):
        sys.exit(f"{usage}\nNames: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
        sys.stdout.flush()
