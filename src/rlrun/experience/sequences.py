"""Drawing runs of consecutive steps from a replay buffer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.experience.replay import NO_ROW, Replay
from rlrun.experience.ring import Ids
from rlrun.nets.policy import Tensors, to_tensors


class Sequences(NamedTuple):
    """Observations, each with the step that led to it, as [time, batch, ...]. An episode's last one is included."""

    observation: Tensors
    is_first: Tensor  # What came before is unknown, or another episode. The three below are then zero.
    sample: Tensor
    reward: Tensor
    terminated: Tensor


class SequenceSampler:
    """A sequence begins at any step. Where its episode runs out, it goes on with the start of another."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.first_steps, self.scanned = np.zeros(0, np.int64), 0  # follow from the rows, so needn't be saved

    def sample(self, size: int, length: int, device: torch.device) -> Sequences:
        replay, rows = self.replay, self.replay.rows
        steps, is_first = np.empty((length, size), np.int64), np.ones((length, size), bool)
        steps[0], restarts = replay.draw(size), self._draw_first_steps(length * size).reshape(length, size)
        for time in range(1, length):
            # A step gives two positions when it is first: what it was taken on, then what it led to.
            following = np.where(is_first[time - 1], steps[time - 1], replay.successor[steps[time - 1] % rows.capacity])
            is_first[time] = following == NO_ROW
            steps[time] = np.where(is_first[time], restarts[time], following)

        ids, has_no_step = steps.ravel(), is_first.ravel()
        stacks = np.where(has_no_step[:, None], rows.read("earlier", ids), replay.stack_after(ids))
        numbers = {name: rows.read(name, ids) for name in ("sample", "reward", "terminated")}
        for column in numbers.values():
            column[has_no_step] = 0
        observation, rest = (
            {name: each.unflatten(0, (length, size)) for name, each in to_tensors(arrays, device).items()}
            for arrays in (replay.observation(stacks), numbers | {"is_first": has_no_step})
        )
        return Sequences(observation, **rest)

    def _draw_first_steps(self, count: int) -> Ids:
        rows = self.replay.rows
        if self.scanned < rows.total:
            new, self.scanned = np.arange(max(self.scanned, rows.oldest), rows.total), rows.total
            follows_no_step = rows.read("earlier", rows.read("earlier", new)[:, -1])[:, 0] == NO_ROW
            known = np.concatenate([self.first_steps[self.first_steps >= rows.oldest], new[follows_no_step]])
            self.first_steps = known[self.replay.is_whole(known)]
        if not len(self.first_steps):  # Every episode is older than the buffer.
            return self.replay.draw(count)
        return self.first_steps[torch.randint(len(self.first_steps), (count,)).numpy()]
