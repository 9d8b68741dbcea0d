"""Checking every job of a sweep before the first starts."""

import logging

from rlrun.checks.env import EnvFacts
from rlrun.checks.suitability import ignored_settings
from rlrun.compose.plan import Plan
from rlrun.compose.stored import check_schedule
from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.sweeps.backends import launcher_name, runs_elsewhere
from rlrun.training.launch import check_start, preflight

log = logging.getLogger(__name__)


def check_all(plans: list[Plan], launcher: list[str]) -> None:
    """Refuse the sweep if any job would be refused. An env that crashes is left to fail its own jobs."""
    facts: dict[str, EnvFacts] = {}
    warnings = [plan.warning for plan in plans if plan.warning]
    checked: set[str] = set()
    for plan in plans:
        settings, env = plan.settings, repr(plan.settings.env)
        try:
            check_schedule(settings)
            if (shape := _shape_of(plan)) in checked:
                continue
            checked.add(shape)
            if settings.collector.name == "ray" and launcher_name(launcher) == "ray":
                raise UsageError("jobs on Ray would hold the CPUs that their collectors need. Use collector=local.")
            facts[env] = preflight(settings, facts.get(env), runs_here=not runs_elsewhere(launcher))
            check_start(settings, facts[env])
            warnings += ignored_settings(settings, facts[env], plan.changed)
        except UsageError as error:
            raise UsageError(f"{plan.name}: {error}") from error
        except (Exception, SystemExit):
            continue
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)


def _shape_of(plan: Plan) -> str:
    """Jobs that differ only in their seeds, and in rates and weights, need one check of their env and sizes."""
    flat = keys.flatten(plan.settings.to_dict() | {"seed": None})
    sizes = {key: each for key, each in flat.items() if not (key.startswith("algo.") and isinstance(each, float))}
    return repr((sizes, plan.changed))
