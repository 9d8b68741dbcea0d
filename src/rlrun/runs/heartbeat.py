"""Telling a folder that a process is working on from one whose process was killed, on any machine."""

import json
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rlrun.system.timing import repeating

FILE = ".heartbeat"
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1, 10  # seconds; it grows with a run's age, to spare a shared file system
SECONDS_UNTIL_DEAD = 90  # NFS may show a file's old contents for a minute.
BEATS_FOR_SPEED = 10


class Beat(NamedTuple):
    """A working process's last sign of life."""

    host: str
    time: float
    step: int | None  # None until training has begun, and for a sweep
    steps_per_second: float | None

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.time < SECONDS_UNTIL_DEAD


@contextmanager
def beating(folder: Path, current_step: Callable[[], int | None] = lambda: None) -> Iterator[None]:
    """Keep the folder's heartbeat fresh. A thread does it, so a long update or evaluation doesn't look like death."""
    started, folder = time.monotonic(), folder.absolute()  # Within an env's calls, the current folder is the env's.
    recent: deque[tuple[float, int]] = deque(maxlen=BEATS_FOR_SPEED)

    def beat() -> None:
        now, step, speed = time.monotonic(), current_step(), None
        if step is not None:
            speed = (step - recent[0][1]) / (now - recent[0][0]) if recent else None
            recent.append((now, step))
        with suppress(OSError):  # A full disk is reported by the write that ends the run.
            partial = folder / f"{FILE}.partial"
            partial.write_text(json.dumps(Beat(socket.gethostname(), time.time(), step, speed)._asdict()))
            partial.replace(folder / FILE)

    beat()
    try:
        with repeating(beat, lambda: min(SHORTEST_INTERVAL + (time.monotonic() - started) / 60, LONGEST_INTERVAL)):
            yield
    finally:
        with suppress(OSError):
            (folder / FILE).unlink()


def last_beat(folder: Path) -> Beat | None:
    with suppress(OSError, ValueError, TypeError):
        return Beat(**json.loads((folder / FILE).read_bytes()))
    return None


def is_alive(folder: Path, beat: Beat | None) -> bool:
    """On this machine the folder's lock tells at once. Locks may not reach other machines, so there time tells."""
    if (beat is None or beat.host == socket.gethostname()) and (answer := is_locked(folder)) is not None:
        return answer
    return beat is not None and beat.is_fresh


def is_locked(folder: Path) -> bool | None:
    """None where there is no `flock`. Unlike taking the lock, this needs no right to write."""
    try:
        import fcntl

        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except (ImportError, OSError):
        return None
    return False
