"""Showing where an env is stuck."""

import logging
import sys
import threading
import time
import traceback

log = logging.getLogger(__name__)

SECONDS_BEFORE_A_WARNING = 30.0
FRAMES_SHOWN = 6


class _Watchdog:
    """`with watchdog:` around a call into an env warns, once for each place, when that call takes too long."""

    def __init__(self) -> None:
        self.seconds = SECONDS_BEFORE_A_WARNING
        self.calls: dict[int, float] = {}  # when each thread's call began
        self.places: set[str] = set()
        self.thread: threading.Thread | None = None

    def __enter__(self) -> None:
        if self.thread is None:
            self.thread = threading.Thread(target=self._watch, daemon=True)
            self.thread.start()
        self.calls[threading.get_ident()] = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self.calls.pop(threading.get_ident(), None)

    def _watch(self) -> None:
        while True:
            time.sleep(min(1, self.seconds / 4))
            for thread, began in self.calls.copy().items():
                seconds = time.monotonic() - began
                if seconds > self.seconds:
                    self.calls.pop(thread, None)
                    self._warn(thread, seconds)

    def _warn(self, thread: int, seconds: float) -> None:
        place = "".join(traceback.format_stack(sys._current_frames().get(thread), FRAMES_SHOWN)).rstrip()
        if place not in self.places:
            self.places.add(place)
            log.warning("The env has not answered for %.0f seconds. It is at:\n%s", seconds, place)


watchdog = _Watchdog()
