"""Child processes that leave stopping to their parent and never outlive it. Nothing here loads torch."""

import contextlib
import functools
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import threading
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from rlrun.errors import RunError, UsageError
from rlrun.system.signals import lift_shield, shielding_children

SECONDS_TO_CLOSE = 2
SECONDS_BETWEEN_CHECKS = 0.2  # for a stop or a death, while waiting for other processes


def start_child(target: Callable[..., object], *arguments: Any) -> BaseProcess:
    """Call `target(*arguments)` in a newly spawned process.

    It ignores the stop signals: Ctrl-C and schedulers signal the whole process group, and the parent needs
    its children in order to save.
    """
    process = multiprocessing.get_context("spawn").Process(target=_run_as_child, args=(target, arguments))
    multiprocessing.resource_tracker.ensure_running()  # which would otherwise undo the mask
    usual_method = multiprocessing.get_start_method(allow_none=True)
    try:
        # The child adopts the default start method, and joblib's is one that it doesn't know.
        multiprocessing.set_start_method("spawn", force=True)
        with shielding_children():  # until it has handlers of its own
            process.start()
    finally:
        multiprocessing.set_start_method(usual_method, force=True)
    return process


class Child:
    """A process that holds `build(*arguments)`, and calls its methods when asked with (name, *arguments)."""

    def __init__(self, what: str, build: Callable[..., Any], *arguments: Any) -> None:
        self.what = what  # such as "an env subprocess"
        self.pipe, their_end = multiprocessing.Pipe()
        with their_end:
            self.process = start_child(_serve, their_end, what, build, arguments)

    def ask(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # A dead child is reported when its answer is due.
            self.pipe.send(message)

    def answer(self) -> Any:
        try:
            # A process that the child started can hold the pipe open after the child's death.
            while not self.pipe.poll(1):
                if not self.process.is_alive() and not self.pipe.poll():
                    raise EOFError
            failure, result = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(SECONDS_TO_CLOSE)
            raise RunError(f"{self.what} died with exit code {self.process.exitcode}") from None
        if failure:
            raise RunError(failure)
        return result

    def close(self) -> None:
        self.pipe.close()
        self.process.join(SECONDS_TO_CLOSE)
        self.process.kill()
        self.process.join()


def close_all(children: list[Child]) -> None:
    for child in children:  # first, so that they all wind down at once
        child.pipe.close()
    for child in children:
        child.close()


def shares(count: int, children: int) -> list[range]:
    return [range(index * count // children, (index + 1) * count // children) for index in range(children)]


def attempt(what: str, work: Callable[[], Any]) -> tuple[str | None, Any]:
    """A failure in words, or a result: an exception may not survive the way to another process."""
    try:
        return None, work()
    except RunError as error:
        return str(error), None
    except UsageError as error:
        return f"in {what}: {error}", None
    except Exception:
        return f"{what} raised an exception:\n{traceback.format_exc()}", None


def _serve(
    pipe: multiprocessing.connection.Connection, what: str, build: Callable[..., Any], arguments: tuple[Any, ...]
) -> None:
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as cleanup:
        served = functools.cache(lambda: cleanup.enter_context(contextlib.closing(build(*arguments))))

        def call(method: str, *method_arguments: Any) -> Any:
            return getattr(served(), method)(*method_arguments)

        while True:
            pipe.send(attempt(what, functools.partial(call, *pipe.recv())))


def _run_as_child(target: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    lift_shield()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    target(*arguments)


def _exit_with_parent() -> None:
    """Even a child that is stuck must not outlive a killed parent."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    multiprocessing.connection.wait([parent.sentinel])
    os._exit(1)
