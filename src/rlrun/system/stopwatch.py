"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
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
