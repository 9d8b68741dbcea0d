"""Child processes that leave stopping to their parent and never outlive it. Nothing here loads torch."""

import contextlib
import functools
import math
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from rlrun.errors import EnvFailure, RunError, UsageError
from rlrun.system.signals import CAN_MASK, lift_shield, shielding_children
from rlrun.system.streams import surviving_closed_output

SECONDS_TO_CLOSE = 2
SECONDS_BETWEEN_CHECKS = 0.2  # for a stop or a death, while waiting for other processes


def start_child(target: Callable[..., object], *arguments: Any) -> BaseProcess:
    """Call `target(*arguments)` in a newly spawned process.

    It ignores the stop signals: Ctrl-C and schedulers signal the whole process group, and the parent needs
    its children in order to save.
    """
    process = multiprocessing.get_context("spawn").Process(target=_run_as_child, args=(target, arguments))
    if CAN_MASK:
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
        self.asked_at = time.monotonic()

    def answer(self, timeout: float | None = None) -> Any:
        """A child that takes longer than `timeout` seconds from the question is killed."""
        deadline = self.asked_at + (timeout or math.inf)
        try:
            # A process that the child started can hold the pipe open after the child's death.
            while not self.pipe.poll(SECONDS_BETWEEN_CHECKS):
                if not self.process.is_alive() and not self.pipe.poll():
                    raise EOFError
                if time.monotonic() > deadline:
                    self.process.kill()
                    raise RunError(f"{self.what} did not answer within env.timeout={timeout:g} seconds")
            failure, result = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(SECONDS_TO_CLOSE)
            raise RunError(f"{self.what} died with exit code {self.process.exitcode}") from None
        if failure:
            raise failure
        return result

    def close(self) -> None:
        self.pipe.close()
        self.process.join(SECONDS_TO_CLOSE)
        self.process.kill()
        self.process.join()


def answers(children: list[Child], timeout: float | None = None) -> list[Any]:
    """A failure is raised only once all have answered, so that the others can be asked again."""
    results, failures = [], []
    for child in children:
        try:
            results.append(child.answer(timeout))
        except RunError as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return results


def close_all(children: list[Child]) -> None:
    for child in children:  # first, so that they all wind down at once
        child.pipe.close()
    for child in children:
        child.close()


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def shares(count: int, children: int) -> list[range]:
    return [range(index * count // children, (index + 1) * count // children) for index in range(children)]


def attempt(what: str, work: Callable[[], Any]) -> tuple[RunError | None, Any]:
    """A failure in words, or a result: an exception may not survive the way to another process."""
    try:
        return None, work()
    except EnvFailure as failure:
        return EnvFailure(in_words(what, failure.__cause__ or failure)), None
    except Exception as error:
        return RunError(in_words(what, error)), None


def in_words(what: str, error: BaseException) -> str:
    if isinstance(error, RunError):
        return str(error)
    if isinstance(error, UsageError):
        return f"in {what}: {error}"
    return f"{what} raised an exception:\n{''.join(traceback.format_exception(error))}"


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
    with surviving_closed_output():
        target(*arguments)


def _exit_with_parent() -> None:
    """Even a child that is stuck must not outlive a killed parent."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    multiprocessing.connection.wait([parent.sentinel])
    os._exit(1)
