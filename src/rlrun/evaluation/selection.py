"""Choosing `best.pt`, on validation episodes alone.

The best of many short evaluations is mostly the luckiest. So these only make a shortlist, whose policies then play
fresh episodes against the last one.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlrun.evaluation.evaluator import Evaluation
from rlrun.evaluation.scores import Criterion
from rlrun.runs.checkpoints import Checkpoint, DamagedCheckpoint, read, write

SHORTLISTED = 3


class Tested(NamedTuple):
    """How a run's last policy and its `best.pt` did on the test episodes."""

    last: Evaluation
    best: Evaluation
    best_step: int

    def summary(self, criterion: Criterion) -> dict[str, Any]:
        is_better = self.best is not self.last and criterion.is_clearly_better(self.best.episodes, self.last.episodes)
        best = {"step": self.best_step, "score": criterion.score(self.best.summary()), "is_clearly_better": is_better}
        return self.last.summary() | {"best": best}


class Shortlist:
    """The leader is `best.pt`, and the others lie beside it until the run ends. Each file has its score."""

    def __init__(self, best: Path, criterion: Criterion) -> None:
        self.best, self.criterion = best, criterion

    def offer(self, candidate: Checkpoint) -> None:
        """A policy, with the summary of its periodic evaluation under `validation`."""
        others = [each for each in self._read() if each["step"] != candidate["step"]]
        leader, *followers = sorted([*others, candidate], key=self._place)[:SHORTLISTED]
        for each in followers:
            if each is candidate or not self._path(each).exists():
                write(self._path(each), each)
        write(self.best, leader)
        self._keep_only(followers)

    def winner(self, last: Checkpoint, play: Callable[[Checkpoint], Evaluation]) -> Checkpoint:
        """Nothing is played if the last policy's validation score is as good as any. A tie goes to the later."""
        rivals = [each for each in self._read() if each["step"] < last["step"]]
        if last["validation"]:
            rivals = [each for each in rivals if not each["validation"] or self._place(each) < self._place(last)]
        if not rivals:
            return last
        return min([*rivals, last], key=lambda each: self._place(each | {"validation": play(each).summary()}))

    def close(self, winner: Checkpoint) -> None:
        write(self.best, winner)
        self._keep_only([])

    def _place(self, candidate: Checkpoint) -> tuple[float, int]:
        return self.criterion.rank(self.criterion.score(candidate["validation"])), -candidate["step"]

    def _read(self) -> list[Checkpoint]:
        """An older `best.pt` has only the scores that chose it, beside its weights."""
        by_step: dict[int, Checkpoint] = {}
        for path in [self.best, *self._follower_files()]:
            with suppress(DamagedCheckpoint):
                candidate = read(path)
                candidate.setdefault(
                    "validation", {key: candidate[key] for key in candidate if key.startswith("eval_")}
                )
                by_step.setdefault(candidate["step"], candidate)
        return list(by_step.values())

    def _keep_only(self, followers: list[Checkpoint]) -> None:
        for path in self._follower_files() - set(map(self._path, followers)):
            path.unlink()

    def _follower_files(self) -> set[Path]:
        return set(self.best.parent.glob("shortlisted-*.pt"))

    def _path(self, candidate: Checkpoint) -> Path:
        return self.best.with_name(f"shortlisted-{candidate['step']:012d}.pt")
