"""Choosing how a batch of envs is stepped."""

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import AtariEnvs, uses_vector_env
from rlrun.envs.batch import Envs
from rlrun.envs.local import LocalEnvs
from rlrun.envs.spaces import Spaces
from rlrun.envs.workers import WorkerEnvs


def make_envs(
    settings: EnvSettings, spaces: Spaces, num_envs: int, threads: int = 1, max_replay_steps: int = 0
) -> Envs:
    if uses_vector_env(settings):
        return AtariEnvs(settings, num_envs, threads, max_replay_steps)
    if settings.workers:
        return WorkerEnvs(settings, spaces, num_envs, min(settings.workers, num_envs), max_replay_steps)
    return LocalEnvs(settings, spaces, num_envs, max_replay_steps)
