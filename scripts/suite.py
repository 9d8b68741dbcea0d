"""The wide, cheap suite that decides the defaults. Each task takes under three minutes of one core.

    scripts/reproduce suite [tuning|held-out] [key=value ...]

Choose settings on the tuning half alone, with seeds from 101 up, and report on the other. MinAtar's games need the
package minatar. Each set of overrides gets a folder in runs/reproduce/suite, so that rlrun compare can rank them.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

RUN = Path(__file__).with_name("run")
EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS = "1,2,3"


class Task(NamedTuple):
    algo: str
    env: str
    steps: int
    episodes: int
    poor: float  # about a random policy's return, which is scaled to 0
    good: float  # scaled to 1
    options: str = ""  # of the env

    @property
    def arguments(self) -> list[str]:
        run = f"algo={self.algo} steps={self.steps} eval.episodes={self.episodes} eval.every=0"
        return f"{run} env={self.env} {self.options}".split()


NO_TEXT = "env.ignore=[mission]"
AS_PIXELS = (
    "env.wrappers=[{_target_:minigrid.wrappers.RGBImgPartialObsWrapper,tile_size:6},minigrid.wrappers.ImgObsWrapper]"
)
MINATAR = "minatar.gym:MinAtar"
HALVES = {
    "tuning": {
        "freeway": Task("ppo", f"{MINATAR}/Freeway-v1", 500_000, 10, 0, 50),
        "breakout": Task("ppo", f"{MINATAR}/Breakout-v1", 200_000, 50, 0.5, 20),
        "door-key": Task("ppo", "MiniGrid-DoorKey-6x6-v0", 80_000, 20, 0, 1, NO_TEXT),
        "pixel-reach": Task("ppo", "PixelReach-v0", 40_000, 100, -20, -1.3),
        "rooms": Task("ppo", "pixels:Rooms", 30_000, 20, 0, 1),
        "dqn-rooms": Task("dqn", "pixels:Rooms", 30_000, 10, 0, 1),
        "catch": Task("ppo", "pixels:Catch", 30_000, 50, 0.4, 5),
        "cliff": Task("ppo", "CliffWalking-v1", 100_000, 1, -50, -13),
        "lake": Task("ppo", "FrozenLake8x8-v1", 150_000, 100, 0, 0.9),
        "car": Task("ppo", "MountainCar-v0", 150_000, 20, -200, -100),
        "dqn-car": Task("dqn", "MountainCar-v0", 60_000, 20, -200, -100),
        "sac-car": Task("sac", "MountainCarContinuous-v0", 50_000, 10, 0, 95),
        "reacher": Task("ppo", "Reacher-v5", 200_000, 100, -43, -3.5),
        "hopper": Task("ppo", "Hopper-v5", 200_000, 10, 20, 3000),
        "swimmer": Task("ppo", "Swimmer-v5", 600_000, 5, 0, 150),
        "finger": Task("sac", "dm_control/finger-spin-v0", 100_000, 10, 0, 1000),
        "pendulum": Task("sac", "dm_control/pendulum-swingup-v0", 100_000, 20, 0, 850),
    },
    "held-out": {
        "asterix": Task("ppo", f"{MINATAR}/Asterix-v1", 150_000, 50, 0.5, 10),
        "seaquest": Task("ppo", f"{MINATAR}/Seaquest-v1", 150_000, 30, 0, 10),
        "invaders": Task("ppo", f"{MINATAR}/SpaceInvaders-v1", 150_000, 30, 4, 50),
        "lava": Task("ppo", "MiniGrid-LavaGapS6-v0", 60_000, 30, 0, 1, NO_TEXT),
        "unlock": Task("ppo", "MiniGrid-Unlock-v0", 80_000, 20, 0, 1, NO_TEXT),
        "empty": Task("dqn", "MiniGrid-Empty-Random-6x6-v0", 30_000, 30, 0, 1, NO_TEXT),
        "lava-pixels": Task("ppo", "MiniGrid-LavaGapS5-v0", 30_000, 30, 0, 1, AS_PIXELS),
        "blackjack": Task("ppo", "Blackjack-v1", 50_000, 5000, -0.4, -0.04),
        "double-pendulum": Task("ppo", "InvertedDoublePendulum-v5", 60_000, 10, 50, 9350),
        "cartpole": Task("ppo", "dm_control/cartpole-swingup-v0", 100_000, 5, 0, 870),
        "cup": Task("sac", "dm_control/ball_in_cup-catch-v0", 25_000, 10, 0, 1000),
        "walker": Task("sac", "dm_control/walker-stand-v0", 25_000, 5, 130, 1000),
    },
}
TASKS = HALVES["tuning"] | HALVES["held-out"]


def rlrun(*arguments: str | Path) -> str:
    if (ended := subprocess.run([RUN, *arguments], stdout=subprocess.PIPE, text=True)).returncode:
        sys.exit(ended.returncode)
    return ended.stdout


def report(scores: dict[str, list[float]]) -> None:
    scaled = {}
    for name, returns in scores.items():
        task = TASKS[name]
        scaled[name] = [(each - task.poor) / (task.good - task.poor) for each in returns]
        print(f"{name:16} {statistics.median(scaled[name]):5.2f}  from {', '.join(f'{each:.4g}' for each in returns)}")
    ordered = sorted(each for of_task in scaled.values() for each in of_task)
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    worst, name = min((statistics.median(of_task), name) for name, of_task in scaled.items())
    print(f"Interquartile mean {statistics.fmean(middle):.2f}; worst task {worst:.2f} ({name})\n")


def main(arguments: list[str]) -> int:
    halves, overrides = [each for each in arguments if "=" not in each], [each for each in arguments if "=" in each]
    if not set(halves) <= HALVES.keys() or any(each.startswith("out=") for each in overrides):
        print(__doc__, file=sys.stderr)
        return 2
    root = Path("runs/reproduce/suite", "_".join(overrides).replace("/", "_") or "defaults")
    for half in halves or HALVES:
        scores = {}
        for name, task in HALVES[half].items():
            rlrun("-m", "-cd", EXAMPLES, *task.arguments, f"seed={SEEDS}", *overrides, f"out='{root / name}'")
            (group,) = json.loads(rlrun("compare", root / name, "--json"))["groups"]
            scores[name] = group["scores"]
        print(f"The {half} half, as scaled medians")
        report(scores)
    return 0
