"""What a hyperparameter search is: its space, seeds, options and fixed settings."""

import math
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rlrun.checks.suitability import ignored_settings
from rlrun.compose.library import origin_of
from rlrun.compose.overrides import Assignments, as_argument, key_of, override_layer, parse, value_of
from rlrun.compose.plan import Composer, Plan
from rlrun.compose.stored import stored_layers
from rlrun.compose.validation import check, validate
from rlrun.config import keys, origins, secrets
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Count, Natural, Positive, Section, Settings
from rlrun.errors import UsageError, import_extra
from rlrun.sweeps.checks import check_all
from rlrun.sweeps.grid import values_of
from rlrun.training.launch import preflight

Search = dict[str, Any]  # as stored in sweep.json

DEFAULT_SEEDS = [1, 2, 3]
# With these changed, trials stay comparable.
ADJUSTABLE = ("device", "threads", "compile", "cuda_graphs", "checkpoint", "wandb", "tensorboard")
CONFIRMING_SEEDS = 5
Space = dict[str, dict[str, Any]]  # by key: `choices`, or `low`, `high` and `log`


class SearchOptions(Section):
    """The `hydra.sweeper` keys of a search. See conf/hydra/sweeper/optuna.yaml."""

    n_trials: Count
    n_jobs: Count
    n_startup_trials: Natural
    seed: Natural
    # Older searches lack these, and did without.
    max_minutes: Positive | None = None
    prune: bool = False
    confirm_seeds: Natural = 0


def define(
    overrides: list[Override], options: dict[str, Any], composer: Composer, launcher: list[str]
) -> tuple[Search, Plan]:
    """A checked search, and the plan that its trials vary."""
    import_extra("optuna", "optuna", "hydra/sweeper=optuna")
    seeds = next((values_of(each, composer) for each in overrides if key_of(each) == "seed"), DEFAULT_SEEDS)
    others = [each for each in overrides if key_of(each) != "seed"]
    fixed = {key_of(each): value_of(each) for each in others if not each.is_sweep_override()}
    space = {key_of(each): dimension_of(each, composer) for each in others if each.is_sweep_override()}
    if refused := space.keys() & {"algo", "env", "env.id", "preset"}:
        raise UsageError(f"{refused.pop()} can't be searched. Run one search for each.")
    secrets.refuse_literal({key: dimension.get("choices") for key, dimension in space.items()})
    if len(set(map(str, seeds))) < len(seeds):
        raise UsageError("seed: each seed may be given only once.")
    plan = composer.plan(fixed, job=0)
    if not plan.settings.eval.episodes:
        raise UsageError("a search scores trials by their final evaluation, so eval.episodes can't be 0.")

    is_built_in, composed = not space, composer.compose(composer.split(fixed))
    origins_of_space = {key: composer.origin_of_override(composed, key) for key in space}
    if is_built_in:
        files = [path for algo in composed.lineage if (path := composer.library.find(f"search/{algo}"))]
        space = _built_in_space(read_yaml(files[-1]) if files else {}, composer, fixed, plan)
        origins_of_space = dict.fromkeys(space, origin_of(files[-1]))
    automatic = {"prune": is_built_in, "confirm_seeds": CONFIRMING_SEEDS if is_built_in else 0}
    config, command = plan.settings.to_dict() | {"out": None}, composer.sources.flags()
    command += [as_argument(key, value) for key, value in fixed.items() if key != "out" and not key.startswith("hydra")]
    search: Search = {
        "space": space,
        "seeds": seeds,
        "options": _options(automatic, {key: value for key, value in options.items() if value is not None}),
        "config": config,
        "origins": plan.origins,
        "origins_of_space": origins_of_space,
        "group": plan.group,
        "command": command,
        "changed": [key for key in plan.changed if key not in ("out", "seed")],
        "starts_with_defaults": is_built_in,
        "trials": [],
    }
    trials = [*extremes(space), *(extremes(space)[0] | {"seed": seed} for seed in seeds)]
    varied = replace(plan, changed=(*plan.changed, *space))
    plans = [replace(varied, settings=settings_of(search, each), name=keys.describe(each)) for each in trials]
    check_all(plans, launcher)
    return search, plan


def adjust(search: Search, options: dict[str, Any], given: Assignments) -> None:
    """Apply a resume's overrides."""
    import_extra("optuna", "optuna", "resuming a search")
    if refused := [key for key in given if not keys.is_under(key, ADJUSTABLE)]:
        raise UsageError(f"{refused[0]} can't change in a search: its trials would no longer be comparable.")
    search["options"] = _options(search["options"], options)
    search["config"] = settings_of(search, given).to_dict()
    if "origins" in search:
        search["origins"] = origins.updated(search["origins"], keys.flatten(override_layer(given).values))


