"""The contract of a batch of envs, which each file in `adapters/` fulfils for one kind."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.spaces import MASK, Arrays, Spaces, concatenate, stack
from rlrun.errors import RunError, UsageError
from rlrun.system.processes import in_words

log = logging.getLogger(__name__)

# An env's source of episode seeds: the run's seed, the purpose, and whatever tells envs apart.
SeedKey = tuple[int, ...]
TRAINING, PERIODIC_EVALUATION, FINAL_EVALUATION, SELECTION = range(4)

# Which copy of an env a batch begins with, for what it draws when it is built: a seed, a purpose and a number.
FIRST_COPY: SeedKey = (0, TRAINING, 0)

# An episode: its raw `return`, its `length`, and each number in `info`, as its last value `NAME` and as `sum/NAME`.
Episode = dict[str, float]
DROPPED: Episode = {}  # stands for one that gave NaN, under `env.drop_nan`

Flags = NDArray[np.bool_]  # one for each env

# An env's current episode as its seed and actions; or the reason why it can't be replayed.
History = dict[str, Any] | str


@dataclass
class VecStep:
    """One step of every env in a batch."""

    observation: Arrays  # [env, ...]; where an episode ended, the first of the next
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    final_observations: list[Arrays] = field(default_factory=list)  # one for each env that ended, in order
    episodes: list[Episode] = field(default_factory=list)  # on Atari, only whole games
    log: dict[str, float] = field(default_factory=dict)  # a simulator's metrics, which belong to no episode


class Envs(Protocol):
    """A batch of envs, wherever they run. It takes and gives whole arrays, and fails rather than give NaN.

    In training, an env whose episode ends is reset within the same step. Evaluation resets for each episode.
    """

    num_envs: int
    # The rows that hold no real step next. The policy's action there is ignored, and any reward or end that comes back
    # belongs to the row's last real step. None in a batch that never has such rows.
    is_idle: Flags | None = None

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays: ...

    def send(self, actions: NDArray[Any]) -> None:
        """Start a step, which may go on in other threads or processes until `receive`."""

    def receive(self) -> VecStep: ...

    def episodes_so_far(self) -> list[Episode]:
        """For each env, the episode under way, as if it ended here."""

    def apply(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call a function with each `env_calls.Member`, in the process that holds it. A batch may have none."""
        return []

    def histories(self) -> list[History]:
        """What `restore` needs, for each env."""
        return ["the state of a vector env can't be saved"] * self.num_envs

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        """Replay each env's episode. Gives the observation reached, or None where it went differently."""
        return [None] * self.num_envs

    def close(self) -> None: ...


def episode_seed(key: SeedKey, episode: int) -> int:
    """A 31-bit seed: even for training and odd for evaluation, so that the two never share an episode."""
    bits = int(np.random.SeedSequence(key[0], spawn_key=(*key[1:], episode)).generate_state(1)[0])
    return (bits >> 2) * 2 + (key[1] != TRAINING)


def later_copy(first: SeedKey, offset: int) -> SeedKey:
    return (*first[:-1], first[-1] + offset)


def join(transitions: Sequence[VecStep]) -> VecStep:
    return VecStep(
        concatenate([each.observation for each in transitions]),
        np.concatenate([each.reward for each in transitions]),
        np.concatenate([each.terminated for each in transitions]),
        np.concatenate([each.truncated for each in transitions]),
        [final for each in transitions for final in each.final_observations],
        [episode for each in transitions for episode in each.episodes],
    )


# Names the episode of a row: the one that its step belonged to, or the one that its observation begins or continues.
Place = Callable[[int, bool], str]


def check_observation(observation: Arrays, spaces: Spaces, place: Place) -> None:
    """Refuse a batch that no policy can act on."""
    for name, array in observation.items():
        if problem := _not_finite(name, array):
            raise RunError(f"{problem[1]}, in {place(problem[0], True)}")
    if spaces.masked:
        first_flags = np.cumsum([0, *spaces.actions.sizes[:-1]])
        if not (allows := np.logical_or.reduceat(observation[MASK], first_flags, axis=1)).all():
            raise RunError(f"the env's action_mask allows no action, in {place(int(allows.all(1).argmin()), True)}")


def check_step(step: VecStep, spaces: Spaces, place: Place) -> None:
    if problem := _not_finite("reward", step.reward):
        raise RunError(f"{problem[1]}, in {place(problem[0], False)}")
    for name, array in stack(step.final_observations).items() if step.final_observations else ():
        if problem := _not_finite(name, array):
            row = int(np.flatnonzero(step.terminated | step.truncated)[problem[0]])
            raise RunError(f"{problem[1]}, in {place(row, False)}")
    check_observation(step.observation, spaces, place)


def _not_finite(name: str, batch: NDArray[Any]) -> tuple[int, str] | None:
    """The first row with such a value, and what is wrong there."""
    if batch.dtype.kind != "f" or np.isfinite(batch).all():
        return None
    row, *element = np.argwhere(~np.isfinite(batch))[0].tolist()
    problem = f"the env's {name} is {'NaN' if np.isnan(batch[row, *element]) else 'infinite'}"
    return row, f"{problem} at element {element}" if element else problem


class Restarts:
    """What is left of `env.max_restarts`."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0

    def take(self, error: BaseException) -> bool:
        """Whether to rebuild the envs after this error. That doesn't help against one of the user's settings."""
        if self.used == self.limit or isinstance(error, UsageError):
            return False
        self.used += 1
        reason = in_words("The env", error).rstrip()
        log.warning("%s\nRebuilding the envs (%d of env.max_restarts=%d).", reason, self.used, self.limit)
        return True
