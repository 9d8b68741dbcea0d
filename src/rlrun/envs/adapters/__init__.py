"""One adapter for each kind of batch, and the choice among them. `rlrun.envs.batch` has their contract."""

from dataclasses import replace

from rlrun.config.schema import EnvSettings
from rlrun.envs.adapters.atari import AtariEnvs
from rlrun.envs.adapters.games import GameEnvs
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.adapters.vector_env import VectorEnvs
from rlrun.envs.adapters.workers import WorkerEnvs
from rlrun.envs.atari import uses_vector_env
from rlrun.envs.batch import FIRST_COPY, Envs, SeedKey
from rlrun.envs.spaces import Spaces
from rlrun.envs.vector_env import per_env_options


def make_envs(
    settings: EnvSettings,
    spaces: Spaces,
    num_envs: int,
    threads: int = 1,
    max_replay_steps: int = 0,
    first: SeedKey = FIRST_COPY,
) -> Envs:
    if uses_vector_env(settings):
        return AtariEnvs(settings, num_envs, threads, max_replay_steps)
    if spaces.batched and not per_env_options(settings):
        return VectorEnvs(settings, spaces, num_envs, first)
    if spaces.roster:  # Each move of a parallel step counts as one to replay.
        games = _plain_envs(settings, spaces, num_envs, max_replay_steps * spaces.agents, first)
        return GameEnvs(games, spaces, first[-1], settings.timeout)
    return _plain_envs(settings, spaces, num_envs, max_replay_steps, first)


def _plain_envs(
    settings: EnvSettings, spaces: Spaces, num_envs: int, max_replay_steps: int, first: SeedKey
) -> LocalEnvs | WorkerEnvs:
    if settings.workers:
        return WorkerEnvs(settings, spaces, num_envs, min(settings.workers, num_envs), max_replay_steps, first)
    return LocalEnvs(settings, spaces, num_envs, max_replay_steps, first=first)


def make_one_env(settings: EnvSettings, spaces: Spaces, copy: SeedKey) -> Envs:
    """For evaluation, where a vector env too is reset for each episode, and a game has one row for all its agents."""
    if spaces.roster:
        return _plain_envs(settings, spaces, 1, 0, copy)
    return make_envs(settings, replace(spaces, batched=False) if spaces.batched else spaces, 1, first=copy)
