"""A replay buffer on the disk: files of consecutive rows, which checkpoints share."""

from pathlib import Path

import numpy as np

from rlrun.experience.ring import Ring
from rlrun.runs.archives import read, write

Piece = tuple[int, int]  # the id of its first row, and one past its last

PIECE_BYTES = 16_000_000
FEWEST_PIECES = 16  # of a full buffer, so that the two that each save writes again are a small part of it


def pieces_of(rows: Ring) -> list[Piece]:
    """Cut at fixed ids, so that only the first and the last of a buffer's pieces differ from one save to the next."""
    size = max(1, min(PIECE_BYTES // rows.row_bytes, rows.capacity // FEWEST_PIECES))
    starts = range(rows.oldest // size * size, rows.total, size)
    return [(max(start, rows.oldest), min(start + size, rows.total)) for start in starts if len(rows)]


class Pieces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, rows: Ring, piece: Piece) -> None:
        ids = np.arange(*piece)
        write(self._path(piece), {"columns": {name: rows.read(name, ids) for name in rows.columns}})

    def verify(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            read(self._path(piece))

    def load(self, rows: Ring, pieces: list[Piece]) -> None:
        for start, stop in pieces:
            rows.append(stop - start, read(self._path((start, stop)))["columns"])

    def keep_only(self, pieces: set[Piece]) -> None:
        for path in set(self.folder.glob("*rows-*")) - set(map(self._path, pieces)):
            path.unlink()

    def _path(self, piece: Piece) -> Path:
        return self.folder / f"rows-{piece[0]:012d}-{piece[1]:012d}.pt"
