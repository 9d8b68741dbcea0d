"""A sweep's command again, with the same `out=`: the sweep goes on, and a grid gains the jobs that are new."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from rlrun.compose.migration import migrate
from rlrun.compose.overrides import override_layer
from rlrun.config import keys, origins
from rlrun.errors import UsageError
from rlrun.runs.console import quoted
from rlrun.runs.folder import SWEEP_FILE
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps.grid import in_own_folders
from rlrun.sweeps.search import ADJUSTABLE, Search

log = logging.getLogger(__name__)

Flat = dict[str, Any]


def continued(stored: Sweep, wanted: Sweep) -> Sweep:
    for job in stored.jobs:
        job.config = migrate(job.config, stored.path / SWEEP_FILE)
    sweep = replace(wanted, jobs=stored.jobs, errors=stored.errors, search=stored.search)
    if stored.search and wanted.search:
        kept = _continue_search(sweep, stored.search, wanted.search)
    elif stored.search or wanted.search:
        raise _refusal(sweep, {"hydra/sweeper": "optuna" if stored.search else "basic"})
    else:
        kept = _grow(sweep, wanted.jobs)
    if kept:
        log.warning("%s", origins.describe_kept(kept))
    sweep.find_damage()
    return sweep


def _grow(sweep: Sweep, wanted: list[Job]) -> Flat:
    """Each stored job must be among those wanted, under any seed. Gives the former defaults that the jobs keep."""
    old, new = ([keys.flatten(job.config) for job in jobs] for jobs in (sweep.jobs, wanted))
    deciding = sorted((_deciding_keys(sweep.jobs, old) | _deciding_keys(wanted, new)) - {"seed"})

    def setting(flat: Flat) -> Hashable:
        return _hashable([flat.get(key) for key in deciding])

    any_seed = {setting(flat): (job, flat) for job, flat in zip(wanted, new, strict=True)}
    unmatched = {(setting(flat), flat["seed"]): (job, flat) for job, flat in zip(wanted, new, strict=True)}
    groups: dict[Hashable, str] = {}
    kept: Flat = {}
    former_defaults: dict[tuple[Hashable, ...], Any] = {}
    for job, flat in zip(sweep.jobs, old, strict=True):
        if setting(flat) not in any_seed:
            lacking = [key for key in deciding if all(each.get(key) != flat.get(key) for each in new)]
            raise _refusal(sweep, {key: flat.get(key) for key in lacking or deciding})
        twin, today = unmatched.pop((setting(flat), flat["seed"]), any_seed[setting(flat)])
        found = origins.compare(flat, today | {"seed": flat["seed"]}, job.origins, twin.origins or {})
        if found.conflicts:
            raise _refusal(sweep, found.conflicts)
        _change(job, found.changes, twin.origins)
        if today["seed"] == flat["seed"]:
            job.name = twin.name  # which says more, once another key is swept
        groups[setting(flat)], kept = job.group, kept | found.kept
        former_defaults |= {_default(today, key): value for key, value in found.kept.items() if key in flat}

    added = []
    for job, flat in unmatched.values():  # They get the defaults of the older jobs, to be comparable with those.
        former = {key: former_defaults[_default(flat, key)] for key in kept if _default(flat, key) in former_defaults}
        config = keys.merge(job.config, *(keys.nest(*each) for each in former.items()))
        added.append(replace(job, config=config, group=groups.get(setting(flat), job.group)))
    sweep.jobs = in_own_folders(sweep.jobs + added)
    return kept


def _deciding_keys(jobs: list[Job], flats: list[Flat]) -> set[str]:
    """Those that tell one job from another. Where and how a job runs counts only if it is swept."""
    asked, swept = origins.asked_for(*(job.origins for job in jobs)), keys.differing_keys(flats)
    return {key for key in asked if key in swept or not keys.is_under(key, keys.OPERATIONAL)}


def _default(flat: Flat, key: str) -> tuple[Hashable, ...]:
    """Today's default for a key, with what chose it."""
    return flat["algo.name"], flat["env.id"], flat["preset"], key, _hashable(flat.get(key))


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _continue_search(sweep: Sweep, search: Search, wanted: Search) -> Flat:
    def settings(each: Search) -> Flat:
        return keys.flatten(each["config"]) | each["space"] | {"seed": each["seeds"]}

    def origins_of(each: Search) -> origins.Origins:
        return each["origins"] | each["origins_of_space"] | {"seed": origins.COMMAND_LINE}

    search["config"] = migrate(search["config"], sweep.path / SWEEP_FILE)
    before = origins_of(search) if "origins" in search else None
    found = origins.compare(settings(search), settings(wanted), before, origins_of(wanted))
    scoring = [key for key in found.changes if key in ("eval.metric", "eval.goal", "eval.seed", *wanted["space"])]
    if conflicts := found.conflicts | {key: settings(search)[key] for key in scoring}:
        raise _refusal(sweep, conflicts)
    search |= {key: wanted[key] for key in ("options", "command", "changed")}
    search["config"] = keys.merge(search["config"], override_layer(found.changes).values)
    if before is not None:
        search["origins"] = origins.updated(search["origins"], found.changes, wanted["origins"])
    adjusted = {key: value for key, value in found.changes.items() if keys.is_under(key, ADJUSTABLE)}
    for job in sweep.jobs:
        _change(job, adjusted, wanted["origins"])
    return found.kept


def _change(job: Job, changes: Flat, new: origins.Origins | None) -> None:
    if changes:
        job.config = keys.merge(job.config, override_layer(changes).values)
        job.pending, job.origins = job.pending | changes, origins.updated(job.origins, changes, new)


def _refusal(sweep: Sweep, conflicts: Flat) -> UsageError:
    before = sweep.search.get("origins") if sweep.search else sweep.jobs[0].origins
    growth = "" if sweep.search or before is None else " The same command can add values, but must keep those."
    return UsageError(
        f"{sweep.path} holds a different sweep, with {origins.describe_conflicts(conflicts, before)}{growth}\n"
        f"Choose another out=, or continue that one with: rlrun resume {quoted(sweep.path)}"
    )
