"""Output whose reader may go away: a pipe into `head`, or a terminal that was closed."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


class _Unbreakable:
    """A text stream that discards what it is given once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_once_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_once_closed():
            self._stream.flush()

    def close(self) -> None:
        """absl, if imported during a run, takes this for a stream of its own, and closes it later."""

    @contextmanager
    def _discarding_once_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # The last is Windows's broken pipe.
                raise
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def surviving_closed_output() -> Iterator[None]:
    """Printing, by rlrun or by an env, doesn't raise when the reader has gone."""
    usual = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = streams = [stream and _Unbreakable(stream) for stream in usual]
    try:
        yield
    finally:
        sys.stdout, sys.stderr = usual
        for stream in filter(None, streams):
            stream.flush()
