"""Turning signals into a request to stop, which the work answers at its next safe point."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from rlrun.errors import Stopped


def _available(*names: str) -> tuple[signal.Signals, ...]:
    """Of these, Windows has only SIGINT and SIGTERM."""
    return tuple(getattr(signal, name) for name in names if hasattr(signal, name))


STOP_SIGNALS = _available("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
PARENTS_SIGNALS = (*STOP_SIGNALS, *_available("SIGUSR2"))  # The last is submitit's.
CAN_MASK = hasattr(signal, "pthread_sigmask")
SECONDS_BETWEEN_POLLS = 0.2


class StopRequest:
    """Remembers the first stop signal. Calling it tells whether there was one."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.requested_at = 0.0
        self.is_for_one_run = False  # Otherwise a job of a sweep passes it on to the others.

    def __call__(self) -> bool:
        return self.signal_number is not None

    def request(self, signal_number: int) -> None:
        if self.signal_number is None:
            self.signal_number, self.requested_at = signal_number, time.monotonic()

    def cancel_run(self) -> None:
        """Stop as Ctrl-C would, but only this run."""
        if self.signal_number is None:
            self.is_for_one_run = True
            self.request(signal.SIGINT)

    def raise_if_requested(self) -> None:
        if self.signal_number is not None:
            raise Stopped(self.signal_number)

    def handle(self, signal_number: int, frame: FrameType | None) -> None:
        self.is_for_one_run = False
        # A second Ctrl-C or SIGTERM is for an env that hangs. One within a second is the first, relayed.
        if signal_number in (signal.SIGINT, signal.SIGTERM) and self() and time.monotonic() - self.requested_at > 1:
            raise Stopped(signal_number)
        self.request(signal_number)


@contextmanager
def handling_signals(
    handler: Callable[[int, FrameType | None], None], numbers: Iterable[int] = STOP_SIGNALS
) -> Iterator[None]:
    can_catch = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if can_catch and not _is_nohup(number)}
    try:
        yield
    finally:
        for number, usual in previous.items():
            signal.signal(number, usual)


@contextmanager
def interruptible(stop: StopRequest) -> Iterator[None]:
    """For long work without a safe point, which may be abandoned: a request raises `Stopped` within it."""
    if not (hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()):
        yield
        return

    def poll(*_: object) -> None:
        if stop():
            signal.setitimer(signal.ITIMER_REAL, 0)
            stop.raise_if_requested()

    with handling_signals(poll, [signal.SIGALRM]):
        usual = signal.setitimer(signal.ITIMER_REAL, SECONDS_BETWEEN_POLLS, SECONDS_BETWEEN_POLLS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *usual)


@contextmanager
def shielding_children() -> Iterator[None]:
    """Block the stop signals, which Ctrl-C and schedulers send to all, so that new processes inherit the mask.

    One that comes meanwhile reaches this process afterwards.
    """
    if not CAN_MASK:  # They are then safe only once they have started.
        yield
        return
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, PARENTS_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def lift_shield() -> None:
    """In such a process, trade the mask for handlers that do nothing, which its own children don't inherit."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, []) & set(PARENTS_SIGNALS) if CAN_MASK else PARENTS_SIGNALS
    for number in blocked:
        if not _is_nohup(number):
            signal.signal(number, lambda *_: None)
    if CAN_MASK:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)


def _is_nohup(number: int) -> bool:
    return number in _available("SIGHUP") and signal.getsignal(number) == signal.SIG_IGN
