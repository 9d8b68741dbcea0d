"""Pre-emption under submitit, whose own handler would requeue and exit before the run has saved."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rlrun.system.signals import StopRequest, handling_signals

SECONDS_TO_HEAR_OF_A_REQUEUE = 90


@contextmanager
def requeueing(stop: StopRequest, sweep_is_stopped: Callable[[], object]) -> Iterator[None]:
    """Make submitit's signal a request to stop, and pass it on once the work has stopped."""
    number = signal.Signals[f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}"]
    requeue: Any = signal.getsignal(number)
    heard = StopRequest()

    def hear(*_: object) -> None:
        heard.request(number)
        stop.request(number)

    with handling_signals(hear, [number]):
        try:
            yield
        finally:
            # Slurm may send SIGTERM first. Alone it means a cancellation, and SIGKILL follows.
            deadline = time.monotonic() + SECONDS_TO_HEAR_OF_A_REQUEUE * (stop.signal_number == signal.SIGTERM)
            signal.signal(signal.SIGTERM, lambda *_: None)  # A requeue brings another.
            while not (heard() or sweep_is_stopped()) and time.monotonic() < deadline:
                time.sleep(0.1)
            if heard():
                requeue(number, None)  # which exits
