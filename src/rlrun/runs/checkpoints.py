"""A run's checkpoints: which are kept, and which is read."""

import logging
from contextlib import suppress
from pathlib import Path

import torch

from rlrun.errors import UsageError
from rlrun.experience.ring import Ring
from rlrun.runs.archives import Checkpoint, DamagedCheckpoint, read, write
from rlrun.runs.pieces import Piece, Pieces, pieces_of

log = logging.getLogger(__name__)


class Checkpoints:
    """`step-N.pt` hold whole runs, with the rows in `replay/`. `best.pt` and `policy-N.pt` hold a policy alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.pt"
        self.pieces = Pieces(folder / "replay")
        self.kept: dict[Path, set[Piece]] = {}  # the whole checkpoints that are known, oldest first, and their pieces

    def save(self, checkpoint: Checkpoint, rows: Ring | None = None, with_rows: bool = True) -> None:
        """The pieces go first, so that a checkpoint on the disk never lacks one."""
        path, wanted = self._path("step", checkpoint["step"]), pieces_of(rows) if rows and with_rows else []
        if rows and wanted:
            if sum(stop - start for start, stop in self._stored().union(wanted)) > 2 * rows.capacity:
                self._keep(1)  # The buffer turns over so fast that the disk would hold it three times.
            for piece in sorted(set(wanted) - self._stored()):
                self.pieces.write(rows, piece)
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
            pieces = checkpoint["pieces"] if with_rows else []
            rows.restart(pieces[0][0] if pieces else checkpoint["rows_added"])
            self.pieces.load(rows, pieces)
        return bool(rows) or not checkpoint["rows_added"]

    def keep_policy(self, checkpoint: Checkpoint) -> Path:
        path = self._path("policy", checkpoint["step"])
        write(path, checkpoint)
        return path

    def offer_best(self, checkpoint: Checkpoint, eval_return: float) -> None:
        """The score to beat is in the file, so it holds across resumes."""
        with suppress(DamagedCheckpoint):
            if read(self.best)["eval_return"] > eval_return:
                return
        write(self.best, checkpoint | {"eval_return": eval_return})

    def latest(self, device: torch.device | str = "cpu", with_rows: bool = False) -> Checkpoint | None:
        """The newest that is whole, or None if there are none at all."""
        paths, lacks_rows = self._newest_first("step"), False
        for path in paths:
            try:
                checkpoint = read(path, device)
                if lacks_rows and not checkpoint["pieces"]:
                    break  # To start again from before any learning would lose more than the buffer.
                if with_rows:
                    lacks_rows = True
                    self.pieces.verify(checkpoint["pieces"])
                return checkpoint
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error)
        if lacks_rows:
            raise DamagedCheckpoint(
                f"the replay buffer in {self.pieces.folder} is not whole.\n"
                "To go on without it, resume with checkpoint.replay_buffer=false, which holds until you set it back."
            )
        if paths:
            raise DamagedCheckpoint(f"every checkpoint in {self.folder} is damaged.")
        return None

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

    def _stored(self) -> set[Piece]:
        return set().union(*self.kept.values())

    def _keep(self, count: int) -> None:
        """Any other files are older, or are damaged ones that a resume passed over."""
        self.kept = dict(list(self.kept.items())[-count:])
        for path in set(self._newest_first("step")) - set(self.kept):
            path.unlink()
        self.pieces.keep_only(self._stored())

    def _path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:012d}.pt"

    def _newest_first(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"{kind}-{'[0-9]' * 12}.pt"), reverse=True)
