"""The replay buffer.

Each row is an arrival: the newest frame of an observation, and the action and reward that led to it. A row names
the rows of its frame stack, so a frame is stored once however many stacks show it. The first observation of an
episode takes a row for each of its frames, and those rows are never sampled themselves.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.envs.spaces import MASK, Arrays, Spaces
from rlrun.experience.ring import Ids, Layout, Ring, row_bytes
from rlrun.experience.segment import Segment
from rlrun.nets.policy import Tensors, to_tensors

NO_ROW = -1
BLOCK_BYTES = 2**18  # of rows that are read at once; more would not stay in the cache
LEAST_ERROR = 1e-6  # keeps every step's priority above zero

Outcome = tuple[NDArray[np.float32], NDArray[np.bool_]]  # of some steps: their rewards, and which terminated
BRANCHES = 32  # A wide tree has few levels, and each level costs a few calls of NumPy.


class Batch(NamedTuple):
    """The target for `observation` and `sample` is reward + discount * V(next_observation)."""

    observation: Tensors
    sample: Tensor  # the action, as the policy recorded it
    reward: Tensor  # discounted over up to n steps
    discount: Tensor  # gamma to the number of those steps, and zero after termination
    next_observation: Tensors
    weight: Tensor  # undoes the bias of priorities; at most 1
    ids: Ids

    def split(self, size: int) -> Iterator["Batch"]:
        def parts(field: Any) -> Iterable[Any]:
            if isinstance(field, dict):
                return [dict(zip(field, each, strict=True)) for each in zip(*map(parts, field.values()), strict=True)]
            return field.split(size) if isinstance(field, Tensor) else field.reshape(-1, size)

        return map(Batch, *map(parts, self))


def layout(spaces: Spaces, frame_stack: int) -> Layout:
    columns: Layout = {part.name: (part.shape[frame_stack > 1 :], part.dtype) for part in spaces.parts}
    if spaces.masked:
        columns[MASK] = (sum(spaces.actions.sizes),), "bool"
    return columns | {
        "sample": ((len(spaces.actions.low),), "float32" if spaces.actions.kind == "Box" else "int64"),
        "reward": ((), "float32"),
        "terminated": ((), "bool"),
        "earlier": ((frame_stack,), "int64"),  # the rows of the stack that the action was taken on
    }


def replay_bytes(spaces: Spaces, frame_stack: int, capacity: int) -> int:
    return capacity * (row_bytes(layout(spaces, frame_stack)) + 17)  # and a successor and a priority


class Replay:
    """Stores segments, and samples n-step transitions from them."""

    def __init__(
        self, spaces: Spaces, capacity: int, num_envs: int, frame_stack: int = 1, priority_exponent: float = 0.0
    ) -> None:
        self.spaces, self.frame_stack, self.priority_exponent = spaces, frame_stack, priority_exponent
        self.rows = Ring(capacity, layout(spaces, frame_stack))
        self.stacks = np.full((num_envs, frame_stack), NO_ROW)  # the rows of what each env shows now
        self.successor = np.full(capacity, NO_ROW)  # by slot
        self.priorities = SumTree(capacity) if priority_exponent else None
        self.top_priority = 1.0

    def add(self, segment: Segment, reward: Tensor) -> None:
        """Both are on the CPU."""
        observation, stacked = _arrays(segment.observation), self.spaces.parts if self.frame_stack > 1 else ()
        arrivals = _arrays({"sample": segment.extras["sample"], "reward": reward, "terminated": segment.terminated})
        for name, last in _arrays(segment.last_observation).items():  # In torch, one step would take thrice as long.
            arrivals[name] = np.concatenate([observation[name][1:], last[None]])
            if (final := segment.final_observation[name]).numel():
                arrivals[name][segment.ended.numpy()] = final.numpy()
        arrivals |= {part.name: arrivals[part.name][:, :, -1] for part in stacked}
        for time, episode_start in enumerate(segment.episode_start.numpy()):
            for env in (episode_start | (self.stacks[:, 0] < self.rows.oldest)).nonzero()[0].tolist():
                self._begin(env, {name: each[time, env] for name, each in observation.items()})
            arrival = {name: each[time] for name, each in arrivals.items()}
            ids = self._append(len(self.stacks), arrival | {"earlier": self.stacks}, self.top_priority)
            self._link(self.stacks[:, -1], ids)
            self.stacks = np.concatenate([self.stacks[:, 1:], ids[:, None]], 1)

    def sample(self, size: int, n_step: int, gamma: float, importance_exponent: float, device: torch.device) -> Batch:
        return self._read(self.draw(size), n_step, gamma, importance_exponent, device, self._outcome)

    def sample_many(self, count: int, size: int, n_step: int, gamma: float, device: torch.device) -> Iterator[Batch]:
        """What `count` calls of `sample` give without priorities, read in blocks, which takes fewer calls of NumPy."""
        most = max(1, BLOCK_BYTES // (size * self.frame_stack * self.rows.row_bytes))
        for done in range(0, count, most):
            ids = np.concatenate([self.draw(size) for _ in range(min(most, count - done))])
            yield from self._read(ids, n_step, gamma, 0, device, self._outcome).split(size)

    def _outcome(self, steps: Ids) -> Outcome:
        return self.rows.read("reward", steps), self.rows.read("terminated", steps)

    def _read(
        self,
        ids: Ids,
        n_step: int,
        gamma: float,
        importance_exponent: float,
        device: torch.device,
        outcome: Callable[[Ids], Outcome],
    ) -> Batch:
        rows, size, last = self.rows, len(ids), ids
        (reward, terminated), discount = outcome(ids), np.full(size, gamma, np.float32)
        for _ in range(n_step - 1):  # A step has no successor at its episode's end, nor while it is the newest.
            successor = self.successor[last % rows.capacity]
            continues = (successor != NO_ROW) & ~terminated
            last = np.where(continues, successor, last)
            later_reward, terminated = outcome(last)
            reward += continues * discount * later_reward
            discount[continues] *= gamma
        discount[terminated] = 0

        weight = np.ones(size, np.float32)
        if self.priorities:
            priority = self.priorities.weights[ids % rows.capacity]
            weight[:] = (priority.min() / priority) ** importance_exponent
        numbers = {"sample": rows.read("sample", ids), "reward": reward, "discount": discount, "weight": weight}
        return Batch(
            observation=to_tensors(self.observation(rows.read("earlier", ids)), device),
            next_observation=to_tensors(self.observation(self.stack_after(last)), device),
            ids=ids,
            **to_tensors(numbers, device),
        )

    def prioritise(self, ids: Ids, error: Tensor) -> None:
        if self.priorities:
            # A diverged error is reported through the loss. Here it must only keep the tree usable.
            priority = (error.detach().abs().nan_to_num(1, 1).cpu().numpy() + LEAST_ERROR) ** self.priority_exponent
            self.priorities.set(ids % self.rows.capacity, priority)
            self.top_priority = max(self.top_priority, float(priority.max()))

    def draw(self, size: int) -> Ids:
        rows, ids = self.rows, np.zeros(0, np.int64)
        while len(ids) < size:
            if self.priorities:
                slots = self.priorities.find(torch.rand(size, dtype=torch.float64).numpy())
                drawn = rows.oldest + (slots - rows.oldest) % rows.capacity
            else:
                drawn = torch.randint(rows.oldest, rows.total, (2 * size,)).numpy()
            is_whole = self.is_whole(drawn)
            if self.priorities and not is_whole.all():
                self.priorities.set(drawn[~is_whole] % rows.capacity, 0)
            ids = np.concatenate([ids, drawn[is_whole]])
        return ids[:size]

    def observation(self, stacks: Ids) -> Arrays:
        frames = stacks if self.frame_stack > 1 else stacks[:, 0]
        observation = {part.name: self.rows.read(part.name, frames) for part in self.spaces.parts}
        return observation | ({MASK: self.rows.read(MASK, stacks[:, -1])} if self.spaces.masked else {})

    def is_whole(self, ids: Ids) -> NDArray[np.bool_]:
        """Which of these rows are steps whose every frame is still held."""
        return self.rows.read("earlier", ids)[:, 0] >= self.rows.oldest

    def stack_after(self, steps: Ids) -> Ids:
        return np.concatenate([self.rows.read("earlier", steps)[:, 1:], steps[:, None]], 1)

    def _begin(self, env: int, observation: Arrays) -> None:
        no_step = {"sample": 0, "reward": 0, "terminated": False, "earlier": NO_ROW}
        self.stacks[env] = self._append(self.frame_stack, observation | no_step, priority=0)

    def _append(self, count: int, rows: dict[str, Any], priority: float) -> Ids:
        ids = self.rows.next_ids(count)
        self.successor[self.rows.next_slots(count)] = NO_ROW
        self.rows.append(count, rows)
        if self.priorities:
            self.priorities.set(ids % self.rows.capacity, priority)
        return ids

    def _link(self, previous: Ids, ids: Ids) -> None:
        is_held = previous >= self.rows.oldest
        self.successor[previous[is_held] % self.rows.capacity] = ids[is_held]

    def state_dict(self) -> dict[str, Any]:
        """All but `rows`, which a checkpoint stores shard by shard."""
        slots = np.arange(self.rows.oldest, self.rows.total) % self.rows.capacity
        priorities = self.priorities.weights[slots] if self.priorities else None
        return {"stacks": self.stacks, "priorities": priorities, "top_priority": self.top_priority}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After `rows` have been restored, or left empty."""
        self.stacks, self.top_priority = state["stacks"], state["top_priority"]
        ids = np.arange(self.rows.oldest, self.rows.total)
        self._link(self.rows.read("earlier", ids)[:, -1], ids)
        if self.priorities and len(ids):
            self.priorities.set(ids % self.rows.capacity, state["priorities"])


