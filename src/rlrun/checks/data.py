"""Reading a run's data set before it starts, and the settings that can't go with data or with a teacher."""

from dataclasses import replace
from pathlib import Path

from rlrun.checks.env import EnvFacts, check_size, inspect_env
from rlrun.config.schema import NO_ENV, Settings
from rlrun.data import formats
from rlrun.data.inference import spaces_of
from rlrun.data.loading import naming, to_dataset
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.system import torchrun


def inspect_env_and_data(settings: Settings, known: EnvFacts | None = None) -> EnvFacts:
    """`known` are the facts of this env, if it has been inspected. Without an env, the data tell the spaces."""
    _check_settings(settings)
    facts = None if settings.env.id == NO_ENV else replace(known or inspect_env(settings.env), data=None)
    if not settings.data or (facts and settings.algo.obstacle(facts.spaces)):  # The latter is refused next.
        assert facts
        return facts
    with naming(settings.data):
        recording = formats.read(Path(settings.data))
        if not facts:
            check_size(spaces := spaces_of(recording, settings.env), settings.env.max_categories)
            facts = _without_env(spaces)
            if obstacle := settings.algo.obstacle(spaces):
                raise UsageError(f"{settings.algo.name} {obstacle}, but its actions are {spaces.actions}.")
        with_outcomes = settings.algo.learns_from_data == "transitions"
        if with_outcomes and recording.has_clipped_rewards and not getattr(settings.algo, "clip_rewards", False):
            raise UsageError(
                "that run stored its rewards clipped, and not as the env gave them. Add algo.clip_rewards=true"
            )
        data = to_dataset(recording, facts.spaces if with_outcomes else facts.spaces.for_actor, with_outcomes)
    return replace(facts, data=data)


def data_note(facts: EnvFacts) -> str | None:
    if not (data := facts.data):
        return None
    return f"Steps in the data set: {data.steps:,}. Episodes: {len(data.starts):,}."


def _without_env(spaces: Spaces) -> EnvFacts:
    observations = ", ".join(f"{part.name} {list(part.sizes or part.shape)}" for part in spaces.parts)
    note = (
        f"There is no env, so there will be no score. From the data: {observations}; actions {spaces.actions}.\n"
        "If an env has these spaces, add env=ID."
    )
    return EnvFacts(spaces, None, observations, str(spaces.actions), can_draw=False, notes=(note,), has_env=False)


def _check_settings(settings: Settings) -> None:
    algo, data, teacher = settings.algo, settings.data, settings.teacher
    if data and not algo.learns_from_data:
        raise UsageError(f"{algo.name} can't learn from data=. These can: bc, td3_bc, dqn, td3, sac, ppo, a2c.")
    if teacher and not algo.takes_teacher:
        raise UsageError(
            f"teacher= is for algo=bc. To start {algo.name} from that policy, record it and give the file as data=:\n"
            f"rlrun eval {teacher} record=episodes.npz"
        )
    if teacher and data:
        raise UsageError("give data= or teacher=, not both. To go on from a clone with a teacher, use init_from=RUN.")
    if settings.is_offline and not data:
        raise UsageError(f"{algo.name} learns from a data set. Add data=PATH{' or teacher=RUN' * algo.takes_teacher}.")
    if settings.env.id == NO_ENV and not settings.is_offline:
        raise UsageError(f"{algo.name} learns in an env. Add env=ID, or use algo=bc or algo=td3_bc, which need none.")
    parallel = {
        "torchrun": torchrun.ranks() > 1,
        "algo.workers": algo.workers,
        "collector=ray": settings.collector.worker_count,
    }
    if (teacher or settings.is_offline) and (route := next(filter(parallel.get, parallel), None)):
        raise UsageError(f"{algo.name} learns in one process, so it doesn't go with {route}.")
