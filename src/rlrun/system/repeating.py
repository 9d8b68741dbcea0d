"""Doing something at intervals, beside the main work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