def origins_of_trial(search: Search, values: Assignments) -> origins.Origins | None:
    staged = ["steps"] if search["options"].get("prune") else []
    chosen = dict.fromkeys([*values, *staged, "seed"], "the search")
    return origins.updated(search.get("origins"), chosen, chosen)


def extreme_configs(search: Search) -> list[keys.Tree]:
    return [keys.merge(search["config"], override_layer(values).values) for values in extremes(search["space"])]


def settings_of(search: Search, values: Assignments) -> Settings:
    config = search["config"]
    if config["schedule_steps"] == config["steps"]:
        config = config | {"schedule_steps": None}  # so that it follows a searched `steps`
    return validate([*stored_layers(config), override_layer(values)])


def _built_in_space(tree: keys.Tree, composer: Composer, fixed: Assignments, plan: Plan) -> Space:
    """That of the algorithm, or of the one that it is a variant of; without keys that are given or have no effect."""
    ranges = keys.flatten(tree)
    facts = preflight(plan.settings, runs_here=False)
    free = [key for key in ranges if key not in (*fixed, *plan.changed)]
    space = {
        key: dimension_of(parse(f"{key}={ranges[key]}"), composer)
        for key in free
        if not ignored_settings(plan.settings, facts, [key])
    }
    if not space:
        raise UsageError("there is nothing to search. Give a range, such as 'algo.lr=tag(log,interval(1e-4,1e-2))'.")
    return space


def _options(current: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    changes = {key.removeprefix("hydra.sweeper."): value for key, value in given.items()}
    known = [f"hydra.sweeper.{name}" for name in SearchOptions.model_fields]
    return check(SearchOptions, current | changes, [], "hydra.sweeper.", known).to_dict()


def dimension_of(override: Override, composer: Composer) -> dict[str, Any]:
    sweep = override.value()
    is_log = "log" in getattr(sweep, "tags", ())
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None and sweep.end is not None
        if not sweep.start < sweep.end or (is_log and sweep.start <= 0):
            raise UsageError(f"{override.input_line}: an interval runs from low to high, above 0 if it is log.")
        return {"low": sweep.start, "high": sweep.end, "log": is_log}
    values = values_of(override, composer)
    if isinstance(sweep, RangeSweep) and sweep.step == 1 and isinstance(values[0], int):
        return {"low": min(values), "high": max(values), "log": is_log and min(values) > 0}
    return {"choices": values}


def distributions(space: Space) -> dict[str, Any]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(dimension: dict[str, Any]) -> Any:
        if "choices" in dimension:  # as text, since Optuna stores no lists
            return CategoricalDistribution([keys.spell(each) for each in dimension["choices"]])
        is_integer = isinstance(dimension["low"], int)
        return (IntDistribution if is_integer else FloatDistribution)(**dimension)

    return {key: distribution(dimension) for key, dimension in space.items()}


def values_for(space: Space, params: dict[str, Any]) -> dict[str, Any]:
    """A trial's settings. Real numbers are rounded, so that the name of a run says exactly what it used."""
    values = {}
    for key, dimension in space.items():
        if (value := params.get(key)) is None:
            continue
        if "choices" in dimension:
            value = next(each for each in dimension["choices"] if keys.spell(each) == value)
        elif isinstance(value, float):
            span = value if dimension["log"] else dimension["high"] - dimension["low"]
            value = min(max(round(value, 3 - math.floor(math.log10(span))), dimension["low"]), dimension["high"])
        values[key] = value
    return values


def params_for(space: Space, values: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `values_for`, for those of the values that lie in the space."""
    params = {}
    for key, dimension in space.items():
        if values.get(key) in dimension.get("choices", []):
            params[key] = keys.spell(dimension["choices"][dimension["choices"].index(values[key])])
        elif (
            "low" in dimension and values.get(key) is not None and dimension["low"] <= values[key] <= dimension["high"]
        ):
            params[key] = values[key]
    return params


def extremes(space: Space) -> list[dict[str, Any]]:
    """Points that between them hold every choice and both ends of every interval."""
    options = {key: each.get("choices") or [each["low"], each["high"]] for key, each in space.items()}
    points = max(map(len, options.values()))
    ends = [{key: values[min(index, len(values) - 1)] for key, values in options.items()} for index in range(points)]
    # An integer key accepts both ends of interval(1, 4), but not what lies between.
    reals = {key: each for key, each in space.items() if isinstance(each.get("low"), float)}
    return [*ends, ends[0] | {key: each["low"] + (each["high"] - each["low"]) / math.pi for key, each in reals.items()}]
