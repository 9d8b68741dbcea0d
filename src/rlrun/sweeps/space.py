"""A search space: from Hydra's sweep syntax to Optuna's distributions, and from trials to settings."""

import math
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rlrun.compose.plan import Composer
from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.sweeps.grid import values_of

Space = dict[str, dict[str, Any]]  # by key: `choices`, or `low`, `high` and `log`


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
