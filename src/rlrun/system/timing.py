"""Measuring where a run's time goes, and doing something at intervals."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Seconds = dict[str, float]  # by activity


class Stopwatch:
    """Adds up seconds by activity."""

    def __init__(self) -> None:
        self.seconds: Seconds = defaultdict(float)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - started

    def add(self, seconds: Mapping[str, float]) -> None:
        for activity, spent in seconds.items():
            self.seconds[activity] += spent

    def take(self) -> Seconds:
        """What has been timed since the last call."""
        taken = dict(self.seconds)
        self.seconds.clear()
        return taken


@contextmanager
def repeating(action: Callable[[], None], interval: Callable[[], float]) -> Iterator[None]:
    """Call `action` in a thread, each time after `interval()` seconds. No call outlasts the block."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(interval()):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
