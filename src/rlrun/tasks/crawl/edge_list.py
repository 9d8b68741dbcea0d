"""Reading a list of links as people and spreadsheets save it."""

import csv
import functools
import logging
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rlrun.config.reading import read_text
from rlrun.errors import UsageError
from rlrun.tasks.crawl.graph import LinkGraph

log = logging.getLogger(__name__)

SEPARATORS = {"\t": "a tab", ";": "a semicolon", ",": "a comma"}  # Of two that fit, the rarer in titles wins.
COMMENT_MARKS = ("#", "% ", "// ")  # A bare % may begin a URL-encoded title.
LINES_SAMPLED = 100
SOURCE_HEADING = re.compile(r"(link|page)?[ _]?(source|src|from)[ _]?(page|title|node)?[ _]?(id)?", re.IGNORECASE)
TARGET_HEADING = re.compile(
    r"(link|page)?[ _]?(target|destination|dst|to)[ _]?(page|title|node)?[ _]?(id)?", re.IGNORECASE
)
NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
TAKEN_FOR_A_HEADER = (
    "%s, line %d: taking %r and %r for a header. If they are a link, put the header 'source' and 'target' above them."
)


class _Row(NamedTuple):
    line: int
    fields: list[str]


def load_graph(path: Path) -> LinkGraph:
    """The graph in a file, which is read again only if it has changed."""
    try:
        status = path.stat()
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}.") from error
    return _load_version(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _load_version(path: Path, *version: int) -> LinkGraph:
    return LinkGraph(read_links(path))


def read_links(path: Path) -> list[tuple[str, str]]:
    """(source, target) titles, one pair for each line that holds a link."""
    lines = _content_lines(path)
    sample = list(lines.values())[:LINES_SAMPLED]
    separator = max(SEPARATORS, key=lambda each: sum(len(_split(line, each) or ()) > 1 for line in sample))
    rows = []
    for number, line in lines.items():
        if (fields := _split(line, separator)) is None:
            raise UsageError(f'{path}, line {number}: unmatched quote. Write a quote inside a quoted title as "".')
        if fields and not (len(fields) == 1 and fields[0].startswith(COMMENT_MARKS)):  # Spreadsheets quote comments.
            rows.append(_Row(number, fields))

    header, rows = _take_header(rows, path)
    source, target = _named_columns(header) or (0, 1)
    links = []
    for number, fields in rows:
        # Numbers after the titles are weights. Any other surplus is probably the rest of an unquoted title.
        has_surplus = len(fields) > len(header) if header else not all(map(NUMBER.fullmatch, fields[2:]))
        if has_surplus or len(fields) <= max(source, target) or not (fields[source] and fields[target]):
            between = SEPARATORS[separator] if separator in "".join(sample) else "a tab, comma or semicolon"
            raise UsageError(
                f"{path}, line {number}: expected two titles with {between} between them, "
                f"but found {lines[number][:80]!r}.\n"
                "Quote a title that holds the separator, and start a comment with #. "
                "With more columns, head two of them 'source' and 'target'."
            )
        links.append((fields[source], fields[target]))
    if not links:
        raise UsageError(f"{path} holds no links. Write one on each line, as 'source,target'.")
    title_of = functools.cache(_decode)
    return [(title_of(source), title_of(target)) for source, target in links]


def _content_lines(path: Path) -> dict[int, str]:
    lines = {}
    for number, line in enumerate(re.split(r"\r*\n|\r", read_text(path)), start=1):
        if "\0" in line:
            raise UsageError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
        line = line.strip("\ufeff\x1a")  # marks of a file's start and end, left over from joining files
        if line.strip() and not line.lstrip().startswith(COMMENT_MARKS):
            lines[number] = line
    return lines


def _split(line: str, separator: str) -> list[str] | None:
    """A line's fields, without empty ones at its end; None if its quotes don't match."""
    fields = line.split(separator)
    if '"' in line:
        unpadded = re.sub(f'" +(?={separator}|$)', '"', line)
        try:
            fields = next(csv.reader([unpadded], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            # Between tabs, quotes are often just part of a title.
            if separator != "\t" or any(field.count('"') % 2 for field in fields):
                return None
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _take_header(rows: list[_Row], path: Path) -> tuple[list[str], list[_Row]]:
    """The header's fields, if there is one, and the rows of links."""
    first = next((index for index, row in enumerate(rows) if len(row.fields) > 1), None)
    if first is None:
        return [], rows
    header = rows[first].fields
    below = [row for row in rows[first + 1 :] if row.fields != header]
    if _named_columns(header):
        if any(title in row.fields for row in below for title in header[:2]):
            log.warning(TAKEN_FOR_A_HEADER, path, rows[first].line, *header[:2])  # Pages may have such titles.
        return header, below  # Anything above it is a caption.
    # Headings of any wording show themselves by never coming up again, but so may a link.
    if first == 0 and below and not any(title in row.fields for row in below for title in header[:2]):
        log.warning(TAKEN_FOR_A_HEADER, path, rows[first].line, *header[:2])
        return [], below
    return [], rows


def _named_columns(header: list[str]) -> tuple[int, int] | None:
    sources = [column for column, name in enumerate(header) if SOURCE_HEADING.fullmatch(name)]
    targets = [column for column, name in enumerate(header) if TARGET_HEADING.fullmatch(name)]
    return (sources[0], targets[0]) if sources and targets else None


def _decode(title: str) -> str:
    try:
        return unicodedata.normalize("NFC", unquote(title, errors="strict"))
    except UnicodeDecodeError:  # The % was meant as written.
        return unicodedata.normalize("NFC", title)
