"""Gathering segments in other processes, which may die.

Each segment comes with a bookmark of the player that made it. So neither a save nor a stop waits for the players,
and a dead one's successor plays the very segment that was lost.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError
from rlrun.experience.collector import DIVIDED_OTHERWISE, Collected
from rlrun.experience.segment import side_by_side
from rlrun.nets.policy import Policy
from rlrun.parallel import wire
from rlrun.parallel.player import Bookmark, Played
from rlrun.processes import SECONDS_BETWEEN_CHECKS, shares

log = logging.getLogger(__name__)

MOST_DEATHS_IN_A_SEGMENT = 3


class Players(Protocol):
    """Where the players run. Each has a number."""

    def start(self, number: int, brief: wire.Parcel) -> None: ...

    def ask(self, numbers: Iterable[int], weights: bytes) -> None: ...

    def answers(self, seconds: float) -> Iterator[tuple[int, bytes | None]]:
        """Those that come within the time. None stands for a player that has died."""

    def close(self) -> None: ...


class RemoteCollector:
    """A `Source` whose envs are divided among `collector.workers` players."""

    unfinished_steps = 0

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, envs: range, players: Players) -> None:
        self.settings, self.spaces, self.policy, self.players = settings, spaces, policy, players
        self.shares = [envs[share.start : share.stop] for share in shares(len(envs), settings.collector.worker_count)]
        self.weights: bytes | None = None  # that the segment under way is played with
        self.lag = 0  # updates that they will have missed when that segment is learned from

    def start(self, restarts: int = 0) -> None:
        self._resume([{"restarts": restarts} for _ in self.shares])

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        if self.weights is None:
            self._ask(wire.dumps(self.policy.state_dict()), lag=0)
        waiting_since = time.perf_counter()
        while len(self.answers) < len(self.shares):
            answers = list(self.players.answers(SECONDS_BETWEEN_CHECKS))
            if should_pause():  # before any is replaced: the same signal may have ended them
                return False
            for number, answer in answers:
                if answer is None:
                    self._replace(number)
                else:
                    self.answers[number] = answer
        self.seconds_waited = time.perf_counter() - waiting_since
        return True

    def take(self) -> Collected:
        assert self.weights is not None
        played: list[Played] = [wire.loads(self.answers[number]) for number in range(len(self.shares))]
        if obstacle := next(filter(None, (each.obstacle for each in played)), None):
            log.warning("A worker started fresh episodes, so the run is not exactly as it would be: %s.", obstacle)
        parts = [each.collected for each in played]
        segment = side_by_side([part.segment for part in parts])
        metrics = {
            "collector/lag": float(self.lag),
            "collector/weight_bytes": float(len(self.weights)),
            "collector/bytes_per_step": sum(map(len, self.answers.values())) / segment.reward.numel(),
        }
        slowest = max((part.seconds for part in parts), key=lambda seconds: sum(seconds.values()))
        self.bookmarks, self.weights = [each.bookmark for each in played], None
        if self.settings.collector.lag:
            self._ask(wire.dumps(self.policy.state_dict()), lag=1)
        episodes = [episode for part in parts for episode in part.episodes]
        overhead = max(0.0, self.seconds_waited - sum(slowest.values()))
        return Collected(segment, episodes, metrics, slowest | {"waiting": overhead})

    def state_dict(self) -> dict[str, Any]:
        return {
            "restarts": max(bookmark["restarts"] for bookmark in self.bookmarks),
            "bookmarks": self.bookmarks,
            "lagging_weights": wire.loads(self.weights) if self.weights and self.lag else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        if len(saved.get("bookmarks", ())) != len(self.shares):
            self.start(saved["restarts"] + 1)
            return DIVIDED_OTHERWISE
        self._resume(saved["bookmarks"])
        if saved["lagging_weights"] and self.settings.collector.lag:
            self._ask(wire.dumps(saved["lagging_weights"]), lag=1)
        return None

    def close(self) -> None:
        self.players.close()

    def _resume(self, bookmarks: list[Bookmark]) -> None:
        self.bookmarks = bookmarks
        for number in range(len(bookmarks)):
            self._start_player(number)

    def _start_player(self, number: int) -> None:
        brief = wire.Parcel.of(self.settings, self.spaces, self.shares[number], self.bookmarks[number])
        self.players.start(number, brief)

    def _ask(self, weights: bytes, lag: int) -> None:
        self.weights, self.lag, self.deaths = weights, lag, [0] * len(self.shares)
        self.answers: dict[int, bytes] = {}
        self.players.ask(range(len(self.shares)), weights)

    def _replace(self, number: int) -> None:
        assert self.weights is not None
        self.deaths[number] += 1
        if self.deaths[number] == MOST_DEATHS_IN_A_SEGMENT:
            raise RunError(f"worker {number} died {MOST_DEATHS_IN_A_SEGMENT} times within one rollout")
        if self.deaths[number] == 1:
            log.warning("Worker %d died. Another takes over where it was, once there is a CPU for it.", number)
        else:  # The episode itself may be what kills it.
            log.warning("Worker %d died again. Another starts fresh episodes.", number)
            self.bookmarks[number] = {"restarts": self.bookmarks[number]["restarts"] + 1}
        self._start_player(number)
        self.players.ask([number], self.weights)
