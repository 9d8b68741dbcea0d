"""What a policy does, step by step and in the env's own units. This code runs wherever the env does."""

import csv
import io
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from numpy.typing import NDArray

from rlrun.envs.adapters.local import RecordedEnv
from rlrun.envs.interface import as_reward

Step = dict[str, NDArray[Any]]  # by dotted name: the observation, the action taken on it, and what followed
Rule = Callable[[Any, dict[str, Any]], Any]  # from an observation and its info to an action

LARGEST_ARRAY = 4096  # elements
PREVIEW_STEPS, PREVIEW_ELEMENTS, PREVIEW_COLUMNS = 2000, 16, 64


class PlayedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Notes the first `limit` steps of an episode. A rule, made anew for each episode, acts in the policy's place."""

    def __init__(self, env: gym.Env[Any, Any], left_out: set[str], make_rule: Callable[..., Rule] | None) -> None:
        super().__init__(env)
        self.left_out, self.make_rule = left_out, make_rule
        self.rule: Rule | None = None
        self.choose: Callable[[Any], Any] | None = None  # in a game: the move to make, given the policy's
        self.steps: list[Step] = []
        self.limit = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.rule, self.seed, self.seen = None, seed or 0, self.env.reset(seed=seed, options=options)
        return self.seen

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        is_noted = len(self.steps) < self.limit
        step = self._copied(observation=self.seen[0]) if is_noted else {}
        if self.choose:
            action = self.choose(action)
        elif self.make_rule:
            self.rule = self.rule or SeededRule(self.make_rule, self.seed)
            action = self.rule(*self.seen)
        if is_noted:
            step |= self._copied(action=action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.seen = observation, info
        if is_noted:
            ends = {"terminated": bool(terminated), "truncated": bool(truncated)}
            self.steps.append(step | self._copied(reward=as_reward(reward), **ends, info=info))
        return observation, reward, terminated, truncated, info

    def _copied(self, **values: Any) -> Step:
        return {name: array for name, array in _leaves(values) if name not in self.left_out}


class SeededRule:
    """A rule with global generators of its own, so that its draws depend on the episode and leave the env's alone."""

    def __init__(self, make_rule: Callable[[], Rule], seed: int) -> None:
        self.numpy, self.python = np.random.MT19937([seed, 1]), random.Random(f"rule {seed}").getstate()
        self.rule = self._with_own_generators(make_rule)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        return self._with_own_generators(self.rule, observation, info)

    def _with_own_generators(self, function: Callable[..., Any], *arguments: Any) -> Any:
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self.numpy)
        random.setstate(self.python)
        try:
            return function(*arguments)
        finally:
            self.python = random.getstate()
            set_bit_generator(numpy)
            random.setstate(python)


def prepare(env: RecordedEnv, limit: int, left_out: set[str], make_rule: Callable[[], Rule] | None) -> bool:
    """For the next episode. Returns whether the env drew random numbers when it was built."""
    if not isinstance(env.env, PlayedEnv):
        env.env = PlayedEnv(env.env, left_out, make_rule)
    env.env.steps, env.env.limit = [], limit
    return env.boundary.drew_when_built


def noted_steps(env: RecordedEnv) -> list[Step]:
    assert isinstance(env.env, PlayedEnv)
    return env.env.steps


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Copies of its numbers and texts. Images, graphs and objects have no place in a table."""
    for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if isinstance(value, Mapping | tuple) and not isinstance(value, gym.spaces.GraphInstance):
            yield from _leaves(value, f"{prefix}{key}.")
            continue
        try:
            array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
        except (TypeError, ValueError):
            continue
        is_image = array.dtype == np.uint8 and array.ndim >= 3
        if array.dtype.kind in "biufU" and array.size <= LARGEST_ARRAY and not is_image:
            yield f"{prefix}{key}", array


def as_csv(episodes: Sequence[Sequence[Step]], is_preview: bool = False) -> str:
    """A row for each step, and a column for each element. A preview has only numbers, and a bounded width."""
    widths: dict[str, int] = {}
    for step in (step for episode in episodes for step in episode):
        for name, array in step.items():
            if not (is_preview and array.dtype.kind == "U"):
                widths[name] = max(widths.get(name, 0), array.size)
    if is_preview:
        widths = _narrowed(widths)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    names = [name if width == 1 else f"{name}.{index}" for name, width in widths.items() for index in range(width)]
    table.writerow(["episode", "step", *names])
    for number, episode in enumerate(episodes):
        for time, step in enumerate(episode):
            cells = [cell for name, width in widths.items() for cell in _cells(step.get(name), width)]
            table.writerow([number, time, *cells])
    return text.getvalue()


def _narrowed(widths: dict[str, int]) -> dict[str, int]:
    """Observations give way first."""
    kept, room = {}, PREVIEW_COLUMNS
    for name in sorted(widths, key=lambda name: (name.startswith("observation"), name.startswith("info"))):
        kept[name] = min(widths[name], PREVIEW_ELEMENTS, room)
        room -= kept[name]
    return {name: kept[name] for name in widths}


def _cells(array: NDArray[Any] | None, width: int) -> list[str]:
    """Flags are 0 and 1, so that a column with gaps is still read as numbers."""
    if array is None:
        return [""] * width
    values = (array.astype(int) if array.dtype == bool else array).ravel()[:width]
    return [str(value) for value in values] + [""] * (width - len(values))
