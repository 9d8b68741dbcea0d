"""Messages and tables for people. All go to stderr, and text is never read as markup."""

import ctypes
import logging
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlrun.config.secrets import redact

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_logger = logging.getLogger("rlrun")

FILE_ONLY = {"file_only": True}  # as a log call's `extra`
SECONDS_BETWEEN_LINES = 10
LABELS = {logging.WARNING: ("warning: ", "yellow"), logging.ERROR: ("error: ", "red")}


class _ConsoleHandler(logging.Handler):
    prefix = ""
    relay: Path | None = None  # a file that takes the warnings, while another's display has the terminal

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "file_only", False):
            return
        label, style = LABELS.get(record.levelno, ("", ""))
        message = "\n".join(map(printable, redact(self.format(record)).expandtabs().split("\n")))
        if not record.exc_info:
            lines = _fitted(message, console.width - len(label)) if console.is_terminal else message.split("\n")
            message = ("\n" + " " * len(label)).join(lines)
        line = Text.assemble(self.prefix, (label, style), message)
        if self.relay is None or not self.relay.exists():
            console.print(line, soft_wrap=True)
        elif label:
            with suppress(OSError), self.relay.open("ab") as file:
                file.write(f"{line.plain}\n".encode())


def _fitted(message: str, width: int) -> Iterator[str]:
    """Prose is broken between words. A line with a command stays whole, so that it can be copied."""
    for line in message.split("\n"):
        if len(line) <= width or line.startswith(" ") or re.search(r"(: |-m )rlrun |pip install|wandb sync", line):
            yield line
        else:
            yield from textwrap.wrap(line, max(width, 20), break_long_words=False, break_on_hyphens=False)


class _FileHandler(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the write that ends the run."""


_to_console = _ConsoleHandler()


def show_messages() -> None:
    _logger.addHandler(_to_console)
    _logger.setLevel(logging.INFO)
    _logger.propagate = False


@contextmanager
def prefixed(name: str, relay: Path | None = None) -> Iterator[None]:
    """Tell this job's lines from those of others on the same terminal. While `relay` exists, only warnings go there."""
    _to_console.prefix, _to_console.relay = f"{printable(name)} | ", relay
    try:
        yield
    finally:
        _to_console.prefix, _to_console.relay = "", None


def can_be_live() -> bool:
    is_relayed = _to_console.relay is not None and _to_console.relay.exists()
    return console.is_terminal and not console.is_dumb_terminal and not is_relayed


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = _FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _logger.addHandler(handler)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep stdout for results, whatever an env, its C code or its subprocesses print."""

    def point_stdout_at(descriptor: int) -> None:
        for stream in filter(None, (sys.stdout, sys.__stdout__)):
            stream.flush()
        with suppress(TypeError):  # Windows has no one C library for the process.
            ctypes.CDLL(None).fflush(None)  # C's own buffer
        os.dup2(descriptor, 1)

    usual = os.dup(1)
    point_stdout_at(2)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        point_stdout_at(usual)
        os.close(usual)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], to_stdout: bool = False) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    stream = sys.stdout if to_stdout else sys.stderr
    # Piped output has no width to fit.
    printer = Console(file=stream, width=None if stream.isatty() else 1000, markup=False, highlight=False)
    with printer.capture() as capture:
        printer.print(Text("\n".join(map(printable, title.split("\n"))), "bold"), table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), file=stream, flush=True)


def printable(text: str) -> str:
    """Control characters become escapes such as `\\x1b`. Raw, a terminal obeys them and SVG can't hold them."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def quoted(path: Path | str) -> str:
    """A path as an argument of a command, where a leading dash would make it a flag."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
