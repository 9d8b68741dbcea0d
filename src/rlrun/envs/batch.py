"""Envs stepped side by side. An env whose episode ends is reset within the same step."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.spaces import MASK, Arrays, Spaces, concatenate
from rlrun.errors import RunError, UsageError
from rlrun.system.processes import in_words

log = logging.getLogger(__name__)

# An env's source of episode seeds: the run's seed, the purpose, and whatever tells envs apart.
SeedKey = tuple[int, ...]
TRAINING, PERIODIC_EVALUATION, FINAL_EVALUATION = range(3)

# Which copy of an env a batch begins with, for what it draws when it is built: a seed, a purpose and a number.
FIRST_COPY: SeedKey = (0, TRAINING, 0)

# An episode: its raw `return`, its `length`, and each number in `info`, as its last value `NAME` and as `sum/NAME`.
Episode = dict[str, float]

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


class Envs(Protocol):
    """A batch of envs, wherever they run."""

    num_envs: int

    def reset(self, streams: Sequence[SeedKey]) -> Arrays: ...

    def send(self, actions: NDArray[Any]) -> None:
        """Start a step, which may go on in other threads or processes until `receive`."""

    def receive(self) -> VecStep: ...

    def episodes_so_far(self) -> list[Episode]:
        """For each env, the episode under way, as if it ended here."""

    def histories(self) -> list[History]:
        """What `restore` needs, for each env."""

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        """Replay each env's episode. Gives the observation reached, or None where it went differently."""

    def close(self) -> None: ...


def episode_seed(stream: SeedKey, episode: int) -> int:
    """A 31-bit seed: even for training and odd for evaluation, so that the two never share an episode."""
    bits = int(np.random.SeedSequence(stream[0], spawn_key=(*stream[1:], episode)).generate_state(1)[0])
    return (bits >> 2) * 2 + (stream[1] != TRAINING)


def later_copy(first: SeedKey, offset: int) -> SeedKey:
    return (*first[:-1], first[-1] + offset)


def summarise(total_reward: float, length: int, info: dict[str, Any]) -> Episode:
    numbers = {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_) and math.isfinite(value)
        if key not in ("timestep.discount", "timestep.step_type")  # dm_control's way to say that it has ended
    }
    return numbers | {"return": total_reward, "length": length}


def join(transitions: Sequence[VecStep]) -> VecStep:
    return VecStep(
        concatenate([each.observation for each in transitions]),
        np.concatenate([each.reward for each in transitions]),
        np.concatenate([each.terminated for each in transitions]),
        np.concatenate([each.truncated for each in transitions]),
        [final for each in transitions for final in each.final_observations],
        [episode for each in transitions for episode in each.episodes],
    )


def check_observation(observation: Arrays, spaces: Spaces) -> None:
    """Refuse a batch that no policy can act on."""
    _check_finite(observation)
    if spaces.masked:
        first_flags = np.cumsum([0, *spaces.actions.sizes[:-1]])
        if not np.logical_or.reduceat(observation[MASK], first_flags, axis=1).all():
            raise RunError("the env's action_mask allows no action")


def check_step(transition: VecStep, spaces: Spaces) -> None:
    for arrays in ({"reward": transition.reward}, *transition.final_observations):
        _check_finite(arrays)
    check_observation(transition.observation, spaces)


def _check_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype == np.float32 and not np.isfinite(array).all():
            raise RunError(f"the env's {name} is {'NaN' if np.isnan(array).any() else 'infinite'}")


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
