"""Where segments come from, be it this process or others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from rlrun.envs.batch import Episode
from rlrun.envs.env_calls import Command, EnvState
from rlrun.experience.segment import Segment
from rlrun.system.timing import Seconds

WORKERS_CHANGED = "the envs were divided among processes in another way"

EnvStates = dict[int, EnvState]  # of those envs that have one, by their index in the run


def env_states_in(saved: dict[str, Any]) -> EnvStates:
    """From a source's state, however its envs were divided among workers and ranks."""
    parts = [*saved.get("bookmarks", []), *(rank["collector"] for rank in saved.get("ranks", []))]
    return saved.get("env_states", {}) | {index: each for part in parts for index, each in env_states_in(part).items()}


class Collected(NamedTuple):
    """A segment, with what is logged about it."""

    segment: Segment  # on the CPU
    episodes: list[Episode]  # that ended in it
    metrics: dict[str, float]
    seconds: Seconds


class Commandable(Protocol):
    """What `run.envs` needs."""

    def command(self, commands: Sequence[Command]) -> list[Any]:
        """Given one for each env of the run, carry out those for its own. This may come before the first reset."""


class Source(Commandable, Protocol):
    """What a learner needs of a collector."""

    @property
    def unfinished_steps(self) -> int: ...

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        """Begin new episodes. Each count of `restarts` has its own seeds, so that none is played twice."""

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        """Play until a segment is ready to be taken. False after a pause, which loses no step."""

    def take(self) -> Collected: ...

    def state_dict(self) -> dict[str, Any]:
        """It includes `restarts`."""

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        """Put the envs back where they were. If that can't be done, start new episodes and say why."""

    def close(self) -> None: ...


class NoEnvs:
    """The `Source` of a run that learns from a data set alone. Each of its empty segments stands for one update."""

    unfinished_steps = 0

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return []

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        return not should_pause()

    def take(self) -> Collected:
        return Collected(Segment.empty(), [], {}, {})

    def state_dict(self) -> dict[str, Any]:
        return {"restarts": 0}

    def load_state_dict(self, saved: dict[str, Any]) -> None: ...

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None: ...

    def close(self) -> None: ...


class UpdateReport(NamedTuple):
    """What one rollout and its update added to the run."""

    steps: int
    episodes: list[Episode]
    metrics: dict[str, float]
    seconds: Seconds
