"""From arguments with several values to checked jobs."""

import itertools
import logging
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import Override

from rlrun.compose.plan import Plan, Sources, compose
from rlrun.config import keys
from rlrun.envs.build import EnvFacts
from rlrun.errors import UsageError
from rlrun.runs.sweep_folder import Job
from rlrun.sweeps.backends import launcher_name, runs_elsewhere
from rlrun.training.launch import check_start, preflight
from rlrun.training.suitability import ignored_settings

log = logging.getLogger(__name__)


def values_of(override: Override) -> list[Any]:
    if not override.is_sweep_override():
        return [override.value()]
    if not (override.is_choice_sweep() or override.is_range_sweep()) or "glob(" in str(override.input_line):
        raise UsageError(f"{override.input_line} is no list of values. To search it, add hydra/sweeper=optuna.")
    values = [Override._convert_value(value) for value in override.sweep_iterator()]
    if not values:
        raise UsageError(f"{override.input_line} gives no values.")
    return values


def grid_plans(overrides: list[Override], sources: Sources) -> list[Plan]:
    """One plan for each combination, named after what sets it apart."""
    choices = {override.key_or_group: values_of(override) for override in overrides}
    swept = sorted((key for key, values in choices.items() if len(values) > 1), key=lambda key: key == "seed")
    plans: list[Plan] = []
    for combination in itertools.product(*choices.values()):
        given = dict(zip(choices, combination, strict=True))
        plan = compose(given, sources)
        resolved = keys.flatten(plan.settings.to_dict())  # where steps=1e3 has become 1000
        name = keys.describe({key: resolved.get(key, given[key]) for key in swept}) or plan.name
        if twin := next((other for other in plans if other.settings == plan.settings), None):
            raise UsageError(f"two jobs have the same settings: '{twin.name}' and '{name}'.")
        plans.append(replace(plan, name=name))
    return plans


def as_jobs(plans: list[Plan]) -> list[Job]:
    jobs: dict[str, Job] = {}
    for number, plan in enumerate(plans, 1):
        folder = keys.folder_name(plan.name)
        if folder.lower() in jobs:  # Names may differ only in characters that a folder's can't hold.
            folder = f"{folder}-{number}"
        jobs[folder.lower()] = Job(folder, plan.name, plan.group, plan.settings.to_dict() | {"out": None})
    return list(jobs.values())


def check_all(plans: list[Plan], launcher: list[str]) -> None:
    """Refuse the sweep if any job would be refused. An env that crashes is left to fail its own jobs."""
    facts: dict[str, EnvFacts] = {}
    ignored: list[str] = []
    for plan in plans:
        settings, env = plan.settings, repr(plan.settings.env)
        try:
            if settings.collector.name == "ray" and launcher_name(launcher) == "ray":
                raise UsageError("jobs on Ray would hold the CPUs that their collectors need. Use collector=local.")
            facts[env] = preflight(settings, facts.get(env), runs_here=not runs_elsewhere(launcher))
            check_start(settings, facts[env])
            ignored += ignored_settings(settings, facts[env], plan.changed)
        except UsageError as error:
            raise UsageError(f"{plan.name}: {error}") from error
        except (Exception, SystemExit):
            continue
    for warning in dict.fromkeys(ignored):
        log.warning("%s", warning)
