"""Playing evaluation episodes side by side in one vector env, which for a simulator costs little more than one."""

import logging

import numpy as np
import torch

from rlrun.envs.adapters.vector_env import VectorEnvs
from rlrun.envs.batch import DROPPED, Episode, SeedKey
from rlrun.nets.policy import Policy, to_tensors
from rlrun.system.signals import StopRequest

log = logging.getLogger(__name__)


def first_episodes(
    envs: VectorEnvs,
    policy: Policy,
    key: SeedKey,
    count: int,
    max_steps: int,
    explore: bool,
    stop: StopRequest,
) -> list[tuple[Episode, bool]]:
    """After a reset, the first whole episode of each of `count` envs, and whether it was cut.

    The envs are chosen beforehand, as the first episodes to end are the shortest. In a larger batch they are evenly
    spread, as simulators hand out terrains by index.
    """
    observation, device = envs.reset([key]), policy.device
    state, episode_start = policy.initial_state(envs.num_envs), np.ones(envs.num_envs, bool)
    is_playing = np.zeros(envs.num_envs, bool)
    is_playing[((np.arange(count) + 0.5) * envs.num_envs / count).astype(int)] = True
    found: dict[int, tuple[Episode, bool]] = {}
    dropped = 0
    for _ in range(2 * max_steps):  # An env that can't be reset must first end the episode that it was in.
        stop.raise_if_requested()
        envs.spaces.monitor.check(observation)
        with torch.no_grad():
            starts = torch.from_numpy(episode_start).to(device)
            action, _, state = policy(to_tensors(observation, device), state, starts, explore=explore)
        envs.send(action.cpu().numpy())
        step = envs.receive()
        observation, episode_start = step.observation, step.terminated | step.truncated

        ended, dropped = envs.has_reported, dropped + step.episodes.count(DROPPED)
        rows = np.flatnonzero(ended).tolist()
        found |= {row: (episode, False) for row, episode in zip(rows, step.episodes, strict=False) if is_playing[row]}
        is_playing &= ~ended
        is_cut = is_playing & ~envs.is_partial & (envs.tallies.lengths >= max_steps)
        cut = zip(np.flatnonzero(is_cut).tolist(), envs.tallies.episodes(is_cut), strict=True)
        found |= {row: (episode, True) for row, episode in cut}
        is_playing &= ~is_cut
        if not is_playing.any():
            break
    if dropped:
        log.warning("The score leaves out %d evaluation episodes that gave NaN or infinity (env.drop_nan).", dropped)
    return [found[row] for row in sorted(found)]