def _arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


class SumTree:
    """The priorities of a replay buffer's slots, with their partial sums."""

    def __init__(self, size: int) -> None:
        self.levels: list[NDArray[np.float64]] = []  # leaves first, each [node, branch]
        while not self.levels or size > 1:
            size = -(-size // BRANCHES)
            self.levels.append(np.zeros((size, BRANCHES)))
        self.weights = self.levels[0].reshape(-1)

    def set(self, slots: Ids, weights: NDArray[np.floating] | float) -> None:
        """Sums are computed afresh, so rounding errors never build up."""
        self.weights[slots] = weights
        for below, above in zip(self.levels, self.levels[1:], strict=False):
            slots = np.unique(slots // BRANCHES)
            above.reshape(-1)[slots] = below[slots].sum(1)

    def find(self, shares: NDArray[np.float64]) -> Ids:
        """The slots at these shares, in [0, 1), of the running total. None has a weight of zero."""
        slots, rows = np.zeros(len(shares), np.int64), np.arange(len(shares))
        for level in reversed(self.levels):
            weights = level[slots]
            sums = weights.cumsum(1)
            points = np.minimum(shares * sums[:, -1], np.nextafter(sums[:, -1], 0))
            branch = (sums <= points[:, None]).sum(1)
            shares = (1 - (sums[rows, branch] - points) / weights[rows, branch]).clip(0)
            slots = slots * BRANCHES + branch
        return slots
