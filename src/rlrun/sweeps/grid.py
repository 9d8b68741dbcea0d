"""From arguments with several values to jobs. Nothing here loads torch."""

import itertools
import math
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep

from rlrun.compose.hydra_block import HydraBlock
from rlrun.compose.internals import swept_values
from rlrun.compose.overrides import Assignments, key_of, parse, value_of
from rlrun.compose.plan import Composer, Plan
from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.runs.sweep_folder import Job

MOST_JOBS = 20_000
BASELINES, CLONING = "rlrun.algos.baselines.", "rlrun.algos.bc.BC"
TRAINING_KEYS = ("steps", "schedule_steps", "stop_at_return", "collector", *keys.PATHS)


def sweep_overrides(arguments: list[str], composer: Composer, block: HydraBlock) -> list[Override]:
    """Those of `hydra.sweeper.params` and of the command line, with their keys and names checked."""
    params = block.select("hydra.sweeper.params") or {}
    in_yaml = [f"{key}={keys.spell(value)}" for key, value in keys.flatten(params).items()]
    overrides = {key_of(each): each for each in (parse(text, sweeping=True) for text in [*in_yaml, *arguments])}
    if swept := [key for key, each in overrides.items() if key.startswith("hydra") and each.is_sweep_override()]:
        raise UsageError(f"{swept[0]}: Hydra's own settings can't be swept.")

    values = {}
    for key, override in overrides.items():
        sweep = override.value()
        values[key] = [sweep.start] if isinstance(sweep, IntervalSweep | RangeSweep) else values_of(override, composer)
    first = {key: each[0] for key, each in values.items()}
    for change in [{}, *({key: name} for key in ("algo", "env", "preset") for name in values.get(key, []))]:
        composer.refuse_misspellings(_applicable(first | change, values.get("algo", []), composer))
    return list(overrides.values())


def values_of(override: Override, composer: Composer) -> list[Any]:
    sweep = override.value()
    if not override.is_sweep_override():
        return [value_of(override)]
    if isinstance(sweep, Glob):
        values: list[Any] = sweep.filter(composer.options(override.key_or_group))
    elif isinstance(sweep, IntervalSweep):
        raise UsageError(f"{override.input_line} is no list of values. To search it, add hydra/sweeper=optuna.")
    else:
        if isinstance(sweep, RangeSweep):
            assert sweep.start is not None and sweep.stop is not None
            _refuse_too_many((sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf)
        values = swept_values(override)
    if not values:
        raise UsageError(f"{override.input_line} gives no values.")
    return values


def grid_plans(overrides: list[Override], composer: Composer) -> list[Plan]:
    """One plan for each combination, named after what sets it apart."""
    choices = {key_of(override): values_of(override, composer) for override in overrides}
    _refuse_too_many(math.prod(map(len, choices.values())))
    swept = sorted((key for key, values in choices.items() if len(values) > 1), key=lambda key: key == "seed")
    plans: dict[str, Plan] = {}
    jobs: dict[object, Assignments] = {}
    for number, combination in enumerate(itertools.product(*choices.values())):
        given = _applicable(dict(zip(choices, combination, strict=True)), choices.get("algo", []), composer)
        jobs.setdefault(number if len(given) == len(choices) else repr(given), given)  # once for keys that it lacks
    for number, given in enumerate(jobs.values()):
        plan = composer.plan(given, number)
        resolved = keys.flatten(plan.settings.to_dict())  # where steps=1e3 has become 1000
        spelt = given | resolved | {"algo": plan.settings.algo.name}
        name = keys.describe({key: spelt[key] for key in swept if key in given}) or plan.name
        if twin := plans.get(repr(resolved)):
            raise UsageError(f"two jobs have the same settings: '{twin.name}' and '{name}'.")
        plans[repr(resolved)] = replace(plan, name=name)
    return list(plans.values())


def _applicable(given: Assignments, algos: list[Any], composer: Composer) -> Assignments:
    """In a sweep over algorithms, baselines go without what is meant for learners, and a rule is for those with one."""
    if len(algos) < 2:
        return given
    defaults = {name: composer.compose(composer.split({"algo": name})).defaults["algo"] for name in algos}
    learners = [name for name, algo in defaults.items() if not str(algo.get("_target_")).startswith(BASELINES)]
    scripted = [name for name, algo in defaults.items() if "policy" in algo]

    def is_for(key: str) -> list[Any]:
        if key == "algo.policy":
            return scripted or algos
        if key == "teacher":
            return [name for name, algo in defaults.items() if algo.get("_target_") == CLONING] or algos
        if key.startswith("algo."):
            return learners or algos
        return learners if keys.is_under(key, TRAINING_KEYS) else algos

    return {key: value for key, value in given.items() if given["algo"] in is_for(key)}


def _refuse_too_many(jobs: float) -> None:
    if jobs > MOST_JOBS:
        raise UsageError(f"this sweep would have {jobs:,.0f} jobs or more, and the limit is {MOST_JOBS:,}.")


def as_job(plan: Plan) -> Job:
    folder, config = plan.subdir or keys.folder_name(plan.name), plan.settings.to_dict() | {"out": None}
    return Job(folder, plan.name, plan.group, config, origins=plan.origins)


def in_own_folders(jobs: list[Job]) -> list[Job]:
    """Names may differ only in characters that a folder's can't hold."""
    taken = set()
    for number, job in enumerate(jobs, 1):
        while job.folder.lower() in taken:
            job.folder = f"{job.folder}-{number}"
        taken.add(job.folder.lower())
    return jobs
