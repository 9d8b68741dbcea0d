"""A run's checkpoints: which are kept, and which is read."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rlrun.errors import UsageError
from rlrun.experience.ring import Ring
from rlrun.runs.archives import Checkpoint, DamagedCheckpoint, read, write
from rlrun.runs.scores import Criterion
from rlrun.runs.shards import Shard, ShardFiles, shards_of

log = logging.getLogger(__name__)


class Checkpoints:
    """`step-N.pt` hold whole runs, with the rows in `replay/`. `best.pt` and `policy-N.pt` hold a policy alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.pt"
        self.shards = ShardFiles(folder / "replay")
        self.kept: dict[Path, set[Shard]] = {}  # the whole checkpoints that are known, oldest first, and their shards

    def save(self, checkpoint: Checkpoint, rows: Ring | None = None, with_rows: bool = True) -> None:
        """The shards go first, so that a checkpoint on the disk never lacks one."""
        path, wanted = self._path("step", checkpoint["step"]), shards_of(rows) if rows and with_rows else []
        if rows and wanted:
            if sum(stop - start for start, stop in self._stored().union(wanted)) > 2 * rows.capacity:
                self._keep(1)  # The buffer turns over so fast that the disk would hold it three times.
            for shard in sorted(set(wanted) - self._stored()):
                self.shards.write(rows, shard)
        write(path, checkpoint | {"pieces": wanted, "rows_added": 0 if rows is None else rows.total})
        self.kept[path] = set(wanted)
        self._keep(2)

    def resume_from(self, checkpoint: Checkpoint, rows: Ring | None, with_rows: bool) -> bool:
        """Take note of what is on the disk, and restore the rows. False if there were some and they aren't."""
        path = self._path("step", checkpoint["step"])
        with suppress(StopIteration, DamagedCheckpoint):
            earlier = next(each for each in self._newest_first("step") if each < path)
            self.kept[earlier] = set(read(earlier)["pieces"])
        self.kept[path] = set(checkpoint["pieces"])
        if rows is not None:
            shards = checkpoint["pieces"] if with_rows else []
            rows.restart(shards[0][0] if shards else checkpoint["rows_added"])
            self.shards.load(rows, shards)
        return bool(rows) or not checkpoint["rows_added"]

    def keep_policy(self, checkpoint: Checkpoint) -> Path:
        path = self._path("policy", checkpoint["step"])
        write(path, checkpoint)
        return path

    def offer_best(self, checkpoint: Checkpoint, result: dict[str, Any], criterion: Criterion) -> None:
        """The result to beat is in the file, so it holds across resumes, even if they change the criterion."""
        with suppress(DamagedCheckpoint):
            if criterion.rank(criterion.score(read(self.best))) < criterion.rank(criterion.score(result)):
                return
        write(self.best, checkpoint | result)

    def latest(self, device: torch.device | str = "cpu", with_rows: bool = False) -> Checkpoint | None:
        """The newest that is intact, with its replay buffer if `with_rows`. None if there are no checkpoints."""
        intact = self._intact(device)
        newest = next(intact, None)
        if newest is None and self._newest_first("step"):
            raise DamagedCheckpoint(f"every checkpoint in {self.folder} is damaged.")
        if newest is None or not with_rows or self._has_rows(newest):
            return newest
        for older in intact:
            # To go back to before any learning would lose more than the buffer.
            if older["pieces"] and self._has_rows(older):
                return older
        raise DamagedCheckpoint(
            f"the replay buffer in {self.shards.folder} is not whole.\n"
            "To go on without it, resume with checkpoint.replay_buffer=false, which holds until you set it back."
        )

    def choose(self, which: str | int) -> Checkpoint:
        """`last`, `best`, or the step of a kept policy."""
        kept = {int(path.stem.partition("-")[2]): path for path in self._newest_first("policy")}
        if which == "last":
            if checkpoint := self.latest():
                return checkpoint
            raise UsageError(f"there is no checkpoint in {self.folder} yet.")
        if which == "best":
            if self.best.is_file():
                return read(self.best)
            raise UsageError(f"there is no best checkpoint in {self.folder}: the run has not been evaluated yet.")
        if isinstance(which, int) and which in kept:
            return read(kept[which])
        raise UsageError(f"checkpoint={which}: choose from {', '.join(['last', 'best', *map(str, sorted(kept))])}.")

    def _intact(self, device: torch.device | str) -> Iterator[Checkpoint]:
        for path in self._newest_first("step"):
            try:
                yield read(path, device)
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error)

    def _has_rows(self, checkpoint: Checkpoint) -> bool:
        try:
            self.shards.verify(checkpoint["pieces"])
        except DamagedCheckpoint as error:
            log.warning("%s Trying the one before.", error)
            return False
        return True

    def _stored(self) -> set[Shard]:
        return set().union(*self.kept.values())

    def _keep(self, count: int) -> None:
        """Any other files are older, or are damaged ones that a resume passed over."""
        self.kept = dict(list(self.kept.items())[-count:])
        for path in set(self._newest_first("step")) - set(self.kept):
            path.unlink()
        self.shards.keep_only(self._stored())

    def _path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:012d}.pt"

    def _newest_first(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"{kind}-{'[0-9]' * 12}.pt"), reverse=True)
