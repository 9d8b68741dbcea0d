"""Choosing where segments come from."""

from rlrun.config.schema import Settings
from rlrun.envs.factory import make_envs
from rlrun.envs.spaces import Spaces
from rlrun.experience.collector import Collector, Source
from rlrun.nets.policy import Policy
from rlrun.parallel.ray_workers import RayWorkers
from rlrun.parallel.remote import RemoteCollector


def make_source(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Source:
    """For these of the run's envs."""
    if settings.collector.name == "ray":
        return RemoteCollector(settings, spaces, policy, envs, RayWorkers(settings.collector))
    batch = make_envs(settings.env, spaces, len(envs), threads, settings.checkpoint.max_replay_steps)
    return Collector(batch, spaces, policy, settings.seed, envs.start)
