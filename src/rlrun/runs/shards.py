"""A replay buffer on the disk: files of consecutive rows, which checkpoints share."""

from pathlib import Path

import numpy as np

from rlrun.experience.ring import Ring
from rlrun.runs.archives import read, write

Shard = tuple[int, int]  # the id of its first row, and one past its last

SHARD_BYTES = 16_000_000
FEWEST_SHARDS = 16  # of a full buffer, so that the two that each save writes again are a small part of it


def shards_of(rows: Ring) -> list[Shard]:
    """Cut at fixed ids, so that only the first and the last of a buffer's shards differ from one save to the next."""
    size = max(1, min(SHARD_BYTES // rows.row_bytes, rows.capacity // FEWEST_SHARDS))
    starts = range(rows.oldest // size * size, rows.total, size)
    return [(max(start, rows.oldest), min(start + size, rows.total)) for start in starts if len(rows)]


class ShardFiles:
    """The folder `checkpoints/replay/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, rows: Ring, shard: Shard) -> None:
        ids = np.arange(*shard)
        write(self._path(shard), {"columns": {name: rows.read(name, ids) for name in rows.columns}})

    def verify(self, shards: list[Shard]) -> None:
        for shard in shards:
            read(self._path(shard))

    def load(self, rows: Ring, shards: list[Shard]) -> None:
        for start, stop in shards:
            rows.append(stop - start, read(self._path((start, stop)))["columns"])

    def keep_only(self, shards: set[Shard]) -> None:
        for path in set(self.folder.glob("*rows-*")) - set(map(self._path, shards)):
            path.unlink()

    def _path(self, shard: Shard) -> Path:
        return self.folder / f"rows-{shard[0]:012d}-{shard[1]:012d}.pt"
