"""The `rlrun` command: choosing what to do, and turning the outcome into an exit status."""

import logging
import signal
import sys
from importlib.metadata import version
from types import FrameType

from rlrun.cli import help
from rlrun.errors import RunError, Stopped, UsageError, did_you_mean
from rlrun.system.streams import surviving_closed_output

log = logging.getLogger(__name__)


@surviving_closed_output()
def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or {"-h", "--help"} & set(arguments) or arguments[0] == "help":
        print(next((help.COMMANDS[each] for each in arguments[:2] if each in help.COMMANDS), help.TRAIN), end="")
        return 0
    if "--version" in arguments:
        print(f"rlrun {version('rlrun')}")
        return 0

    from rlrun.runs.console import show_messages
    from rlrun.system.signals import handling_signals

    show_messages()
    if hasattr(sys.stdout, "reconfigure"):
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
    from rlrun.compose.trust import consenting, split_trust

    consent, arguments = split_trust(arguments)
    first, *rest = arguments or [""]
    if first.isalpha() and first not in commands.NAMED:
        raise UsageError(
            f"unknown command '{first}'.{did_you_mean(first, commands.NAMED)} To train: rlrun algo=ppo env=ID"
        )
    with consenting(consent):
        if first in commands.NAMED:
            commands.NAMED[first](rest)
        else:
            commands.train_or_show(arguments)


def _stop_at_once(signal_number: int, frame: FrameType | None) -> None:
    """Outside training there is nothing to save."""
    raise Stopped(signal_number)
