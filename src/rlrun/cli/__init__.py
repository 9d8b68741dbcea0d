"""The `rlrun` command: choosing what to do, and turning the outcome into an exit status."""

import io
import logging
import signal
import sys
from importlib.metadata import version
from types import FrameType

from rlrun.errors import RunError, Stopped, UsageError, did_you_mean

log = logging.getLogger(__name__)

HELP = """\
rlrun: train, compare and export reinforcement-learning agents.

Usage
  rlrun algo=NAME env=ID [key=value ...]    train
  rlrun -m algo=NAME env=ID key=a,b,c ...   sweep over every combination
  rlrun resume DIR [key=value ...]          continue a run or a sweep
  rlrun eval RUN [episodes=20] [checkpoint=last|best|STEP] [video=true]
      [render=true] [seed=N] [eval.sample=true] [env.kwargs.NAME=value] [--json]
  rlrun compare DIR... [out=report.html|curves.png|table.csv] [--json]
  rlrun export RUN [out=policy.onnx] [checkpoint=last|best|STEP]
  rlrun list                                algorithms, presets and env families

Examples
  rlrun algo=ppo env=CartPole-v1
  rlrun algo=ppo env=Pong out=runs/pong
  rlrun algo=ppo env=my_module:MyEnv-v0 env.kwargs.size=5 steps=2e5 algo.lr=3e-4
  rlrun -m env=CartPole-v1 algo.lr=1e-3,3e-4 seed=1,2,3 hydra/launcher=joblib
  rlrun -m env=Acrobot-v1 'algo.gamma=interval(0.95,0.999)' hydra/sweeper=optuna
  rlrun eval runs/pong video=true
  rlrun resume runs/pong steps=2e6

Common keys
  steps             agent steps over all envs, such as 1e6
  preset            tuned (default), published, none
  seed, device      device: auto (default), cpu, cuda, cuda:1, mps
  out               the run's folder (default: a new one under runs/)
  stop_at_return    end once the last 20 training episodes average this
  init_from         a run whose policy is the starting point
  collector         local (default), or ray with collector.workers=N
  wandb.mode        auto (default), online, offline, disabled

Flags
  -m, --multirun           sweep
  -c, --cfg job            print every setting, resolved, and exit
  -cd, --config-dir DIR    a folder with your own algo/, env/ and Python files
  -cp, --config-path DIR   start from DIR/config.yaml, such as a run's
  -cn, --config-name NAME  that file's name or path, if it is not config.yaml
  -h, --help, --version

Exit status: 0 finished, 1 failed, 2 input refused, 128+N stopped by signal N.
"""


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or {"-h", "--help"} & set(arguments) or arguments == ["help"]:
        print(HELP, end="")
        return 0
    if "--version" in arguments:
        print(f"rlrun {version('rlrun')}")
        return 0

    from rlrun.runs.console import show_messages
    from rlrun.system.signals import handling_signals

    show_messages()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for names that the locale lacks
    try:
        with handling_signals(_stop_at_once):
            _dispatch(arguments)
    except UsageError as error:
        log.error("%s", error)
        return 2
    except RunError as error:
        log.error("%s", error)
        return 1
    except Stopped as stopped:
        return 128 + stopped.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        log.exception("the command ended with an exception")
        return 1
    return 0


def _dispatch(arguments: list[str]) -> None:
    from rlrun.cli import commands

    first, *rest = arguments
    if first in commands.NAMED:
        commands.NAMED[first](rest)
    elif first.isalpha():
        raise UsageError(
            f"unknown command '{first}'.{did_you_mean(first, commands.NAMED)} To train: rlrun algo=ppo env=ID"
        )
    elif (request := commands.parse_training(arguments)).show_config:
        commands.show_config(request)
    else:
        commands.train(request)


def _stop_at_once(signal_number: int, frame: FrameType | None) -> None:
    """Outside training there is nothing to save."""
    raise Stopped(signal_number)
