"""Whether an env is a game, and if so a contest or a team's task, which decides its presets and how it is scored."""

import dis
import inspect
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.envs.batch import FIRST_COPY
from rlrun.envs.boundary import Boundary, importing
from rlrun.envs.catalog import EnvName
from rlrun.envs.games import Game
from rlrun.envs.interface import is_game
from rlrun.envs.make import create
from rlrun.envs.masks import MASK
from rlrun.envs.randomness import EnvRandomness

EPISODES, MOST_MOVES = 30, 500  # of random play


def family_of_game(name: EnvName, settings: Callable[[], dict[str, Any]]) -> str | None:
    """`contest`, `team`, or None for any other env. A function's env has to be built to find out."""
    if not _may_make_a_game(name):
        return None
    with importing(name.id) as changed:
        boundary = Boundary(dict(changed), EnvRandomness())

    def build() -> Any:
        made = create(name, settings()["kwargs"])
        return Game(made) if is_game(type(made)) else made

    with suppress(Exception):  # The checks before a run say what is wrong with it.
        env = boundary.build(build, FIRST_COPY)
        try:
            with boundary:
                if isinstance(env, Game):
                    is_contest = _is_contest(env) if settings()["probe"] else _has_true_turns(env)
                    return "contest" if is_contest else "team"
        finally:
            boundary.close(env)
    return None


def _may_make_a_game(name: EnvName) -> bool:
    creator: Any = name.spec.entry_point
    if name.is_registered or name.family or isinstance(creator, type):
        return isinstance(creator, type) and is_game(creator)
    if "num_envs" in inspect.signature(creator).parameters:
        return False
    steps = dis.get_instructions(creator) if inspect.isfunction(creator) else ()
    return "pettingzoo" in sys.modules or any(each.opname == "IMPORT_NAME" for each in steps)  # It may come later.


def _has_true_turns(game: Game) -> bool:
    return game.is_turn_based and not game.metadata.get("is_parallelizable")


def _is_contest(game: Game) -> bool:
    """Agents that take turns compete unless they share their rewards; others, if their returns have a fixed sum."""
    space, moves = deepcopy(game.action_space), 0
    returns: list[tuple[float, ...]] = []  # of each episode's agents
    space.seed(0)
    for episode in range(EPISODES):
        observation, info = game.reset(seed=episode)
        while game.waiting and (moves := moves + 1) <= MOST_MOVES:
            mask = info.get(MASK, observation.get(MASK)) if isinstance(space, gym.spaces.Discrete) else None
            action = space.sample(None if mask is None else np.asarray(mask, bool).astype(np.int8).ravel())
            observation, _, _, _, info = game.step(action)
        if not (game.waiting and (returns or game.is_turn_based)):  # A cut episode is the last resort.
            returns.append(tuple(tally.total_reward for tally in game.tallies.values()))
        if game.waiting:
            break
    paid = list(filter(any, returns))
    if _has_true_turns(game):
        return len(game.agents) > 1 and not (paid and all(math.isclose(min(each), max(each)) for each in paid))
    total = sum(returns[0]) if len(set(returns)) > 1 else 0
    return bool(paid) and all(abs(sum(each) - total) <= 1e-6 * sum(map(abs, each)) for each in returns)
